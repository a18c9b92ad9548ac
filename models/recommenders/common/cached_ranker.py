"""The base class of recommenders whose ranking for a user changes only when the model is refitted."""

from abc import abstractmethod

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.recommenders.common.bestsellers import BestsellerRanking


class CachedRanker(Recommender):
    """Computes a user's ranking at the user's first visit after a fit, and pads short rankings with bestsellers."""

    past = 0

    def __init__(self, window: float) -> None:
        self.window = check_scalar("window", window, 1, 36_500)
        self._bestsellers = BestsellerRanking()
        self._previous_users = np.empty(0, int)

    @abstractmethod
    def _fit_model(self, events: pd.DataFrame, now: pd.Timestamp) -> None: ...

    @abstractmethod
    def rank_items(self, users: np.ndarray, k: int) -> np.ndarray:
        """Return the top `k` item rows for each of `users`, as int32 of shape (n, k), padded with -1.

        A user's ranking must not depend on the other users in the batch.
        """

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._bestsellers.add_events(events, now, self.shop)
        self._fit_model(events, now)
        self._rankings = np.empty((0, 0), np.int32)

    def get_cached_ranking(self, users: np.ndarray, k: int) -> np.ndarray:
        """Return `rank_items(users, k)`, and cache each user's ranking until the next fit or a change of `k`."""
        if self._rankings.shape[1] != k:
            self._rankings = np.empty((len(self.shop.users), k), np.int32)
            self._is_cached = np.zeros(len(self.shop.users), bool)
        if len(uncached_users := users[~self._is_cached[users]]):
            self._rankings[uncached_users] = self.rank_items(uncached_users, k)
            self._is_cached[uncached_users] = True
        return self._rankings[users]

    def recommend(self, request: Request) -> Slates:
        return self._bestsellers.complete_slates(
            self.get_cached_ranking(request.users, self.get_candidate_count(request)), request
        )

    def _update_known_users(self, interactions: csr_array) -> float:
        """Record which users have entries in `interactions`, shape (users, items).

        Return the fraction of the entries that belong to users who had none in the previous call.
        """
        entry_counts = np.diff(interactions.indptr)
        previous_user_entry_count = entry_counts[self._previous_users].sum()
        self._previous_users = np.flatnonzero(entry_counts)
        return 1 - previous_user_entry_count / interactions.nnz

    def _compute_iteration_count(
        self, interactions: csr_array, initial_count: int, refresh_count: int
    ) -> int:
        """Return the number of training iterations, and record the users in `interactions`.

        The result is interpolated linearly by the fraction of interactions that belong to new users. It is
        `refresh_count` if no user is new, and `initial_count` if all users are new. All users are new in the first fit,
        and in the first fit after pretraining on other users.
        """
        return round(refresh_count + (initial_count - refresh_count) * self._update_known_users(interactions))
