"""Tests of the window features and the next-basket recommenders, on funnel events with known patterns."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from sklearn.svm import SVC

import footfall
from footfall.analysis.evaluation.temporal_split import TemporalSplit, TrainingLog
from footfall.models.recommenders.baselines import RandomRecommender
from footfall.models.recommenders.next_basket.base import find_best_f1_threshold
from footfall.models.recommenders.next_basket.baselines import (
    BoostingRecommender,
    LatestCartRecommender,
    LogisticRecommender,
    RandomForestRecommender,
    SvmRecommender,
    _SklearnClassifier,
)
from footfall.models.recommenders.next_basket.cnn import BasketCnnRecommender, FusionRecommender
from footfall.models.recommenders.next_basket.window_features import (
    WindowFeatures,
    extract_funnel_events,
    unpack_pairs,
)
from footfall.models.recommenders.popular import PopularityRecommender

START_TIME = pd.Timestamp("2021-03-01")
CUTOFF_TIME = START_TIME + pd.Timedelta(5, "D")
RECOMMENDER_FACTORIES = {
    "basket-cnn": partial(BasketCnnRecommender, device="cpu"),
    "logistic": LogisticRecommender,
    "svm": SvmRecommender,
    "forest": partial(RandomForestRecommender, trees=10, features=0.3),
    "boosting": partial(BoostingRecommender, trees=10),
    "fusion": partial(FusionRecommender, trees=10, device="cpu"),
}
parametrize_recommenders = pytest.mark.parametrize(
    "make_recommender",
    [partial(factory, label_days=2) for factory in RECOMMENDER_FACTORIES.values()],
    ids=RECOMMENDER_FACTORIES,
)


def make_events(*event_groups):
    """Return a table of events, sorted by time.

    Each of `event_groups` is a tuple of (hours after `START_TIME`, users, items, action).
    """
    column_names = ("time", "user", "item", "action")
    tables = [pd.DataFrame(dict(zip(column_names, group, strict=True))) for group in event_groups]
    events = pd.concat(tables).sort_values("time", kind="stable")
    return events.assign(
        time=START_TIME + pd.to_timedelta(events["time"], "h"),
        visit=range(len(events)),
        quantity=1,
        spend=1.0,
    )


def make_funnel_events(predictive_action="collect", user_count=60, day_count=7):
    """Return events in which each user performs `predictive_action` on one item per day.

    The user buys that item on the next day. If `predictive_action` is "collect", each user also has a cart event
    and two clicks per day on random items.
    """
    rng = np.random.default_rng(0)
    users = np.arange(user_count)
    event_groups = []
    for day in range(day_count):
        purchased_items, *noise_items = rng.integers(200, size=(4, user_count))
        event_groups += [
            (24 * day + 20, users, purchased_items, predictive_action),
            (24 * day + 34, users, purchased_items, "buy"),
        ]
        if predictive_action == "collect":
            event_groups += [
                (24 * day + 21, users, items, action)
                for items, action in zip(noise_items, ("cart", "click", "click"), strict=True)
            ]
    return make_events(*event_groups)


def compute_precision_at_1(recommender, events):
    split = TemporalSplit(events, CUTOFF_TIME, horizon_days=1)
    slates = split.fit_and_recommend(recommender, split.build_minimal_shop(), k=1)
    return split.compute_scores(slates)["precision"].mean()


@parametrize_recommenders
def test_recommender_learns_which_action_predicts_purchase(make_recommender):
    assert compute_precision_at_1(make_recommender(), make_funnel_events()) > 0.9


def test_baselines_do_not_predict_funnel_patterns_except_latest_cart_on_cart_events():
    for recommender_class in (PopularityRecommender, RandomRecommender, LatestCartRecommender):
        assert compute_precision_at_1(recommender_class(), make_funnel_events()) < 0.1
    assert compute_precision_at_1(LatestCartRecommender(), make_funnel_events("cart")) == 1
    for recommender_class in (PopularityRecommender, RandomRecommender):
        assert compute_precision_at_1(recommender_class(), make_funnel_events("cart")) < 0.1


@parametrize_recommenders
def test_recommender_learns_periodic_pattern_from_purchases_only(make_recommender):
    items_by_phase = np.random.default_rng(1).integers(200, size=(3, 60))
    events = make_events(*[(24 * day + 9, np.arange(60), items_by_phase[day % 3], "buy") for day in range(6)])
    assert compute_precision_at_1(make_recommender(), events) > 0.9


@pytest.mark.parametrize(
    "make_recommender",
    [*RECOMMENDER_FACTORIES.values(), LatestCartRecommender],
    ids=[*RECOMMENDER_FACTORIES, "latest-cart"],
)
@pytest.mark.parametrize("history_days", [0, 5])
def test_recommender_falls_back_without_events_or_repeat_purchases(make_recommender, history_days):
    events = make_events(*[(24 * day + 9, [0, 1], [day, day], "buy") for day in range(5)])
    training_log = TrainingLog(events, START_TIME + pd.Timedelta(history_days, "D"), shape=(100_000, 60_000))
    recommender = make_recommender()
    recommender.shop = training_log.build_minimal_shop(once=True)
    training_log.fit_recommender(recommender)
    slates = recommender.recommend(training_log.build_request(recommender, np.array([0, 99_999]), k=2))
    assert slates.fallback.all()
    assert slates.items.tolist() == [[-1, -1], [4, 3] if history_days else [-1, -1]]


def test_predicted_pairs_match_next_day_purchases_and_slates_skip_unavailable_items():
    events = make_funnel_events()
    recommender = LogisticRecommender(label_days=2)
    for day in (4, 5, 6):
        training_log = TrainingLog(events, START_TIME + pd.Timedelta(day, "D"))
        recommender.shop = training_log.build_minimal_shop()
        training_log.fit_recommender(recommender)
    is_next_day = events["time"].dt.floor("D") == training_log.cutoff_time
    purchases = events[(events["action"] == "buy") & is_next_day]
    predicted_pairs = recommender.pairs[recommender.pairs["picked"]]
    true_positive_count = len(predicted_pairs.merge(purchases, on=["user", "item"]))
    f1 = 2 * true_positive_count / (len(predicted_pairs) + len(purchases))
    assert f1 > 0.9
    original_slate = training_log.request_slates(recommender, np.array([3]), k=4)[0]
    recommender.shop.available[original_slate[1]] = False
    actual = training_log.request_slates(recommender, np.array([9, 3]), k=3)[1]
    assert actual.tolist() == original_slate[[0, 2, 3]].tolist()


def test_fusion_predicts_purchase_if_cnn_or_both_other_classifiers_do():
    sign_combinations = 2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1
    margins = pd.DataFrame(sign_combinations, columns=["basket-cnn", "logistic", "boosting"])
    assert (FusionRecommender()._combine_margins(margins) >= 0).tolist() == [False] * 3 + [True] * 5


def test_latest_cart_excludes_old_and_purchased_items():
    events = make_events(
        (15, [0], [1], "cart"), (17, [0, 0], [2, 3], "cart"), (20, [0], [4], "cart"), (21, [0], [3], "buy")
    )
    training_log = TrainingLog(events, START_TIME + pd.Timedelta(1, "D"))
    recommender = LatestCartRecommender()
    recommender.shop = training_log.build_minimal_shop()
    training_log.fit_recommender(recommender)
    assert recommender.pairs["item"].tolist() == [4, 2]


def test_window_features_match_hand_computed_values():
    events = make_events(
        (1, [0, 0, 0, 0, 1], [0, 0, 1, 2, 0], "click"),
        (2, [0], [0], "buy"),
        (9, [0], [1], "cart"),
        (16, [0], [0], "buy"),
    )
    window_length = pd.Timedelta(8, "h")
    windows = WindowFeatures(
        extract_funnel_events(events),
        end=START_TIME + 2 * window_length,
        window_count=2,
        window_length=window_length,
        categories=np.array([0, 0, 1]),
    )
    assert np.transpose(unpack_pairs(windows.pairs)).tolist() == [[0, 0], [0, 1], [0, 2], [1, 0]]
    assert windows.select_top_pairs(max_per_user=1).tolist() == [1, 3]
    features = windows.compute_features(np.array([0]))[0]
    # The 60 features of the pair (user 0, item 0) are computed for 2 windows. Features 0 to 6 are the pair's action
    # counts and conversion rates. Features 7 to 18 aggregate the user's events in the item's category. The last 5
    # features are fractions of event counts, such as the pair's fraction of the user's events in the category.
    assert features.shape == (60, 2)
    assert np.expm1(features[:7, 0]) == pytest.approx([2, 0, 0, 1, 1 / 3, 1, 1])
    assert np.expm1(features[7:19, 0]) == pytest.approx([3, 0, 0, 1, 1 / 4, 1, 1, 2, 0, 0, 1, 4 / 3])
    assert features[55:, 0] == pytest.approx([3 / 4, 4 / 5, 5 / 6, 4 / 5, 5 / 6])
    assert not features[:7, 1].any()


@pytest.mark.parametrize("seed", range(3))
def test_threshold_maximises_f1(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(10, size=80)
    labels = rng.random(80) < scores / 12
    # There are 20 additional positives without a score, which are false negatives at every threshold.
    best_threshold = find_best_f1_threshold(pd.Series(scores), labels, np.ones(80), labels.sum() + 20)
    f1_by_threshold = [
        f1_score(np.r_[labels, [1] * 20], np.r_[scores >= threshold, [0] * 20]) for threshold in range(10)
    ]
    assert f1_by_threshold[best_threshold] == max(f1_by_threshold)


def test_svm_scores_match_libsvm_decision_function():
    features = np.random.default_rng(0).random((50, 3, 2), np.float32)
    svm = SVC(gamma=0.5)
    classifier = _SklearnClassifier(svm)
    classifier.fit(features, features[:, 0, 0] > 0.7)
    expected = svm.decision_function(features.reshape(50, 6))
    assert classifier.predict_scores(features) == pytest.approx(expected, abs=1e-4)


def test_cnn_rejects_filter_length_above_window_count():
    with pytest.raises(footfall.InputError, match="lengths must be an integer from 1 to 2"):
        BasketCnnRecommender(windows=2)
