"""Functions that initialise shoppers from the observed customers of a world, in their state at the end of the log."""

import numpy as np

from footfall.agents.state.event_batch import BUY, SHOPPER_VISIT, EventBatch
from footfall.agents.state.shopper_table import ShopperTable, record_purchase
from footfall.core.jit.decorators import kernel
from footfall.core.rng import RandomStream, derive_key, draw_uniform_array
from footfall.models.choice.item_sampler import (
    ItemSampler,
    PreferenceTable,
    get_preferences,
    update_habit_from_purchase,
)
from footfall.models.timing.clock import to_hours
from footfall.models.world.customers import ObservedCustomers
from footfall.models.world.world import World


def restore_customer_state(
    shopper_table: ShopperTable, world: World, customers: ObservedCustomers, events: EventBatch
) -> np.ndarray:
    """Write each customer's visit rates, churn hazard, excitation, habit and purchases to `shopper_table`.

    `events` is the result of `build_observed_events`. Return the mask of the customers who have not churned. The log
    does not show whether a customer has churned, so each replicate samples the mask. A customer is active with the
    probability `customers.state.alive_probability`.
    """
    customer_state = customers.state
    draws = draw_uniform_array(shopper_table.traits.key, RandomStream.OCCUPANCY, 2, start_index=1)
    # Sample the index of each customer's churn hazard by inverting the cumulative distribution.
    hazard_indices = (draws[:, :1] > customer_state.hazard_probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    # The values in `customer_state` assume that the customer has not churned, so the rates and hazard are copied only
    # for active customers. The row of a churned customer keeps the rates that were derived from its profile, because
    # new customers will reuse the row.
    is_active = draws[:, 1] < customer_state.alive_probability
    for column, customer_column in zip(shopper_table.traits.rates, customer_state.rates, strict=True):
        column[is_active] = customer_column[is_active]
    shopper_table.traits.churn_hazard[is_active] = world.timing.churn_hazards[hazard_indices[is_active]]
    shopper_table.state.excitation[:, :-1] = customer_state.excitation
    _replay_purchase_history(world.item_sampler, shopper_table, shopper_table.get_preferences(), events)
    return is_active


def build_observed_events(customers: ObservedCustomers, slate_size: int) -> EventBatch:
    """Convert `customers.history` to an event batch of organic purchases with empty slates."""
    lines = customers.history
    visit_starts = np.flatnonzero(np.diff(lines["visit"], prepend=-1))
    events = EventBatch.allocate(slate_size, len(visit_starts), len(lines))
    first_lines = lines.iloc[visit_starts]
    events.visits[:] = 0
    events.lines[:] = 0
    events.slates[:] = -1
    events.propensities[:] = np.nan
    events.visits["kind"] = SHOPPER_VISIT
    events.visits["time"] = to_hours(first_lines["time"])
    events.visits["lines"] = np.diff(visit_starts, append=len(lines))
    for name in ("visit", "user", "lead"):
        events.visits[name] = first_lines[name]
    for name in ("item", "price", "quantity"):
        events.lines[name] = lines[name]
    events.lines["action"] = BUY
    events.lines["position"] = 0
    return events


@kernel
def _replay_purchase_history(
    item_sampler: ItemSampler,
    shopper_table: ShopperTable,
    preference_table: PreferenceTable,
    events: EventBatch,
) -> None:
    """Apply each purchase in `events`, in order, to the buyer's habit and purchase history."""
    line_index = 0
    for visit in events.visits:
        row = visit["user"]
        for _ in range(visit["lines"]):
            item = events.lines[line_index]["item"]
            rng_key = derive_key(shopper_table.traits.key[row], RandomStream.LINE, line_index)
            update_habit_from_purchase(item_sampler, get_preferences(preference_table, row), item, rng_key)
            record_purchase(shopper_table, row, item, visit["time"])
            line_index += 1
