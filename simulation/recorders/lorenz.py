"""The recorder of the Lorenz curve of item sales at the start, in the middle and at the end of a run."""

from datetime import timedelta
from typing import Self

import numpy as np
import pandas as pd

from footfall.agents.state.event_batch import BUY
from footfall.simulation.market.model import Market
from footfall.simulation.measures.concentration import compute_coverage_and_gini
from footfall.simulation.measures.series import DAYS_PER_WEEK, divide_or_nan
from footfall.simulation.plugins.measure import Day
from footfall.simulation.recorders.base import Recorder, RunContext
from footfall.simulation.results.file_names import LORENZ_FILE
from footfall.simulation.results.tables import ResultTables

_MAX_PERIOD_WEEKS = 4
# The x coordinates of the curve. They are denser near 1, where the curve is steepest.
_ITEM_FRACTIONS = np.r_[np.arange(100) / 100, 0.995, 0.999, 1]


def compute_lorenz_periods(day_count: int) -> list[range]:
    """Return the day indices of up to three periods: at the start, in the middle and at the end of the run.

    The periods have equal lengths, because a smaller sample of sales appears more concentrated. The length is a
    multiple of 7 days if `day_count` is at least 21.
    """
    period_days = DAYS_PER_WEEK * min(day_count // (3 * DAYS_PER_WEEK), _MAX_PERIOD_WEEKS) or max(
        day_count // 3, 1
    )
    start_days = sorted({0, (day_count - period_days) // 2, day_count - period_days})
    return [range(start_day, start_day + period_days) for start_day in start_days]


class LorenzRecorder(Recorder):
    """The recorder of one Lorenz curve for each period of `compute_lorenz_periods`, in the first replicate.

    As for the metric `gini`, purchases are counted per item slot, which is a catalogue position that successive items
    occupy. A curve includes the slots that were available on any day of its period.
    """

    output_files = (LORENZ_FILE,)

    def __init__(self, market: Market, day_count: int) -> None:
        self._market = market
        self._start_time = market.now
        self._remaining_periods = compute_lorenz_periods(day_count)
        self._available_mask = market.catalogue_state.item_sampler.slot_records["item"] >= 0
        self._purchase_counts = np.zeros(len(self._available_mask), int)
        self._curves: list[pd.DataFrame] = []

    @classmethod
    def create(cls, run: RunContext) -> Self | None:
        return cls(run.market, run.plan.scenario.days) if run.replicate.index == 0 else None

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Count the day's purchases if `day_index` is in a period, and compute the curve on the period's last day."""
        item_sampler = self._market.catalogue_state.item_sampler
        if day_index in self._remaining_periods[0]:
            lines = day._events.lines
            np.add.at(
                self._purchase_counts, item_sampler.slot_by_item[lines["item"][lines["action"] == BUY]], 1
            )
            if day_index == self._remaining_periods[0][-1]:
                self._curves.append(self._compute_curve(self._remaining_periods.pop(0)))
                self._purchase_counts[:] = 0
                self._available_mask[:] = False
        if self._remaining_periods and day_index + 1 in self._remaining_periods[0]:
            self._available_mask |= item_sampler.slot_records["item"] >= 0

    def _compute_curve(self, period: range) -> pd.DataFrame:
        sorted_counts = np.sort(self._purchase_counts[self._available_mask | (self._purchase_counts > 0)])
        cumulative_counts = np.r_[0, sorted_counts.cumsum()]
        interpolated_counts = np.interp(
            _ITEM_FRACTIONS * len(sorted_counts), np.arange(len(cumulative_counts)), cumulative_counts
        )
        return pd.DataFrame(
            {
                "start": self._start_time + timedelta(period.start),
                "days": len(period),
                "items": len(sorted_counts),
                "gini": compute_coverage_and_gini(sorted_counts[sorted_counts > 0], len(sorted_counts))[1],
                "share_of_items": _ITEM_FRACTIONS,
                "share_of_purchases": divide_or_nan(interpolated_counts, cumulative_counts[-1]),
            }
        )

    def get_tables(self) -> ResultTables:
        """Return a table with one row for each period and each point of its curve."""
        return {LORENZ_FILE: pd.concat(self._curves, ignore_index=True)}
