"""Exact maximum inner product search over item factors."""

from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import kernel
from footfall.core.jit.intrinsics import dot
from footfall.core.top_k import insert_top_k, reset_top_k


class InnerProductIndex(NamedTuple):
    """Item factors, sorted by descending norm so that a search can stop early."""

    items: np.ndarray  # (items,) row indices in `shop.items`
    factors: np.ndarray  # (items, factors)
    norms: np.ndarray  # (items,)

    @classmethod
    def from_factors(
        cls, items: np.ndarray, factors: np.ndarray, available: np.ndarray
    ) -> "InnerProductIndex":
        """Build an index of the available `items`.

        `factors` has one row per entry of `items`, and `available` is a mask over the entire catalogue.
        """
        is_available = available[items]
        items = items[is_available]
        factors = factors[is_available].astype(np.float32, copy=False)
        norms = np.linalg.norm(factors, axis=1)
        order = np.argsort(-norms, kind="stable")
        return cls(items[order], np.ascontiguousarray(factors[order]), norms[order])

    def search_top_k(self, user_factors: np.ndarray, k: int) -> np.ndarray:
        """Return the `k` items with the largest inner product with each row of `user_factors`, padded with -1.

        Only positive inner products qualify, so a row of zeros gives an empty ranking.
        """
        slates = np.empty((len(user_factors), k), np.int32)
        _rank_by_inner_product(user_factors, self, slates, np.empty(k))
        return slates


@kernel
def _rank_by_inner_product(
    user_factors: np.ndarray, item_index: InnerProductIndex, slates: np.ndarray, scores: np.ndarray
) -> None:
    """Fill `slates`, shape (n, k), with each user's top items. `scores`, shape (k,), is a scratch array.

    An inner product is at most the product of the two norms. The items are sorted by descending norm, so once this
    bound does not exceed the k-th best score, no later item can enter the top k and the search stops.
    """
    for row in range(len(user_factors)):
        user_vector = user_factors[row]
        slate = slates[row]
        user_norm = np.sqrt(dot(user_vector, user_vector)) * 1.0001  # The factor allows for rounding errors.
        reset_top_k(slate, scores)
        for j in range(len(item_index.items)):
            if user_norm * item_index.norms[j] <= scores[-1]:
                break
            score = dot(user_vector, item_index.factors[j])
            if score >= scores[-1]:
                insert_top_k(slate, scores, item_index.items[j], score)
