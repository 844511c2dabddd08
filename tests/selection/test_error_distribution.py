import numpy as np
import pytest
from astropy.table import Table

from mpidyn.errors import InputError
from mpidyn.selection.error_distribution import estimate_parallax_errors
from mpidyn.selection.parallax_errors import ParallaxErrors
from mpidyn.selection.sample import select_sample
from mpidyn.settings.sample import SampleSettings

ERROR_SCATTER = 0.4  # in ln σ
CASES = {
    "local": (0.3, None, {"parallax": (2.5, 10), "min_parallax_over_error": 10}),
    "disc": (0.04, 8.2, {"min_parallax_over_error": 5}),
}


def generate_sample(directory, model, file_ratio, max_parallax=np.inf):
    """Write stars with lognormal errors to a file that is cut at ϖ/σ > `file_ratio`."""
    median_error, sun_radius, selection = CASES[model]
    generator, count = np.random.default_rng(1), 60_000
    if model == "local":
        distance = 0.5 * generator.random(count) ** (1 / 3)
    else:
        distance = generator.gamma(3, 1.5, count) + 0.1
    error = generator.lognormal(np.log(median_error), ERROR_SCATTER, count)
    parallax = generator.normal(1 / distance, error)
    columns = {
        "ra": generator.uniform(0, 360, count),
        "dec": generator.uniform(-80, 80, count),
        "parallax": parallax,
        "parallax_error": error,
        "phot_g_mean_mag": generator.uniform(10, 11, count),
    }
    for name in ("pmra", "pmdec"):
        columns[name] = generator.normal(0, 5 / distance)
        columns[f"{name}_error"] = error
    kept = (parallax > file_ratio * error) & (parallax < max_parallax)
    Table(columns)[kept].write(directory / "stars.fits")
    catalogue = {"path": directory / "stars.fits"}
    sample = SampleSettings(catalogue=catalogue, selection=selection, dust={"kind": "none"})
    return sample, select_sample(sample, sun_radius).catalogue, sun_radius


@pytest.mark.parametrize(
    ("model", "file_ratio"),
    [("local", -99), ("local", 7), ("local", 10), ("disc", -99), ("disc", 3), ("disc", 5)],
)
def test_true_distribution_is_recovered_whatever_the_cut_of_the_file(tmp_path, model, file_ratio):
    sample, stars, sun_radius = generate_sample(tmp_path, model, file_ratio)
    expected = np.log(CASES[model][0])
    corrected = estimate_parallax_errors(sample, stars, sun_radius).log_error[1:-1]
    uncorrected = ParallaxErrors.from_catalogue(stars.magnitude, stars.parallax_error).log_error
    assert corrected.mean() == pytest.approx(expected, abs=0.02)
    assert corrected.std() == pytest.approx(ERROR_SCATTER, abs=0.02)
    assert uncorrected.mean() < expected - 0.1


@pytest.mark.parametrize(("model", "ratio", "max_parallax"), [("local", 10, 4), ("disc", 5, 0.25)])
def test_cut_file_without_near_stars_is_rejected(tmp_path, model, ratio, max_parallax):
    with pytest.raises(InputError, match="too few are near enough"):
        estimate_parallax_errors(*generate_sample(tmp_path, model, ratio, max_parallax))
