"""`ResponsePart`, the plug-in interface for a custom component of appeal, and the validation of its scores."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from footfall.agents.state.shopper_table import ShopperTable
from footfall.agents.state.slate_batch import SlateBatch
from footfall.core.errors import InputError, wrap_plugin_error
from footfall.models.recommenders.base import Shop
from footfall.models.timing.clock import to_datetime64


class ResponsePart(ABC):
    """The base class for a custom component of appeal.

    The scenario's `params` are passed to the subclass's constructor. `self.shop` is set after construction.
    """

    shop: Shop

    @abstractmethod
    def score(self, users: np.ndarray, slates: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the appeal of each shown item, from 0 to 1, as an array with the shape (n, k) of `slates`.

        `users` has shape (n,) and contains rows of `shop.users`. `slates` contains rows of `shop.items`, with -1
        for an empty position, whose score is ignored. `times` has shape (n,) and contains local times. The visits
        are not in chronological order, so each score must depend only on the inputs of the same visit.
        """


def add_custom_scores(
    response_part: ResponsePart, shopper_table: ShopperTable, slate_batch: SlateBatch
) -> SlateBatch:
    """Return `slate_batch` with the scores from `response_part`. Empty slates are not scored and get 0."""
    has_items = (slate_batch.slates >= 0).any(axis=1)
    if not has_items.any():
        return slate_batch
    rows = slate_batch.rows[has_items]
    custom_scores = np.zeros(slate_batch.slates.shape, np.float32)
    users = shopper_table.state.user[rows].astype(int)
    times = to_datetime64(shopper_table.state.next_visit_time[rows])
    try:
        custom_scores[has_items] = _validate_scores(
            response_part.score(users, slate_batch.slates[has_items], times.copy()),
            slate_batch.slates[has_items],
        )
    except (Exception, SystemExit) as error:
        raise wrap_plugin_error(
            f"The response part {type(response_part).__name__} on {times[0].item():%Y-%m-%d}", error
        ) from error
    return slate_batch._replace(custom_scores=custom_scores)


def _validate_scores(raw_scores: Any, slates: np.ndarray) -> np.ndarray:
    """Return `raw_scores` as a float array with 0 at empty positions. Raise `InputError` for invalid scores."""
    try:
        scores = np.asarray(raw_scores, float)
    except (TypeError, ValueError):
        raise InputError(f"score must return an array of numbers of shape {slates.shape}.") from None
    if scores.shape != slates.shape:
        raise InputError(
            f"score must return one number per slate position, with shape {slates.shape}, "
            f"got {'None' if raw_scores is None else scores.shape}."
        )
    scores = np.where(slates >= 0, scores, 0)
    if (is_invalid := ~((scores >= 0) & (scores <= 1))).any():
        raise InputError(
            f"scores must be between 0 and 1, got {scores[is_invalid][0]:g} for item row {slates[is_invalid][0]}. "
            "Scale or clip the scores, and replace missing values."
        )
    return scores
