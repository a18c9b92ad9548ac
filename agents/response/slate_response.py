"""The effect of a slate on the purchase plan, and the carry-over to later visits.

The purchase plan consists of the basket lines that the shopper intends to buy before seeing the slate. A line is
organic if it is not attributed to a slate position. See docs/response.md.
"""

import numpy as np

from footfall.agents.response.appeal import compute_demand_weight
from footfall.agents.response.funnel import record_item_view
from footfall.agents.response.satisfaction import record_skipped_item
from footfall.agents.response.selection import select_item
from footfall.agents.state.basket_buffer import DROPPED_LINE, BasketBuffer, init_line
from footfall.agents.state.event_buffer import EventBuffer
from footfall.agents.state.parameters import LIMITED_STOCK_MODIFIER, KernelParameters, get_item_modifier
from footfall.agents.state.shopper_table import ShopperTable
from footfall.agents.state.slate_batch import SlateBatch, get_discount
from footfall.core.jit.decorators import inline_kernel
from footfall.core.jit.intrinsics import dot, sum_float32
from footfall.core.rng import RandomStream, derive_key, draw_uniform
from footfall.models.choice.item_sampler import Preferences, update_habit

_MAX_DISPLACED_LINES = 1000  # The upper limit of `displaced_line_counts`, per shopper and category.


@inline_kernel
def drop_displaced_lines(displaced_line_counts: np.ndarray, basket: BasketBuffer, planned_count: int) -> None:
    """Drop the planned lines that were displaced by lines added in earlier visits.

    A line that a slate adds can displace (cancel) one planned line of the same category in a later visit.
    `displaced_line_counts` contains the shopper's number of pending displacements per category, and is decremented in
    place.
    """
    for line in range(planned_count):
        category = basket.category[line]
        if displaced_line_counts[category] > 0:
            displaced_line_counts[category] -= 1
            basket.slot[line] = DROPPED_LINE


@inline_kernel
def apply_slate_response(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    slate_batch: SlateBatch,
    batch_index: int,
    preferences: Preferences,
    basket: BasketBuffer,
    planned_count: int,
    event_buffer: EventBuffer,
) -> int:
    """Apply the slate at `batch_index` of `slate_batch` to the basket, and return the new number of lines.

    For each position in order, `select_item` samples the shopper's decision, and `apply_selection` adds a taken item
    to the basket. The number of examined items ("seen"), the number of taken items ("taken") and the total utility are
    written to the next visit record of `event_buffer`.
    """
    row = slate_batch.rows[batch_index]
    visit_record = event_buffer.visits[event_buffer.used_counts[0]]
    line_count = planned_count
    skip_penalty = 0.0
    visit_record["seen"] = 0
    visit_record["taken"] = 0
    visit_record["utility"] = 0
    # Each decision must be applied before the next one is sampled, for two reasons. First, an accepted item can replace
    # a planned item, which is then no longer accepted automatically at a later position. Second, recording a skip can
    # overwrite the `skipped_items` entry of a later item, which changes that item's appeal.
    for position_index, item in enumerate(slate_batch.slates[batch_index]):
        if item < 0:
            continue
        key = derive_key(shopper_table.state.visit_key[row], RandomStream.SLATE_POSITION, position_index)
        selection = select_item(
            parameters,
            shopper_table,
            slate_batch,
            batch_index,
            position_index,
            preferences,
            basket,
            line_count,
            key,
        )
        if not selection.is_examined:
            continue
        slot = parameters.item_sampler.slot_by_item[item]
        visit_record["seen"] += 1
        visit_record["utility"] += selection.appeal * compute_demand_weight(
            parameters, shopper_table.traits.segment[row], basket.category_weights, slot
        )
        if selection.is_taken:
            visit_record["taken"] += 1
            discount = get_discount(slate_batch, batch_index, position_index)
            line_count = apply_selection(
                parameters,
                shopper_table,
                row,
                slot,
                position_index + 1,
                discount,
                key,
                basket,
                planned_count,
                line_count,
                event_buffer,
            )
        else:
            skip_penalty += 1 - selection.appeal
            record_skipped_item(shopper_table, row, slot, key)
    _apply_distraction(parameters, basket, planned_count, skip_penalty)
    return line_count


@inline_kernel
def apply_selection(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    slot: int,
    position: int,
    discount: float,
    key: int,
    basket: BasketBuffer,
    planned_count: int,
    line_count: int,
    event_buffer: EventBuffer,
) -> int:
    """Put the accepted item in `slot` into the basket, and return the new number of lines.

    If a line already contains the item, that line is attributed to the 1-based slate `position`. Otherwise, the item is
    bought with the funnel's `conversion_probability`, and either replaces a planned line or adds a line. If the item is
    not bought, only an item view is recorded. `key` is the RNG key of the slate position.
    """
    line = _find_line(basket, line_count, slot)
    if line < 0:
        if draw_uniform(key, RandomStream.ACCEPTANCE, 1) >= parameters.funnel.conversion_probability:
            record_item_view(parameters, shopper_table, row, slot, position, key, event_buffer)
            return line_count
        category = parameters.item_sampler.slot_records[slot]["category"]
        line = _assign_line(parameters, shopper_table, row, basket, planned_count, line_count, category, key)
    basket.slot[line] = slot
    basket.position[line] = position
    basket.discount[line] = discount
    basket.is_from_cart[line] = False
    return max(line_count, line + 1)


@inline_kernel
def _apply_distraction(
    parameters: KernelParameters, basket: BasketBuffer, planned_count: int, skip_penalty: float
) -> None:
    """Drop each organic planned line with a probability that is proportional to `skip_penalty`.

    `skip_penalty` is the sum of `1 - appeal` over the slate items that the shopper examined but did not accept.
    """
    drop_probability = parameters.response.distraction * skip_penalty
    for line in range(planned_count if skip_penalty > 0 else 0):
        if (
            basket.position[line] == 0
            and draw_uniform(basket.key[line], RandomStream.DISTRACTION) < drop_probability
        ):
            basket.slot[line] = DROPPED_LINE


@inline_kernel
def _find_line(basket: BasketBuffer, line_count: int, slot: int) -> int:
    """Return the index of the first of `line_count` lines whose item is `slot`, or -1 if there is none."""
    for line in range(line_count):
        if basket.slot[line] == slot:
            return line
    return -1


@inline_kernel
def _assign_line(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    basket: BasketBuffer,
    planned_count: int,
    line_count: int,
    category: int,
    key: int,
) -> int:
    """Return the line for an accepted item: a planned line that the item replaces, or a new line at `line_count`."""
    line = _find_organic_line(basket, planned_count, category)
    if line >= 0 and draw_uniform(key, RandomStream.REPLACEMENT) < parameters.response.replacement:
        return line
    init_line(basket, line_count, category, key)
    is_displacing = draw_uniform(key, RandomStream.DISPLACEMENT) < parameters.response.displacement
    shopper_table.state.displaced_line_counts[row, category] = min(
        shopper_table.state.displaced_line_counts[row, category] + is_displacing, _MAX_DISPLACED_LINES
    )
    basket.is_incremental[line_count] = not is_displacing
    return line_count


@inline_kernel
def _find_organic_line(basket: BasketBuffer, planned_count: int, category: int) -> int:
    """Return the first planned line of `category` that is neither dropped nor attributed to a slate, or -1."""
    for line in range(planned_count):
        if (
            basket.category[line] == category
            and basket.slot[line] != DROPPED_LINE
            and basket.position[line] == 0
        ):
            return line
    return -1


@inline_kernel
def apply_carryover(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    basket: BasketBuffer,
    planned_count: int,
    line_count: int,
) -> None:
    """Update the shopper's habit, taste and excitation from the prompted lines of the basket.

    A line is prompted if it is attributed to a slate and its item was not planned.
    """
    response = parameters.response
    taste_offset = shopper_table.state.taste_offset[row]
    base_rates = shopper_table.traits.rates.base_rates[row]
    has_prompted_line = False
    for line in range(line_count):
        slot = basket.slot[line]
        key = basket.key[line]
        if basket.position[line] == 0 or (line < planned_count and slot == basket.planned_slot[line]):
            continue
        # Skip items with limited stock. Such an item is only ordered here, and the order might never be fulfilled.
        if get_item_modifier(parameters, shopper_table.traits.segment[row], slot, LIMITED_STOCK_MODIFIER) > 0:
            continue
        has_prompted_line = True
        if draw_uniform(key, RandomStream.CARRYOVER) < response.habit_carryover:
            update_habit(
                parameters.item_sampler, shopper_table.state.habit[row], basket.category[line], slot, key
            )
        topic_weights = parameters.item_sampler.topic_weights[slot]
        topic_prevalence = parameters.item_sampler.topic_prevalence
        topic_total = dot(topic_weights, topic_prevalence)
        for topic in range(len(topic_weights)):
            taste_offset[topic] += response.taste_carryover * (
                topic_weights[topic] * topic_prevalence[topic] / topic_total - taste_offset[topic]
            )
    # A baseline visit is one that would also occur without shocks. Only these visits add excitation, because a traffic
    # shock would otherwise amplify the feedback from slates to visits.
    if has_prompted_line and shopper_table.state.is_baseline_visit[row]:
        excitation_scale = (
            response.visit_carryover / parameters.hawkes.decay_hours[-1] / sum_float32(base_rates)
        )
        for category in range(len(base_rates)):
            shopper_table.state.excitation[row][-1][category] += excitation_scale * base_rates[category]
