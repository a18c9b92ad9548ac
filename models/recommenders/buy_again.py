"""A recommender of each shopper's most frequently purchased items."""

import numpy as np
import pandas as pd

from footfall.core.arguments import check_scalar
from footfall.core.jit.decorators import kernel
from footfall.core.top_k import insert_top_k, reset_top_k
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.recommenders.common.bestsellers import BestsellerRanking


class BuyAgainRecommender(Recommender):
    """Ranks the items in the shopper's latest `past` purchase lines by their recency-weighted purchase count.

    The weight of a line halves every `half_life` days. The weight is also divided by (number of lines in the basket) **
    `small_baskets`, and multiplied by (1 + the item's recent sales) ** `popularity`.
    """

    # The events are needed only for the bestseller ranking, which pads short slates and measures recent sales.
    window = 28
    incremental = True
    piecemeal = True

    def __init__(
        self, half_life: float = 90, past: int = 256, small_baskets: float = 0, popularity: float = 0
    ) -> None:
        self._basket_size_exponent = float(check_scalar("small_baskets", small_baskets, 0, 1))
        self._popularity_exponent = check_scalar("popularity", popularity, 0, 1)
        self._half_life = check_scalar("half_life", half_life, 0.1, 36_500)
        self.past = check_scalar("past", past, 1, 10_000, integer=True)
        self._bestsellers = BestsellerRanking()

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._bestsellers.add_events(events, now, self.shop)
        recent_sales = self._bestsellers.available_counts
        self._popularity_weights = ((1 + recent_sales) ** self._popularity_exponent).astype(np.float32)
        self._item_totals = np.zeros(len(self.shop.items))

    def recommend(self, request: Request) -> Slates:
        slates = np.empty((len(request), request.k), np.int32)
        weights = np.exp(request.past_ages * np.float32(-np.log(2) / self._half_life))
        weights *= self.shop.available[request.past_items]
        if self._popularity_exponent:
            weights *= self._popularity_weights[request.past_items]
        if self._basket_size_exponent:
            _weight_by_basket_size(request.past_ages, self._basket_size_exponent, weights)
        _rank_past_items(request.past_items, weights, self._item_totals, slates, np.empty(request.k))
        return self._bestsellers.complete_slates(slates, request)


@kernel
def _weight_by_basket_size(ages: np.ndarray, exponent: float, weights: np.ndarray) -> None:
    """Divide each line's entry in `weights` by (lines in its basket) ** `exponent`, in place.

    Consecutive lines with equal `ages` form a basket. Both arrays have shape (shoppers, lines).
    """
    for row in range(len(ages)):
        start = 0
        for stop in range(1, ages.shape[1] + 1):
            if stop == ages.shape[1] or ages[row, stop] != ages[row, start]:
                factor = (stop - start) ** -exponent
                for line in range(start, stop):
                    weights[row, line] *= factor
                start = stop


@kernel
def _rank_past_items(
    past_items: np.ndarray,
    weights: np.ndarray,
    item_totals: np.ndarray,
    slates: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill each row of `slates` with the `past_items` that have the largest sum of `weights`.

    `item_totals`, shape (items,), and `scores`, shape (k,), are scratch arrays. `item_totals` must be all zeros,
    and is all zeros again on return.
    """
    for row in range(len(past_items)):
        line_count = 0
        while line_count < past_items.shape[1] and past_items[row, line_count] >= 0:
            item_totals[past_items[row, line_count]] += weights[row, line_count]
            line_count += 1
        reset_top_k(slates[row], scores)
        for item in past_items[row, :line_count]:
            insert_top_k(slates[row], scores, item, item_totals[item])
            item_totals[item] = 0
