"""Ranking of arms on one metric: overall, in consecutive periods, and in the first days of the run."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from footfall.analysis.statistics.paired_comparison import (
    CONFIDENCE_LEVEL,
    DateBound,
    aggregate_days,
    compute_t_interval,
    pivot_metrics,
)
from footfall.simulation.results.metric_registry import get_metric_spec
from footfall.simulation.results.summary_schema import Difference, ShortTest, TopArm, TopArmChange

MAX_PERIODS = 12


def compute_bonferroni_factor(replicate_count: Any, comparison_count: float) -> Any:
    """Return the factor by which the Bonferroni correction for `comparison_count` comparisons widens a t interval.

    `replicate_count` is a scalar or an array. The factor is NaN for a single replicate.
    """
    degrees_of_freedom = np.asarray(replicate_count) - 1.0
    tail_probability = (1 - CONFIDENCE_LEVEL) / 2 / max(comparison_count, 1)
    corrected_quantile = stdtrit(degrees_of_freedom, 1 - tail_probability)
    return corrected_quantile / stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)


def select_metric_rows(metrics: pd.DataFrame, metric_names: list[str]) -> pd.DataFrame:
    """Select the rows of `metric_names`, of their denominators and of revenue.

    Revenue is included because it has a row for every day of every run, which preserves the date range.
    """
    denominators = (get_metric_spec(name).denominator for name in metric_names)
    return metrics[metrics["metric"].isin([*metric_names, *denominators, "revenue"])]


class PairedDifference(NamedTuple):
    """The score of one arm minus that of a reference arm, with its confidence interval. Positive is better.

    The `relative*` fields are fractions of the absolute mean of the reference arm.
    """

    difference: float
    low: float
    high: float
    relative: float
    relative_low: float
    relative_high: float

    def to_record(self) -> Difference:
        """Return the fields under their keys in summary.json. NaN values are not converted to None."""
        return {
            "difference": self.difference,
            "low": self.low,
            "high": self.high,
            "relative": self.relative,
            "relative_low": self.relative_low,
            "relative_high": self.relative_high,
        }


class ArmScores(NamedTuple):
    """The value of one metric per arm and replicate, signed so that higher is better."""

    scores: np.ndarray  # shape (arms, replicates)
    arms: list[str]

    def rank_arms(self) -> list[str]:
        """Sort the arms by descending mean score. Ties keep their order, and arms without a score are omitted."""
        means = compute_t_interval(self.scores)[0]
        return [self.arms[i] for i in np.argsort(-means, kind="stable") if not np.isnan(means[i])]

    def get_scores(self, arm: str) -> np.ndarray:
        return self.scores[self.arms.index(arm)]

    def compute_difference(self, arm: str, reference_arm: str, comparison_count: float) -> PairedDifference:
        """Compute `arm` minus `reference_arm`, with an interval corrected for `comparison_count` comparisons."""
        mean, low, _, pair_count = compute_t_interval(self.get_scores(arm) - self.get_scores(reference_arm))
        half_width = (mean - low) * compute_bonferroni_factor(pair_count, comparison_count)
        estimates = (mean, mean - half_width, mean + half_width)
        scale = abs(compute_t_interval(self.get_scores(reference_arm))[0]) or np.nan
        return PairedDifference(*map(float, estimates), *(float(estimate / scale) for estimate in estimates))

    def compute_margins(self, arm: str) -> np.ndarray:
        """Return the score of `arm` minus the best score of the other arms, for each replicate."""
        other_scores = np.delete(self.scores, self.arms.index(arm), axis=0)
        return self.get_scores(arm) - np.fmax.reduce(other_scores, axis=0, initial=np.nan)


class ArmRanking:
    """Ranks the arms of a study on one metric, within any date window.

    `direction` is 1 if higher values of `metric` are better and -1 if lower values are. `arms` restricts the ranking
    to a subset. In all methods, `first_date` and `last_date` are inclusive and default to the bounds of the run.
    """

    def __init__(
        self, metrics: pd.DataFrame, metric: str, direction: int, arms: list[str] | None = None
    ) -> None:
        rows = select_metric_rows(metrics, [metric])
        self._cube = pivot_metrics(rows if arms is None else rows[rows["recommender"].isin(arms)])
        self.metric = metric
        self._direction = direction
        self.dates = self._cube.dates

    def compute_scores(self, first_date: DateBound = None, last_date: DateBound = None) -> ArmScores:
        cube = self._cube
        window = self.dates.slice_indexer(
            *(bound and pd.Timestamp(bound) for bound in (first_date, last_date))
        )
        values = aggregate_days(cube.values[..., window], cube.metrics)[cube.metrics.index(self.metric)]
        return ArmScores(self._direction * values, cube.arms)

    def find_winner(self, first_date: DateBound = None, last_date: DateBound = None) -> TopArm | None:
        """Return the top arm, which has the highest mean score, and its paired difference from the second-ranked arm.

        Return None if fewer than two arms have scores. In the result, `close` lists the arms that are not significantly
        worse than the top arm, and `clear` is true if that list is empty.

        If the top arm is not the arm with the highest true mean, `clear` can only be true if the comparison between
        these two arms is a false positive. The Bonferroni correction therefore uses one comparison per other arm, not
        one per pair of arms.
        """
        arm_scores = self.compute_scores(first_date, last_date)
        if len(ranked_arms := arm_scores.rank_arms()) < 2:
            return None
        difference_by_arm = {
            arm: arm_scores.compute_difference(ranked_arms[0], arm, len(ranked_arms) - 1)
            for arm in ranked_arms[1:]
        }
        close_arms = [arm for arm, difference in difference_by_arm.items() if not difference.low > 0]
        return {
            "arm": ranked_arms[0],
            "clear": not close_arms,
            "close": close_arms,
            "runner_up": ranked_arms[1],
            **difference_by_arm[ranked_arms[1]].to_record(),
            "comparisons": len(difference_by_arm),
        }

    def get_periods(self) -> list[tuple[pd.Timestamp, pd.Timestamp]]:
        """Split the run into at most `MAX_PERIODS` periods of full weeks, each as (first date, last date).

        Days that do not fill a complete period are appended to the last period.
        """
        period_days = 7 * max(1, -(-(len(self.dates) // 7) // MAX_PERIODS))
        starts = range(0, max(len(self.dates) - period_days, 0) + 1, period_days)
        stops = [*starts[1:], len(self.dates)]
        return [(self.dates[start], self.dates[stop - 1]) for start, stop in zip(starts, stops, strict=True)]

    def find_top_arm_changes(self) -> list[TopArmChange]:
        """Find the statistically significant changes of the top-ranked arm between the periods of `get_periods`.

        A change from arm `old` to arm `new` requires two periods. In the earlier period, `old` ranks first and is
        significantly better than `new`. In the later period, `new` ranks first and is significantly better than `old`.

        In each result, `clear_from` is the first date of the later period. `date` is the start of the crossover
        period: in every period from that one to the later period, `new` has a higher mean score than `old`.
        """
        periods = [
            (first_date, self.compute_scores(first_date, last_date))
            for first_date, last_date in self.get_periods()
        ]
        periods = [(first_date, arm_scores) for first_date, arm_scores in periods if arm_scores.rank_arms()]
        arm_count = len(self._cube.arms)
        top_arms = [arm_scores.rank_arms()[0] for _, arm_scores in periods]
        # Each period has arm_count * (arm_count - 1) / 2 pairs of arms. That count is halved because the tests are
        # one-sided: only a significant difference with the wrong sign can cause a false positive.
        comparison_count = len(periods) * arm_count * (arm_count - 1) / 4

        def compute_period_difference(period_index: int, arm: str, reference_arm: str) -> PairedDifference:
            return periods[period_index][1].compute_difference(arm, reference_arm, comparison_count)

        changes: list[TopArmChange] = []
        last_change_index = 0
        for current_index, new_top_arm in enumerate(top_arms):
            for earlier_index in range(last_change_index, current_index)[::-1]:
                old_top_arm = top_arms[earlier_index]
                if (
                    compute_period_difference(earlier_index, old_top_arm, new_top_arm).low > 0
                    and compute_period_difference(current_index, new_top_arm, old_top_arm).low > 0
                ):
                    crossover_index = 1 + max(
                        i
                        for i in range(earlier_index, current_index)
                        if not compute_period_difference(i, new_top_arm, old_top_arm).difference > 0
                    )
                    changes.append(
                        {
                            "date": str(periods[crossover_index][0].date()),
                            "clear_from": str(periods[current_index][0].date()),
                            "old": old_top_arm,
                            "new": new_top_arm,
                        }
                    )
                    last_change_index = current_index
                    break
        return changes

    def evaluate_short_test(
        self, test_days: int, first_date: DateBound = None, last_date: DateBound = None
    ) -> ShortTest | None:
        """Compare the top arm of the run's first `test_days` days with the top arm of the date window.

        In the result, `pick` is the top arm of the first `test_days` days. `misleads` is true if that arm is
        significantly worse than the top arm of the date window.

        Return None if the window ends before day `2 * test_days`, or if fewer than two arms have scores.
        """
        if (pd.Timestamp(last_date or self.dates[-1]) - self.dates[0]).days + 1 < 2 * test_days:
            return None
        test_top_arm = self.find_winner(None, self.dates[test_days - 1])
        window_top_arm = self.find_winner(first_date, last_date)
        if not test_top_arm or not window_top_arm:
            return None
        is_misleading = test_top_arm["arm"] not in (window_top_arm["arm"], *window_top_arm["close"])
        margins = self.compute_scores(None, self.dates[test_days - 1]).compute_margins(window_top_arm["arm"])
        return {
            "days": test_days,
            "pick": test_top_arm["arm"],
            "clear": test_top_arm["clear"],
            "agrees": test_top_arm["arm"] == window_top_arm["arm"],
            "misleads": is_misleading,
            "replicates_agreeing": int((margins > 0).sum()),
            "replicates": len(margins),
        }
