"""The purchase funnel: item views, clicks, collects and carts.

These actions are simulated in addition to the purchases. They do not change the number or the times of the purchases
that the fitted model generates.
"""

import math

from footfall.agents.state.basket_buffer import DROPPED_LINE, BasketBuffer, init_line
from footfall.agents.state.event_batch import CART, CLICK, COLLECT
from footfall.agents.state.event_buffer import EventBuffer, append_action
from footfall.agents.state.parameters import (
    CART_MODIFIER,
    CHECKOUT_MODIFIER,
    CLICK_MODIFIER,
    COLLECT_MODIFIER,
    KernelParameters,
    compute_max_views,
)
from footfall.agents.state.shopper_table import ShopperTable, get_consumed_set
from footfall.core.jit.decorators import inline_kernel
from footfall.core.rng import RandomStream, derive_key, draw_uniform, sample_categorical
from footfall.models.choice.consumed_set import is_consumed
from footfall.models.choice.item_model import NO_ITEM
from footfall.models.choice.item_sampler import (
    Preferences,
    count_occurrences,
    sample_candidate,
    sample_item_slot,
    sample_unconsumed_slot,
)
from footfall.models.timing.hawkes import compute_decay_factor

_MEAN_CART_LIFETIME_HOURS = 7 * 24  # The mean time for which an item that is not bought stays in the cart.


@inline_kernel
def expire_cart_items(shopper_table: ShopperTable, row: int, elapsed_hours: float) -> None:
    """Remove each item from the shopper's cart with the probability that it expired during `elapsed_hours`."""
    cart = shopper_table.state.cart[row]
    survival_probability = (
        compute_decay_factor(elapsed_hours, _MEAN_CART_LIFETIME_HOURS) if len(cart) > 0 else 1.0
    )
    for index in range(len(cart)):
        if (
            cart[index]["slot"] >= 0
            and draw_uniform(shopper_table.state.visit_key[row], RandomStream.CART, index)
            >= survival_probability
        ):
            cart[index]["slot"] = NO_ITEM


@inline_kernel
def fill_lines_from_cart(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    basket: BasketBuffer,
    planned_count: int,
) -> None:
    """Replace the items of planned lines with items from the shopper's cart.

    Each of the first `planned_count` lines is selected with probability `from_cart_probability`. A selected line gets
    the first eligible cart item of the line's category, and that item is removed from the cart.
    """
    cart = shopper_table.state.cart[row]
    for line in range(planned_count if len(cart) > 0 else 0):
        if (
            basket.slot[line] == DROPPED_LINE
            or draw_uniform(basket.key[line], RandomStream.CART) >= parameters.funnel.from_cart_probability
        ):
            continue
        for entry in cart:
            slot = entry["slot"]
            if (
                slot >= 0
                and parameters.item_sampler.slot_records[slot]["category"] == basket.category[line]
                and can_add_item(parameters, shopper_table, row, basket, planned_count, slot)
            ):
                basket.slot[line] = slot
                basket.position[line] = entry["position"]
                basket.is_from_cart[line] = True
                # An item that was put in the cart from a slate (position > 0) does not count as planned.
                if entry["position"] == 0:
                    basket.planned_slot[line] = slot
                entry["slot"] = NO_ITEM
                break


@inline_kernel
def add_cart_lines(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    basket: BasketBuffer,
    planned_count: int,
) -> int:
    """Move cart items to new lines of the purchase plan, and return the new number of planned lines.

    Each item is moved with the checkout probability, which is 0 unless a shock sets it.
    """
    checkout_probability = parameters.modifiers.funnel[shopper_table.traits.segment[row], CHECKOUT_MODIFIER]
    for entry_index, entry in enumerate(
        shopper_table.state.cart[row] if checkout_probability > 0 else shopper_table.state.cart[row, :0]
    ):
        # The offset of 256 avoids the indices that `expire_cart_items` uses in the same random stream.
        key = derive_key(shopper_table.state.visit_key[row], RandomStream.CART, 256 + entry_index)
        slot = entry["slot"]
        if (
            slot >= 0
            and draw_uniform(key, RandomStream.ACCEPTANCE) < checkout_probability
            and can_add_item(parameters, shopper_table, row, basket, planned_count, slot)
        ):
            init_line(basket, planned_count, parameters.item_sampler.slot_records[slot]["category"], key)
            basket.planned_slot[planned_count] = slot
            basket.slot[planned_count] = slot
            basket.habit_update[planned_count] = NO_ITEM
            basket.position[planned_count] = entry["position"]
            basket.is_from_cart[planned_count] = True
            entry["slot"] = NO_ITEM
            planned_count += 1
    return planned_count


@inline_kernel
def can_add_item(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    basket: BasketBuffer,
    line_count: int,
    slot: int,
) -> bool:
    """Return whether the item in `slot` is on sale, unconsumed and absent from the first `line_count` basket lines."""
    item = parameters.item_sampler.slot_records[slot]["item"]
    return (
        item >= 0
        and not is_consumed(get_consumed_set(shopper_table, row), item)
        and count_occurrences(basket.slot[:line_count], slot) == 0
    )


@inline_kernel
def record_item_view(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    slot: int,
    position: int,
    key: int,
    event_buffer: EventBuffer,
) -> None:
    """Sample and record the click, collect and cart actions of an item view that leads to no immediate purchase.

    `position` is the 1-based slate position, or 0 for an organic view (a view that no slate caused). A view of a
    slate item always records a click.
    """
    funnel = parameters.funnel
    item = parameters.item_sampler.slot_records[slot]["item"]
    funnel_modifiers = parameters.modifiers.funnel[shopper_table.traits.segment[row]]
    if position > 0 or draw_uniform(key, RandomStream.ITEM_VIEW, 0) < funnel.click_probability:
        append_action(event_buffer, item, CLICK, position)
    # The click multiplier already scales the number of views, so it must not also scale the collects and carts.
    # Multiplying each draw by the click multiplier is equivalent to dividing the probability by that multiplier.
    if (
        draw_uniform(key, RandomStream.ITEM_VIEW, 1) * funnel_modifiers[CLICK_MODIFIER]
        < funnel.collect_probability * funnel_modifiers[COLLECT_MODIFIER]
    ):
        append_action(event_buffer, item, COLLECT, position)
    if (
        draw_uniform(key, RandomStream.ITEM_VIEW, 2) * funnel_modifiers[CLICK_MODIFIER]
        < funnel.cart_probability * funnel_modifiers[CART_MODIFIER]
    ):
        append_action(event_buffer, item, CART, position)
        cart = shopper_table.state.cart[row]
        start = int(draw_uniform(key, RandomStream.CART) * len(cart))
        entry = cart[start]  # This entry is overwritten if the cart has no free entry.
        for offset in range(len(cart)):
            if cart[(start + offset) % len(cart)]["slot"] < 0:
                entry = cart[(start + offset) % len(cart)]
                break
        entry["slot"] = slot
        entry["position"] = position


@inline_kernel
def simulate_browsing(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    preferences: Preferences,
    basket: BasketBuffer,
    event_buffer: EventBuffer,
) -> None:
    """Record a geometrically distributed number of organic item views, whose items are sampled like basket lines."""
    mean_views = (
        parameters.funnel.views_per_visit
        * parameters.modifiers.funnel[shopper_table.traits.segment[row], CLICK_MODIFIER]
    )
    visit_key = shopper_table.state.visit_key[row]
    consumed_set = get_consumed_set(shopper_table, row)
    if mean_views == 0:
        return
    view_count = int(
        math.log(draw_uniform(visit_key, RandomStream.ITEM_VIEW)) / math.log(mean_views / (1 + mean_views))
    )
    for view_index in range(min(view_count, compute_max_views(mean_views))):
        view_key = derive_key(visit_key, RandomStream.ITEM_VIEW, view_index + 1)
        excluded_slots = basket.slot[:0]  # An empty view, because kernels cannot allocate arrays.
        category = sample_categorical(basket.category_weights, draw_uniform(view_key, RandomStream.CATEGORY))
        if len(consumed_set.bits) > 0:
            slot = sample_unconsumed_slot(
                parameters.item_sampler, preferences, consumed_set, category, excluded_slots, view_key
            )
        else:
            candidate_code = sample_candidate(parameters.item_sampler, preferences, category, view_key)
            slot = sample_item_slot(
                parameters.item_sampler, preferences, category, candidate_code, excluded_slots, view_key
            )[0]
        if slot >= 0:
            record_item_view(parameters, shopper_table, row, slot, 0, view_key, event_buffer)


@inline_kernel
def record_purchase_funnel(
    parameters: KernelParameters, basket: BasketBuffer, line: int, item: int, event_buffer: EventBuffer
) -> None:
    """Sample and record the click and cart actions that precede the purchase of `line` within the same visit."""
    funnel = parameters.funnel
    key = basket.key[line]
    position = basket.position[line]
    if funnel.views_per_visit == 0:
        return
    if draw_uniform(key, RandomStream.ITEM_VIEW, 0) < funnel.same_visit_click_probability or (
        position > 0 and not basket.is_from_cart[line]
    ):
        append_action(event_buffer, item, CLICK, position * (not basket.is_from_cart[line]))
    if (
        not basket.is_from_cart[line]
        and draw_uniform(key, RandomStream.ITEM_VIEW, 3) < funnel.same_visit_cart_probability
    ):
        append_action(event_buffer, item, CART, position)
