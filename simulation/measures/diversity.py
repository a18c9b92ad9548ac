"""The weekly metrics `variety`, `homogenisation` and `taste_drift`.

They are computed for the panel, which is a fixed sample of shoppers (see panel.py).
"""

from collections import deque

import numpy as np

from footfall.agents.state.event_batch import BUY, EventBatch
from footfall.core.jit.decorators import kernel
from footfall.simulation.measures.base import BuiltinMeasure, MeasureContext
from footfall.simulation.measures.series import MetricSeries
from footfall.simulation.plugins.measure import Day
from footfall.simulation.results.metric_registry import HIGHER_IS_BETTER, MetricSpec

METRIC_SPECS = {
    "variety": MetricSpec(
        "Variety",
        "number of distinct items purchased per shopper in the last four weeks",
        unit="items",
        report_group="Customers",
        direction=HIGHER_IS_BETTER,
        is_weekly=True,
    ),
    "homogenisation": MetricSpec(
        "Homogenisation",
        "Jaccard overlap of the items that similar shoppers purchased in the last four weeks",
        unit="0 to 1",
        report_group="Customers",
        is_weekly=True,
    ),
    "taste_drift": MetricSpec(
        "Taste drift",
        "total variation distance between a shopper's current and initial taste",
        unit="0 to 1",
        report_group="Customers",
        is_weekly=True,
    ),
}

WINDOW_DAYS = 28  # length of the sliding window of purchases for `variety` and `homogenisation`


class DiversityMetrics(BuiltinMeasure):
    """The panel's taste drift, and the variety and overlap of its purchases in the last `WINDOW_DAYS` days."""

    def __init__(self, context: MeasureContext) -> None:
        self._panel_state = context.panel_state
        self._neighbours = context.reference_data.neighbours
        self._segment_count = len(context.market.segments)
        # The purchases of each day in the window, encoded as `panel_index << 32 | item`.
        self._daily_keys: deque[np.ndarray] = deque(maxlen=WINDOW_DAYS)
        shape = (context.day_count, 1 + self._segment_count)
        self._series = {name: np.full(shape, np.nan) for name in METRIC_SPECS}

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Add the panel's purchases on `day` to the window."""
        events = day._events
        keys = np.empty(len(events.lines), np.int64)
        key_count = _encode_panel_purchases(events, self._panel_state.panel_index_by_user, keys)
        self._daily_keys.append(keys[:key_count].copy())

    def on_week_end(self, day_index: int) -> None:
        variety, overlap = self._compute_variety_and_overlap(day_index)
        values_by_metric = {
            "variety": variety,
            "homogenisation": overlap,
            "taste_drift": self._panel_state.compute_taste_drift(),
        }
        for name, values in values_by_metric.items():
            self._series[name][day_index] = self._panel_state.panel.compute_means(values, self._segment_count)

    def get_series(self, previous_series: MetricSeries) -> MetricSeries:
        return self._series

    def _compute_variety_and_overlap(self, day_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each panel member's number of distinct items and Jaccard overlap with the nearest neighbour.

        The window ends with day `day_index`. Both values are NaN for a member who was absent on any day of the window.
        """
        is_eligible = (self._panel_state.user >= 0) & (
            self._panel_state.start_day <= day_index + 1 - WINDOW_DAYS
        )
        keys = np.sort(np.concatenate(self._daily_keys))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        offsets = np.searchsorted(keys, np.arange(len(is_eligible) + 1) << 32)
        overlap = np.full(len(is_eligible), np.nan)
        _compute_jaccard_overlap(keys.astype(np.int32), offsets, self._neighbours, is_eligible, overlap)
        return np.where(is_eligible, np.diff(offsets), np.nan), overlap


@kernel
def _encode_panel_purchases(events: EventBatch, panel_index_by_user: np.ndarray, keys: np.ndarray) -> int:
    """Write `panel_index << 32 | item` to `keys` for each purchase by a panel member, and return the key count."""
    line_start = key_count = 0
    for visit in events.visits:
        panel_index = np.int64(panel_index_by_user[visit["user"]])
        if panel_index >= 0:
            for line in events.lines[line_start : line_start + visit["lines"]]:
                keys[key_count] = panel_index << 32 | line["item"]
                key_count += line["action"] == BUY
        line_start += visit["lines"]
    return key_count


@kernel
def _compute_jaccard_overlap(
    items: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    is_eligible: np.ndarray,
    overlap: np.ndarray,
) -> None:
    """Write to `overlap` the Jaccard index of each eligible panel member and the nearest eligible neighbour.

    The items of member `m` are `items[offsets[m] : offsets[m + 1]]`, and must be distinct and sorted.
    """
    for member in range(len(is_eligible)):
        for neighbour in neighbours[member]:
            if is_eligible[member] and neighbour >= 0 and is_eligible[neighbour]:
                member_items = items[offsets[member] : offsets[member + 1]]
                neighbour_items = items[offsets[neighbour] : offsets[neighbour + 1]]
                i = j = common_count = 0
                while i < len(member_items) and j < len(neighbour_items):
                    common_count += member_items[i] == neighbour_items[j]
                    i, j = (
                        i + (member_items[i] <= neighbour_items[j]),
                        j + (neighbour_items[j] <= member_items[i]),
                    )
                # The result is NaN if neither shopper bought anything.
                overlap[member] = common_count / (len(member_items) + len(neighbour_items) - common_count)
                break
