"""A non-personalised recommender of the bestselling items."""

import numpy as np
import pandas as pd

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.base import Recommender, Request
from footfall.models.recommenders.common.bestsellers import BestsellerRanking


class PopularityRecommender(Recommender):
    """Recommends the same bestsellers to all users. The weight of a purchase halves every `half_life` days."""

    retrain = "1d"
    incremental = True
    piecemeal = True
    past = 0

    def __init__(self, half_life: float = 14) -> None:
        self._bestsellers = BestsellerRanking(check_scalar("half_life", half_life, 0.1, 36_500))
        self.window = 2 * half_life

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._bestsellers.add_events(events, now, self.shop)

    def recommend(self, request: Request) -> np.ndarray:
        return request.untaken(self._bestsellers.get_top_k(self.get_candidate_count(request)))
