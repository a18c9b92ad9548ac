"""`RecommenderAgent`, which connects a recommender to the market.

The recommender receives only the data that a shop can observe, unless it is an oracle.
"""

import math
from functools import partial
from typing import Any

import mesa
import numpy as np
import pandas as pd
from simpy.events import ProcessGenerator

from footfall.agents.serving.event_window import EventWindow
from footfall.agents.serving.oracle_ranker import OracleRanker
from footfall.agents.serving.slate_validation import check_item_rows, validate_slates
from footfall.agents.state.event_batch import EventBatch
from footfall.agents.state.shopper_table import copy_recent_purchases, filter_unconsumed
from footfall.agents.state.slate_batch import SlateBatch
from footfall.core.errors import InputError, wrap_plugin_error
from footfall.core.jit.decorators import kernel
from footfall.models.recommenders.base import Recommender, Request, Slates
from footfall.models.timing.clock import to_datetime64


class RecommenderError(InputError):
    """An invalid slate or an exception from a recommender. This error stops only the affected arm."""


class RecommenderAgent(mesa.Agent):
    """A Mesa agent that trains a recommender on a schedule, requests slates from it and validates them."""

    def __init__(
        self,
        model: Any,
        name: str,
        recommender: Recommender,
        retrain_interval_hours: float,
        event_window: EventWindow,
        is_oracle: bool,
        observed_user_mask: np.ndarray | None = None,
    ) -> None:
        """Fit `recommender` on the events in `event_window` and schedule retraining in the market `model`.

        An infinite `retrain_interval_hours` disables retraining. The events that occur after construction are added to
        the training data. `observed_user_mask` restricts these events to the users for which it is True; None includes
        all users. `is_oracle` gives the recommender access to the simulator's appeal scores.
        """
        super().__init__(model)
        self.name = name
        self.recommender = recommender
        self._retrain_interval_hours = retrain_interval_hours
        # The number of slates that the recommender flagged as fallbacks since the market last reset this counter.
        self.fallback_count = 0
        self._item_count = len(recommender.shop.items)
        self._event_window = event_window.copy_with_window(
            recommender.window, model.slate_size if recommender.impressions else 0
        )
        self._oracle_ranker = OracleRanker() if is_oracle else None
        self._observed_user_mask = observed_user_mask
        self._is_detached = False
        self._fit_recommender()
        if retrain_interval_hours < math.inf:
            model.listeners.append(self._record_events)
            model.env.process(self._retrain_periodically())

    def __getattr__(self, name: str) -> Any:
        """Return None if `name` is an attribute of the shopper class, and otherwise raise `AttributeError`.

        Mesa applies `agent_reporters` to every agent, so a reporter that is written for shoppers must not fail on this
        agent.
        """
        if name.startswith("_") or name == "model" or not hasattr(self.model.shopper_class, name):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def detach(self) -> None:
        """Stop recording events and retraining, and remove this agent from the market."""
        if self._retrain_interval_hours < math.inf:
            self.model.listeners.remove(self._record_events)
        self._is_detached = True
        self.remove()

    def _record_events(self, events: EventBatch) -> None:
        if self._observed_user_mask is not None:
            events = events.take(np.flatnonzero(self._observed_user_mask[events.visits["user"]]))
        self._event_window.append(events, self.model.env.now)

    def _retrain_periodically(self) -> ProcessGenerator:
        while True:
            yield self.model.env.timeout(self._retrain_interval_hours)
            if self._is_detached:
                return
            self.model.flush_events()
            self._fit_recommender()

    def _fit_recommender(self) -> None:
        """Fit the recommender on the events in the window.

        If the recommender sets both `incremental` and `piecemeal`, its `fit` is called once per event batch, to save
        memory. Otherwise, `fit` is called once with all events.
        """
        batches = self._event_window.get_batches(self.model.env.now)
        now = pd.Timestamp(self.model.now)
        if self.recommender.incremental or self._retrain_interval_hours == math.inf:
            self._event_window.clear()
            self._event_window.window_days = math.inf
        if not (self.recommender.piecemeal and self.recommender.incremental):
            batches = [EventBatch.concatenate(batches)]
        try:
            # Each batch ends at the time of the next batch's first visit, and the last batch ends now.
            end_times = [
                *(pd.Timestamp(to_datetime64(batch.visits["time"][0])) for batch in batches[1:]),
                now,
            ]
            for end_time in end_times:
                self.recommender.fit(batches.pop(0).to_frame(self.recommender.impressions), end_time)
        except (Exception, SystemExit) as error:
            raise self._wrap_error(error) from error

    def get_slates(self, rows: np.ndarray) -> SlateBatch:
        """Return the validated slates for the next visits of the shoppers in `rows`."""
        shopper_table = self.model.shopper_table
        slate_batch = SlateBatch.empty(rows, self.model.slate_size)
        visit_times = shopper_table.state.next_visit_time[rows]
        history_shape = (len(rows), self.recommender.past)
        past_items = np.empty(history_shape, np.int32)
        past_ages = np.empty(history_shape, np.float32)
        if self.recommender.past:
            copy_recent_purchases(shopper_table.recent_purchases, rows, visit_times, past_items, past_ages)
        users = shopper_table.state.user[rows].astype(int)
        visit_keys = shopper_table.state.visit_key[rows]
        unconsumed_filter = (
            partial(self._filter_unconsumed, rows) if shopper_table.state.consumed_bits.size else None
        )
        rank_by_appeal = (
            partial(self._oracle_ranker.compute_slates, self.model.parameters, shopper_table, rows)
            if self._oracle_ranker
            else None
        )
        request = Request(
            users,
            to_datetime64(visit_times),
            self.model.slate_size,
            past_items,
            past_ages,
            visit_keys,
            unconsumed_filter,
            rank_by_appeal,
        )
        try:
            recommendation = self.recommender.recommend(request)
            slate_batch = validate_slates(recommendation, slate_batch, self._item_count)
        except (Exception, SystemExit) as error:
            raise self._wrap_error(error) from error
        if self.model.catalogue_state.is_dynamic:
            _drop_unavailable_items(slate_batch.slates, self.model.catalogue_state.available)
        if (
            isinstance(recommendation, Slates)
            and recommendation.fallback is not None
            and np.any(recommendation.fallback)
        ):
            self.fallback_count += int(
                (slate_batch.slates[np.asarray(recommendation.fallback)] >= 0).any(axis=1).sum()
            )
        return slate_batch

    def _filter_unconsumed(self, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return a slate of the first unconsumed `candidates` for each shopper in `rows`; see `Request.untaken`."""
        check_item_rows(candidates, self._item_count)
        slates = np.full((len(rows), self.model.slate_size), -1, np.int32)
        candidates = np.broadcast_to(
            candidates.astype(np.int32, copy=False), (len(rows), candidates.shape[-1])
        )
        filter_unconsumed(self.model.shopper_table, rows, candidates, slates)
        return slates

    def _wrap_error(self, error: BaseException) -> RecommenderError:
        return RecommenderError(
            *wrap_plugin_error(f"The recommender '{self.name}' on {self.model.now:%Y-%m-%d}", error).args
        )


@kernel
def _drop_unavailable_items(slates: np.ndarray, is_available: np.ndarray) -> None:
    """Replace each item of `slates` that is not on sale with -1, in place."""
    for slate in slates:
        for position_index in range(len(slate)):
            slate[position_index] = slate[position_index] if is_available[slate[position_index]] else -1
