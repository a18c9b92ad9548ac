"""Offline scores of the ensemble recommender, its members and baselines, compared with the published hit rates.

python benchmarks/ensemble.py [LOG --cut DATE]

The test set is each user's first basket after the cutoff date. The metric `happy@5` is the hit rate: the fraction of
users who buy at least one of the top 5 items.
"""

import argparse
import time
from pkgutil import resolve_name

import pandas as pd

from footfall.analysis.evaluation.temporal_split import TemporalSplit
from footfall.datasets.interactions import read_interactions
from footfall.datasets.logs.options import LogOptions
from footfall.models.recommenders import RECOMMENDERS

PUBLISHED_HIT_RATES = {
    "popular": 0.115,
    "als": 0.104,
    "autoencoder": 0.258,
    "content": 0.122,
    "neighbours": 0.267,
    "siamese": 0.034,
    "ensemble": 0.299,
}


def parse_log_arguments(description):
    """Parse the command line `[LOG --cut DATE]`, and return the log source and the cutoff time."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", nargs="?", default="grocery")
    parser.add_argument(
        "--cut", type=pd.Timestamp, help="first date of the test period (grocery: 2017-11-01)"
    )
    arguments = parser.parse_args()
    if arguments.cut is None and arguments.log != "grocery":
        parser.error(f"--cut is required unless the log is 'grocery', got log {arguments.log!r}.")
    return arguments.log, arguments.cut or pd.Timestamp("2017-11-01")


def create_recommender(kind):
    """Create the built-in recommender `kind` with default parameters."""
    return resolve_name(RECOMMENDERS[kind])()


def evaluate_recommenders(log, cutoff_time, new_items_only):
    """Return one row of scores per recommender, and print the ensemble's gain over its collaborative member.

    If `new_items_only` is true, the items that a user bought before `cutoff_time` are neither recommended nor scored.
    """
    split = TemporalSplit(log.rows, cutoff_time, new_items_only=new_items_only)
    shop = split.build_shop(log.users, log.items, once=new_items_only or log.is_single_purchase)
    scores_by_kind = {}
    hits_by_kind = {}
    for kind in [*PUBLISHED_HIT_RATES, "bpr", "buy-again"]:
        recommender = create_recommender(kind)
        start_time = time.process_time()
        slates = split.fit_and_recommend(recommender, shop, 30)
        hits_by_kind[kind] = split.compute_scores(slates[:, :5])["happy"]
        scores_by_kind[kind] = {
            "published": PUBLISHED_HIT_RATES.get(kind),
            "happy@5": hits_by_kind[kind].mean(),
            "error": hits_by_kind[kind].sem(),
            **split.compute_scores(slates)[["dcg", "iou", "nap"]].mean().add_suffix("@30"),
            "CPU s": time.process_time() - start_time,
        }
        if kind == "ensemble":
            selected_kinds = recommender.selected_kinds
    collaborative_kind = selected_kinds[0]
    gain = hits_by_kind["ensemble"] - hits_by_kind[collaborative_kind]
    item_scope = "new" if new_items_only else "all"
    print(f"\n{len(split.test_users):,} users, {item_scope} items. The ensemble selected {selected_kinds}.")
    print(f"happy@5 of ensemble minus {collaborative_kind}: {gain.mean():.3f} ± {1.96 * gain.sem():.3f}")
    return pd.DataFrame(scores_by_kind).T.astype(float)


def main():
    source, cutoff_time = parse_log_arguments(__doc__)
    log = read_interactions(source, LogOptions()).get_snapshot(cutoff_time)
    for new_items_only in (False, True):
        print(evaluate_recommenders(log, cutoff_time, new_items_only).round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
