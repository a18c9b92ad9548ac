"""Post-processing of any recommender's slates: excluding owned items, diversifying categories and exploring."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from footfall.agents.serving.slate_validation import validate_slates
from footfall.agents.state.slate_batch import SlateBatch
from footfall.core.arguments import check_scalar
from footfall.core.rng import RandomStream, draw_uniform_array
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.recommenders.common.reranking import mask_items, rerank_mmr
from footfall.models.recommenders.common.sampling import sample_without_replacement

# In a world with repeat purchases, this many of a shopper's latest purchases count as owned.
MAX_OWNED_ITEMS = 1000
_EXTRA_CANDIDATE_COUNT = 200  # The additional candidates that are requested to replace owned items.
_RERANK_LENGTH_FACTOR = 5  # Diversification re-ranks the top `slate size * _RERANK_LENGTH_FACTOR` candidates.
# The index of the first exploration draw, far above the indices that the inner recommender uses.
_EXPLORATION_DRAW_OFFSET = 2**40


class PostprocessedRecommender(Recommender):
    """A wrapper that post-processes the slates of the recommender `inner`. See docs/exploration.md.

    Three optional steps are applied in order. First, `exclude_owned` removes the items that the shopper has already
    bought. Second, the items are re-ranked with the weight `diversify` on category diversity. Third, the slate is
    replaced by a uniformly random slate with probability `explore`.
    """

    def __init__(
        self, inner: Recommender, explore: float = 0, diversify: float = 0, exclude_owned: bool = False
    ) -> None:
        self.inner = inner
        self._exclude_owned = exclude_owned
        self._exploration_probability = check_scalar("explore", explore, 0, 1)
        self._diversity_weight = check_scalar("diversify", diversify, 0, 1)
        for name in (
            "retrain",
            "window",
            "incremental",
            "piecemeal",
            "impressions",
            "needs_days",
            "repeatable",
        ):
            setattr(self, name, getattr(inner, name))
        self.past = max(
            check_scalar("past", inner.past, 0, 10_000, integer=True), MAX_OWNED_ITEMS * exclude_owned
        )

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        if getattr(self.inner, "shop", None) is not self.shop:
            self.inner.shop = self.shop
            self._item_scratch = np.zeros(len(self.shop.items) + 1, bool)
            if self._diversity_weight:
                self._category_by_item = pd.factorize(self.shop.items["category"], use_na_sentinel=False)[0]
                self._category_scratch = np.empty(self._category_by_item.max(initial=0) + 1, bool)
        self.inner.fit(events, now)

    def recommend(self, request: Request) -> Slates:
        k = request.k
        rerank_length = k * (_RERANK_LENGTH_FACTOR if self._diversity_weight else 1)
        candidate_count = min(
            rerank_length + _EXTRA_CANDIDATE_COUNT * self._exclude_owned, max(len(self.shop.items), k)
        )
        inner_request = _build_inner_request(request, candidate_count, self.inner.past)
        recommendation = self.inner.recommend(inner_request)
        slate_batch = validate_slates(
            recommendation, SlateBatch.empty(request.users, candidate_count), len(self.shop.items)
        )
        fallback = recommendation.fallback if isinstance(recommendation, Slates) else None
        slates = Slates(
            slate_batch.slates, None, slate_batch.discounts if slate_batch.discounts.size else None, fallback
        )
        if self._diversity_weight or self._exclude_owned:
            is_eligible = self._compute_eligibility(slate_batch.slates, inner_request, request.past_items)
            slates = _select_positions(
                slates, np.argsort(~is_eligible, axis=1, kind="stable")[:, :rerank_length], is_eligible
            )
        if self._diversity_weight:
            slates = self._diversify_slates(slates, k)
        return (
            self._apply_exploration(slates, request, inner_request)
            if self._exploration_probability
            else slates
        )

    def _compute_eligibility(
        self, items: np.ndarray, inner_request: Request, past_items: np.ndarray
    ) -> np.ndarray:
        """Return a mask of the `items` that are on sale and not excluded as owned or consumed by the shopper.

        `items` has one row per shopper and at most `inner_request.k` columns.
        """
        eligible_items = np.where((items >= 0) & self.shop.available[items], items, -1).astype(np.int32)
        if self.shop.once:
            # Each item can be bought only once. `untaken` returns the items that the shopper has not consumed, and
            # treats cancelled products as unconsumed. Masking its result leaves only consumed items in
            # `consumed_items`.
            consumed_items = eligible_items.copy()
            mask_items(
                consumed_items,
                np.ascontiguousarray(inner_request.untaken(eligible_items), np.int32),
                self._item_scratch,
            )
            eligible_items[consumed_items >= 0] = -1
        elif self._exclude_owned:
            mask_items(
                eligible_items,
                np.ascontiguousarray(past_items[:, :MAX_OWNED_ITEMS], np.int32),
                self._item_scratch,
            )
        return eligible_items >= 0

    def _diversify_slates(self, slates: Slates, k: int) -> Slates:
        """Select `k` items from each candidate list by maximal marginal relevance over categories."""
        selected_positions = np.full((len(slates.items), k), -1)
        categories = np.where(slates.items >= 0, self._category_by_item[slates.items], -1)
        rerank_mmr(categories, float(self._diversity_weight), self._category_scratch, selected_positions)
        return _select_positions(slates, selected_positions, slates.items >= 0)

    def _apply_exploration(self, slates: Slates, request: Request, inner_request: Request) -> Slates:
        """Replace each slate with a uniformly random slate with the exploration probability, and add propensities.

        The entire slate is replaced, so that every available item can appear at every position.
        """
        available_items = np.flatnonzero(self.shop.available).astype(np.int32)
        explored_rows = np.flatnonzero(
            draw_uniform_array(request._rng_keys, RandomStream.RECOMMENDER, 1, _EXPLORATION_DRAW_OFFSET)[:, 0]
            < self._exploration_probability
        )
        items = slates.items.copy()
        discounts = slates.discounts
        fallback = slates.fallback
        if len(explored_rows):
            draws = draw_uniform_array(
                request._rng_keys[explored_rows],
                RandomStream.RECOMMENDER,
                min(request.k, len(available_items)),
                _EXPLORATION_DRAW_OFFSET + 1,
            )
            sampled_indices = np.empty(draws.shape, np.int32)
            sample_without_replacement(
                np.arange(len(available_items), dtype=np.int32), draws, sampled_indices
            )
            items[explored_rows] = -1
            items[explored_rows, : len(sampled_indices.T)] = available_items[sampled_indices]
            # An ineligible item leaves its position empty, because shifting later items would change their
            # propensities.
            is_eligible = self._compute_eligibility(items, inner_request, request.past_items)
            items[explored_rows] = np.where(is_eligible, items, -1)[explored_rows]
            if discounts is not None:  # A sampled item keeps the discount that it had in the original slate.
                is_same_item = items[explored_rows, :, None] == slates.items[explored_rows, None]
                discounts[explored_rows] = np.where(is_same_item, discounts[explored_rows, None], 0).max(
                    axis=2
                )
            if fallback is not None:
                fallback = np.array(fallback, bool)
                fallback[explored_rows] = False
        # The optional method `chances` returns the probability that the inner recommender shows each item at its
        # position. These probabilities are invalid after exclusion or diversification. Without them, the slate before
        # exploration is treated as deterministic.
        compute_probabilities = (
            None if self._diversity_weight or self._exclude_owned else getattr(self.inner, "chances", None)
        )
        inner_probabilities = (
            compute_probabilities(inner_request, items) if compute_probabilities else items == slates.items
        )
        uniform_probabilities = self.shop.available[items] / max(len(available_items), 1)
        propensities = np.minimum(
            (1 - self._exploration_probability) * inner_probabilities
            + self._exploration_probability * uniform_probabilities,
            1,
        )
        return Slates(items, np.where(items >= 0, propensities, np.nan), discounts, fallback)


def unwrap_recommender(recommender: Recommender) -> Recommender:
    """Return the inner recommender of a `PostprocessedRecommender`, or else `recommender` itself.

    An instance of a subclass is a custom recommender and is not unwrapped.
    """
    return recommender.inner if type(recommender) is PostprocessedRecommender else recommender


def _select_positions(slates: Slates, positions: np.ndarray, is_eligible: np.ndarray) -> Slates:
    """Return the items and discounts at the 0-based `positions` of each slate.

    A position of -1, or one at which `is_eligible` is False, produces an empty position in the result.
    """
    is_selected = (positions >= 0) & np.take_along_axis(is_eligible, positions, 1)
    items = np.where(is_selected, np.take_along_axis(slates.items, positions, 1), -1)
    if slates.discounts is None:
        return slates._replace(items=items)
    return slates._replace(
        items=items, discounts=np.where(is_selected, np.take_along_axis(slates.discounts, positions, 1), 0)
    )


def _build_inner_request(request: Request, k: int, past_count: int) -> Request:
    """Return a copy of `request` for slates of `k` items, with at most `past_count` recent purchases per shopper."""
    unconsumed_filter = request._filter_unconsumed
    return replace(
        request,
        k=k,
        past_items=np.ascontiguousarray(request.past_items[:, :past_count]),
        past_ages=np.ascontiguousarray(request.past_ages[:, :past_count]),
        _filter_unconsumed=partial(_filter_unconsumed_in_chunks, unconsumed_filter, k)
        if unconsumed_filter and k > request.k
        else unconsumed_filter,
    )


def _filter_unconsumed_in_chunks(
    unconsumed_filter: Callable[[np.ndarray], np.ndarray], k: int, candidates: np.ndarray
) -> np.ndarray:
    """Return the first `k` unconsumed `candidates` of each shopper, padded with -1.

    `unconsumed_filter` returns at most one slate per shopper, which may be shorter than `k`. It is therefore called
    repeatedly, each time with the candidates that follow the last item of the previous result.
    """
    chunks = [unconsumed_filter(candidates)]
    row_count, chunk_width = chunks[0].shape
    while 0 < chunk_width * len(chunks) < k and (chunks[-1][:, -1] >= 0).any():
        last_items = chunks[-1][:, -1:]
        is_after_last = np.arange(candidates.shape[-1]) > (candidates == last_items).argmax(axis=1)[:, None]
        candidates = np.where(is_after_last & (last_items >= 0), candidates, np.int32(-1))
        chunks.append(unconsumed_filter(candidates))
    return np.hstack([*chunks, np.full((row_count, k), -1, np.int32)])[:, :k]
