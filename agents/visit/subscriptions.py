"""Held products, such as bank accounts and subscriptions.

A shopper holds such a product from its purchase until its cancellation, and cannot buy it again during that time. The
shopper's consumed set stores the products that are currently held.
"""

import math

import numpy as np

from footfall.agents.state.event_batch import CANCEL
from footfall.agents.state.event_buffer import EventBuffer, append_action
from footfall.agents.state.parameters import KernelParameters
from footfall.agents.state.shopper_table import ShopperTable, get_consumed_set, record_purchase
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.rng import RandomStream, draw_uniform
from footfall.models.choice.consumed_set import ConsumedSet, clear_consumed, is_consumed
from footfall.models.choice.item_model import NO_ITEM
from footfall.models.choice.item_sampler import (
    ItemSampler,
    PreferenceTable,
    compute_taste_probability,
    count_occurrences,
    get_preferences,
)


@inline_kernel
def exclude_held_product(
    item_sampler: ItemSampler, consumed_set: ConsumedSet, planned_slots: np.ndarray, slot: int
) -> int:
    """Return `slot`, or NO_ITEM if its product is not on sale, is already held or is in `planned_slots`.

    No substitute is sampled, because substitution would make the steady-state probability of holding a product depend
    on the other products.
    """
    item = item_sampler.slot_records[slot]["item"]
    return (
        NO_ITEM
        if item < 0 or is_consumed(consumed_set, item) or count_occurrences(planned_slots, slot) > 0
        else slot
    )


@inline_kernel
def cancel_expired_products(
    parameters: KernelParameters, shopper_table: ShopperTable, row: int, event_buffer: EventBuffer
) -> None:
    """Cancel each held product whose exponentially distributed lifetime ended since the shopper's last visit."""
    consumed_set = get_consumed_set(shopper_table, row)
    scalars = shopper_table.state.scalars[row]
    elapsed_hours = shopper_table.state.last_update_time[row] - scalars["last_cancellation_check"]
    scalars["last_cancellation_check"] = shopper_table.state.last_update_time[row]
    for slot, cancellation_rate in enumerate(parameters.cancellation_rates):
        item = parameters.item_sampler.slot_records[slot]["item"]
        if (
            item >= 0
            and is_consumed(consumed_set, item)
            and draw_uniform(shopper_table.state.visit_key[row], RandomStream.CANCELLATION, slot)
            >= math.exp(-cancellation_rate * elapsed_hours)
        ):
            clear_consumed(consumed_set, item)
            append_action(event_buffer, item, CANCEL, 0)


@kernel
def initialize_holdings(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    preference_table: PreferenceTable,
    line_rates: np.ndarray,
    now: float,
) -> None:
    """Sample the products that each shopper holds at the local time `now`, from the steady-state distribution.

    A product is held with probability `demand_rate / (demand_rate + cancellation_rate)`. `line_rates` has shape
    (shoppers, categories) and contains the planned lines per hour.
    """
    for row in range(len(line_rates)):
        for slot, cancellation_rate in enumerate(parameters.cancellation_rates):
            slot_record = parameters.item_sampler.slot_records[slot]
            demand_rate = line_rates[row, slot_record["category"]] * compute_taste_probability(
                parameters.item_sampler, get_preferences(preference_table, row), slot
            )
            if (
                slot_record["item"] >= 0
                and draw_uniform(shopper_table.traits.key[row], RandomStream.CANCELLATION, slot)
                * (demand_rate + cancellation_rate)
                < demand_rate
            ):
                record_purchase(shopper_table, row, slot_record["item"], now)
