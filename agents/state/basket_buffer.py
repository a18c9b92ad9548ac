"""`BasketBuffer`, the per-thread scratch arrays that store the basket of the current visit."""

from typing import NamedTuple

import numpy as np

from footfall.agents.state.parameters import KernelParameters
from footfall.core.jit.decorators import inline_kernel

DROPPED_LINE = -1  # The slot value of a line that was removed from the basket.


class BasketBuffer(NamedTuple):
    """Scratch arrays that one thread reuses for every visit.

    The fields from `planned_slot` to `is_incremental` have one entry per line. The lines of the purchase plan come
    first, followed by the lines that the slate adds. Items are identified by slot, which is an index into the item
    sampler's arrays; see models/choice/item_lifecycle.py.
    """

    planned_slot: np.ndarray  # The item that the shopper planned to buy. Valid for planned lines only.
    category: np.ndarray
    slot: np.ndarray  # The item that the shopper buys, or DROPPED_LINE.
    # The 1-based slate position to which the line is attributed, or 0 for an organic line (no attribution).
    position: np.ndarray
    key: np.ndarray  # The RNG key of the line.
    candidate_code: np.ndarray  # The result of `sample_candidate` in models/choice/item_sampler.py.
    # The line is retained only if the item's demand multiplier is at least this value.
    demand_threshold: np.ndarray
    # The slot that a planned line adds to the shopper's habit, or NO_ITEM. The habit is a list of past purchases.
    habit_update: np.ndarray
    discount: np.ndarray  # The coupon discount, as a fraction of the price.
    is_from_cart: np.ndarray
    # True if the line is an additional purchase: the slate added it, and it cancels no planned line of a later visit.
    is_incremental: np.ndarray
    # (categories,) The odds that a line of the category is sampled as a complement of an earlier line; see
    # models/choice/complements.py.
    complement_odds: np.ndarray
    # (categories,) This array is first used as scratch space for sampling categories. `compute_category_fractions` then
    # overwrites it with the expected fraction of the visit's lines in each category.
    category_weights: np.ndarray
    topic_scratch: np.ndarray  # (2, topics) The current taste and its cumulative sum.
    decay_scratch: np.ndarray  # (decays,) Scratch space for `sample_next_visit`.
    max_actions: int  # The maximum number of actions that one visit can record.

    @classmethod
    def allocate(cls, parameters: KernelParameters) -> "BasketBuffer":
        """Return an uninitialised buffer for the largest basket that `parameters` allows."""
        max_lines = parameters.max_lines
        category_count = len(parameters.organic_scale.lines)
        topic_count = parameters.item_sampler.topic_weights.shape[1]
        return cls(
            planned_slot=np.empty(max_lines, np.int32),
            category=np.empty(max_lines, np.int32),
            slot=np.empty(max_lines, np.int32),
            position=np.empty(max_lines, np.int8),
            key=np.empty(max_lines, np.int64),
            candidate_code=np.empty(max_lines, np.int64),
            demand_threshold=np.empty(max_lines),
            habit_update=np.empty(max_lines, np.int32),
            discount=np.empty(max_lines, np.float32),
            is_from_cart=np.empty(max_lines, bool),
            is_incremental=np.empty(max_lines, bool),
            complement_odds=np.empty(category_count, np.float32),
            category_weights=np.empty(category_count, np.float32),
            topic_scratch=np.empty((2, topic_count), np.float32),
            decay_scratch=np.empty(len(parameters.hawkes.decay_hours)),
            max_actions=parameters.max_actions,
        )


@inline_kernel
def init_line(basket: BasketBuffer, line: int, category: int, key: int) -> None:
    """Initialise the basket entry at index `line` as an organic line without a discount. The caller sets the slot."""
    basket.category[line] = category
    basket.key[line] = key
    basket.position[line] = 0
    basket.discount[line] = 0
    basket.is_from_cart[line] = False
    basket.is_incremental[line] = False
