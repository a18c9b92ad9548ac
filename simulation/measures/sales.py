"""Revenue, visit and customer metrics by segment, computed in one pass over each day's events."""

import numpy as np

from footfall.agents.state.event_batch import (
    BUY,
    CANCEL,
    CART,
    CLICK,
    COLLECT,
    DISCOUNT_UNITS,
    ORDER,
    SHOPPER_VISIT,
    EventBatch,
)
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.core.jit.intrinsics import prefetch_cache_line
from footfall.simulation.market.model import Market
from footfall.simulation.measures.base import BuiltinMeasure, MeasureContext
from footfall.simulation.measures.series import MetricSeries, divide_or_nan, prepend_total
from footfall.simulation.plugins.measure import Day
from footfall.simulation.results.metric_registry import HIGHER_IS_BETTER, LOWER_IS_BETTER, MetricSpec

METRIC_SPECS = {
    "revenue": MetricSpec(
        "Revenue",
        "total amount paid for purchases",
        unit="money per day",
        report_group="Sales",
        direction=HIGHER_IS_BETTER,
        scale_basis="money",
        in_counterfactual=True,
    ),
    "margin": MetricSpec(
        "Margin",
        "revenue minus the cost of the items sold",
        unit="money per day",
        report_group="Sales",
        direction=HIGHER_IS_BETTER,
        scale_basis="money",
    ),
    "purchases": MetricSpec(
        "Purchases",
        "number of purchased lines",
        unit="number per day",
        report_group="Sales",
        direction=HIGHER_IS_BETTER,
        scale_basis="lines",
        in_counterfactual=True,
    ),
    "visits": MetricSpec(
        "Visits",
        "number of visits, including visits without a purchase",
        unit="number per day",
        report_group="Sales",
        direction=HIGHER_IS_BETTER,
        scale_basis="visits",
        in_counterfactual=True,
    ),
    "shoppers": MetricSpec(
        "Shoppers",
        "number of distinct shoppers with a visit that day",
        unit="number per day",
        report_group="Customers",
        direction=HIGHER_IS_BETTER,
        scale_basis="customers",
    ),
    "members": MetricSpec(
        "Members",
        "number of active customers that day, with or without a visit",
        unit="number per day",
        report_group="Customers",
        direction=HIGHER_IS_BETTER,
        scale_basis="customers",
    ),
    "attributed_revenue": MetricSpec(
        "Attributed revenue",
        "revenue from lines purchased through a slate, whether or not they were in the purchase plan",
        unit="money per day",
        report_group="Slates",
        scale_basis="money",
    ),
    "attributed_purchases": MetricSpec(
        "Attributed purchases",
        "number of lines purchased through a slate, whether or not they were in the purchase plan",
        unit="number per day",
        report_group="Slates",
        scale_basis="lines",
    ),
    "impressions": MetricSpec(
        "Impressions",
        "number of items shown in slates",
        unit="number per day",
        report_group="Slates",
        scale_basis="visits",
        in_counterfactual=True,
    ),
    "empty_slates": MetricSpec(
        "Empty slates",
        "number of visits in which no item was shown",
        unit="number per day",
        report_group="Slates",
        scale_basis="visits",
    ),
    "fallback_slates": MetricSpec(
        "Fallback slates",
        "number of visits in which a fallback slate was shown because the model had no recommendation",
        unit="number per day",
        report_group="Slates",
        scale_basis="visits",
    ),
    "slate_clicks": MetricSpec(
        "Slate clicks",
        "number of slate items clicked, or purchased if the world has no funnel",
        unit="number per day",
        report_group="Slates",
        direction=HIGHER_IS_BETTER,
        scale_basis="visits",
    ),
    "utility": MetricSpec(
        "Utility",
        "sum of the true appeal of the slate items that shoppers examined",
        unit="number per day",
        report_group="Slates",
        direction=HIGHER_IS_BETTER,
        scale_basis="visits",
        in_counterfactual=True,
    ),
    "coupon_cost": MetricSpec(
        "Coupon cost",
        "total discount granted by coupons, already deducted from revenue",
        unit="money per day",
        report_group="Sales",
        scale_basis="money",
    ),
    "clicks": MetricSpec(
        "Clicks", "number of items clicked", unit="number per day", report_group="Sales", scale_basis="lines"
    ),
    "collects": MetricSpec(
        "Collects",
        "number of items collected",
        unit="number per day",
        report_group="Sales",
        scale_basis="lines",
    ),
    "carts": MetricSpec(
        "Carts",
        "number of items added to a cart",
        unit="number per day",
        report_group="Sales",
        scale_basis="lines",
    ),
    "cancellations": MetricSpec(
        "Cancellations",
        "number of held products cancelled",
        unit="number per day",
        report_group="Sales",
        direction=LOWER_IS_BETTER,
        scale_basis="lines",
    ),
    "click_rate": MetricSpec(
        "Click rate",
        "slate clicks per impression",
        unit="share",
        report_group="Slates",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="impressions",
    ),
    "slate_conversion_rate": MetricSpec(
        "Slate conversion rate",
        "lines purchased through a slate per impression",
        unit="share",
        report_group="Slates",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="impressions",
    ),
    "conversion_rate": MetricSpec(
        "Conversion rate",
        "fraction of visits with a purchase or an order",
        unit="share",
        report_group="Sales",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="visits",
    ),
    "satisfaction": MetricSpec(
        "Satisfaction",
        "mean shopper satisfaction at the end of a visit",
        unit="-1 to 1",
        report_group="Customers",
        direction=HIGHER_IS_BETTER,
        aggregation="pooled",
        denominator="visits",
    ),
    "retention": MetricSpec(
        "Retention",
        "fraction of the first day's customers who have not churned",
        unit="share",
        report_group="Customers",
        direction=HIGHER_IS_BETTER,
        aggregation="last",
    ),
    "lifetime_value": MetricSpec(
        "Lifetime value",
        "mean cumulative revenue from the first day's customers, including churned customers",
        unit="money",
        report_group="Customers",
        direction=HIGHER_IS_BETTER,
        aggregation="last",
    ),
}

_ACTION_BY_METRIC = {"clicks": CLICK, "collects": COLLECT, "carts": CART, "cancellations": CANCEL}
_TOTAL_METRICS = (
    *("revenue", "margin", "purchases", "visits", "shoppers", "members", "attributed_revenue"),
    *("attributed_purchases", "impressions", "empty_slates", "slate_clicks", "utility", "coupon_cost"),
)
# This maps each rate metric to the fields of `_TOTALS_DTYPE` that are its numerator and its denominator.
_RATE_METRICS = {
    "click_rate": ("slate_clicks", "impressions"),
    "slate_conversion_rate": ("attributed_purchases", "impressions"),
    "conversion_rate": ("converted_visits", "visits"),
    "satisfaction": ("satisfaction_sum", "visits"),
}
# These totals are not reported, but are needed to compute the rates, `retention` and `lifetime_value`.
_AUXILIARY_TOTALS = ("converted_visits", "satisfaction_sum", "cohort_size", "cohort_revenue")
_TOTALS_DTYPE = np.dtype(
    [*((name, "f8") for name in (*_TOTAL_METRICS, *_AUXILIARY_TOTALS)), ("action_counts", "f8", ORDER + 1)]
)
_USER_RECORD_DTYPE = np.dtype([("last_visit_day", "i4"), ("segment", "i2"), ("in_cohort", "?")], align=True)
# While visit i is processed, the user record of visit `i + _PREFETCH_DISTANCE` is prefetched into the CPU cache.
_PREFETCH_DISTANCE = 8


class SalesMetrics(BuiltinMeasure):
    """Daily totals and rates by segment.

    `retention` and `lifetime_value` refer to the cohort of customers who are present at the start of the run.
    """

    def __init__(self, context: MeasureContext) -> None:
        market = context.market
        day_count = context.day_count
        self._market = market
        self._initial_users = market.shopper_table.state.user.copy()
        self._user_records = _create_user_records(market.segment_of_user)
        self._user_records["in_cohort"][self._initial_users[self._initial_users >= 0]] = True
        self._item_costs = np.array(market.shop.items.get("cost", ()), float)
        # The extra row stores the customer counts at the end of the last day.
        self._totals = np.zeros((day_count + 1, max(len(market.segments), 1)), _TOTALS_DTYPE)
        self._fallback_counts = np.zeros(day_count)
        self._count_members(0)

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Accumulate the totals of the day that has just ended."""
        _accumulate_visit_totals(
            day._events,
            self._user_records,
            self._item_costs,
            day_index,
            self._totals[day_index],
        )
        self._fallback_counts[day_index] = day._fallback_count
        self._count_members(day_index + 1)

    def _count_members(self, day_index: int) -> None:
        """Record the current customer count and cohort size as the values at the start of day `day_index`."""
        _count_members_by_segment(
            self._market.shopper_table.state.user,
            self._initial_users,
            self._market.segment_of_row,
            self._totals[day_index],
        )

    def get_series(self, previous_series: MetricSeries) -> MetricSeries:
        """Return the daily series, omitting cost, funnel and cancellation metrics that do not apply to the market."""
        parameters = self._market.parameters
        is_segmented = bool(self._market.segments)
        extended_totals = {
            name: prepend_total(self._totals[name], is_segmented) for name in _TOTALS_DTYPE.names or ()
        }
        totals = {name: values[:-1] for name, values in extended_totals.items()}
        cohort_size = extended_totals["cohort_size"]
        series = {name: totals[name] for name in _TOTAL_METRICS if name != "margin" or len(self._item_costs)}
        for name, action in _ACTION_BY_METRIC.items():
            if len(parameters.cancellation_rates) if action == CANCEL else parameters.funnel.views_per_visit:
                series[name] = totals["action_counts"][..., action]
        return (
            series
            | {"fallback_slates": self._fallback_counts[:, None]}
            | {
                name: divide_or_nan(totals[numerator], totals[denominator])
                for name, (numerator, denominator) in _RATE_METRICS.items()
            }
            | {"retention": divide_or_nan(cohort_size[1:], cohort_size[:1])}
            | {"lifetime_value": divide_or_nan(totals["cohort_revenue"].cumsum(axis=0), cohort_size[:1])}
        )


def compute_group_totals(market: Market, group_by_user: np.ndarray, group_count: int) -> np.ndarray:
    """Return the totals of `market.yesterday` for an arbitrary grouping of the users.

    The result is a structured array of shape (`group_count`,) with fields such as `revenue` and `visits`.
    """
    totals = np.zeros(group_count, _TOTALS_DTYPE)
    _accumulate_visit_totals(
        market.yesterday._events, _create_user_records(group_by_user), np.empty(0), 0, totals
    )
    return totals


def _create_user_records(segment_by_user: np.ndarray) -> np.ndarray:
    user_records = np.zeros(len(segment_by_user), _USER_RECORD_DTYPE)
    user_records["last_visit_day"] = -1
    user_records["segment"] = segment_by_user
    return user_records


@kernel
def _count_members_by_segment(
    user_by_row: np.ndarray, initial_user_by_row: np.ndarray, segment_by_row: np.ndarray, totals: np.ndarray
) -> None:
    """Write the fields `members` and `cohort_size` of `totals`, which has one record per segment.

    `members` is the number of current customers. `cohort_size` counts those who were also present at the start.
    """
    # One pass per segment can use vector instructions, which makes it faster than a single pass for all segments.
    for segment, segment_totals in enumerate(totals):
        member_count = cohort_size = 0
        for row in range(len(user_by_row)):
            is_member = (user_by_row[row] >= 0) & (segment_by_row[row] == segment)
            member_count += is_member
            cohort_size += is_member & (user_by_row[row] == initial_user_by_row[row])
        segment_totals["members"] = member_count
        segment_totals["cohort_size"] = cohort_size


@kernel
def _accumulate_visit_totals(
    events: EventBatch, user_records: np.ndarray, item_costs: np.ndarray, day_index: int, totals: np.ndarray
) -> None:
    """Add the visits and lines of `events` to `totals` (by segment), and update `last_visit_day` in `user_records`."""
    line_start = 0
    for visit_index, visit in enumerate(events.visits):
        prefetch_cache_line(
            user_records, events.visits[min(visit_index + _PREFETCH_DISTANCE, len(events.visits) - 1)]["user"]
        )
        user_record = user_records[visit["user"]]
        segment_totals = totals[user_record["segment"]]
        revenue, is_converted = _accumulate_line_totals(
            events.lines, line_start, line_start + visit["lines"], item_costs, segment_totals
        )
        line_start += visit["lines"]
        segment_totals["cohort_revenue"] += revenue * user_record["in_cohort"]
        if visit["kind"] == SHOPPER_VISIT:
            impression_count = 0
            for position in range(events.slates.shape[1]):
                impression_count += events.slates[visit_index, position] >= 0
            segment_totals["impressions"] += impression_count
            segment_totals["empty_slates"] += impression_count == 0
            segment_totals["visits"] += 1
            segment_totals["converted_visits"] += is_converted
            segment_totals["shoppers"] += user_record["last_visit_day"] != day_index
            segment_totals["slate_clicks"] += visit["taken"]
            segment_totals["utility"] += visit["utility"]
            segment_totals["satisfaction_sum"] += visit["satisfaction"]
            user_record["last_visit_day"] = day_index


@inline_kernel
def _accumulate_line_totals(
    lines: np.ndarray, start: int, stop: int, item_costs: np.ndarray, segment_totals: np.ndarray
) -> tuple[float, bool]:
    """Add `lines[start:stop]` to `segment_totals`. Return their revenue, and whether any is a purchase or an order."""
    revenue = attributed_revenue = cost = 0.0
    purchase_count = attributed_count = order_count = 0
    # With an unsigned index, the compiled code omits the check for negative indices.
    for line_index in range(np.uint64(start), np.uint64(stop)):
        line = lines[line_index]
        if line["action"] != BUY:
            segment_totals["action_counts"][line["action"]] += 1
            order_count += line["action"] == ORDER
            continue
        amount = np.float64(line["price"]) * line["quantity"]
        revenue = revenue + amount
        purchase_count = purchase_count + 1
        attributed_revenue = attributed_revenue + amount * (line["position"] > 0)
        attributed_count = attributed_count + (line["position"] > 0)
        if line["discount"] > 0:
            segment_totals["coupon_cost"] += amount * line["discount"] / (DISCOUNT_UNITS - line["discount"])
        if len(item_costs) > 0:
            cost += item_costs[line["item"]] * line["quantity"]
    segment_totals["revenue"] += revenue
    segment_totals["margin"] += revenue - cost
    segment_totals["purchases"] += purchase_count
    segment_totals["attributed_revenue"] += attributed_revenue
    segment_totals["attributed_purchases"] += attributed_count
    return revenue, purchase_count + order_count > 0
