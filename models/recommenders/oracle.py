"""The oracle, which is the only recommender that reads the shoppers' latent state."""

import numpy as np

from footfall.core.errors import InputError
from footfall.models.recommenders.base import Recommender, Request


class OracleRecommender(Recommender):
    """Recommends the items with the highest appeal, which is the simulated shopper's true preference for an item.

    This maximises the `utility` metric, but not revenue.
    """

    retrain = "never"
    window = 0
    past = 0

    def recommend(self, request: Request) -> np.ndarray:
        if request._rank_by_appeal is None:
            raise InputError(
                "appeal is available only to the built-in oracle, and only in a simulated market."
            )
        return request._rank_by_appeal(request.k)
