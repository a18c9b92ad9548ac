"""The payment step of a visit: sampling prices and quantities, applying the budget and recording purchases."""

from footfall.agents.response.funnel import record_purchase_funnel
from footfall.agents.state.basket_buffer import DROPPED_LINE, BasketBuffer
from footfall.agents.state.event_batch import BUY, DISCOUNT_UNITS, ORDER
from footfall.agents.state.event_buffer import EventBuffer, append_action
from footfall.agents.state.parameters import (
    LIMITED_STOCK_MODIFIER,
    PRICE_MODIFIER,
    KernelParameters,
    get_item_modifier,
)
from footfall.agents.state.shopper_table import ShopperTable, record_purchase
from footfall.core.jit.decorators import inline_kernel
from footfall.core.rng import RandomStream, draw_uniform
from footfall.models.choice.prices import sample_price, sample_quantity


@inline_kernel
def record_purchases(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    basket: BasketBuffer,
    line_count: int,
    event_buffer: EventBuffer,
) -> None:
    """Append a purchase to `event_buffer` for each of the first `line_count` basket lines that is not dropped.

    An additional purchase that a slate causes (`is_incremental`) increases the shopper's `budget_deficit`. While the
    deficit is positive, the shopper offsets it by dropping lines that are not attributed to a slate. An item with
    limited stock is recorded as an order instead of a purchase.
    """
    scalars = shopper_table.state.scalars[row]
    segment = shopper_table.traits.segment[row]
    purchase_count = 0
    for line in range(line_count):
        slot = basket.slot[line]
        key = basket.key[line]
        if slot == DROPPED_LINE:
            continue
        price = (
            sample_price(parameters.prices, slot, key)
            * get_item_modifier(parameters, segment, slot, PRICE_MODIFIER)
            * (1 - basket.discount[line])
        )
        quantity = sample_quantity(parameters.prices, slot, shopper_table.traits.quantity_factor[row], key)
        if scalars["budget_deficit"] > 0 and basket.position[line] == 0:
            # Drop the line with probability deficit / cost, capped at 1, so that the expected saving equals the
            # reduction of the deficit.
            deficit = scalars["budget_deficit"]
            scalars["budget_deficit"] = max(scalars["budget_deficit"] - price * quantity, 0)
            if draw_uniform(key, RandomStream.BUDGET) * price * quantity < deficit:
                continue

        item = parameters.item_sampler.slot_records[slot]["item"]
        record_purchase_funnel(parameters, basket, line, item, event_buffer)
        line_record = event_buffer.lines[append_action(event_buffer, item, BUY, basket.position[line])]
        line_record["price"] = price
        line_record["quantity"] = quantity
        line_record["discount"] = basket.discount[line] * DISCOUNT_UNITS + 0.5
        if get_item_modifier(parameters, segment, slot, LIMITED_STOCK_MODIFIER) > 0:
            # Orders are fulfilled at midnight; see simulation/market/inventory.py.
            line_record["action"] = ORDER
            continue
        scalars["budget_deficit"] += (
            parameters.response.budget * price * quantity * basket.is_incremental[line]
        )
        record_purchase(shopper_table, row, item, shopper_table.state.next_visit_time[row])
        purchase_count += 1
        # Reservoir sampling selects one of the visit's purchases uniformly for word of mouth.
        if (
            shopper_table.state.referred_items.shape[1] > 0
            and draw_uniform(key, RandomStream.REFERRAL) * purchase_count < 1
        ):
            scalars["shared_item_slot"] = slot
