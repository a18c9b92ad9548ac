"""Baseline recommenders that need no training: no slate at all, and a uniformly random slate."""

import numpy as np
import pandas as pd

from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.recommenders.common.sampling import sample_without_replacement


class NoRecommender(Recommender):
    """Shows no slate, so that shoppers behave as in the original log."""

    retrain = "never"
    window = 0
    past = 0

    def recommend(self, request: Request) -> np.ndarray:
        return np.empty((len(request), 0), np.int32)


class RandomRecommender(Recommender):
    """Samples each slate uniformly, without replacement, from the available items."""

    retrain = "1d"
    window = 0
    past = 0

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._available_items = np.flatnonzero(self.shop.available).astype(np.int32)
        self._permutation = np.arange(len(self._available_items), dtype=np.int32)

    def recommend(self, request: Request) -> Slates:
        uniforms = request.random(min(request.k, len(self._available_items)))
        indices = np.empty(uniforms.shape, np.int32)
        sample_without_replacement(self._permutation, uniforms, indices)
        return Slates(
            self._available_items[indices], np.full(indices.shape, 1 / max(len(self._available_items), 1))
        )

    def chances(self, request: Request, items: np.ndarray) -> np.ndarray:
        """Return the probability of showing each of `items`, shape (n, k), in its slate position."""
        return (
            np.isin(items, self._available_items)
            * (np.arange(items.shape[1]) < len(self._available_items))
            / max(len(self._available_items), 1)
        )
