"""Word of mouth: shoppers refer purchased items to their neighbours in the social network.

Referrals are delivered at midnight, so their timing is the same in all arms.
"""

from typing import NamedTuple

import numpy as np

from footfall.agents.response.funnel import can_add_item
from footfall.agents.state.basket_buffer import DROPPED_LINE, BasketBuffer
from footfall.agents.state.parameters import KernelParameters
from footfall.agents.state.shopper_table import ShopperTable
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.rng import RandomStream, derive_key, draw_uniform
from footfall.models.choice.item_model import NO_ITEM


class AdjacencyCsr(NamedTuple):
    """The social network in compressed sparse row format, over the rows of the shopper table.

    The shopper in row `r` sends referrals to the rows `target_rows[offsets[r]:offsets[r + 1]]`.
    """

    offsets: np.ndarray  # int64
    target_rows: np.ndarray  # int32


@kernel
def propagate_referrals(
    network: AdjacencyCsr, shopper_table: ShopperTable, referral_probability: float, day: int
) -> None:
    """Send one purchased item from each shopper who bought on `day` to that shopper's neighbours.

    Each neighbour receives the referral with `referral_probability`, and stores the item in a random entry of
    `referred_items`.
    """
    state = shopper_table.state
    for row, scalars in enumerate(state.scalars):
        slot = scalars["shared_item_slot"]
        scalars["shared_item_slot"] = NO_ITEM
        if slot >= 0:
            key = _derive_referral_key(shopper_table, row, day)
            for target_row in network.target_rows[network.offsets[row] : network.offsets[row + 1]]:
                if _is_referral_received(key, target_row, referral_probability):
                    index = int(
                        draw_uniform(key, RandomStream.BUFFER_INDEX, target_row)
                        * state.referred_items.shape[1]
                    )
                    state.referred_items[target_row, index] = slot


@kernel
def compute_referral_mask(
    shopper_table: ShopperTable,
    source_rows: np.ndarray,
    target_rows: np.ndarray,
    referral_probability: float,
    day: int,
    out: np.ndarray,
) -> None:
    """Set `out[edge]` to whether `propagate_referrals` would deliver a referral along each edge on `day`.

    Each edge is directed from `source_rows[edge]` to `target_rows[edge]`. The result does not depend on whether the
    source shopper has a purchase to share.
    """
    for edge in range(len(source_rows)):
        out[edge] = _is_referral_received(
            _derive_referral_key(shopper_table, source_rows[edge], day),
            target_rows[edge],
            referral_probability,
        )


@inline_kernel
def _derive_referral_key(shopper_table: ShopperTable, row: int, day: int) -> int:
    return derive_key(shopper_table.traits.key[row], RandomStream.REFERRAL, day)


@inline_kernel
def _is_referral_received(key: int, target_row: int, referral_probability: float) -> bool:
    return draw_uniform(key, RandomStream.EXAMINATION, target_row) < referral_probability


@inline_kernel
def apply_referrals(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    row: int,
    basket: BasketBuffer,
    planned_count: int,
) -> None:
    """Substitute the items that were referred to the shopper for planned items.

    Each referred item replaces the item of at most one planned line of the same category, and is then removed from
    `referred_items`. Referrals therefore shift demand between items without adding lines.
    """
    referred_items = shopper_table.state.referred_items[row]
    start_line = 0
    for index, slot in enumerate(referred_items):
        if slot < 0 or not can_add_item(parameters, shopper_table, row, basket, planned_count, slot):
            continue
        for line in range(planned_count):
            is_replaceable = (
                basket.slot[line] != DROPPED_LINE and not basket.is_from_cart[line] and line >= start_line
            )
            if (
                is_replaceable
                and basket.category[line] == parameters.item_sampler.slot_records[slot]["category"]
            ):
                basket.slot[line] = slot
                basket.planned_slot[line] = slot
                referred_items[index] = NO_ITEM
                start_line = line + 1
                break
