"""Tests of `Market.get_visit_rate_multiplier`, and of the distinction between shopper visits and order fills.

An order fill is a record that fulfils an earlier order of an item with limited stock. It is stored with the visits.
"""

from contextlib import closing

import numpy as np

from footfall.agents.state.event_batch import ORDER_FILL, VISIT_DTYPE
from support.factories import collect_events, make_identical_profiles, make_market


def test_visit_rate_multiplier_combines_traffic_and_loyalty(world):
    shock = {"start": "2021-03-01", "days": 5, "traffic": 3}
    with closing(
        make_market(world, make_identical_profiles(world, 3), shocks=[shock], loyalty=0.5)
    ) as market:
        market.shopper_table.state.scalars["satisfaction"] = [-1, 0, 0.5]
        rows = np.array([2, 0])

        # The multiplier is traffic * (1 + loyalty * satisfaction). The second call passes explicit satisfaction
        # values, which are used instead of those in the shopper table.
        assert market.get_visit_rate_multiplier(rows).tolist() == [3.75, 1.5]
        assert market.get_visit_rate_multiplier(rows, np.array([0.0, 1.0])).tolist() == [3, 4.5]


def test_order_fills_are_marked_and_excluded_from_day_visits(world):
    shock = {"start": "2021-03-01", "days": 5, "stock": 2, "categories": "FOOD"}
    with closing(make_market(world, make_identical_profiles(world, 200), shocks=[shock])) as market:
        events = collect_events(market, 1)
        day_visits = market.yesterday.visits

    order_fills = events.visits[~events.is_shopper_visit]
    assert len(order_fills) > 0
    assert (order_fills["kind"] == ORDER_FILL).all()
    assert day_visits["visit"].is_unique
    assert len(day_visits) == len(events.visits) - len(order_fills)
    assert list(day_visits) == [
        "time",
        "visit",
        "user",
        "lines",
        "lead",
        "seen",
        "taken",
        "utility",
        "satisfaction",
    ]
    # The field "kind" fits into the alignment padding, so it does not enlarge a record.
    assert VISIT_DTYPE.itemsize == 40
