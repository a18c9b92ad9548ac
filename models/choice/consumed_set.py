"""A bit set of the items that a shopper has consumed, for worlds in which an item is bought at most once.

With more than `_MAX_BIT_COUNT` items, several items map to the same bit, and each shopper's `salt` determines which
items collide. A shopper still never buys an item twice, but consuming an item also marks the few colliding items as
consumed.
"""

from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel

_MAX_BIT_COUNT = 2**15


class ConsumedSet(NamedTuple):
    """The consumed items of one shopper."""

    bits: np.ndarray  # one bit per item, packed into bytes; empty in a world that allows repeat purchases
    salt: int


def compute_bitset_bytes(item_count: int) -> int:
    """Return the length of `ConsumedSet.bits` for a catalogue of `item_count` items."""
    return -(-min(item_count, _MAX_BIT_COUNT) // 8)


@inline_kernel
def _get_bit_index(consumed: ConsumedSet, item: int) -> int:
    return (item + item // _MAX_BIT_COUNT * (consumed.salt % _MAX_BIT_COUNT)) % _MAX_BIT_COUNT


@inline_kernel
def is_consumed(consumed: ConsumedSet, item: int) -> bool:
    return (
        len(consumed.bits) > 0
        and consumed.bits[_get_bit_index(consumed, item) >> 3] >> (_get_bit_index(consumed, item) & 7) & 1
        == 1
    )


@inline_kernel
def mark_consumed(consumed: ConsumedSet, item: int) -> None:
    if len(consumed.bits) > 0:
        consumed.bits[_get_bit_index(consumed, item) >> 3] |= 1 << (_get_bit_index(consumed, item) & 7)


@inline_kernel
def clear_consumed(consumed: ConsumedSet, item: int) -> None:
    """Remove `item` from the set. `consumed.bits` must not be empty."""
    consumed.bits[_get_bit_index(consumed, item) >> 3] &= ~(1 << (_get_bit_index(consumed, item) & 7))
