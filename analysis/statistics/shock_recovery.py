"""Size and duration of the drop in a recommender's quality during a shock.

Quality is the utility per impression, where utility is the total appeal of the slate items that shoppers saw. A drop is
measured relative to a counterfactual run without the shock.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WINDOW_DAYS = 7  # length of the sliding window; a shorter shock uses the length of its longest interval
MIN_DROP_FRACTION = 0.02  # A drop must exceed this fraction of the counterfactual run's quality.
# A drop must also exceed this number of standard errors. The threshold is high because many windows are tested, and the
# largest drop among them is selected.
MIN_DROP_STANDARD_ERRORS = 4
# Quality has recovered once the remaining drop is at most this fraction of the largest drop.
RECOVERY_THRESHOLD_FRACTION = 0.2
_MEDIAN_NORMAL_DIFFERENCE = 0.954  # median absolute difference between two standard normal draws


class QualityDrop(NamedTuple):
    """The largest drop in quality and the recovery from it. The field names are result columns."""

    recovery: str  # status label, such as "recovered" or "no fall"
    quality_fall: float = np.nan  # size of the drop, as a fraction of the counterfactual run's quality
    days_down: float = np.nan  # days from the start of the drop to the recovery
    days_to_recover: float = np.nan  # days from the shock's end to the recovery; 0 if the recovery came first


def compute_quality_drop(
    shocked: np.ndarray, counterfactual: np.ndarray, is_active: np.ndarray
) -> QualityDrop:
    """Find the largest significant drop in quality relative to the counterfactual run, and the recovery from it.

    `shocked` and `counterfactual` have shape (2, days), with daily utility in row 0 and daily impressions in row 1.
    `is_active` has shape (days,) and is true on the days of the shock.
    """
    if not counterfactual[1].any():
        return QualityDrop("no slates")
    starts, stops = np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2).T
    window_days = min(WINDOW_DAYS, int((stops - starts).max()))
    # Windows are indexed by their first day, so that smoothing does not delay the recovery date.
    shocked_sums, counterfactual_sums = (
        sliding_window_view(totals, window_days, axis=1).sum(axis=2) for totals in (shocked, counterfactual)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        counterfactual_quality = counterfactual_sums[0] / counterfactual_sums[1]
        window_drops = 1 - shocked_sums[0] / shocked_sums[1] / counterfactual_quality
        daily_drops = 1 - shocked[0] / shocked[1] / (counterfactual[0] / counterfactual[1])
        # This formula treats the two runs as independent. They use common random numbers, so it overestimates the
        # standard error, which makes the test conservative.
        standard_errors = (
            _estimate_standard_deviation(counterfactual)
            * np.sqrt(1 / shocked_sums[1] + 1 / counterfactual_sums[1])
            / counterfactual_quality
        )
    thresholds = np.maximum(MIN_DROP_STANDARD_ERRORS * standard_errors, MIN_DROP_FRACTION)
    is_significant = (window_drops > thresholds) & (np.arange(len(window_drops)) >= starts[0])
    if not is_significant.any():
        return QualityDrop("no fall", 0.0)

    max_drop_day = int(np.where(is_significant, window_drops, 0).argmax())
    max_drop = float(window_drops[max_drop_day])
    # A recurring shock has several intervals. Only a recovery before the next interval is reported.
    interval_index = np.searchsorted(starts, max_drop_day + window_days - 1, "right") - 1
    has_next_interval = interval_index + 1 < len(starts)
    candidate_days = np.arange(
        max_drop_day,
        max(starts[interval_index + 1] - window_days + 1, max_drop_day + 1)
        if has_next_interval
        else len(window_drops),
    )
    # The first day of a recovered window must not have a drop above half of `max_drop`. The window's mean alone could
    # hide a large drop on that day.
    is_recovered = (window_drops[candidate_days] <= RECOVERY_THRESHOLD_FRACTION * max_drop) & ~(
        daily_drops[candidate_days] > max_drop / 2
    )
    last_significant_day = candidate_days[is_significant[candidate_days]].max()
    recovered_days = candidate_days[is_recovered & (candidate_days > last_significant_day)]
    if not len(recovered_days):
        return QualityDrop("not before it recurs" if has_next_interval else "not within the run", max_drop)
    onset_day = min(max_drop_day, starts[interval_index] + is_significant[starts[interval_index] :].argmax())
    return QualityDrop(
        recovery="recovered",
        quality_fall=max_drop,
        days_down=float(recovered_days[0] - onset_day),
        days_to_recover=float(max(recovered_days[0] - stops[interval_index], 0)),
    )


def _estimate_standard_deviation(counterfactual: np.ndarray) -> float:
    """Estimate the standard deviation of the quality of a single impression.

    The estimate uses the median difference between consecutive days, which is robust to trends.
    """
    utility, impressions = counterfactual[:, counterfactual[1] > 0]
    scaled_differences = np.abs(np.diff(utility / impressions)) / np.sqrt(
        (1 / impressions[1:] + 1 / impressions[:-1]) / 2
    )
    return (
        float(np.median(scaled_differences)) / _MEDIAN_NORMAL_DIFFERENCE
        if len(scaled_differences)
        else np.inf
    )
