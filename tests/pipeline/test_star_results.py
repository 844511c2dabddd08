import numpy as np

from mpidyn.interfaces.likelihood import StarQuantity
from mpidyn.interfaces.result import StarPosteriors
from mpidyn.interfaces.sampler import Draws
from mpidyn.pipeline.star_results import convert_to_catalogue_order, select_draws
from mpidyn.storage.stars_file import read_stars, write_stars


def test_values_are_in_catalogue_order_without_padding():
    blocks, row_index = np.array([[30.0, 10.0], [20.0, np.nan]]), np.array([[2, 0], [1, -1]])
    assert convert_to_catalogue_order(blocks, row_index).tolist() == [10, 20, 30]


def test_selected_draws_cover_every_chain():
    draws = Draws(np.arange(400.0).reshape(4, 100, 1), {})
    assert select_draws(draws, 10**6).ravel().tolist() == [50, 150, 250, 350]
    assert len(np.unique(select_draws(draws, 300))) == 64


def test_stars_file_keeps_quantities_without_unit_or_spread(tmp_path):
    values = np.array([1.5, np.nan])
    quantities = {
        "residual": StarQuantity("", values),
        "distance": StarQuantity("pc", values, 2 * values),
    }
    stars = StarPosteriors(np.array([7, 8]), quantities)
    write_stars(tmp_path / "stars.fits", stars)
    np.testing.assert_equal(read_stars(tmp_path / "stars.fits"), stars)
