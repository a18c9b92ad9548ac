"""Top-k selection over a stream of scores.

A top-k list consists of two arrays of length k: `slate` contains the item indices and `scores` contains their scores.
In a tie, the lower item index ranks first, so the result does not depend on the order or batching of the scores.
"""

import numpy as np

from footfall.core.jit.decorators import inline_kernel, kernel


@inline_kernel
def reset_top_k(slate: np.ndarray, scores: np.ndarray) -> None:
    """Empty a top-k list: set all items of `slate` to -1 and all `scores` to 0."""
    for position in range(len(slate)):
        slate[position] = -1
        scores[position] = 0


@inline_kernel
def insert_top_k(slate: np.ndarray, scores: np.ndarray, item: int, score: float) -> None:
    """Insert `item` into `slate` if its `score` is positive and ranks in the top k.

    `slate` and `scores` are parallel arrays of length k, sorted by descending score.
    """
    position = len(slate)
    while position > 0 and (
        score > scores[position - 1] or (score == scores[position - 1] and item < slate[position - 1])
    ):
        if position < len(slate):
            slate[position] = slate[position - 1]
            scores[position] = scores[position - 1]
        position -= 1
    if position < len(slate):
        slate[position] = item
        scores[position] = score


@kernel
def select_top_k(item_scores: np.ndarray, slate: np.ndarray, scores: np.ndarray) -> None:
    """Fill `slate` and `scores` with the items that have the highest positive `item_scores`, in descending order."""
    reset_top_k(slate, scores)
    for item in range(len(item_scores)):
        if item_scores[item] > scores[-1]:
            insert_top_k(slate, scores, item, item_scores[item])


@kernel
def pad_slates(slates: np.ndarray, fallback_items: np.ndarray) -> None:
    """Fill the trailing empty positions (-1) of `slates` from the ranked `fallback_items`, skipping duplicates."""
    for slate in slates:
        item_count = 0
        while item_count < len(slate) and slate[item_count] >= 0:
            item_count += 1
        for item in fallback_items:
            if item_count == len(slate):
                break
            is_duplicate = False
            for position in range(item_count):
                is_duplicate |= slate[position] == item
            if not is_duplicate:
                slate[item_count] = item
                item_count += 1
