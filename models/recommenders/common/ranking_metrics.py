"""Offline ranking metrics, which compare slates with the items that users bought."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

# "happy" is the hit rate: the fraction of slates that contain a purchased item. "iou" is the intersection over union of
# the slate and the purchased items. "nap" is the normalised average precision.
RANKING_METRICS = ("precision", "recall", "f1", "mrr", "ndcg", "dcg", "happy", "iou", "nap")


def compute_ranking_metrics(slates: np.ndarray, purchases: csr_array) -> pd.DataFrame:
    """Return a table with one row per slate and one column per metric in `RANKING_METRICS`.

    `slates` has shape (n, k), with -1 in empty positions. `purchases` has shape (n, items) and no empty row.
    """
    hits = has_entries(purchases, np.arange(len(slates)), slates)
    relevant_counts = (purchases > 0).sum(axis=1)
    k = slates.shape[1]
    hit_counts = hits.sum(axis=1)
    ranks = np.arange(1, k + 1)
    max_hit_counts = np.minimum(relevant_counts, k)
    gains = 1 / np.log2(ranks + 1)
    dcg = (hits * gains).sum(axis=1)
    return pd.DataFrame(
        {
            "precision": hit_counts / k,
            "recall": hit_counts / relevant_counts,
            "f1": 2 * hit_counts / (k + relevant_counts),
            "mrr": (hits / ranks).max(axis=1),
            "ndcg": dcg / gains.cumsum()[max_hit_counts - 1],
            "dcg": dcg,
            "happy": (hit_counts > 0).astype(float),
            "iou": hit_counts / ((slates >= 0).sum(axis=1) + relevant_counts - hit_counts),
            "nap": (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / max_hit_counts,
        }
    )


def has_entries(matrix: csr_array, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return a mask with the shape of `items` that is true where `matrix[rows[i], items[i, j]]` is positive.

    The mask is false for an item that is out of range, such as -1.
    """
    if not items.size:
        return np.zeros(items.shape, bool)
    values = matrix[np.repeat(rows, items.shape[1]), items.ravel().clip(0, matrix.shape[1] - 1)]
    return (values.reshape(items.shape) > 0) & (items >= 0) & (items < matrix.shape[1])
