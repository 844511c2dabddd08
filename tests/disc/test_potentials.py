import h5py
import numpy as np
import pytest
from astropy import units

from mpidyn.disc import potentials
from mpidyn.disc.potential import epicycle, forces, value
from mpidyn.disc.potentials import evaluate_milky_way
from mpidyn.errors import InputError
from tests.disc.known_potentials import evaluate_isochrone, evaluate_logarithmic, save_table

R, Z = np.sinh(np.linspace(0, 5, 90)), np.sinh(np.linspace(0, 7.5, 70)) / 20
PHI = evaluate_milky_way(R[:, None] + 1e-9, Z)
POSITIONS = np.array([3.0, 8.2, 14.0]), np.array([0.02, -0.3, 1.0])


def test_milky_way_has_positive_density_everywhere():
    x, y = np.meshgrid(np.geomspace(0.05, 500, 60), np.geomspace(0.001, 500, 60))
    f, h = evaluate_milky_way, 1e-3 * np.hypot(x, y)
    radial = (x + h / 2) * (f(x + h, y) - f(x, y)) - (x - h / 2) * (f(x, y) - f(x - h, y))
    assert np.all(radial / x + f(x, y + h) - 2 * f(x, y) + f(x, y - h) > 0)


def test_milky_way_follows_the_model_that_it_was_fitted_to(shared_data):
    fit, model = potentials.milky_way(), potentials.read(shared_data / "young-disc/potential.h5")
    x, y = np.meshgrid(np.linspace(3, 16, 30), np.linspace(0.05, 1, 20))
    assert np.abs(epicycle(fit, x).speed - epicycle(model, x).speed).max() < 0.6
    assert np.std(forces(fit, x, y)[1] / forces(model, x, y)[1]) < 0.04


def test_zero_at_infinity_is_kept_and_any_other_is_replaced():
    np.testing.assert_allclose(
        value(potentials.milky_way(), *POSITIONS), evaluate_milky_way(*POSITIONS), rtol=1e-6
    )
    shifted = potentials.from_callable(lambda R, z: evaluate_isochrone(R, z) + 1e5)
    np.testing.assert_allclose(
        value(shifted, *POSITIONS), evaluate_isochrone(*POSITIONS), rtol=1e-4
    )


def test_callable_may_return_a_quantity():
    potential = potentials.from_callable(
        lambda R, z: evaluate_isochrone(R, z) * 1e6 * units.Unit("m2/s2")
    )
    np.testing.assert_allclose(
        value(potential, *POSITIONS), evaluate_isochrone(*POSITIONS), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda R, z: -evaluate_isochrone(R, z), "sign"),
        (lambda R, z: evaluate_isochrone(R, z) / 220**2, "circular speed at 8 kpc"),
        (lambda R, z: evaluate_isochrone(R, z - 0.1), "symmetrise"),
        (lambda R, z: np.where(R > 50, np.nan, evaluate_isochrone(R, z)), "nan at R = 5"),
        (lambda R, z: -1.0, "one Φ each"),
        (lambda R, z: -1e7 / (1 + R**2 + z**2) ** 2, "unstable"),
        (lambda R, z: evaluate_logarithmic(R, z) + 1e3 * np.exp(-(z**2) / 0.01), "falls away"),
    ],
)
def test_bad_callables_are_rejected(function, message):
    with pytest.raises(InputError, match=message):
        potentials.from_callable(function)


def test_galpy_lists_use_their_scales_and_bars_are_rejected():
    galpy = pytest.importorskip("galpy.potential")
    parts = [
        galpy.MiyamotoNagaiPotential(normalize=0.6, a=0.4, b=0.04, ro=8.5, vo=240),
        galpy.NFWPotential(normalize=0.4, a=2, ro=8.5, vo=240),
    ]
    for model in (parts, parts[0] + parts[1]):
        assert epicycle(potentials.from_galpy(model), 8.5).speed == pytest.approx(240, rel=1e-5)
    with pytest.raises(InputError, match="not axisymmetric"):
        potentials.from_galpy(galpy.DehnenBarPotential())


@pytest.mark.parametrize(
    "table",
    [
        {"R": R, "z": Z, "phi": PHI.T},
        {"R": R[::-1], "z": Z, "phi": PHI[::-1]},
        {"R": R[1:], "z": Z[1:]},
        {"R": R[:70], "z": Z},
        {"R": R, "z": np.concatenate([-Z[:0:-1], Z])},
        {"R": R, "z": Z, "phi": PHI.astype(np.float32)},
        {"R": R, "z": Z, "phi": PHI + 1e6},
        {"R": 1e3 * R, "z": Z, "phi": 1e6 * PHI, "units": {"R": "pc", "phi": np.bytes_("m2/s2")}},
    ],
    ids=["transposed", "falling", "off-axis", "square", "both-sides", "single", "shifted", "units"],
)
def test_table_layouts_and_units_are_accepted(tmp_path, table):
    potential = potentials.read(save_table(tmp_path / "table.h5", **table))
    np.testing.assert_allclose(
        forces(potential, *POSITIONS), forces(potentials.milky_way(), *POSITIONS), rtol=5e-3
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"phi": PHI[1:]}, "shapes"),
        ({"phi": np.where(PHI[3, 4] == PHI, np.nan, PHI)}, r"phi\[3, 4\] is not finite"),
        ({"phi": -PHI}, "sign"),
        ({"phi": PHI / 220**2}, "circular speed at 8 kpc"),
        ({"phi": PHI.round(-3)}, "smooth"),
        ({"phi": "none"}, 'no numeric dataset "phi"'),
        ({"units": {"phi": "kg"}}, "converts to km2/s2"),
        ({"R": 1e3 * R, "z": 1e3 * Z, "phi": PHI}, "not in kpc"),
        ({"R": R[R < 10]}, "at least 15 kpc"),
        ({"R": R[R > 3]}, "must run from 0"),
        ({"R": np.append(R, R[5])}, "appears twice"),
        ({"z": Z[::20]}, "8 or more"),
        ({"z": np.linspace(0, 20, 41)}, "too coarse"),
        ({"z": Z - 0.3, "phi": PHI}, "between z and −z"),
        ({"R": Z, "phi": evaluate_milky_way(Z + 1e-9, Z[:, None])}, "transposed"),
        ({"R": R[:70], "phi": evaluate_milky_way(R[:70] + 1e-9, Z[:, None])}, "transposed"),
    ],
)
def test_bad_tables_are_rejected_with_the_path(tmp_path, table, message):
    path = save_table(tmp_path / "table.h5", **{"R": R, "z": Z, **table})
    with pytest.raises(InputError, match=rf"table\.h5: .*{message}"):
        potentials.read(path)


def test_unreadable_existing_and_oversized_files_are_rejected(tmp_path):
    path = tmp_path / "table.h5"
    with pytest.raises(InputError, match="no such file"):
        potentials.read(path)
    path.write_text("R,z,phi\n")
    with pytest.raises(InputError, match="not a readable HDF5 file"):
        potentials.read(path)
    with pytest.raises(InputError, match="exists"):
        potentials.write(potentials.milky_way(), path)
    with h5py.File(path, "w") as file:
        file.create_dataset("R", (10**9,), float)
    with pytest.raises(InputError, match="over the limit"):
        potentials.read(path)
