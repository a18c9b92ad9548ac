"""Matrix factorisation for implicit feedback (Hu, Koren and Volinsky, 2008), trained with the `implicit` library."""

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.common.cached_ranker import CachedRanker
from footfall.models.recommenders.common.inner_product_search import InnerProductIndex
from footfall.models.recommenders.common.interaction_matrix import count_users_per_item


class AlsRecommender(CachedRanker):
    """Uses alternating least squares (ALS) to factorise the matrix of purchase counts multiplied by `alpha`.

    If all users are new since the previous fit, or this is the first fit, training runs `iterations` iterations.
    Otherwise it runs `refresh` iterations, starting from the current factors. Items with fewer than `min_buyers` buyers
    are excluded.
    """

    def __init__(
        self,
        factors: int = 32,
        window: float = 90,
        alpha: float = 2,
        regularization: float = 10,
        iterations: int = 15,
        refresh: int = 1,
        min_buyers: int = 5,
    ) -> None:
        super().__init__(window)
        self._factor_count = check_scalar("factors", factors, 1, 512, integer=True)
        self._alpha = check_scalar("alpha", alpha, 0.001, 10_000)
        self._regularization = check_scalar("regularization", regularization, 1e-6, 1e6)
        self._initial_iterations = check_scalar("iterations", iterations, 1, 1000, integer=True)
        self._refresh_iterations = check_scalar("refresh", refresh, 1, 1000, integer=True)
        self._min_buyers = check_scalar("min_buyers", min_buyers, 1, 10**9, integer=True)
        self._user_factors = self._item_factors = np.empty((0, factors), np.float32)

    def _fit_model(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        user_count = len(self.shop.users)
        item_count = len(self.shop.items)
        if not len(self._item_factors):
            # A longer simulation has more users and items. Each matrix has a separate generator, so that these extra
            # rows do not change the initial values of the other rows.
            rngs = np.random.default_rng(self.shop.seed).spawn(2)
            self._item_factors, self._user_factors = (
                rng.random((row_count, self._factor_count), np.float32) * np.float32(0.01)
                for rng, row_count in zip(rngs, (item_count, user_count), strict=True)
            )

        confidence = _count_purchases(events, user_count, item_count) * np.float32(self._alpha)
        # Items with few buyers are rarely recommended, but would account for most of the training time.
        active_items = np.flatnonzero(count_users_per_item(confidence) >= self._min_buyers)
        if len(active_items):
            all_users_are_new = self._update_known_users(confidence) == 1
            model = AlternatingLeastSquares(
                self._factor_count,
                self._regularization,
                iterations=self._initial_iterations if all_users_are_new else self._refresh_iterations,
                num_threads=self.shop.threads,
            )
            model.user_factors = self._user_factors
            model.item_factors = self._item_factors[active_items]
            model.fit(confidence[:, active_items], show_progress=False)
            self._user_factors = model.user_factors
            self._item_factors[active_items] = model.item_factors
        self._item_index = InnerProductIndex.from_factors(
            active_items, self._item_factors[active_items], self.shop.available
        )

    def rank_items(self, users: np.ndarray, k: int) -> np.ndarray:
        return self._item_index.search_top_k(self._user_factors[users], k)


def _count_purchases(events: pd.DataFrame, user_count: int, item_count: int) -> csr_matrix:
    """Return the number of purchased lines, with shape (`user_count`, `item_count`)."""
    # The CSR arrays are built here because NumPy sorts the user-item pairs several times as fast as SciPy.
    pairs = events["user"].to_numpy(np.int64) * item_count + events["item"].to_numpy()
    pairs, counts = np.unique(pairs[(events["action"] == "buy").to_numpy()], return_counts=True)
    offsets = np.searchsorted(pairs, item_count * np.arange(user_count + 1))
    return csr_matrix((counts.astype(np.float32), pairs % item_count, offsets), (user_count, item_count))
