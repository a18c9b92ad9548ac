"""Tests of the ensemble recommender, its members and their shared data structures, on data with known tastes."""

from functools import cache
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, random_array

import footfall
from footfall.analysis.evaluation.temporal_split import TemporalSplit, TrainingLog
from footfall.models.recommenders import RECOMMENDERS
from footfall.models.recommenders.common.attribute_features import build_tfidf_matrix
from footfall.models.recommenders.common.interaction_matrix import build_interaction_matrix
from footfall.models.recommenders.common.item_vocabulary import ItemVocabulary
from footfall.models.recommenders.common.sparse_top_k import SparseTopK
from footfall.models.recommenders.ensemble import merge_rankings

CUTOFF_TIME = pd.Timestamp("2021-03-01")
DAY = pd.Timedelta(days=1)
ACTIVE_USER_COUNT = 120
SOLD_ITEM_COUNT = 120
TASTE_COUNT = 6
# The shop also has one user without events, and one unsold item of each taste. A taste is a cluster of users and the
# items that they prefer.
USER_COUNT = ACTIVE_USER_COUNT + 1
ITEM_COUNT = SOLD_ITEM_COUNT + TASTE_COUNT
# These parameters make the models small enough to fit quickly.
PARAMS_BY_KIND = {
    "bpr": {"min_buyers": 2, "factors": 8, "refresh": 1},
    "autoencoder": {"hidden": 8, "steps": 60, "refresh": 1, "learning_rate": 0.03},
    "siamese": {"hidden": 8, "factors": 8, "steps": 25, "refresh": 1, "learning_rate": 0.03},
    "content": {},
    "neighbours": {"neighbours": 10},
    "ensemble": {"collaborative": ["als", "neighbours"], "content": "content"},
}


def make_recommender(kind, **params):
    return resolve_name(RECOMMENDERS[kind])(**PARAMS_BY_KIND.get(kind, {}) | params)


@cache
def make_purchases():
    """Return 20 purchases per user, each drawn from the user's taste with probability 0.9 and otherwise uniformly.

    The taste of a user or an item is its index modulo `TASTE_COUNT`.
    """
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(ACTIVE_USER_COUNT), 20)
    line_count = len(user)
    follows_taste = rng.random(line_count) < 0.9
    taste = np.where(follows_taste, user % TASTE_COUNT, rng.integers(TASTE_COUNT, size=line_count))
    item = taste + TASTE_COUNT * rng.integers(SOLD_ITEM_COUNT // TASTE_COUNT, size=line_count)
    time = CUTOFF_TIME + DAY * rng.uniform(-40, 20, line_count)
    columns = {"time": time, "user": user, "visit": range(line_count), "item": item}
    return pd.DataFrame(columns).assign(quantity=1, spend=1.0)


def make_shop(available=None, once=False, item_styles=None):
    """Return a shop in which the name of item i contains `item_styles[i]`, which defaults to the item's taste."""
    item_rows = np.arange(ITEM_COUNT)
    if item_styles is None:
        item_styles = item_rows % TASTE_COUNT
    if available is None:
        available = item_rows < SOLD_ITEM_COUNT
    names = [f"style{style} no. {row}" for row, style in enumerate(item_styles)]
    items = pd.DataFrame({"item": item_rows, "name": names})
    return footfall.Shop(items, pd.DataFrame({"user": range(USER_COUNT)}), 0, available, once)


def fit_recommender(recommender, events, shop=None, cutoff_time=CUTOFF_TIME):
    """Fit `recommender` on the `events` before `cutoff_time`, and return the training log."""
    training_log = TrainingLog(events, cutoff_time, (USER_COUNT, ITEM_COUNT))
    recommender.shop = shop or make_shop()
    training_log.fit_recommender(recommender)
    return training_log


@cache
def compute_new_item_recall(kind):
    split = TemporalSplit(
        make_purchases(), CUTOFF_TIME, horizon_days=20, new_items_only=True, shape=(USER_COUNT, ITEM_COUNT)
    )
    slates = split.fit_and_recommend(make_recommender(kind), make_shop(once=True))
    return split.compute_scores(slates)["recall"].mean()


@pytest.mark.parametrize("kind", PARAMS_BY_KIND)
def test_recall_of_new_items_exceeds_random_and_popular(kind):
    assert compute_new_item_recall(kind) > 3 * max(map(compute_new_item_recall, ["random", "popular"]))


@pytest.mark.parametrize("kind", PARAMS_BY_KIND)
def test_recommender_learns_from_clicks_after_pretraining_on_other_users(kind):
    clicks = make_purchases().assign(action="click")
    recommender = make_recommender(kind)
    pretraining_clicks = clicks[clicks["user"] < ACTIVE_USER_COUNT // 2]
    shuffled_items = np.random.default_rng(1).permutation(pretraining_clicks["item"])
    fit_recommender(
        recommender, pretraining_clicks.assign(item=shuffled_items), cutoff_time=CUTOFF_TIME - DAY
    )
    training_log = fit_recommender(recommender, clicks[clicks["user"] >= ACTIVE_USER_COUNT // 2])
    users = np.arange(ACTIVE_USER_COUNT // 2, ACTIVE_USER_COUNT)
    slates = training_log.request_slates(recommender, users, k=5)
    matches_taste = slates % TASTE_COUNT == users[:, None] % TASTE_COUNT
    assert matches_taste.mean() > 0.7  # Random slates would give 1/6.


@pytest.mark.parametrize("kind", PARAMS_BY_KIND)
def test_slates_are_empty_without_events_and_then_independent_of_batch_size(kind):
    users = np.arange(USER_COUNT)
    available = np.arange(ITEM_COUNT) % 7 > 0

    def recommend_in_batches(batch_count):
        recommender = make_recommender(kind)
        empty_log = fit_recommender(
            recommender, make_purchases()[:0], make_shop(available), CUTOFF_TIME - 50 * DAY
        )
        assert (empty_log.request_slates(recommender, users) == -1).all()
        training_log = fit_recommender(recommender, make_purchases(), make_shop(available))
        batches = [
            recommender.recommend(training_log.build_request(recommender, batch_users, k=10))
            for batch_users in np.array_split(users, batch_count)
        ]
        fallback_users = np.flatnonzero(np.concatenate([batch.fallback for batch in batches]))
        assert fallback_users.tolist() == [ACTIVE_USER_COUNT]
        return np.vstack([batch.items for batch in batches])

    slates = recommend_in_batches(1)
    assert (slates == recommend_in_batches(50)).all()
    assert (slates >= 0).all() and available[slates].all()


def test_content_recommends_cold_start_item_to_users_with_matching_taste():
    recommender = make_recommender("content", terms=1)
    users = np.arange(ACTIVE_USER_COUNT)
    shop = make_shop(available=np.arange(ITEM_COUNT) >= SOLD_ITEM_COUNT)
    training_log = fit_recommender(recommender, make_purchases(), shop)
    actual = training_log.request_slates(recommender, users, k=1)[:, 0]
    assert (actual == SOLD_ITEM_COUNT + users % TASTE_COUNT).all()


@pytest.mark.parametrize("once", [False, True])
def test_ensemble_scores_members_on_held_out_events(once):
    """Check that the members are scored on held-out events instead of the training events.

    The first member recommends only the user's past items (`own` = 1), so it would be best on the training events. The
    log has no repeat purchases, so its held-out score must be 0.
    """
    members = [
        {"kind": "neighbours", "params": {"own": history_weight, "neighbours": 10}}
        for history_weight in (1, 0)
    ]
    ensemble = make_recommender("ensemble", collaborative=members)
    first_purchases = make_purchases().sort_values("time").drop_duplicates(["user", "item"])
    for cutoff_time in (CUTOFF_TIME, CUTOFF_TIME + 10 * DAY):
        fit_recommender(ensemble, first_purchases, make_shop(once=once), cutoff_time)
        history_score, neighbour_score = ensemble.held_out_scores[0]
        assert history_score == 0 and neighbour_score > 0.3


def test_ensemble_selects_best_member_in_any_order():
    random_styles = np.random.default_rng(0).integers(TASTE_COUNT, size=ITEM_COUNT)
    for members in (["content", "neighbours"], ["neighbours", "content"]):
        ensemble = make_recommender("ensemble", collaborative=members)
        fit_recommender(ensemble, make_purchases(), make_shop(item_styles=random_styles))
        assert ensemble.selected_kinds == ["neighbours", "content"]


def test_merge_rankings_puts_common_items_first_and_interleaves_the_rest():
    primary = np.int32([[1, 2, 3, 4, 5], [1, -1, -1, -1, -1]])
    secondary = np.int32([[6, 4, 7, 2, 8], [2, 3, 4, -1, -1]])
    expected = [[2, 4, 1, 6, 3, 7, 5], [1, 2, 3, 4, -1, -1, -1]]
    assert merge_rankings(primary, secondary, 7).tolist() == expected


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"content": ["contnet"]}, "content: 'contnet' cannot be a member"),
        ({"content": []}, "list of kinds"),
        ({"collaborative": {"kind": "als", "factors": 2}}, "write a member as"),
        ({"collaborative": {"kind": "als", "params": {"factors": 0}}}, "als: factors must be"),
        ({"score": "auc"}, "Unknown score 'auc'"),
    ],
)
def test_ensemble_rejects_invalid_parameters(params, message):
    with pytest.raises(footfall.InputError, match=message):
        make_recommender("ensemble", **params)


@pytest.mark.parametrize("seed", range(3))
def test_sparse_top_k_product_matches_dense_product(seed):
    left, right = (
        random_array(shape, density=0.15, random_state=seed).tocsr() for shape in ((30, 20), (20, 40))
    )
    indices, values = SparseTopK.from_matrix(left).multiply_top_k(
        SparseTopK.from_matrix(right, max_row_entries=4), np.arange(30), 6
    )
    dense_right = right.toarray()
    pruned_right = dense_right * (dense_right >= np.sort(dense_right)[:, [-4]])
    product = left @ pruned_right
    assert values == pytest.approx(-np.sort(-product)[:, :6], abs=1e-6)
    assert (indices == np.where(values > 0, np.argsort(-product)[:, :6], -1)).all()


def test_interactions_decay_and_count_weaker_actions_only_without_purchase():
    actions = ["buy", "buy", "cart", "click", "click", "cart", "cart", "impression"]
    events = pd.DataFrame(
        {"user": 0, "item": [0, 0, 0, 1, 1, 2, 2, 3], "action": actions, "time": CUTOFF_TIME}
    )
    events.loc[0, "time"] -= 10 * DAY
    # Item 0 has two purchases, with the decayed weights 0.5 and 1. Item 1 has only clicks, item 2 has only cart events,
    # and item 3 has only an impression.
    actual = build_interaction_matrix(events, CUTOFF_TIME, make_shop(), half_life=10)[[0]].toarray()[0, :4]
    assert actual == pytest.approx(np.log1p([1.5, 0.2, 0.5, 0]))


def test_vocabulary_index_is_stable_while_item_remains_in_top_items():
    vocabulary = ItemVocabulary(slot_count=3)
    # `update` takes a (users, items) interaction matrix, and returns the indices of the slots that it reassigns.
    assert vocabulary.update(csr_array([[0, 2, 1, 0, 0]])).tolist() == [0, 1]
    assert vocabulary.update(csr_array([[3, 1, 2, 0, 4]])).tolist() == [0, 2]
    assert vocabulary.items.tolist() == [4, 2, 0]


@pytest.mark.parametrize(
    "column",
    [
        ["Red mug", "red plate", "blue cup", "BLUE bowl", None, ""],
        [["a", "b"], np.array(["a"]), ["c"], ("c", "d"), [], None],
        [1.5, 1.5, 2, 2, np.nan, np.nan],
        pd.Categorical(["x", "x", "y", "y", None, None]),
        pd.array([True, True, False, False, None, None]),
        [1, 1, "a", "a", None, np.nan],
    ],
)
def test_tfidf_similarity_is_one_for_common_terms_and_zero_for_missing_values(column):
    tfidf = build_tfidf_matrix(pd.DataFrame({"attribute": column}))
    # Rows 0 and 1 have a term in common, as do rows 2 and 3. Rows 4 and 5 are missing or empty.
    assert (tfidf @ tfidf.T).toarray() == pytest.approx(np.kron(np.diag([1, 1, 0]), np.ones((2, 2))))


def test_tfidf_bins_continuous_column_into_deciles():
    tfidf = build_tfidf_matrix(pd.DataFrame({"price": np.arange(100.0) ** 3}))
    assert (tfidf.indices == np.arange(100) // 10).all()
