"""Tests of how shoppers respond to a slate. Each test enables only the mechanisms whose effect it checks.

A planned line is a basket line that the shopper would buy without any recommendation. The response parameters, such as
`take` and `replacement`, are defined in models/response_parameters.py.
"""

from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from footfall.models.recommenders.baselines import RandomRecommender
from footfall.models.timing.model import TimingModel
from support.factories import (
    FixedSlateRecommender,
    collect_events,
    make_identical_profiles,
    make_market,
    select_purchases,
)

RARE_ITEM = 38  # the catalogue row of a FOOD item that shoppers rarely buy without a recommendation


def make_slate_market(world, slate=None, **response_overrides):
    """Return a market of 2,000 identical shoppers who are shown the fixed `slate`, or no slate if it is None."""
    recommender = FixedSlateRecommender(slate) if slate else None
    return make_market(world, make_identical_profiles(world, 2000), recommender, **response_overrides)


def simulate_events(world, slate=None, **response_overrides):
    """Return the events of the first 20 days of a market from `make_slate_market`."""
    return collect_events(make_slate_market(world, slate, **response_overrides), 20)


def simulate_after_exposure(world, item, **response_overrides):
    """Recommend `item` for 30 days, and return the events of the next 10 days, which have no recommender."""
    market = make_slate_market(world, [item], take=1, **response_overrides)
    market.advance(24 * 30)
    market.recommender_index_by_user[:] = -1
    return collect_events(market, 10)


def count_lines(events, item, only_attributed=False):
    """Count the lines of `item`. If `only_attributed` is true, count only lines attributed to a slate position."""
    lines = events.lines[events.lines["item"] == item]
    return (lines["position"] > 0).sum() if only_attributed else len(lines)


@pytest.fixture(scope="module")
def baseline(world):
    """Return the events of a market without a recommender."""
    return simulate_events(world)


def test_planned_item_is_attributed_to_slate_but_changes_no_purchase(world, baseline):
    events = simulate_events(
        world, [0], attention=0.5, habit_carryover=1, taste_carryover=1, visit_carryover=0.5
    )
    assert_frame_equal(select_purchases(events.to_frame()), select_purchases(baseline.to_frame()))
    attributed_count = count_lines(events, 0, only_attributed=True)
    assert attributed_count == pytest.approx(0.5 * count_lines(baseline, 0), rel=0.05)


def test_examination_probability_decreases_with_slate_position(world):
    events = simulate_events(world, [36, 37, 38, 39], take=1, attention=0.8, position_bias=1)
    examination_rates = np.bincount(events.lines["position"])[1:] / len(events.visits)
    assert examination_rates == pytest.approx(0.8 / np.arange(1, 5), rel=0.04)


def test_accepted_item_adds_line(world, baseline):
    events = simulate_events(world, [RARE_ITEM], take=0.3)
    visits_without_item = len(baseline.visits) - count_lines(baseline, RARE_ITEM)
    assert len(events.lines) - len(baseline.lines) == pytest.approx(0.3 * visits_without_item, rel=0.04)


def test_replacement_adds_line_only_if_category_is_not_planned(world, baseline):
    events = simulate_events(world, [RARE_ITEM], take=1, replacement=1)
    table = baseline.to_frame()
    is_food = world.item_sampler.slot_records["category"][table["item"]] == 0
    food_visit_count = table["visit"][is_food].nunique()
    assert len(events.lines) - len(baseline.lines) == len(baseline.visits) - food_visit_count
    assert count_lines(events, RARE_ITEM) >= len(baseline.visits)


def test_added_lines_displace_later_lines_of_same_category(world, baseline):
    market = make_slate_market(world, [RARE_ITEM], take=0.3, displacement=0.6)
    events = collect_events(market, 20)
    pending_counts = market.shopper_table.state.displaced_line_counts
    added_count = count_lines(events, RARE_ITEM, only_attributed=True) - count_lines(baseline, RARE_ITEM)
    displaced_count = len(baseline.lines) + added_count - len(events.lines) + pending_counts.sum()
    assert displaced_count == pytest.approx(0.6 * added_count, rel=0.06)
    assert pending_counts[:, 1:].sum() == 0


def test_items_with_higher_appeal_are_accepted_more_often(world, baseline):
    popular_added_count, rare_added_count = (
        len(simulate_events(world, [item], take=1, pickiness=0.05).lines) - len(baseline.lines)
        for item in (0, RARE_ITEM)
    )
    assert popular_added_count > 1.5 * rare_added_count > 0


def test_distraction_drops_planned_lines_only_for_low_appeal_slate(world, baseline):
    low_appeal = simulate_events(world, [37, RARE_ITEM], pickiness=1, distraction=0.05)
    assert 1 - len(low_appeal.lines) / len(baseline.lines) == pytest.approx(2 * 0.05, rel=0.1)
    high_appeal = simulate_events(world, [37, RARE_ITEM], pickiness=0, distraction=0.05)
    assert len(high_appeal.lines) == len(baseline.lines)


def test_recommended_purchases_enter_habit_only_with_habit_carryover(world):
    world = replace(world, item_model=world.item_model._replace(novelty_weight=np.full(3, 20.0)))
    unexposed_market = make_slate_market(world)
    unexposed_market.advance(24 * 30)
    unexposed = collect_events(unexposed_market, 10)
    assert_frame_equal(simulate_after_exposure(world, RARE_ITEM).to_frame(), unexposed.to_frame())
    with_carryover = simulate_after_exposure(world, RARE_ITEM, habit_carryover=1)
    assert count_lines(with_carryover, RARE_ITEM) > 2 * count_lines(unexposed, RARE_ITEM)


def test_taste_carryover_shifts_taste_towards_recommended_items_and_decays(world):
    # A very large `novelty_weight` makes item choice depend only on taste, not on habit.
    world = replace(world, item_model=world.item_model._replace(novelty_weight=np.full(3, 1e9)))

    # In the test log, each user buys only even or only odd items. `RARE_ITEM` is even, so it shifts taste towards the
    # even items.
    def compute_even_item_fraction(**response_overrides):
        events = simulate_after_exposure(world, RARE_ITEM, **response_overrides)
        return (events.lines["item"] % 2 == 0).mean()

    baseline_fraction = compute_even_item_fraction()
    assert compute_even_item_fraction(taste_carryover=0.2) > baseline_fraction + 0.2
    fraction_after_decay = compute_even_item_fraction(taste_carryover=0.2, carryover_days=0.01)
    assert fraction_after_decay == pytest.approx(baseline_fraction, abs=0.005)


def test_visit_carryover_causes_additional_visits(world):
    timing = TimingModel.from_week_factors(world.timing.week_factors, np.ones(1), 0.3 * np.eye(3)[None])
    world = replace(world, timing=timing)
    baseline = simulate_events(world)
    events = simulate_events(world, [37, RARE_ITEM, 39], take=1, visit_carryover=0.2, carryover_days=0.1)
    # Each visit causes 0.2 further visits on average, so the visit count is multiplied by 1 + 0.2 + 0.2**2 + ...
    assert len(events.visits) / len(baseline.visits) == pytest.approx(1 / (1 - 0.2), rel=0.02)


def test_impressions_precede_purchases_of_visit_and_have_propensities(world):
    market = make_market(world, make_identical_profiles(world, 50), RandomRecommender(), take=0.5)
    table = collect_events(market, 5).to_frame(include_impressions=True)
    for _, visit_events in table.groupby("visit"):
        impressions = visit_events[:10]
        lines = visit_events[10:]
        assert impressions["position"].tolist() == list(range(1, 11))
        assert set(impressions["action"]) == {"impression"}
        assert set(lines["action"]) == {"buy"}
        # The recommender samples uniformly from the 120 items.
        assert impressions["propensity"].to_numpy() == pytest.approx(1 / 120)
        attributed_lines = lines[lines["source"] == "recommended"]
        shown_items = impressions["item"].to_numpy()[attributed_lines["position"].to_numpy(int) - 1]
        assert (shown_items == attributed_lines["item"]).all()
