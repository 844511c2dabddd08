"""Atomic creation of a step's output files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mpidyn.errors import InputError
from mpidyn.preprocessing.settings import PreprocessingStep
from mpidyn.runtime.atomic_write import replace_atomically


@contextmanager
def create_outputs(
    step: PreprocessingStep, suffixes: tuple[str, ...], *extra_endings: str
) -> Iterator[list[Path]]:
    """Yield temporary paths for `step.output`, its PNG, and its stem plus each extra ending."""
    output = step.output
    if output.suffix.lower() not in suffixes:
        raise InputError(f"--output {output}: the name must end with {' or '.join(suffixes)}")
    paths = [output, *(output.with_name(output.stem + end) for end in (".png", *extra_endings))]
    values = [value for key, value in step if key != "output"] + [*getattr(step, "isochrones", ())]
    inputs = [value for value in values if isinstance(value, Path) and value.exists()]
    for path in filter(Path.exists, paths):
        if path.is_dir() or any(map(path.samefile, inputs)):
            raise InputError(f"{path}: is a directory or one of the inputs; change --output")
        if not step.overwrite:
            raise InputError(f"{path}: exists; change --output, or add --overwrite")
    output.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        yield [stack.enter_context(replace_atomically(path)) for path in paths]
    print(*(f"wrote {path}" for path in paths), sep="\n")
