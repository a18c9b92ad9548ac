"""The recorder of the number of visits and purchases in each hour of the first replicate's runs."""

from typing import Self

import numpy as np
import pandas as pd

from footfall.agents.state.event_batch import BUY, SHOPPER_VISIT
from footfall.core.jit.decorators import kernel
from footfall.models.timing.clock import to_datetime64
from footfall.simulation.market.model import Market
from footfall.simulation.plugins.measure import Day
from footfall.simulation.recorders.base import Recorder, RunContext
from footfall.simulation.results.file_names import HOURS_FILE
from footfall.simulation.results.tables import ResultTables


class HourlyCountRecorder(Recorder):
    """Hourly visit and purchase counts, for the next `day_count` days of `market`, whose time must be midnight."""

    output_files = (HOURS_FILE,)

    def __init__(self, market: Market, day_count: int) -> None:
        self._start_time = market.env.now
        self._counts = np.zeros((day_count, 24, 2), np.int32)  # The last axis is (visits, purchases).

    @classmethod
    def create(cls, run: RunContext) -> Self | None:
        return cls(run.market, run.plan.scenario.days) if run.replicate.index == 0 else None

    def on_day_end(self, day_index: int, day: Day) -> None:
        events = day._events
        _count_hourly_events(
            events.visits, events.lines, self._start_time + 24 * day_index, self._counts[day_index]
        )

    def get_tables(self) -> ResultTables:
        """Return a table with one row per hour and the columns date, hour, visits and purchases."""
        visit_counts, purchase_counts = self._counts.reshape(-1, 2).T
        day_indices, hours = np.divmod(np.arange(len(visit_counts)), 24)
        dates = to_datetime64(self._start_time + 24 * day_indices)
        table = pd.DataFrame(
            {
                "date": dates,
                "hour": hours.astype(np.int8),
                "visits": visit_counts,
                "purchases": purchase_counts,
            }
        )
        return {HOURS_FILE: table}


@kernel
def _count_hourly_events(visits: np.ndarray, lines: np.ndarray, day_start: float, counts: np.ndarray) -> None:
    """Add the visits and purchases of the day that starts at local time `day_start` to `counts`, of shape (24, 2).

    A fulfilled order (see simulation/market/inventory.py) counts as a purchase but not as a visit.
    """
    line_start = 0
    for visit in visits:
        hour = min(int(visit["time"] - day_start), 23)
        purchase_count = 0
        for line_index in range(line_start, line_start + visit["lines"]):
            purchase_count += lines[line_index]["action"] == BUY
        counts[hour, 0] += visit["kind"] == SHOPPER_VISIT
        counts[hour, 1] += purchase_count
        line_start += visit["lines"]
