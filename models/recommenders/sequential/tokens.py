"""Encoding of a user's history as one token per month: held products, user attributes and calendar features."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

_MAX_ATTRIBUTE_LEVELS = 12  # Only the most frequent levels of a categorical attribute get a one-hot column.
_CALENDAR_FEATURE_COUNT = 13  # 12 for the one-hot month of the year, and 1 for whether the year is odd.
# A month counts as observed if the event history overlaps the month by at least this duration.
_MIN_MONTH_COVERAGE = pd.Timedelta(20, "D")


class MonthlyTokens(NamedTuple):
    """The input sequences of n users or samples, with the months in chronological order."""

    holdings: csr_array  # (n, months * products)
    attributes: np.ndarray  # (n, attributes)
    calendar: np.ndarray  # (n, months, 13) the one-hot month of the year, and whether the year is odd

    def select_rows(self, rows: np.ndarray) -> "MonthlyTokens":
        return MonthlyTokens(self.holdings[rows], self.attributes[rows], self.calendar[rows])

    def to_dense(self) -> np.ndarray:
        """Return the tokens as one array of shape (n, months, products + attributes + 13)."""
        row_count, month_count = self.calendar.shape[:2]
        holdings = self.holdings.toarray().reshape(
            row_count, month_count, self.holdings.shape[1] // month_count
        )
        return np.concatenate(
            [holdings, self.attributes[:, None].repeat(month_count, 1), self.calendar], axis=2
        )


class MonthlyHoldings:
    """Tracks which products each user held in each of the last `month_count` months.

    The months are counted back from the `now` of the latest call of `add_events`. If any cancellation has been
    observed, a product is held from its purchase until its cancellation. Otherwise, a product is held only in the
    months in which it was bought.

    The table `events` has the columns `time`, `user`, `item` and `buy`. The column `buy` is true for a purchase and
    false for a cancellation.
    """

    def __init__(self, month_count: int) -> None:
        self.month_count = month_count
        self.has_cancellations = False
        self.events = pd.DataFrame()
        self.now = self._history_start = pd.Timestamp.max

    def add_events(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        """Add the purchases and cancellations since the previous call, and discard those that are no longer needed.

        If `now` is earlier than in the previous call, `events` replaces the stored history.
        """
        previous_tables = [self.events] if now >= self.now else []
        new_events = events[events["time"] >= self.now] if previous_tables else events
        start_time = new_events["time"].iloc[0] if len(new_events) else now
        self._history_start = (
            min(self._history_start, start_time) if previous_tables and len(self.events) else start_time
        )
        new_events = new_events[new_events["action"].isin(["buy", "cancel"])]
        history = pd.concat(
            [*previous_tables, new_events[["time", "user", "item"]].assign(buy=new_events["action"] == "buy")]
        )
        self.has_cancellations |= not history["buy"].all()
        self.now = now
        self._month_edges = pd.DatetimeIndex(
            [now - pd.DateOffset(months=lag) for lag in range(self.month_count, -1, -1)]
        )
        is_retained = (history["time"] >= self._month_edges[0]).to_numpy(copy=True)
        if self.has_cancellations:
            # Retain the older purchases of the products that were still held at the start of the first month.
            older_events = history[~is_retained]
            is_retained[~is_retained] = older_events["buy"] & ~older_events.duplicated(
                ["user", "item"], keep="last"
            )
        self.events = history[is_retained]

    @property
    def observed_month_count(self) -> int:
        """The number of months of which the history covers at least `_MIN_MONTH_COVERAGE`."""
        return int((self._month_edges[1:] - _MIN_MONTH_COVERAGE >= self._history_start).sum())

    def build_calendar_features(self) -> np.ndarray:
        """Return the calendar features of each month's midpoint, with shape (months, 13)."""
        midpoints = self._month_edges[1:] - pd.Timedelta(15, "D")
        one_hot_months = np.eye(_CALENDAR_FEATURE_COUNT - 1)[midpoints.month - 1]
        return np.c_[one_hot_months, midpoints.year % 2].astype(np.float32)

    def build_holdings_matrix(self, user_count: int, product_rows: np.ndarray) -> csr_array:
        """Return a binary matrix of the holdings, with shape (`user_count`, months * slots).

        Each month has one column, called a slot, per entry of `product_rows`. An entry is the catalogue row of the
        slot's product, or -1 if the slot is unused. The columns of an unused slot are all zeros.
        """
        used_slots = np.flatnonzero(product_rows >= 0)
        indices = pd.Index(product_rows[used_slots]).get_indexer(self.events["item"])
        events = self.events[indices >= 0].assign(slot=used_slots[indices[indices >= 0]])
        month_indices = np.searchsorted(self._month_edges.to_numpy(), events["time"].to_numpy(), "right") - 1
        events = events.assign(month=month_indices.clip(0, self.month_count - 1))
        events = events.drop_duplicates(["user", "slot", "month"], keep="last")
        user, slot, month = (events[name].to_numpy(np.int64) for name in ("user", "slot", "month"))
        if self.has_cancellations:
            # Expand each purchase to all months before the next event of the same user and product.
            stop_month = (
                events.groupby(["user", "slot"])["month"].shift(-1, fill_value=self.month_count).to_numpy()
            )
            durations = (stop_month - month) * events["buy"].to_numpy()
            user = user.repeat(durations)
            slot = slot.repeat(durations)
            month = (stop_month - durations.cumsum()).repeat(durations) + np.arange(durations.sum())
        coordinates = user, month * len(product_rows) + slot
        return csr_array(
            (np.ones(len(user), np.float32), coordinates), (user_count, self.month_count * len(product_rows))
        )


class UserAttributeEncoder:
    """Standardises numeric attributes, imputing missing values with the mean, and one-hot encodes the others.

    The means, standard deviations and levels are computed from `training_users`.
    """

    def __init__(self, training_users: pd.DataFrame) -> None:
        attributes = training_users.drop(columns="user", errors="ignore")
        numeric = attributes.select_dtypes(["number", "bool"], exclude="timedelta").astype(float)
        categorical = attributes.drop(columns=numeric.columns).astype(str)
        numeric = numeric.where(np.isfinite(numeric))
        self._mean = numeric.mean()
        self._std = numeric.std().where(lambda std: std > 0)
        self._levels = {
            name: categorical[name].value_counts().index[:_MAX_ATTRIBUTE_LEVELS] for name in categorical
        }

    def encode(self, users: pd.DataFrame) -> np.ndarray:
        """Return the features of `users`, shape (users, features). Standardised values are clipped to [-5, 5]."""
        standardised = (users.reindex(columns=self._mean.index).astype(float) - self._mean) / self._std
        categorical = users.reindex(columns=list(self._levels)).astype(str)
        one_hot_blocks = [
            levels.get_indexer(categorical[name])[:, None] == np.arange(len(levels))
            for name, levels in self._levels.items()
        ]
        return np.hstack([standardised.fillna(0).clip(-5, 5).to_numpy(), *one_hot_blocks]).astype(np.float32)
