"""Detection and sampling of complements, which are items that are bought together.

An item in a basket, called the anchor, raises the probability that the basket's later lines are complements of that
item.
"""

from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel
from footfall.core.rng import RandomStream, draw_uniform
from footfall.datasets.logs.log import PurchaseLog
from footfall.models.choice.item_model import MAX_COMPLEMENTS, NO_ITEM
from footfall.models.choice.item_sampler import ItemSampler, count_occurrences

_MAX_CANDIDATE_ITEMS = 8000  # pairs are searched among this number of best-selling items
_MAX_BASKET_LINES = 80  # larger baskets are ignored
_MAX_PAIR_COUNT = 30_000_000  # baskets are subsampled to about this number of line pairs
# A pair is significant if its observed count exceeds _MIN_LIFT times its count in the shuffled log by at least this
# many standard errors.
_MIN_Z_SCORE = 3.7
# A shuffle can put an item into a basket twice, which makes the shuffled counts slightly too low. This factor allows
# for that bias.
_MIN_LIFT = 1.2
# Upper limit on the fraction of an item's lines that are bought as a complement.
_MAX_COMPLEMENT_FRACTION = 0.6


@inline_kernel
def accumulate_complement_odds(item_sampler: ItemSampler, slot: int, category_odds: np.ndarray) -> None:
    """Add the odds of the complements of `slot` to `category_odds`.

    `category_odds` (categories,) contains the odds that a later line of the category is a complement.
    """
    record = item_sampler.slot_records[slot]
    for k in range(MAX_COMPLEMENTS if record["complements"][0] >= 0 else 0):
        category_odds[record["complement_categories"][k]] += record["complement_odds"][k]


@inline_kernel
def sample_complement(
    item_sampler: ItemSampler, category_odds: np.ndarray, category: int, basket: np.ndarray, key: int
) -> tuple[int, int]:
    """Sample whether the next line of `category` is a complement of one of the slots in `basket`.

    Return the anchor's slot and the index among the anchor's complements. Return `(NO_ITEM, NO_ITEM)` if the line is
    not a complement, or if the sampled complement is not on sale or is already in `basket`.
    """
    remaining_odds = draw_uniform(key, RandomStream.COMPLEMENT) * (1 + category_odds[category]) - 1
    for anchor in basket[: len(basket) * (remaining_odds >= 0)]:
        record = item_sampler.slot_records[anchor]
        for k in range(MAX_COMPLEMENTS):
            remaining_odds -= record["complement_odds"][k] * (record["complement_categories"][k] == category)
            if remaining_odds < 0:
                complement_record = item_sampler.slot_records[record["complements"][k]]
                if complement_record["item"] < 0 or count_occurrences(basket, record["complements"][k]) > 0:
                    return NO_ITEM, NO_ITEM
                return anchor, k
    return NO_ITEM, NO_ITEM


class ComplementPairs(NamedTuple):
    """The complements detected in a log. Every array has shape (items, MAX_COMPLEMENTS)."""

    complements: np.ndarray  # item slots of the complements, padded with NO_ITEM
    complement_odds: np.ndarray  # initial estimates, which the fit of the item model refines
    target_line_counts: np.ndarray  # number of the log's lines that each pair should generate


def find_complement_pairs(log: PurchaseLog, rng: np.random.Generator) -> ComplementPairs:
    """Find the item pairs that co-occur in baskets significantly more often in `log` than in a shuffled copy.

    Items are shuffled within each stratum of user, category and quarter, so that tastes, basket sizes and
    seasonality are not mistaken for complementarity.
    """
    from scipy.sparse import csr_array

    visit, user, item = (log.lines[name].to_numpy(np.int64) for name in ("visit", "user", "item"))
    category = log.items["category"].cat.codes.to_numpy(np.int64)
    quarter = ((log.visits["time"] - log.visits["time"].min()).dt.days // 91).to_numpy()[visit]
    stratum = (user * len(log.log_summary.categories) + category[item]) * (quarter.max() + 1) + quarter
    item_sales = np.bincount(item, minlength=len(category))
    basket_sizes = np.bincount(visit)
    is_candidate = np.zeros(len(category), bool)
    shape = (len(category), MAX_COMPLEMENTS)
    is_candidate[np.argsort(-item_sales, kind="stable")[:_MAX_CANDIDATE_ITEMS]] = True
    is_eligible = (basket_sizes > 1) & (basket_sizes <= _MAX_BASKET_LINES)
    eligible_pair_count = np.square(basket_sizes[is_eligible]).sum()
    is_sampled = is_eligible & (rng.random(len(basket_sizes)) * eligible_pair_count < _MAX_PAIR_COUNT)
    line_mask = is_sampled[visit] & is_candidate[item]

    def count_cooccurrences(line_items: np.ndarray) -> "csr_array":
        incidence = csr_array(
            (np.ones(len(line_items), bool), (visit[line_mask], line_items)),
            (len(basket_sizes), len(category)),
        )
        return incidence.T.astype(np.float32) @ incidence.astype(np.float32)

    order = np.argsort(stratum[line_mask], kind="stable")
    shuffled_items = np.empty(line_mask.sum(), item.dtype)
    shuffled_items[order] = item[line_mask][np.argsort(stratum[line_mask] + rng.random(len(order)))]
    cooccurrences = count_cooccurrences(item[line_mask]).tocoo()
    # Only pairs of distinct items that co-occur in at least 8 baskets are tested.
    is_frequent = (cooccurrences.data >= 8) & (cooccurrences.row != cooccurrences.col)
    anchor, complement, observed = (
        column[is_frequent] for column in (cooccurrences.row, cooccurrences.col, cooccurrences.data)
    )
    expected = count_cooccurrences(shuffled_items).tocsr()[anchor, complement] if len(anchor) else observed
    is_significant = observed - _MIN_LIFT * expected > _MIN_Z_SCORE * np.sqrt(observed + expected)
    anchor = anchor[is_significant]
    complement = complement[is_significant]
    excess_lines = (observed - expected)[is_significant] / 2  # either item of a pair can be the anchor
    # Scale the counts from the sampled baskets to all eligible baskets.
    excess_lines *= np.sum(basket_sizes[is_eligible] - 1.0) / max(np.sum(basket_sizes[is_sampled] - 1.0), 1)

    # For each anchor, retain the MAX_COMPLEMENTS complements with the most excess lines.
    order = np.lexsort((-excess_lines, anchor))
    anchor, complement, excess_lines = anchor[order], complement[order], excess_lines[order]
    rank = np.arange(len(anchor)) - np.searchsorted(anchor, anchor)
    anchor, complement, excess_lines, rank = (
        column[rank < MAX_COMPLEMENTS] for column in (anchor, complement, excess_lines, rank)
    )
    lines_as_complement = np.maximum(np.bincount(complement, excess_lines, len(item_sales)), 1)
    excess_lines *= np.minimum(1, _MAX_COMPLEMENT_FRACTION * item_sales / lines_as_complement)[complement]
    pairs = ComplementPairs(np.full(shape, NO_ITEM, np.int32), np.zeros(shape, np.float32), np.zeros(shape))
    # This is the expected number of lines of the complement's category that follow the anchor in a basket.
    subsequent_lines = (
        item_sales[anchor]
        * np.bincount(category[item])[category[complement]]
        / len(item)
        * np.mean(basket_sizes[visit] - 1)
        / 2
    )
    pairs.complements[anchor, rank] = complement
    pairs.complement_odds[anchor, rank] = excess_lines / subsequent_lines
    pairs.target_line_counts[anchor, rank] = excess_lines
    return pairs
