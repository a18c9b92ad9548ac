"""An ensemble of one collaborative and one content-based model, selected at each fit on held-out events."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError, format_suggestion
from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.models.recommenders import RECOMMENDERS
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.recommenders.common.bestsellers import BestsellerRanking
from footfall.models.recommenders.common.cached_ranker import CachedRanker
from footfall.models.recommenders.common.interaction_matrix import build_interaction_matrix
from footfall.models.recommenders.common.ranking_metrics import (
    RANKING_METRICS,
    compute_ranking_metrics,
    has_entries,
)

_MEMBER_KINDS = ("als", "bpr", "autoencoder", "neighbours", "content", "siamese")
_MAX_VALIDATION_USERS = 1000


class EnsembleRecommender(Recommender):
    """Merges the rankings of the best `collaborative` member and the best `content` member.

    Each fit first evaluates the members on the events since their previous fit, using the ranking metric `score` at
    cutoff `k`. It then trains the members on all events. If all users are new, as in the first fit, there is no
    previous model to evaluate. In that case, the members are first trained without the last `held_out` days.

    `held_out_scores` has one list of scores per group (collaborative, content), in the order of the group's members.
    """

    past = 0

    def __init__(
        self,
        collaborative: Any = ("als", "autoencoder", "neighbours"),
        content: Any = ("content", "siamese"),
        held_out: float = 14,
        score: str = "dcg",
        k: int = 30,
    ) -> None:
        self._groups = [_build_members("collaborative", collaborative), _build_members("content", content)]
        self._members = [member for group in self._groups for _, member in group]
        self.window = max(member.window for member in self._members)
        self.repeatable = all(member.repeatable for member in self._members)
        self._held_out_duration = pd.Timedelta(days=check_scalar("held_out", held_out, 0.01, self.window))
        if score not in RANKING_METRICS:
            raise InputError(f"Unknown score '{score}'. {format_suggestion(str(score), RANKING_METRICS)}")
        self._metric_name = score
        self._k = check_scalar("k", k, 1, 1000, integer=True)
        self._bestsellers = BestsellerRanking()
        self._selected_members = [group[0] for group in self._groups]
        self._previous_users = np.empty(0, int)
        self._last_fit_time = pd.Timestamp.min
        self.held_out_scores: list[list[float]] = []

    @property
    def selected_kinds(self) -> list[str]:
        """The kinds of the collaborative member and the content member that are in use."""
        return [kind for kind, _ in self._selected_members]

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        self._bestsellers.add_events(events, now, self.shop)
        users = np.flatnonzero(np.bincount(events["user"].to_numpy(int)))
        if now <= self._last_fit_time or not np.isin(users, self._previous_users).any():
            cutoff_time = now - self._held_out_duration
            self._fit_members(events[events["time"] < cutoff_time], cutoff_time)
        self._select_members(events, now)
        self._fit_members(events, now)
        self._previous_users = users

    def _fit_members(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        for member in self._members:
            member.shop = self.shop
            start = np.count_nonzero(events["time"] < now - pd.Timedelta(days=member.window))
            member.fit(events.iloc[start:], now)
        self._last_fit_time = now

    def _select_members(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        """Select the best member of each group on the events since the last fit.

        If there are no such events, the previous selection is retained.
        """
        is_held_out = events["time"] >= self._last_fit_time
        is_purchase = events["action"] == "buy"
        is_target = is_held_out & is_purchase if (is_held_out & is_purchase).any() else is_held_out
        targets = build_interaction_matrix(events[is_target], now, self.shop)
        users = np.flatnonzero(np.diff(targets.indptr))
        if not len(users):
            return
        rng = np.random.default_rng([self.shop.seed, now.toordinal()])
        users = rng.choice(users, min(len(users), _MAX_VALIDATION_USERS), replace=False)
        consumed = (
            build_interaction_matrix(events[~is_held_out & is_purchase], now, self.shop)
            if self.shop.once
            else None
        )
        self.held_out_scores = [
            [self._evaluate_member(member, users, targets[users], consumed) for _, member in group]
            for group in self._groups
        ]
        self._selected_members = [
            group[np.argmax(scores)] for group, scores in zip(self._groups, self.held_out_scores, strict=True)
        ]

    def _evaluate_member(
        self, member: CachedRanker, users: np.ndarray, targets: csr_array, consumed: csr_array | None
    ) -> float:
        """Return the mean score of `member` over `users`.

        `targets` has one row of held-out interactions per entry of `users`. `consumed`, shape (all users, items),
        marks the items to exclude from each user's ranking.
        """
        if consumed is None:
            rankings = member.rank_items(users, self._k)
        else:
            rankings = member.rank_items(users, self._k + int(np.diff(consumed.indptr)[users].max()))
            rankings[has_entries(consumed, users, rankings)] = -1
            rankings = np.take_along_axis(
                rankings, (rankings < 0).argsort(axis=1, kind="stable")[:, : self._k], 1
            )
        return float(compute_ranking_metrics(rankings, targets)[self._metric_name].mean())

    def recommend(self, request: Request) -> Slates:
        candidate_count = self.get_candidate_count(request)
        collaborative, content = (
            np.array(request.untaken(member.get_cached_ranking(request.users, candidate_count)), np.int32)
            for _, member in self._selected_members
        )
        return self._bestsellers.complete_slates(
            merge_rankings(collaborative, content, candidate_count), request
        )


def _build_members(group_name: str, specs: Any) -> list[tuple[str, CachedRanker]]:
    """Return a (kind, recommender) pair for each entry of `specs`.

    An entry is either a recommender kind, such as "als", or a mapping with the keys `kind` and `params`.
    """
    specs = [specs] if isinstance(specs, str | Mapping) else specs
    if not isinstance(specs, list | tuple) or not specs:
        raise InputError(
            f"{group_name} must be a list of kinds, such as [als, {{kind: bpr, params: {{factors: 8}}}}]."
        )
    members = []
    for spec in specs:
        spec = spec if isinstance(spec, Mapping) else {"kind": spec}
        kind = spec.get("kind")
        params = spec.get("params", {})
        if kind not in _MEMBER_KINDS:
            raise InputError(
                f"{group_name}: '{kind}' cannot be a member. {format_suggestion(str(kind), _MEMBER_KINDS)}"
            )
        if set(spec) - {"kind", "params"} or not isinstance(params, Mapping):
            raise InputError(f"{group_name}: write a member as {{kind: {kind}, params: {{name: value}}}}.")
        try:
            members.append((kind, resolve_name(RECOMMENDERS[kind])(**params)))
        except (InputError, TypeError) as error:
            raise InputError(f"{group_name}: {kind}: {error}") from error
    return members


def merge_rankings(primary: np.ndarray, secondary: np.ndarray, length: int) -> np.ndarray:
    """Merge two batches of rankings row by row, and return an array of shape (n, `length`).

    Items that occur in both rankings come first, in the order of `primary`. The remaining items of the two rankings
    then alternate. The inputs and the result are padded with -1.
    """
    merged = np.full((len(primary), length), -1, np.int32)
    _merge_rows(primary, secondary, merged)
    return merged


@kernel
def _merge_rows(primary_rows: np.ndarray, secondary_rows: np.ndarray, merged: np.ndarray) -> None:
    for row in range(len(merged)):
        primary = primary_rows[row]
        secondary = secondary_rows[row]
        slate = merged[row]
        item_count = 0
        for item in primary:
            if item >= 0 and item_count < len(slate) and item in secondary:
                slate[item_count] = item
                item_count += 1
        i = j = 0
        while i < len(primary) or j < len(secondary):
            i, item_count = _append_next_item(primary, i, slate, item_count)
            j, item_count = _append_next_item(secondary, j, slate, item_count)


@inline_kernel
def _append_next_item(ranking: np.ndarray, start: int, slate: np.ndarray, item_count: int) -> tuple[int, int]:
    """Append the first item of `ranking[start:]` that is not yet in `slate[:item_count]` to `slate`.

    Return the next index to read in `ranking`, and the new item count.
    """
    for index in range(start, len(ranking)):
        if ranking[index] >= 0 and item_count < len(slate) and ranking[index] not in slate[:item_count]:
            slate[item_count] = ranking[index]
            return index + 1, item_count + 1
    return len(ranking), item_count
