"""A temporal train-test split: a recommender is fitted on the events before a cutoff and predicts later purchases."""

from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from footfall.agents.serving.slate_validation import validate_slates
from footfall.agents.state.event_batch import ACTION_DTYPE, SOURCE_DTYPE
from footfall.agents.state.slate_batch import SlateBatch
from footfall.core.arrays import argsort_by
from footfall.core.rng import RandomStream, derive_seed
from footfall.datasets.logs.item_clustering import cluster_items
from footfall.datasets.logs.log import OTHER_LABEL
from footfall.datasets.logs.options import LogOptions
from footfall.models.recommenders.base import Recommender, Request, Shop, Slates
from footfall.models.recommenders.common.ranking_metrics import compute_ranking_metrics, has_entries

_REQUEST_BATCH_SIZE = 5_000  # Maximum number of users per request.
_DAY = np.timedelta64(1, "D")


class TrainingLog:
    """The events before `cutoff_time`, passed to a recommender in the same format as in a simulated market.

    `events` has the columns time, user, visit, item, quantity and spend, with users and items as row indices. If it
    has no `action` column, all rows are purchases. `shape` is (user count, item count), and is inferred by default.
    """

    def __init__(
        self, events: pd.DataFrame, cutoff_time: pd.Timestamp, shape: tuple[int, int] | None = None
    ) -> None:
        user_count, item_count = (
            int(events[name].to_numpy().max(initial=0)) + 1 for name in ("user", "item")
        )
        self.cutoff_time = cutoff_time
        self.shape = shape or (user_count, item_count)
        self.events = _sort_events(events[events["time"] < cutoff_time])
        self.purchases = _select_purchases(self.events)
        self.purchase_counts = self._count_purchases(self.purchases)
        # An item counts as seen if it has any event before the cutoff, not necessarily a purchase.
        self.seen_item_mask = np.bincount(self.events["item"], minlength=self.shape[1]) > 0

    def _count_purchases(self, purchases: pd.DataFrame) -> csr_array:
        return csr_array(
            (np.ones(len(purchases), np.float32), (purchases["user"], purchases["item"])), self.shape
        )

    def build_minimal_shop(self, once: bool = False) -> Shop:
        """Return a shop whose tables have only id columns, for recommenders that read no attributes.

        `once` is true if a user never buys the same item twice.
        """
        users, items = (
            pd.DataFrame({name: range(count)})
            for name, count in zip(("user", "item"), self.shape, strict=True)
        )
        return Shop(items, users, seed=0, available=self.seen_item_mask, once=once)

    def build_shop(self, users: pd.DataFrame, items: pd.DataFrame, once: bool = False, seed: int = 0) -> Shop:
        """Return a shop with the tables `users` and `items`, and the mean unit prices paid before the cutoff.

        If `items` has no categories, the items are clustered by their buyers.
        """
        totals = self.purchases.groupby("item")[["spend", "quantity"]].sum()
        price = totals["spend"] / totals["quantity"]
        items = items.assign(price=price.reindex(items.index).fillna(price.median() if len(price) else 1))
        if "category" not in items or items["category"].isna().all():
            item_codes, purchased_items = pd.factorize(self.purchases["item"], sort=True)
            user_codes = pd.factorize(self.purchases["user"], sort=True)[0]
            spend = self.purchases["spend"].to_numpy()
            clusters = (
                cluster_items(user_codes, item_codes, spend, LogOptions.categories)
                if len(item_codes)
                else item_codes
            )
            items["category"] = pd.Series(clusters + 1, purchased_items).map("GROUP {}".format)
        category = items["category"].astype(object).fillna(OTHER_LABEL).astype("str").astype("category")
        return Shop(items.assign(category=category), users.copy(), seed, self.seen_item_mask, once)

    def fit_recommender(self, recommender: Recommender, last_fit_time: pd.Timestamp | None = None) -> None:
        """Fit `recommender` on the events of the last `recommender.window` days before the cutoff.

        `recommender.shop` must be set. If `last_fit_time` is not None and `recommender.incremental` is true, the
        recommender instead receives the events since `last_fit_time`.
        """
        events = self.events[(self.cutoff_time - self.events["time"]) / _DAY <= recommender.window]
        if last_fit_time is not None and recommender.incremental:
            events = self.events[self.events["time"] >= last_fit_time]
        with threadpool_limits(1):
            recommender.fit(_build_event_table(events, recommender.impressions), self.cutoff_time)

    def build_request(
        self, recommender: Recommender, users: np.ndarray, k: int, times: np.ndarray | None = None
    ) -> Request:
        """Return a request for slates of `k` items for `users` at `times`, which default to the cutoff time."""
        times = (
            np.full(len(users), self.cutoff_time.to_datetime64(), "datetime64[us]")
            if times is None
            else times
        )
        past_items, past_ages = _get_recent_purchases(
            self._purchases_by_user if recommender.past else self.purchases[:0],
            users,
            times,
            recommender.past,
        )
        filter_unconsumed = partial(self._filter_unconsumed, users, k) if recommender.shop.once else None
        rng_keys = users.astype(np.int64) ^ derive_seed(
            recommender.shop.seed, RandomStream.RECOMMENDER, self.cutoff_time.toordinal()
        )
        return Request(users, times, k, past_items, past_ages, rng_keys, filter_unconsumed)

    def request_slates(
        self, recommender: Recommender, users: np.ndarray, k: int = 10, times: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the slates of the fitted `recommender`, shape (users, k), validated as in a simulated market."""
        return self.request_slates_with_fallback(recommender, users, k, times)[0]

    def request_slates_with_fallback(
        self, recommender: Recommender, users: np.ndarray, k: int, times: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the slates, with shape (users, k), and a fallback mask, with shape (users,).

        Unavailable items are replaced by -1. The mask is true where the slate is not empty and the recommender marked
        it as a fallback, such as a list of bestsellers for an unknown user.
        """
        slate_batch = SlateBatch.empty(users, k)
        is_fallback = np.zeros(len(users), bool)
        with threadpool_limits(1):
            for start in range(0, len(users), _REQUEST_BATCH_SIZE):
                rows = slice(start, start + _REQUEST_BATCH_SIZE)
                request = self.build_request(
                    recommender, users[rows], k, None if times is None else times[rows]
                )
                result = recommender.recommend(request)
                slate_batch.slates[rows] = validate_slates(
                    result, SlateBatch.empty(users[rows], k), self.shape[1]
                ).slates
                if isinstance(result, Slates) and result.fallback is not None:
                    is_fallback[rows] = result.fallback
        slates = np.where(recommender.shop.available[slate_batch.slates], slate_batch.slates, -1)
        return slates, is_fallback & (slates >= 0).any(axis=1)

    @cached_property
    def _purchases_by_user(self) -> pd.DataFrame:
        return self.purchases.take(argsort_by(self.purchases["user"]))

    @cached_property
    def _holdings(self) -> csr_array:
        """A (users, items) matrix that is positive where the user bought the item and has not cancelled it since."""
        if "action" not in self.events:
            return self.purchase_counts
        changes = self.events[self.events["action"].isin(["buy", "cancel"])]
        return self._count_purchases(
            _select_purchases(changes.drop_duplicates(["user", "item"], keep="last"))
        )

    def _filter_unconsumed(self, users: np.ndarray, k: int, candidates: np.ndarray) -> np.ndarray:
        """Return the first `k` of `candidates` for each of `users`, padded with -1.

        Items that the user has bought and not cancelled since are skipped.
        """
        candidates = np.broadcast_to(candidates, (len(users), candidates.shape[-1]))
        is_excluded = (candidates < 0) | has_entries(self._holdings, users, candidates)
        return np.take_along_axis(
            np.where(is_excluded, -1, candidates), is_excluded.argsort(axis=1, kind="stable")[:, :k], 1
        )


class TemporalSplit(TrainingLog):
    """A training log, and a test set of its users' purchases after `cutoff_time`.

    If `horizon_days` is None, the test set contains each user's first basket after the cutoff. Otherwise, it contains
    all purchases within `horizon_days` days of the cutoff.

    Items without events before the cutoff are excluded, because a recommender cannot learn about them. If
    `new_items_only` is true, the items that the user bought before the cutoff are also excluded.
    """

    def __init__(
        self,
        events: pd.DataFrame,
        cutoff_time: pd.Timestamp,
        horizon_days: float | None = None,
        new_items_only: bool = False,
        shape: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(events, cutoff_time, shape)
        test_lines = _select_purchases(_sort_events(events[events["time"] >= cutoff_time]))
        seen_user_mask = np.bincount(self.events["user"], minlength=self.shape[0]) > 0
        test_lines = test_lines[self.seen_item_mask[test_lines["item"]] & seen_user_mask[test_lines["user"]]]
        if new_items_only:
            is_repeat_purchase = has_entries(
                self.purchase_counts, test_lines["user"].to_numpy(), test_lines[["item"]].to_numpy()
            )[:, 0]
            test_lines = test_lines[~is_repeat_purchase]
        if horizon_days is None:
            test_lines = test_lines[
                test_lines["visit"] == test_lines.groupby("user")["visit"].transform("first")
            ]
        else:
            test_lines = test_lines[(test_lines["time"] - cutoff_time) / _DAY < horizon_days]
        first_purchase_times = test_lines.groupby("user")["time"].first()
        self.test_users = first_purchase_times.index.to_numpy(int)
        # Without `horizon_days`, each slate is requested at the time of the user's test basket. Otherwise,
        # `request_times` is None, which means that all slates are requested at the cutoff.
        self.request_times = first_purchase_times.to_numpy("datetime64[us]") if horizon_days is None else None
        self.test_baskets = self._count_purchases(test_lines)[self.test_users] > 0

    def fit_and_recommend(self, recommender: Recommender, shop: Shop, k: int = 10) -> np.ndarray:
        """Fit `recommender` once at the cutoff, and return its slates with shape (test users, k)."""
        recommender.shop = shop
        if len(self.test_users):
            self.fit_recommender(recommender)
        return self.request_slates(recommender, self.test_users, k, self.request_times)

    def compute_scores(self, slates: np.ndarray) -> pd.DataFrame:
        """Return the ranking metrics of `slates`, indexed by test user. See `compute_ranking_metrics`."""
        return compute_ranking_metrics(slates, self.test_baskets).set_index(self.test_users)


def _sort_events(events: pd.DataFrame) -> pd.DataFrame:
    """Sort `events` by time and then by visit, with cancellations first among events with equal times.

    Cancellations come first because the product may be bought again at the same timestamp.
    """
    is_not_cancellation = events["action"] != "cancel" if "action" in events else np.ones(len(events), bool)
    return events.take(np.lexsort((events["visit"], is_not_cancellation, events["time"])))


def _select_purchases(events: pd.DataFrame) -> pd.DataFrame:
    return events[events["action"] == "buy"] if "action" in events else events


def _build_event_table(events: pd.DataFrame, include_propensity: bool) -> pd.DataFrame:
    """Convert `events` to the columns and dtypes of `EventBatch.to_frame`."""
    zeros = np.zeros(len(events), np.int8)
    table = pd.DataFrame(
        {
            "time": events["time"].to_numpy("datetime64[us]"),
            "user": events["user"].to_numpy(np.int32),
            "visit": events["visit"].to_numpy(np.int64),
            "item": events["item"].to_numpy(np.int32),
            "action": pd.Categorical(events["action"], dtype=ACTION_DTYPE)
            if "action" in events
            else pd.Categorical.from_codes(
                zeros + ACTION_DTYPE.categories.get_loc("buy"), dtype=ACTION_DTYPE
            ),
            "source": pd.Categorical.from_codes(zeros, dtype=SOURCE_DTYPE),
            # These events are not attributed to slates, so the NA mask `zeros == 0` marks every position as missing.
            "position": pd.arrays.IntegerArray(zeros, zeros == 0),
            "price": (events["spend"] / events["quantity"]).to_numpy(np.float32),
            "quantity": events["quantity"].to_numpy(np.int32),
        }
    )
    return table.assign(propensity=np.float32("nan")) if include_propensity else table


def _get_recent_purchases(
    purchases: pd.DataFrame, users: np.ndarray, times: np.ndarray, line_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the items and the ages of each user's last `line_count` purchases, newest first.

    An age is the number of days from the purchase to the user's element of `times`. Both arrays have shape
    (users, `line_count`). Items are padded with -1 and ages with infinity. `purchases` must be sorted by user and then
    by time.
    """
    starts, stops = (np.searchsorted(purchases["user"], users, side)[:, None] for side in ("left", "right"))
    indices = stops - 1 - np.arange(line_count)
    is_valid = indices >= starts
    items = np.full(indices.shape, -1, np.int32)
    ages = np.full(indices.shape, np.inf, np.float32)
    items[is_valid] = purchases["item"].to_numpy()[indices[is_valid]]
    ages[is_valid] = (
        np.broadcast_to(times[:, None], indices.shape)[is_valid]
        - purchases["time"].to_numpy()[indices[is_valid]]
    ) / _DAY
    return items, ages
