"""Tests of the basic built-in recommenders, and of how a study retrains recommenders and validates their slates."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare
from threadpoolctl import threadpool_limits

import footfall
from footfall.models.recommenders.baselines import RandomRecommender
from footfall.models.recommenders.buy_again import BuyAgainRecommender
from footfall.models.recommenders.collaborative.als import AlsRecommender
from footfall.models.recommenders.popular import PopularityRecommender
from support.factories import PLUGINS_PATH
from support.recommender_inputs import NOW, make_purchase_events, make_request


def fit_recommender(recommender, events, item_count=20):
    """Fit `recommender` on `events` and return it. The shop has 61 users and `item_count` available items."""
    items = pd.DataFrame({"item": range(item_count)})
    users = pd.DataFrame({"user": range(61)})
    recommender.shop = footfall.Shop(items, users, 0, np.ones(item_count, bool))
    # Limit BLAS to one thread, as the simulation does. Otherwise, the `implicit` library emits a warning.
    with threadpool_limits(1):
        recommender.fit(events, NOW)
    return recommender


def test_popular_decays_counts_breaks_ties_by_item_and_accumulates_across_fits():
    events = make_purchase_events(0, [7, 7, 7, 9, 4], days_ago=[3, 3, 3, 1, 1])
    recommender = fit_recommender(PopularityRecommender(half_life=1), events)
    assert recommender.recommend(make_request([0], k=4)).tolist() == [[4, 9, 7, -1]]
    recommender.fit(make_purchase_events(0, [7], days_ago=0), NOW + pd.Timedelta(1, "D"))
    assert recommender.recommend(make_request([0], k=4)).tolist() == [[7, 4, 9, -1]]


def test_buy_again_ranks_purchase_history_and_pads_with_bestsellers():
    recommender = fit_recommender(BuyAgainRecommender(half_life=10), make_purchase_events(0, [5, 5, 8]))
    request = make_request(
        [0, 1], k=5, past_items=[2, 5, 5, 3, 3, 3, -1], past_ages=[1, 2, 2, 50, 50, 50, np.inf]
    )
    assert recommender.recommend(request).items.tolist() == [[5, 2, 3, 8, -1]] * 2


def test_buy_again_parameters_upweight_small_baskets_and_bestsellers():
    request = make_request([0], k=2, past_items=[2, 3, 4, 5, 6], past_ages=[1, 1, 1, 1, 2])
    for params, expected in (({}, [2, 3]), ({"small_baskets": 0.5}, [6, 2]), ({"popularity": 0.5}, [5, 2])):
        recommender = fit_recommender(BuyAgainRecommender(**params), make_purchase_events(0, [5]))
        assert recommender.recommend(request).items.tolist() == [expected]


def test_random_is_uniform_in_every_position_without_duplicates():
    recommender = fit_recommender(RandomRecommender(), None, item_count=6)
    slates, propensities, *_ = recommender.recommend(make_request([0] * 6000, k=10))
    assert (np.sort(slates, axis=1) == np.arange(6)).all()
    assert all(chisquare(np.bincount(column)).pvalue > 0.001 for column in slates.T)
    assert propensities == pytest.approx(1 / 6)


def test_als_recovers_two_clusters_and_recommends_bestsellers_to_cold_start_user():
    # Even users buy even items, and odd users buy odd items. User 60 has no purchases.
    user, item = np.nonzero(np.add.outer(np.arange(60), np.arange(20)) % 2 == 0)
    is_observed = np.random.default_rng(0).random(len(user)) < 0.7
    events = make_purchase_events(user[is_observed], item[is_observed])
    slates = fit_recommender(AlsRecommender(factors=2), events).recommend(make_request(range(61), k=10)).items
    assert (slates[:60] % 2 == np.arange(60)[:, None] % 2).all()
    bestsellers = fit_recommender(PopularityRecommender(), events).recommend(make_request([0], k=10))[0]
    assert (slates[60] == bestsellers).all()


def test_als_top_k_search_matches_exhaustive_scoring():
    rng = np.random.default_rng(1)
    events = make_purchase_events(rng.integers(60, size=9000), (500 * rng.random(9000) ** 3).astype(int))
    recommender = fit_recommender(AlsRecommender(factors=8, min_buyers=1), events, item_count=500)
    expected = np.argsort(-recommender._user_factors[:60] @ recommender._item_factors.T, axis=1)[:, :10]
    assert (recommender.recommend(make_request(range(60), k=10)).items == expected).all()


@pytest.mark.report
def test_recommenders_run_without_warmup_history(run_study):
    study = run_study(warmup={"days": 0}, recommenders=["popular", "buy-again", "als"])
    impressions = study.metrics.query("metric == 'impressions'").groupby("recommender")["value"]
    assert impressions.first()["popular"] == impressions.first()["als"] == 0
    assert (impressions.last() > 0).all()


def test_retraining_follows_schedule(run_study):
    arms = [
        {"name": period, "kind": "popular", "retrain": period, "params": {"half_life": 0.1}}
        for period in ("never", "5d")
    ]
    study = run_study(recommenders=arms, slate=30)
    for arm_name, distinct_slate_count in (("never", 1), ("5d", 2)):
        impressions = study.events(arm_name).query("action == 'impression'")
        assert impressions.groupby("visit")["item"].agg(tuple).nunique() == distinct_slate_count


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("ids", "item_rows"),
        ("floats", "integers from 0 to"),
        ("twice", "twice"),
        ("flat", "shape"),
        ("ragged", "differ in length"),
        ("propensity", "values > 0 and <= 1"),
        ("raises", r"example_plugins.py, line \d+\): ZeroDivisionError"),
    ],
)
def test_invalid_slate_error_reports_arm_date_and_cause(run_study, tmp_path, fault, message):
    arm = {"name": "custom", "kind": f"{PLUGINS_PATH}:FaultyRecommender", "params": {"fault": fault}}
    with pytest.raises(footfall.InputError, match=f"'custom' on 2021-03-01.*{message}"):
        run_study(recommenders=[arm])
    assert not list(tmp_path.iterdir())


@pytest.mark.report
def test_failed_arm_does_not_affect_results_of_other_arms(run_study):
    failing_arm = {"name": "custom", "kind": f"{PLUGINS_PATH}:DelayedFailureRecommender"}
    other_arms = ["none", "popular"]
    with pytest.raises(
        footfall.ArmsFailed, match=r"'custom' on 2021-03-04.*\n.*other arms' results"
    ) as error_info:
        run_study(recommenders=[failing_arm, *other_arms], days=5)
    study = error_info.value.study
    pd.testing.assert_frame_equal(study.metrics, run_study(recommenders=other_arms, days=5).metrics)
    assert list(study.summary["failed"]) == ["custom"]
    assert "is excluded" in study.report.read_text()
    partition_names = sorted(path.name for path in (study.folder / "events").iterdir())
    assert partition_names == [f"recommender={arm_name}" for arm_name in other_arms]


def test_empty_and_fallback_slates_are_counted(run_study):
    arm = {"name": "custom", "kind": f"{PLUGINS_PATH}:PartialFallbackRecommender"}
    study = run_study(recommenders=[arm], days=3)
    totals = study.metrics.groupby("metric")["value"].sum()
    visits_by_item = study.events("custom").query("action == 'impression'").groupby("item")["visit"].nunique()
    assert totals["fallback_slates"] == visits_by_item.iloc[0] > 20
    assert totals["empty_slates"] == totals["visits"] - visits_by_item.sum() > 20
