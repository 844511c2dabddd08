"""Rendering of sections as one self-contained HTML page. The template escapes all text."""

import base64
import io
import time
import warnings
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib as mpl

from mpidyn import __version__
from mpidyn.interfaces.report import Block, ErrorBlock, ImageBlock, PlotBlock, Section
from mpidyn.reporting.plots.style import STYLE
from mpidyn.storage.output_directory import write_atomically

PAGE_STYLE: dict[Any, Any] = STYLE | {"figure.constrained_layout.use": False}  # see plots.layout


class Page(NamedTuple):
    title: str
    subtitle: str
    sections: Sequence[Section]


def split_panels[T](panels: Sequence[T], max_count: int = 12) -> Iterator[tuple[str, Sequence[T]]]:
    """Yield the name suffix ("", "-2", "-3", …) and the panels of each figure."""
    for number, batch in enumerate(batched(panels, max_count, strict=False), 1):
        yield f"-{number}" if number > 1 else "", batch


def render_plots(sections: Sequence[Section], figure_directory: Path | None) -> list[Section]:
    """Replace each plot by its image, and save it as PDF and PNG in `figure_directory`."""
    return [
        Section(title, [_render_block(block, figure_directory) for block in blocks])
        for title, blocks in sections
    ]


def render_page(page: Page, figure_directory: Path | None) -> tuple[str, list[ErrorBlock]]:
    """Return the HTML of the non-empty sections, and the errors that it shows."""
    sections = [s for s in render_plots(page.sections, figure_directory) if s.blocks]
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["kind"] = lambda block: type(block).__name__
    stamp = f"mpidyn {__version__} · {time.strftime('%Y-%m-%d %H:%M %Z')}"
    html = environment.get_template("page.html").render(page=page, sections=sections, stamp=stamp)
    return html, [b for section in sections for b in section.blocks if isinstance(b, ErrorBlock)]


def _render_block(block: Block, figure_directory: Path | None) -> Block:
    if not isinstance(block, PlotBlock):
        return block
    with mpl.rc_context(PAGE_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # in a user's names
        try:
            figure = block.create_figure()
            figure.savefig(svg := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None})
        except Exception as error:  # the rest of the page is still rendered
            return ErrorBlock.from_error(f"The figure {block.name}", error)
        if figure_directory:
            figure_directory.mkdir(exist_ok=True)
            for extension in ("pdf", "png"):
                with write_atomically(figure_directory / f"{block.name}.{extension}") as path:
                    figure.savefig(path, format=extension, dpi=150)
    return ImageBlock(block.name, block.caption, svg.getvalue())
