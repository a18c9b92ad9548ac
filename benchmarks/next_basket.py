"""Daily F1 of the next-basket CNN and its baselines on user-item pairs, around Double-12 in the `marketplace` world.

python benchmarks/next_basket.py [KEY=VALUE ...]

Each model is fitted every midnight to the earlier events, and tunes its decision threshold on earlier days. The
arguments override keys of the bundled `double12` scenario, for example seed=2.
"""

import sys
from contextlib import closing

import pandas as pd
from threadpoolctl import threadpool_limits

import footfall
from footfall.agents.state.event_batch import EventBatch
from footfall.models.recommenders.next_basket.baselines import (
    LatestCartRecommender,
    RandomForestRecommender,
    SvmRecommender,
)
from footfall.models.recommenders.next_basket.cnn import FusionRecommender
from footfall.models.recommenders.next_basket.window_features import (
    extract_funnel_events,
    get_purchased_pairs,
    select_time_range,
)

TEST_DAYS = pd.date_range("2014-12-08", "2014-12-16")
TUNING_DAY_COUNT = 2  # Unscored days before the first test day, on which the thresholds are initially tuned.
ONE_DAY = pd.Timedelta(1, "D")


def simulate_events(*overrides):
    """Simulate 31 days of `double12` without a recommender, and return the shop and the event table."""
    with closing(footfall.open_market("double12", "none", set=overrides, threads=1)) as market:
        shop = market.shop
        batches = []
        market.listeners.append(batches.append)
        market.advance(24 * 31)
    return shop, EventBatch.concatenate(batches).to_frame()[["time", "user", "item", "action"]]


def iterate_predictions(name, model):
    """Yield (model name, predicted pairs) for the fitted `model`. A pair is encoded as `user << 32 | item`.

    A fusion model also yields its three members, whose predictions equal those of the standalone recommenders.
    """
    if isinstance(model, FusionRecommender):
        yield from ((member, margins.index[margins >= 0]) for member, margins in model.margins.items())
    pairs = model.pairs[model.pairs["picked"]]
    yield name, pd.Index(pairs["user"].to_numpy() << 32 | pairs["item"].to_numpy())


def count_predictions(shop, events, test_days, models):
    """Return the numbers of correctly predicted, predicted and purchased pairs, indexed by model and day of month."""
    counts = {}
    for day in pd.date_range(test_days[0] - TUNING_DAY_COUNT * ONE_DAY, test_days[-1]):
        purchased_pairs = get_purchased_pairs(
            extract_funnel_events(select_time_range(events, day, day + ONE_DAY))
        )
        for name, model in models.items():
            model.shop = shop
            with threadpool_limits(1):
                model.fit(select_time_range(events, day - model.window * ONE_DAY, day), day)
            if day in test_days:
                for model_name, predicted_pairs in iterate_predictions(name, model):
                    hit_count = predicted_pairs.isin(purchased_pairs).sum()
                    counts[model_name, day.day] = hit_count, len(predicted_pairs), len(purchased_pairs)
    return pd.DataFrame(counts, ["hits", "predicted", "purchased"]).T


def print_scores(daily_counts):
    """Print the daily and pooled scores for `daily_counts`, which is the result of `count_predictions`."""
    pooled_counts = daily_counts.groupby(level=0, sort=False).sum()
    daily_f1, pooled_f1 = (
        200 * counts["hits"] / (counts["predicted"] + counts["purchased"])
        for counts in (daily_counts, pooled_counts)
    )
    table = daily_f1.unstack().assign(
        all=pooled_f1,
        precision=100 * pooled_counts["hits"] / pooled_counts["predicted"],
        recall=100 * pooled_counts["hits"] / pooled_counts["purchased"],
    )
    print("F1 in percent", table.round(1).to_string(), sep="\n")
    print("Hits", daily_counts["hits"].unstack().to_string(), sep="\n")
    print("Pairs bought", *daily_counts["purchased"].groupby(level=1).first())


if __name__ == "__main__":
    models = {
        "fusion": FusionRecommender(),
        "svm": SvmRecommender(),
        "forest": RandomForestRecommender(),
        "latest-cart": LatestCartRecommender(),
    }
    shop, events = simulate_events(*sys.argv[1:])
    print_scores(count_predictions(shop, events, TEST_DAYS, models))
