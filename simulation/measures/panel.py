"""The panel: a sample of shopper rows, for metrics that are too expensive to compute for the whole population.

The panel has a bounded size and is the same in all arms of a replicate.
"""

from typing import NamedTuple

import numpy as np

from footfall.agents.response.taste_drift import compute_tastes_at
from footfall.core.rng import RandomStream, draw_uniform_array
from footfall.simulation.market.model import Market
from footfall.simulation.measures.series import divide_or_nan

DEFAULT_PANEL_SIZE = 500
MIN_SHOPPERS_PER_SEGMENT = 100
# Rows are sampled until they include the target number of shoppers. In case most rows are vacant, the number of sampled
# rows is limited to this multiple of the target.
_MAX_ROWS_PER_SHOPPER = 4


class Panel(NamedTuple):
    """A sample of shopper rows, stratified by segment.

    Each array has one element per sampled row, and an index into these arrays is called a panel index. When a shopper
    churns, the new customer who reuses the row gets the same panel index.
    """

    # The rows are grouped by segment and shuffled within each segment, so the first n rows of a segment are also a
    # random sample.
    rows: np.ndarray
    segment: np.ndarray
    weight: np.ndarray  # number of population rows that each sampled row represents

    @classmethod
    def sample(
        cls,
        market: Market,
        shopper_count: int = DEFAULT_PANEL_SIZE,
        min_per_segment: int = MIN_SHOPPERS_PER_SEGMENT,
    ) -> Panel:
        """Sample a panel from `market`, which must be at the start of its run.

        `shopper_count` is allocated to the segments in proportion to their sizes, with at least `min_per_segment`
        for each segment. Vacant rows are sampled too, but do not count towards these numbers.
        """
        is_occupied = market.shopper_table.state.user >= 0
        segment_by_row = market.segment_of_row
        shuffled_rows = np.argsort(
            draw_uniform_array(market.shopper_table.traits.key, RandomStream.IDENTIFIER, 1)[:, 0],
            kind="stable",
        )
        segment_samples = []
        for segment in np.unique(segment_by_row):
            rows = shuffled_rows[segment_by_row[shuffled_rows] == segment]
            target_count = max(min_per_segment, round(shopper_count * len(rows) / len(shuffled_rows)))
            required_row_count = np.searchsorted(is_occupied[rows].cumsum(), target_count) + 1
            segment_samples.append(rows[: min(required_row_count, _MAX_ROWS_PER_SHOPPER * target_count)])
        rows = np.concatenate(segment_samples)
        segment = segment_by_row[rows]
        return cls(rows, segment, np.bincount(segment_by_row)[segment] / np.bincount(segment)[segment])

    def compute_means(self, values: np.ndarray, segment_count: int) -> np.ndarray:
        """Return the weighted means of `values` (by panel index), ignoring NaN.

        The result has shape (1 + `segment_count`,): the mean of the whole population, then that of each segment.
        """
        weights = np.where(np.isnan(values), 0, self.weight)
        segment_sums = np.array(
            [
                np.bincount(self.segment, terms, segment_count)
                for terms in (weights * np.nan_to_num(values), weights)
            ]
        )
        numerators, denominators = np.c_[segment_sums.sum(axis=1), segment_sums[:, :segment_count]]
        return divide_or_nan(numerators, denominators)


class PanelState:
    """The current users of the panel's rows in one market, with their initial habits and tastes.

    Arrays other than `panel_index_by_user` are indexed by panel index. The initial values are those at the start of
    the run or, for a new customer, at the start of the day of arrival.
    """

    def __init__(self, market: Market, panel: Panel) -> None:
        self.market = market
        self.panel = panel
        state = market.shopper_table.state
        self.user = state.user[panel.rows]  # -1 for a vacant row
        self.start_day = np.zeros(len(panel.rows), int)  # index of the user's first day in the run
        self.initial_habit = state.habit[panel.rows]
        self.initial_taste = self.compute_tastes(panel.rows)
        self.panel_index_by_user = np.full(len(market.shop.users), -1, np.int32)
        self.panel_index_by_user[self.user[self.user >= 0]] = np.flatnonzero(self.user >= 0)

    def update_users(self, day_index: int) -> None:
        """Record churn and arrivals in the panel's rows. Call this method at the start of day `day_index`."""
        shopper_table = self.market.shopper_table
        rows = self.panel.rows
        previous_users = self.user
        self.user = shopper_table.state.user[rows]
        for panel_index in np.flatnonzero((self.user != previous_users) & (self.user >= 0)):
            self.start_day[panel_index] = day_index
            self.panel_index_by_user[self.user[panel_index]] = panel_index
            self.initial_habit[panel_index] = shopper_table.state.habit[rows[panel_index]]
            self.initial_taste[panel_index] = shopper_table.traits.base_taste[rows[panel_index]]

    def compute_tastes(self, rows: np.ndarray) -> np.ndarray:
        """Return the current tastes of the shopper `rows`, including drift, with shape (len(rows), topics)."""
        parameters = self.market.parameters
        operational_times = np.full(
            len(rows), parameters.hawkes.clock.to_operational_time(self.market.env.now)
        )
        return compute_tastes_at(parameters, self.market.shopper_table, rows, operational_times)

    def compute_taste_drift(self) -> np.ndarray:
        """Return each member's total variation distance between current and initial taste, or NaN for a vacant row."""
        distances = np.abs(self.compute_tastes(self.panel.rows) - self.initial_taste).sum(axis=1) / 2
        return np.where(self.user >= 0, distances, np.nan)
