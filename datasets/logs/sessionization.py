"""Grouping of events into visits, and detection of logs in which no user buys the same item twice."""

import numpy as np

from footfall.core.arrays import argsort_by, find_group_starts, pack_sort_key

_MAX_OVERNIGHT_GAP = np.timedelta64(3, "h")  # the maximum gap across midnight between two rows of one basket
_MIN_EXPECTED_REPEATS = 10  # With fewer expected repeats, the absence of repeats is inconclusive.
_MAX_REPEAT_FRACTION = 0.05  # the maximum ratio of observed to expected repeats in a single-purchase log


def sessionize_events(
    user: np.ndarray, time: np.ndarray, basket: np.ndarray, gap_minutes: float
) -> np.ndarray:
    """Return the visit number of each row.

    Rows with the same `user` and `basket` form a visit. Among a user's rows whose `basket` is -1, a new visit starts
    after an interval of more than `gap_minutes`.
    """
    order = argsort_by(user, basket, time)
    user = user[order]
    time = time[order]
    basket = basket[order]
    intervals = np.diff(time, prepend=time[:1])
    # Point-of-sale systems reuse basket numbers, so the same number on another day is a different basket.
    is_reused_basket = find_group_starts(time.astype("datetime64[D]")) & (intervals > _MAX_OVERNIGHT_GAP)
    exceeds_gap = intervals > np.timedelta64(round(gap_minutes * 60e6), "us")
    visit = np.empty(len(order), np.int32)
    visit[order] = (
        np.cumsum(find_group_starts(user, basket) | np.where(basket < 0, exceeds_gap, is_reused_basket)) - 1
    )
    return visit


def detect_single_purchase(user: np.ndarray, item: np.ndarray, visit: np.ndarray) -> tuple[bool, str]:
    """Return whether users (almost) never buy the same item twice, and the evidence for the parse report.

    A repeat is a pair of lines with the same user and item in different visits. The observed number of repeats is
    compared with the number that is expected if items are chosen by popularity alone. The expected number is the number
    of same-user pairs of lines in different visits, multiplied by the probability that two random lines of the log have
    the same item.
    """
    _, distinct_rows = np.unique(pack_sort_key(visit, item), return_index=True)
    user = user[distinct_rows]
    item = item[distinct_rows]
    visit = visit[distinct_rows]
    observed_repeats = _count_unordered_pairs(np.unique(pack_sort_key(user, item), return_counts=True)[1])
    same_item_probability = _count_unordered_pairs(np.bincount(item)) / max(
        _count_unordered_pairs(np.array([len(item)])), 1
    )
    expected_repeats = same_item_probability * (
        _count_unordered_pairs(np.bincount(user)) - _count_unordered_pairs(np.bincount(visit))
    )
    evidence = (
        f"{observed_repeats:,} repeat pairs, against {expected_repeats:,.0f} expected from popularity alone"
    )
    if observed_repeats > _MAX_REPEAT_FRACTION * expected_repeats:
        return False, f"users buy items repeatedly ({evidence})"
    if expected_repeats < _MIN_EXPECTED_REPEATS:
        return False, f"allowed, because there is too little data to decide ({evidence}); see --no-repeat"
    return True, f"no user buys an item twice ({evidence}); --repeat overrides this"


def _count_unordered_pairs(group_sizes: np.ndarray) -> int:
    """Return the total number of unordered pairs within groups of sizes `group_sizes`."""
    return int((group_sizes * (group_sizes - 1) // 2).sum())
