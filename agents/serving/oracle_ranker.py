"""`OracleRanker`, which ranks items for the oracle recommender with the simulator's appeal model.

Only a subset of the catalogue is scored. These candidates are the past purchases that form the shopper's habit, the
items referred to the shopper, the promoted items, and the most probable items of each topic and category.
"""

import numpy as np

from footfall.agents.response.appeal import compute_appeal, compute_demand_weight
from footfall.agents.state.basket_buffer import BasketBuffer
from footfall.agents.state.parameters import KernelParameters
from footfall.agents.state.shopper_table import ShopperTable
from footfall.agents.visit.basket import compute_category_fractions
from footfall.agents.visit.kernel import load_preferences, sample_lead_category
from footfall.core.jit.decorators import kernel
from footfall.core.top_k import insert_top_k, reset_top_k
from footfall.models.choice.item_sampler import count_occurrences
from footfall.models.timing.hawkes import copy_matrix

_MIN_CANDIDATES_PER_TOPIC = 3
# Worlds without repeat purchases need more candidates, because consumed items have no appeal.
_SINGLE_PURCHASE_CANDIDATES_PER_TOPIC = 300


class OracleRanker:
    """Ranks items by utility (appeal times demand weight), and caches the candidates common to all shoppers."""

    def __init__(self) -> None:
        self._cached_topic_normalizers = np.empty(0)
        self._candidate_slots = np.empty(0, np.int32)

    def compute_slates(
        self, parameters: KernelParameters, shopper_table: ShopperTable, rows: np.ndarray, slate_size: int
    ) -> np.ndarray:
        """Return the highest-utility items for the next visits of `rows`, with shape (len(rows), slate_size)."""
        item_sampler = parameters.item_sampler
        # The topic normalisers change with the monthly item weights, which invalidates the cached candidates.
        if not np.array_equal(self._cached_topic_normalizers, item_sampler.topic_normalizers):
            self._cached_topic_normalizers = item_sampler.topic_normalizers.copy()
            self._candidate_slots = _select_candidates(parameters, shopper_table, slate_size)
        slates = np.empty((len(rows), slate_size), np.int32)
        _rank_candidates(
            parameters,
            shopper_table,
            rows,
            self._candidate_slots,
            BasketBuffer.allocate(parameters),
            slates,
            np.empty(slate_size),
            np.empty_like(shopper_table.state.excitation[0]),
        )
        return slates


def _select_candidates(
    parameters: KernelParameters, shopper_table: ShopperTable, slate_size: int
) -> np.ndarray:
    """Return the candidate slots that all shoppers share.

    If the catalogue has at most 500 slots, every slot is a candidate. Otherwise, the candidates are the `slate_size`
    most probable slots of each category and the most probable slots of each topic.
    """
    item_sampler = parameters.item_sampler
    slot_arrays = []
    if len(item_sampler.slot_records) <= 500:
        return np.arange(len(item_sampler.slot_records), dtype=np.int32)
    slot_probabilities = (
        item_sampler.topic_weights
        * item_sampler.slot_records["weight"][:, None]
        * item_sampler.topic_normalizers[item_sampler.slot_records["category"]]
    )
    for start, stop in zip(item_sampler.slot_offsets, item_sampler.slot_offsets[1:], strict=False):
        ranking = np.argsort(-slot_probabilities[start:stop] @ item_sampler.topic_prevalence, kind="stable")
        slot_arrays.append(start + ranking[:slate_size])
    # Estimate each category's weight from the first 1,000 shoppers. Adding 1e-3 keeps every weight positive.
    category_weights = (
        shopper_table.traits.category_propensity[:1000].mean(axis=0)
        * parameters.basket_model.category_cooccurrence.mean(axis=0)
        + 1e-3
    )
    count_per_topic = (
        _SINGLE_PURCHASE_CANDIDATES_PER_TOPIC
        if shopper_table.state.consumed_bits.size
        else max(_MIN_CANDIDATES_PER_TOPIC, slate_size // 2)
    )
    count_per_topic = min(count_per_topic, len(slot_probabilities) - 1)
    negated_scores = -slot_probabilities * category_weights[item_sampler.slot_records["category"], None]
    slot_arrays.append(np.argpartition(negated_scores, count_per_topic, axis=0)[:count_per_topic].ravel())
    return np.unique(np.concatenate(slot_arrays)).astype(np.int32)


@kernel
def _rank_candidates(
    parameters: KernelParameters,
    shopper_table: ShopperTable,
    rows: np.ndarray,
    shared_candidates: np.ndarray,
    basket: BasketBuffer,
    slates: np.ndarray,
    score_scratch: np.ndarray,
    excitation_scratch: np.ndarray,
) -> None:
    """Fill `slates[j]` with the candidates of highest utility for the next visit of the shopper in `rows[j]`.

    The shoppers' state is not modified: the excitation is copied to `excitation_scratch` before it is decayed.
    """
    for j, row in enumerate(rows):
        copy_matrix(excitation_scratch, shopper_table.state.excitation[row])
        lead_category = sample_lead_category(parameters, shopper_table, row, excitation_scratch, basket)
        compute_category_fractions(
            parameters, shopper_table.traits.category_propensity[row], lead_category, basket
        )
        preferences = load_preferences(shopper_table, row, basket)
        slate = slates[j]
        reset_top_k(slate, score_scratch)
        for candidates in (
            preferences.habit,
            shopper_table.state.referred_items[row],
            parameters.modifiers.promoted_slots,
            shared_candidates,
        ):
            for slot in candidates:
                item = parameters.item_sampler.slot_records[slot]["item"] if slot >= 0 else -1
                if item >= 0 and count_occurrences(slate, item) == 0:
                    # Use the mean noise of 0.5, no discount and no custom score.
                    appeal = compute_appeal(
                        parameters,
                        shopper_table,
                        row,
                        preferences,
                        basket.category_weights,
                        slot,
                        0.5,
                        0.0,
                        0.0,
                    )
                    demand_weight = compute_demand_weight(
                        parameters, shopper_table.traits.segment[row], basket.category_weights, slot
                    )
                    insert_top_k(slate, score_scratch, item, appeal * demand_weight)
