"""Clustering of items by their buyers, which provides categories for a log that has none."""

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

_MAX_CLUSTERS = 12
_ITEMS_PER_CLUSTER = 10  # the minimum mean cluster size
# K-means is fitted on at most this many items. The other items are assigned to the nearest centroid.
_MAX_FITTED_ITEMS = 20_000


def cluster_items(user: np.ndarray, item: np.ndarray, spend: np.ndarray, max_clusters: int) -> np.ndarray:
    """Cluster the items by k-means on a truncated SVD of the item-user matrix. Return each item's cluster index.

    `user`, `item` and `spend` have one entry per purchase line. Clusters are numbered from 0 by descending spend.
    """
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    matrix = csr_array((np.ones(len(user), np.float32), (item, user)))
    item_count, user_count = matrix.shape
    cluster_count = min(_MAX_CLUSTERS, max_clusters, item_count // _ITEMS_PER_CLUSTER, user_count - 1)
    if cluster_count < 2:
        return np.zeros(item_count, int)
    # The log transform and normalisation prevent a single wholesaler or best seller from dominating a component.
    matrix.data = np.log1p(matrix.data)
    buyer_counts = np.diff(matrix.indptr)
    matrix.data /= np.sqrt(matrix.sum(axis=0))[matrix.indices]
    with threadpool_limits(1):
        left_vectors, singular_values, _ = randomized_svd(
            normalize(matrix), min(2 * cluster_count, user_count), random_state=0
        )
        embeddings = normalize(left_vectors * singular_values)
        training_items = np.argsort(-buyer_counts, kind="stable")[:_MAX_FITTED_ITEMS]
        cluster_count = min(cluster_count, len(np.unique(embeddings[training_items].round(3), axis=0)))
        kmeans = KMeans(cluster_count, n_init=4, random_state=0).fit(
            embeddings[training_items], sample_weight=buyer_counts[training_items]
        )
        cluster = kmeans.predict(embeddings)
    return np.argsort(np.argsort(-np.bincount(cluster[item], spend), kind="stable"))[cluster]
