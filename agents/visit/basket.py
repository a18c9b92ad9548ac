"""Sampling of the purchase plan: the lines that a shopper intends to buy before seeing a slate.

A visit's lead category is the category of its first line. Items are identified by slot, which is an index into the item
sampler's arrays. A shopper's habit is a list of past purchases, from which repeat purchases are sampled.
"""

import numpy as np

from footfall.agents.state.basket_buffer import DROPPED_LINE, BasketBuffer, init_line
from footfall.agents.state.parameters import (
    DEMAND_MODIFIER,
    DailyModifiers,
    KernelParameters,
    get_item_modifier,
)
from footfall.agents.state.shopper_table import ShopperTable, get_consumed_set
from footfall.agents.visit.subscriptions import exclude_held_product
from footfall.core.jit.decorators import inline_kernel
from footfall.core.jit.intrinsics import dot, prefetch_cache_line
from footfall.core.rng import RandomStream, derive_key, draw_uniform, sample_from_cdf
from footfall.models.choice.baskets import sample_additional_line_count
from footfall.models.choice.complements import accumulate_complement_odds, sample_complement
from footfall.models.choice.consumed_set import ConsumedSet, is_consumed
from footfall.models.choice.item_model import NO_ITEM
from footfall.models.choice.item_sampler import (
    Preferences,
    count_occurrences,
    resolve_slot,
    sample_candidate,
    sample_item_slot,
    sample_unconsumed_slot,
)


@inline_kernel
def compute_category_fractions(
    parameters: KernelParameters, category_propensity: np.ndarray, lead_category: int, basket: BasketBuffer
) -> None:
    """Set `basket.category_weights` to each category's expected fraction of the lines, given `lead_category`."""
    expected_line_count = 1 + dot(
        parameters.basket_model.category_cooccurrence[lead_category], category_propensity
    )
    for category in range(len(category_propensity)):
        basket.category_weights[category] = (
            (category == lead_category)
            + parameters.basket_model.category_cooccurrence[lead_category, category]
            * category_propensity[category]
        ) / expected_line_count


@inline_kernel
def sample_line_candidates(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    preferences: Preferences,
    lead_category: int,
    basket: BasketBuffer,
) -> int:
    """Sample the category and the candidate code of each line into `basket`, and return the number of candidates.

    A candidate code represents a partially sampled item: either a slot, or an alias table entry that is still to be
    read. The entry is prefetched here, and `build_purchase_plan` converts the code to a slot.
    """
    category_propensity = shopper_table.traits.category_propensity[row]
    segment = shopper_table.traits.segment[row]
    visit_key = shopper_table.state.visit_key[row]
    mean_additional_lines = np.float32(0)
    for category_index in range(len(category_propensity)):
        mean_additional_lines += (
            parameters.basket_model.category_cooccurrence[lead_category, category_index]
            * category_propensity[category_index]
        )
        basket.category_weights[category_index] = mean_additional_lines

    candidate_count = 0
    additional_line_count = sample_additional_line_count(
        parameters.basket_model, float(mean_additional_lines), draw_uniform(visit_key, RandomStream.COUNT)
    )
    for line in range(1 + additional_line_count):
        line_key = derive_key(visit_key, RandomStream.LINE, line)
        category = (
            lead_category
            if line == 0
            else sample_from_cdf(basket.category_weights, draw_uniform(line_key, RandomStream.CATEGORY))
        )
        # A demand shock removes or duplicates lines after they are sampled, so other categories are unaffected. Adding
        # the uniform draw `u` rounds the number of copies stochastically.
        u = draw_uniform(line_key, RandomStream.DEMAND)
        copy_count = int(
            parameters.modifiers.max_demand[segment, category] * parameters.organic_scale.lines[category] + u
        )
        for copy_index in range(copy_count):
            basket.demand_threshold[candidate_count] = copy_index + 1 - u
            basket.category[candidate_count] = category
            basket.key[candidate_count] = derive_key(line_key, RandomStream.LINE, copy_index)
            basket.candidate_code[candidate_count] = sample_candidate(
                parameters.item_sampler, preferences, category, basket.key[candidate_count]
            )
            candidate_count += 1
    return candidate_count


@inline_kernel
def build_purchase_plan(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    preferences: Preferences,
    candidate_count: int,
    basket: BasketBuffer,
) -> int:
    """Resolve `candidate_count` candidates into the planned lines of `basket`, and return the number of lines."""
    consumed_set = get_consumed_set(shopper_table, row)
    segment = shopper_table.traits.segment[row]
    for line in range(candidate_count):
        candidate_slot = resolve_slot(parameters.item_sampler, basket.candidate_code[line], basket.key[line])
        prefetch_cache_line(parameters.item_sampler.slot_records, candidate_slot)
        prefetch_cache_line(parameters.prices.table, candidate_slot)

    planned_count = 0
    basket.complement_odds[:] = 0
    for line in range(candidate_count):
        slot, habit_slot = _select_line_item(
            parameters, segment, preferences, consumed_set, basket, line, planned_count
        )
        if slot >= 0:
            basket.planned_slot[planned_count] = slot
            basket.slot[planned_count] = slot
            # A line with `demand_threshold > 1` exists only because of a shock. Such a line does not update the habit,
            # to avoid positive feedback.
            basket.habit_update[planned_count] = habit_slot if basket.demand_threshold[line] <= 1 else NO_ITEM
            if len(parameters.modifiers.group_by_slot) > 0:
                demand_multiplier = (
                    get_item_modifier(parameters, segment, slot, DEMAND_MODIFIER)
                    * parameters.organic_scale.lines[basket.category[line]]
                )
                basket.slot[planned_count] = (
                    slot if basket.demand_threshold[line] <= demand_multiplier else DROPPED_LINE
                )
                basket.planned_slot[planned_count] = (
                    slot if basket.demand_threshold[line] <= max(demand_multiplier, 1) else DROPPED_LINE
                )
            init_line(basket, planned_count, basket.category[line], basket.key[line])
            if basket.planned_slot[planned_count] != DROPPED_LINE:
                accumulate_complement_odds(parameters.item_sampler, slot, basket.complement_odds)
                planned_count += 1
    return planned_count


@inline_kernel
def _select_line_item(
    parameters: KernelParameters,
    segment: int,
    preferences: Preferences,
    consumed_set: ConsumedSet,
    basket: BasketBuffer,
    line: int,
    planned_count: int,
) -> tuple[int, int]:
    """Return the slot for the candidate at index `line`, and the slot to add to the habit. Either may be NO_ITEM.

    The first `planned_count` lines are already resolved. A promoted item takes precedence over a complement of
    those lines, and a complement takes precedence over a draw from habit and taste.
    """
    category = basket.category[line]
    key = basket.key[line]
    planned_slots = basket.planned_slot[:planned_count]
    item_sampler = parameters.item_sampler
    slot = _sample_promoted_slot(parameters.modifiers, segment, category, key)
    if len(parameters.cancellation_rates) > 0:
        requested_slot = slot if slot >= 0 else resolve_slot(item_sampler, basket.candidate_code[line], key)
        return exclude_held_product(item_sampler, consumed_set, planned_slots, requested_slot), NO_ITEM
    if (
        slot >= 0
        and item_sampler.slot_records[slot]["item"] >= 0
        and not is_consumed(consumed_set, item_sampler.slot_records[slot]["item"])
        and (len(consumed_set.bits) == 0 or count_occurrences(planned_slots, slot) == 0)
    ):
        return slot, NO_ITEM
    source_slot, complement_index = sample_complement(
        item_sampler, basket.complement_odds, category, planned_slots, key
    )
    if source_slot >= 0:
        slot = item_sampler.slot_records[source_slot]["complements"][complement_index]
        if not is_consumed(consumed_set, item_sampler.slot_records[slot]["item"]):
            return slot, NO_ITEM
    if len(consumed_set.bits) > 0:
        return sample_unconsumed_slot(
            item_sampler, preferences, consumed_set, category, planned_slots, key
        ), NO_ITEM
    return sample_item_slot(
        item_sampler, preferences, category, basket.candidate_code[line], planned_slots, key
    )


@inline_kernel
def _sample_promoted_slot(modifiers: DailyModifiers, segment: int, category: int, key: int) -> int:
    """Return the promoted slot to which a shock redirects the line with `key`, or NO_ITEM if there is none."""
    low = modifiers.promotion_offsets[category]
    stop = modifiers.promotion_offsets[category + 1]
    high = stop
    u = draw_uniform(key, RandomStream.PROMOTION) if stop > low else 1.0
    # Binary search for the first cumulative fraction above `u`.
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if modifiers.promotion_cdf[segment, middle] <= u else (low, middle)
    return modifiers.promoted_slots[low] if low < stop else NO_ITEM
