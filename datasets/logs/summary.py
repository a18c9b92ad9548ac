"""`LogSummary`, the summary statistics of a log, against which a scenario is validated before it runs."""

from dataclasses import dataclass, field
from datetime import date, timedelta


@dataclass(frozen=True)
class LogSummary:
    """The summary statistics of a log. They are stored in world.json, so the keys of the dict fields are frozen."""

    categories: list[str]
    counts: dict[str, int]  # keys: lines, visits, users, items
    first_day: str  # ISO date in the shop's local time, inclusive
    last_day: str  # ISO date in the shop's local time, inclusive
    dropped_row_counts: dict[str, int] = field(default_factory=dict)  # maps a drop reason to a row count
    total_spend: float = 0.0  # the spend of the retained lines, net of returns
    dropped_amounts: dict[str, float] = field(default_factory=dict)  # maps a drop reason to a monetary total
    # Totals of the rows without a user id. Keys: visits, lines, money (net revenue).
    guest_totals: dict[str, float] = field(default_factory=dict)
    # Empty if the log has no click, collect (wishlist) or cart events. Keys:
    #   click, collect, cart: the number of such events per purchased line
    #   from_cart: the fraction of purchased lines that were added to the cart in an earlier visit
    #   carted_at_once: the fraction of purchased lines that were added to the cart in the same visit
    #   visits: the number of all visits divided by the number of visits with a purchase
    funnel_rates: dict[str, float] = field(default_factory=dict)
    resolution_seconds: float = 1.0  # the resolution of the timestamps; 86,400 if the log has only dates
    action: str = "buy"  # the action that the lines represent
    is_single_purchase: bool = False  # True if no user buys the same item twice
    has_prices: bool = True  # if False, every unit costs 1
    # True if the world (the saved set of models) was built from declared parameters instead of a log. `counts` are then
    # expected annual values.
    is_declared: bool = False
    has_customers: bool = False  # True if the saved world includes the customers' ids and histories
    timezone: str | None = None
    currency: str | None = None

    @property
    def next_day(self) -> date:
        """Return the date after `last_day`."""
        return date.fromisoformat(self.last_day) + timedelta(days=1)

    @property
    def day_count(self) -> int:
        return (self.next_day - date.fromisoformat(self.first_day)).days

    def compute_daily_rate(self, count_key: str) -> float:
        """Return `counts[count_key]` per user and day. `count_key` is "visits" or "lines"."""
        return self.counts[count_key] / self.counts["users"] / self.day_count
