"""Sensitivity analysis: whether a study's top-ranked arm stays the best when the assumed parameter values change."""

from collections import Counter

import numpy as np

from footfall.analysis.statistics.arm_ranking import ArmScores
from footfall.analysis.statistics.paired_comparison import CONFIDENCE_LEVEL
from footfall.simulation.results.summary_schema import Margin, WinRate


def compute_win_rate(arm_scores: ArmScores, winner: str) -> WinRate:
    """Count the draws of the assumptions in which no arm scores higher than `winner`.

    Each replicate of `arm_scores` is one random draw. In the result, `holds` is that count, `count` is the total number
    of draws, and `share` is their ratio, with the confidence interval from `low` to `high`. `others` counts the draws
    in which `winner` is outperformed, keyed by the arm with the highest score.
    """
    margins = arm_scores.compute_margins(winner)
    outperformed_draws = np.flatnonzero(margins < 0)
    draw_count = int(np.isfinite(margins).sum())
    other_win_counts = Counter(
        arm_scores.arms[np.nanargmax(arm_scores.scores[:, draw])] for draw in outperformed_draws
    )
    # Importing scipy.stats takes almost a second, and most studies do not need it.
    from scipy.stats import binomtest

    win_count = draw_count - len(outperformed_draws)
    binomial_test = binomtest(win_count, draw_count)
    low, high = binomial_test.proportion_ci(CONFIDENCE_LEVEL)
    return {
        "holds": win_count,
        "count": draw_count,
        "share": binomial_test.statistic,
        "low": low,
        "high": high,
        "ties": int((margins == 0).sum()),
        "others": dict(other_win_counts.most_common()),
    }


def compare_with_best_alternative(arm_scores: ArmScores, winner: str, setting_count: int) -> Margin:
    """Return the paired difference between `winner` and the best other arm.

    The interval has a Bonferroni correction for `setting_count` comparisons per other arm, where `setting_count` is the
    number of evaluated settings of the assumptions. In the result, `rival` is the best other arm, and `flips` is true
    if that arm is significantly better than `winner`.
    """
    other_arms = [arm for arm in arm_scores.rank_arms() if arm != winner]
    difference = arm_scores.compute_difference(winner, other_arms[0], setting_count * len(other_arms))
    return {"rival": other_arms[0], "flips": difference.high < 0, **difference.to_record()}
