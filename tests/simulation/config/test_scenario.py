"""Tests of scenario loading: defaults, shorthand, overrides, error messages and serialisation."""

import math
import random
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from footfall.core.errors import InputError
from footfall.models.response_parameters import ASSUMPTIONS
from footfall.simulation.config.loader import dump_scenario, load_scenario
from footfall.simulation.config.scenario import Arm, Scenario, Shock, parse_period_hours

EXAMPLE_YAML = """\
world: grocery
start: 2018-03-01
population: {size: 2e4}
recommenders:
  - none
  - {name: als-weekly, kind: als, retrain: 7d}
  - my_recommender.py:CustomPlugin
shocks:
  - start: 2018-05-01
    days: 14
    categories: [PRODUCE, 007, 1.10, no]
    demand: 0.5
"""
SHOCK_YAML_PREFIX = "shocks: [{start: 2018-05-01, days: 3, "


class CustomPlugin:
    """A top-level class for scenarios to refer to. Loading a scenario does not instantiate it."""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_and_load(content, *overrides, file_name="s.yaml"):
    """Write `content` (text or bytes) to `file_name`, and load that file with `overrides`."""
    Path(file_name).parent.mkdir(exist_ok=True)
    Path(file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_scenario(file_name, overrides)


def get_error_message(load_function, *args):
    """Return the message of the `InputError` that `load_function(*args)` must raise."""
    with pytest.raises(InputError) as exception_info:
        load_function(*args)
    return str(exception_info.value)


def test_only_world_key_is_required():
    scenario = write_and_load("world: grocery\nshocks:\npopulation:\n").scenario
    assert scenario == Scenario(world="grocery")
    assert (scenario.start, scenario.days, scenario.replicates, scenario.warmup.days) == (None, 90, 5, 90)
    assert [arm.kind for arm in scenario.recommenders] == ["none", "random", "popular", "buy-again", "als"]
    with pytest.raises(ValidationError):
        scenario.days = 1


def test_shorthand_is_expanded():
    scenario = write_and_load(EXAMPLE_YAML).scenario
    assert (scenario.start, scenario.population.size) == (date(2018, 3, 1), 20_000)
    assert [arm.name for arm in scenario.recommenders] == ["none", "als-weekly", "CustomPlugin"]
    assert scenario.shocks[0].categories == ["PRODUCE", "007", "1.10", "no"]
    assert Arm(name="als").kind == "als"


def test_crlf_and_byte_order_mark_are_accepted():
    windows_content = EXAMPLE_YAML.replace("\n", "\r\n").encode("utf-8-sig")
    assert write_and_load(windows_content).scenario == write_and_load(EXAMPLE_YAML).scenario


@pytest.mark.parametrize(
    ("retrain", "expected_hours"), [("6h", 6), ("1.5d", 36), ("2w", 336), ("never", math.inf)]
)
def test_retrain_period_is_parsed_to_hours(retrain, expected_hours):
    assert parse_period_hours(Arm(kind="als", retrain=retrain).retrain) == expected_hours


@pytest.mark.parametrize(
    ("shock_fields", "expected_label"),
    [
        ({"demand": 0.5, "categories": "PRODUCE"}, "demand x0.5 on PRODUCE"),
        ({"demand": 2, "traffic": 0, "categories": [1, 2]}, "traffic x0, demand x2 on 1, 2"),
        ({"traffic": 0.4, "name": "lockdown"}, "lockdown"),
    ],
)
def test_shock_label_is_name_or_lists_quantities(shock_fields, expected_label):
    assert Shock(start="2018-05-01", days=1, **shock_fields).label == expected_label


@pytest.mark.parametrize(
    ("baseline", "arms", "expected"),
    [
        ("als", ["none", "als"], "als"),
        ("none", ["als", {"name": "control", "kind": "none"}], "control"),
        ("none", ["popular", "als"], "popular"),
        ("als", ["popular", "none"], "popular"),
    ],
)
def test_comparison_baseline_is_resolved_from_arms(baseline, arms, expected):
    assert Scenario(world="w", baseline=baseline, recommenders=arms).comparison_baseline == expected


@pytest.mark.parametrize(
    ("text", "expected_fragment"),
    [
        ("replicate: 3", "replicate: unknown key. Did you mean 'replicates'?"),
        ("population: {size:5}", "space after the colon"),
        ("population: {size: 20,000}", "a comma separates entries"),
        ("population: 5", "like {size: ...}"),
        ("world: other", "duplicate key, also on line 1"),
        ("days: 0", "days: must be an integer from 1 to 36,500, got 0."),
        ("days: 1.5", "must be an integer"),
        ("days: true", "got true"),
        ("days: '90'", "without quotes"),
        ("days: .nan", "finite"),
        ("days: !!int soon", "cannot be read as int"),
        ("days: !!python/object/apply:int [1]", "is not supported"),
        ("seed: 9223372036854775808", "must be an integer"),
        ("start: 2018-02-30", "start: 2018-02-30 is not a valid date"),
        ("start: '2018-02-30'", "not a valid date"),
        ("start: 01/02/2018", "ambiguous"),
        ("start: 20180301", "YYYY-MM-DD"),
        ("start: 1018-03-01", "1900 to 2200"),
        ("start: 2018-03-01 12:30:00", "without a time"),
        ("stepping: bach", "Did you mean 'batch'?"),
        ("recommenders: als", "must be a list"),
        ("recommenders: []", "from 1 to 100"),
        (
            "recommenders: [als, ~]",
            "recommenders.1: this entry is empty. For the arm without a recommender, write none",
        ),
        ("recommenders: [als, {name: ALS, kind: none}]", "recommenders.1.name: two arms"),
        ("recommenders: [{retrain: 1d}]", "requires a kind or a name"),
        ("recommenders: [{kind: als, retrain: 7}]", "like 6h, 7d or 2w"),
        ("recommenders: [{kind: als, retrain: 1.5h}]", "multiple of 1h"),
        ('recommenders: [{kind: als, name: "a\\nb"}]', "control characters"),
        (f"recommenders: [{'x' * 61}]", "at most 60"),
        ("recommenders: [{kind: als, params: [1]}]", "parameter names to values"),
        ("measures: [CustomPlugin]", "my_file.py:MyClass"),
        ("shocks: [{start: 2018-05-01, demand: 2}]", "shocks.0.days: is missing"),
        (SHOCK_YAML_PREFIX + "}]", "Add traffic or demand"),
        (SHOCK_YAML_PREFIX + "traffic: 101}]", "from 0 to 100"),
        (SHOCK_YAML_PREFIX + "traffic: 2, categories: A}]", "Write demand instead of traffic"),
        (SHOCK_YAML_PREFIX + "demand: 2, categories: []}]", "must list at least one category"),
        ("response: {atention: 1}", "Did you mean 'attention'?"),
        ("response: {take: 2}", "response.take: must be a number from 0 to 1"),
        ("response: {take: [0.3, 0.1]}", "Write [0.1, 0.3]"),
        ("response: {take: [0.3]}", "[low, high]"),
        ("response: {carryover_days: [0, 9]}", "must be > 0"),
        ("\tdays: 3", "Use spaces"),
        ("days:\xa03\nseed: 1", "no-break space"),
        ("days: [3", "brackets and quotes are closed"),
        ("days: \x07", "control character"),
        ('baseline: "C:\\Users\\me"', "backslash"),
        ("--- {days: 3}", "second YAML document"),
        ("days: " + "[" * 99, "more than 20 levels"),
        ("days: &self [*self]", "contains itself"),
    ],
)
def test_invalid_value_error_has_file_line_and_hint(text, expected_fragment):
    message = get_error_message(write_and_load, f"world: grocery\n# a comment\n{text}")
    assert message.startswith("s.yaml, line 3: ")
    assert expected_fragment in message


@pytest.mark.parametrize(
    ("content", "expected_fragment"),
    [
        ("# nothing\n", "the file is empty"),
        ("- grocery\n", "'key: value' lines"),
        ("days: 3\n", "world: is missing"),
        ("days: 3\nworld: café\n".encode("cp1252"), "line 2: is not UTF-8"),
        ("#" * 1_000_001, "at most 1 MB"),
        ("a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)), "aliases"),
    ],
    ids=["empty", "list", "no world", "encoding", "size", "aliases"],
)
def test_non_scenario_file_is_rejected(content, expected_fragment):
    assert expected_fragment in get_error_message(write_and_load, content)


def test_source_resolves_to_file_or_bundled_scenario(tmp_path):
    Path("default").mkdir()  # An output directory must not shadow the bundled scenario.
    assert load_scenario("default").scenario == load_scenario(None).scenario
    assert (load_scenario(None).name, load_scenario(None).directory) == ("default", tmp_path)
    assert "Did you mean 'default'?" in get_error_message(load_scenario, "defualt")
    assert "is a directory" in get_error_message(load_scenario, tmp_path)
    write_and_load(EXAMPLE_YAML, file_name="lockdown.yaml")
    assert "Did you mean 'lockdown.yaml'?" in get_error_message(load_scenario, "lockdown")


def test_overrides_apply_to_defaults_and_shorthand():
    overrides = [
        "recommenders.2.retrain=1d",
        "recommenders.5=a.py:B",
        "population.size=7",
        "response.take=[0, 1]",
    ]
    scenario = write_and_load("world: grocery", *overrides, "days=1", "days=2").scenario
    assert scenario.recommenders[2] == Arm(kind="popular", retrain="1d")
    assert scenario.recommenders[5].name == "B"
    assert (scenario.population.size, scenario.response, scenario.days) == (7, {"take": (0, 1)}, 2)


def test_yaml_aliases_are_independent_copies():
    text = "world: w\nshocks:\n- &a {start: 2018-05-01, days: 3, demand: 2}\n- *a\n- {days: 4, <<: *a}"
    assert [shock.days for shock in write_and_load(text, "shocks.0.days=9").scenario.shocks] == [9, 3, 4]


@pytest.mark.parametrize(
    ("override", "expected_prefix"),
    [
        ("days", "--set days: write KEY=VALUE"),
        ("days=", "--set days=: write KEY=VALUE"),
        ("days=soon", "--set days: must be an integer"),
        ("days=[1", "--set days: not valid YAML"),
        ("start=2018-02-30", "--set start: 2018-02-30 is not a valid date"),
        ("start.day=1", "--set start.day: start is a scalar"),
        ("warmup..days=1", "--set warmup..days: write the key"),
        ("warmpu.days=1", "--set warmpu.days: unknown key. Did you mean 'warmup'?"),
        ("warmup={days: -1}", "--set warmup: warmup.days: must be"),
        (
            "recommenders.9.retrain=1d",
            "--set recommenders.9.retrain: recommenders is a list that has no index",
        ),
        (
            "recommenders.als.retrain=1d",
            "--set recommenders.als.retrain: recommenders is a list that has no index",
        ),
    ],
)
def test_invalid_override_error_names_override(override, expected_prefix):
    assert get_error_message(write_and_load, EXAMPLE_YAML, override).startswith(expected_prefix)


def test_make_error_locates_key_in_file_or_override(tmp_path):
    scenario_file = write_and_load(
        EXAMPLE_YAML, "world=here", "recommenders.2.retrain=1d", file_name="sub/study.yaml"
    )
    assert scenario_file.name == "study"
    for key_path, expected_location in [
        (("shocks", 0, "categories", 1), "sub/study.yaml, line 11: shocks.0.categories.1"),
        (("recommenders", 2, "kind"), "sub/study.yaml, line 7: recommenders.2.kind"),
        (("baseline",), "sub/study.yaml, line 1: baseline"),
        (("world",), "--set world"),
    ]:
        assert str(scenario_file.make_error(key_path, "invalid.")) == f"{expected_location}: invalid."
    assert scenario_file.directory == tmp_path / "sub"
    assert scenario_file.get_base_directory("recommenders", 2, "kind") == tmp_path / "sub"
    assert scenario_file.get_base_directory("world") == tmp_path


def test_mapping_source_accepts_classes_and_paths():
    source = {"world": Path("w"), "start": datetime(2018, 3, 1), "recommenders": ("none", CustomPlugin)}
    original_source = dict(source)
    scenario_file = load_scenario(
        source, {"population.shopper": CustomPlugin, "measures": [{"kind": CustomPlugin}]}
    )
    scenario = scenario_file.scenario
    expected_kind = f"{Path(__file__).resolve()}:CustomPlugin"
    assert scenario.recommenders[1].kind == expected_kind
    assert scenario.population.shopper == expected_kind
    assert scenario.measures[0].kind == expected_kind
    assert (scenario_file.name, scenario.world, scenario.start) == ("scenario", "w", date(2018, 3, 1))
    assert source == original_source


def test_mapping_source_rejects_unserialisable_values():
    class LocalPlugin:
        pass

    for arm, expected_fragment in [
        (LocalPlugin, "top level"),
        (type("CustomPlugin", (), {"__module__": "__main__"}), "top level"),
        ({"kind": "als", "params": {"model": object()}}, "recommenders.0.params.model: cannot be of type"),
    ]:
        assert expected_fragment in get_error_message(load_scenario, {"world": "w", "recommenders": [arm]})


def sample_scenario(rng):
    """Return a random valid scenario as a dictionary.

    Its strings are built from tokens that have a special meaning in YAML, so that they test the quoting.
    """
    tokens = ["no", "null", "~", "007", "1e3", "12:30", "2018-02-30", "<<", "=", "é", "店", "🛒", "\u2028"]
    tokens += [*" #:'\"\\-[{*&?%", "word " * 3]

    def sample_text():
        return "".join(rng.choices(tokens, k=rng.randint(1, 3))).strip() or "x"

    def sample_date():
        return date(1900, 1, 1) + timedelta(rng.randrange(100_000))

    def sample_subset(**entries):
        return {key: value for key, value in entries.items() if rng.random() < 0.6}

    def sample_params():
        return {
            sample_text(): rng.choice(
                [sample_text(), sample_date(), 1e-7, 1e22, None, True, [1, {2: sample_text()}]]
            )
            for _ in range(2)
        }

    def sample_shock():
        traffic_fields = {"traffic": rng.random()}
        demand_fields = {"demand": 1, **sample_subset(categories=[sample_text(), sample_text()])}
        quantity_fields = rng.choice([traffic_fields, demand_fields])
        return {
            "start": sample_date(),
            "days": rng.randint(1, 99),
            **sample_subset(name=sample_text()),
            **quantity_fields,
        }

    arms = [
        {"kind": "als", "name": f"{sample_text()}{i}", **sample_subset(retrain="2w", params=sample_params())}
        for i in range(3)
    ]
    assumption_name = rng.choice(list(ASSUMPTIONS))
    return {"world": sample_text()} | sample_subset(
        start=sample_date(),
        seed=rng.getrandbits(63),
        baseline=sample_text(),
        population=sample_subset(size=rng.randint(1, 10**9), shopper="a b.py:C"),
        recommenders=arms,
        shocks=[sample_shock(), sample_shock()],
        response={assumption_name: rng.choice([0.25, sorted(rng.random() / 2 for _ in range(2))])},
        measures=[{"kind": "C:\\m.py:M", **sample_subset(params=sample_params())}],
        output={"events": rng.choice(["none", "all"])},
    )


def test_dump_and_load_round_trip_preserves_scenario():
    rng = random.Random(1)
    for _ in range(100):
        scenario = load_scenario(sample_scenario(rng)).scenario
        text = dump_scenario(scenario)
        assert write_and_load(text).scenario == scenario
        assert all(f"\n{key}:" in f"\n{text}" for key in Scenario.model_fields)


def test_loader_does_not_import_numerical_libraries():
    library_names = "{'numpy', 'pandas', 'numba', 'torch', 'mesa'}"
    code = f"import sys, footfall.simulation.config.loader; print({library_names} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
