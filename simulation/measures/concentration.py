"""Metrics of how purchases and impressions are distributed over the catalogue: coverage, Gini and long tail.

Events are counted per item slot, which is a catalogue position that a new item reuses after the previous item is
retired. The new item therefore continues the count of the item that it replaces.
"""

from typing import NamedTuple

import numpy as np

from footfall.agents.state.event_batch import BUY
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.simulation.market.model import Market
from footfall.simulation.measures.base import BuiltinMeasure, MeasureContext
from footfall.simulation.measures.series import DAYS_PER_WEEK, MetricSeries, divide_or_nan, prepend_total
from footfall.simulation.plugins.measure import Day
from footfall.simulation.results.metric_registry import HIGHER_IS_BETTER, MetricSpec

METRIC_SPECS = {
    "items_sold": MetricSpec(
        "Items sold",
        "number of distinct items sold that day",
        unit="number per day",
        report_group="Catalogue",
    ),
    "items_shown": MetricSpec(
        "Items shown",
        "number of distinct items shown that day",
        unit="number per day",
        report_group="Catalogue",
    ),
    "long_tail_share": MetricSpec(
        "Long-tail share",
        "fraction of purchased lines outside the world's top-selling 20% of items",
        unit="share",
        report_group="Catalogue",
        aggregation="pooled",
        denominator="purchases",
    ),
    "shown_long_tail_share": MetricSpec(
        "Long-tail share shown",
        "fraction of impressions outside the world's top-selling 20% of items",
        unit="share",
        report_group="Catalogue",
        aggregation="pooled",
        denominator="impressions",
    ),
    "shown_popularity": MetricSpec(
        "Popularity of shown items",
        "mean sales of the shown items in the last complete week, relative to the mean of all available items",
        unit="ratio",
        report_group="Catalogue",
        aggregation="pooled",
        denominator="impressions",
    ),
    "coverage": MetricSpec(
        "Coverage",
        "fraction of the available items that were shown during a week",
        unit="share",
        report_group="Catalogue",
        direction=HIGHER_IS_BETTER,
        is_weekly=True,
    ),
    "sales_coverage": MetricSpec(
        "Sales coverage",
        "fraction of the available items that were purchased during a week",
        unit="share",
        report_group="Catalogue",
        direction=HIGHER_IS_BETTER,
        is_weekly=True,
    ),
    "gini": MetricSpec(
        "Gini of sales",
        "Gini coefficient of a week's purchased lines over the available items",
        unit="0 to 1",
        report_group="Catalogue",
        is_weekly=True,
    ),
    "shown_gini": MetricSpec(
        "Gini of slates",
        "Gini coefficient of a week's impressions over the available items",
        unit="0 to 1",
        report_group="Catalogue",
        is_weekly=True,
    ),
}

# `count` is the slot's count in the current week of the run. `last_day_in_week` is the latest day of that week (1 to 7)
# on which the slot was counted, or 0 if there is none. `in_tail` is true for a slot in the long tail. The fields are
# small so that the array fits in the CPU cache.
_SLOT_COUNTER_DTYPE = np.dtype([("count", "i4"), ("last_day_in_week", "i1"), ("in_tail", "?")], align=True)
# Indices into the last axis of `_ItemCounts.daily_totals`.
_DISTINCT_COUNT, _LONG_TAIL_COUNT = range(2)


class _ItemCounts(NamedTuple):
    """The counters for one event type: purchases or impressions."""

    slot_by_item: np.ndarray  # (items,)
    slot_counters: np.ndarray  # (slots,) of _SLOT_COUNTER_DTYPE
    # The event counts of the current week, with shape (segments, slots). It is empty if the market is unsegmented.
    counts_by_segment: np.ndarray
    # The shape is (days, segments, 2). The last axis contains the number of distinct items, and the number of events
    # whose item is in the long tail.
    daily_totals: np.ndarray

    @classmethod
    def from_market(cls, market: Market, day_count: int, long_tail_mask: np.ndarray) -> _ItemCounts:
        slot_counters = np.zeros(len(long_tail_mask), _SLOT_COUNTER_DTYPE)
        segment_count = len(market.segments)
        slot_counters["in_tail"] = long_tail_mask
        counts_by_segment = np.zeros((segment_count, len(long_tail_mask)), np.int32)
        daily_totals = np.zeros((day_count, max(segment_count, 1), 2), int)
        return cls(
            market.catalogue_state.item_sampler.slot_by_item, slot_counters, counts_by_segment, daily_totals
        )


def compute_coverage_and_gini(nonzero_counts: np.ndarray, item_count: int) -> tuple[float, float]:
    """Return the coverage and the Gini coefficient of `item_count` items.

    `nonzero_counts` contains the positive counts, and all other items have a count of 0. The coverage is the fraction
    of the items with a positive count.
    """
    if not len(nonzero_counts):
        return 0.0 if item_count else np.nan, np.nan
    cumulative_counts = np.sort(nonzero_counts).cumsum()
    coverage = len(nonzero_counts) / item_count
    gini = (item_count + 1 - 2 * cumulative_counts.sum() / cumulative_counts[-1]) / item_count
    return coverage, gini


class ConcentrationMetrics(BuiltinMeasure):
    """Distinct-item, long-tail, popularity, coverage and Gini metrics of one run."""

    def __init__(self, context: MeasureContext) -> None:
        market = context.market
        day_count = context.day_count
        long_tail_mask = context.reference_data.long_tail_mask
        self._market = market
        self._available_mask = market.catalogue_state.item_sampler.slot_records["item"] >= 0
        self._purchase_counts = _ItemCounts.from_market(market, day_count, long_tail_mask)
        self._impression_counts = _ItemCounts.from_market(market, day_count, long_tail_mask)
        # Each slot's purchases in the last complete week, relative to the mean of the available slots.
        self._popularity = np.full(len(long_tail_mask), np.nan, np.float32)
        self._popularity_sums = np.zeros(self._impression_counts.daily_totals.shape[:2])
        # The axes are event type (purchases, impressions), day, group (the whole population, then each segment) and
        # statistic (coverage, Gini).
        self._coverage_and_gini = np.full((2, day_count, 1 + len(market.segments), 2), np.nan)
        self._count_buffer = np.empty(len(long_tail_mask), np.int32)

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Count the purchases and impressions of the day that has just ended."""
        market = self._market
        day_in_week = day_index % DAYS_PER_WEEK + 1  # Weeks are counted from the start of the run.
        events = day._events
        segment_by_visit = segment_by_line = market.segment_of_user[:0]
        if market.segments:
            segment_by_visit = market.segment_of_user.take(events.visits["user"])
            segment_by_line = segment_by_visit.repeat(events.visits["lines"])
        _count_purchases(self._purchase_counts, events.lines, segment_by_line, day_index, day_in_week)
        _count_impressions(
            self._impression_counts,
            events.slates,
            segment_by_visit,
            day_index,
            day_in_week,
            self._popularity,
            self._popularity_sums,
        )

    def on_week_end(self, day_index: int) -> None:
        """Compute popularity, coverage and Gini for the week that ends with `day_index`, and reset the counters.

        The catalogue of the week consists of the slots that are available at its start or at its end.
        """
        previous_available_mask = self._available_mask
        self._available_mask = self._market.catalogue_state.item_sampler.slot_records["item"] >= 0
        is_included = previous_available_mask | self._available_mask
        purchases_by_slot = self._purchase_counts.slot_counters["count"]
        item_count = int(np.count_nonzero(is_included))
        purchase_count = purchases_by_slot.sum()
        self._popularity = np.multiply(
            purchases_by_slot, item_count / purchase_count if purchase_count else np.nan, dtype=np.float32
        )
        for item_counts, statistics in zip(
            (self._purchase_counts, self._impression_counts), self._coverage_and_gini, strict=True
        ):
            for group, counts in enumerate(
                [item_counts.slot_counters["count"], *item_counts.counts_by_segment]
            ):
                nonzero_count = _drain_nonzero_counts(counts, is_included, self._count_buffer)
                statistics[day_index, group] = compute_coverage_and_gini(
                    self._count_buffer[:nonzero_count], item_count
                )
            item_counts.slot_counters["last_day_in_week"] = 0

    def get_series(self, previous_series: MetricSeries) -> MetricSeries:
        """Return the series. `previous_series` provides the denominators `purchases` and `impressions`."""
        is_segmented = bool(self._market.segments)
        purchase_totals = prepend_total(self._purchase_counts.daily_totals, is_segmented)
        impression_totals = prepend_total(self._impression_counts.daily_totals, is_segmented)
        popularity_sums = prepend_total(self._popularity_sums, is_segmented)
        (sales_coverage, gini), (coverage, shown_gini) = self._coverage_and_gini.transpose(0, 3, 1, 2)
        return {
            "items_sold": purchase_totals[:, :1, _DISTINCT_COUNT],
            "items_shown": impression_totals[:, :1, _DISTINCT_COUNT],
            "long_tail_share": divide_or_nan(
                purchase_totals[..., _LONG_TAIL_COUNT], previous_series["purchases"]
            ),
            "shown_long_tail_share": divide_or_nan(
                impression_totals[..., _LONG_TAIL_COUNT], previous_series["impressions"]
            ),
            "shown_popularity": divide_or_nan(popularity_sums, previous_series["impressions"]),
            "coverage": coverage,
            "sales_coverage": sales_coverage,
            "gini": gini,
            "shown_gini": shown_gini,
        }


@inline_kernel
def _increment_item_count(
    item_counts: _ItemCounts, item: int, segment: int, day_index: int, day_in_week: int
) -> int:
    """Count one event for `item`, and return the item's slot."""
    slot = item_counts.slot_by_item[item]
    counter = item_counts.slot_counters[slot]
    item_counts.daily_totals[day_index, segment, _DISTINCT_COUNT] += (
        counter["last_day_in_week"] != day_in_week
    )
    item_counts.daily_totals[day_index, segment, _LONG_TAIL_COUNT] += counter["in_tail"]
    counter["count"] = counter["count"] + 1
    counter["last_day_in_week"] = day_in_week
    if len(item_counts.counts_by_segment) > 0:
        item_counts.counts_by_segment[segment, slot] += 1
    return slot


@kernel
def _count_purchases(
    item_counts: _ItemCounts, lines: np.ndarray, segment_by_line: np.ndarray, day_index: int, day_in_week: int
) -> None:
    """Count the purchases among `lines`. `segment_by_line` is empty if the market is unsegmented."""
    # A single loop over all lines is faster than a nested loop per visit, because the CPU can overlap the memory
    # accesses of many lines.
    for i in range(len(lines)):
        if lines[i]["action"] == BUY:
            _increment_item_count(
                item_counts,
                lines[i]["item"],
                segment_by_line[i] if len(segment_by_line) > 0 else 0,
                day_index,
                day_in_week,
            )


@kernel
def _count_impressions(
    item_counts: _ItemCounts,
    slates: np.ndarray,
    segment_by_visit: np.ndarray,
    day_index: int,
    day_in_week: int,
    popularity: np.ndarray,
    popularity_sums: np.ndarray,
) -> None:
    """Count the items of `slates`, and add their `popularity` (by slot) to `popularity_sums` (days, segments)."""
    for i in range(len(slates)):
        segment = segment_by_visit[i] if len(segment_by_visit) > 0 else 0
        slate_popularity = 0.0
        for position in range(slates.shape[1]):
            if slates[i, position] >= 0:
                slate_popularity += popularity[
                    _increment_item_count(item_counts, slates[i, position], segment, day_index, day_in_week)
                ]
        popularity_sums[day_index, segment] += slate_popularity


@kernel
def _drain_nonzero_counts(counts: np.ndarray, is_included: np.ndarray, out: np.ndarray) -> int:
    """Copy the positive `counts` of the slots in `is_included` to the start of `out`, and reset all `counts` to 0.

    Return the number of copied values.
    """
    output_count = 0
    for slot in range(len(counts)):
        out[output_count] = counts[slot]
        output_count += is_included[slot] & (counts[slot] > 0)
        counts[slot] = 0
    return output_count
