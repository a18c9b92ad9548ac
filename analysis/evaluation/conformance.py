"""Conformance checks that run a recommender on the edge cases of a study and report the likely cause of a failure."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from footfall.agents.serving.postprocessing import unwrap_recommender
from footfall.agents.serving.slate_validation import validate_slates
from footfall.agents.state.slate_batch import SlateBatch
from footfall.analysis.evaluation.recommender_factory import RecommenderFactory
from footfall.analysis.evaluation.temporal_split import TrainingLog
from footfall.core.errors import InputError, wrap_plugin_error
from footfall.models.recommenders.base import Recommender, Request, Shop
from footfall.models.recommenders.oracle import OracleRecommender

_USER_COUNT = 40
COLD_START_USER_COUNT = 3  # This many users at the end of the user table have no events.
_ITEM_COUNT = 40
_NEW_ITEM_COUNT = 4  # This many items at the end of the catalogue have no events.
_SLATE_SIZE = 10
# If a world's catalogue is used, events are generated for at most this many items.
_MAX_ITEMS_WITH_EVENTS = 300
_FIT_TIME = pd.Timestamp("2024-06-03")
_REFIT_TIME = _FIT_TIME + pd.Timedelta(days=7)


class _ConformanceError(InputError):
    """Raised when slates are well-formed but violate the requirement of a check."""


class ConformanceSuite:
    """Checks the recommenders from `factory`, using a small synthetic shop whose users form two taste clusters.

    If `items` is not None, it replaces the synthetic catalogue. Pass a world's catalogue to check a recommender that
    depends on the item ids of that world.
    """

    def __init__(self, factory: RecommenderFactory, items: pd.DataFrame | None = None) -> None:
        self._create_recommender = factory.create_recommender
        rng = np.random.default_rng(0)
        if items is None:
            category = pd.Categorical(np.array(["FOOD", "TOYS"])[np.arange(_ITEM_COUNT) * 2 // _ITEM_COUNT])
            items = pd.DataFrame({"item": 1000 + np.arange(_ITEM_COUNT), "category": category})
            items["price"] = 1.0 + np.arange(_ITEM_COUNT) % 5
        users = pd.DataFrame({"user": [f"user-{i}" for i in range(_USER_COUNT)]})
        self._items = items
        self._users = users.assign(age=rng.choice(["young", "old"], _USER_COUNT))
        self._active_users = np.arange(_USER_COUNT - COLD_START_USER_COUNT)
        self._new_item_rows = np.arange(len(items) - min(_NEW_ITEM_COUNT, len(items) // 2), len(items))
        self._events = _generate_events(
            rng, items["price"].to_numpy()[: self._new_item_rows[0]], factory.required_history_days
        )

    def run(self) -> pd.DataFrame:
        """Run the checks, and return a table with the columns `check`, `passed` and `problem`.

        If the first check ("ordinary use") fails, the remaining checks are skipped.
        """
        results = []
        for name, (run_check, hint) in self._get_checks().items():
            try:
                with threadpool_limits(1):
                    run_check()
                results.append((name, True, ""))
            except (Exception, SystemExit) as error:
                message = str(
                    error
                    if isinstance(error, _ConformanceError)
                    else wrap_plugin_error("The recommender", error)
                ).removeprefix("The recommender: ")
                results.append((name, False, f"{message.rstrip('.')}. {hint}".strip()))
                if len(results) == 1:
                    break
        return pd.DataFrame(results, columns=["check", "passed", "problem"])

    def _get_checks(self) -> dict[str, tuple[Callable[[], None], str]]:
        """Return a mapping from each check's name to its function and the hint to show if the check fails."""
        return {
            "ordinary use": (self._check_basic_use, ""),
            "unknown users": (
                self._check_unknown_users,
                "Some shoppers have no events yet. Allocate per-user arrays with len(self.shop.users) rows, and "
                "fall back to bestsellers for these shoppers.",
            ),
            "new items": (
                self._check_new_items,
                "Items without events can become available and appear in past_items. Allocate per-item arrays with "
                "len(self.shop.items) rows.",
            ),
            "empty history": (
                self._check_empty_history,
                "`fit` may receive no events. In that case, return slates filled with -1.",
            ),
            "duplicates": (
                self._check_duplicates,
                "An item can occur many times in the events and in past_items. Aggregate or drop the duplicates "
                "before ranking.",
            ),
            "unavailable items": (
                self._check_unavailable_items,
                "Unavailable items leave slate positions empty. Rank only the rows where self.shop.available is True.",
            ),
            "batch size": (
                self._check_batch_size,
                "Compute each slate from its own row of the request only, draw random numbers from request.random, "
                "break ties by item, and return at most request.k items per slate.",
            ),
            "repeatability": (
                self._check_repeatability,
                "Seed training with self.shop.seed, draw random numbers from request.random, and do not modify state "
                "in `recommend`; or set repeatable = False.",
            ),
        }

    def _fit_recommender(
        self, events: pd.DataFrame, unavailable_items: np.ndarray | None = None
    ) -> tuple[Recommender, TrainingLog]:
        """Fit a new recommender on `events`. `unavailable_items` defaults to the rows of the items without events."""
        available = np.ones(len(self._items), bool)
        available[self._new_item_rows if unavailable_items is None else unavailable_items] = False
        recommender = self._create_recommender()
        training_log = TrainingLog(events, _FIT_TIME, (_USER_COUNT, len(self._items)))
        recommender.shop = Shop(self._items.copy(), self._users.copy(), seed=1, available=available)
        training_log.fit_recommender(recommender)
        return recommender, training_log

    def _request_slates(
        self, recommender: Recommender, training_log: TrainingLog, users: np.ndarray, k: int = _SLATE_SIZE
    ) -> np.ndarray:
        """Request slates for `users`, validate them, and return their item rows."""
        request = training_log.build_request(recommender, users, k)
        if isinstance(unwrap_recommender(recommender), OracleRecommender):
            request = replace(
                request, _rank_by_appeal=partial(_rank_available_items, recommender.shop, request)
            )
        return validate_slates(
            recommender.recommend(request), SlateBatch.empty(users, k), len(self._items)
        ).slates

    def _check_basic_use(self) -> None:
        self._reference_fit = self._fit_recommender(self._events)
        self._reference_slates = self._request_slates(*self._reference_fit, self._active_users)

    def _check_unknown_users(self) -> None:
        self._request_slates(
            *self._reference_fit, np.arange(_USER_COUNT - 2 * COLD_START_USER_COUNT, _USER_COUNT)
        )

    def _check_new_items(self) -> None:
        recommender, _ = self._fit_recommender(self._events)
        recommender.shop.available[:] = True
        purchases = self._events[self._events["action"] == "buy"].tail(20)
        purchases = purchases.assign(
            item=np.resize(self._new_item_rows, len(purchases)),
            time=_FIT_TIME,
            visit=purchases["visit"] + 10**6,
        )
        refit_log = TrainingLog(
            pd.concat([self._events, purchases]), _REFIT_TIME, (_USER_COUNT, len(self._items))
        )
        self._request_slates(recommender, refit_log, self._active_users)
        refit_log.fit_recommender(recommender, last_fit_time=_FIT_TIME)
        self._request_slates(recommender, refit_log, self._active_users)

    def _check_empty_history(self) -> None:
        recommender, empty_log = self._fit_recommender(self._events[:0])
        self._request_slates(recommender, empty_log, self._active_users)
        refit_log = TrainingLog(
            self._events.assign(time=self._events["time"] + (_REFIT_TIME - _FIT_TIME)),
            _REFIT_TIME,
            empty_log.shape,
        )
        refit_log.fit_recommender(recommender, last_fit_time=_FIT_TIME)
        self._request_slates(recommender, refit_log, self._active_users)

    def _check_duplicates(self) -> None:
        events = self._events.assign(item=self._events["item"] % min(3, self._new_item_rows[0]))
        self._request_slates(*self._fit_recommender(pd.concat([events, events])), self._active_users)

    def _check_unavailable_items(self) -> None:
        impression_counts = pd.Series(self._reference_slates[self._reference_slates >= 0]).value_counts()
        unavailable_items = np.union1d(impression_counts.index.to_numpy()[:3], self._new_item_rows)
        slates = self._request_slates(
            *self._fit_recommender(self._events, unavailable_items), self._active_users
        )
        if len(invalid_items := np.intersect1d(slates, unavailable_items)):
            raise _ConformanceError(
                f"A slate contains item row {invalid_items[0]}, which was unavailable when the recommender was fitted"
            )

    def _check_batch_size(self) -> None:
        recommender, training_log = self._reference_fit
        for k in (1, 100):
            self._request_slates(recommender, training_log, self._active_users[:2], k)
        single_user_slates = np.concatenate(
            [self._request_slates(recommender, training_log, user) for user in self._active_users[:12, None]]
        )
        reverse_order_slates = self._request_slates(recommender, training_log, self._active_users[::-1])[::-1]
        batch_slates = self._request_slates(recommender, training_log, self._active_users)
        # Slates that differ between identical requests are reported by the repeatability check instead.
        is_deterministic = recommender.repeatable and (batch_slates == self._reference_slates).all()
        if is_deterministic and (
            (single_user_slates != batch_slates[:12]).any() or (reverse_order_slates != batch_slates).any()
        ):
            raise _ConformanceError("A shopper's slate depends on the other shoppers in the request")

    def _check_repeatability(self) -> None:
        if not self._reference_fit[0].repeatable:
            return
        if (self._request_slates(*self._reference_fit, self._active_users) != self._reference_slates).any():
            raise _ConformanceError("Two identical requests give different slates")
        if (
            self._request_slates(*self._fit_recommender(self._events), self._active_users)
            != self._reference_slates
        ).any():
            raise _ConformanceError("Two instances that were fitted on the same events give different slates")


def _generate_events(rng: np.random.Generator, prices: np.ndarray, history_days: float) -> pd.DataFrame:
    """Generate click, collect, cart and buy events in the `max(history_days, 100)` days before `_FIT_TIME`.

    `prices` has one element per item. Users with even indices interact with one half of the items, and users with odd
    indices with the other half. Half of the item views are followed by a purchase.
    """
    visit_count = 500
    item_count = min(len(prices), _MAX_ITEMS_WITH_EVENTS)
    age_seconds = np.ceil(rng.random(visit_count) ** 2 * 86_400 * max(history_days, 100))
    times = _FIT_TIME - pd.to_timedelta(age_seconds, "s")
    visit = np.repeat(np.arange(visit_count), 3)
    user = visit % (_USER_COUNT - COLD_START_USER_COUNT)
    item = (2 * (item_count / 2 * rng.random(len(visit)) ** 2).astype(int) + user % 2) % item_count
    item = rng.permutation(len(prices))[item]
    views = pd.DataFrame({"time": times[visit], "user": user, "visit": visit, "item": item})
    views = views.drop_duplicates().assign(quantity=0, spend=np.nan)
    purchases = views.sample(frac=0.5, random_state=0).assign(action="buy", quantity=1)
    views["action"] = rng.choice(["click", "collect", "cart"], len(views), p=[0.6, 0.1, 0.3])
    return pd.concat([views, purchases.assign(spend=prices[purchases["item"]])], ignore_index=True)


def _rank_available_items(shop: Shop, request: Request, k: int) -> np.ndarray:
    """Return the first `k` available items for every user, as a stub for the oracle's ranking by appeal."""
    return np.tile(np.flatnonzero(shop.available)[:k], (len(request), 1))
