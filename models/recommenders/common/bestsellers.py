"""A ranking of items by time-decayed sales, which personalised recommenders use as their fallback."""

import numpy as np
import pandas as pd

from footfall.core.jit.decorators import kernel
from footfall.core.top_k import pad_slates, select_top_k
from footfall.models.recommenders.base import Request, Shop, Slates

_DAY = np.timedelta64(1, "D")
_MICROSECONDS_PER_DAY = 86_400e6


class BestsellerRanking:
    """Counts the purchased lines of each item, with a weight that halves every `half_life` days.

    After `add_events`, `available_counts` contains the count of each item, or 0 if the item is unavailable.
    """

    def __init__(self, half_life: float = 14) -> None:
        self._half_life = half_life
        self._counts: np.ndarray | float = 0.0
        self._last_update_time: pd.Timestamp | None = None
        self._top_items = np.empty(0, np.int32)

    def add_events(self, events: pd.DataFrame, now: pd.Timestamp, shop: Shop) -> None:
        """Decay the counts to `now`, and add the purchases since the previous call. `events` is sorted by time."""
        times = events["time"].to_numpy()
        start = 0
        if self._last_update_time is not None:
            start = int(np.searchsorted(times, self._last_update_time.to_datetime64()))
            self._counts *= 0.5 ** ((now - self._last_update_time) / _DAY / self._half_life)
        if not isinstance(self._counts, np.ndarray):
            self._counts = np.zeros(len(shop.items))
        is_purchase = np.asarray(events["action"].array[start:] == "buy")
        times_us = times[start:].astype("datetime64[us]", copy=False).view(np.int64)
        items = events["item"].to_numpy(np.int32)[start:]
        now_us = int(now.to_datetime64().astype("datetime64[us]").view(np.int64))
        _add_decayed_counts(
            times_us, items, is_purchase, now_us, self._half_life * _MICROSECONDS_PER_DAY, self._counts
        )
        self.available_counts = self._counts * shop.available
        self._last_update_time = now
        self._top_items = self._top_items[:0]

    def get_top_k(self, k: int) -> np.ndarray:
        """Return the `k` bestselling available items, padded with -1. The result is cached until `add_events`."""
        if len(self._top_items) != k:
            self._top_items = np.empty(k, np.int32)
            select_top_k(self.available_counts, self._top_items, np.empty(k))
        return self._top_items

    def complete_slates(self, slates: np.ndarray, request: Request) -> Slates:
        """Pad `slates` in place with bestsellers, and return the first `request.k` items that each shopper can buy.

        `slates` contains a model's rankings, with shape (n, candidates). Short rankings must be padded with -1. A row
        that was entirely empty is flagged as a fallback.
        """
        is_fallback = slates[:, 0] < 0
        pad_slates(slates, self.get_top_k(slates.shape[1]))
        return Slates(request.untaken(slates), fallback=is_fallback)


@kernel
def _add_decayed_counts(
    times: np.ndarray,
    items: np.ndarray,
    is_purchase: np.ndarray,
    now: int,
    half_life: float,
    counts: np.ndarray,
) -> None:
    """Add the decayed weight of each purchase to `counts`. `times`, `now` and `half_life` are in microseconds."""
    time = now
    weight = 1.0
    for row in range(len(times)):
        if times[row] != time:  # The lines of one visit have the same time, so their weight is computed once.
            time = times[row]
            weight = np.exp2((times[row] - now) / half_life)
        counts[items[row]] += weight * is_purchase[row]
