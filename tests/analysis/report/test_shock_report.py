"""Tests of shock effects, which are measured relative to a counterfactual run without the shock."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.analysis import charts
from footfall.analysis.statistics.shock_recovery import compute_quality_drop

SHOCK_PERIOD = {"start": "2021-03-03", "days": 4}


@pytest.fixture(autouse=True)
def skip_chart_files(monkeypatch):
    monkeypatch.setattr(charts, "save_chart_files", lambda *args: None)


@pytest.mark.parametrize("shock_days", [7, "forever"])
@pytest.mark.report
def test_quality_without_retraining_recovers_only_when_bestsellers_are_restocked(run_study, shock_days):
    arms = [
        {"name": period, "kind": "popular", "retrain": period, "params": {"half_life": 2}}
        for period in ("1d", "never")
    ]
    stockout = SHOCK_PERIOD | {
        "days": shock_days,
        "items": [*range(1000, 1006), 1040, 1041],
        "available": False,
    }
    study = run_study(recommenders=arms, shocks=[stockout], days=24, population={"size": 400}, response={})
    retrained_effects, static_effects = study.shock_effects.itertuples()
    assert static_effects.quality_fall > 0.7
    assert 0.05 < retrained_effects.quality_fall < 0.3
    if shock_days == "forever":
        assert static_effects.recovery == "not within the run"
        assert np.isnan(static_effects.revenue_after)
    else:
        assert static_effects.days_to_recover == 0
        assert retrained_effects.recovery == "recovered"
    assert ("not within the run" in study.report.read_text("utf-8")) == (shock_days == "forever")


@pytest.mark.report
def test_counterfactual_equals_run_without_shock_and_neutral_shock_has_no_effect(run_study):
    neutral_shock = SHOCK_PERIOD | {"traffic": 1}
    closure_shock = SHOCK_PERIOD | {"days": 1, "every": "4d", "traffic": 0}
    overrides = {"recommenders": ["popular"], "replicates": 2}
    study = run_study(shocks=[neutral_shock, closure_shock], **overrides)
    # `twins` contains the metrics of the counterfactual runs. Shocks are numbered from 1, so shock 2 is the closure.
    counterfactual = study.twins.query("shock == 2").drop(columns="shock").reset_index(drop=True)
    expected = run_study(**overrides).metrics.query("metric in @counterfactual.metric").reset_index(drop=True)
    assert counterfactual["metric"].nunique() == 5
    assert_frame_equal(counterfactual, expected, check_exact=True)

    neutral_effects, closure_effects = study.shock_effects.to_dict("records")
    effect_keys = [
        key for key in neutral_effects if "_during" in key or "_after" in key or key == "quality_fall"
    ]
    assert {neutral_effects[key] for key in effect_keys} == {0}
    assert closure_effects["revenue_during"] == closure_effects["visits_during"] == -1
    assert abs(closure_effects["visits_after"]) < 0.1
    # The closure occurs twice, so each chart shades two intervals for it.
    report_html = study.report.read_text("utf-8")
    assert report_html.count('data-shock="2"') == 2 * report_html.count('data-shock="1"') > 0


@pytest.mark.report
def test_many_shocks_use_one_counterfactual_run_which_can_be_disabled(run_study):
    overrides = {"recommenders": ["none"], "shocks": [SHOCK_PERIOD | {"traffic": 0.9}] * 5}
    study = run_study(**overrides)
    study_without_effects = run_study(**overrides, output={"shock_effects": False})
    # The shock number 0 denotes all shocks together.
    assert list(study.shock_effects["shock"]) == [0]
    assert list(study.shock_effects["recovery"]) == ["no slates"]
    assert "a single counterfactual run omits all of them" in study.report.read_text("utf-8")
    assert_frame_equal(study.metrics, study_without_effects.metrics, check_exact=True)
    with pytest.raises(footfall.InputError, match="shock_effects: true"):
        _ = study_without_effects.shock_effects


def simulate_quality_drop(drop_fractions, is_active, seed=0, impression_fraction=1.0):
    """Return the `QualityDrop` for two synthetic runs with independent daily noise of 3%.

    One run has a shock on the days where `is_active` is true, and the other is the counterfactual run without it.
    The shocked run's daily utility is multiplied by `1 - drop_fractions`, which must broadcast to shape (days,).
    During the shock, its impression count is multiplied by `impression_fraction`.
    """
    rng = np.random.default_rng(seed)

    def sample_daily_totals(impressions):
        utility = impressions + 0.03 * impressions**0.5 * rng.normal(size=len(impressions))
        return np.array([utility, impressions])

    shocked = sample_daily_totals(np.where(is_active, impression_fraction, 1))
    counterfactual = sample_daily_totals(np.ones(len(is_active)))
    shocked[0] *= 1 - drop_fractions
    return compute_quality_drop(shocked, counterfactual, is_active)


def test_known_quality_drop_is_detected_with_few_false_positives():
    days = np.arange(200)
    is_active = (days >= 20) & (days < 60)
    actual = simulate_quality_drop(0.5 * ((days >= 20) & (days < 72)), is_active)
    assert actual.quality_fall == pytest.approx(0.5, abs=0.03)
    assert (actual.days_down, actual.days_to_recover) == (52, 12)
    assert simulate_quality_drop(0.5 * (days >= 20), is_active).recovery == "not within the run"
    assert simulate_quality_drop(0.5 * is_active, days % 40 >= 20).recovery == "not before it recurs"
    false_positive_count = sum(
        simulate_quality_drop(0, is_active, seed, impression_fraction=0.05).recovery != "no fall"
        for seed in range(100)
    )
    assert false_positive_count <= 3
