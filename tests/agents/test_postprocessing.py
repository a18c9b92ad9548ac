"""Tests of `PostprocessedRecommender`, which implements the arm keys `explore`, `diversify` and `exclude_owned`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import footfall
from footfall.agents.serving.postprocessing import PostprocessedRecommender
from footfall.models.recommenders.baselines import RandomRecommender
from footfall.models.recommenders.oracle import OracleRecommender
from support.factories import FixedSlateRecommender, make_identical_profiles, make_market
from support.recommender_inputs import NOW, make_request

VISIT_COUNT = 60_000


def wrap_recommender(inner, categories="aaaabbcc", unavailable_items=(), once=False, **options):
    """Return a fitted `PostprocessedRecommender` whose shop has one item per character of `categories`."""
    recommender = PostprocessedRecommender(inner, **options)
    items = pd.DataFrame({"item": range(len(categories)), "category": list(categories)})
    available = ~items["item"].isin(unavailable_items).to_numpy()
    recommender.shop = footfall.Shop(items, pd.DataFrame({"user": [0]}), 0, available, once)
    recommender.fit(None, NOW)
    return recommender


class CouponFallbackRecommender(FixedSlateRecommender):
    """Gives item i a discount of i percent, and marks every slate as a fallback."""

    def recommend(self, request):
        items = super().recommend(request)[:, : request.k]
        return footfall.Slates(items, discounts=items / 100, fallback=np.ones(len(request), bool))


class TwoSlateRecommender(footfall.Recommender):
    """Samples one of two slates at random, and does not report propensities."""

    def recommend(self, request):
        return np.where(request.random(1) < 0.3, [0, 1, 2], [2, 3, 0])


@pytest.mark.parametrize(
    "inner", [FixedSlateRecommender([5, 1]), CouponFallbackRecommender([5, 1, 2]), RandomRecommender()]
)
def test_propensities_match_observed_frequencies(inner):
    recommender = wrap_recommender(inner, unavailable_items=[7], explore=0.3)
    slates = recommender.recommend(make_request([0] * VISIT_COUNT))
    for items, propensities in zip(slates.items.T, slates.propensities.T, strict=True):
        assert set(items) - {-1} == set(range(7))
        for item in range(7):
            (propensity,) = np.unique(propensities[items == item])
            tolerance = 4 * (propensity / VISIT_COUNT) ** 0.5
            assert (items == item).mean() == pytest.approx(propensity, abs=tolerance)


@pytest.mark.parametrize("options", [{}, {"diversify": 0.5, "exclude_owned": True}])
def test_inverse_propensity_weights_are_unbiased_for_stochastic_inner_recommender(options):
    request = make_request([0] * VISIT_COUNT, past_items=[2], past_ages=[1])
    slates = wrap_recommender(TwoSlateRecommender(), explore=0.5, **options).recommend(request)
    for items, propensities in zip(slates.items.T, slates.propensities.T, strict=True):
        mean_weights = np.bincount(items[items >= 0], 1 / propensities[items >= 0]) / VISIT_COUNT
        # The expected weight is 1 for every item that can be shown. With `exclude_owned`, item 2 is never shown.
        assert mean_weights == pytest.approx([1, 1, int(not options), 1, 1, 1, 1, 1], abs=0.06)


def test_discounts_stay_aligned_with_items_and_fallback_flag_is_propagated():
    request = make_request([0] * 2000, past_items=[1], past_ages=[1])
    inner = CouponFallbackRecommender(range(8))
    slates = wrap_recommender(inner, explore=0.25, diversify=1, exclude_owned=True).recommend(request)
    assert slates.fallback.mean() == pytest.approx(0.75, abs=0.04)
    assert (slates.items[slates.fallback] == [0, 4, 6]).all()
    assert slates.discounts == pytest.approx(np.isin(slates.items, [4, 6]) * slates.items / 100)


@pytest.mark.parametrize(
    ("weight", "expected"), [(0.1, [0, 1, 2, 3]), (0.22, [0, 1, 4, 2]), (0.9, [0, 4, 6, 1])]
)
def test_diversify_promotes_items_of_new_categories(weight, expected):
    recommender = wrap_recommender(FixedSlateRecommender(range(8)), diversify=weight)
    assert recommender.recommend(make_request([0], k=4)).items.tolist() == [expected]


def test_owned_and_unavailable_items_are_replaced_by_lower_ranked_items():
    request = make_request([0], past_items=[0, 3, -1], past_ages=[1, 2, np.inf])
    recommender = wrap_recommender(FixedSlateRecommender(range(8)), unavailable_items=[1], exclude_owned=True)
    assert recommender.recommend(request).items.tolist() == [[2, 4, 5]]


def test_exclude_owned_uses_consumed_items_in_single_purchase_world():
    consumed_by_row = [[1, 2, 4], [0]]

    def filter_unconsumed(candidates):
        """Return the first two unconsumed `candidates` for each of the two shoppers, padded with -1."""
        rows = np.broadcast_to(candidates, (2, candidates.shape[-1]))
        return np.array(
            [[*row[~np.isin(row, [-1, *consumed_by_row[i]])], -1, -1][:2] for i, row in enumerate(rows)]
        )

    request = make_request([0, 0], k=2, past_items=[0], past_ages=[400])
    request = replace(request, _filter_unconsumed=filter_unconsumed)
    recommender = wrap_recommender(
        FixedSlateRecommender(range(8)), once=True, exclude_owned=True, diversify=1
    )
    assert recommender.recommend(request).items.tolist() == [[0, 5], [1, 4]]


def test_invalid_inner_slate_is_rejected():
    with pytest.raises(footfall.InputError, match="item row 3 twice"):
        wrap_recommender(FixedSlateRecommender([3, 3]), explore=1).recommend(make_request([0]))


def test_subclasses_cannot_access_hidden_state_through_wrapper(world):
    class WrapperSubclass(PostprocessedRecommender):
        pass

    class OracleSubclass(OracleRecommender):
        pass

    for recommender in (
        WrapperSubclass(OracleRecommender(), explore=0.1),
        PostprocessedRecommender(OracleSubclass(), explore=0.1),
    ):
        with pytest.raises(footfall.InputError, match="only to the built-in oracle"):
            make_market(world, make_identical_profiles(world, 20), recommender).step()


def test_postprocessing_applies_in_market_with_both_stepping_modes(scenario):
    def simulate_events(stepping="batch", **arm_options):
        overrides = {"recommenders": [{"kind": "oracle", **arm_options}], "stepping": stepping}
        market = footfall.open_market(scenario | overrides, threads=1)
        daily_events = []
        for _ in range(4):
            market.step()
            daily_events.append(market.yesterday.events_with_impressions)
        return pd.concat(daily_events, ignore_index=True)

    def count_top_categories(events):
        """Return the number of distinct categories in the first three slate positions of each visit."""
        impressions = events.query("action == 'impression' and position <= 3")
        # Each category consists of 40 consecutive item rows.
        return (impressions["item"] // 40).groupby(impressions["visit"]).nunique()

    def count_impressions_after_purchase(events):
        purchases = events.query("action == 'buy'")
        first_purchase_times = purchases.groupby(["user", "item"])["time"].min().rename("purchase_time")
        impressions = events.query("action == 'impression'").join(first_purchase_times, on=["user", "item"])
        return (impressions["time"] > impressions["purchase_time"]).sum()

    options = {"explore": 0.1, "diversify": 0.8, "exclude_owned": True}
    baseline = simulate_events()
    postprocessed = simulate_events(**options)
    pd.testing.assert_frame_equal(postprocessed, simulate_events("process", **options))
    assert count_impressions_after_purchase(baseline) > 50
    assert count_impressions_after_purchase(postprocessed) == 0
    assert count_top_categories(postprocessed).mean() > count_top_categories(baseline).mean() + 0.5
    assert postprocessed.query("action == 'impression'")["propensity"].notna().all()


def test_explore_above_one_is_rejected(run_study):
    with pytest.raises(footfall.InputError, match=r"explore.*from 0 to 1"):
        run_study(recommenders=[{"kind": "popular", "explore": 10}])
