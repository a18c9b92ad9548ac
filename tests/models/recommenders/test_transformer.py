"""Tests of the monthly tokens and of the transformer and XGBoost recommenders, on histories with known patterns."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import footfall
from footfall.analysis.evaluation.temporal_split import TemporalSplit, TrainingLog
from footfall.models.recommenders.baselines import RandomRecommender
from footfall.models.recommenders.popular import PopularityRecommender
from footfall.models.recommenders.sequential.boosted_trees import XgboostRecommender
from footfall.models.recommenders.sequential.tokens import MonthlyHoldings, UserAttributeEncoder
from footfall.models.recommenders.sequential.transformer import TransformerRecommender

CUTOFF_TIME = pd.Timestamp("2021-06-01")
make_small_transformer = partial(
    TransformerRecommender, months=3, layers=1, epochs=8, rate=0.01, device="cpu"
)
parametrize_recommenders = pytest.mark.parametrize(
    "make_recommender",
    [make_small_transformer, partial(XgboostRecommender, months=3, trees=8)],
    ids=["transformer", "xgboost"],
)


def make_monthly_purchases(items):
    """Return one purchase per user on the 10th of each month, starting in January 2021.

    `items` contains the purchased items, with shape (users, months).
    """
    user, month = np.indices(items.shape).reshape(2, -1)
    time = pd.date_range("2021-01-01", periods=items.shape[1], freq="MS")[month] + pd.Timedelta(9, "D")
    return pd.DataFrame(
        {
            "time": time,
            "user": user,
            "visit": range(len(user)),
            "item": items.ravel(),
            "quantity": 1,
            "spend": 1.0,
        }
    )


def make_lag_two_purchases(user_count=300):
    """Return 6 months of purchases in which each user's item in month t is (item[t - 2] + 1) % 8.

    The item in month t is independent of the item in month t - 1.
    """
    initial_items = np.random.default_rng(0).integers(8, size=(user_count, 2))
    return make_monthly_purchases(np.hstack([(initial_items + step) % 8 for step in range(3)]))


def compute_precision_at_1(recommender, split):
    slates = split.fit_and_recommend(recommender, split.build_minimal_shop(), k=1)
    return split.compute_scores(slates)["precision"].mean()


@parametrize_recommenders
def test_recommender_learns_dependency_at_lag_of_two_months(make_recommender):
    split = TemporalSplit(make_lag_two_purchases(), CUTOFF_TIME, horizon_days=30)
    assert compute_precision_at_1(make_recommender(new_only=False), split) > 0.9
    assert compute_precision_at_1(PopularityRecommender(), split) < 0.2
    assert compute_precision_at_1(RandomRecommender(), split) < 0.2


@parametrize_recommenders
def test_attributes_predict_purchases_of_cold_start_users(make_recommender):
    rng = np.random.default_rng(1)
    users = pd.DataFrame({"user": range(440), "home": rng.choice(["flat", "house"], 440)})
    users["age"] = rng.choice([25.0, 70.0], 440)
    preferred_items = (2 * (users["home"] == "house") + (users["age"] > 50)).to_numpy()
    items = np.where(rng.random((400, 5)) < 0.3, preferred_items[:400, None], 4)
    training_log = TrainingLog(make_monthly_purchases(items), CUTOFF_TIME, shape=(440, 5))
    recommender = make_recommender(months=1)
    recommender.shop = training_log.build_shop(users, pd.DataFrame({"item": range(5), "category": "all"}))
    training_log.fit_recommender(recommender)
    slates = training_log.request_slates(recommender, np.arange(400, 440), k=2)
    assert (slates == preferred_items[400:, None]).any(axis=1).all()


@parametrize_recommenders
def test_slates_exclude_owned_items_and_are_independent_of_batch_size(make_recommender):
    purchases = make_lag_two_purchases(60)
    training_log = TrainingLog(purchases, CUTOFF_TIME)

    def fit_with_unavailable_item():
        recommender = make_recommender()
        recommender.shop = TrainingLog(purchases, CUTOFF_TIME).build_minimal_shop()
        training_log.fit_recommender(recommender)
        recommender.shop.available[3] = False
        return recommender

    recommender = fit_with_unavailable_item()
    unbatched_slates = np.vstack(
        [training_log.request_slates(recommender, np.array([user]), k=3) for user in range(60)]
    )
    batched_slates = training_log.request_slates(fit_with_unavailable_item(), np.arange(60), k=3)
    assert (unbatched_slates == batched_slates).all()
    owned_items = purchases["item"][purchases["time"].dt.month == 5].to_numpy()
    assert (unbatched_slates >= 0).all()
    assert not (unbatched_slates == owned_items[:, None]).any()


@parametrize_recommenders
def test_recommender_falls_back_until_it_has_two_months_of_history(make_recommender):
    purchases = make_lag_two_purchases(40)
    recommender = make_recommender()
    last_fit_time = None
    for cutoff_date, expected_fallback in (
        ("2021-01-01", True),
        ("2021-02-01", True),
        ("2021-03-01", False),
        ("2021-06-01", False),
    ):
        training_log = TrainingLog(purchases, pd.Timestamp(cutoff_date))
        recommender.shop = training_log.build_minimal_shop()
        training_log.fit_recommender(recommender, last_fit_time)
        last_fit_time = training_log.cutoff_time
        slates = recommender.recommend(training_log.build_request(recommender, np.arange(5), k=3))
        assert (slates.fallback == expected_fallback).all()


@parametrize_recommenders
def test_vocabulary_is_limited_to_bestsellers_with_stable_indices(make_recommender):
    items = np.tile([59_999, 500, 7, 7, 7], (20, 1))
    items[:5, 1] = 42
    recommender = make_recommender(products=2)
    last_fit_time = None
    for cutoff_date, expected in (("2021-03-01", [59_999, 500]), ("2021-06-01", [59_999, 7])):
        training_log = TrainingLog(
            make_monthly_purchases(items), pd.Timestamp(cutoff_date), shape=(100_000, 60_000)
        )
        recommender.shop = training_log.build_minimal_shop()
        training_log.fit_recommender(recommender, last_fit_time)
        last_fit_time = training_log.cutoff_time
        assert recommender.product_rows.tolist() == expected


def test_embeddings_cluster_users_by_next_purchase():
    purchases = make_lag_two_purchases()
    recommender = make_small_transformer()
    with pytest.raises(footfall.InputError, match="two months"):
        recommender.embeddings(np.arange(3))
    split = TemporalSplit(purchases, CUTOFF_TIME, horizon_days=30)
    split.fit_and_recommend(recommender, split.build_minimal_shop())
    embeddings = recommender.embeddings(np.arange(300))
    assert embeddings.shape == (300, 42)
    assert (embeddings[7] == recommender.embeddings(np.array([7]))[0]).all()
    next_items = purchases["item"][purchases["time"] >= CUTOFF_TIME].to_numpy()
    centroids = pd.DataFrame(embeddings).groupby(next_items).mean().to_numpy()
    nearest_centroids = np.linalg.norm(embeddings[:, None] - centroids, axis=2).argmin(axis=1)
    assert (nearest_centroids == next_items).mean() > 0.9


def test_published_configuration_has_expected_parameter_count():
    recommender = TransformerRecommender(
        months=16, layers=6, feedforward=2048, dropout=0.5, batch=32, direct=False, epochs=0.01
    )
    split = TemporalSplit(make_lag_two_purchases(20), CUTOFF_TIME, horizon_days=30)
    split.fit_and_recommend(recommender, split.build_minimal_shop())
    network = recommender._trainer.network
    # A layer of width 42 has four attention projections, two feedforward projections and two layer norms.
    parameters_per_layer = 4 * 42 * 43 + 2 * 42 * 2048 + 2048 + 42 + 4 * 42
    assert sum(weights.numel() for weights in network.layers.parameters()) == 6 * parameters_per_layer
    assert not network.skip_weights.any()


@pytest.mark.parametrize("actions", [["buy"], ["buy", "cancel", "click"]])
def test_monthly_holdings_match_reference_implementation(actions):
    rng = np.random.default_rng(2)
    events = pd.DataFrame(
        {
            "time": CUTOFF_TIME - pd.to_timedelta(np.sort(rng.uniform(0, 400, 300))[::-1], "D"),
            "user": rng.integers(12, size=300),
            "item": rng.integers(4, size=300),
            "action": rng.choice(actions, 300),
        }
    )
    holdings = MonthlyHoldings(month_count=4)
    for days_before_cutoff in (200, 45, 0):
        now = CUTOFF_TIME - pd.Timedelta(days_before_cutoff, "D")
        holdings.add_events(events[events["time"] < now], now)
    expected = np.zeros((12, 4, 4))
    month_starts = pd.date_range(end=CUTOFF_TIME, periods=5, freq="MS")
    has_cancellations = "cancel" in actions
    for month in range(4):
        for time, user, item, action in events.itertuples(index=False):
            # If the log has cancellations, a user owns an item until cancelling it. Otherwise, the user owns the item
            # only in the month of purchase.
            affects_month = time < month_starts[month + 1] and (
                has_cancellations or time >= month_starts[month]
            )
            if affects_month and action != "click":
                expected[user, month, item] = action == "buy"
    actual = holdings.build_holdings_matrix(user_count=12, product_rows=np.array([3, 0, 1])).toarray()
    assert (actual == expected[:, :, [3, 0, 1]].reshape(12, -1)).all()
    assert holdings.build_calendar_features().argmax(axis=1).tolist() == [1, 2, 3, 4]


def test_attribute_encoder_standardises_by_training_users_and_imputes_mean():
    users = pd.DataFrame(
        {"user": range(5), "age": [20, 30, 40, None, 50], "constant": 1, "home": [*"aab", None, "c"]}
    )
    actual = UserAttributeEncoder(training_users=users[:3]).encode(users)
    assert actual.T.tolist() == [[-1, 0, 1, 0, 2], [0] * 5, [1, 1, 0, 0, 0], [0, 0, 1, 0, 0]]


def test_constructors_reject_invalid_width_and_missing_xgboost(monkeypatch):
    with pytest.raises(footfall.InputError, match="multiple of heads"):
        TransformerRecommender(width=40)
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(footfall.InputError, match=r"pip install -e '\.\[xgboost\]'"):
        XgboostRecommender()
