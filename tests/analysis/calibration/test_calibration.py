"""Tests of calibration to a target click rate or lift, and to a simulated log with known response parameters."""

import json

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import footfall
from footfall.analysis.calibration.target_search import CalibrationObjective, CalibrationTarget, search_target
from footfall.cli import main
from support.logs import TRUE_RESPONSE, simulate_impression_log

# The response parameters that weight the four components of a recommended item's appeal.
WEIGHT_NAMES = ("prior", "learned", "spontaneous", "imperative")


@pytest.fixture
def scenario(scenario):
    """Return the shared scenario with the default response parameters, two arms and no event output."""
    return scenario | {"response": {}, "recommenders": ["none", "popular"], "output": {"events": "none"}}


def compute_metric_totals(study):
    return study.metrics.groupby(["recommender", "metric"])["value"].sum()


@pytest.mark.parametrize(("click_rate", "expected_keys"), [(0.05, ["take"]), (0.004, ["take", "attention"])])
def test_calibration_reaches_target_click_rate(scenario, run_study, click_rate, expected_keys):
    calibration = footfall.calibrate(scenario, click_rate=click_rate, recommender="popular", threads=1)
    totals = compute_metric_totals(run_study(response=calibration.response))["popular"]
    assert list(calibration.response) == expected_keys
    assert totals["slate_clicks"] / totals["impressions"] == calibration.reached["click_rate"]
    assert calibration.reached["click_rate"] == pytest.approx(click_rate, rel=0.05)


@pytest.mark.parametrize(("lift", "expected_first_key"), [(0.04, "take"), (-0.05, "distraction")])
def test_calibration_reaches_target_lift(scenario, run_study, lift, expected_first_key):
    calibration = footfall.calibrate(scenario, lift=lift, recommender="popular", threads=1)
    revenue = compute_metric_totals(run_study(response=calibration.response))[:, "revenue"]
    assert next(iter(calibration.response)) == expected_first_key
    assert revenue["popular"] / revenue["none"] - 1 == pytest.approx(lift, rel=0.05)


def test_search_adjusts_next_parameter_if_target_lies_in_discontinuity():
    class StepFunctionObjective(CalibrationObjective):
        """The lift is `attention` times 0.03 if `take` < 0.6, and `attention` times 0.05 otherwise."""

        def __init__(self, target):
            self._target = target
            self._default_parameters = {"take": 0.3, "attention": 1.0, "distraction": 0.0}
            self._report_progress = lambda stage: None
            self.values_by_point = {}

        def _simulate_arms(self, overrides):
            take, attention, _ = self.get_point(overrides)
            lift = attention * (0.03 if take < 0.6 else 0.05)
            return pd.DataFrame(
                {"recommender": ["none", "popular"], "metric": "revenue", "value": [1, 1 + lift]}
            )

    target = CalibrationTarget(0.038, "popular", "none")
    calibration = search_target(StepFunctionObjective(target), target)
    assert calibration.reached["lift"] == pytest.approx(0.038, rel=0.01)
    assert calibration.response["attention"] == pytest.approx(0.038 / 0.05, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"click_rate": 0.9, "recommender": "random"}, r"is unreachable.*from 0 to 0\.\d"),
        ({"click_rate": 3, "recommender": "popular"}, "Write 3% as 0.03"),
        ({"click_rate": 0.1, "recommender": "none"}, "has no impressions"),
        ({"click_rate": 0.1, "recommender": "populr"}, "Did you mean 'popular'"),
        ({"lift": 0.1, "recommender": "popular", "metric": "revenu"}, "Did you mean 'revenue'"),
        ({"lift": 0.1}, "--recommender"),
        ({}, "Specify exactly one of"),
    ],
)
def test_invalid_arguments_are_rejected(scenario, arguments, expected_message):
    with pytest.raises(footfall.InputError, match=expected_message):
        footfall.calibrate(scenario, threads=1, **arguments)


def calibrate_to_log(scenario, impression_log):
    """Calibrate `scenario` to `impression_log`. The parameters that are not estimated are set to their true values."""
    response = {
        "pickiness": TRUE_RESPONSE["pickiness"],
        "elasticity": 1,
        "habit_carryover": 0,
        "imperative": 0,
    }
    return footfall.calibrate(scenario | {"response": response}, log=impression_log)


@pytest.mark.parametrize("weights", [(0.1, 0.6, 0.1, 0.2), (0.4, 0.1, 0.4, 0.1)])
def test_true_appeal_weights_are_recovered_from_log(world, scenario, weights):
    weight_by_name = dict(zip(WEIGHT_NAMES, weights, strict=True))
    calibration = calibrate_to_log(scenario, simulate_impression_log(world, 0.3, **weight_by_name))
    assert not calibration.left_out
    for name, expected in weight_by_name.items():
        # The tolerance allows for the estimator's known bias, which docs/accuracy.md describes.
        assert calibration.response[name] == pytest.approx(expected, abs=0.16)
        assert 0 < calibration.errors[name] < 0.06
    for name in ("take", "attention", "position_bias"):
        assert calibration.response[name] == pytest.approx(TRUE_RESPONSE[name], rel=0.15)


@pytest.fixture(scope="module")
def impression_log(world):
    """Return the impression log of 150 shoppers over 30 days, without a `discount` column."""
    return simulate_impression_log(world, 0, 150, 30).drop(columns="discount")


def test_unidentifiable_parameters_are_omitted(scenario, impression_log, tmp_path, capsys):
    events = impression_log.drop(columns=["source", "visit"])
    events["position"] = events["position"].where(events["action"] == "impression")
    events.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "shop.yaml").write_text(json.dumps(scenario))
    with pytest.raises(SystemExit, match="0"):
        main(["calibrate", str(tmp_path / "shop.yaml"), "--log", str(tmp_path / "log.csv")])
    output = capsys.readouterr().out
    assert "Left out: imperative" in output
    assert "Left out: attention" in output
    response = YAML(typ="safe").load(output)["response"]
    assert set(response) == {*WEIGHT_NAMES[:3], "take", "position_bias"}


@pytest.mark.parametrize(
    ("corrupt_log", "expected_message"),
    [
        (lambda events: events.drop(columns="position"), "no column 'position'"),
        (lambda events: events.query("action == 'buy'"), "no row whose action is 'impression'"),
        (lambda events: events.query("action != 'buy'"), "0 purchases"),
        (lambda events: events.assign(position=events["position"] - 1), "Positions are 1-based"),
        (lambda events: events.assign(item=np.arange(len(events)) % 9), "world's item ids"),
        (lambda events: events.assign(discount=20), "Write 20% as 0.2"),
        (lambda events: events.assign(source="organc"), "Did you mean 'organic'"),
    ],
)
def test_invalid_log_is_rejected(scenario, impression_log, corrupt_log, expected_message):
    with pytest.raises(footfall.InputError, match=expected_message):
        calibrate_to_log(scenario, pd.DataFrame(corrupt_log(impression_log)))
