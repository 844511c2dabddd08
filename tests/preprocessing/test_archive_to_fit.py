"""From a TAP service to a posterior, by the manual's commands, on a survey with a known truth."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import healpy
import numpy as np
import pytest
from astropy import units
from astropy.coordinates import CartesianDifferential, CartesianRepresentation, SkyCoord
from astropy.table import Table
from zero_point import zpt

from mpidyn.pipeline.model_settings import read_settings
from mpidyn.selection.completeness import read_completeness
from mpidyn.selection.luminosity import load_luminosity
from tests.preprocessing.tap_server import serve_tables

ROOT = Path(__file__).parents[2]
RHO0, W_SUN = 0.1, 7.2
NSIDE = 8

_L, _B = healpy.pix2ang(NSIDE, np.arange(12 * NSIDE**2), lonlat=True)
HOLES = abs(_B) > 55
SELDOM_SCANNED = (abs(_L - 100) < 15) & (abs(_B) < 12)


def compute_completeness(b, v):
    return 0.99 - 0.06 * (1 + np.sin(b) ** 2) * ((v - 7.5) / 3.5) ** 2


def draw_true_stars(generator, count, band="V", radius=200, absolute=(2.5, 5.5)):
    """Three isothermal components in a uniform medium, with the Sun in the plane."""
    position = generator.uniform(-radius, radius, (3, count))
    sigma = generator.choice([7.0, 18.0, 40.0], count, p=[0.5, 0.4, 0.1])
    potential = 2 * np.pi * 4.30091e-3 * RHO0 * position[2] ** 2
    distance = np.linalg.norm(position, axis=0)
    v = load_luminosity(None, band).draw_magnitudes(count, generator, *absolute) + 5 * np.log10(
        distance / 10
    )
    kept = generator.random(count) < np.exp(-potential / sigma**2)
    kept &= (distance > 65) & (distance < radius) & (v > 7) & (v < 11)
    velocity = generator.normal(
        [[-11.1], [-12.24], [-W_SUN]], [40 + 0 * sigma, 40 + 0 * sigma, sigma]
    )
    motion = CartesianDifferential(velocity[:, kept] * units.km / units.s)
    cartesian = CartesianRepresentation(position[:, kept] * units.pc, differentials=motion)
    return SkyCoord(cartesian, frame="galactic"), v[kept]


def build_archive_tables():
    generator = np.random.default_rng(6)
    sky, v = draw_true_stars(generator, 120_000)
    icrs, count = sky.icrs, len(v)
    names = np.array([f"{i}-1-1" for i in range(count)], object)
    tycho = Table({"id": names, "ra_deg": icrs.ra.deg, "de_deg": icrs.dec.deg})
    tycho["vt_mag"], tycho["bt_mag"] = v + 0.054, v + 0.654

    pixel = healpy.ang2pix(NSIDE, sky.l.deg, sky.b.deg, lonlat=True)
    bright = v < 9  # These are Hipparcos stars, which have no Tycho-2 identifier in TGAS.
    tgas = Table({"source_id": 2**60 + np.arange(count), "ra": icrs.ra.deg, "dec": icrs.dec.deg})
    tgas["hip"] = np.ma.array(np.arange(count), mask=~bright)
    tgas["tycho2_id"] = np.where(bright, None, names)
    tgas["astrometric_n_good_obs_al"] = generator.poisson(np.where(SELDOM_SCANNED[pixel], 60, 140))
    tgas["phot_g_mean_mag"] = v - 0.2
    tgas["parallax_error"] = error = generator.uniform(0.22, 0.4, count)
    tgas["parallax"] = generator.normal(1000 / icrs.distance.pc, np.hypot(error, 0.3))
    for name, true in (("pmra", icrs.pm_ra_cosdec), ("pmdec", icrs.pm_dec)):
        tgas[name], tgas[f"{name}_error"] = generator.normal(true.to_value("mas/yr"), 1.0), 1.0
    for name in ("parallax_pmra", "parallax_pmdec", "pmra_pmdec"):
        tgas[f"{name}_corr"] = 0.0
    detected = generator.random(count) < np.where(
        HOLES[pixel], 0.3, compute_completeness(sky.b.rad, v)
    )
    return {
        "gaiadr1.tgas_source": tgas[detected],
        "public.tycho2": tycho,
        "public.hipparcos": {"hip": np.flatnonzero(bright), "vmag": v[bright]},
    }


def read_commands(path):
    lines = (line.lstrip("# ") for line in path.read_text().splitlines())
    return [line for line in lines if line.startswith("python -m")]


def run_command(line, directory, *options):
    arguments = [sys.executable, *shlex.split(line)[1:], *options]
    result = subprocess.run(arguments, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module", name="prepared")
def prepare_tgas_directory(tmp_path_factory):
    """The working directory after every command but the last, and that command."""
    directory = tmp_path_factory.mktemp("work")
    shutil.copy(ROOT / "inputs/tgas-s1.toml", directory)
    *fetches, prepare, run = read_commands(ROOT / "docs/catalogues.md")
    with serve_tables(build_archive_tables()) as archive:
        for line in fetches:
            run_command(line, directory, "--service", archive.url)
    # The survey is a small part of TGAS, so it takes larger pixels and fewer bins.
    run_command(prepare, directory, "--nside", str(NSIDE), "--latitude-bins", "5")
    return directory, run


def compute_density_pull(directory, run, name, *options):
    """Return the fitted density minus the truth, in standard deviations."""
    run_command(
        run, directory, "--output", name, "--set=report=false", "--set=checks=false", *options
    )
    summary = json.loads((directory / name / "summary.json").read_text())
    rho0 = summary["parameters"]["rho0"]["percentiles"]
    return (rho0["50"] - RHO0) / ((rho0["84"] - rho0["16"]) / 2)


def test_mask_completeness_and_density_are_recovered(prepared):
    directory, run = prepared
    found = read_completeness(directory / "completeness.fits")
    pixel = found.find_pixels(np.radians(_L), np.radians(_B))
    masked = found.interpolate_values(pixel, np.full(len(pixel), 9.0)) == 0
    neighbours = healpy.get_all_neighbours(NSIDE, np.arange(len(pixel)))

    def dilate_region(region):
        return region | (region[neighbours] & (neighbours >= 0)).any(axis=0)

    assert masked[HOLES | dilate_region(SELDOM_SCANNED)].all()
    assert masked[~dilate_region(HOLES | SELDOM_SCANNED)].mean() < 0.02
    for v in (8.5, 9.5, 10.5):
        fitted = found.interpolate_values(pixel[~masked], np.full(np.sum(~masked), v))
        np.testing.assert_allclose(
            fitted, compute_completeness(np.radians(_B[~masked]), v), atol=0.025
        )

    assert abs(compute_density_pull(directory, run, "with")) < 2.5
    # The wrong model fits badly and slowly; fixing the true weights speeds it up.
    changes = ("selection.completeness=", "fixed.alpha=0.5", "fixed.beta=0.8")
    assert (
        compute_density_pull(directory, run, "without", *(f"--set={change}" for change in changes))
        > 4
    )


def compute_reddening(sky, modulus):
    """A layer 100 pc thick with an extinction of 1 mag/kpc in the plane."""
    sin_b = np.maximum(abs(np.sin(sky.b.rad)), 1e-3)
    return 0.1 / 2.7 * -np.expm1(-(10 ** (modulus / 5 - 1)) * sin_b) / sin_b


def write_bayestar(path, nside=16):
    pixel, moduli = np.arange(12 * nside**2), np.linspace(4, 18.875, 120)
    sky = SkyCoord(*healpy.pix2ang(nside, pixel, True, True), unit="deg", frame="galactic")
    north = sky.icrs.dec.deg > -30
    info = Table({"healpix_index": pixel[north]})
    info["nside"], info["converged"] = nside, 1
    info["DM_reliable_min"], info["DM_reliable_max"] = 4.0, 15.0
    with h5py.File(path, "w") as file:
        file["pixel_info"], file["best_fit"] = (
            info.as_array(),
            compute_reddening(sky[north, None], moduli),
        )
        file["pixel_info"].attrs["DM_bin_edges"] = moduli


def build_gaia_source():
    generator = np.random.default_rng(7)
    sky, g = draw_true_stars(generator, 60_000, "G", 210, (2.8, 3.9))
    icrs, count, distance = sky.icrs, len(g), sky.distance.pc
    g += 2.7 * compute_reddening(sky, 5 * np.log10(distance / 10)) * generator.normal(1, 0.1, count)
    gaia = Table({"source_id": 2**60 + np.arange(count), "ra": icrs.ra.deg, "dec": icrs.dec.deg})
    calibration = {
        "phot_g_mean_mag": g,
        "nu_eff_used_in_astrometry": np.full(count, 1.55),
        "pseudocolour": np.full(count, np.nan),
        "ecl_lat": icrs.barycentricmeanecliptic.lat.deg,
        "astrometric_params_solved": np.full(count, 31),
    }
    gaia.update(calibration)
    zpt.load_tables()
    measured = {
        "parallax": (1000 / distance + zpt.get_zpt(*calibration.values()), 0.02),
        "pmra": (icrs.pm_ra_cosdec.to_value("mas/yr"), 0.02),
        "pmdec": (icrs.pm_dec.to_value("mas/yr"), 0.02),
        "radial_velocity": (icrs.radial_velocity.to_value("km/s"), 0.5),
    }
    for name, (true, error) in measured.items():
        gaia[name], gaia[f"{name}_error"] = generator.normal(true, error), error
    for name in ("parallax_pmra", "parallax_pmdec", "pmra_pmdec"):
        gaia[f"{name}_corr"] = 0.0
    for name in ("bp_rp", "ruwe", "visibility_periods_used", "astrometric_n_good_obs_al"):
        gaia[name] = 1
    return gaia


def test_gaia_input_commands_recover_the_density(tmp_path):
    fetch, prepare, run = read_commands(Path(shutil.copy(ROOT / "inputs/gaia-dr3.toml", tmp_path)))
    write_bayestar(tmp_path / "bayestar2019.h5")
    with serve_tables({"gaiadr3.gaia_source": build_gaia_source()}) as archive:
        run_command(fetch, tmp_path, "--service", archive.url)
    run_command(prepare, tmp_path, "--nside", "16", "--latitudes", "90")
    # The true medium is uniform, at the edge of the layers' prior, which would pull rho0 up.
    uniform = [f"--set=fixed.rho_{layer}=0" for layer in (1, 2, 3)]
    assert (
        abs(compute_density_pull(tmp_path, run, "uniform", *uniform, "--set=sampler.ess=200")) < 2.5
    )


def test_tgas_inputs_list_the_documented_commands():
    *shared, run = read_commands(ROOT / "docs/catalogues.md")
    for name in ("tgas-s1", "tgas-s2", "tgas-s3", "tgas-s4"):
        path = ROOT / "inputs" / f"{name}.toml"
        assert read_commands(path) == [*shared, run.replace("tgas-s1", name)]
        assert read_settings(path).catalogue.path.name == "tgas.fits"
