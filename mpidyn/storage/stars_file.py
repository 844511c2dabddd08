"""`stars.fits`: each star's results, as NAME, and their standard deviations, as NAME_error."""

from pathlib import Path

from astropy.table import Table

from mpidyn.interfaces.likelihood import StarQuantity
from mpidyn.interfaces.result import StarPosteriors
from mpidyn.storage.output_directory import write_atomically


def write_stars(path: Path, stars: StarPosteriors) -> None:
    table = Table({"source_id": stars.identifier})
    for name, quantity in stars.quantities.items():
        for column, values in ((name, quantity.mean), (f"{name}_error", quantity.spread)):
            if values is not None:
                table[column] = values
                table[column].unit = quantity.unit or None
    with write_atomically(path) as temporary_path:
        table.write(temporary_path, format="fits", overwrite=True)


def read_stars(path: Path) -> StarPosteriors:
    table = Table.read(path, format="fits", character_as_bytes=False, mask_invalid=False)
    errors = {name: table[name].value for name in table.colnames if name.endswith("_error")}
    quantities = {
        name: StarQuantity(
            str(table[name].unit or ""), table[name].value, errors.get(f"{name}_error")
        )
        for name in table.colnames[1:]
        if name not in errors
    }
    return StarPosteriors(table["source_id"].value, quantities)
