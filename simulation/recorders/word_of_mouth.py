"""The recorder of referrals, and of the resulting purchases, on a small connected subgraph of the social network."""

from typing import Self

import numpy as np
import pandas as pd

from footfall.agents.state.event_batch import BUY, EventBatch
from footfall.agents.visit.word_of_mouth import AdjacencyCsr, compute_referral_mask
from footfall.models.choice.item_model import NO_ITEM
from footfall.simulation.market.model import Market
from footfall.simulation.plugins.measure import Day
from footfall.simulation.recorders.base import Recorder, RunContext
from footfall.simulation.results.file_names import WORD_OF_MOUTH_FILE
from footfall.simulation.results.metric_registry import REFERRAL_WINDOW_DAYS
from footfall.simulation.results.tables import ResultTables

MAX_SUBGRAPH_NODES = 30
_MAX_START_NODES = 50
_MAX_BRANCHING_FACTOR = 4  # maximum number of neighbours that the breadth-first search adds per node


def select_connected_subgraph(network: AdjacencyCsr, is_present: np.ndarray) -> list[int]:
    """Return up to `MAX_SUBGRAPH_NODES` shopper rows that form a connected subgraph and are true in `is_present`.

    A breadth-first search runs from each of up to `_MAX_START_NODES` start rows. The result is the first subgraph that
    reaches the maximum size, or else the largest subgraph.
    """
    largest_subgraph: list[int] = []
    for start_row in np.flatnonzero(is_present & (np.diff(network.offsets) > 0))[:_MAX_START_NODES].tolist():
        rows = [start_row]
        for row in rows:
            neighbours = _get_neighbours(network, row)
            # Without the limit on branching, the neighbours of one high-degree node could fill the subgraph.
            rows += neighbours[is_present[neighbours] & ~np.isin(neighbours, rows)][
                :_MAX_BRANCHING_FACTOR
            ].tolist()
            if len(rows) >= MAX_SUBGRAPH_NODES:
                return rows[:MAX_SUBGRAPH_NODES]
        largest_subgraph = max(largest_subgraph, rows, key=len)
    return largest_subgraph


def _get_neighbours(network: AdjacencyCsr, row: int) -> np.ndarray:
    return network.target_rows[network.offsets[row] : network.offsets[row + 1]]


class WordOfMouthRecorder(Recorder):
    """Counts of referrals and referred purchases for each directed edge of the subgraph, in the first replicate.

    Nodes are shopper rows, so a new customer inherits the edges of the row. All arms of a replicate have the same
    initial state, and therefore the same subgraph.
    """

    output_files = (WORD_OF_MOUTH_FILE,)

    def __init__(self, market: Market, network: AdjacencyCsr) -> None:
        self._market = market
        state = market.shopper_table.state
        rows = select_connected_subgraph(network, state.user >= 0)
        edges = [
            (row, neighbour)
            for row in rows
            for neighbour in np.intersect1d(_get_neighbours(network, row), rows)
        ]
        self._source_rows, self._target_rows = np.array(edges, np.int64).reshape(-1, 2).T.copy()
        self._referral_counts, self._purchase_counts = np.zeros((2, len(edges)), int)
        self._target_users = state.user[self._target_rows]
        self._shared_item_slots = np.full(len(edges), NO_ITEM)
        # This maps (user, item slot) to the (day index, edge index) of the latest referral.
        self._pending_referrals: dict[tuple[int, int], tuple[int, int]] = {}
        market.listeners.append(self._capture_shared_items)

    @classmethod
    def create(cls, run: RunContext) -> Self | None:
        network = run.market.network
        return cls(run.market, network) if network and run.replicate.index == 0 else None

    def _capture_shared_items(self, _: EventBatch) -> None:
        """Copy the item slot that the source shopper of each edge will refer at midnight.

        The market clears these slots in `propagate_referrals`, before `on_day_end` is called. This method is therefore
        registered as an event listener: the market calls its listeners immediately before `propagate_referrals`.
        """
        scalars = self._market.shopper_table.state.scalars
        self._shared_item_slots[:] = scalars["shared_item_slot"][self._source_rows]

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Count the day's referred purchases, discard expired referrals, and record this midnight's referrals."""
        market = self._market
        self._count_referred_purchases(day._events)
        self._pending_referrals = {
            referral: (referral_day, edge_index)
            for referral, (referral_day, edge_index) in self._pending_referrals.items()
            if day_index - referral_day < REFERRAL_WINDOW_DAYS
        }
        previous_users = self._target_users
        self._target_users = market.shopper_table.state.user[self._target_rows]
        is_referred = np.empty(len(self._source_rows), bool)
        referral_probability = market.parameters.response.word_of_mouth
        compute_referral_mask(
            market.shopper_table,
            self._source_rows,
            self._target_rows,
            referral_probability,
            int(market.env.now // 24),
            is_referred,
        )
        is_referred &= self._shared_item_slots >= 0
        # A referral is lost if the target row is vacant or has just been reset for a new customer.
        is_referred &= (self._target_users >= 0) & (self._target_users == previous_users)
        self._referral_counts += is_referred
        for edge_index in np.flatnonzero(is_referred).tolist():
            referral = self._target_users.item(edge_index), self._shared_item_slots.item(edge_index)
            self._pending_referrals[referral] = day_index, edge_index
        self._shared_item_slots[:] = NO_ITEM

    def _count_referred_purchases(self, events: EventBatch) -> None:
        """Count each purchase in `events` that matches a pending referral, and remove that referral."""
        if not self._pending_referrals:
            return
        referred_users = list({user for user, _ in self._pending_referrals})
        user_events = events.take(
            np.flatnonzero(np.isin(events.visits["user"], referred_users, kind="table"))
        )
        is_purchase = user_events.lines["action"] == BUY
        users = user_events.visits["user"].repeat(user_events.visits["lines"])[is_purchase]
        slots = self._market.catalogue_state.item_sampler.slot_by_item[user_events.lines["item"][is_purchase]]
        for referral in self._pending_referrals.keys() & zip(users.tolist(), slots.tolist(), strict=True):
            _, edge_index = self._pending_referrals.pop(referral)
            self._purchase_counts[edge_index] += 1

    def get_tables(self) -> ResultTables:
        """Return a table with one row per directed edge.

        The stored columns are the source row ("teller"), the target row ("listener"), the number of referrals
        ("heard") and the number of referred purchases ("bought").
        """
        table = pd.DataFrame(
            {
                "teller": self._source_rows,
                "listener": self._target_rows,
                "heard": self._referral_counts,
                "bought": self._purchase_counts,
            }
        )
        return {WORD_OF_MOUTH_FILE: table}
