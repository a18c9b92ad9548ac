"""The statistics that a validation compares, each with a distance function and a tolerance for that distance.

The lift of a pair of items is its observed co-occurrence count divided by the count expected under independence.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from footfall.analysis.validation.histograms import BIN_UPPER_BOUNDS, Histograms, HistogramSpec

VALIDATION_RECOMMENDERS = ("popular", "buy-again", "als")

Extractor = Callable[[Histograms], Any]


def _compute_relative_difference(real: Any, other: Any) -> float:
    return abs(other - real) / (real or other or 1)


def _compute_absolute_difference(real: Any, other: Any) -> float:
    return abs(other - real)


def _compute_total_variation(real: Any, other: Any) -> float:
    return np.abs(other - real).sum() / 2


def _compute_row_total_variation(real: Any, other: Any) -> float:
    """Return the root mean square of the rows' total variation distances.

    Unlike the mean, the root mean square is sensitive to a few rows with large distances.
    """
    return np.sqrt(np.mean((np.abs(other - real).sum(axis=1) / 2) ** 2)) if len(real) else np.nan


def _compute_ks_distance(real: Any, other: Any) -> float:
    """Return the Kolmogorov-Smirnov distance between two normalised histograms."""
    return np.abs(np.cumsum(other - real)).max()


def _compute_log_wasserstein_distance(real: Any, other: Any) -> float:
    """Return the mean absolute log ratio of the quantiles of two normalised histograms.

    Unlike the Kolmogorov-Smirnov distance, this distance stays small if a narrow distribution is shifted slightly.
    """
    return np.abs(np.cumsum(other - real)).sum() * np.log(BIN_UPPER_BOUNDS[1] / BIN_UPPER_BOUNDS[0])


def _compute_correlation_distance(real: Any, other: Any) -> float:
    """Return 1 minus the Pearson correlation, or NaN if `real` is constant or has fewer than 3 values."""
    if len(real) < 3 or not np.ptp(real) > 0:
        return np.nan
    return 1 - np.corrcoef(real, other)[0, 1] if np.ptp(other) > 0 else 1


# The keys are stored in the `kind` column of the result table.
DISTANCE_FUNCTIONS = {
    "relative": _compute_relative_difference,
    "difference": _compute_absolute_difference,
    "total variation": _compute_total_variation,
    "total variation by item": _compute_row_total_variation,
    "largest gap": _compute_ks_distance,
    "shift": _compute_log_wasserstein_distance,
    "1 - correlation": _compute_correlation_distance,
}


class ValidationStatistic(NamedTuple):
    """One property of a log that is compared between the real and the simulated data."""

    name: str  # stored in the `statistic` column of the result table
    extractor: Extractor  # returns a scalar, a normalised histogram, or an array of values to correlate
    distance_kind: str  # a key of `DISTANCE_FUNCTIONS`
    tolerance: float
    required_data: str = ""  # a key of `WorldValidator.missing_data`, if the statistic needs optional data
    axis_label: str = ""  # empty if the statistic has no chart

    def compute_value(self, histograms: Histograms) -> Any:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.extractor(histograms)

    def compute_distance(self, real: Histograms, other: Histograms) -> float:
        return float(
            DISTANCE_FUNCTIONS[self.distance_kind](self.compute_value(real), self.compute_value(other))
        )


def build_statistics(spec: HistogramSpec) -> list[ValidationStatistic]:
    """Return all statistics, in the order of the result table."""

    def make_ratio(numerator_key: str, denominator_key: str) -> Extractor:
        return lambda histograms: histograms[numerator_key] / histograms[denominator_key]

    def make_distribution(key: str) -> Extractor:
        return lambda histograms: histograms[key] / histograms[key].sum()

    def make_log_lift(pair_counts_key: str, total_count_key: str) -> Extractor:
        return lambda histograms: _compute_log_lift(histograms[pair_counts_key], histograms[total_count_key])

    kolmogorov_smirnov = "largest gap"
    total_variation = "total variation"
    correlation = "1 - correlation"
    return [
        ValidationStatistic(
            "visits a day", lambda histograms: histograms["visits"] / spec.day_count, "relative", 0.05
        ),
        ValidationStatistic(
            "activity per user", make_distribution("activity"), kolmogorov_smirnov, 0.1, axis_label="Visits"
        ),
        ValidationStatistic(
            "gaps between visits", make_distribution("gaps"), kolmogorov_smirnov, 0.1, axis_label="Days"
        ),
        ValidationStatistic("hour of day", make_distribution("hour"), total_variation, 0.03, "hours", "Hour"),
        ValidationStatistic(
            "weekday", make_distribution("weekday"), total_variation, 0.03, axis_label="Weekday"
        ),
        ValidationStatistic("lines per visit", make_ratio("lines", "visits"), "relative", 0.05),
        ValidationStatistic(
            "basket sizes", make_distribution("basket size"), kolmogorov_smirnov, 0.1, axis_label="Lines"
        ),
        ValidationStatistic(
            "spend per visit", make_ratio("total spend", "visits"), "relative", 0.05, "prices"
        ),
        ValidationStatistic(
            "basket values", make_distribution("spend"), kolmogorov_smirnov, 0.1, "prices", "Spend"
        ),
        ValidationStatistic(
            "category mix", make_distribution("category"), total_variation, 0.03, "categories", "Category"
        ),
        ValidationStatistic(
            f"top-{spec.top_item_count:,} share", make_ratio("top lines", "lines"), "difference", 0.03
        ),
        ValidationStatistic(
            "item popularity",
            lambda histograms: np.sqrt(histograms["sold"]),
            correlation,
            0.1,
            "items",
            "Square root of lines",
        ),
        ValidationStatistic("repeat share", make_ratio("repeats", "lines"), "difference", 0.03),
        ValidationStatistic("variety of items", make_ratio("item variety", "users"), "relative", 0.1),
        ValidationStatistic(
            "variety of categories", make_ratio("category variety", "users"), "relative", 0.1, "categories"
        ),
        ValidationStatistic(
            "variety by user",
            make_distribution("variety"),
            "shift",
            0.15,
            axis_label="Effective number of items",
        ),
        ValidationStatistic(
            "lift by household",
            make_log_lift("household pairs", "users"),
            correlation,
            0.5,
            "items",
            "Log lift",
        ),
        ValidationStatistic(
            "lift by basket", make_log_lift("basket pairs", "visits"), correlation, 0.6, "items", "Log lift"
        ),
        ValidationStatistic("strongest pairs", _compute_strong_pair_lift, "relative", 0.35, "pairs"),
        ValidationStatistic(
            "when items sell", _compute_monthly_fractions, "total variation by item", 0.15, "seasons"
        ),
        *(
            ValidationStatistic(f"recall@10 {name}", make_ratio(name, "scored users"), "relative", 0.3)
            for name in VALIDATION_RECOMMENDERS
        ),
    ]


def _compute_strong_pair_lift(histograms: Histograms) -> float:
    """Return the mean log lift of the item pairs in `HistogramSpec.strong_pairs`, with add-one smoothing."""
    pair_counts, first_item_counts, second_item_counts = histograms["strong pairs"]
    expected_counts = first_item_counts * second_item_counts / histograms["visits"]
    return np.log((pair_counts + 1) / (expected_counts + 1)).sum() / len(pair_counts)


def _compute_monthly_fractions(histograms: Histograms) -> np.ndarray:
    """Return each seasonal item's distribution of buyers over months, with shape (items, 12)."""
    return np.nan_to_num(histograms["months"] / histograms["months"].sum(axis=1, keepdims=True))


def _compute_log_lift(pair_counts: np.ndarray, total_count: np.ndarray) -> np.ndarray:
    """Return the log lift of each pair of items, from a co-occurrence matrix over `total_count` users or visits.

    Add-one smoothing of the observed and expected counts keeps the result finite for pairs that never co-occur.
    """
    expected_counts = np.outer(pair_counts.diagonal(), pair_counts.diagonal()) / total_count
    return np.log((pair_counts + 1) / (expected_counts + 1))[np.triu_indices(len(pair_counts), 1)]
