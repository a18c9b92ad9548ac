"""Verdicts on paired differences, given a correction for multiple comparisons and a minimum relevant effect.

A verdict is a label such as "better" or "no clear difference". The minimum relevant effect, `min_effect`, is the
smallest difference of practical importance. See docs/verdicts.md for the rules.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtri, stdtr, stdtrit

from footfall.analysis.statistics.arm_ranking import (
    ArmRanking,
    ArmScores,
    compute_bonferroni_factor,
    select_metric_rows,
)
from footfall.analysis.statistics.paired_comparison import (
    CONFIDENCE_LEVEL,
    compare_arms,
    compute_t_interval,
    to_records,
)
from footfall.core.errors import InputError, format_suggestion
from footfall.simulation.config.designs import VerdictConfig
from footfall.simulation.results.metric_registry import get_metric_spec
from footfall.simulation.results.summary_schema import (
    Classification,
    StudySummary,
    TopArm,
    VarianceCause,
    Verdict,
    Winner,
)

STATISTICAL_POWER = 0.8
MAX_REPLICATES = 10_000  # upper limit of `estimate_required_replicates`

# These verdict labels are stored in summary.json.
UNCLEAR = "no clear difference"
TOO_SMALL = "too small to matter"
NO_DIFFERENCE = "no difference"
NO_INTERVAL = "no interval"
NOT_MEASURED = "not measured"

# Maps the name of each assumption that varies between replicates to its value in each replicate.
SampledAssumptions = Mapping[str, Sequence[float]]


def get_sampled_assumptions(summary: StudySummary) -> SampledAssumptions:
    return {
        assumption["name"]: assumption["values"]
        for assumption in summary["assumed"]
        if len(set(assumption["values"])) > 1
    }


def check_metric_measured(metrics: pd.DataFrame, metric: str) -> None:
    """Raise `InputError` if `metrics` has no rows for `metric`."""
    if metric not in (measured_metrics := metrics["metric"].unique()):
        raise InputError(
            f"this study did not measure the metric '{metric}'. Its completed runs are kept. "
            f"{format_suggestion(metric, measured_metrics)}"
        )


def compute_verdict(
    metrics: pd.DataFrame, config: VerdictConfig, baseline: str, sampled_assumptions: SampledAssumptions
) -> Verdict:
    """Compute the `verdict` entry of summary.json. Failed arms have no rows in `metrics` and are skipped.

    The reference arm of the differences is `config.against`, or `baseline` if that arm is unspecified or failed.
    """
    arms = list(metrics["recommender"].unique())
    measured_metrics = set(metrics["metric"].unique())
    reference_arm = config.against if config.against and config.against in arms else baseline
    arms = [arm for arm in arms if arm == reference_arm or arm in (config.arms or arms)]
    metric_names = [name for name in config.metric_names if name in measured_metrics]
    metric_rows = select_metric_rows(metrics[metrics["recommender"].isin(arms)], metric_names)

    table = compare_arms(metric_rows, reference_arm, config.first, config.last)
    table = table.set_index(["metric", "recommender"])
    row_keys = [(name, arm) for name in metric_names for arm in arms if arm != reference_arm]
    table = table.loc[row_keys].drop(columns=["mean_low", "mean_high"]).reset_index()
    comparison_count = int(table["difference"].notna().sum())
    bonferroni_factor = compute_bonferroni_factor(table["replicates"], comparison_count)
    for estimate, *bounds in (("difference", "low", "high"), ("relative", "relative_low", "relative_high")):
        for bound in bounds:
            table[bound] = table[estimate] + (table[bound] - table[estimate]) * bonferroni_factor

    ranking_by_metric = {
        name: ArmRanking(metric_rows, name, config.get_direction(name) or 1) for name in metric_names
    }
    verdict_rows = []
    for row in table.to_dict("records"):
        classification = _classify_difference(row, config, comparison_count)
        if classification["verdict"] == UNCLEAR:
            classification["cause"], classification["assumption"] = _find_variance_cause(
                ranking_by_metric[row["metric"]],
                row["recommender"],
                reference_arm,
                config,
                sampled_assumptions,
            )
        verdict_rows.append(row | classification)
    ranking = ranking_by_metric[metric_names[0]]
    period_first_date, period_last_date = ranking.get_periods()[0]
    return {
        "against": reference_arm,
        "metric": metric_names[0],
        "from": str(config.first or ranking.dates[0].date()),
        "to": str(config.last or ranking.dates[-1].date()),
        "replicates": metrics["replicate"].nunique(),
        "sampled": bool(sampled_assumptions),
        "comparisons": comparison_count,
        "rows": to_records(pd.DataFrame(verdict_rows)),
        "winner": _summarize_winner(ranking, config),
        "period_days": (period_last_date - period_first_date).days + 1,
        "periods": len(ranking.get_periods()),
        "lead_changes": ranking.find_top_arm_changes(),
        "short_test": ranking.evaluate_short_test(config.test_days, config.first, config.last),
    }


def _summarize_winner(ranking: ArmRanking, config: VerdictConfig) -> Winner | None:
    """Return the top-ranked arm in the date window of `config`, or None if fewer than two arms have scores.

    In the result, `too_small` is true if the upper confidence bound of the difference from the second-ranked arm is at
    most the minimum relevant effect. If the result is inconclusive, it also has `replicates_needed`.
    """
    if not (top_arm := ranking.find_winner(config.first, config.last)):
        return None
    arm_scores = ranking.compute_scores(config.first, config.last)
    estimate = arm_scores.compute_difference(top_arm["arm"], top_arm["runner_up"], top_arm["comparisons"])
    scale = abs(estimate.difference / estimate.relative) if estimate.difference else 0
    min_effect = np.nan_to_num(config.get_min_effect(ranking.metric) * scale)
    winner: Winner = {**top_arm, "too_small": bool(estimate.high <= min_effect)}
    if not winner["clear"] and not winner["too_small"]:
        winner["replicates_needed"] = _estimate_replicates_for_ranking(arm_scores, winner, min_effect)
    return to_records(pd.DataFrame([winner]))[0]


def _classify_difference(
    row: Mapping[Any, Any], config: VerdictConfig, comparison_count: int
) -> Classification:
    """Classify the difference in a `row` of `compare_arms`. The result's `cause` and `assumption` are None."""
    difference = row["difference"]
    low = row["low"]
    high = row["high"]
    min_effect_fraction = config.get_min_effect(row["metric"])
    # `scale` is the absolute value of the reference arm's mean. If that mean is 0, `min_effect` is 0 and every
    # difference is relevant.
    scale = abs(difference / row["relative"]) if difference else abs(row["mean"])
    min_effect = float(np.nan_to_num(min_effect_fraction * scale))
    is_relevant = None
    required_replicate_count = None
    if math.isnan(low):
        verdict = NOT_MEASURED if math.isnan(difference) else NO_INTERVAL
    elif max(-low, high) <= min_effect:
        verdict = NO_DIFFERENCE if low == high == 0 else TOO_SMALL
        is_relevant = False
    elif low > 0 or high < 0:
        direction = config.get_direction(row["metric"])
        labels = (("lower", "higher"), ("worse", "better"))[abs(direction)]
        verdict = labels[difference * (direction or 1) > 0]
        is_relevant = True if max(low, -high) > min_effect else None
    else:
        verdict = UNCLEAR
        required_replicate_count = estimate_required_replicates(
            difference, high - difference, row["replicates"], min_effect, comparison_count
        )
    return {
        "verdict": verdict,
        "smallest": min_effect_fraction,
        "matters": is_relevant,
        "replicates_needed": required_replicate_count,
        "cause": None,
        "assumption": None,
    }


def estimate_required_replicates(
    difference: float, half_width: float, replicate_count: int, min_effect: float, comparison_count: int
) -> int | None:
    """Estimate the total number of replicates needed for a conclusive interval with `STATISTICAL_POWER`.

    An interval is conclusive if it excludes zero or lies within `min_effect` of zero. The estimate assumes that the
    observed mean and standard deviation stay the same. `half_width` is that of the Bonferroni-corrected interval from
    `replicate_count` replicates. Return None if `half_width` is NaN or the result would exceed `MAX_REPLICATES`.
    """
    if math.isnan(half_width):
        return None
    candidate_counts = np.arange(replicate_count, MAX_REPLICATES + 1)
    tail_probability = (1 - CONFIDENCE_LEVEL) / 2 / max(comparison_count, 1)
    quantiles = stdtrit(candidate_counts - 1, 1 - tail_probability)
    standard_deviation = half_width / quantiles[0] * math.sqrt(replicate_count)
    distance_to_threshold = max(abs(difference), min_effect - abs(difference))
    detectable_effects = (
        (quantiles + ndtri(STATISTICAL_POWER)) * standard_deviation / np.sqrt(candidate_counts)
    )
    sufficient_counts = candidate_counts[1:][detectable_effects[1:] < distance_to_threshold]
    return int(sufficient_counts[0]) if len(sufficient_counts) else None


def _estimate_replicates_for_ranking(arm_scores: ArmScores, winner: TopArm, min_effect: float) -> int | None:
    """Estimate the number of replicates needed to compare `winner` conclusively with all arms in `winner["close"]`.

    These are the arms that are not yet significantly worse than `winner`. A replicate count is estimated for each of
    them, and the largest count is returned. Return None if any arm has no estimate.
    """
    comparison_count = winner["comparisons"]
    replicate_count = arm_scores.scores.shape[1]
    estimates = [
        arm_scores.compute_difference(winner["arm"], arm, comparison_count) for arm in winner["close"]
    ]
    required_counts = [
        estimate_required_replicates(
            estimate.difference,
            estimate.high - estimate.difference,
            replicate_count,
            min_effect,
            comparison_count,
        )
        for estimate in estimates
    ]
    return None if None in required_counts else max(filter(None, required_counts))


def compute_assumption_correlations(values: np.ndarray, sampled_assumptions: SampledAssumptions) -> pd.Series:
    """Correlate each sampled assumption with `values`, of shape (replicates,), and sort by descending magnitude.

    The result is empty if no assumption is sampled, or if `values` is constant or has fewer than 3 finite elements.
    """
    if np.isfinite(values).sum() < 3 or np.nanmin(values) == np.nanmax(values) or not sampled_assumptions:
        return pd.Series(dtype=float)
    return pd.DataFrame(sampled_assumptions).corrwith(pd.Series(values)).sort_values(key=abs, ascending=False)


def _find_variance_cause(
    ranking: ArmRanking,
    arm: str,
    reference_arm: str,
    config: VerdictConfig,
    sampled_assumptions: SampledAssumptions,
) -> tuple[VarianceCause | None, str | None]:
    """Determine why the difference between `arm` and `reference_arm` varies between replicates.

    Return (cause, assumption). `cause` is "luck" for random variation, "assumptions" for the assumed values that each
    replicate samples, or None if the tests are inconclusive. `assumption` names an assumption that explains more than
    half of the variance, and is None if there is no such assumption.
    """

    def compute_differences(first_date: Any, last_date: Any) -> np.ndarray:
        arm_scores = ranking.compute_scores(first_date, last_date)
        return arm_scores.get_scores(arm) - arm_scores.get_scores(reference_arm)

    if not sampled_assumptions:
        return "luck", None  # This stored value means random variation.
    differences = compute_differences(config.first, config.last)
    if len(correlations := compute_assumption_correlations(differences, sampled_assumptions)):
        # Apply a t test to the strongest correlation, corrected for the number of assumptions.
        degrees_of_freedom = np.isfinite(differences).sum() - 2
        correlation = min(abs(correlations.iloc[0]), 1 - 1e-12)
        t_statistic = -correlation * math.sqrt(degrees_of_freedom / (1 - correlation**2))
        p_value = 2 * len(sampled_assumptions) * stdtr(degrees_of_freedom, t_statistic)
        if p_value < 1 - CONFIDENCE_LEVEL and correlation**2 > 0.5:
            return "assumptions", correlations.index[0]
    # Split the date window into halves. An assumption affects both halves of a replicate equally, so it adds variance
    # to their sum but not to their difference. Most random variation adds the same variance to both. An F test of these
    # two variances therefore detects the effect of the assumptions.
    dates = pd.date_range(config.first or ranking.dates[0], config.last or ranking.dates[-1])
    if (
        get_metric_spec(ranking.metric).aggregation == "last"
        or get_metric_spec(ranking.metric).is_weekly
        or len(dates) < 2
    ):
        return None, None
    first_half = compute_differences(dates[0], dates[len(dates) // 2 - 1])
    second_half = compute_differences(dates[len(dates) // 2], dates[-1])
    sum_mean, sum_low, _, replicate_count = compute_t_interval(first_half + second_half)
    contrast_mean, contrast_low, _, _ = compute_t_interval(first_half - second_half)
    # The squared half-widths are the variances up to a common factor, which cancels in the ratio.
    between_variance = (sum_mean - sum_low) ** 2
    within_variance = (contrast_mean - contrast_low) ** 2
    # The variance ratio must be significant and above 4. A ratio of 4 means that the assumptions explain 3/4 of the
    # variance of the sum.
    is_persistent = between_variance > 4 * within_variance and (
        not within_variance
        or fdtrc(replicate_count - 1, replicate_count - 1, between_variance / within_variance)
        < 1 - CONFIDENCE_LEVEL
    )
    return ("assumptions" if is_persistent else None), None
