"""User-based k-nearest-neighbour collaborative filtering."""

import numpy as np
import pandas as pd

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.common.cached_ranker import CachedRanker
from footfall.models.recommenders.common.interaction_matrix import (
    build_interaction_matrix,
    compute_idf,
    normalize_rows,
    scale_columns,
)
from footfall.models.recommenders.common.sparse_top_k import SparseTopK


class UserKnn(CachedRanker):
    """Ranks items by a weighted sum of the interactions of the user and of the `neighbours` most similar users.

    The parameter `own` is the weight of the user's interactions, and the neighbours' weights sum to 1 - `own`.
    Similarity is the cosine of two users' IDF-weighted interaction vectors. The neighbour search considers at most
    `reach` users per item, namely the users with the highest weight for that item. The time per slate therefore does
    not grow with the number of users.
    """

    def __init__(
        self,
        neighbours: int = 50,
        own: float = 0.5,
        window: float = 180,
        half_life: float = 60,
        reach: int = 200,
    ) -> None:
        super().__init__(window)
        self._neighbour_count = check_scalar("neighbours", neighbours, 1, 2000, integer=True)
        self._self_weight = check_scalar("own", own, 0, 1)
        self._half_life = check_scalar("half_life", half_life, 0.1, 36_500)
        self._max_users_per_item = check_scalar("reach", reach, 1, 10**9, integer=True)

    def _fit_model(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        interactions = build_interaction_matrix(events, now, self.shop, self._half_life)
        user_vectors = normalize_rows(scale_columns(interactions, compute_idf(interactions)))
        self._user_vectors = SparseTopK.from_matrix(user_vectors)
        self._users_by_item = SparseTopK.from_matrix(user_vectors.T, self._max_users_per_item)
        self._item_scores = SparseTopK.from_matrix(
            scale_columns(normalize_rows(interactions), self.shop.available)
        )

    def rank_items(self, users: np.ndarray, k: int) -> np.ndarray:
        # One extra neighbour is requested because the result usually includes the query user.
        neighbours, weights = self._user_vectors.multiply_top_k(
            self._users_by_item, users, self._neighbour_count + 1
        )
        is_other_user = neighbours != users[:, None]
        weights *= is_other_user & (is_other_user.cumsum(axis=1) <= self._neighbour_count)
        weights *= (1 - self._self_weight) / weights.sum(axis=1, keepdims=True).clip(min=1e-30)
        self_weights = np.full(len(users), self._self_weight)
        rankings, _ = self._item_scores.sum_rows_top_k(
            np.column_stack([users, neighbours]), np.column_stack([self_weights, weights]), k
        )
        return rankings
