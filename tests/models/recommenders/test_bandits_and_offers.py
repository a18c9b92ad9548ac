"""Tests of the bandit and timed-offer recommenders, on synthetic events with known patterns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import footfall
from footfall.models.recommenders.bandits import ThompsonRecommender, UcbRecommender
from footfall.models.recommenders.baselines import RandomRecommender
from footfall.models.recommenders.popular import PopularityRecommender
from footfall.models.recommenders.timed_offers import TimedOffersRecommender
from support.recommender_inputs import NOW, make_purchase_events, make_request


def fit_recommender(recommender, events, item_count=40):
    """Fit `recommender` on `events` and return it.

    The shop has 201 users and `item_count` items. An item's category is its index modulo 4.
    """
    items = pd.DataFrame({"item": range(item_count), "category": np.arange(item_count) % 4, "price": 1.0})
    users = pd.DataFrame({"user": range(201)})
    recommender.shop = footfall.Shop(items, users, 0, np.ones(item_count, bool))
    recommender.fit(events, NOW)
    return recommender


def get_slate_items(recommendation):
    """Return `recommendation.items` if `recommendation` is a `Slates` object, and otherwise `recommendation` itself."""
    return getattr(recommendation, "items", recommendation)


def request_slates(recommender, visit_count, k=3, day=0):
    """Return the slates for `visit_count` visits of user 0. Each `day` uses different random number keys."""
    rng_keys = np.arange(visit_count) + visit_count * day
    request = replace(make_request([0] * visit_count, k), _rng_keys=rng_keys)
    return get_slate_items(recommender.recommend(request))


def make_slate_events(slates, is_accepted, time):
    """Return an impression for each entry of `slates`, plus a click and a purchase where `is_accepted` is true."""
    visit, position_index = np.indices(slates.shape).reshape(2, -1)
    rows = pd.DataFrame(
        {"visit": visit, "item": slates.ravel(), "position": position_index + 1, "time": time}
    )
    responses = [rows[is_accepted.ravel()].assign(action=action) for action in ("click", "buy")]
    return pd.concat([rows.assign(action="impression"), *responses], ignore_index=True)


def test_bandits_find_highest_acceptance_rates_among_60_000_items():
    """Check that the bandits find items 8, 13 and 21, which have the highest acceptance rate.

    Sales decrease with the item index, so these items are not the top sellers. Their acceptance rate is 5 times that of
    the other items among the first 30.
    """
    rng = np.random.default_rng(0)
    acceptance_rates = np.full(60_000, 0.001)
    acceptance_rates[:30] = 0.04
    acceptance_rates[[8, 13, 21]] = 0.2
    sales_weights = 1 / np.arange(5, 60_005)
    purchases = make_purchase_events(0, rng.choice(60_000, 20_000, p=sales_weights / sales_weights.sum()))

    def simulate_final_acceptance_rate(recommender):
        """Refit `recommender` daily for 14 days, and return the mean acceptance rate of the last day's items."""
        fit_recommender(recommender, purchases, item_count=60_000)
        for day in range(14):
            slates = request_slates(recommender, 400, day=day)
            # The acceptance probability is divided by the slate position, which simulates position bias.
            is_accepted = rng.random(slates.shape) < acceptance_rates[slates] / [1, 2, 3]
            today = NOW + pd.Timedelta(day, "D")
            recommender.fit(make_slate_events(slates, is_accepted, today), today + pd.Timedelta(1, "D"))
        return acceptance_rates[slates].mean()

    baseline_rate = max(
        simulate_final_acceptance_rate(PopularityRecommender()),
        simulate_final_acceptance_rate(RandomRecommender()),
    )
    assert simulate_final_acceptance_rate(UcbRecommender()) > 2 * baseline_rate
    assert simulate_final_acceptance_rate(ThompsonRecommender()) > 2 * baseline_rate


def test_ucb_recommends_available_bestsellers_without_impressions():
    purchases = make_purchase_events(0, [7] * 9 + [3] * 5 + [9] * 3 + [4])
    recommender = fit_recommender(UcbRecommender(), purchases)
    assert request_slates(recommender, 1).tolist() == [[7, 3, 9]]
    recommender.shop.available[3] = False
    recommender.fit(purchases, NOW)
    assert request_slates(recommender, 1).tolist() == [[7, 9, 4]]


def test_thompson_ranks_item_first_with_posterior_probability_of_being_best():
    # Both items have 50 impressions. Item 0 is accepted twice and item 1 never, so their Gamma posteriors have the
    # shapes 3 and 1. The sample for item 0 is therefore the larger one with probability 1 - 1/2^3 = 7/8.
    slates = np.repeat([[0], [1]], 50, axis=0)
    events = make_slate_events(slates, np.arange(100) < 2, NOW - pd.Timedelta(1, "s"))
    top_items = request_slates(fit_recommender(ThompsonRecommender(), events, item_count=2), 4000, k=1)
    assert (top_items == 0).mean() == pytest.approx(7 / 8, abs=0.04)


def make_purchases_with_follow_ups():
    """Return 3000 purchases in the category `user % 4`, plus follow-up purchases.

    About half of the purchases have a follow-up in the category `(user + 1) % 4`, on average one hour later.
    """
    rng = np.random.default_rng(0)
    user = rng.integers(200, size=3000)
    age_days = rng.uniform(1, 60, 3000)
    has_follow_up = rng.random(3000) < 0.5
    follow_up_age_days = age_days[has_follow_up] - rng.exponential(1 / 24, has_follow_up.sum())
    category = np.r_[user % 4, (user[has_follow_up] + 1) % 4]
    item = category + 4 * rng.integers(10, size=len(category))
    return make_purchase_events(np.r_[user, user[has_follow_up]], item, np.r_[age_days, follow_up_age_days])


def test_timed_offers_use_per_user_rates_and_excitation_from_latest_visit():
    events = make_purchases_with_follow_ups()
    users = np.arange(200)
    timed_offers = fit_recommender(TimedOffersRecommender(discount=0.2, coupons=2), events)
    baselines = [
        fit_recommender(baseline, events) for baseline in (PopularityRecommender(), RandomRecommender())
    ]
    for day in range(2):
        timed_offers.fit(events, NOW + pd.Timedelta(day, "D"))
        # The predicted category must be `user % 4` if the latest purchase is 30 days old. It must be the follow-up
        # category `(user + 1) % 4` if that purchase is 0.02 days old.
        for age_days, category_offset in ((30, 0), (0.02, 1)):
            request = replace(
                make_request(users, past_items=[0, -1], past_ages=[age_days, np.inf]),
                past_items=np.c_[users % 4, [-1] * 200],
            )
            recommendations = [recommender.recommend(request) for recommender in (timed_offers, *baselines)]
            expected_categories = (users + category_offset) % 4
            accuracy, *baseline_accuracies = (
                (get_slate_items(recommendation)[:, 0] % 4 == expected_categories).mean()
                for recommendation in recommendations
            )
            assert accuracy > 0.95 and max(baseline_accuracies) < 0.35
            assert (recommendations[0].discounts == [0.2, 0.2, 0]).all()


def test_timed_offers_fall_back_without_coupons_if_no_model_is_fitted():
    recommender = fit_recommender(TimedOffersRecommender(), make_purchase_events(0, [5, 5, 8]))
    slates = recommender.recommend(make_request([200]))
    assert slates.items.tolist() == [[5, 8, -1]] and slates.fallback.all() and slates.discounts is None


@pytest.mark.parametrize("kind", ["ucb", "thompson", "timed-offers"])
def test_events_are_independent_of_stepping_mode(scenario, kind):
    def simulate_third_day_events(stepping):
        arm = {"kind": kind, "retrain": "1d"}
        market = footfall.open_market(scenario | {"recommenders": [arm], "stepping": stepping}, threads=1)
        market.advance(72)
        return market.yesterday.events_with_impressions

    events = simulate_third_day_events("batch")
    pd.testing.assert_frame_equal(events, simulate_third_day_events("process"))
    assert (events["source"].eq("recommended") & events["action"].eq("buy")).any()
