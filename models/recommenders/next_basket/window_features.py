"""Features of user-item pairs in consecutive time windows (Li, Lian, Xu, Wang and Lin, 2017)."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

FUNNEL_ACTIONS = ["click", "collect", "cart", "buy"]
# The weight of each funnel action in the selection of a user's top pairs.
_ACTION_WEIGHTS = np.array([1, 4, 16, 4], np.float32)
# Maps each level at which events are aggregated to its parent level. For each level, one feature is the event count of
# the pair's group divided by the event count of the parent group.
_PARENT_GROUPS = {
    "pair": "user-category",
    "user-category": "user",
    "user": "all",
    "item": "category",
    "category": "all",
}


def extract_funnel_events(events: pd.DataFrame) -> pd.DataFrame:
    """Return the events whose action is in `FUNNEL_ACTIONS`, with the columns `time`, `step` and `pair`.

    `step` is the index in `FUNNEL_ACTIONS`. `pair` packs the user and the item into one int64.
    """
    step = pd.Categorical(events["action"]).set_categories(FUNNEL_ACTIONS).codes
    pair = events["user"].to_numpy(np.int64) << 32 | events["item"].to_numpy(np.int64)
    table = pd.DataFrame({"time": events["time"].to_numpy("datetime64[us]"), "step": step, "pair": pair})
    return table[step >= 0]


def unpack_pairs(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the users (upper 32 bits) and the items (lower 32 bits) of the packed `pairs`."""
    return pairs >> 32, pairs & 0xFFFFFFFF


def select_time_range(funnel_events: pd.DataFrame, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
    """Return the events in the half-open interval [`start`, `end`)."""
    return funnel_events[(funnel_events["time"] >= start) & (funnel_events["time"] < end)]


def get_purchased_pairs(funnel_events: pd.DataFrame) -> np.ndarray:
    return np.unique(funnel_events["pair"][funnel_events["step"] == FUNNEL_ACTIONS.index("buy")])


class WindowFeatures:
    """Event counts in the `window_count` consecutive windows of `window_length` that precede `end`.

    `categories` contains the category code of each item. The attribute `pairs` is the sorted array of the packed pairs
    that have an event in any window.
    """

    def __init__(
        self,
        funnel_events: pd.DataFrame,
        end: pd.Timestamp,
        window_count: int,
        window_length: pd.Timedelta,
        categories: np.ndarray,
    ) -> None:
        start = end - window_count * window_length
        self._window_count = window_count
        funnel_events = select_time_range(funnel_events, start, end)
        rows, self.pairs = pd.factorize(funnel_events["pair"].to_numpy(), sort=True)
        window_indices = ((funnel_events["time"] - start) // window_length).to_numpy(int)
        columns = window_indices * len(FUNNEL_ACTIONS) + funnel_events["step"].to_numpy()
        self._event_counts = csr_array(
            (np.ones(len(rows), np.float32), (rows, columns)),
            (len(self.pairs), window_count * len(FUNNEL_ACTIONS)),
        )
        users, items = unpack_pairs(self.pairs)
        group_keys = {
            "user": users,
            "item": items,
            "category": categories[items],
            "all": np.zeros_like(users),
        }
        group_keys["user-category"] = users << 32 | categories[items]
        pair_count = len(users)
        has_event = self._event_counts.sign()
        # Maps each aggregation level to a tuple: the group index of each pair, the event counts of each group, and the
        # counts of distinct pairs in each group.
        self._aggregates = {"pair": (np.arange(pair_count), self._event_counts, has_event)}
        for level, keys in group_keys.items():
            group_indices, unique_keys = pd.factorize(keys)
            membership = csr_array(
                (np.ones(pair_count, np.float32), (group_indices, np.arange(pair_count))),
                (len(unique_keys), pair_count),
            )
            self._aggregates[level] = group_indices, membership @ self._event_counts, membership @ has_event

    def select_top_pairs(self, max_per_user: int) -> np.ndarray:
        """Return the sorted indices in `pairs` of each user's `max_per_user` most active pairs.

        Activity is a weighted count of events, in which later windows have a higher weight.
        """
        activity = (
            self._event_counts @ np.outer(np.linspace(1, 2, self._window_count), _ACTION_WEIGHTS).ravel()
        )
        users = unpack_pairs(self.pairs)[0]
        order = np.lexsort((-activity, users))
        return np.sort(order[np.arange(len(users)) - np.searchsorted(users, users) < max_per_user])

    def compute_features(self, rows: np.ndarray) -> np.ndarray:
        """Return the features of `pairs[rows]`, with shape (len(rows), 60, windows) and the oldest window first.

        Each of the five levels in `_PARENT_GROUPS` contributes 4 event counts, 3 conversion rates and 1 fraction of the
        parent group's events. Each level except "pair" also contributes 4 counts of distinct pairs and 1 ratio of
        events to distinct pairs.
        """
        features_by_level = {}
        totals_by_level = {}
        for level, (group_indices, *matrices) in self._aggregates.items():
            groups, inverse = np.unique(group_indices[rows], return_inverse=True)
            event_counts, pair_counts = (
                matrix[groups]
                .toarray()
                .reshape(len(groups), self._window_count, len(FUNNEL_ACTIONS))
                .transpose(0, 2, 1)
                for matrix in matrices
            )
            totals = event_counts.sum(axis=1, keepdims=True)
            # The second block contains the conversion rates: the purchase count divided by (1 + the count of each
            # earlier funnel action).
            blocks = [event_counts, event_counts[:, -1:] / (event_counts[:, :-1] + 1)]
            if level != "pair":
                blocks += [pair_counts, totals / pair_counts.sum(axis=1, keepdims=True).clip(1)]
            features_by_level[level] = np.log1p(np.concatenate(blocks, axis=1))[inverse]
            totals_by_level[level] = totals[inverse]
        fractions = [
            totals_by_level[level] / totals_by_level[parent].clip(1)
            for level, parent in _PARENT_GROUPS.items()
        ]
        return np.concatenate([*(features_by_level[level] for level in _PARENT_GROUPS), *fractions], axis=1)
