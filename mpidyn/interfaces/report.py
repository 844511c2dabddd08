"""The content of a report, as plain values that a model builds and `reporting` renders."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TextBlock(NamedTuple):
    text: str
    tone: Literal["plain", "good", "bad"] = "plain"


class TableBlock(NamedTuple):
    """A table. `sides` has `<` or `>` for each column, and `flagged` rows are highlighted."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignments: str
    caption: str = ""
    flagged: Sequence[int] = ()


class PlotBlock(NamedTuple):
    name: str  # of its files, and unique on the page; never a user's text
    caption: str
    create_figure: Callable[[], Figure]


class ImageBlock(NamedTuple):
    """A rendered plot."""

    name: str
    caption: str
    svg: bytes


class FileBlock(NamedTuple):
    """A file that the reader can expand or download."""

    name: str
    text: str


class ErrorBlock(NamedTuple):
    """Why a part of the page is missing."""

    text: str

    @classmethod
    def from_error(cls, subject: str, error: Exception) -> ErrorBlock:
        return cls(f"{subject} could not be made ({type(error).__name__}: {error})")


Block = TextBlock | TableBlock | PlotBlock | ImageBlock | FileBlock | ErrorBlock


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]
