"""Tests that every name that release a9fee90 documents still exists. api.json was recorded from that release."""

import inspect
import pkgutil
import re
from contextlib import closing
from importlib.metadata import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from release_support import extract_fixtures, read_json, run_command

import footfall

API = read_json("api.json")
SCENARIO = {"world": "world", "days": 3, "population": {"size": 60}, "warmup": {"days": 7}}
CLASS_MEMBERS = {
    "Recommender": "fit recommend retrain window incremental piecemeal impressions past needs_days repeatable",
    "Policy": "options bounds past act observe",
    "ResponsePart": "score",
    "Measure": "measure",
    "Shopper": "state wants_to_visit attention after_visit",
}
LOG_OPTIONS = (
    "user time item category basket price amount quantity action rating cost tags users items joined left since "
    "until timezone day_first decimal header actions min_rating repeat currency"
)


@pytest.fixture(autouse=True)
def enter_world_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    extract_fixtures(tmp_path, "world")


def find_missing_members(instance, names):
    return [name for name in names.split() if not hasattr(instance, name)]


def test_package_exports_the_released_names():
    assert set(API["exports"]) <= set(footfall.__all__)
    assert find_missing_members(footfall, " ".join(API["exports"])) == []
    assert {"dask", "gym", "xgboost", "dev"} <= set(metadata("footfall").get_all("Provides-Extra"))


@pytest.mark.parametrize("name", API["signatures"])
def test_signature_accepts_the_released_arguments(name):
    expected = API["signatures"][name]
    if name.startswith("Shop"):
        pytest.importorskip("gymnasium")
    parameters = dict(inspect.signature(pkgutil.resolve_name(f"footfall:{name}")).parameters)
    parameters.pop("self", None)
    positional = [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional[: len(expected["positional"])] == expected["positional"]
    assert set(expected["keyword"]) <= set(parameters)


@pytest.mark.parametrize("name", CLASS_MEMBERS)
def test_base_class_has_its_members(name):
    assert find_missing_members(getattr(footfall, name), CLASS_MEMBERS[name]) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda **options: footfall.fit("absent.csv", **options),
        lambda **options: footfall.validate("world", "absent.csv", **options),
        lambda **options: footfall.evaluate("absent.csv", ["popular"], **options),
    ],
    ids=["fit", "validate", "evaluate"],
)
def test_log_options_are_accepted(call):
    """Options are checked before the log is read, so an error about the missing file implies valid options."""
    options = dict.fromkeys(LOG_OPTIONS.split())
    options |= {"encoding": "utf-8", "exclude": ["POST"], "gap": 30, "categories": 20}
    with pytest.raises(footfall.InputError, match=re.escape("absent.csv")):
        call(**options)
    with pytest.raises(footfall.InputError, match="unknown_option"):
        call(unknown_option=1)


@pytest.mark.parametrize("command", API["commands"])
def test_command_accepts_the_released_flags(command):
    """With --help, the exit code shows whether the flags exist, although the command is not run.

    The parser rejects unknown flags first, then handles --help, and converts values last. The placeholder value "1" is
    therefore never validated.
    """
    arguments = [token for flag in API["commands"][command] for token in (flag, "1")]
    exit_code, output = run_command(*command.split(), "--help", *arguments)
    assert exit_code == 0, output
    assert f"footfall {command}" in re.sub(r"\x1b\[[\d;]*m", "", output)
    assert run_command(*command.split(), "--help", "--unknown-flag")[0] == 2


def test_recommender_kinds_accept_the_released_parameters():
    """`open_market` constructs every arm of the scenario to validate it, but fits only the requested arm."""
    pytest.importorskip("xgboost")
    arms = [{"kind": kind, "params": params} for kind, params in API["recommenders"].items()]
    scenario = SCENARIO | {"warmup": {"days": 90}, "recommenders": arms}
    with closing(footfall.open_market(scenario, "none", threads=1)) as market:
        assert isinstance(market, footfall.Market)
    arms.append({"name": "invalid", "kind": "als", "params": {"unknown_parameter": 1}})
    with pytest.raises(footfall.InputError, match="unknown_parameter"):
        footfall.open_market(scenario, "none", threads=1)


def test_market_shopper_day_and_shop_have_their_members():
    scenario = SCENARIO | {"network": "small-world", "recommenders": ["popular"]}
    with closing(footfall.open_market(scenario, "popular", threads=1)) as market:
        market.step()
        midnight = market.now
        market.advance(hours=6)
        assert market.now - midnight == pd.Timedelta(hours=6)
        assert market.steps == 1
        assert set(market.shoppers) <= set(market.network.graph())
        assert find_missing_members(market, "segments segment_of_row segment_of_user agents") == []
        shopper = next(iter(market.shoppers.values()))
        members = "model id user attributes segment present visits_per_day intensity satisfaction taste due"
        assert find_missing_members(shopper, members) == []
        assert isinstance(market.shop, footfall.Shop)
        assert find_missing_members(market.shop, "users items available once seed threads item_rows") == []
        day = market.yesterday
        assert isinstance(day, footfall.Day)
        assert find_missing_members(day, "date shop events events_with_impressions") == []
        columns = "time visit user lines lead seen taken utility satisfaction"
        assert set(columns.split()) <= set(day.visits)


class CouponRecommender(footfall.Recommender):
    """A recommender that uses every documented member of `Request` and `Slates`."""

    def recommend(self, request):
        row_count = len(request)
        assert len(request.users) == len(request.times) == row_count
        assert request.past_items.shape == request.past_ages.shape == (row_count, self.past)
        assert request.random(2).shape == (row_count, 2)
        items = request.untaken(np.flatnonzero(self.shop.available)[: request.k])
        return footfall.Slates(
            items=items,
            propensities=np.full(items.shape, 0.25),
            discounts=np.full(items.shape, 0.5),
            fallback=np.zeros(row_count, bool),
        )


def test_request_slates_and_export_have_their_members():
    scenario = SCENARIO | {"recommenders": [CouponRecommender], "output": {"events": "all"}}
    export = footfall.export(scenario, "output", recommender="CouponRecommender")
    impressions = export.events.query("action == 'impression'")
    assert set(impressions["propensity"]) == {0.25}
    assert set(impressions["user"]) <= set(export.users["user"])
    assert set(impressions["item"]) <= set(export.items["item"])


class ConstantPropensityRecommender(CouponRecommender):
    """A recommender whose `chances` hook reports the same probability of being shown for every item."""

    def chances(self, request, items):
        return np.full(items.shape, 0.125)


def test_chances_hook_determines_propensities_under_exploration():
    arm = {"name": "exploring", "kind": ConstantPropensityRecommender, "explore": 0.2}
    scenario = SCENARIO | {"recommenders": [arm], "output": {"events": "all"}}
    export = footfall.export(scenario, "output", recommender="exploring")
    propensities = export.events.query("action == 'impression'")["propensity"]
    # The propensity is `(1 - explore) * 0.125 + explore / n`, where n, the number of available items, is between 40 and
    # 60.
    assert propensities.between(0.8 * 0.125 + 0.2 / 61, 0.8 * 0.125 + 0.2 / 40).all()
    assert len(propensities) > 0


def test_outcome_has_its_members():
    pytest.importorskip("gymnasium")

    def compute_reward(outcome):
        assert isinstance(outcome, footfall.Outcome)
        assert find_missing_members(outcome, "revenue purchases taken users actions events shop") == []
        return outcome.actions + 0.5

    with closing(footfall.ShopVectorEnv(num_envs=2, scenario=SCENARIO, reward=compute_reward)) as envs:
        envs.reset(seed=0)
        assert envs.step(np.array([0, 2]))[1].tolist() == [0.5, 2.5]


def test_calibration_has_its_members():
    scenario = SCENARIO | {"replicates": 1, "days": 14, "recommenders": ["popular"]}
    calibration = footfall.calibrate(scenario, click_rate=0.05, recommender="popular", threads=1)
    assert isinstance(calibration, footfall.Calibration)
    assert calibration.reached["click_rate"] > 0
    assert find_missing_members(calibration, "response errors left_out notes yaml") == []


def test_arms_failed_error_contains_the_results_of_the_other_arms():
    Path("failing.py").write_text(
        "import footfall\nclass Failing(footfall.Recommender):\n    def recommend(self, request): 1 / 0\n"
    )
    scenario = SCENARIO | {"replicates": 1, "recommenders": ["none", "failing.py:Failing"]}
    with pytest.raises(footfall.ArmsFailed) as failure:
        footfall.run(scenario, "output", jobs=1, threads=1)
    assert isinstance(failure.value, footfall.InputError)
    assert set(failure.value.study.metrics["recommender"]) == {"none"}


def test_assessment_functions_keep_their_import_path():
    from footfall.models.population.assessment import detection, nearer_to_training

    rng = np.random.default_rng(0)
    training_rows, holdout_rows = (
        pd.DataFrame(rng.normal(size=(60, 2)), columns=["x", "y"]) for _ in range(2)
    )
    assert detection(real=training_rows, fake=holdout_rows + 10) > 0.95
    assert nearer_to_training(fake=training_rows, train=training_rows, held=holdout_rows) == 1
