"""Agreement between the rankings of recommenders on a real log and on synthetic logs of the same size.

python benchmarks/rank_agreement.py [LOG --cut DATE]

Recommenders are ranked by recall@10 of the next basket. The world is fitted to the whole log. Each recommender is
trained from scratch on each log and, as a reference for sampling error, on random halves of the real users.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from ensemble import create_recommender, parse_log_arguments
from scipy.stats import kendalltau

import footfall
from footfall.analysis.evaluation.temporal_split import TemporalSplit
from footfall.datasets.interactions import InteractionLog, read_interactions
from footfall.datasets.logs.options import LogOptions

KINDS = ["popular", "buy-again", "als", "bpr", "autoencoder", "siamese", "content", "neighbours"]
REPETITION_COUNT = 5


def compute_recalls(log, cutoff_time, row_selector=slice(None)):
    """Return the mean recall@10 of each of `KINDS`, trained and tested on `log.rows[row_selector]`."""
    split = TemporalSplit(log.rows[row_selector], cutoff_time, shape=(len(log.users), len(log.items)))
    shop = split.build_shop(log.users, log.items, log.is_single_purchase)
    recall_by_kind = {}
    for kind in KINDS:
        slates = split.fit_and_recommend(create_recommender(kind), shop)
        recall_by_kind[kind] = split.compute_scores(slates)["recall"].mean()
    return pd.Series(recall_by_kind)


def simulate_log(world, real_log, seed, output_directory):
    """Return a synthetic log with the period and size of the log that `world` was fitted to.

    The user and item tables have only the attribute columns that `real_log` has.
    """
    log_summary = footfall.load_world(world).log_summary
    scenario = {
        "world": world,
        "recommenders": ["none"],
        "replicates": 1,
        "start": log_summary.first_day,
        "days": log_summary.day_count,
        "seed": seed,
        "funnel": False,
    }
    dataset = footfall.export(scenario, output_directory)
    users = dataset.users.filter(real_log.users.columns)
    items = dataset.items.filter(real_log.items.columns)
    purchases = dataset.events.query("action == 'buy'")
    rows = purchases[["time", "visit", "quantity"]].assign(
        user=pd.Index(users["user"]).get_indexer(purchases["user"]),
        item=pd.Index(items["item"]).get_indexer(purchases["item"]),
        spend=purchases["price"].astype(float) * purchases["quantity"],
    )
    print(f"synthetic {seed}: {len(rows):,} lines of {rows['user'].nunique():,} users", flush=True)
    return InteractionLog(users, items, rows, real_log.is_single_purchase)


def compute_kendall_tau(x, y):
    return kendalltau(x, y).statistic


def main():
    source, cutoff_time = parse_log_arguments(__doc__)
    real_log = read_interactions(source, LogOptions()).get_snapshot(cutoff_time)
    print(f"real: {len(real_log.rows):,} lines of {len(real_log.users):,} users")
    seeds = range(1, REPETITION_COUNT + 1)
    with TemporaryDirectory() as directory:
        world = source if source == "grocery" else str(Path(directory, "world"))
        if world != source:
            footfall.fit(source, out=world)
        synthetic_logs = (simulate_log(world, real_log, seed, Path(directory, str(seed))) for seed in seeds)
        synthetic_recalls = pd.DataFrame(
            [compute_recalls(log, cutoff_time) for log in synthetic_logs], seeds
        ).T
    real_recalls = compute_recalls(real_log, cutoff_time)
    split_half_taus = []
    for seed in range(REPETITION_COUNT):
        user_mask = np.random.default_rng(seed).permutation(len(real_log.users)) % 2 == 0
        row_mask = user_mask[real_log.rows["user"]]
        half_recalls = [compute_recalls(real_log, cutoff_time, mask) for mask in (row_mask, ~row_mask)]
        split_half_taus.append(compute_kendall_tau(*half_recalls))
    print(
        synthetic_recalls.assign(mean=synthetic_recalls.mean(axis=1), real=real_recalls).round(4).to_string()
    )
    synthetic_taus = [compute_kendall_tau(real_recalls, synthetic_recalls[seed]) for seed in seeds]
    for label, taus in (("real and synthetic", synthetic_taus), ("real halves", split_half_taus)):
        print(f"Kendall's tau, {label}: mean {np.mean(taus):.3f} of {np.round(taus, 3)}")


if __name__ == "__main__":
    main()
