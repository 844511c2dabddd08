import numpy as np
import pytest

from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.normalisation.density import build_density_integrals
from mpidyn.disc.preparation.prepare import prepare_data
from tests.disc.mock_inputs import NO_OUTLIERS, build_settings, draw_catalogue, write_catalogue

COLD = np.array([4.6, 0.33, 6.77, -1.1, 0.0, 7.05, 6.74])  # as for masers
WARMER = np.array([6.0, 0.42, 6.77, -1.0, -0.1, 7.05, 6.74])


@pytest.fixture(scope="module")
def galaxy(tmp_path_factory):
    settings = build_settings({"dust.kind": "none"} | NO_OUTLIERS)
    directory, table = tmp_path_factory.mktemp("stars"), draw_catalogue(settings, 100)
    settings = write_catalogue(
        build_settings({"dust.kind": "none", "selection.kind": "velocities"}), table, directory
    )
    return Galaxy.from_arrays(prepare_data(settings).shared)


@pytest.mark.parametrize("level", [1, 2])
def test_nodes_of_a_cold_df_integrate_a_warmer_one(galaxy, level):
    """A cold DF has a second peak in vφ at low Jφ, and no node may lie between the two."""
    R, shapes = np.linspace(4, 20, 256), galaxy.build_shapes(WARMER[None])
    actual, expected = (
        build_density_integrals(galaxy, galaxy.shape(pivot), R, 0 * R, level).compute_logs(shapes)
        for pivot in (COLD, WARMER)
    )
    np.testing.assert_allclose(actual, expected, atol=0.05)
