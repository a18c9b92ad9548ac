"""The gain in recall from pretraining on synthetic data, for shops with a tenth of the grocery households.

python benchmarks/pretraining.py [SHOP_COUNT]

The households are partitioned at random into ten shops, of which the first SHOP_COUNT (default: 10) are evaluated.
Each shop's recommenders are pretrained in a world that is fitted to that shop's log only. The intervals are 95%
Student's t confidence intervals over the evaluated shops.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import footfall
from footfall.datasets.grocery import read_grocery
from footfall.datasets.interactions import InteractionLog

CUTOFF_DATE = "2017-11-01"
SYNTHETIC_SHOPPER_COUNT = 1000
KINDS = ["als", "bpr", "autoencoder", "siamese"]  # These recommenders retain learned parameters between fits.


def build_shop_logs(shop_count: int) -> list[pd.DataFrame]:
    """Partition the grocery log by household into ten logs, and return the first `shop_count` of them."""
    log = InteractionLog.from_log(read_grocery())
    rows = log.rows
    table = log.items.take(rows["item"])[["item", "category"]].reset_index(drop=True)
    table = table.join(rows[["user", "time", "quantity"]]).assign(amount=rows["spend"])
    shop_index_by_row = np.random.default_rng(0).permutation(len(log.users))[rows["user"]] % 10
    return [table[shop_index_by_row == shop_index] for shop_index in range(shop_count)]


if __name__ == "__main__":
    score_tables = []
    for shop_log in build_shop_logs(int(sys.argv[1]) if len(sys.argv) > 1 else 10):
        world = footfall.fit(shop_log, until=CUTOFF_DATE)
        score_tables.append(
            footfall.evaluate(
                shop_log, KINDS, cut=CUTOFF_DATE, pretrain=world, shoppers=SYNTHETIC_SHOPPER_COUNT
            )
        )
    for kind, scores in pd.concat(score_tables).groupby("recommender", sort=False):
        baseline_recall = scores.query("not pretrained")["recall"].mean()
        gains = scores["gain"].dropna()
        low, high = stats.ttest_1samp(gains, 0).confidence_interval()
        print(
            f"{kind}: recall@10 {baseline_recall:.4f}, gain {gains.mean():+.4f} ({low:+.4f} to {high:+.4f})"
        )
