"""Reduction of a purchase log to count arrays of fixed shape, which can be averaged over simulated logs.

The lift of a pair of items is the number of baskets with both items, divided by the number expected if the items were
independent. A strong pair is a pair whose lift significantly exceeds `_MIN_LIFT`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, triu
from scipy.special import rel_entr

from footfall.core.arrays import find_group_starts
from footfall.datasets.logs.summary import LogSummary

Histograms = dict[str, np.ndarray]

# The bins are logarithmic, with 8 bins per doubling from 2**-10 to 2**30. The factor 1.0001 ensures that rounding
# errors do not move an exact power of two into the next bin.
BIN_UPPER_BOUNDS = 1.0001 * 2 ** (np.arange(-80, 241) / 8)
_MAX_COOCCURRENCE_ITEMS = 200
_MAX_CANDIDATE_ITEMS = 2000  # number of best-selling items that are searched for strong pairs and seasonality
_MAX_SIGNIFICANT_RESULTS = 50  # limit on the number of strong pairs, and on the number of seasonal items
# Strong pairs and seasonal items must exceed this z-score. The threshold is high because many candidates are tested,
# and a simulation cannot reproduce a false positive.
_MIN_Z_SCORE = 4
# A strong pair must exceed this lift, because variation in basket size alone gives every pair a lift above 1.
_MIN_LIFT = 2


@dataclass(frozen=True)
class HistogramSpec:
    """Dimensions and item selections, derived from the real log so that all logs yield comparable histograms."""

    day_count: int
    resolution_seconds: int  # visit times are rounded down to this resolution
    category_count: int
    item_count: int  # number of items in the world's catalogue
    top_item_count: int  # N in the statistic "top-N share", the N best sellers' fraction of all lines
    cooccurrence_items: np.ndarray  # the catalogue items with the most lines in the real log
    strong_pairs: np.ndarray  # shape (pairs, 2); items that co-occur in baskets with significantly high lift
    seasonal_items: np.ndarray  # items whose sales depend significantly on the month

    @classmethod
    def from_log(
        cls, lines: pd.DataFrame, log_summary: LogSummary, world_summary: LogSummary
    ) -> HistogramSpec:
        """Derive the specification from the real log's `lines`, as returned by `map_log_to_world`."""
        item_count = world_summary.counts["items"]
        line_counts = np.bincount(lines["item"], minlength=item_count)[:item_count]
        candidate_count = min(_MAX_CANDIDATE_ITEMS, np.count_nonzero(line_counts))
        best_sellers = np.argsort(-line_counts, kind="stable")[:candidate_count]
        log_item_count = log_summary.counts["items"]
        baskets = _build_basket_matrix(lines, item_count)
        return cls(
            day_count=log_summary.day_count,
            resolution_seconds=max(1, int(log_summary.resolution_seconds)),
            category_count=len(world_summary.categories),
            item_count=item_count,
            top_item_count=1000 if log_item_count >= 2000 else max(1, log_item_count // 10),
            cooccurrence_items=best_sellers[:_MAX_COOCCURRENCE_ITEMS],
            strong_pairs=best_sellers[_find_strong_pairs(baskets[:, best_sellers])],
            seasonal_items=best_sellers[_find_seasonal_items(_count_monthly_buyers(lines, best_sellers))],
        )


def compute_histograms(lines: pd.DataFrame, spec: HistogramSpec) -> Histograms:
    """Reduce purchase `lines` to named counts. The lines of each visit must be contiguous.

    Only users and visits with at least one purchase are counted, as in a real purchase log.
    """
    is_visit_start = find_group_starts(lines["visit"].to_numpy())
    line_visits = np.cumsum(is_visit_start) - 1
    line_users, users = pd.factorize(lines["user"])
    line_items = lines["item"].to_numpy()
    line_categories = lines["category"].to_numpy()
    visit_users = line_users[is_visit_start]
    visit_times = pd.DatetimeIndex(lines["time"].to_numpy()[is_visit_start])
    visit_times = visit_times.floor(f"{spec.resolution_seconds}s")
    visit_order = np.lexsort((visit_times, visit_users))
    is_same_user = ~find_group_starts(visit_users[visit_order])[1:]
    gap_days = (np.diff(visit_times.to_numpy()[visit_order]) / np.timedelta64(1, "D"))[is_same_user]
    user_item_counts = _build_count_matrix(line_users, line_items, len(users), spec.item_count)
    has_category = line_categories >= 0
    item_line_counts = np.bincount(line_items, minlength=spec.item_count)
    visit_spend = np.bincount(line_visits, lines["spend"])
    item_variety = _compute_variety(user_item_counts)
    baskets = _build_basket_matrix(lines, spec.item_count)
    has_first_item, has_second_item = (baskets[:, items] for items in spec.strong_pairs.T)
    histograms = {
        "users": len(users),
        "visits": len(visit_times),
        "lines": len(lines),
        "total spend": visit_spend.sum(),
        "activity": _count_by_bin(np.bincount(visit_users)),
        "gaps": _count_by_bin(gap_days),
        "hour": np.bincount(visit_times.hour, minlength=24),
        "weekday": np.bincount(visit_times.day_of_week, minlength=7),
        "basket size": _count_by_bin(np.bincount(line_visits)),
        "spend": _count_by_bin(visit_spend),
        "category": np.bincount(line_categories[has_category], minlength=spec.category_count),
        "sold": item_line_counts[: spec.item_count],
        "top lines": np.sort(item_line_counts)[-spec.top_item_count :].sum(),
        "repeats": len(lines) - user_item_counts.nnz,
        "variety": _count_by_bin(item_variety),
        "item variety": item_variety.sum(),
        "category variety": _compute_variety(
            _build_count_matrix(line_users[has_category], line_categories[has_category], len(users), 1)
        ).sum(),
        "household pairs": _count_cooccurrences(user_item_counts[:, spec.cooccurrence_items]),
        "basket pairs": _count_cooccurrences(baskets[:, spec.cooccurrence_items]),
        # The three rows count the baskets with both items, with the first item and with the second item of each pair.
        "strong pairs": [
            indicator.sum(axis=0)
            for indicator in (has_first_item * has_second_item, has_first_item, has_second_item)
        ],
        "months": _count_monthly_buyers(lines, spec.seasonal_items),
    }
    return {name: np.asarray(value, float) for name, value in histograms.items()}


def average_histograms(histograms_per_log: Iterable[Histograms]) -> Histograms:
    """Return the element-wise mean. The iterable is consumed one log at a time, which bounds the memory use."""
    totals: Histograms = {}
    log_count = 0
    for histograms in histograms_per_log:
        totals = {name: totals.get(name, 0) + value for name, value in histograms.items()}
        log_count += 1
    return {name: value / log_count for name, value in totals.items()}


def _count_by_bin(values: np.ndarray) -> np.ndarray:
    """Count `values` in the bins of `BIN_UPPER_BOUNDS`. The last bin also includes all larger values."""
    return np.bincount(np.searchsorted(BIN_UPPER_BOUNDS[:-1], values), minlength=len(BIN_UPPER_BOUNDS))


def _build_count_matrix(
    row_indices: np.ndarray, column_indices: np.ndarray, row_count: int, min_column_count: int
) -> csr_array:
    """Return a sparse matrix with the number of occurrences of each (row index, column index) pair."""
    column_count = max(min_column_count, int(column_indices.max(initial=0)) + 1)
    return csr_array((np.ones(len(row_indices)), (row_indices, column_indices)), (row_count, column_count))


def _build_basket_matrix(lines: pd.DataFrame, item_count: int) -> csr_array:
    """Return a matrix of shape (visits, at least `item_count`) that is 1 where the visit includes the item."""
    is_visit_start = find_group_starts(lines["visit"].to_numpy())
    line_counts = _build_count_matrix(
        np.cumsum(is_visit_start) - 1, lines["item"].to_numpy(), int(is_visit_start.sum()), item_count
    )
    return (line_counts > 0).astype(float)


def _find_strong_pairs(baskets: csr_array) -> np.ndarray:
    """Return the pairs of columns of `baskets` whose lift significantly exceeds `_MIN_LIFT`, with shape (pairs, 2)."""
    pair_counts = triu(baskets.T @ baskets, 1, "coo")
    basket_counts = baskets.sum(axis=0)
    expected_counts = basket_counts[pair_counts.row] * basket_counts[pair_counts.col] / baskets.shape[0]
    z_scores = (pair_counts.data - _MIN_LIFT * expected_counts) / np.sqrt(pair_counts.data)
    return np.c_[pair_counts.row, pair_counts.col][_select_most_significant(z_scores)]


def _count_monthly_buyers(lines: pd.DataFrame, items: np.ndarray) -> np.ndarray:
    """Count the distinct buyers of each of `items` per calendar month, with shape (items, 12).

    Buyers are counted instead of lines, so that one user's repeated purchases do not appear as seasonality.
    """
    lines = lines[lines["item"].isin(items)]
    item_indices = pd.Index(items).get_indexer(pd.Index(lines["item"]))
    cell_indices = 12 * item_indices + lines["time"].dt.month.to_numpy() - 1
    line_users, users = pd.factorize(lines["user"])
    has_bought = _build_count_matrix(line_users, cell_indices, len(users), 12 * len(items)) > 0
    return has_bought.sum(axis=0)[: 12 * len(items)].reshape(-1, 12)


def _find_seasonal_items(buyer_counts: np.ndarray) -> np.ndarray:
    """Return the indices of the seasonal items in `buyer_counts`, which has shape (items, 12).

    An item is seasonal if a G-test shows that its distribution over months differs from that of all items together.
    """
    expected_counts = np.outer(buyer_counts.sum(axis=1), buyer_counts.sum(axis=0)) / max(
        buyer_counts.sum(), 1
    )
    degrees_of_freedom = max(int(np.count_nonzero(buyer_counts.sum(axis=0))) - 1, 1)
    # The statistic G = 2 * divergence is chi-square distributed. By Fisher's approximation, sqrt(2 * G) - sqrt(2 *
    # degrees_of_freedom) is approximately a z-score.
    divergence = rel_entr(buyer_counts, expected_counts).sum(axis=1).clip(min=0)
    return _select_most_significant(np.sqrt(4 * divergence) - np.sqrt(2 * degrees_of_freedom))


def _select_most_significant(z_scores: np.ndarray) -> np.ndarray:
    """Return the indices of up to `_MAX_SIGNIFICANT_RESULTS` scores above `_MIN_Z_SCORE`, by descending score."""
    indices = np.flatnonzero(z_scores > _MIN_Z_SCORE)
    return indices[np.argsort(-z_scores[indices], kind="stable")[:_MAX_SIGNIFICANT_RESULTS]]


def _compute_variety(counts: csr_array) -> np.ndarray:
    """Return each row's effective number of columns, which is the exponential of the row's entropy."""
    row_indices = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    fractions = counts.data / counts.sum(axis=1)[row_indices]
    return np.exp(-np.bincount(row_indices, fractions * np.log(fractions), counts.shape[0]))


def _count_cooccurrences(counts: csr_array) -> np.ndarray:
    """Return a dense matrix whose element (i, j) counts the rows that are nonzero in both column i and column j."""
    indicator = (counts > 0).astype(float)
    return (indicator.T @ indicator).toarray()
