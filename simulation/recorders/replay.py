"""The recorder of the data for the replay, which is the animation of individual shoppers in the report.

It records the state and the visits of a panel, which is a small sample of shoppers. A frame is a snapshot of the
panel's state.
"""

import math
from typing import Self

import numpy as np
import pandas as pd

from footfall.agents.state.event_batch import BUY, EventBatch
from footfall.models.timing.clock import to_datetime64
from footfall.models.timing.hawkes import MIN_SLOW_DECAY_HOURS
from footfall.simulation.market.model import Market
from footfall.simulation.measures.panel import Panel, PanelState
from footfall.simulation.plugins.measure import Day
from footfall.simulation.recorders.base import Recorder, RunContext
from footfall.simulation.recorders.item_labels import format_item_labels
from footfall.simulation.recorders.taste_projection import TasteProjection
from footfall.simulation.results.file_names import REPLAY_AXES_FILE, REPLAY_FILE, REPLAY_VISITS_FILE
from footfall.simulation.results.tables import ResultTables

MAX_SHOPPERS_PER_ARM = 200
MAX_TOTAL_SHOPPERS = 1200  # summed over all arms
MAX_FRAME_INTERVALS = 70  # maximum number of frames after the initial frame
# The run is divided into this many periods, and each shopper's first visit in each period is recorded.
VISIT_PERIOD_COUNT = 8
MAX_ITEMS_PER_VISIT = 5  # This limit applies separately to the shown items and the purchased items.


def compute_frame_interval_days(day_count: int) -> int:
    """Return the number of days between two frames in a run of `day_count` days.

    An interval of more than 3 days is rounded up to a multiple of 7, so that it covers all weekdays equally.
    """
    interval_days = math.ceil(day_count / MAX_FRAME_INTERVALS)
    return interval_days if interval_days <= 3 else 7 * math.ceil(interval_days / 7)


class ReplayRecorder(Recorder):
    """The recorder of the replay tables for the next `day_count` days of `market`, whose time must be midnight.

    `arm_count` is the number of arms in the study. The panel size is at most `MAX_TOTAL_SHOPPERS // arm_count`. Only
    the first replicate is recorded.
    """

    output_files = (REPLAY_FILE, REPLAY_VISITS_FILE, REPLAY_AXES_FILE)

    def __init__(self, market: Market, day_count: int, arm_count: int) -> None:
        self._market = market
        self._day_count = day_count
        self._frame_interval_days = compute_frame_interval_days(day_count)
        self._start_time = market.env.now
        panel_size = min(MAX_SHOPPERS_PER_ARM, MAX_TOTAL_SHOPPERS // arm_count)
        self._panel_state = PanelState(market, Panel.sample(market, panel_size, min_per_segment=1))
        self._projection = TasteProjection.from_market(market)
        hawkes = market.parameters.hawkes
        activity_groups = market.shopper_table.traits.rates.group[self._panel_state.panel.rows]
        is_fast_decay = hawkes.decay_hours[: hawkes.branching.shape[1]] < MIN_SLOW_DECAY_HOURS
        fast_branching = hawkes.branching[:, is_fast_decay].sum(axis=1)
        # Visits follow a Hawkes process: each visit raises the visit rate by several terms with different decay times.
        # This array has shape (panel size, lead categories). Each element is the expected size of a cluster, which is
        # one visit plus all visits that it causes, directly or indirectly, through the fast-decaying terms.
        self._fast_cluster_sizes = np.linalg.inv(np.eye(fast_branching.shape[1]) - fast_branching).sum(
            axis=2
        )[activity_groups]

        self._frames: list[dict[str, np.ndarray]] = []
        # The following three lists start with an empty batch or empty arrays, so that they can always be concatenated.
        self._sampled_visits: list[EventBatch] = [EventBatch.allocate(market.slate_size)]
        self._frame_events = self._sampled_visits.copy()  # the panel's events since the previous frame
        # One pair of arrays (users, expected visit counts) for each day since the previous frame.
        self._expected_visits = [(np.empty(0, int), np.empty(0))]
        self._last_sampled_period = np.full(len(activity_groups), -1)  # by panel index
        self._previous_users = np.empty(0, int)
        self._record_frame()
        self._record_expected_visits()

    @classmethod
    def create(cls, run: RunContext) -> Self | None:
        scenario = run.plan.scenario
        # No replay is recorded for observed customers, because it could disclose the behaviour of individuals in the
        # log.
        if run.replicate.index > 0 or scenario.population.source == "observed":
            return None
        return cls(run.market, scenario.days, len(scenario.recommenders))

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Store the panel's events of the day that has just ended, and record a frame if an interval is complete."""
        events = day._events
        panel_state = self._panel_state
        self._frame_events.append(
            events.take(np.flatnonzero(panel_state.panel_index_by_user[events.visits["user"]] >= 0))
        )
        self._sample_visits(self._frame_events[-1], day_index * VISIT_PERIOD_COUNT // self._day_count)
        panel_state.update_users(day_index + 1)
        if (day_index + 1) % self._frame_interval_days == 0 or day_index + 1 == self._day_count:
            self._record_frame()
        if day_index + 1 < self._day_count:
            self._record_expected_visits()

    def _record_expected_visits(self) -> None:
        """Record each panel member's expected number of visits in the next day, from the current Hawkes intensity."""
        market = self._market
        rows = self._panel_state.panel.rows
        users = self._panel_state.user
        parameters = market.parameters
        traits, state, _ = market.shopper_table
        decay_hours = parameters.hawkes.decay_hours
        day_start, day_end = parameters.hawkes.clock.to_operational_time(market.env.now + np.r_[0, 24])
        # The fast-decaying terms are excluded here, because `_fast_cluster_sizes` accounts for them.
        decay_factors = np.exp(
            np.minimum(state.last_update_time[rows] - day_start, 0)[:, None] / decay_hours
        ) * (decay_hours >= MIN_SLOW_DECAY_HOURS)
        decay_factors[:, -1] = self._compute_carryover_decay()
        intensity = traits.rates.base_rates[rows] + np.einsum(
            "skc,sk->sc", state.excitation[rows], decay_factors
        )
        multiplier = market.get_visit_rate_multiplier(rows, self._compute_satisfaction())
        expected_visits = (
            (intensity * self._fast_cluster_sizes).sum(axis=1) * multiplier * (day_end - day_start)
        )
        self._expected_visits.append((users[users >= 0], expected_visits[users >= 0]))

    def _compute_carryover_decay(self) -> np.ndarray:
        """Return the factor by which each panel member's carry-over has decayed since the last state update.

        The carry-over is the lasting effect of past slates on a shopper's satisfaction and visit rate.
        """
        market = self._market
        hawkes = self._market.parameters.hawkes
        elapsed_hours = (
            hawkes.clock.to_operational_time(market.env.now)
            - market.shopper_table.state.last_update_time[self._panel_state.panel.rows]
        )
        return np.exp(-np.maximum(elapsed_hours, 0) / hawkes.decay_hours[-1])

    def _compute_satisfaction(self) -> np.ndarray:
        """Return each panel member's satisfaction, decayed to the current time."""
        return (
            self._market.shopper_table.state.scalars["satisfaction"][self._panel_state.panel.rows]
            * self._compute_carryover_decay()
        )

    def _sample_visits(self, events: EventBatch, period_index: int) -> None:
        """Store the first visit in `events` of each panel member who has no stored visit in period `period_index`."""
        panel_indices = self._panel_state.panel_index_by_user[events.visits["user"]]
        candidates = np.flatnonzero(
            (self._last_sampled_period[panel_indices] < period_index) & events.is_shopper_visit
        )
        if len(candidates):
            first_visits = candidates[np.unique(panel_indices[candidates], return_index=True)[1]]
            self._sampled_visits.append(events.take(first_visits))
            self._last_sampled_period[panel_indices[candidates]] = period_index

    def _record_frame(self) -> None:
        """Append a frame with one row for each panel member who is present now or was present at the previous frame."""
        panel_state = self._panel_state
        events = EventBatch.concatenate(self._frame_events)
        current_users = panel_state.user[panel_state.user >= 0]
        frame_users = np.union1d(self._previous_users, current_users)
        panel_indices = panel_state.panel_index_by_user[frame_users]
        visits = events.visits
        lines = events.lines
        is_present = panel_state.user[panel_indices] == frame_users

        def sum_by_user(users: np.ndarray, values: np.ndarray) -> np.ndarray:
            is_in_frame = np.isin(users, frame_users)
            return np.bincount(
                np.searchsorted(frame_users, users[is_in_frame]), values[is_in_frame], len(frame_users)
            )

        x, y = self._projection.project_tastes(panel_state.compute_tastes(panel_state.panel.rows)).T
        state_columns = {
            "x": x,
            "y": y,
            "drift": panel_state.compute_taste_drift(),
            "satisfaction": self._compute_satisfaction(),
        }
        daily_users, expected_visits = map(np.concatenate, zip(*self._expected_visits, strict=True))
        days_present = sum_by_user(daily_users, np.ones(len(daily_users)))
        mean_intensity = sum_by_user(daily_users, expected_visits) / np.where(
            days_present, days_present, np.nan
        )
        user_by_line = np.repeat(visits["user"], visits["lines"])
        is_purchase = lines["action"] == BUY
        count_columns = {
            "visits": sum_by_user(visits["user"], events.is_shopper_visit),
            "purchases": sum_by_user(user_by_line, is_purchase),
            "recommended": sum_by_user(user_by_line, is_purchase & (lines["position"] > 0)),
        }
        self._frames.append(
            {
                "date": np.full(len(panel_indices), to_datetime64(self._market.env.now)),
                "shopper": frame_users,
                "seat": panel_indices,  # The stored column "seat" is the panel index.
                "present": is_present,
            }
            | {
                name: np.where(is_present, values[panel_indices], np.nan).astype("f4")
                for name, values in state_columns.items()
            }
            | {"intensity": mean_intensity.astype("f4")}
            | {name: values.astype("i4") for name, values in count_columns.items()}
        )
        self._previous_users = current_users
        self._frame_events = self._sampled_visits[:1]
        self._expected_visits = self._expected_visits[:1]

    def get_tables(self) -> ResultTables:
        """Return a mapping from file name to table. docs/replay.md describes the frame, visit and axis tables."""
        frame_columns = {
            name: np.concatenate([frame[name] for frame in self._frames]) for name in self._frames[0]
        }
        return {
            REPLAY_FILE: pd.DataFrame(frame_columns),
            REPLAY_VISITS_FILE: self._build_visit_table(),
            REPLAY_AXES_FILE: self._projection.axes,
        }

    def _build_visit_table(self) -> pd.DataFrame:
        """Return one row per stored visit, each followed by rows for its shown items and its purchased items.

        Each of the two lists is truncated to `MAX_ITEMS_PER_VISIT`, and purchases from the slate precede organic
        purchases. The stored column "what" is the row type, "of" is the length of the list before truncation, and
        "chapter" is the period index.
        """
        events = EventBatch.concatenate(self._sampled_visits)
        visits = events.visits
        lines = events.lines
        visit_indices, positions = np.nonzero(events.slates >= 0)
        impressions = pd.DataFrame(
            {"visit": visit_indices, "item": events.slates[visit_indices, positions], "recommended": True}
        )
        visit_indices = np.repeat(np.arange(len(visits)), visits["lines"])
        purchases = pd.DataFrame(
            {"visit": visit_indices, "item": lines["item"], "recommended": lines["position"] > 0}
        )
        purchases = purchases[lines["action"] == BUY].sort_values(
            "recommended", ascending=False, kind="stable"
        )
        chunks = [
            pd.DataFrame({"visit": np.arange(len(visits)), "what": "visit", "recommended": False, "of": 1})
        ]
        for row_type, items in (("shown", impressions), ("bought", purchases)):
            item_rows = items.assign(what=row_type, of=items.groupby("visit")["item"].transform("size"))
            item_rows = item_rows.groupby("visit").head(MAX_ITEMS_PER_VISIT)
            chunks.append(
                item_rows.assign(
                    item=format_item_labels(self._market.shop.items, item_rows["item"].to_numpy())
                )
            )
        table = pd.concat(chunks).sort_values("visit", kind="stable", ignore_index=True)
        visit_records = visits[table["visit"].to_numpy()]
        day_indices = ((visit_records["time"] - self._start_time) // 24).astype(int)
        period_indices = day_indices * VISIT_PERIOD_COUNT // self._day_count
        table = table.assign(
            shopper=visit_records["user"], chapter=period_indices, time=to_datetime64(visit_records["time"])
        )
        return table[["shopper", "chapter", "time", "what", "item", "recommended", "of"]]
