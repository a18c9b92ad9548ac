"""The schedule of customer churn and of the new customers who reuse the vacated rows of the shopper table.

A new customer has the profile of the row's previous occupant, so the population's composition stays constant. The
customer gets a new id, a new habit and an empty purchase history. Rows are reused so that memory does not grow with the
length of the run.

Customer lifetimes and vacancy durations are exponentially distributed in operational time (see models/timing/clock.py).
These distributions are memoryless, so the simulation can start in the steady state.
"""

from typing import NamedTuple

import numpy as np

from footfall.core.rng import RandomStream, draw_uniform_array
from footfall.models.timing.clock import OperationalClock
from footfall.models.timing.model import TimingModel


class ChurnSchedule(NamedTuple):
    """All churn and arrival events, sorted by time, with one array element per event.

    New customers get consecutive user indices after those of the initial shoppers, in order of arrival.
    """

    time: np.ndarray  # local hours, always a midnight
    row: np.ndarray  # row of the shopper table
    first_visit_time: np.ndarray  # operational time of the new customer's first visit; NaN for churn
    user: np.ndarray  # user index of the new customer; -1 for churn

    @classmethod
    def sample(
        cls,
        timing: TimingModel,
        clock: OperationalClock,
        rng_keys: np.ndarray,
        churn_hazard: np.ndarray,
        is_present: np.ndarray,
        row_intervals: np.ndarray,
    ) -> ChurnSchedule:
        """Sample alternating lifetimes and vacancies for every shopper row until `clock.end`.

        `rng_keys`, `churn_hazard` (per operational hour) and `is_present` (occupied at `clock.start`) have shape
        (rows,). `row_intervals` has shape (rows, 2) and contains the local times at which population growth adds and
        removes each row. Rows that exist at `clock.start` must precede all other rows.
        """
        row_start, row_end = clock.to_operational_time(row_intervals.clip(clock.start, clock.end)).T
        is_row_used, is_occupied = _sample_row_masks(timing, rng_keys, churn_hazard)
        is_added_later = row_intervals[:, 0] > clock.start
        rows = np.flatnonzero(is_row_used | is_present)
        vacancy_hours = -timing.mean_vacancy_hours * np.log(
            draw_uniform_array(rng_keys[rows], RandomStream.ARRIVAL, 1)[:, 0]
        )
        # Variables named `*_time` in the loop are operational times, and those named `*_midnight` are local times.
        arrival_time = (
            row_start[rows] + vacancy_hours * ~np.where(is_added_later, is_occupied, is_present)[rows]
        )
        is_new = ~is_present[rows]
        vacancy_midnight = np.full(len(rows), clock.start + 24)
        # Each iteration samples one customer per shopper row, and appends an array of shape (3, events). The first axis
        # corresponds to the fields `time`, `row` and `first_visit_time`.
        event_chunks: list[np.ndarray] = []
        while len(rows):
            draws = draw_uniform_array(
                rng_keys[rows], RandomStream.LIFETIME, 3, start_index=3 * len(event_chunks)
            )
            # The arrival is delayed until the row is vacant. Each customer occupies the row for at least one day.
            arrival_midnight = np.where(
                is_new, np.maximum(clock.find_day_start(arrival_time), vacancy_midnight), clock.start
            )
            has_occupant = ~is_new | ((arrival_time < row_end[rows]) & (arrival_midnight < clock.end))
            day_start_time = clock.to_operational_time(arrival_midnight.clip(max=clock.end))
            arrival_time = np.where(
                is_new & (arrival_time <= day_start_time), day_start_time + 24 * draws[:, 2], arrival_time
            )
            churn_time = np.minimum(
                arrival_time - np.log(draws[:, 0]) / np.maximum(churn_hazard[rows], 1e-300), row_end[rows]
            )
            vacancy_midnight = np.maximum(clock.find_day_start(churn_time), arrival_midnight + 24)
            will_churn = has_occupant & (vacancy_midnight < clock.end)
            arrival_events = np.array([arrival_midnight, rows, arrival_time])[:, has_occupant & is_new]
            churn_events = np.array([vacancy_midnight, rows, np.full(len(rows), np.nan)])[:, will_churn]
            event_chunks.append(np.hstack([arrival_events, churn_events]))

            is_reused = will_churn & is_row_used[rows]
            rows = rows[is_reused]
            vacancy_midnight = vacancy_midnight[is_reused]
            arrival_time = (churn_time - timing.mean_vacancy_hours * np.log(draws[:, 1]))[is_reused]
            is_new = np.ones(len(rows), bool)
        time, row, first_visit_time = np.hstack(event_chunks or [np.empty((3, 0))])
        order = np.lexsort((row, ~np.isnan(first_visit_time), time))
        is_new = ~np.isnan(first_visit_time[order])
        user = np.where(is_new, np.count_nonzero(~is_added_later) + np.cumsum(is_new) - 1, -1)
        return cls(time[order], row[order].astype(int), first_visit_time[order], user)


def sample_initial_occupancy(
    timing: TimingModel, rng_keys: np.ndarray, churn_hazard: np.ndarray
) -> np.ndarray:
    """Return the mask of the shopper rows that are occupied at the start, sampled from the steady state."""
    return _sample_row_masks(timing, rng_keys, churn_hazard)[1]


def _sample_row_masks(
    timing: TimingModel, rng_keys: np.ndarray, churn_hazard: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: the shopper rows that are ever used, and the rows that are occupied in the steady state."""
    draws = draw_uniform_array(rng_keys, RandomStream.OCCUPANCY, 1)[:, 0]
    return draws < timing.active_fraction, draws < timing.compute_occupancy(churn_hazard)
