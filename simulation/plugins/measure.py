"""The plug-in interface for custom metrics: the `Measure` base class and its input, `Day`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import pandas as pd

from footfall.agents.state.event_batch import EventBatch
from footfall.models.recommenders.base import Shop
from footfall.models.timing.clock import to_datetime64


@dataclass(frozen=True)
class Day:
    """The events of one simulated day. Users and items are row indices into `shop.users` and `shop.items`."""

    date: date
    shop: Shop
    _events: EventBatch
    _fallback_count: int = 0

    @cached_property
    def events(self) -> pd.DataFrame:
        """A table with one row per action, sorted by time."""
        return self._events.to_frame()

    @cached_property
    def events_with_impressions(self) -> pd.DataFrame:
        """The `events` table with an additional row per impression."""
        return self._events.to_frame(include_impressions=True)

    @cached_property
    def visits(self) -> pd.DataFrame:
        """A table with one row per visit, including visits without a purchase. See docs/plugins.md."""
        visits = self._events.shopper_visits
        lead_categories = pd.Categorical.from_codes(visits["lead"], dtype=self.shop.items["category"].dtype)
        return pd.DataFrame(visits.copy()).assign(time=to_datetime64(visits["time"]), lead=lead_categories)


class Measure(ABC):
    """The base class of custom measures. Each run creates one instance, passing the scenario's `params` as keywords."""

    @abstractmethod
    def measure(self, day: Day) -> Mapping[str, float]:
        """Return a mapping from metric name to the metric's value on `day`.

        This method is called once per day, in chronological order.
        """
