"""`Policy`, a recommender that selects one of several recommenders per visit. See docs/reinforcement-learning.md."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from footfall.agents.serving.slate_validation import validate_slates
from footfall.agents.state.slate_batch import SlateBatch
from footfall.core.errors import InputError
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.timing.clock import HOURS_PER_WEEK, to_hours
from footfall.simulation.config.scenario import Arm, parse_period_hours
from footfall.simulation.plugins.loader import make_recommender, resolve_kind

_OBSERVED_LINE_COUNT = 100  # number of recent purchased lines from which the default observation is computed


class _PolicyOption:
    """One of the recommenders among which a policy selects.

    The recommender is retrained on the same schedule and with the same events as if it were a separate arm.
    """

    def __init__(self, arm_config: Any, base_directory: Path, plugin_sources: dict[str, bytes]) -> None:
        try:
            arm = Arm.model_validate(arm_config)
        except ValidationError as error:
            first_error = error.errors()[0]
            message = first_error["msg"].removeprefix("Value error, ")
            raise InputError(
                " ".join([f"The option {arm_config!r}:", *map(str, first_error["loc"]), message])
            ) from None
        arm = arm.model_copy(update={"kind": resolve_kind(arm.kind, base_directory, plugin_sources)})
        self.recommender = make_recommender(arm, plugin_sources)
        self.retrain_hours = parse_period_hours(arm.retrain or self.recommender.retrain)
        self._last_fit_time: pd.Timestamp | None = None

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        """Fit the recommender, unless the previous fit is less than `retrain_hours` old.

        The recommender receives only the rows of `events` that its `window`, `incremental` and `impressions` settings
        select.
        """
        recommender = self.recommender
        times = events["time"]
        if (
            self._last_fit_time is not None
            and (now - self._last_fit_time) / pd.Timedelta(1, "h") < self.retrain_hours
        ):
            return
        if self._last_fit_time is not None and recommender.incremental:
            event_mask = times >= self._last_fit_time
        else:
            event_mask = (now - times) / pd.Timedelta(1, "D") <= recommender.window
        if not recommender.impressions:
            event_mask &= events["action"] != "impression"
        recommender.fit(events[event_mask].reset_index(drop=True), now)
        self._last_fit_time = now


class Policy(Recommender):
    """The base class of a recommender that selects one of its `options` for each visit. Subclasses define `act`.

    The same `observe` and `options` are used for training in the environment and for evaluation as an arm.
    """

    # Each option is written like an entry of a scenario's `recommenders` list. An action is an index into `options`.
    options: Sequence[Any] = ("none", "popular", "buy-again")
    bounds = (-1.0, 1.0)  # minimum and maximum of every value in an observation

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Return an index into `options` for each of the n rows of `observations`, with shape (n,)."""
        raise InputError(f"{type(self).__name__} must define the method act(self, observations).")

    def observe(self, request: Request) -> np.ndarray:
        """Return one row of features per visit in `request`, computed from the visit time and the purchase history.

        docs/reinforcement-learning.md lists the columns.
        """
        items = request.past_items[:, :_OBSERVED_LINE_COUNT]
        age_days = request.past_ages[:, :_OBSERVED_LINE_COUNT]
        visit_count = len(request)
        category_by_item, price_by_item, category_count = self._item_features
        line_weights = np.exp2(age_days.astype(float) / -30)  # The half-life is 30 days.
        total_weights = line_weights.sum(axis=1)
        flat_indices = np.arange(visit_count)[:, None] * category_count + category_by_item[items]
        category_weights = np.bincount(
            flat_indices.ravel(), line_weights.ravel(), visit_count * category_count
        ).reshape(visit_count, category_count)
        # Lines of the same past visit have equal ages. Only the first line of each visit keeps its weight, so that each
        # visit is counted once.
        visit_weights = line_weights * np.c_[np.ones(visit_count, bool), age_days[:, 1:] != age_days[:, :-1]]
        phase_angles = 2 * np.pi * (to_hours(request.times)[:, None] / (24, HOURS_PER_WEEK) % 1)
        divisor = np.maximum(total_weights, 1e-300)
        columns = [
            1 / (1 + age_days[:, 0] / 7),  # recency, which is 0.5 if the last purchase was 7 days ago
            1 - 1 / (1 + visit_weights.sum(axis=1) / 5),  # frequency, which is 0.5 at 5 weighted visits
            total_weights / _OBSERVED_LINE_COUNT,
            (line_weights * price_by_item[items]).sum(axis=1) / divisor,
            np.sin(phase_angles),
            np.cos(phase_angles),
            category_weights / divisor[:, None],
        ]
        return np.column_stack(columns).astype(np.float32)

    @cached_property
    def _item_features(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The category index of each item, its price mapped to [0, 1), and the number of categories."""
        category_by_item, category_names = pd.factorize(
            self.shop.items["category"].astype(str), sort=True, use_na_sentinel=False
        )
        log_prices = np.log1p(self.shop.items["price"].fillna(0).to_numpy(float).clip(min=0))
        return category_by_item, log_prices / (1 + log_prices), len(category_names)

    @cached_property
    def _options(self) -> list[_PolicyOption]:
        return self._load_options({})

    def _load_options(self, plugin_sources: dict[str, bytes]) -> list[_PolicyOption]:
        """Create the recommender of each entry in `options`.

        Plug-in paths are relative to the directory of the file that defines the policy's class, or to the working
        directory if there is no such file. `plugin_sources` is a cache that maps each plug-in path to its source code.
        """
        if not isinstance(self.options, list | tuple) or not 1 <= len(self.options) <= 100:
            raise InputError(
                "a policy's options must be a list of 1 to 100 arms, such as ['none', 'popular']."
            )
        class_file = type(self) is not Policy and getattr(
            sys.modules.get(type(self).__module__), "__file__", None
        )
        base_directory = Path(class_file).parent if class_file else Path.cwd()
        self._options = [
            _PolicyOption(arm_config, base_directory, plugin_sources) for arm_config in self.options
        ]
        return self._options

    def _get_option_maximum(self, attribute_name: str) -> Any:
        """Return the maximum of the attribute `attribute_name` over the recommenders of all options."""
        return max(getattr(option.recommender, attribute_name) for option in self._options)

    def _get_retrain_periods(self) -> list[int]:
        """Return the finite retraining periods of the options, in hours."""
        return [int(option.retrain_hours) for option in self._options if option.retrain_hours < math.inf]

    # The `Recommender` settings are derived from the options. They are computed lazily, because a subclass may set
    # `options` in its constructor.
    retrain: Any = cached_property(
        lambda self: f"{math.gcd(*self._get_retrain_periods())}h" if self._get_retrain_periods() else "never"
    )
    window: Any = cached_property(
        lambda self: max(
            [self._get_option_maximum("window"), *(hours / 24 for hours in self._get_retrain_periods())]
        )
    )
    past: Any = cached_property(lambda self: max(self._get_option_maximum("past"), _OBSERVED_LINE_COUNT))
    impressions: Any = cached_property(lambda self: self._get_option_maximum("impressions"))
    needs_days: Any = cached_property(lambda self: self._get_option_maximum("needs_days"))
    repeatable: Any = cached_property(
        lambda self: all(option.recommender.repeatable for option in self._options)
    )

    def fit(self, events: pd.DataFrame, now: pd.Timestamp) -> None:
        for option in self._options:
            option.recommender.shop = self.shop
            option.fit(events, now)

    def recommend(self, request: Request) -> Slates:
        return self.recommend_with_actions(request, self.act(self.observe(request)))

    def recommend_with_actions(self, request: Request, actions: Any) -> Slates:
        """Return, for each visit in `request`, the slate of the option that its element of `actions` selects."""
        actions = validate_actions(actions, len(request), len(self._options))
        slate_batch = SlateBatch.empty(request.users, request.k)
        is_fallback = np.zeros(len(request), bool)
        for action in np.unique(actions):
            row_mask = actions == action
            recommender = self._options[action].recommender
            recommendations = recommender.recommend(_select_request_rows(request, row_mask, recommender.past))
            option_batch = validate_slates(
                recommendations, SlateBatch.empty(request.users[row_mask], request.k), len(self.shop.items)
            )
            slate_batch = slate_batch.merge_rows(row_mask, option_batch)
            if isinstance(recommendations, Slates) and recommendations.fallback is not None:
                is_fallback[row_mask] = recommendations.fallback
        return Slates(
            slate_batch.slates,
            None,
            slate_batch.discounts if slate_batch.discounts.size else None,
            is_fallback,
        )


def validate_actions(actions: Any, visit_count: int, option_count: int) -> np.ndarray:
    """Return `actions` as an array. Raise `InputError` unless it has `visit_count` integers in [0, option_count)."""
    action_array = np.asarray(actions)
    if (
        action_array.shape != (visit_count,)
        or action_array.dtype.kind not in "iu"
        or ((action_array < 0) | (action_array >= option_count)).any()
    ):
        raise InputError(
            f"actions must be integers from 0 to {option_count - 1}, one per visit, with shape ({visit_count},), "
            f"got {np.array2string(action_array, threshold=6)}."
        )
    return action_array


def _select_request_rows(request: Request, row_mask: np.ndarray, past_line_count: int) -> Request:
    """Return a request for the visits in `row_mask`, with purchase histories truncated to `past_line_count` lines."""
    return replace(
        request,
        users=request.users[row_mask],
        times=request.times[row_mask],
        past_items=request.past_items[row_mask, :past_line_count],
        past_ages=request.past_ages[row_mask, :past_line_count],
        _rng_keys=request._rng_keys[row_mask],
        _filter_unconsumed=partial(_filter_unconsumed_for_rows, request, row_mask)
        if request._filter_unconsumed
        else None,
    )


def _filter_unconsumed_for_rows(request: Request, row_mask: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the first `request.k` of `candidates` that each shopper can still buy, using `request.untaken`.

    `candidates` covers only the visits in `row_mask`, so it is padded to all visits of `request` for the call.
    """
    padded_candidates = np.full((len(request), candidates.shape[-1]), -1, np.int32)
    padded_candidates[row_mask] = candidates
    return request.untaken(padded_candidates)[row_mask]
