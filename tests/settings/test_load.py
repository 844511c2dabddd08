import pytest

from mpidyn.errors import InputError
from mpidyn.pipeline.model_settings import read_settings
from mpidyn.settings.load import override_settings
from mpidyn.settings.save import flatten_settings, format_toml

PLAIN = """
model = "local"
[catalogue]
path = "stars.fits"
[selection]
parallax = [5, 10]
[dust]
kind = "none"
[priors]
z_sun = {kind = "normal", mean = 20, sigma = 5}
"""

JOINT = """
model = "local"
[selection]
parallax = [5, 10]
[[sample]]
name = "bright"
catalogue.path = "bright.fits"
[[sample]]
name = "faint"
catalogue.path = "faint.fits"
selection.parallax = [6, 10]
[[variant]]
name = "masked"
selection.completeness = "mask.fits"
"""


@pytest.fixture(name="write_input")
def build_input_writer(tmp_path):
    def write_input(text, name="input.toml", **options):
        (tmp_path / name).write_text(text, **options)
        return tmp_path / name

    return write_input


def test_paths_are_relative_to_the_file_or_the_working_directory(
    write_input, tmp_path, monkeypatch
):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    settings = read_settings(write_input(PLAIN), ["selection.luminosity=lf.ecsv", "sampler.ess=50"])
    assert settings.catalogue.path == tmp_path / "stars.fits"
    assert settings.selection.luminosity == tmp_path / "here" / "lf.ecsv"
    assert (settings.sampler.ess, settings.sampler.kind) == (50, "auto")


def test_overrides_parse_numbers_lists_strings_and_empty_values(write_input):
    changes = ["velocities.horizontal=40", "priors.z_sun=[0, 9]", "selection.parallax="]
    settings = read_settings(
        write_input(PLAIN), [*changes, "catalogue.filter=ruwe == 1", "mock.errors=tgas"]
    )
    assert settings.velocities.horizontal == 40.0
    assert settings.priors["z_sun"].prior[:3] == (0, 9, "uniform")
    assert settings.selection.parallax is None
    assert (settings.catalogue.filter, settings.mock.errors) == ("ruwe == 1", "tgas")


def test_only_choices_are_case_insensitive(write_input, tmp_path):
    text = PLAIN.replace('"local"', '"LOCAL"').replace('"none"', '"None"')
    settings = read_settings(
        write_input(text), ["sampler.kind=Gibbs", "mock.errors=TGAS", "catalogue.band=V"]
    )
    assert (settings.model, settings.dust.kind, settings.sampler.kind) == ("local", "none", "gibbs")
    assert (settings.mock.errors, settings.catalogue.band) == ("tgas", "V")
    assert (
        override_settings(settings, {"mock.errors": tmp_path / "TGAS.fits"}).mock.errors.stem
        == "TGAS"
    )


def test_bom_and_crlf_are_accepted(write_input):
    assert read_settings(
        write_input(PLAIN, "w.toml", encoding="utf-8-sig", newline="\r\n")
    ) == read_settings(write_input(PLAIN))


@pytest.mark.parametrize("text", [PLAIN, JOINT])
def test_settings_round_trip_through_toml(write_input, tmp_path, text):
    settings = read_settings(write_input(text))
    assert flatten_settings(
        read_settings(write_input(format_toml(settings, tmp_path), "again.toml"))
    ) == flatten_settings(settings)


def test_samples_inherit_defaults_and_overrides(write_input, tmp_path):
    settings = read_settings(
        write_input(JOINT), ["selection.latitude=[0, 90]", "sample.faint.dust.kind=toy"]
    )
    bright, faint = settings.samples
    assert (bright.selection.parallax, faint.selection.parallax) == ((5, 10), (6, 10))
    assert bright.selection.latitude == faint.selection.latitude == (0, 90)
    assert (bright.dust, faint.dust.kind) == (None, "toy")
    changes = {key: value for key, value in settings.variant[0].items() if key != "name"}
    assert (
        override_settings(settings, changes).samples[1].selection.completeness
        == tmp_path / "mask.fits"
    )


@pytest.mark.parametrize("text", [PLAIN, JOINT])
@pytest.mark.parametrize("empty", ["", [], None])
def test_unset_key_in_override_table_survives_round_trip(write_input, tmp_path, text, empty):
    unset = {"selection.parallax": empty}
    changes = {"variant": [{"name": "uncut", **unset}], "mock": {"fit": unset}}
    settings = override_settings(
        override_settings(read_settings(write_input(text)), changes), {"seed": 2}
    )
    settings = read_settings(write_input(format_toml(settings, tmp_path)))
    assert settings.variant == ({"name": "uncut", "selection.parallax": ""},)
    assert settings.samples[0].selection.parallax == (5, 10)
    assert override_settings(settings, settings.mock.fit).samples[0].selection.parallax is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("selection.paralax=[1, 2]", "unknown key selection.paralax; did you mean parallax?"),
        ("sampler.seed=3", "it belongs above the first table"),
        ("catalogue.completeness=a", r"it belongs under \[selection\]"),
        ("selection.parallax=[2, 1]", "low below high"),
        ("selection.parallax=[2]", "selection.parallax needs two numbers"),
        ("sampler.kind=slice", "sampler.kind cannot be 'slice'.*'gibbs'"),
        ("sampler.chains=100000", "less than or equal to 1024"),
        ("catalogue.parallax_systematic=nan", "finite"),
        ("catalogue.parallax_offset=true", "parallax_offset cannot be True: give a number"),
        ("fixed.z_sun=true", "fixed: give a number"),
        ("priors.rho0=[false, true]", "priors.rho0.low cannot be False"),
        ("catalogue.parallax_offset=-17", "in mas, not µas"),
        ("catalogue.parallax_systematic=15", "in mas, not µas"),
        ("velocities.horizontal=-4", "velocities.horizontal cannot be -4"),
        ("dust=none", r"a table, \[dust\]"),
        ("selection.exclude=[0, 0, 5]", "write each cone as a table"),
        ("priors.z_sun=20", r"write \[low, high\]"),
        ("mock.stars=30_000_000", "less than or equal to 20000000"),
        ("model=halo", "model cannot be 'halo'"),
        ("seed", "write KEY=VALUE"),
    ],
)
def test_invalid_value_raises_input_error(write_input, change, message):
    with pytest.raises(InputError, match=message):
        read_settings(write_input(PLAIN), [change])


def test_invalid_file_raises_input_error(write_input, tmp_path):
    with pytest.raises(InputError, match=r"absent\.toml: cannot read"):
        read_settings(tmp_path / "absent.toml")
    with pytest.raises(InputError, match=r"input\.toml: not valid TOML.*line 1"):
        read_settings(write_input("model = local"))
    with pytest.raises(InputError, match=r"variant masked: unknown key .*completenes;"):
        read_settings(write_input(JOINT.replace("completeness", "completenes")))
