"""Tests of verdicts, winners and their descriptions, on synthetic metrics with known effects."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from footfall.analysis.statistics.arm_ranking import ArmRanking, ArmScores
from footfall.analysis.statistics.sensitivity import compute_win_rate
from footfall.analysis.statistics.verdicts import compute_verdict, estimate_required_replicates
from footfall.analysis.text.tables import format_verdict_cells
from footfall.analysis.text.verdict_text import (
    format_ranking_summary,
    format_search_result,
    format_sensitivity_result,
    format_short_test,
    format_verdict,
    format_verdict_label,
)
from footfall.simulation.config.designs import VerdictConfig


def make_metrics(effect_by_arm, noise_std=1.0, replicate_count=5, day_count=28, seed=0):
    """Return a metrics table in which the arm "none" has a mean revenue of 100 per day.

    `effect_by_arm` maps each other arm to its additional revenue, which must broadcast to shape (replicates, days).
    Each value has one noise term that is common to all arms, and an independent one with standard deviation
    `noise_std`.
    """
    rng = np.random.default_rng(seed)
    common_revenue = 100 + 5 * rng.normal(size=(replicate_count, day_count))
    effect_by_arm = {"none": 0} | effect_by_arm
    values = [
        common_revenue + effect + noise_std * rng.normal(size=common_revenue.shape)
        for effect in effect_by_arm.values()
    ]
    levels = [
        list(effect_by_arm),
        range(replicate_count),
        pd.date_range("2020-01-01", periods=day_count),
        ["revenue"],
    ]
    index = pd.MultiIndex.from_product(levels, names=["recommender", "replicate", "date", "metric"])
    return pd.DataFrame({"value": np.ravel(values)}, index).reset_index()


def compute_verdict_against_none(metrics, sampled_assumptions=None, **config_fields):
    return compute_verdict(metrics, VerdictConfig(**config_fields), "none", sampled_assumptions or {})


def test_intervals_are_paired_windowed_and_bonferroni_corrected():
    metrics = make_metrics({"a": 2, "b": 1, "c": 0})
    verdict = compute_verdict_against_none(metrics, **{"from": "2020-01-10", "to": "2020-01-20"})
    window_metrics = metrics.query("'2020-01-10' <= date <= '2020-01-20'")
    means = window_metrics.pivot_table("value", "replicate", "recommender")
    assert verdict["comparisons"] == 3
    for row in verdict["rows"]:
        expected = stats.ttest_rel(means[row["recommender"]], means["none"]).confidence_interval(1 - 0.05 / 3)
        assert (row["low"], row["high"]) == pytest.approx(tuple(expected))


def test_verdict_labels_and_winner_match_known_effects():
    replicate_offsets = np.c_[[-3, 3, -2, 2, 0]]
    effect_by_arm = {
        "gain": 9,
        "loss": -9,
        "negligible": 0.2,
        "borderline": 1 + replicate_offsets / 50,
        "unclear": replicate_offsets,
    }
    verdict = compute_verdict_against_none(make_metrics(effect_by_arm, noise_std=0.01), smallest=0.01)
    assert [format_verdict_label(row) for row in verdict["rows"]] == [
        "better",
        "worse",
        "too small to matter",
        "better, perhaps by too little",
        "no clear difference",
    ]
    assert "replicates are needed for" in format_verdict(verdict["rows"][-1], "none")
    assert "this simulated world" in format_verdict_cells(verdict)[2]
    assert (verdict["winner"]["arm"], verdict["winner"]["clear"]) == ("gain", True)
    reversed_verdict = compute_verdict_against_none(make_metrics(effect_by_arm), lower_is_better="revenue")
    assert reversed_verdict["winner"]["arm"] == "loss"


def test_single_replicate_or_single_arm_has_no_clear_winner():
    verdict = compute_verdict_against_none(make_metrics({"a": 50}, replicate_count=1))
    assert (verdict["rows"][0]["verdict"], verdict["winner"]["clear"]) == ("no interval", False)
    assert format_ranking_summary(verdict)[0].startswith("There is no clear winner")
    assert format_ranking_summary(compute_verdict_against_none(make_metrics({}))) == []


def test_required_replicate_count_gives_80_percent_power():
    # The effect is 0.5, and the paired differences of 5 replicates have a standard deviation of 2. The two-sided
    # significance level of 0.05 is divided among 4 comparisons, which gives 0.05 / 8 per tail.
    half_width = stats.t.ppf(1 - 0.05 / 8, 4) * 2 / 5**0.5
    replicate_count = estimate_required_replicates(0.5, half_width, 5, 0, comparison_count=4)
    critical_value = stats.t.ppf(1 - 0.05 / 8, replicate_count - 1)
    power = stats.nct.sf(critical_value, replicate_count - 1, 0.5 / 2 * replicate_count**0.5)
    assert power == pytest.approx(0.8, abs=0.01)


def test_required_replicates_for_winner_depend_on_inconclusive_arm_instead_of_runner_up():
    metrics = make_metrics({"best": 3, "stable": 2, "noisy": 1 + np.c_[[-9, 9, -6, 6, 0]]}, noise_std=0.01)
    winner = compute_verdict_against_none(metrics)["winner"]
    # "close" lists the arms that are not significantly worse than the winner.
    assert (winner["runner_up"], winner["close"]) == ("stable", ["noisy"])
    assert winner["replicates_needed"] > 100


def test_weekly_metric_uses_full_date_range_of_run():
    daily_metrics = make_metrics({"a": np.where(np.arange(56) < 14, -5, 50)}, noise_std=0.1, day_count=56)
    weekly_metrics = daily_metrics[daily_metrics["date"].dt.day_of_year % 7 == 0].assign(metric="coverage")
    config = VerdictConfig(metrics="coverage", **{"from": "2020-01-02"})
    verdict = compute_verdict(pd.concat([daily_metrics, weekly_metrics]), config, "none", {})
    # "pick" is the arm that a short A/B test at the start of the run would select. Arm "a" is worse than "none" in the
    # first 14 days.
    assert (verdict["winner"]["arm"], verdict["short_test"]["pick"]) == ("a", "none")


def test_sensitivity_text_reports_ties():
    arm_scores = ArmScores(np.array([[1.0, 1, 2, 0], [1, 1, 1, 1]]), ["a", "b"])
    win_rate = compute_win_rate(arm_scores, "a") | {"across": "ranges"}
    (sentence,) = format_sensitivity_result(
        {"winner": "a", "draws": [win_rate], "probes": [{"flips": False}]}
    )
    assert "3 of 4 draws" in sentence
    assert "in 2 of them tied" in sentence


def test_search_without_measured_trials_reports_no_result():
    search = {"arm": "a", "metric": "variety", "tries": [{"difference": None}], "best": None}
    assert "no result" in format_search_result(search)[0]


def test_unclear_difference_is_attributed_to_its_cause():
    sampled_assumptions = {"take": [0.1, 0.3, 0.2, 0.35, 0.05], "budget": [0.3, 0.2, 0.1, 0.0, 0.15]}

    def find_cause(effect, noise_std):
        row = compute_verdict_against_none(make_metrics({"a": effect}, noise_std), sampled_assumptions)[
            "rows"
        ][0]
        assert row["verdict"] == "no clear difference"
        return row["cause"], row["assumption"]

    assert find_cause(50 * (np.c_[sampled_assumptions["take"]] - 0.2), 0.1) == ("assumptions", "take")
    assert find_cause(np.c_[[3, 3, -3, -3, 0]], 0.1) == ("assumptions", None)
    assert find_cause(0, 10) == (None, None)


def test_crossing_trends_change_best_arm_and_short_test_selects_worse_arm():
    days = np.arange(84)
    metrics = make_metrics({"falling": 10 - days / 7, "rising": 2 + days / 7}, noise_std=0.5, day_count=84)
    verdict = compute_verdict_against_none(metrics)
    (change,) = verdict["lead_changes"]
    assert (change["old"], change["new"], change["date"]) == ("falling", "rising", "2020-01-29")
    assert "selected falling, which is significantly worse than rising" in format_short_test(verdict)
    assert verdict["short_test"]["replicates_agreeing"] == 0


def test_zero_effects_give_few_false_positives_and_no_changes_of_best_arm():
    rankings = [ArmRanking(make_metrics({"a": 0, "b": 0}, seed=seed), "revenue", 1) for seed in range(60)]
    assert sum(ranking.find_winner()["clear"] for ranking in rankings) <= 3
    assert not any(ranking.find_top_arm_changes() for ranking in rankings)
