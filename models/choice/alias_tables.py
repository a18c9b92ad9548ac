"""Walker's alias tables for sampling an item slot in constant time, one table per topic and category."""

import numpy as np

from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.jit.intrinsics import sum_float32

# To sample a slot, entry i is drawn uniformly. The result is slot i with probability `threshold`, and the slot `alias`
# otherwise.
ALIAS_ENTRY_DTYPE = np.dtype([("threshold", np.float32), ("alias", np.int32)], align=True)
_TOPIC_BLOCK_SIZE = 16  # number of topics whose tables are built from one pass over memory


def build_alias_tables(
    topic_weights: np.ndarray,
    slot_weights: np.ndarray,
    slot_offsets: np.ndarray,
    normalizers: np.ndarray,
    alias_tables: np.ndarray,
) -> None:
    """Fill `alias_tables` (topics, slots) in place.

    A slot is sampled in proportion to the product of `topic_weights` (slots, topics) and `slot_weights` (slots,).

    Category c has the slots `slot_offsets[c]:slot_offsets[c + 1]`. `normalizers` (categories, topics) receives the
    factors that make the products sum to one within each category.
    """
    block = np.empty((_TOPIC_BLOCK_SIZE, len(slot_weights)), np.float32)
    stacks = np.empty((2, len(slot_weights) + 1), np.int32)
    for topic_start in range(0, topic_weights.shape[1], _TOPIC_BLOCK_SIZE):
        _build_topic_block(
            topic_weights,
            slot_weights,
            topic_start,
            slot_offsets,
            normalizers,
            alias_tables,
            block[: topic_weights.shape[1] - topic_start],
            stacks,
        )


@kernel
def _build_topic_block(
    topic_weights: np.ndarray,
    slot_weights: np.ndarray,
    topic_start: int,
    slot_offsets: np.ndarray,
    normalizers: np.ndarray,
    alias_tables: np.ndarray,
    block: np.ndarray,
    stacks: np.ndarray,
) -> None:
    """Build the tables of `len(block)` topics from `topic_start` on. `block` and `stacks` are scratch arrays."""
    for slot in range(len(topic_weights)):
        for k in range(len(block)):
            block[k, slot] = topic_weights[slot, topic_start + k] * slot_weights[slot]
    for k in range(len(block)):
        for category in range(len(slot_offsets) - 1):
            start, stop = slot_offsets[category], slot_offsets[category + 1]
            normalizer = 1 / max(sum_float32(block[k, start:stop]), 1e-30)
            normalizers[category, topic_start + k] = normalizer
            _build_vose_table(
                block[k], normalizer * (stop - start), start, stop, alias_tables[topic_start + k], stacks
            )


@inline_kernel
def _build_vose_table(
    weights: np.ndarray, scale: float, start: int, stop: int, table: np.ndarray, stacks: np.ndarray
) -> None:
    """Fill `table[start:stop]` by Vose's method. `weights[start:stop] * scale` must average 1."""
    small_slots = stacks[0]  # slots whose scaled weight is below 1
    large_slots = stacks[1]
    small_count = 0
    large_count = 0
    for slot in range(start, stop):
        table[slot]["threshold"] = weights[slot] * scale
        table[slot]["alias"] = slot
        # The slot is written to both stacks and only one count is incremented, which avoids a branch.
        small_slots[small_count] = large_slots[large_count] = slot
        is_small = table[slot]["threshold"] < 1
        small_count = small_count + is_small
        large_count = large_count + 1 - is_small
    for i in range(large_count):
        large_slot = large_slots[i]
        remaining_weight = float(table[large_slots[i]]["threshold"])
        while remaining_weight >= 1 and small_count > 0:
            small_count -= 1
            table[small_slots[small_count]]["alias"] = large_slot
            remaining_weight -= 1 - table[small_slots[small_count]]["threshold"]
        table[large_slot]["threshold"] = remaining_weight
        small_slots[small_count] = large_slot
        small_count += remaining_weight < 1
