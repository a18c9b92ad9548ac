"""The model of when items are on sale and how their demand varies by month.

An item slot is a position in the catalogue. Slot i is initially occupied by the item in row i of the catalogue. After
that item is retired, the slot is vacant until another item with the same properties occupies it.
"""

from typing import NamedTuple

import numpy as np

from footfall.core.arrays import count_pairs
from footfall.datasets.logs.log import PurchaseLog
from footfall.models.timing.clock import to_datetime64, to_hours

RELAUNCH_PROBABILITY = 0.25  # probability that a vacant slot is filled by its original item, not by a new one
# An item's interval without sales at the start (or end) of the log counts as a launch (or retirement) only if it
# exceeds both of the following thresholds.
_MIN_NEGATIVE_LOG_P_VALUE = 4.5  # under the hypothesis that the item was on sale throughout
_MIN_GAP_FRACTION = 0.04  # fraction of the category's lines that fall into the interval
_MIN_SEASONALITY_DAYS = 270  # minimum length of a log for fitting monthly factors
# Shapes of the gamma priors on a monthly factor, from strong seasonality to none.
_GAMMA_PRIOR_SHAPES = (0.15, 1.0, 5.0, 25.0, 1000.0)


class ItemLifecycle(NamedTuple):
    """The availability and seasonality of each item slot, one row per slot. Times are local hours."""

    launch_time: np.ndarray  # midnight of the original item's launch; -inf if launched before the log
    retirement_time: np.ndarray  # midnight of the original item's retirement; inf if not retired in the log
    mean_lifetime: np.ndarray  # mean hours on sale per item after the log ends; inf if permanent
    mean_vacancy_hours: np.ndarray  # mean hours until the next item fills a vacant slot
    monthly_factors: np.ndarray  # (slots, 12) float16 multipliers of the slot's weight by calendar month

    @classmethod
    def create_permanent(cls, slot_count: int) -> "ItemLifecycle":
        """Create a lifecycle in which every item is always on sale and has no seasonality."""
        infinity = np.full(slot_count, np.inf)
        return cls(
            launch_time=-infinity,
            retirement_time=infinity,
            mean_lifetime=infinity,
            mean_vacancy_hours=np.zeros(slot_count),
            monthly_factors=np.ones((slot_count, 12), np.float16),
        )

    @property
    def occupancy(self) -> np.ndarray:
        """Return the long-run fraction of time that each slot is occupied.

        For a slot with an infinite `mean_lifetime`, the result is 1, or 0 if the slot has a finite `launch_time`.
        """
        return np.where(
            self.mean_lifetime < np.inf,
            1 / (1 + self.mean_vacancy_hours / self.mean_lifetime),
            self.launch_time == -np.inf,
        )

    def compute_month_weights(self, month: np.datetime64) -> np.ndarray:
        """Return each slot's weight in a `month` of the log: its monthly factor times the fraction of time on sale."""
        start = to_hours(month)
        end = to_hours(month + np.timedelta64(1, "M"))
        on_sale_hours = np.minimum(self.retirement_time, end) - np.maximum(self.launch_time, start)
        on_sale_fraction = (on_sale_hours / (end - start)).clip(min=0)
        return self.monthly_factors[:, month.astype(int) % 12] * on_sale_fraction


def fit_item_lifecycle(log: PurchaseLog) -> ItemLifecycle:
    """Detect the launches and retirements in `log` and fit the monthly factors.

    An item counts as launched (or retired) if the interval before its first sale (or after its last sale) is too
    long to be random variation, given the item's number of buyers.
    """
    item_count = len(log.items)
    log_summary = log.log_summary
    start_time = to_hours(log_summary.first_day)
    day_count = log_summary.day_count
    day = ((to_hours(log.visits["time"]) - start_time) // 24).astype(int)[log.lines["visit"]]
    item, user = (log.lines[name].to_numpy(np.int64) for name in ("item", "user"))
    category = log.items["category"].cat.codes.to_numpy(np.int64)
    # An interval is measured by the fraction of the category's lines that it contains, not in days. A period in which
    # the entire category sells little is then not mistaken for a launch or retirement.
    daily_lines = count_pairs(category[item], day, day_count)
    line_cdf = np.pad(daily_lines.cumsum(axis=1), [(0, 0), (1, 0)]) / daily_lines.sum(axis=1, keepdims=True)
    start_day = np.full(item_count, day_count)
    stop_day = np.zeros(item_count, int)
    np.minimum.at(start_day, item, day)
    np.maximum.at(stop_day, item, day + 1)
    buyer_counts = np.bincount(_sort_unique(user * item_count + item) % item_count)
    leading_gap = line_cdf[category, start_day]
    trailing_gap = 1 - line_cdf[category, stop_day]
    active_fraction = 1 - leading_gap - trailing_gap
    is_launched, is_retired = (
        (gap > _MIN_GAP_FRACTION)
        & ((buyer_counts - 1) * np.log1p(gap / active_fraction) > _MIN_NEGATIVE_LOG_P_VALUE)
        for gap in (leading_gap, trailing_gap)
    )
    # Without repeat purchases, an item also stops selling when every interested user has bought it, so no item is
    # marked as retired.
    is_retired &= not log_summary.is_single_purchase
    # A gap at the start or end of the log counts as seasonality unless it exceeds the item's longest gap between two
    # sales.
    sale_item, sale_day = np.divmod(_sort_unique(item * day_count + day), day_count)
    max_gap_days = np.zeros(item_count, int)
    np.maximum.at(max_gap_days, sale_item[1:], np.diff(sale_day) * (np.diff(sale_item) == 0))
    is_launched = is_launched & (start_day > max_gap_days)
    is_retired = is_retired & (day_count - stop_day > max_gap_days)
    # An item with a short sales period may be on sale for a few months every year, unless the log is long enough to
    # show that the period does not recur. A period is short if it is under 150 days, or under 70 days if only one of
    # its ends is observed.
    has_short_period = np.where(
        is_launched & is_retired,
        (stop_day - start_day < 150) & (day_count >= _MIN_SEASONALITY_DAYS),
        (stop_day - start_day < 70) & (day_count >= 360),
    )
    is_seasonal = has_short_period & (start_day < 365) & (stop_day > day_count - 365)
    is_launched = is_launched & ~is_seasonal
    is_retired = is_retired & ~is_seasonal
    # A category must never be empty, so at least one of its items is permanent.
    category_starts = np.searchsorted(category, np.arange(1, len(daily_lines)))
    for category_items in np.split(np.arange(item_count), category_starts):
        if (is_launched | is_retired)[category_items].all():
            most_popular_item = category_items[buyer_counts[category_items].argmax()]
            is_launched[most_popular_item] = is_retired[most_popular_item] = False

    # An item is on sale for some time before its first sale and after its last sale. Extend its period at each end by
    # the mean number of days per buyer.
    margin_days = (stop_day - start_day) // np.maximum(buyer_counts, 1)
    start_day = np.where(is_launched, (start_day - margin_days).clip(min=1), 0)
    stop_day = np.where(is_retired, (stop_day + margin_days).clip(max=day_count - 1), day_count)
    # A transition is a launch or a retirement. The mean lifetime and mean vacancy are chosen to reproduce both the
    # log's number of transitions and the fraction of time that the slot is occupied.
    # The factor 48 is 24 hours per day times two transitions per cycle.
    transition_counts = is_launched + is_retired.astype(float)
    mean_lifetime = np.where(
        transition_counts > 0, 48 * (stop_day - start_day).clip(min=1) / transition_counts.clip(min=1), np.inf
    )
    mean_vacancy_hours = 48 * (day_count - stop_day + start_day) / transition_counts.clip(min=1)
    lifecycle = ItemLifecycle.create_permanent(item_count)._replace(
        launch_time=np.where(is_launched, start_time + 24.0 * start_day, -np.inf),
        retirement_time=np.where(is_retired, start_time + 24.0 * np.maximum(stop_day, start_day + 1), np.inf),
        mean_lifetime=mean_lifetime,
        mean_vacancy_hours=mean_vacancy_hours,
    )
    if day_count < _MIN_SEASONALITY_DAYS or log_summary.is_single_purchase:
        return lifecycle

    # Each buyer of an item is counted once per month.
    month = to_datetime64(start_time + 24.0 * np.arange(day_count)).astype("datetime64[M]").astype(int)
    month_count = np.ptp(month) + 1
    purchase_codes = _sort_unique((user * item_count + item) * month_count + (month - month[0])[day])
    user_item_codes, month_offset = np.divmod(purchase_codes, month_count)
    monthly_buyers = count_pairs(user_item_codes % item_count, (month_offset + month[0]) % 12, 12)
    cumulative_lines = np.pad(  # (categories, days + 1, 12)
        (daily_lines[..., None] * np.eye(12)[month % 12]).cumsum(axis=1), [(0, 0), (1, 0), (0, 0)]
    )
    exposure = cumulative_lines[category, stop_day] - cumulative_lines[category, start_day]
    return lifecycle._replace(monthly_factors=_fit_monthly_factors(monthly_buyers, exposure))


def _sort_unique(values: np.ndarray) -> np.ndarray:
    """Return the distinct elements of the non-negative `values` in ascending order."""
    values = np.sort(values)
    return values[np.diff(values, prepend=-1) > 0]


def _fit_monthly_factors(counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Estimate monthly factors with mean 1 by gamma-Poisson shrinkage. All arrays are (items, 12).

    The prior is a mixture over `_GAMMA_PRIOR_SHAPES`, so each item's `counts` determine the strength of its shrinkage.
    """
    from scipy.special import gammaln, softmax

    expected = exposure * (counts.sum(axis=1) / exposure.sum(axis=1).clip(min=1e-9))[:, None]
    shapes = np.array(_GAMMA_PRIOR_SHAPES)[:, None, None]
    log_evidence = (
        gammaln(counts + shapes) - gammaln(shapes) - (counts + shapes) * np.log1p(expected / shapes)
    )
    log_evidence = (log_evidence - counts * np.log(shapes)).sum(axis=2)
    prior = np.ones((len(shapes), 1))
    for _ in range(30):
        posterior = softmax(log_evidence + np.log(prior), axis=0)
        prior = posterior.mean(axis=1, keepdims=True) + 1e-6
    factors = (posterior[..., None] * (counts + shapes) / (expected + shapes)).sum(axis=0)
    return (factors / factors.mean(axis=1, keepdims=True)).clip(min=1e-3).astype(np.float16)
