"""Multi-armed bandits with one arm per item, which learn each item's response rate. See docs/exploration.md."""

import math

import numpy as np
import pandas as pd

from footfall.core.arguments import check_scalar
from footfall.models.recommenders.base import Recommender, Request

_DAY = np.timedelta64(1, "D")
_POSTERIOR_DRAW_COUNT = 256  # Number of precomputed samples that approximate each candidate's posterior.


class UcbRecommender(Recommender):
    """Recommends to every user the items with the highest upper confidence bound (UCB) on their response rate.

    A response is a click, cart event, purchase or other action on an item in a slate. Responses are modelled as Poisson
    counts with a Gamma prior on the rate. The prior mean is proportional to the item's organic sales, which are the
    purchases that did not come from a slate. With a flat prior, the bandit would have to show every item, and a large
    catalogue has too many items for that.

    `exploration` scales the width of the bound, `prior` is the shape of the Gamma prior, and `half_life` is the number
    of days after which an event has half its weight.
    """

    retrain = "1d"
    window = 28
    incremental = True
    impressions = True
    past = 0

    def __init__(self, exploration: float = 0.5, prior: float = 1, half_life: float = 60) -> None:
        self._exploration = check_scalar("exploration", exploration, 0, 100)
        self._prior_shape = check_scalar("prior", prior, 0.01, 1_000_000)
        self._half_life = check_scalar("half_life", half_life, 0.1, 36_500)
        self._last_fit_time: pd.Timestamp | None = None

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        item_count = len(self.shop.items)
        if self._last_fit_time is None:
            self._counts = np.zeros((3, item_count))
            self._tie_breaker = 1 + 1e-9 * np.random.default_rng(self.shop.seed).random(item_count)
        else:
            events = events[events["time"] >= self._last_fit_time]
            self._counts *= 0.5 ** ((now - self._last_fit_time) / _DAY / self._half_life)
        self._last_fit_time = now
        recency = np.exp2((events["time"].to_numpy() - now.to_datetime64()) / _DAY / self._half_life)
        for totals, increments in zip(self._counts, _compute_event_counts(events), strict=True):
            totals += np.bincount(events["item"].to_numpy(int), increments * recency, item_count)

        sales, exposure, responses = self._counts
        sales_fraction = (sales + 1) / (sales.sum() + self.shop.available.sum() + 1)
        prior_mean = sales_fraction * (responses.sum() + 1) / ((exposure * sales_fraction).sum() + 1)
        self._posterior_shape = self._prior_shape + responses
        self._posterior_rate = self._prior_shape / prior_mean + exposure
        # Under its posterior, a response rate exceeds `upper_bound` with a probability of at most exp(-tail_exponent).
        tail_exponent = self._exploration * math.log(math.e + exposure.sum())
        upper_bound = (
            (self._posterior_shape + np.sqrt(2 * self._posterior_shape * tail_exponent) + tail_exponent)
            / self._posterior_rate
            * self._tie_breaker
        )
        available_items = np.flatnonzero(self.shop.available).astype(np.int32)
        self._ranked_items = available_items[np.argsort(-upper_bound[available_items])]

    def recommend(self, request: Request) -> np.ndarray:
        return request.untaken(self._ranked_items[: self.get_candidate_count(request)])


class ThompsonRecommender(UcbRecommender):
    """Thompson sampling over the `candidates` items with the highest upper confidence bounds.

    Each visit ranks the candidates by a separate sample from their posteriors.
    """

    def __init__(self, candidates: int = 200, prior: float = 1, half_life: float = 60) -> None:
        super().__init__(prior=prior, half_life=half_life)
        self._candidate_count = check_scalar("candidates", candidates, 1, 10_000, integer=True)

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        super().fit(events, now)
        self._seed = [self.shop.seed, now.value % 2**64]
        self._posterior_draws = np.empty((0, _POSTERIOR_DRAW_COUNT))

    def recommend(self, request: Request) -> np.ndarray:
        items = self._ranked_items[: max(self._candidate_count, self.get_candidate_count(request))]
        if len(self._posterior_draws) != len(items):
            self._posterior_draws = np.random.default_rng(self._seed).gamma(
                self._posterior_shape[items, None],
                1 / self._posterior_rate[items, None],
                (len(items), _POSTERIOR_DRAW_COUNT),
            )
        sampled_rates = self._posterior_draws[
            np.arange(len(items)), (request.random(len(items)) * _POSTERIOR_DRAW_COUNT).astype(int)
        ]
        return request.untaken(
            items[np.argsort(-sampled_rates, axis=1)[:, : self.get_candidate_count(request)]]
        )


def _compute_event_counts(events: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each event's contribution to its item's organic sales, exposure and response count.

    The exposure of an impression is 1 / slate position.
    """
    is_purchase, is_impression = ((events["action"] == action).to_numpy() for action in ("buy", "impression"))
    exposure, responses = np.zeros((2, len(events)))
    if not is_impression.any():
        return is_purchase, exposure, responses
    position = events["position"].to_numpy(float, na_value=np.nan)
    is_slate_action = ~is_impression & (position > 0)
    exposure[is_impression] = 1 / np.nan_to_num(position[is_impression], nan=1)
    # One response can consist of a click, a cart and a buy event, so it is counted once, on its impression.
    visit_codes = pd.factorize(events["visit"])[0].astype(np.int64)
    visit_item_keys = visit_codes << 32 | events["item"].to_numpy(int)
    responses[is_impression] = np.isin(visit_item_keys[is_impression], visit_item_keys[is_slate_action])
    return is_purchase & ~is_slate_action, exposure, responses
