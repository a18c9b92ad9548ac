"""Tests of the offline ranking metrics, and of `evaluate`: targets, data leakage, pretraining and errors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn import metrics

import footfall
from footfall.cli import main
from footfall.datasets.interactions import InteractionLog
from footfall.models.recommenders.common.ranking_metrics import RANKING_METRICS, compute_ranking_metrics

CUTOFF_DATE = "2020-05-01"


@pytest.fixture(scope="module")
def purchases(log):
    """Return the `log` fixture as a table with the columns item, category, user, time and price."""
    interactions = InteractionLog.from_log(log)
    rows = interactions.rows
    items = interactions.items.take(rows["item"]).reset_index(drop=True)
    return items[["item", "category"]].assign(
        user=interactions.users["user"].to_numpy()[rows["user"]],
        time=rows["time"],
        price=rows["spend"] / rows["quantity"],
    )


def make_event_table(rows, extra_columns=()):
    """Return an event table with one row per tuple in `rows`.

    Each tuple contains the day of January 2020, the user, the item, and one value for each of `extra_columns`.
    """
    events = pd.DataFrame(rows, columns=["time", "user", "item", *extra_columns])
    return events.assign(time=pd.Timestamp("2019-12-31") + pd.to_timedelta(events["time"], "D"))


def test_ranking_metrics_match_hand_computed_values():
    baskets = csr_array(np.array([[0, 1, 0, 1, 1, 0], [1, 0, 0, 0, 0, 0]]))
    actual = compute_ranking_metrics(np.array([[0, 1, 2, 3], [5, -1, -1, -1]]), baskets)
    dcg = 1 / np.log2(3) + 1 / np.log2(5)
    # The order is that of `RANKING_METRICS`: precision, recall, F1, MRR, NDCG, DCG, hit rate, intersection over union,
    # and normalised average precision.
    expected = [
        2 / 4,
        2 / 3,
        4 / 7,
        1 / 2,
        dcg / (1 + 1 / np.log2(3) + 1 / 2),
        dcg,
        1,
        2 / 5,
        (1 / 2 + 2 / 4) / 3,
    ]
    assert actual.iloc[0].tolist() == pytest.approx(expected)
    assert not actual.iloc[1].any()


@pytest.mark.parametrize("k", [1, 5, 30])
def test_ranking_metrics_match_scikit_learn(k):
    rng = np.random.default_rng(k)
    is_relevant = rng.random((40, 30)) < 0.2
    is_relevant[:, 0] = True
    scores = rng.random((40, 30))
    rankings = np.argsort(-scores)
    is_shown = rankings.argsort() < k
    actual = compute_ranking_metrics(rankings[:, :k], csr_array(is_relevant)).mean()
    expected = {
        "precision": metrics.precision_score(is_relevant, is_shown, average="samples"),
        "recall": metrics.recall_score(is_relevant, is_shown, average="samples"),
        "f1": metrics.f1_score(is_relevant, is_shown, average="samples"),
        "iou": metrics.jaccard_score(is_relevant, is_shown, average="samples"),
        "ndcg": metrics.ndcg_score(is_relevant, scores, k=k),
        "dcg": metrics.dcg_score(is_relevant, scores, k=k),
    }
    assert actual[list(expected)].to_dict() == pytest.approx(expected)
    if k == 30:  # scikit-learn computes average precision only for a complete ranking.
        is_top_relevant_item = is_relevant & (scores == (scores * is_relevant).max(axis=1, keepdims=True))
        expected_nap = metrics.label_ranking_average_precision_score(is_relevant, scores)
        expected_mrr = metrics.label_ranking_average_precision_score(is_top_relevant_item, scores)
        assert actual["nap"] == pytest.approx(expected_nap)
        assert actual["mrr"] == pytest.approx(expected_mrr)


def test_target_defaults_to_first_basket_and_depends_on_options_days_and_new():
    rows = [(1, "a", "x"), (2, "a", "x"), (2, "a", "y"), (3, "b", "z"), (3, "b", "x"), (3, "b", "y")]
    rows += [(11, "a", "x"), (11, "a", "unseen"), (12, "a", "z"), (13, "unseen-user", "x"), (19, "a", "y")]
    events = make_event_table(rows)

    def compute_recall_by_user(**options):
        scores = footfall.evaluate(
            events, "popular", k=1, cut="2020-01-10", by_user=True, repeat=True, **options
        )
        return dict(zip(scores["user"], scores["recall"], strict=True))

    assert compute_recall_by_user() == {"a": 1}
    assert compute_recall_by_user(days=5) == {"a": 1 / 2}
    assert compute_recall_by_user(days=10) == {"a": 1 / 3}
    assert compute_recall_by_user(new=True) == {"a": 0}


def test_recommender_inputs_do_not_depend_on_data_after_cutoff(purchases):
    recorded_tables = []

    class InputRecordingRecommender(footfall.Recommender):
        window = 1000

        def fit(self, events, now):
            recorded_tables.extend([events, self.shop.items])

        def recommend(self, request):
            recorded_tables.extend([pd.DataFrame(request.past_items), pd.DataFrame(request.times)])
            return np.zeros((len(request), 1), int)

    original = purchases.drop(columns="category")  # Without categories, items are clustered by their buyers.
    is_after_cutoff = original["time"] >= CUTOFF_DATE
    clicks = original.assign(action="click", time=original["time"] - pd.Timedelta("1min"))
    modified = original.assign(
        price=original["price"] * (1 + is_after_cutoff),
        item=original["item"].mask(is_after_cutoff, 1000 + original.index % 120),
    )
    for variant in (original, modified):
        events = pd.concat([variant.assign(action="buy"), clicks])
        footfall.evaluate(events, InputRecordingRecommender, cut=CUTOFF_DATE, days=20)
    assert set(recorded_tables[0]["action"]) == {"buy", "click"}
    # The first four tables were recorded for `original`, and the remaining four for `modified`.
    for expected, actual in zip(recorded_tables[:4], recorded_tables[4:], strict=True):
        pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(("return_day", "expected_recall"), [(5, 0), (12, 1)])
def test_product_return_changes_history_only_if_before_cutoff(return_day, expected_recall):
    rows = [
        (1, "a", "x", 1),
        (1, "a", "y", 1),
        (2, "a", "x", 1),
        (return_day, "a", "x", -1),
        (3, "b", "y", 1),
    ]
    rows += [(2, "c", "x", 1), (9, "b", "z", 1), (14, "c", "z", 1), (15, "a", "x", 3)]
    rows += [(2.5, "a", "y", 1), (3, "a", "x", 1), (return_day, "a", "x", -1)]
    events = make_event_table(rows, ["quantity"]).assign(price=2.0)
    scores = footfall.evaluate(events, "buy-again", k=1, cut="2020-01-10", repeat=True, by_user=True)
    assert scores.set_index("user")["recall"]["a"] == expected_recall


def test_cancelled_product_is_eligible_again_and_uncancelled_product_is_excluded():
    rows = [(1, user, item, "buy", 1) for user in "abc" for item in "xy"] + [(2, "d", "z", "buy", 1)]
    rows += [(3, user, "y", "cancel", 0) for user in "ab"] + [(3, "b", "y", "buy", 1)]
    rows += [(11, "a", "y", "buy", 1), (11, "b", "z", "buy", 1), (11, "c", "z", "buy", 1)]
    events = make_event_table(rows, ["action", "quantity"])
    scores = footfall.evaluate(events, "popular", k=1, cut="2020-01-10", repeat=False)
    assert scores[["users", "recall"]].to_numpy().tolist() == [[3, 1]]


def test_cli_reports_fraction_of_fallback_slates(purchases, tmp_path, capsys):
    log_path = tmp_path / "log.parquet"
    purchases.to_parquet(log_path)
    # The log has no cart events, so latest-cart always falls back to bestsellers.
    with pytest.raises(SystemExit, match="0"):
        main(["evaluate", str(log_path), "--recommenders", "popular,latest-cart"])
    output = capsys.readouterr().out
    assert "100.0% of the slates of latest-cart are fallback slates" in output
    assert "slates of popular" not in output


def test_cli_on_shuffled_csv_matches_python_api(purchases, tmp_path, capsys):
    log_path = str(tmp_path / "log.csv")
    scores_path = str(tmp_path / "scores.csv")
    shuffled_purchases = purchases.sample(frac=1, random_state=0).rename(columns={"user": "Who"})
    shuffled_purchases.to_csv(log_path, sep=";", index=False)
    arms = "random,{name: two, kind: als, params: {factors: 2}}"
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "evaluate",
                log_path,
                "--recommenders",
                arms,
                "--k",
                "5,10",
                "--user",
                "Who",
                "--out",
                scores_path,
            ]
        )
    scores = footfall.evaluate(
        purchases, ["random", {"name": "two", "kind": "als", "params": {"factors": 2}}], k=[5, 10]
    )
    metric_names = list(RANKING_METRICS)
    pd.testing.assert_frame_equal(pd.read_csv(scores_path)[metric_names], scores[metric_names])
    assert f"{scores['recall'].iloc[-1]:.3f}" in capsys.readouterr().out
    # At k = 10, ALS (row 3) has a higher recall than random (row 1). A random slate contains 10 of the 120 items, so
    # its expected recall is 10 / 120.
    assert scores["recall_low"].iloc[3] > scores["recall_high"].iloc[1]
    assert scores["recall_low"].iloc[1] < 10 / 120 < scores["recall_high"].iloc[1]


class CooccurrenceRecommender(footfall.Recommender):
    """Ranks items by co-occurrence with the shopper's last item. The counts accumulate over all calls of `fit`."""

    cooccurrence_counts = 0

    def fit(self, events, now):
        user_item_counts = csr_array(
            (np.ones(len(events)), (events["user"], events["item"])), (len(self.shop.users), 120)
        )
        self.cooccurrence_counts = (
            self.cooccurrence_counts + (user_item_counts.T @ user_item_counts).toarray()
        )

    def recommend(self, request):
        scores = self.cooccurrence_counts[request.past_items[:, 0]]
        return request.untaken(np.argsort(-scores, axis=1, kind="stable"))


def test_pretraining_improves_recall_on_short_log_and_rejects_data_leakage_or_unrelated_world(
    purchases, world
):
    recent_purchases = purchases[purchases["time"] >= "2020-04-29"]
    # One additional user buys every item, so that all items occur before the cutoff.
    catalogue_purchases = purchases.drop_duplicates("item").assign(
        user="all", time=recent_purchases["time"].min()
    )
    short_log = pd.concat([catalogue_purchases, recent_purchases])
    # Move the log past the world's training period, so that pretraining cannot leak the test data.
    short_log["time"] += pd.Timedelta(days=364)
    scores = footfall.evaluate(
        short_log, CooccurrenceRecommender, cut="2021-04-30", days=20, pretrain=world, shoppers=4000
    )
    assert scores["pretrained"].tolist() == [False, True]
    assert scores["gain_low"].iloc[1] > 0
    assert scores["gain"].iloc[1] == pytest.approx(scores["recall"].diff().iloc[1])

    with pytest.raises(footfall.InputError, match=f"--until {CUTOFF_DATE}"):
        footfall.evaluate(purchases, "popular", cut=CUTOFF_DATE, pretrain=world)
    unrelated_world = replace(world, catalogue=world.catalogue.assign(item=range(120)))
    with pytest.raises(footfall.InputError, match="no item id in common"):
        footfall.evaluate(short_log, "popular", pretrain=unrelated_world)


@pytest.mark.parametrize(
    ("arms", "options", "expected_message"),
    [
        ("poplar", {}, "Did you mean 'popular'"),
        ("popular,popular", {}, "unique names"),
        ("oracle", {}, "simulated market"),
        ([{"kind": "als", "params": {"factor": 2}}], {}, "Did you mean 'factors'"),
        (
            [type("LongHistory", (CooccurrenceRecommender,), {"needs_days": 200})],
            {},
            "'LongHistory' needs 200 days",
        ),
        ("popular", {"item": "none", "category": "none"}, "nothing to rank"),
        ("popular", {"k": 0}, "^k must be an integer"),
        ("popular", {"cut": "2019-01-01"}, "training or test set empty"),
        ("popular", {"cut": "1/2/2020"}, "ambiguous"),
        ("popular", {"days": 300}, "Lower --days"),
    ],
)
def test_invalid_arguments_are_rejected(purchases, arms, options, expected_message):
    with pytest.raises(footfall.InputError, match=expected_message):
        footfall.evaluate(purchases, arms, **options)
