"""A comparison of the transformer with XGBoost at predicting the products that a user acquires in the next month.

python benchmarks/transformer.py [grocery] [bank-products]

A product is acquired if the user holds it in the test month but not in the previous month. Each recommender is fitted
at the start of each test month, as in a study. All recommenders rank the same candidates: the best-selling products
before that month, except those that the user holds.
"""

import sys
import time
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd

import footfall
from footfall.agents.state.event_batch import EventBatch
from footfall.analysis.evaluation.temporal_split import TrainingLog
from footfall.datasets.interactions import InteractionLog, read_interactions
from footfall.datasets.logs.options import LogOptions
from footfall.models.recommenders.buy_again import BuyAgainRecommender
from footfall.models.recommenders.common.ranking_metrics import compute_ranking_metrics, has_entries
from footfall.models.recommenders.popular import PopularityRecommender
from footfall.models.recommenders.sequential.boosted_trees import XgboostRecommender
from footfall.models.recommenders.sequential.tokens import MonthlyHoldings
from footfall.models.recommenders.sequential.transformer import TransformerRecommender

K_VALUES = (1, 3, 5, 10, 20)
REQUESTED_SLATE_SIZE = (
    500  # The slates are long because items that are not candidates are removed before scoring.
)
MODEL_FACTORIES = {
    "transformer": TransformerRecommender,
    "transformer, direct: false": partial(TransformerRecommender, direct=False),
    "xgboost": XgboostRecommender,
    "buy-again": partial(BuyAgainRecommender, past=2000),
    "popular": PopularityRecommender,
}


def load_grocery_log():
    """Return the grocery log and the start times of its three test months."""
    return read_interactions("grocery", LogOptions()), pd.date_range("2017-10-01", periods=3, freq="MS")


def simulate_bank_log(seed=1):
    """Return a simulated log of the `bank-products` world and the start times of its three test months.

    A bank has records of its existing contracts, so the initial holdings are logged as purchases at the start time.
    """
    start_time = pd.Timestamp("2026-01-01")
    month_starts = pd.date_range("2027-03-01", periods=4, freq="MS")
    scenario = {
        "world": "bank-products",
        "seed": seed,
        "days": (month_starts[-1] - start_time).days,
        "warmup": {"days": 0},
        "recommenders": ["none"],
    }
    with closing(footfall.open_market(scenario, threads=1)) as market:
        shop = market.shop
        state = market.shopper_table.state
        shopper_rows, items = np.unpackbits(state.consumed_bits, axis=1, bitorder="little").nonzero()
        initial_purchases = pd.DataFrame(
            {
                "time": start_time,
                "user": state.user[shopper_rows],
                "visit": -1,
                "item": items,
                "action": "buy",
            }
        )
        batches = []
        market.listeners.append(batches.append)
        market.advance(24 * scenario["days"])
    simulated_events = EventBatch.concatenate(batches).to_frame()[initial_purchases.columns]
    events = pd.concat([initial_purchases, simulated_events], ignore_index=True)
    return InteractionLog(shop.users, shop.items, events.assign(quantity=1, spend=1.0)), month_starts[:-1]


def evaluate_models(log, month_starts, model_factories=MODEL_FACTORIES):
    """Return the scores, indexed by model, month and user, and each model's mean fit time in CPU seconds per month.

    Only users who acquire a product in the month are scored. The first model determines the candidate products.
    """
    models = {name: create_model() for name, create_model in model_factories.items()}
    score_tables = {}
    fit_seconds = dict.fromkeys(model_factories, 0.0)
    user_count = len(log.users)
    item_count = len(log.items)
    last_fit_time = None
    for month_start in month_starts:
        month_end = month_start + pd.DateOffset(months=1)
        training_log = TrainingLog(log.rows, month_start, (user_count, item_count))
        shop = training_log.build_shop(log.users, log.items)
        for name, model in models.items():
            start_time = time.process_time()
            model.shop = shop
            training_log.fit_recommender(model, last_fit_time)
            fit_seconds[name] += (time.process_time() - start_time) / len(month_starts)
        last_fit_time = month_start

        products = next(iter(models.values())).product_rows
        holdings = MonthlyHoldings(month_count=2)
        holdings.add_events(log.rows[log.rows["time"] < month_end], month_end)
        holdings_matrix = holdings.build_holdings_matrix(user_count, products)
        previous_holdings = holdings_matrix[:, : len(products)]
        acquisitions = holdings_matrix[:, len(products) :] > previous_holdings
        users = np.intersect1d(acquisitions.nonzero()[0], training_log.events["user"])
        # The additional last element maps the padding value -1 to -1.
        product_index_by_item = np.full(item_count + 1, -1)
        product_index_by_item[products] = np.arange(len(products))
        for name, model in models.items():
            rankings = product_index_by_item[training_log.request_slates(model, users, REQUESTED_SLATE_SIZE)]
            rankings[has_entries(previous_holdings, users, rankings)] = -1
            # Move the excluded entries to the end of each slate.
            slates = np.take_along_axis(rankings, (rankings < 0).argsort(axis=1, kind="stable"), 1)
            metrics_by_k = {k: compute_ranking_metrics(slates[:, :k], acquisitions[users]) for k in K_VALUES}
            table = pd.DataFrame({f"P@{k}": metrics_by_k[k]["precision"] for k in K_VALUES})
            table = table.assign(MRR=metrics_by_k[20]["mrr"], NDCG=metrics_by_k[20]["ndcg"])
            score_tables[name, month_start] = table.set_index(users)
    return pd.concat(score_tables, names=["model", "month", "user"]), fit_seconds


def print_scores(scores, fit_seconds):
    """Print the mean scores, and each transformer's relative gain over XGBoost with a 95% margin of error."""
    table = scores.groupby("model", sort=False).mean().assign(seconds=fit_seconds)
    xgboost_scores = scores.loc["xgboost"]
    print(f"{len(xgboost_scores):,} user-months\n{table.round(3).to_string()}")
    for name in table.index[table.index.str.startswith("transformer")]:
        # The months of one user are correlated, so the user is the sampling unit.
        transformer_totals = scores.loc[name].groupby("user").sum()
        xgboost_totals = xgboost_scores.groupby("user").sum()
        ratios = transformer_totals.sum() / xgboost_totals.sum()
        margins = 1.96 * (transformer_totals - ratios * xgboost_totals).sem() / xgboost_totals.mean()
        print(
            f"{name} over xgboost:",
            *(f"{ratio - 1:+.1%} ± {margin:.1%}" for ratio, margin in zip(ratios, margins, strict=True)),
            sep=" | ",
        )


if __name__ == "__main__":
    loader_by_source = {"grocery": load_grocery_log, "bank-products": simulate_bank_log}
    for source in sys.argv[1:] or loader_by_source:
        print(f"\n{source}")
        log, month_starts = loader_by_source[source]()
        scores, fit_seconds = evaluate_models(log, month_starts)
        print_scores(scores, fit_seconds)
