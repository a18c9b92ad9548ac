"""The inventory of items with limited stock.

Shoppers are simulated independently within a day, so a visit cannot read the remaining stock. A purchase of an item
with limited stock is therefore recorded as an order, and orders are fulfilled at midnight.

A delivery is one occurrence of a supply shock that limits the stock of a set of item slots (see `SupplyLimits`).
"""

import numpy as np

from footfall.agents.state.event_batch import BUY, ORDER, ORDER_FILL, EventBatch
from footfall.agents.state.shopper_table import ShopperTable, get_consumed_set, record_purchase
from footfall.core.jit.decorators import kernel
from footfall.models.choice.consumed_set import is_consumed
from footfall.simulation.shocks.schedule import SupplyLimits

# A fulfilled order is timestamped this long before midnight, so that it belongs to the day on which it was placed.
_FULFILLMENT_OFFSET_HOURS = 1e-6


class Inventory:
    """The remaining stock of each delivery, and the orders that await fulfilment."""

    def __init__(self, slot_count: int) -> None:
        self._limits = SupplyLimits(np.zeros(slot_count, bool), {})
        # This maps each delivery to its remaining units per item slot. The value is infinite for a slot that the
        # delivery does not limit.
        self._remaining_units: dict[tuple[int, int], np.ndarray] = {}
        self._pending_orders: list[EventBatch] = []

    def set_limits(self, limits: SupplyLimits) -> None:
        """Replace the supply limits. Call this method only when no order is pending.

        A delivery that is also in the previous limits keeps its remaining units.
        """
        self._limits = limits
        self._remaining_units = {
            delivery: self._remaining_units.get(delivery, np.where(slot_mask, units, np.inf))
            for delivery, (slot_mask, units) in limits.deliveries.items()
        }

    @property
    def unavailable_mask(self) -> np.ndarray:
        """The mask of the item slots that are sold out or that a shock makes unavailable."""
        return np.any(
            [self._limits.unavailable_mask, *(units < 1 for units in self._remaining_units.values())], axis=0
        )

    def queue_orders(self, events: EventBatch) -> None:
        """Queue each order line of `events` as a separate one-line record of kind `ORDER_FILL`.

        The price and quantity of these lines are cleared in `events`, because only a fulfilled order is a purchase.
        """
        order_lines = np.flatnonzero(events.lines["action"] == ORDER) if self._remaining_units else ()
        if len(order_lines):
            orders = EventBatch.allocate(events.slates.shape[1], len(order_lines), len(order_lines))
            visits = events.visits[np.searchsorted(events.visits["lines"].cumsum(), order_lines, "right")]
            orders.visits[:] = 0
            orders.slates[:] = -1
            orders.propensities[:] = np.nan
            orders.visits[["visit", "user"]] = visits[["visit", "user"]]
            orders.lines[:] = events.lines[order_lines]
            orders.visits["kind"] = ORDER_FILL
            orders.visits["lines"] = 1
            orders.visits["lead"] = -1
            orders.lines["action"] = BUY
            self._pending_orders.append(orders)
            events.lines["price"][order_lines] = np.nan
            events.lines["quantity"][order_lines] = 0

    def fulfill_orders(
        self, shopper_table: ShopperTable, slot_by_item: np.ndarray, now: float
    ) -> EventBatch | None:
        """Fulfil the pending orders in time order. The order that exhausts a stock may be fulfilled partially.

        Return the resulting purchases as records of kind `ORDER_FILL`, or None if no order is pending.
        """
        if not self._pending_orders:
            return None
        orders = EventBatch.concatenate(self._pending_orders)
        self._pending_orders = []
        orders.visits["time"] = now - _FULFILLMENT_OFFSET_HOURS
        # A vacant row has the user index -1, which selects the last element in the assignment below. `row_by_user` has
        # one extra element, so that this assignment does not overwrite the entry of a user.
        row_by_user = np.full(max(shopper_table.state.user.max(), orders.visits["user"].max()) + 2, -1)
        row_by_user[shopper_table.state.user] = np.arange(len(shopper_table.state.user))
        initial_stock = np.min(list(self._remaining_units.values()), axis=0)
        stock = initial_stock.copy()
        _allocate_stock(shopper_table, orders, row_by_user[orders.visits["user"]], slot_by_item, stock)
        is_limited = initial_stock < np.inf
        for units in self._remaining_units.values():
            units[is_limited] -= initial_stock[is_limited] - stock[is_limited]
        return orders.take(np.flatnonzero(orders.lines["quantity"] > 0))


@kernel
def _allocate_stock(
    shopper_table: ShopperTable,
    orders: EventBatch,
    rows: np.ndarray,
    slot_by_item: np.ndarray,
    stock: np.ndarray,
) -> None:
    """Set the quantity of each order to the fulfilled units, and subtract them from `stock` (by item slot).

    `rows` contains the shopper row of each order, or -1 if the shopper has churned since placing the order.
    """
    for order_index, line in enumerate(orders.lines):
        already_consumed = rows[order_index] >= 0 and is_consumed(
            get_consumed_set(shopper_table, rows[order_index]), line["item"]
        )
        line["quantity"] = 0 if already_consumed else min(line["quantity"], stock[slot_by_item[line["item"]]])
        stock[slot_by_item[line["item"]]] -= line["quantity"]
        if line["quantity"] > 0 and rows[order_index] >= 0:
            record_purchase(
                shopper_table, rows[order_index], line["item"], orders.visits[order_index]["time"]
            )
