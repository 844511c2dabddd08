import json

import pytest

from mpidyn.errors import InputError
from mpidyn.pipeline.model_settings import parse_settings
from mpidyn.settings.load import override_settings
from mpidyn.storage.fingerprint import compute_fingerprint, describe_first_difference


@pytest.fixture(name="describe_change")
def build_comparison(tmp_path):
    for name, text in (("stars.csv", "1"), ("moved.csv", "1"), ("other.csv", "2")):
        (tmp_path / name).write_text(text)
    settings = parse_settings({"model": "local", "catalogue": {"path": "stars.csv"}}, tmp_path)

    def describe_change(changes, mocks=False):
        stored = json.loads(json.dumps(compute_fingerprint(settings, mocks)))
        return describe_first_difference(
            stored, compute_fingerprint(override_settings(settings, changes), mocks)
        )

    return describe_change


def test_run_length_and_file_location_are_ignored(describe_change, tmp_path):
    longer = {"sampler.ess": 9000, "sampler.max_draws": 99, "checkpoint.every": 1}
    assert describe_change(longer | {"catalogue.path": str(tmp_path / "moved.csv")}) is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"sampler.chains": 6}, "sampler.chains was 4"),
        ({"fixed.k": 0.0}, "fixed.k was unset and is now 0.0"),
        ({"priors.rho0": [0.0, 0.2]}, "priors.rho0"),
    ],
)
def test_changed_setting_is_reported(describe_change, changes, expected):
    assert expected in describe_change(changes)


def test_changed_or_missing_file_is_reported(describe_change, tmp_path):
    assert "other.csv (catalogue.path)" in describe_change(
        {"catalogue.path": tmp_path / "other.csv"}
    )
    with pytest.raises(InputError, match=r"gone\.csv.*catalogue\.path"):
        describe_change({"catalogue.path": tmp_path / "gone.csv"})


@pytest.mark.parametrize("kind", ["map", "toy"])
def test_default_dust_coefficient_matches_version_0_2_0(tmp_path, kind):
    (tmp_path / "dust.h5").touch()
    dust = {"kind": kind} | ({"path": "dust.h5"} if kind == "map" else {})
    default, explicit, other = (
        compute_fingerprint(parse_settings({"model": "local", "dust": dust | keys}, tmp_path))
        for keys in ({}, {"coefficient": 2.7}, {"coefficient": 3.1})
    )
    legacy = {key: value for key, value in explicit.items() if not key.endswith("is_default")}
    assert describe_first_difference(legacy, default) is None
    assert describe_first_difference(legacy, explicit) is None
    assert bool(describe_first_difference(explicit, default)) == (kind == "map")
    assert "dust.coefficient was 2.7" in describe_first_difference(legacy, other)


def test_truth_is_included_only_for_mocks(describe_change):
    assert describe_change({"truth.rho0": 0.2}) is None
    assert "truth.rho0" in describe_change({"truth.rho0": 0.2}, mocks=True)
