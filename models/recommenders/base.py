"""The recommender interface.

A recommender returns a slate, which is a ranked list of items, for each visit of a shopper. Users and items are
identified by their row indices in `shop.users` and `shop.items`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from footfall.core.rng import RandomStream, draw_uniform_array

# Additional candidates to rank if `Shop.once` is true, because items that a shopper has already bought are removed.
_EXTRA_CANDIDATE_COUNT = 500


@dataclass(frozen=True)
class Shop:
    """The catalogue, the users and the settings that a recommender can read in addition to the events.

    The tables have a row for every item and every user of the run, including those that are added later.
    """

    items: pd.DataFrame  # Columns: item (the shop's item id), category, price and attributes.
    users: pd.DataFrame  # Columns: user (the user id) and the declared attributes.
    seed: int  # Seed for training; equal in all arms of a replicate.
    # (items,) True if the item can be bought now. The simulation updates the mask in place.
    available: np.ndarray
    once: bool = False  # True if a user never buys the same item twice.
    threads: int = 1  # Number of threads that `fit` may use. The fitted model must not depend on this number.

    def copy(self) -> "Shop":
        """Return a shop with copies of `items` and `users`, for code that might modify the tables in place."""
        return replace(self, items=self.items.copy(), users=self.users.copy())

    def item_rows(self, ids: Iterable[Any]) -> np.ndarray:
        """Return the row index of each item id in `ids`. An unknown id gives -1 (an empty slate position)."""
        return pd.Index(self.items["item"]).get_indexer(pd.Index(ids))


@dataclass(frozen=True)
class Request:
    """A batch of n shoppers who each need a slate. Each shopper appears once, and the rows are not sorted by time."""

    users: np.ndarray  # (n,) row indices in `shop.users`
    times: np.ndarray  # (n,) local time of each visit, as datetime64
    k: int  # number of items per slate
    # (n, Recommender.past) each shopper's latest purchases, newest first, padded with -1
    past_items: np.ndarray
    past_ages: np.ndarray  # (n, Recommender.past) age of each purchase in days; infinite where the item is -1
    _rng_keys: np.ndarray = field(repr=False)
    _filter_unconsumed: Callable[[np.ndarray], np.ndarray] | None = field(default=None, repr=False)
    # Only the `oracle` recommender receives this callback.
    _rank_by_appeal: Callable[[int], np.ndarray] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.users)

    def random(self, count: int) -> np.ndarray:
        """Return uniform random numbers of shape (n, `count`). A visit's numbers do not depend on the batching."""
        return draw_uniform_array(self._rng_keys, RandomStream.RECOMMENDER, count)

    def untaken(self, candidates: Any) -> np.ndarray:
        """Return the first `k` of `candidates` that each shopper can still buy.

        `candidates` contains ranked item rows, with shape (m,) for one common list or (n, m) for one list per shopper.
        If `shop.once` is true, the items that a shopper has already bought are excluded.
        """
        candidates = np.asarray(candidates)
        if self._filter_unconsumed is not None:
            return self._filter_unconsumed(candidates)
        return np.broadcast_to(candidates, (len(self), candidates.shape[-1]))[:, : self.k]


class Slates(NamedTuple):
    """A batch of slates with optional propensities, discounts and fallback flags."""

    items: np.ndarray  # (n, k) item rows
    propensities: np.ndarray | None = None  # (n, k) probability of showing each item in its slate position
    discounts: np.ndarray | None = None  # (n, k) fraction of the price that is deducted in this visit
    fallback: np.ndarray | None = None  # (n,) True if the model had no result and a fallback list is shown


class Recommender(ABC):
    """Base class of all recommenders.

    A scenario's `params` are passed to the constructor. `self.shop` is set after the constructor returns.
    """

    retrain: str = "7d"  # Interval between calls of `fit`, unless the scenario overrides it.
    window: float = 90  # `fit` receives all users' events of the last `window` days.
    # If true, each `fit` after the first receives only the events since the previous one.
    incremental: bool = False
    # If `piecemeal` and `incremental` are both true, `fit` may receive the events in chunks, to save memory.
    piecemeal: bool = False
    impressions: bool = False  # If true, `fit` also receives a row for each item shown.
    past: int = 100  # Number of each shopper's latest purchases that a request contains.
    needs_days: float = 0  # Days of history required before the first slate; a shorter warm-up is rejected.
    repeatable: bool = True  # If true, the same events and request always give the same slate.

    shop: Shop

    def get_candidate_count(self, request: Request) -> int:
        """Return the number of candidates to rank so that `request.untaken` is likely to fill the slate."""
        return request.k + _EXTRA_CANDIDATE_COUNT * self.shop.once

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:  # noqa: B027  (overriding is optional)
        """Train on `events`, which precede `now` and are sorted by time.

        This method is called at the start of a run, and then at the `retrain` interval.
        """

    @abstractmethod
    def recommend(self, request: Request) -> np.ndarray | Slates:
        """Return item rows of shape (n, at most k), best first and distinct within each slate.

        An item of -1 leaves its slate position empty. Do not update the model in this method. Visits are not processed
        in time order, so an update could leak information from a later visit into an earlier one.
        """
