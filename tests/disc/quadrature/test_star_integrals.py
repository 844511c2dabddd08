"""Each star's likelihood, against brute force and against a separate implementation."""

import numpy as np
import pytest
from astropy.table import Table
from scipy.stats import norm

from mpidyn import load_settings
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.preparation.prepare import prepare_data
from mpidyn.selection.luminosity import load_luminosity
from mpidyn.selection.sample import select_sample
from tests.disc import mock_inputs
from tests.disc.mock_inputs import TABLE_2, TABLE_3
from tests.disc.test_df import compute_paper_df

OFFSET, SCATTER = 4.0, 6.0


def integrate_on_grid(galaxy, point, star, dust):
    """Plain grids in parallax, both proper motions, v_los and the extinction."""
    luminosity = load_luminosity(None, "G", "ob")
    covariance, l, b = star.covariance[0], star.l[0], star.b[0]
    x, y = np.linspace(-5.5, 5, 60), np.linspace(-4, 4, 11)
    deviates = np.array(np.meshgrid(x, y, y, indexing="ij")).reshape(3, -1)
    observed = np.append(star.parallax, star.proper_motion)
    parallax, mu_l, mu_b = observed[:, None] + np.linalg.cholesky(covariance) @ deviates
    s = 1 / np.maximum(parallax, 1e-3)
    spread = np.linspace(-4, 4, 81)[:, None]
    extinction = dust.compute_extinction(l, b, s) * (1 + dust.scatter * spread)
    weight = norm.pdf(spread).T @ luminosity(star.magnitude - 5 * np.log10(100 * s) - extinction)
    weight = weight[0] * np.exp(-np.sum(deviates**2, axis=0) / 2) * s**6 * (s < 30)

    sight = np.array([np.cos(b) * np.cos(l), np.cos(b) * np.sin(l), np.sin(b)])
    east = np.array([-np.sin(l), np.cos(l), 0])
    across = 4.74047 * s * (np.outer(east, mu_l) + np.outer(np.cross(sight, east), mu_b))
    X, Y, Z = np.outer(sight, s) - [[8.2], [0], [0]]
    R, total = np.hypot(X, Y), 0.0
    for v in np.arange(-300.0, 200.0, 7.0):
        U, V, W = across + (v * sight + [11.1, 250.24, 7.25])[:, None]
        actions = galaxy.actions(R, Z, np.array([(X * U + Y * V) / R, (Y * U - X * V) / R, W]))
        rv_likelihood = 1.0
        if np.isfinite(star.radial_velocity[0]):
            error = np.hypot(star.radial_velocity_error[0], SCATTER)
            rv_likelihood = norm.pdf(star.radial_velocity[0] + OFFSET, v, error)
        total += rv_likelihood * weight @ compute_paper_df(point, *actions)
    return np.log(total)


@pytest.mark.parametrize("error_scale", [1, 40])
def test_star_likelihoods_match_brute_force(tmp_path, error_scale):
    """With dust and its scatter, radial velocities, and proper motions that are good or poor."""
    changes = {"velocities.radial": True, "truth.rv_offset": OFFSET, "truth.rv_scatter": SCATTER}
    settings = mock_inputs.build_settings(mock_inputs.THIN_DUST | changes | {"dust.scatter": 0.2})
    table = mock_inputs.draw_catalogue(settings, 8)
    table["radial_velocity"] = np.where(np.arange(8) % 2, table["true_radial_velocity"] + 5, np.nan)
    table["radial_velocity_error"] = 3.0
    for name in ("pmra_error", "pmdec_error"):
        table[name] *= error_scale
    settings = mock_inputs.write_catalogue(settings, table, tmp_path)
    prepared, selected = prepare_data(settings), select_sample(settings, 8.2)
    point = np.array([[*TABLE_2, OFFSET, SCATTER]])
    actual = mock_inputs.build_likelihood(prepared, point[0]).compute_star_log_likelihoods(point)
    stars = (selected.catalogue.take_rows(slice(i, i + 1)) for i in range(8))
    expected = [
        integrate_on_grid(Galaxy.from_arrays(prepared.shared), TABLE_2, star, selected.dust)
        for star in stars
    ]
    assert np.std(mock_inputs.to_catalogue_order(prepared, actual)[0] - expected) < 0.01


def test_star_likelihoods_match_reference(shared_data, tmp_path):
    expected = Table.read(shared_data / "young-disc/expected_star_likelihoods.ecsv")
    table = Table.read(shared_data / "young-disc/ob_mock.fits")[: len(expected)]
    settings = load_settings(shared_data.parent / "inputs/ob-mock.toml")
    prepared = prepare_data(mock_inputs.write_catalogue(settings, table, tmp_path))
    moved = (25, 4, 6.76, 0.1, 0.6, 6.8, 4.5)
    for name, point in {"table2": TABLE_2, "moved": moved, "table3": TABLE_3}.items():
        actual = mock_inputs.build_likelihood(
            prepared, point, level=3
        ).compute_star_log_likelihoods(np.array([point]))
        assert np.std(mock_inputs.to_catalogue_order(prepared, actual)[0] - expected[name]) < 0.01
