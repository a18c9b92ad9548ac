"""The sparse user-item matrix of implicit feedback, and operations on its rows and columns."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from footfall.models.recommenders.base import Shop

_NON_PURCHASE_WEIGHTS = {"click": 0.1, "collect": 0.3, "cart": 0.5}  # A purchased line has weight 1.
_DAY = np.timedelta64(1, "D")
_MAX_HALF_LIVES = 40  # Limits the decay, so that squared weights do not underflow in single precision.


def build_interaction_matrix(
    events: pd.DataFrame, now: pd.Timestamp, shop: Shop, half_life: float = np.inf
) -> csr_array:
    """Return the matrix of log(1 + weighted purchase count), with shape (users, items).

    The weight of an event halves every `half_life` days. If a user has not bought an item, the user's click, collect
    and cart events for that item are counted instead. Their total weight is capped at the weight of one cart event.
    """
    users, items = (events[name].to_numpy(np.int32) for name in ("user", "item"))
    age_days = (now.to_datetime64() - events["time"].to_numpy("datetime64[us]")) / _DAY
    decay = np.exp2(-np.minimum(age_days / half_life, _MAX_HALF_LIVES), dtype=np.float32)
    actions = events["action"].astype("category").array

    def sum_weights(action_weights: dict[str, float]) -> csr_array:
        weight_by_code = np.array([action_weights.get(name, 0) for name in actions.categories], np.float32)
        weights = decay * weight_by_code[actions.codes]
        mask = weights > 0
        return csr_array((weights[mask], (users[mask], items[mask])), (len(shop.users), len(shop.items)))

    interactions = sum_weights({"buy": 1})
    non_purchases = sum_weights(_NON_PURCHASE_WEIGHTS)
    if non_purchases.nnz:
        non_purchases.data = non_purchases.data.clip(max=_NON_PURCHASE_WEIGHTS["cart"])
        interactions = interactions + (non_purchases - non_purchases.multiply(interactions > 0))
    return interactions.log1p()


def normalize_rows(matrix: csr_array) -> csr_array:
    """Return `matrix` with each non-empty row scaled to an L2 norm of 1."""
    norms = np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
    return csr_array(((matrix.data / norms).astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def count_users_per_item(matrix: csr_array) -> np.ndarray:
    """Return the number of stored entries in each column of `matrix`."""
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def compute_idf(matrix: csr_array) -> np.ndarray:
    """Return the inverse document frequency of each column, smoothed so that it is positive if any row has entries."""
    non_empty_row_count = np.count_nonzero(np.diff(matrix.indptr))
    return np.log((non_empty_row_count + 1) / count_users_per_item(matrix).clip(min=1), dtype=np.float32)


def scale_columns(matrix: csr_array, factors: np.ndarray) -> csr_array:
    """Return `matrix` with each column multiplied by its entry in `factors`."""
    return csr_array((matrix.data * factors[matrix.indices], matrix.indices, matrix.indptr), matrix.shape)
