"""Bayesian personalised ranking (Rendle, Freudenthaler, Gantner and Schmidt-Thieme, 2009), trained with `implicit`."""

import numpy as np
import pandas as pd
from implicit.cpu.bpr import BayesianPersonalizedRanking
from implicit.recommender_base import ModelFitError
from scipy.sparse import csr_matrix

from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError
from footfall.models.recommenders.common.cached_ranker import CachedRanker
from footfall.models.recommenders.common.inner_product_search import InnerProductIndex
from footfall.models.recommenders.common.interaction_matrix import (
    build_interaction_matrix,
    count_users_per_item,
)


class BprRecommender(CachedRanker):
    """Matrix factorisation with a pairwise ranking loss.

    Both factor matrices have an extra last column. It contains the bias for items, and the constant 1 for users.

    The first fit runs `iterations` iterations. A later fit runs between `refresh` and `iterations` iterations,
    depending on the fraction of interactions that come from new users. Items with fewer than `min_buyers` users are
    excluded. `popularity` times the logarithm of an item's user count is added to the item's score.
    """

    def __init__(
        self,
        factors: int = 32,
        window: float = 90,
        learning_rate: float = 0.05,
        regularization: float = 0.03,
        iterations: int = 30,
        refresh: int = 2,
        min_buyers: int = 5,
        popularity: float = 1.5,
    ) -> None:
        super().__init__(window)
        self._factor_count = check_scalar("factors", factors, 1, 512, integer=True)
        self._learning_rate = check_scalar("learning_rate", learning_rate, 1e-6, 1)
        self._regularization = check_scalar("regularization", regularization, 0, 1)
        self._initial_iterations = check_scalar("iterations", iterations, 1, 10_000, integer=True)
        self._refresh_iterations = check_scalar("refresh", refresh, 1, 10_000, integer=True)
        self._min_buyers = check_scalar("min_buyers", min_buyers, 1, 10**9, integer=True)
        self._popularity_weight = check_scalar("popularity", popularity, 0, 10)
        self._user_factors = self._item_factors = np.empty((0, factors + 1), np.float32)

    def _fit_model(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        interactions = build_interaction_matrix(events, now, self.shop)
        if not len(self._item_factors):
            # A longer simulation has more users and items. Each matrix has a separate generator, so that these extra
            # rows do not change the initial values of the other rows.
            self._rng, *factor_rngs = np.random.default_rng(self.shop.seed).spawn(3)
            self._user_factors, self._item_factors = (
                (rng.random((row_count, self._factor_count + 1), np.float32) - 0.5) / self._factor_count
                for rng, row_count in zip(factor_rngs, interactions.shape, strict=True)
            )
            self._user_factors[:, -1] = 1
        active_items = np.flatnonzero(count_users_per_item(interactions) >= self._min_buyers)
        interactions = interactions[:, active_items]
        item_factors = self._item_factors[active_items]
        if interactions.nnz:
            self._train_factors(csr_matrix(interactions), item_factors)
            self._item_factors[active_items] = item_factors
            # `implicit` samples negative items by popularity, which removes popularity from the scores. Add it back.
            item_factors[:, -1] += self._popularity_weight * np.log(
                count_users_per_item(interactions) / self._min_buyers
            )
        self._has_interactions = np.diff(interactions.indptr) > 0
        self._item_index = InnerProductIndex.from_factors(active_items, item_factors, self.shop.available)

    def _train_factors(self, interactions: csr_matrix, item_factors: np.ndarray) -> None:
        """Train the model, updating the user factors and `item_factors` in place.

        `item_factors` has one row per column of `interactions`.
        """
        model = BayesianPersonalizedRanking(
            self._factor_count,
            self._learning_rate,
            self._regularization,
            iterations=self._compute_iteration_count(
                interactions, self._initial_iterations, self._refresh_iterations
            ),
            num_threads=1,  # With more threads, data races would make the result non-deterministic.
            random_state=int(self._rng.integers(2**31)),
        )
        model.user_factors = self._user_factors
        model.item_factors = item_factors
        try:
            model.fit(interactions, show_progress=False)
        except ModelFitError:
            raise InputError("training diverged. Lower the learning rate.") from None

    def rank_items(self, users: np.ndarray, k: int) -> np.ndarray:
        return self._item_index.search_top_k(
            self._user_factors[users] * self._has_interactions[users, None], k
        )
