"""Kernels that compute the NDCG of a slate relative to the ideal slate from the whole catalogue.

NDCG is the normalised discounted cumulative gain. The gain of an item is its learned appeal to the shopper in the given
visit: `p / (p + pickiness)`, where `p` is the probability that the shopper chooses that item for one basket line,
and `pickiness` is the probability at which the gain is 0.5. See agents/response/appeal.py.
"""

import math
from typing import NamedTuple

import numpy as np

from footfall.agents.response.appeal import compute_learned_appeal
from footfall.agents.state.basket_buffer import BasketBuffer
from footfall.agents.state.parameters import KernelParameters
from footfall.agents.visit.basket import compute_category_fractions
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.jit.intrinsics import dot
from footfall.core.top_k import insert_top_k, reset_top_k
from footfall.models.choice.consumed_set import ConsumedSet, is_consumed
from footfall.models.choice.item_sampler import (
    Preferences,
    PreferenceTable,
    count_occurrences,
    get_habit_slice,
    get_preferences,
)
from footfall.models.world.world import World

_ROUNDING_MARGIN = 1.001  # This factor keeps the upper bounds valid despite rounding error.


class ScoreUpperBounds(NamedTuple):
    """Upper bounds on the sampling weight of each item slot, valid for all tastes and months.

    The bounds let the search for the ideal slate skip almost all slots.
    """

    bound_by_slot: np.ndarray  # (slots,)
    sorted_slots: np.ndarray  # (slots,) sorted by category, then by decreasing bound
    category_offsets: np.ndarray  # (categories + 1,) offsets into `sorted_slots`

    @classmethod
    def from_world(cls, world: World) -> ScoreUpperBounds:
        category_by_slot = world.habit_sampler.slot_records["category"]
        max_topic_weights = world.item_model.topic_weights.max(axis=1)
        max_monthly_factors = world.lifecycle.monthly_factors.astype(np.float32).max(axis=1)
        bound_by_slot = max_topic_weights * max_monthly_factors
        sorted_slots = np.lexsort((-bound_by_slot, category_by_slot)).astype(np.int32)
        category_offsets = np.searchsorted(
            category_by_slot[sorted_slots], np.arange(len(world.item_model.slot_offsets))
        )
        return cls(bound_by_slot, sorted_slots, category_offsets)


class VisitSample(NamedTuple):
    """The shopper data, other than preferences, for the visits to evaluate. Each array has one row per visit."""

    segment: np.ndarray
    category_propensity: np.ndarray
    consumed: np.ndarray  # bitset of the items that the shopper cannot purchase again (see `ConsumedSet`)
    key: np.ndarray  # the shopper's RNG key, which is also the hash salt of the `ConsumedSet`


class _VisitContext(NamedTuple):
    """The shopper data that determines item gains in one visit."""

    segment: int
    preferences: Preferences
    consumed: ConsumedSet
    category_fractions: np.ndarray  # expected fraction of the visit's lines in each category


@kernel
def score_slates(
    parameters: KernelParameters,
    bounds: ScoreUpperBounds,
    visit_sample: VisitSample,
    preference_table: PreferenceTable,
    lead_categories: np.ndarray,
    slates: np.ndarray,
    scratch: tuple[BasketBuffer, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Write the NDCG and the mean gain of each slate to `out`, which has shape (visits, 2).

    A row of `out` is left unchanged if the visit's lead category is -1 or no item has a positive gain. `scratch`
    contains a basket buffer and two arrays with one element per slate position. The arrays receive the item slots and
    the gains of the ideal slate.
    """
    basket, ideal_slots, ideal_gains = scratch
    for j in range(len(lead_categories)):
        if lead_categories[j] < 0:
            continue
        compute_category_fractions(
            parameters, visit_sample.category_propensity[j], lead_categories[j], basket
        )
        consumed = ConsumedSet(visit_sample.consumed[j], visit_sample.key[j])
        context = _VisitContext(
            visit_sample.segment[j], get_preferences(preference_table, j), consumed, basket.category_weights
        )
        _find_ideal_slate(parameters, bounds, context, ideal_slots, ideal_gains)
        dcg = ideal_dcg = total_gain = 0.0
        for position, item in enumerate(slates[j]):
            gain = (
                _compute_gain(parameters, context, parameters.item_sampler.slot_by_item[item])
                if item >= 0
                else 0.0
            )
            discount = 1 / math.log2(position + 2)
            dcg = dcg + gain * discount
            ideal_dcg = ideal_dcg + ideal_gains[position] * discount
            total_gain = total_gain + gain
        if ideal_dcg > 0:
            out[j, 0] = dcg / ideal_dcg
            out[j, 1] = total_gain / len(ideal_gains)


@inline_kernel
def _compute_gain(parameters: KernelParameters, context: _VisitContext, slot: int) -> float:
    """Return the learned appeal of the item in `slot`, or 0 if the item is unavailable or already consumed."""
    item = parameters.item_sampler.slot_records[slot]["item"]
    if item < 0 or is_consumed(context.consumed, item):
        return 0.0
    return compute_learned_appeal(
        parameters, context.segment, context.preferences, context.category_fractions, slot
    )


@inline_kernel
def _insert_candidate(
    parameters: KernelParameters,
    context: _VisitContext,
    slot: int,
    top_slots: np.ndarray,
    top_gains: np.ndarray,
) -> None:
    """Insert `slot` into the top-k list if its gain is high enough and the list does not already contain it."""
    if count_occurrences(top_slots, slot) == 0:
        insert_top_k(top_slots, top_gains, slot, _compute_gain(parameters, context, slot))


@inline_kernel
def _can_enter_top_k(parameters: KernelParameters, probability_bound: float, top_gains: np.ndarray) -> bool:
    """Return whether an item's gain can exceed the smallest of `top_gains`.

    `probability_bound` is an upper bound on the item's choice probability times its category's fraction of the lines.
    """
    pickiness = parameters.response.pickiness
    return (probability_bound / (probability_bound + pickiness) if pickiness > 0 else 1.0) > top_gains[-1]


@inline_kernel
def _find_ideal_slate(
    parameters: KernelParameters,
    bounds: ScoreUpperBounds,
    context: _VisitContext,
    top_slots: np.ndarray,
    top_gains: np.ndarray,
) -> None:
    """Fill `top_slots` and `top_gains` with the item slots of the highest gain, in decreasing order of gain."""
    item_sampler = parameters.item_sampler
    preferences = context.preferences
    reset_top_k(top_slots, top_gains)
    for slot in parameters.modifiers.promoted_slots:
        _insert_candidate(parameters, context, slot, top_slots, top_gains)
    # The first pass evaluates the items in the shopper's habit. The second pass (the taste pass) evaluates each
    # category's slots in decreasing order of their bounds. Habit items usually have high gains, so evaluating them
    # first lets the second pass stop earlier.
    for is_taste_pass in (False, True):
        for category, category_fraction in enumerate(context.category_fractions):
            habit = preferences.habit[get_habit_slice(item_sampler, category)]
            novelty_weight = item_sampler.novelty_weight[category] * preferences.novelty_factor
            habit_factor = _ROUNDING_MARGIN * category_fraction / (len(habit) + novelty_weight)
            taste_factor = (
                habit_factor
                * novelty_weight
                * dot(preferences.taste, item_sampler.topic_normalizers[category])
            )
            if is_taste_pass:
                for slot in bounds.sorted_slots[
                    bounds.category_offsets[category] : bounds.category_offsets[category + 1]
                ]:
                    if not _can_enter_top_k(parameters, taste_factor * bounds.bound_by_slot[slot], top_gains):
                        break
                    _insert_candidate(parameters, context, slot, top_slots, top_gains)
            else:
                for slot in habit:
                    probability_bound = (
                        habit_factor * count_occurrences(habit, slot)
                        + taste_factor * bounds.bound_by_slot[slot]
                    )
                    if _can_enter_top_k(parameters, probability_bound, top_gains):
                        _insert_candidate(parameters, context, slot, top_slots, top_gains)
