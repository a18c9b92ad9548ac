"""The appeal of a slate item to a shopper: a weighted mean of components that each lie in [0, 1].

The prior component is the similarity between the shopper's taste and the item. The learned component is derived from
the fitted choice probability. The spontaneous component is uniform random noise. The imperative component represents
advertising, coupons and referrals. The custom component is computed by a plug-in.

An item is identified by its `slot`, which is its index in the item sampler's arrays.
"""

import math

import numpy as np

from footfall.agents.state.parameters import (
    ADVERTISING_MODIFIER,
    DEMAND_MODIFIER,
    KernelParameters,
    get_item_modifier,
)
from footfall.agents.state.shopper_table import ShopperTable, get_consumed_set
from footfall.core.jit.decorators import inline_kernel
from footfall.core.jit.intrinsics import dot
from footfall.models.choice.consumed_set import is_consumed
from footfall.models.choice.item_sampler import Preferences, compute_choice_probability, count_occurrences

# Indices into the last axis of `DailyModifiers.appeal_weights`.
PRIOR_COMPONENT, LEARNED_COMPONENT, SPONTANEOUS_COMPONENT, IMPERATIVE_COMPONENT, CUSTOM_COMPONENT = range(5)
SATURATION_DISCOUNT = 0.5  # The discount fraction at which the imperative component reaches its maximum of 1.


@inline_kernel
def compute_angular_similarity(parameters: KernelParameters, preferences: Preferences, slot: int) -> float:
    """Return the prior component of appeal: the angular similarity of the shopper's taste and the item's topics.

    The result is 1 for parallel vectors and 0 for orthogonal vectors.
    """
    topic_weights = parameters.item_sampler.topic_weights[slot]
    cosine = dot(preferences.taste, topic_weights) / math.sqrt(
        dot(preferences.taste, preferences.taste) * dot(topic_weights, topic_weights) + 1e-37
    )
    return 1 - math.acos(min(np.float32(cosine), np.float32(1))) * (2 / math.pi)


@inline_kernel
def compute_learned_appeal(
    parameters: KernelParameters,
    segment: int,
    preferences: Preferences,
    category_fractions: np.ndarray,
    slot: int,
) -> float:
    """Return the learned component of appeal, `p / (p + pickiness)`.

    `p` is the probability that a basket line of this visit contains the item in `slot`. `pickiness` is the response
    parameter that sets the value of `p` at which the result is 0.5. `category_fractions` contains the expected fraction
    of the visit's lines in each category.
    """
    category = parameters.item_sampler.slot_records[slot]["category"]
    probability = compute_choice_probability(parameters.item_sampler, preferences, slot)
    start = parameters.modifiers.promotion_offsets[category]
    stop = parameters.modifiers.promotion_offsets[category + 1]
    if stop > start:  # A shock redirects a fraction of this category's lines to promoted slots.
        promotion_cdf = parameters.modifiers.promotion_cdf[segment]
        index = start + np.searchsorted(parameters.modifiers.promoted_slots[start:stop], slot)
        probability *= 1 - promotion_cdf[stop - 1]
        if index < stop and parameters.modifiers.promoted_slots[index] == slot:
            probability += promotion_cdf[index] - (promotion_cdf[index - 1] if index > start else 0.0)
    probability *= category_fractions[category]
    return (
        probability / (probability + parameters.response.pickiness)
        if parameters.response.pickiness > 0
        else 1.0
    )


@inline_kernel
def compute_demand_weight(
    parameters: KernelParameters, segment: int, category_fractions: np.ndarray, slot: int
) -> float:
    """Return the demand multiplier of the item in `slot`, divided by the mean demand multiplier of this visit.

    The mean is weighted by `category_fractions`. An item's utility is its appeal times this weight.
    """
    baseline_total = shocked_total = 0.0
    for category, fraction in enumerate(category_fractions):
        baseline_total = baseline_total + fraction
        shocked_total = (
            shocked_total
            + fraction * parameters.modifiers.item_group_modifiers[segment, category, DEMAND_MODIFIER]
        )
    return (
        get_item_modifier(parameters, segment, slot, DEMAND_MODIFIER) * baseline_total / shocked_total
        if shocked_total > 0
        else 0.0
    )


@inline_kernel
def compute_appeal(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    preferences: Preferences,
    category_fractions: np.ndarray,
    slot: int,
    noise: float,
    discount: float,
    custom_score: float,
) -> float:
    """Return the appeal in [0, 1] of the item in `slot` to the shopper in `row`. A consumed item has appeal 0.

    `noise` is the spontaneous component and `custom_score` is the custom component. `discount` is the coupon
    discount as a fraction of the price. The appeal is multiplied by `1 - boredom` once for each occurrence of the item
    in `skipped_items`, which lists slate items that the shopper examined but did not accept.
    """
    state = shopper_table.state
    weights = parameters.modifiers.appeal_weights[shopper_table.traits.segment[row]]
    if is_consumed(get_consumed_set(shopper_table, row), parameters.item_sampler.slot_records[slot]["item"]):
        return 0.0
    imperative_score = min(
        1.0,
        get_item_modifier(parameters, shopper_table.traits.segment[row], slot, ADVERTISING_MODIFIER)
        + discount / SATURATION_DISCOUNT
        + count_occurrences(state.referred_items[row], slot),
    )
    appeal = (
        weights[SPONTANEOUS_COMPONENT] * noise
        + weights[IMPERATIVE_COMPONENT] * imperative_score
        + weights[CUSTOM_COMPONENT] * custom_score
    )
    appeal += weights[LEARNED_COMPONENT] * compute_learned_appeal(
        parameters, shopper_table.traits.segment[row], preferences, category_fractions, slot
    )
    if weights[PRIOR_COMPONENT] > 0:
        appeal += weights[PRIOR_COMPONENT] * compute_angular_similarity(parameters, preferences, slot)
    for _ in range(count_occurrences(state.skipped_items[row], slot)):
        appeal *= 1 - parameters.response.boredom
    return appeal
