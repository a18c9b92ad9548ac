"""`SlateBatch`, the slates that the visit kernel shows to a batch of shoppers."""

from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel


class SlateBatch(NamedTuple):
    """The shoppers whose visits are due, and the slate that each of them is shown."""

    rows: np.ndarray  # (rows,) Row indices of the shopper table.
    slates: np.ndarray  # (rows, slate size) Rows of `shop.items`, with -1 for an empty position.
    propensities: np.ndarray  # (rows, slate size) NaN where the recommender reported no propensity.
    # (rows, slate size) Coupon discounts as fractions of the price; (rows, 0) if unused.
    discounts: np.ndarray
    custom_scores: np.ndarray  # (rows, slate size) The custom component of appeal; (rows, 0) if unused.
    attention: float = 1.0  # The multiplier of the probability that a shopper examines each slate position.

    @classmethod
    def empty(cls, rows: np.ndarray, slate_size: int) -> "SlateBatch":
        """Return a batch for `rows` in which all slate positions are empty."""
        shape = (len(rows), slate_size)
        no_columns = np.empty((len(rows), 0), np.float32)
        return cls(
            rows, np.full(shape, -1, np.int32), np.full(shape, np.nan, np.float32), no_columns, no_columns
        )

    def merge_rows(self, selection: np.ndarray, sub_batch: "SlateBatch") -> "SlateBatch":
        """Return this batch with the entries at `selection` overwritten by `sub_batch`.

        The arrays of this batch are modified in place. `discounts` and `custom_scores` are allocated if only
        `sub_batch` has them.
        """
        merged_arrays = []
        for target, source in zip(self[1:-1], sub_batch[1:-1], strict=True):
            merged_arrays.append(
                np.zeros(self.slates.shape, np.float32) if source.size and not target.size else target
            )
            if source.size:
                merged_arrays[-1][selection] = source
        return SlateBatch._make([self.rows, *merged_arrays, self.attention])


@inline_kernel
def get_discount(slate_batch: SlateBatch, batch_index: int, position_index: int) -> float:
    """Return the coupon discount of one slate position, or 0 if the batch has no discounts."""
    discounts = slate_batch.discounts
    return discounts[batch_index, position_index] if discounts.shape[1] > 0 else 0.0


@inline_kernel
def get_custom_score(slate_batch: SlateBatch, batch_index: int, position_index: int) -> float:
    """Return the custom component of appeal of one slate position, or 0 if the batch has no custom scores."""
    custom_scores = slate_batch.custom_scores
    return custom_scores[batch_index, position_index] if custom_scores.shape[1] > 0 else 0.0
