"""Forecasts from a `CustomerState`: expected visit counts, the next visit, and simulated visit logs."""

from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import kernel
from footfall.core.rng import RandomStream, derive_key
from footfall.models.timing.clock import CALENDAR_BIN_COUNT, to_local_time
from footfall.models.timing.customer_state import CustomerState
from footfall.models.timing.hawkes import (
    HawkesProcess,
    HawkesScratch,
    ThinningQuery,
    add_excitation,
    compute_intensities,
    copy_matrix,
    decay_excitation,
    sample_lead_from_intensities,
    sample_next_visit,
)
from footfall.models.timing.model import TimingModel
from footfall.models.timing.visit_log import VisitLog

_SAMPLE_COUNT = 100  # samples of the next visit per customer
_HORIZON_HOURS = 24 * 3650


def compute_expected_visits(
    timing: TimingModel, state: CustomerState, start: float, end: float
) -> np.ndarray:
    """Return each customer's expected number of visits from `start` to `end`, in closed form.

    `start` and `end` are local times at midnight, and `state` must refer to `start`. The mean excitation follows a
    linear differential equation, so one matrix exponential is computed for all customers with the same activity group
    and churn hazard. The time-of-week and calendar factors are replaced by their means over the interval.
    """
    from scipy.linalg import expm

    clock = timing.build_process(start, end).clock
    rates = state.rates
    _, decay_count, category_count, _ = timing.branching.shape
    dimension = (1 + decay_count) * category_count
    duration = clock.operational_times[-1]
    bin_hours = np.bincount(clock.calendar_bins, np.diff(clock.operational_times), CALENDAR_BIN_COUNT)
    bin_weights = bin_hours / max(duration, 1e-9)
    mean_user_factors = np.ones(len(rates.base_rates))
    if rates.time_of_week_factors.shape[1]:
        week_weights = bin_weights.reshape(2, 7, 24).sum(axis=0)
        hour_factors = rates.time_of_week_factors[:, :24]
        weekday_factors = rates.time_of_week_factors[:, 24:]
        mean_user_factors = ((weekday_factors @ week_weights) * hour_factors).sum(axis=1)

    expected_visits = np.zeros(len(mean_user_factors))
    for group, branching in enumerate(timing.branching):
        rows = rates.group == group
        base_rates = (
            rates.base_rates[rows]
            * (bin_weights @ timing.calendar_factors[group])
            * mean_user_factors[rows, None]
        )
        # The state vector contains the base rates and the excitation. The system matrix has one more dimension, which
        # accumulates the number of visits.
        initial_vectors = np.hstack(
            [base_rates, state.excitation[rows].reshape(len(base_rates), decay_count * category_count)]
        )
        excitation_jumps = (
            (branching / timing.decay_hours[:, None, None])
            .transpose(1, 0, 2)
            .reshape(category_count, decay_count * category_count)
        )
        excitation_slice = slice(category_count, dimension)
        system_matrix = np.zeros((dimension + 1, dimension + 1))
        system_matrix[:dimension, excitation_slice] = np.tile(excitation_jumps, (1 + decay_count, 1))
        system_matrix[excitation_slice, excitation_slice] -= np.diag(
            np.repeat(1 / timing.decay_hours, category_count)
        )
        system_matrix[:dimension, dimension] = 1
        for hazard_index, hazard in enumerate(timing.churn_hazards):
            churn_matrix = hazard * np.diag(np.r_[np.ones(dimension), 0])
            # Entry i is the expected visit count that results from a value of 1 in entry i of the state vector.
            visits_per_unit_intensity = expm((system_matrix - churn_matrix) * duration)[:dimension, dimension]
            expected_visits[rows] += state.hazard_probabilities[rows, hazard_index] * (
                initial_vectors @ visits_per_unit_intensity
            )
    return state.alive_probability * expected_visits


def predict_next_visits(timing: TimingModel, state: CustomerState) -> tuple[np.ndarray, np.ndarray]:
    """Predict each customer's next visit, assuming that the customer does not churn.

    Return two arrays. The first (customers,) is the local time of the next visit, as the median of `_SAMPLE_COUNT`
    samples. The second (customers, categories) is the probability of each lead category at that time. The time is
    infinite if it is more than ten years away.
    """
    process = timing.build_process(state.time.min(), state.time.max() + _HORIZON_HOURS)
    median_times = np.empty(len(state.time))
    intensities = np.array(state.rates.base_rates)
    start_times = process.clock.to_operational_time(state.time)
    scratch = HawkesScratch.allocate(process)
    _compute_median_next_visits(
        process, state, start_times, scratch, np.empty(_SAMPLE_COUNT), median_times, intensities
    )
    return median_times, intensities / intensities.sum(axis=1, keepdims=True)


@kernel
def _compute_median_next_visits(
    process: HawkesProcess,
    state: CustomerState,
    start_times: np.ndarray,
    scratch: HawkesScratch,
    samples: np.ndarray,
    median_times: np.ndarray,
    intensities: np.ndarray,
) -> None:
    """Fill `median_times` in local time and, where the median is finite, `intensities` at that time.

    `start_times` is in operational time. `samples` is a scratch array with one element per sample.
    """
    for user in range(len(start_times)):
        for i in range(len(samples)):
            key = derive_key(derive_key(0, RandomStream.SHOPPER, user), RandomStream.CANDIDATE, i)
            query = ThinningQuery(start_times[user], start_times[user], key, 0.0, 0.0)
            time = sample_next_visit(
                process, state.rates, user, state.excitation[user], query, scratch.by_decay
            )[0]
            # Insertion sort keeps `samples[: i + 1]` in ascending order.
            j = i
            while j > 0 and samples[j - 1] > time:
                samples[j] = samples[j - 1]
                j -= 1
            samples[j] = time
        median = samples[len(samples) // 2]
        median_times[user] = to_local_time(process.clock, median)
        if median_times[user] < np.inf:
            copy_matrix(scratch.excitation, state.excitation[user])
            decay_excitation(process.decay_hours, scratch.excitation, median - start_times[user])
            compute_intensities(process, state.rates, user, scratch.excitation, median, intensities[user])


class _SimulatedVisitBuffer(NamedTuple):
    """The output arrays of `_fill_visit_buffer`, in the layout of `VisitLog` but with spare capacity."""

    offsets: np.ndarray
    time: np.ndarray
    lead: np.ndarray


def simulate_visit_log(timing: TimingModel, state: CustomerState, end: float, seed: int) -> VisitLog:
    """Simulate visit times and lead categories, without baskets or churn, from `state` to the local midnight `end`."""
    process = timing.build_process(state.time.min(), end)
    user_count = len(state.time)
    start_times = process.clock.to_operational_time(state.time)
    capacity = int(state.rates.layer_height.sum() * process.clock.operational_times[-1]) + 1000
    buffer = _SimulatedVisitBuffer(
        np.zeros(user_count + 1, int), np.empty(capacity), np.empty(capacity, np.int8)
    )
    key = derive_key(seed, int(RandomStream.REPLICATE), 0)
    next_user = 0
    while True:
        scratch = HawkesScratch.allocate(process)
        next_user = _fill_visit_buffer(process, state, start_times, key, scratch, buffer, next_user)
        if next_user >= user_count:
            break
        buffer = buffer._replace(time=np.tile(buffer.time, 2), lead=np.tile(buffer.lead, 2))
    offsets, time, lead = buffer
    return VisitLog(
        offsets=offsets,
        time=time[: offsets[-1]],
        lead=lead[: offsets[-1]],
        start=state.time,
        end=np.full(user_count, end),
        category_count=state.rates.base_rates.shape[1],
        has_known_start=np.ones(user_count, bool),
    )


@kernel
def _fill_visit_buffer(
    process: HawkesProcess,
    state: CustomerState,
    start_times: np.ndarray,
    key: int,
    scratch: HawkesScratch,
    buffer: _SimulatedVisitBuffer,
    start_user: int,
) -> int:
    """Simulate the visits of the users from `start_user` on into `buffer`. `start_times` is in operational time.

    Return the first user whose visits do not fit into `buffer`, or the number of users if all visits fit.
    """
    rates = state.rates
    excitation = scratch.excitation
    for user in range(start_user, len(start_times)):
        copy_matrix(excitation, state.excitation[user])
        previous_time = start_times[user]
        visit_count = buffer.offsets[user]
        user_key = derive_key(key, RandomStream.SHOPPER, user)
        while True:
            query = ThinningQuery(previous_time, previous_time, user_key, 0.0, 0.0)
            time, visit_key, _ = sample_next_visit(process, rates, user, excitation, query, scratch.by_decay)
            if time >= process.clock.operational_times[-1]:
                break
            if visit_count == len(buffer.time):
                return user
            decay_excitation(process.decay_hours, excitation, time - previous_time)
            compute_intensities(process, rates, user, excitation, time, scratch.by_category)
            buffer.time[visit_count] = to_local_time(process.clock, time)
            buffer.lead[visit_count] = sample_lead_from_intensities(scratch.by_category, visit_key)
            add_excitation(process, rates.group[user], excitation, buffer.lead[visit_count])
            previous_time = time
            visit_count = visit_count + 1
        buffer.offsets[user + 1] = visit_count
    return len(start_times)
