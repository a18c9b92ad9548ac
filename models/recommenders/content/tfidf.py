"""A content-based recommender that matches TF-IDF vectors of item attributes against a user's profile."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.common.attribute_features import build_tfidf_matrix
from footfall.models.recommenders.common.cached_ranker import CachedRanker
from footfall.models.recommenders.common.interaction_matrix import (
    build_interaction_matrix,
    count_users_per_item,
    scale_columns,
)
from footfall.models.recommenders.common.sparse_top_k import SparseTopK


class TfidfRecommender(CachedRanker):
    """Recommends items whose attributes are similar to those of the items that the user interacted with.

    A user's profile is the weighted sum of the TF-IDF vectors of the user's items. `terms` is the number of largest
    entries that the profile retains. For each term, only the `reach` items with the highest weight are searched. An
    item's similarity to the profile is multiplied by (1 + its user count) ** `popularity`. This factor is at least 1,
    so an item without sales can still be recommended.
    """

    def __init__(
        self,
        terms: int = 200,
        popularity: float = 0.5,
        window: float = 180,
        half_life: float = 60,
        reach: int = 100,
    ) -> None:
        super().__init__(window)
        self._profile_term_count = check_scalar("terms", terms, 1, 2000, integer=True)
        self._popularity_exponent = check_scalar("popularity", popularity, 0, 2)
        self._half_life = check_scalar("half_life", half_life, 0.1, 36_500)
        self._max_items_per_term = check_scalar("reach", reach, 1, 10**9, integer=True)

    @cached_property
    def _tfidf_matrix(self) -> csr_array:
        return build_tfidf_matrix(self.shop.items.drop(columns="item"))

    def _fit_model(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        interactions = build_interaction_matrix(events, now, self.shop, self._half_life)
        item_weights = (
            self.shop.available * (1.0 + count_users_per_item(interactions)) ** self._popularity_exponent
        )
        self._items_by_user = SparseTopK.from_matrix(interactions)
        self._terms_by_item = SparseTopK.from_matrix(self._tfidf_matrix)
        self._items_by_term = SparseTopK.from_matrix(
            scale_columns(self._tfidf_matrix.T.tocsr(), item_weights), self._max_items_per_term
        )

    def rank_items(self, users: np.ndarray, k: int) -> np.ndarray:
        terms, weights = self._items_by_user.multiply_top_k(
            self._terms_by_item, users, self._profile_term_count
        )
        return self._items_by_term.sum_rows_top_k(terms, weights, k)[0]
