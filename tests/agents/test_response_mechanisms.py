"""Tests of the mechanisms by which shoppers respond to recommendations.

They cover appeal, boredom, satisfaction, taste drift, coupons, budgets and word of mouth, as well as the oracle
recommender, the rescaling of the baseline arm and the purchase funnel. `make_market` disables each mechanism unless the
test sets its response parameter.
"""

from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.agents.visit.word_of_mouth import AdjacencyCsr
from footfall.models.recommenders.oracle import OracleRecommender
from footfall.simulation.measures.collector import MetricCollector
from footfall.simulation.measures.reference_data import ReferenceData
from support.factories import (
    FixedSlateRecommender,
    collect_events,
    make_identical_profiles,
    make_market,
    select_purchases,
)

RARE_ITEM = 38  # the catalogue row of a FOOD item that shoppers rarely buy without a recommendation


def simulate_events(world, recommender=None, day_count=20, shopper_count=2000, **response_overrides):
    """Return the events of a market of identical shoppers.

    If `recommender` is a list of item rows, every shopper is shown that list as a fixed slate.
    """
    if isinstance(recommender, list):
        recommender = FixedSlateRecommender(recommender)
    profiles = make_identical_profiles(world, shopper_count)
    return collect_events(make_market(world, profiles, recommender, **response_overrides), day_count)


def make_rare_item_market(world, **options):
    """Return a market of 2,000 identical shoppers who are shown only `RARE_ITEM`.

    `options` are passed to `make_market`.
    """
    profiles = make_identical_profiles(world, 2000)
    return make_market(world, profiles, FixedSlateRecommender([RARE_ITEM]), **options)


@pytest.fixture(scope="module")
def baseline(world):
    """Return the events of a market without a recommender."""
    return simulate_events(world)


def compute_mean_appeal(events):
    """Return the utility per examined slate item."""
    return events.visits["utility"].sum() / events.visits["seen"].sum(dtype=int)


class CouponRecommender(FixedSlateRecommender):
    """Recommends a fixed slate with the same `discount` on every item."""

    def __init__(self, items, discount):
        super().__init__(items)
        self.discount = discount

    def recommend(self, request):
        slates = super().recommend(request)
        return footfall.Slates(slates, discounts=np.full(slates.shape, self.discount))


def test_appeal_is_weighted_mean_of_components(world, baseline):
    topic_weights = world.item_model.topic_weights[RARE_ITEM]
    cosine = topic_weights.sum() / np.linalg.norm(topic_weights) / np.sqrt(len(topic_weights))
    angular_similarity = 1 - 2 * np.arccos(cosine) / np.pi
    components = {"prior": angular_similarity, "learned": 1, "spontaneous": 0.5, "imperative": 0.4}
    for name, expected in components.items():
        events = simulate_events(world, CouponRecommender([RARE_ITEM], 0.2), 20, **{"learned": 0, name: 1})
        assert compute_mean_appeal(events) == pytest.approx(expected, rel=0.02)

    weights = dict(zip(components, (0.1, 0.2, 0.3, 0.4), strict=True))
    events = simulate_events(world, CouponRecommender([RARE_ITEM], 0.2), take=0.5, **weights)
    mean_appeal = compute_mean_appeal(events)
    assert mean_appeal == pytest.approx(
        sum(weights[name] * components[name] for name in components), rel=0.01
    )
    planned_fraction = (baseline.lines["item"] == RARE_ITEM).sum() / len(baseline.visits)
    expected_take_rate = planned_fraction + (1 - planned_fraction) * 0.5 * mean_appeal
    assert events.visits["taken"].mean() == pytest.approx(expected_take_rate, rel=0.04)


def test_boredom_reduces_appeal_of_repeated_slate(world):
    assert compute_mean_appeal(simulate_events(world, [RARE_ITEM], 1, boredom=0.2)) > 0.9
    assert compute_mean_appeal(simulate_events(world, [RARE_ITEM], 60, boredom=0.2)) < 0.3
    assert compute_mean_appeal(simulate_events(world, [RARE_ITEM], 60)) == 1


@pytest.mark.parametrize(("expectation", "sign"), [(0, 1), (1, -1)])
def test_loyalty_scales_visit_rate_with_satisfaction(world, baseline, expectation, sign):
    # With `expectation` 0, the slate has appeal 1 and satisfies the shoppers. With `expectation` 1, it has appeal 0 and
    # dissatisfies them.
    response = {
        "learned": 1 - expectation,
        "imperative": expectation,
        "expectation": expectation,
        "carryover_days": 1e3,
    }
    without_loyalty = simulate_events(world, [RARE_ITEM], **response)
    assert len(without_loyalty.visits) == len(baseline.visits)
    assert without_loyalty.visits["satisfaction"][-1000:].mean() == pytest.approx(0.85 * sign, abs=0.07)

    market = make_rare_item_market(world, loyalty=0.3, **response)
    market.advance(24 * 100)
    visit_ratio = len(collect_events(market, 20).visits) / len(baseline.visits)
    assert visit_ratio == pytest.approx(1 + 0.3 * sign, rel=0.03)


def test_dissatisfied_shoppers_churn_permanently(world):
    market = make_rare_item_market(world, learned=0, imperative=1, expectation=1, leaving=0.05)
    events = collect_events(market, 20)
    has_churned = market.shopper_table.state.user < 0
    # `leaving` is the probability of churn after a visit at the minimum satisfaction of -1.
    assert has_churned.sum() == pytest.approx(-0.05 * events.visits["satisfaction"].sum(), rel=0.1)
    assert len(market.shoppers) == len(market.agents) - 1 == 2000 - has_churned.sum()
    assert not has_churned[collect_events(market, 5).visits["user"]].any()

    satisfied_market = make_rare_item_market(world, leaving=1)
    satisfied_market.advance(24 * 5)
    assert len(satisfied_market.shoppers) == 2000


def test_retention_delays_churn_of_satisfied_shoppers(run_study):
    def count_final_shopper_days(retention):
        response = {"pickiness": 0, "expectation": 0, "boredom": 0, "loyalty": 0, "retention": retention}
        population = {"size": 1000, "growth_per_year": -0.99}
        study = run_study(
            recommenders=["popular"], response=response, population=population, days=60, output={}
        )
        return study.metrics.query("metric == 'shoppers'")["value"][-20:].sum()

    assert count_final_shopper_days(1) > 1.2 * count_final_shopper_days(0)


def test_taste_drift_moves_individual_tastes_and_preserves_population_mean(world):
    market = make_market(world, make_identical_profiles(world, 3000), taste_drift=0.5, carryover_days=10)
    market.advance(24 * 60)
    taste_offsets = market.shopper_table.state.taste_offset
    assert taste_offsets.sum(axis=1).mean() > 0.25
    topic_fractions = taste_offsets.sum(axis=0) / taste_offsets.sum()
    assert topic_fractions == pytest.approx(world.item_model.topic_prevalence, abs=0.02)

    market_without_drift = make_market(world, make_identical_profiles(world, 100))
    market_without_drift.advance(24 * 60)
    assert not market_without_drift.shopper_table.state.taste_offset.any()


def test_coupons_raise_take_rate_by_elasticity_and_reduce_revenue(world, baseline):
    def count_added_lines(**response_overrides):
        events = simulate_events(world, CouponRecommender([RARE_ITEM], 0.5), take=0.1, **response_overrides)
        return len(events.lines) - len(baseline.lines)

    def compute_first_day_metrics(discount):
        market = make_market(world, make_identical_profiles(world, 2000), CouponRecommender([0], discount))
        collector = MetricCollector(market, 1, ReferenceData.from_market(world, market))
        market.step()
        collector.on_day_end(0)
        return {name: values.item() for name, values in collector.get_series().items()}

    # Halving the price multiplies the acceptance probability by 0.5 ** -elasticity = 4.
    assert count_added_lines(elasticity=2) / count_added_lines() == pytest.approx(4, rel=0.07)
    full_price = compute_first_day_metrics(0)
    discounted = compute_first_day_metrics(0.25)
    assert full_price["coupon_cost"] == 0 < discounted["coupon_cost"]
    assert discounted["revenue"] + discounted["coupon_cost"] == pytest.approx(full_price["revenue"], rel=1e-6)
    assert discounted["coupon_cost"] == pytest.approx(0.25 * full_price["attributed_revenue"], rel=1e-5)
    with pytest.raises(footfall.InputError, match="discounts must"):
        simulate_events(world, CouponRecommender([0], 20), 1)


def test_budget_offsets_fraction_of_added_spend(world, baseline):
    def compute_added_spend(budget):
        lines = simulate_events(world, [RARE_ITEM], take=0.5, budget=budget).lines
        return lines["price"] @ lines["quantity"] - baseline.lines["price"] @ baseline.lines["quantity"]

    # With `budget` 0.5, shoppers compensate for half of the added spend on later visits. The ratio is slightly above
    # 0.5, because they have not yet compensated for their last visit.
    assert compute_added_spend(0.5) / compute_added_spend(0) == pytest.approx(0.55, abs=0.05)


def test_word_of_mouth_affects_only_neighbours_and_adds_no_lines(world):
    def count_lines_by_group(referral_probability):
        """Return the counts of all lines and of `RARE_ITEM` lines, by group of 500 shoppers.

        Only group 0 is shown `RARE_ITEM`, and each of its shoppers has one neighbour in group 1.
        """
        network = AdjacencyCsr(np.r_[:500, np.full(1501, 500)], np.arange(500, 1000, dtype=np.int32))
        market = make_rare_item_market(world, network=network, take=1, word_of_mouth=referral_probability)
        market.recommender_index_by_user[500:] = -1
        table = collect_events(market, 20).to_frame()
        groups = table["user"] // 500
        return np.bincount(groups), np.bincount(groups[table["item"] == RARE_ITEM])

    line_counts, rare_counts = count_lines_by_group(1)
    baseline_line_counts, baseline_rare_counts = count_lines_by_group(0)
    assert rare_counts[1] > 3 * baseline_rare_counts[1]
    assert np.array_equal(rare_counts[2:], baseline_rare_counts[2:])
    assert np.array_equal(line_counts[1:], baseline_line_counts[1:])


def test_oracle_has_highest_utility_and_subclass_is_rejected(run_study, world):
    study = run_study(
        recommenders=["none", "random", "popular", "buy-again", "als", "oracle"], output={}, response={}
    )
    utility = study.comparisons.query("metric == 'utility'").set_index("recommender")["mean"]
    assert utility["none"] == 0
    assert utility.idxmax() == "oracle"

    class OracleSubclass(OracleRecommender):
        pass

    with pytest.raises(footfall.InputError, match="only to the built-in oracle"):
        simulate_events(world, OracleSubclass(), 1)


def test_baseline_arm_is_rescaled_to_activity_of_log(run_study):
    def compute_arm_means(baseline_arm):
        overrides = {"population": {"size": 1500}, "days": 30, "warmup": {"days": 60}, "output": {}}
        study = run_study(recommenders=["none", "popular"], baseline=baseline_arm, **overrides)
        means = study.comparisons.pivot(index="recommender", columns="metric", values="mean")
        return means[["visits", "purchases"]]

    unscaled = compute_arm_means("none")
    rescaled = compute_arm_means("popular")
    assert (unscaled.loc["popular"] > 1.04 * unscaled.loc["none"]).all()
    assert list(rescaled.loc["popular"]) == pytest.approx(list(unscaled.loc["none"]), rel=0.015)
    assert (rescaled.loc["none"] < 0.97 * unscaled.loc["none"]).all()


def test_funnel_adds_actions_and_preserves_purchase_times_and_count(world, baseline):
    rates = {"visits": 3, "click": 9, "collect": 0.5, "cart": 2, "from_cart": 0.3, "carted_at_once": 0.2}
    events = simulate_events(replace(world, log_summary=replace(world.log_summary, funnel_rates=rates)))
    table = events.to_frame()
    purchases = select_purchases(table)
    actions_per_line = table["action"].value_counts() / len(baseline.lines)
    assert len(events.visits) / len(baseline.visits) == pytest.approx(3, rel=0.02)
    assert_frame_equal(purchases[["time", "user"]], select_purchases(baseline.to_frame())[["time", "user"]])
    assert list(actions_per_line[["click", "collect", "cart"]]) == pytest.approx([9, 0.5, 2], rel=0.07)

    # A purchase differs from the baseline only if the item was added to the cart earlier.
    substitutions = purchases[purchases["item"] != baseline.lines["item"]]
    assert 0.15 < len(substitutions) / len(purchases) < 0.3
    first_cart_times = table.query("action == 'cart'").groupby(["user", "item"])["time"].min()
    user_item_pairs = list(zip(substitutions["user"], substitutions["item"], strict=True))
    assert (first_cart_times[user_item_pairs].to_numpy() < substitutions["time"]).all()
