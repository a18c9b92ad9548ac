"""Validation of the slates, propensities and discounts that a recommender returns."""

from typing import Any

import numpy as np

from footfall.agents.state.slate_batch import SlateBatch
from footfall.core.errors import InputError
from footfall.core.jit.decorators import kernel
from footfall.models.recommenders.base import Slates

MAX_DISCOUNT = 0.95  # As a fraction of the price.


def validate_slates(recommendation: Any, slate_batch: SlateBatch, item_count: int) -> SlateBatch:
    """Validate `recommendation`, the result of `Recommender.recommend`, and return `slate_batch` filled with it.

    All positions of `slate_batch` must be empty; it is modified in place. `item_count` is the number of rows in
    `shop.items`. The kernels rely on this validation and do not check the values again.
    """
    items, propensities, discounts, fallback = (
        recommendation if isinstance(recommendation, Slates) else Slates(recommendation)
    )
    row_count, slate_size = slate_batch.slates.shape
    try:
        items = np.asarray(items)
    except ValueError:
        raise InputError("the returned slates differ in length. Pad the shorter slates with -1.") from None
    if items.ndim != 2 or len(items) != row_count or items.shape[1] > slate_size:
        raise InputError(
            f"recommend must return one slate per shopper in the request, with shape ({row_count}, {slate_size}) "
            f"or fewer columns, got {'None' if recommendation is None else items.shape}."
        )
    if fallback is not None and (np.shape(fallback) != (row_count,) or np.asarray(fallback).dtype != bool):
        raise InputError(
            f"fallback must be a boolean array with one value per slate, with shape ({row_count},)."
        )
    if items.size == 0:
        return slate_batch
    # A broadcast array (row stride 0) repeats one row, so check only that row.
    distinct_rows = slice(row_count if items.strides[0] else 1)
    check_item_rows(items[distinct_rows], item_count)
    slate_batch.slates[:, : items.shape[1]] = items
    if (duplicate_item := _find_duplicate_item(slate_batch.slates[distinct_rows])) >= 0:
        raise InputError(
            f"a slate contains item row {duplicate_item} twice. Include each item at most once, and pad with -1."
        )
    if propensities is not None:
        propensity_values = np.asarray(propensities, float)
        if (
            propensity_values.shape != items.shape
            or not ((propensity_values > 0) & (propensity_values <= 1) | (items < 0)).all()
        ):
            raise InputError(
                f"propensities must have the slates' shape {items.shape}, with values > 0 and <= 1."
            )
        slate_batch.propensities[:, : items.shape[1]] = propensity_values
    if discounts is not None:
        discount_values = np.asarray(discounts, float)
        if (
            discount_values.shape != items.shape
            or not ((discount_values >= 0) & (discount_values <= MAX_DISCOUNT) | (items < 0)).all()
        ):
            raise InputError(
                f"discounts must have the slates' shape {items.shape}, with values between 0 and {MAX_DISCOUNT}."
            )
        slate_batch = slate_batch._replace(discounts=np.zeros((row_count, slate_size), np.float32))
        slate_batch.discounts[:, : items.shape[1]] = discount_values
    return slate_batch


def check_item_rows(items: np.ndarray, item_count: int) -> None:
    """Raise `InputError` unless `items` contains only integers from -1 to `item_count - 1`."""
    if items.size and (items.dtype.kind not in "iu" or items.min() < -1 or items.max() >= item_count):
        raise InputError(
            f"slates must contain row numbers of shop.items: integers from 0 to {item_count - 1}, or -1 for "
            "an empty position. Use shop.item_rows(ids) to convert item ids to row numbers."
        )


@kernel
def _find_duplicate_item(slates: np.ndarray) -> int:
    """Return the first item that occurs twice within one of `slates`, or -1 if there is none."""
    for slate in slates:
        for position_index in range(1, len(slate)):
            for earlier_index in range(position_index):
                if slate[earlier_index] == slate[position_index] and slate[position_index] >= 0:
                    return slate[position_index]
    return -1
