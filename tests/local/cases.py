"""Small inputs of the local model, and their likelihoods."""

import numpy as np
from astropy.table import Table

from mpidyn.interfaces.communicator import SerialCommunicator
from mpidyn.interfaces.likelihood import QuadratureSpec
from mpidyn.local import parameters, prepare
from mpidyn.local.likelihood import LocalLikelihood
from mpidyn.local.simulation.simulator import build_simulator
from mpidyn.pipeline.model_settings import parse_settings
from mpidyn.settings.load import override_settings

TRUTH = {"rho0": 0.12, "k": -6.0, "alpha": 0.5, "beta": 0.9, "sigma1": 7.0, "sigma2": 18.0}
TRUTH |= {"sigma3": 40.0, "z_sun": 12.0, "w_sun": 7.2}
POINT = np.array(list(TRUTH.values()))
LUMINOSITY = ([0.0, 3.0, 4.5, 8.0], [0.1, 1.0, 2.5, 3.0])
MIXTURE = np.array([[0.7, -5, -10, 700, 200, 120], [0.3, -30, -40, 2000, 900, -300]], float)


def write_table(path, **columns):
    Table(columns).write(path, overwrite=True)
    return str(path)


def build_settings(directory, changes=()):
    names = ["weight", "u", "v", "var_u", "var_v", "cov_uv"]
    luminosity = write_table(
        directory / "lf.ecsv", absolute_magnitude=LUMINOSITY[0], density=LUMINOSITY[1]
    )
    horizontal = write_table(directory / "uv.ecsv", **dict(zip(names, MIXTURE.T, strict=True)))
    tree = {
        "model": "local",
        "selection": {"parallax": [5, 12], "absolute_magnitude": [3, 5], "luminosity": luminosity},
        "dust": {"kind": "none"},
        "velocities": {"horizontal": horizontal},
    }
    return override_settings(parse_settings(tree, directory), dict(changes))


def attach_stars(settings, stars, directory):
    stars.write(directory / "stars.fits", overwrite=True)
    return override_settings(settings, {"catalogue.path": str(directory / "stars.fits")})


def attach_mock(settings, directory, star_count, seed=1):
    draw = build_simulator(override_settings(settings, {"mock.stars": star_count}))
    return attach_stars(settings, draw(POINT, np.random.default_rng(seed)), directory)


def build_noisy_stars(count=24, relative_error=0.2):
    """Return stars with correlations of ±0.9, and precise, noisy or missing radial velocities."""
    generator = np.random.default_rng(5)
    parallax, sign = generator.uniform(5.5, 11, count), generator.choice([-1, 1], count)
    radial_error = np.resize([0.5, np.nan, 15.0], count)
    return Table(
        {
            "ra": generator.uniform(0, 360, count),
            "dec": np.degrees(np.arcsin(generator.uniform(-1, 1, count))),
            "parallax": parallax,
            "parallax_error": relative_error * parallax,
            "pmra": generator.normal(0, 35, count),
            "pmra_error": np.full(count, 9.0),
            "pmdec": generator.normal(0, 35, count),
            "pmdec_error": np.full(count, 7.0),
            "parallax_pmra_corr": 0.9 * sign,
            "parallax_pmdec_corr": np.full(count, 0.9),
            "pmra_pmdec_corr": 0.85 * sign,
            "radial_velocity": generator.normal(0, 25, count) + 0 * radial_error,
            "radial_velocity_error": radial_error,
            "phot_g_mean_mag": generator.uniform(3.4, 4.9, count) + 10 - 5 * np.log10(parallax),
        }
    )


def build_likelihood(prepared, level=0, blocks=None):
    shard = prepared.get_shard(range(len(prepared.row_index)) if blocks is None else blocks)
    tables = LocalLikelihood.build_tables(shard, QuadratureSpec(level), SerialCommunicator())
    return LocalLikelihood(shard, SerialCommunicator(), tables)


def compute_totals(model, points):
    sums = model.compute_partial_sums(np.atleast_2d(points))
    return SerialCommunicator().allreduce_exact_sum(sums)


def evaluate_likelihood(model, points):
    return model.compute_log_likelihood(compute_totals(model, points))


def compute_z_scores(settings, names=("rho0", "z_sun", "w_sun", "sigma2")):
    """Return (maximum-likelihood value − truth) / standard error, from one Newton step."""
    model = build_likelihood(prepare.prepare_data(settings))
    all_names = parameters.build_parameter_space(settings).names
    step_sizes = {"rho0": 0.003, "z_sun": 1.0, "w_sun": 0.1, "sigma2": 0.1}
    steps = np.array([step_sizes[name] * (np.array(all_names) == name) for name in names])

    def compute_gradient(point):
        values = evaluate_likelihood(model, np.vstack([point + steps, point - steps]))[:, 0]
        return np.subtract(*values.reshape(2, -1)) / 2

    covariance = np.linalg.inv(
        [(compute_gradient(POINT - s) - compute_gradient(POINT + s)) / 2 for s in steps]
    )
    return dict(
        zip(names, covariance @ compute_gradient(POINT) / np.sqrt(np.diag(covariance)), strict=True)
    )
