"""Tests that a shock changes the simulated events by the configured amount, and affects only its targets.

A shock quantity is a key such as `traffic`, `demand` or `price`. The test world has the categories FOOD, DRINK and
TOYS, with 40 items each. The item in catalogue row i has the id 1000 + i.
"""

from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.agents.state.event_batch import BUY
from footfall.models.recommenders.popular import PopularityRecommender
from footfall.models.timing.model import TimingModel
from footfall.simulation.config.shocks import NAMED_CURVES, SERIES_QUANTITIES
from support.factories import FixedSlateRecommender, collect_events, make_identical_profiles, make_market


def simulate_three_weeks(world, *shocks, recommender=None, **response_overrides):
    """Return one event batch per week. By default, `shocks` are active during the second week."""
    dated_shocks = [{"start": "2021-03-08", "days": 7} | shock for shock in shocks]
    profiles = make_identical_profiles(world, 3000)
    market = make_market(world, profiles, recommender, shocks=dated_shocks, **response_overrides)
    return [collect_events(market, 7) for _ in range(3)]


def count_lines_by_category(world, events):
    """Return the number of lines in each category, in the order FOOD, DRINK, TOYS."""
    return np.bincount(world.item_sampler.slot_records["category"][events.lines["item"]], minlength=3)


def count_item_purchases(world, events, item_id):
    purchases = events.lines[events.lines["action"] == BUY]
    return np.count_nonzero(world.catalogue["item"].to_numpy()[purchases["item"]] == item_id)


@pytest.mark.parametrize("multiplier", [0, 0.4, 20])
def test_traffic_multiplies_visits_only_while_active(world, multiplier):
    strongly_exciting_timing = TimingModel.from_week_factors(
        world.timing.week_factors, np.array([0.5, 168, 1440]), np.tile(0.25 * np.eye(3), (3, 1, 1))
    )
    world = replace(world, timing=strongly_exciting_timing)
    baseline = simulate_three_weeks(world)
    shocked = simulate_three_weeks(world, {"traffic": multiplier})
    assert len(shocked[1].visits) == pytest.approx(multiplier * len(baseline[1].visits), rel=0.03)
    assert_frame_equal(shocked[0].to_frame(), baseline[0].to_frame())
    assert (shocked[2].visits["visit"] == baseline[2].visits["visit"]).all()


@pytest.mark.parametrize("multiplier", [0, 0.4, 20])
def test_category_demand_multiplies_its_lines_in_all_baskets(world, multiplier):
    baseline = simulate_three_weeks(world)
    shocked = simulate_three_weeks(world, {"demand": multiplier, "categories": ["DRINK"]})
    line_ratios = count_lines_by_category(world, shocked[1]) / count_lines_by_category(world, baseline[1])
    assert line_ratios == pytest.approx([1, multiplier, 1], rel=0.03)
    assert (count_lines_by_category(world, shocked[2]) == count_lines_by_category(world, baseline[2])).all()


def test_visits_added_by_traffic_cause_no_visit_carryover(world):
    settings = {
        "recommender": FixedSlateRecommender([37, 38]),
        "take": 1,
        "visit_carryover": 0.4,
        "carryover_days": 1,
    }
    baseline = simulate_three_weeks(world, **settings)
    shocked = simulate_three_weeks(world, {"traffic": 20}, **settings)
    assert len(shocked[1].visits) == pytest.approx(20 * len(baseline[1].visits), rel=0.03)
    assert len(shocked[2].visits) == pytest.approx(len(baseline[2].visits), rel=0.02)


def test_recommended_item_with_zero_demand_is_not_sold(world):
    drink_item_row = int(world.item_model.slot_offsets[1])
    before, during, _ = simulate_three_weeks(
        world,
        {"demand": 0, "categories": ["DRINK"]},
        recommender=FixedSlateRecommender([drink_item_row]),
        take=1,
    )
    assert (before.lines["position"] > 0).sum() > 0
    assert count_lines_by_category(world, during)[1] == 0


def test_shocks_whose_multipliers_cancel_out_change_no_event(world):
    baseline = simulate_three_weeks(world)
    shocked = simulate_three_weeks(world, {"traffic": 4}, {"traffic": 0.25, "demand": 1})
    for baseline_week, shocked_week in zip(baseline, shocked, strict=True):
        assert_frame_equal(baseline_week.to_frame(), shocked_week.to_frame(), check_exact=True)


def record_daily_traffic(world, shocks, day_count=8):
    """Return the traffic multiplier on each of the first `day_count` days."""
    market = make_market(world, make_identical_profiles(world, 1), shocks=shocks)
    multipliers = []
    for _ in range(day_count):
        multipliers.append(market.parameters.modifiers.traffic[0])
        market.step()
    return multipliers


@pytest.mark.parametrize(
    ("shocks", "expected_traffic"),
    [
        (
            [
                {"start": "2021-02-01", "days": 31, "traffic": 2},
                {"start": "2021-03-03", "days": 2, "traffic": 0.25},
            ],
            [2, 2, 0.5, 0.25, 1, 1, 1, 1],
        ),
        ([{"start": "2021-03-02", "days": 4, "traffic": 5, "curve": "ramp"}], [1, 2, 3, 4, 5, 1, 1, 1]),
        (
            [{"start": "2021-03-05", "days": "forever", "traffic": 9, "curve": "decay", "half_life": 1}],
            [1, 1, 1, 1, 9, 5, 3, 2],
        ),
        ([{"start": "2021-03-01", "traffic": [3, 2], "every": "3d"}], [3, 2, 1, 3, 2, 1, 3, 2]),
        ([{"start": "2021-03-02", "traffic": {0: 1, 4: 3}}], [1, 1, 1.5, 2, 2.5, 3, 1, 1]),
        ([{"start": "2019-03-03", "days": 1, "traffic": 0, "every": "1y"}], [1, 1, 0, 1, 1, 1, 1, 1]),
        ([{"holidays": "KR", "traffic": 0.5}], [0.5, 1, 1, 1, 1, 1, 1, 1]),  # Independence Movement Day
    ],
)
def test_daily_multiplier_follows_curves_recurrence_and_overlap(world, shocks, expected_traffic):
    assert record_daily_traffic(world, shocks) == pytest.approx(expected_traffic)


@pytest.mark.parametrize("multiplier", [0, 0.4, 3])
def test_item_demand_does_not_affect_other_items(world, multiplier):
    baseline = simulate_three_weeks(world)[1]
    shocked = simulate_three_weeks(world, {"demand": multiplier, "items": [1030]})[1]
    baseline_count = count_item_purchases(world, baseline, 1030)
    shocked_count = count_item_purchases(world, shocked, 1030)
    assert shocked_count == pytest.approx(multiplier * baseline_count, rel=0.1)
    assert len(shocked.lines) - shocked_count == pytest.approx(
        len(baseline.lines) - baseline_count, rel=0.005
    )


def test_price_economy_advertising_and_competition_follow_response_parameters(world):
    baseline = simulate_three_weeks(world)[1]
    for shock, response_overrides, expected_line_ratio in [
        ({"price": 0.5}, {"elasticity": 1.5}, 0.5**-1.5),
        ({"price": 0.5}, {}, 1),
        ({"price": 0.5, "demand": 1.2}, {"elasticity": 1.5}, 1.2),
        ({"economy": 0.5}, {"income_elasticity": 0.7}, 0.5**0.7),
        ({"advertising": 0.5}, {"advertising_lift": 0.6}, 1.3),
        ({"competition": 4}, {"rivalry": 0.5}, 0.5),
    ]:
        shocked = simulate_three_weeks(world, shock, **response_overrides)[1]
        assert len(shocked.lines) / len(baseline.lines) == pytest.approx(expected_line_ratio, rel=0.03)
        price_ratio = shocked.lines["price"].mean() / baseline.lines["price"].mean()
        assert price_ratio == pytest.approx(shock.get("price", 1), rel=0.03)


def test_hours_shock_redistributes_visits_and_preserves_total(world):
    def compute_hour_9_odds(visits):
        fraction = (visits["time"] % 24 // 1 == 9).mean()
        return fraction / (1 - fraction)

    baseline = simulate_three_weeks(world)[1].visits
    shocked = simulate_three_weeks(world, {"hours": {9: 6}})[1].visits
    assert len(shocked) == pytest.approx(len(baseline), rel=0.03)
    assert compute_hour_9_odds(shocked) / compute_hour_9_odds(baseline) == pytest.approx(6, rel=0.1)


def test_unavailable_item_is_substituted_and_not_shown(world):
    baseline = simulate_three_weeks(world, recommender=FixedSlateRecommender([0]))
    shocked = simulate_three_weeks(
        world, {"available": False, "items": [1000]}, recommender=FixedSlateRecommender([0])
    )
    assert [count_item_purchases(world, week, 1000) > 0 for week in shocked] == [True, False, True]
    # A negative entry is an empty slate position.
    assert (shocked[1].slates < 0).all()
    assert len(shocked[1].lines) == len(baseline[1].lines)


def test_tastes_shock_redirects_fraction_of_category_demand_to_items(world):
    baseline = simulate_three_weeks(world)
    shocked = simulate_three_weeks(world, {"tastes": 0.3, "items": [1038], "days": "forever"})
    fraction_before, _, fraction_after = (
        count_item_purchases(world, week, 1038) / count_lines_by_category(world, week)[0] for week in shocked
    )
    assert fraction_after == pytest.approx(0.3 + 0.7 * fraction_before, abs=0.015)
    assert len(shocked[2].lines) == len(baseline[2].lines)


def test_launch_affects_sales_only_from_its_start_date(run_study):
    launch = {"start": "2021-03-06", "launch": 4, "categories": "TOYS", "tastes": 0.5}
    baseline = run_study(recommenders=["random"], shocks=[]).events("random")
    shocked = run_study(recommenders=["random"], shocks=[launch]).events("random")
    assert_frame_equal(baseline[baseline["time"] < "2021-03-06"], shocked[shocked["time"] < "2021-03-06"])
    toy_events = shocked.query("time >= '2021-03-06' and category == 'TOYS' and source == 'organic'")
    # Launched items have negative ids.
    assert (toy_events["item"] < 0).mean() == pytest.approx(0.5, abs=0.12)


def test_segment_shock_does_not_affect_other_segments(run_study):
    def simulate_segment_revenue(shocks):
        study = run_study(recommenders=["none"], population={"size": 300, "segments": "age"}, shocks=shocks)
        return study.segments.query("metric == 'revenue'").groupby("segment")["value"].sum()

    shock = {"start": "2021-03-01", "days": 10, "segments": "old", "traffic": 0}
    baseline = simulate_segment_revenue([])
    shocked = simulate_segment_revenue([shock])
    assert baseline["old"] > 0
    assert shocked["old"] == 0
    assert shocked["young"] == baseline["young"]
    with pytest.raises(footfall.InputError, match="Did you mean 'old'"):
        simulate_segment_revenue([shock | {"segments": "olds"}])


def sample_shock(rng, is_neutral=False):
    """Return a shock in the second week with a random target, curve and quantities.

    If `is_neutral` is true, every quantity has the value that should have no effect.
    """
    shock = {
        "start": f"2021-03-{rng.integers(8, 12):02}",
        "days": int(rng.integers(1, 4)),
        "curve": str(rng.choice(NAMED_CURVES)),
    }
    targets = [{"categories": ["FOOD"]}, {"items": rng.integers(1000, 1120, 3).tolist()}, {}]
    shock |= targets[rng.integers(3)]
    for quantity_name in (
        rng.choice(["demand", "price", "economy", "advertising"]),
        rng.choice(["traffic", "competition"]),
    ):
        shock[str(quantity_name)] = (
            SERIES_QUANTITIES[quantity_name].neutral
            if is_neutral
            else rng.uniform(0.3, 1 if quantity_name == "advertising" else 2)
        )
    if is_neutral:
        return shock | {"hours": [1] * 24, "available": True}
    extra_quantities = [{"hours": {10: 3}}, {"available": False}, {"stock": 20}]
    if "items" in shock:
        extra_quantities.append({"tastes": 0.2})
    return shock | extra_quantities[rng.integers(len(extra_quantities))]


def simulate_two_weeks(world, shocks):
    """Return a frame of 14 days of events, including the impressions of a popularity recommender."""
    response_overrides = {
        "take": 0.3,
        "elasticity": 1,
        "rivalry": 0.3,
        "imperative": 0.2,
        "habit_carryover": 1,
        "loyalty": 0.5,
    }
    profiles = make_identical_profiles(world, 200)
    market = make_market(world, profiles, PopularityRecommender(), shocks=shocks, **response_overrides)
    return collect_events(market, 14).to_frame(include_impressions=True)


@pytest.mark.parametrize("seed", range(6))
def test_random_shocks_are_causal_and_commutative_and_neutral_shocks_have_no_effect(world, seed):
    rng = np.random.default_rng(seed)
    shocks = [sample_shock(rng) for _ in range(4)]
    baseline = simulate_two_weeks(world, [])
    shocked = simulate_two_weeks(world, shocks)
    assert not shocked.equals(baseline)

    earliest_start = min(shock["start"] for shock in shocks)
    assert_frame_equal(
        shocked[shocked["time"] < earliest_start],
        baseline[baseline["time"] < earliest_start],
        check_exact=True,
    )
    assert_frame_equal(simulate_two_weeks(world, shocks[::-1]), shocked, check_exact=True)

    neutral_shocks = [sample_shock(rng, is_neutral=True) for _ in range(3)]
    assert_frame_equal(simulate_two_weeks(world, neutral_shocks), baseline, check_exact=True)


@pytest.mark.parametrize("stock_units", [0, 7, 60])
def test_stock_is_not_oversold_and_orders_are_fulfilled_in_arrival_order(run_study, stock_units):
    item_ids = [1000, 1041]
    shocks = [
        {
            "start": "2021-03-01",
            "days": 5,
            "every": "5d",
            "stock": stock_units,
            "items": item_ids,
            "demand": 3,
        }
    ]
    arm = {"name": "popular", "kind": "popular", "retrain": "5h"}
    study = run_study(recommenders=[arm], shocks=shocks)
    events = study.events("popular")
    assert_frame_equal(
        events, run_study(recommenders=[arm], shocks=shocks, stepping="process").events("popular")
    )

    limited_item_events = events[events["item"].isin(item_ids)]
    is_second_period = limited_item_events["time"] >= "2021-03-06"
    units_sold = limited_item_events.groupby([is_second_period, "item"])["quantity"].sum()
    # Each of the 2 items sells out in each of the 2 five-day periods, which gives 4 totals.
    assert list(units_sold) == [stock_units] * (4 if stock_units else 0)

    first_period_events = limited_item_events.query("item == 1000 and time < '2021-03-06'")
    order_visits = first_period_events.query("action == 'order'")["visit"]
    purchase_visits = first_period_events.query("action == 'buy'")["visit"]
    assert list(purchase_visits) == list(order_visits[: len(purchase_visits)])

    metric_totals = study.metrics.groupby("metric")["value"].sum()
    assert metric_totals["visits"] == events["visit"].nunique()
    assert metric_totals["revenue"] == pytest.approx((events["price"] * events["quantity"]).sum(), rel=1e-5)


@pytest.mark.parametrize("shock", [{"tastes": 0.8, "items": [1038]}, {"demand": 0.2, "items": [1000]}])
def test_slate_utility_reflects_shocked_preferences(world, shock):
    def compute_utility_ratio(item_row):
        recommender = FixedSlateRecommender([item_row])
        before, during, _ = simulate_three_weeks(world, shock, recommender=recommender, pickiness=0.1)
        return during.visits["utility"].mean() / before.visits["utility"].mean()

    # Both shocks reduce the preference for item row 0. Only the `tastes` shock favours item row 38.
    assert compute_utility_ratio(0) < 0.5
    assert compute_utility_ratio(38) > (3 if "tastes" in shock else 0.95)


def test_later_item_shock_does_not_alter_earlier_category_shock(world):
    category_shock = {"start": "2021-03-01", "days": 14, "categories": ["FOOD"], "demand": 3}
    neutral_item_shock = {"start": "2021-03-14", "days": 1, "items": [1100], "demand": 1}
    actual = simulate_two_weeks(world, [category_shock, neutral_item_shock])
    expected = simulate_two_weeks(world, [category_shock])
    assert_frame_equal(actual, expected, check_exact=True)


def test_default_recommenders_handle_fully_unavailable_catalogue(run_study):
    study = run_study(
        shocks=[{"start": "2021-03-02", "days": 8, "available": False}], output={"shock_effects": False}
    )
    totals = study.metrics.query("'2021-03-02' <= date < '2021-03-10'").groupby("metric")["value"].sum()
    assert totals["visits"] > 0
    assert totals["purchases"] == totals["impressions"] == 0


@pytest.mark.parametrize(
    "shock_fields", [{"launch": 3, "categories": "FOOD", "tastes": 0.5}, {"days": 5, "stock": 3}]
)
def test_curve_on_launch_or_stock_shock_is_rejected(run_study, shock_fields):
    with pytest.raises(footfall.InputError, match="curve"):
        run_study(shocks=[{"start": "2021-03-02", "curve": "ramp"} | shock_fields])
