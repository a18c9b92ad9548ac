"""Kernels that filter and rerank the rankings of another recommender."""

import numpy as np

from footfall.core.jit.decorators import kernel


@kernel
def mask_items(rankings: np.ndarray, excluded_items: np.ndarray, is_excluded: np.ndarray) -> None:
    """Replace with -1 each item in `rankings` that occurs in the same row of `excluded_items`.

    `is_excluded` is a scratch array with one entry per item and a last entry for -1. It must be all false, and is
    all false again on return.
    """
    for row in range(len(rankings)):
        for item in excluded_items[row]:
            is_excluded[item] = True
        for position, item in enumerate(rankings[row]):
            rankings[row, position] = -1 if is_excluded[item] else item
        for item in excluded_items[row]:
            is_excluded[item] = False


@kernel
def rerank_mmr(
    categories: np.ndarray, diversity_weight: float, is_category_shown: np.ndarray, selected_ranks: np.ndarray
) -> None:
    """Rerank by maximal marginal relevance, with a penalty for each item whose category is already in the slate.

    `categories`, shape (n, candidates), contains the category of each ranked item, or -1 for padding. This function
    overwrites it. `selected_ranks`, shape (n, k), must be filled with -1, and receives the column indices of the
    selected items. `is_category_shown` is a scratch array with one entry per category.
    """
    candidate_count = categories.shape[1]
    for row in range(len(categories)):
        is_category_shown[:] = False
        for position in range(selected_ranks.shape[1]):
            best_rank = -1
            best_score = -np.inf
            for rank, category in enumerate(categories[row]):
                if category >= 0:
                    relevance = 1 - rank / candidate_count
                    score = (1 - diversity_weight) * relevance - diversity_weight * is_category_shown[
                        category
                    ]
                    if score > best_score:
                        best_rank = rank
                        best_score = score
            if best_rank < 0:
                break
            selected_ranks[row, position] = best_rank
            is_category_shown[categories[row, best_rank]] = True
            categories[row, best_rank] = -1
