import numpy as np
from astropy.table import Table

from mpidyn.catalogue.readers import read_table
from mpidyn.cli.prepare import run_prepare_command


def test_selected_rows_and_cut_counts_are_written(tmp_path, capsys):
    star = {"ra": 80.0, "dec": 30.0, "parallax": 1.0, "parallax_error": 0.02, "ag50": 1.0}
    star |= {"phot_g_mean_mag": 11.0, "j_m": 10.5, "h_m": 10.5, "ks_m": 10.5, "bprp0": -0.1}
    star |= {"teff50": 15_000.0, "ph_qual": "AAA", "name": "ζ Oph"}
    changes = [{}, {"ph_qual": "AAB"}, {"teff50": 11_000.0}, {"teff50": 9000.0}]
    table = Table([star | change for change in changes])
    table["source_id"] = 2**62 + np.arange(4)
    table.write(tmp_path / "all.ecsv")
    options = ["--min-temperature", "12000", "--output", str(tmp_path / "ob.fits")]
    run_prepare_command(["ob-stars", str(tmp_path / "all.ecsv"), *options])
    assert read_table(tmp_path / "ob.fits")["source_id"].tolist() == [2**62]
    counts = [line.split()[-1] for line in capsys.readouterr().out.splitlines()[1:10]]
    assert "".join(counts) == "444433311"
    assert (tmp_path / "ob.png").exists()
