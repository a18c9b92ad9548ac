"""The built-in choice model, which decides whether a shopper examines and accepts a slate item.

This module only reads state. slate_response.py applies each decision to the basket and to the shopper.
"""

from typing import NamedTuple

from footfall.agents.response.appeal import compute_appeal
from footfall.agents.state.basket_buffer import BasketBuffer
from footfall.agents.state.parameters import DEMAND_MODIFIER, KernelParameters, get_item_modifier
from footfall.agents.state.shopper_table import ShopperTable
from footfall.agents.state.slate_batch import SlateBatch, get_custom_score, get_discount
from footfall.core.jit.decorators import inline_kernel
from footfall.core.rng import RandomStream, draw_uniform
from footfall.models.choice.item_sampler import Preferences, count_occurrences


class Selection(NamedTuple):
    """A shopper's decision about one slate position."""

    is_examined: bool
    is_taken: bool  # True if the shopper accepts the item. Always False if the item is not examined.
    appeal: float  # In [0, 1], and 0 if the item is not examined.


@inline_kernel
def select_item(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    slate_batch: SlateBatch,
    batch_index: int,
    position_index: int,
    preferences: Preferences,
    basket: BasketBuffer,
    line_count: int,
    key: int,
) -> Selection:
    """Sample the decision about the non-empty position `position_index` of the slate at `batch_index`.

    An examined item is always accepted if one of the first `line_count` basket lines already contains it. Any other
    examined item is accepted with a probability that is proportional to its appeal. `key` is the RNG key of the slate
    position.
    """
    response = parameters.response
    examination_probability = slate_batch.attention * response.examination_probabilities[position_index]
    if draw_uniform(key, RandomStream.EXAMINATION) >= examination_probability:
        return Selection(is_examined=False, is_taken=False, appeal=0.0)

    row = slate_batch.rows[batch_index]
    slot = parameters.item_sampler.slot_by_item[slate_batch.slates[batch_index, position_index]]
    discount = get_discount(slate_batch, batch_index, position_index)
    appeal = compute_appeal(
        parameters,
        shopper_table,
        row,
        preferences,
        basket.category_weights,
        slot,
        draw_uniform(key, RandomStream.APPEAL_NOISE),
        discount,
        get_custom_score(slate_batch, batch_index, position_index),
    )
    if count_occurrences(basket.slot[:line_count], slot) > 0:
        return Selection(is_examined=True, is_taken=True, appeal=appeal)

    demand_multiplier = get_item_modifier(
        parameters, shopper_table.traits.segment[row], slot, DEMAND_MODIFIER
    )
    discount_lift = (1 - discount) ** -response.elasticity if discount > 0 else 1.0
    acceptance_probability = response.take * appeal * demand_multiplier * discount_lift
    is_skipped = draw_uniform(key, RandomStream.ACCEPTANCE) >= acceptance_probability
    return Selection(is_examined=True, is_taken=not is_skipped, appeal=appeal)
