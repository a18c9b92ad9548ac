"""The marked Hawkes process of visits, and its exact simulation by thinning with keyed random numbers.

In operational time, a shopper's intensity of visits with lead category c is

    time_of_week_factor * (base_rates[c] * calendar_factors[bin, c] + slow_excitation[c]) + fast_excitation[c]

where `time_of_week_factor` is the product of the shopper's factors for the hour and the weekday. Row k of the
excitation decays exponentially with the time constant `decay_hours[k]`, and a visit with lead category c' adds
`branching[group, k, c'] / decay_hours[k]` to that row.
"""

import math
from typing import NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel
from footfall.core.jit.intrinsics import dot, sum_float32
from footfall.core.rng import RandomStream, derive_key, draw_uniform, sample_from_cdf
from footfall.models.timing.clock import CALENDAR_BIN_COUNT, HOURS_PER_WEEK, OperationalClock, find_hour_index

# Excitation with at least this time constant is slow, and is multiplied by the shopper's time-of-week factor.
MIN_SLOW_DECAY_HOURS = 48.0
_LAYER_GROWTH = 4.0  # ratio between the upper edges of consecutive thinning layers
# These tables map a calendar bin to its two columns of `ShopperRates.time_of_week_factors`.
_HOUR_FACTOR_INDEX = np.arange(CALENDAR_BIN_COUNT, dtype=np.uint16) % 24
_WEEKDAY_FACTOR_INDEX = 24 + np.arange(CALENDAR_BIN_COUNT, dtype=np.uint16) % HOURS_PER_WEEK // 24
_POISSON_CDF = np.cumsum([math.exp(-1) / math.factorial(k) for k in range(18)])  # Poisson CDF for mean 1


class HawkesProcess(NamedTuple):
    """The clock and the parameters that all shoppers have in common. `TimingModel` documents the parameters."""

    clock: OperationalClock
    calendar_factors: np.ndarray
    max_calendar_factors: np.ndarray  # (groups, categories) maximum over the calendar bins
    decay_hours: np.ndarray
    branching: np.ndarray


class ShopperRates(NamedTuple):
    """The shopper-specific parameters of the process, one row per shopper."""

    group: np.ndarray  # index of the activity group
    base_rates: np.ndarray  # (shoppers, categories) visits per operational hour that no earlier visit causes
    # (shoppers, 24 + 7) Factors by hour and by weekday. The array has no columns if the shoppers' factors are all 1.
    time_of_week_factors: np.ndarray
    max_time_of_week_factor: np.ndarray
    # Height of the lowest thinning layer (see `sample_next_visit`). The intensity is below this value most of the time.
    # The value affects the speed of thinning and which random numbers are used, but not the distribution of visits.
    layer_height: np.ndarray

    @classmethod
    def create(
        cls,
        group: np.ndarray,
        base_rates: np.ndarray,
        time_of_week_factors: np.ndarray,
        total_rate: np.ndarray,
    ) -> "ShopperRates":
        """Create the table and derive its bounds.

        `total_rate` (shoppers,) is the approximate number of visits per operational hour, including the visits that
        excitation causes.
        """
        max_factor = (
            time_of_week_factors[:, :24].max(axis=1) * time_of_week_factors[:, 24:].max(axis=1)
            if time_of_week_factors.shape[1]
            else np.ones(len(time_of_week_factors))
        )
        max_factor = max_factor.astype(np.float32) * np.float32(1 + 1e-6)
        base_rates = np.maximum(base_rates, 1e-12).astype(np.float32, order="C")
        layer_height = np.maximum(2 * total_rate * max_factor, 1e-7, dtype=float)
        return cls(group.astype(np.int8), base_rates, time_of_week_factors, max_factor, layer_height)

    def select_rows(self, rows: np.ndarray) -> "ShopperRates":
        return ShopperRates._make(column[rows] for column in self)


class ThinningQuery(NamedTuple):
    """The arguments of one search for a shopper's next visit. Times are operational.

    A traffic shock adds `traffic_increase * (intensity + arrival_rate)` to the intensity.
    """

    excitation_time: float  # time to which the excitation array refers
    start_time: float  # only visits after this time are considered
    key: int  # generator key that determines the shopper's candidate visits
    traffic_increase: float
    arrival_rate: float  # rate of the first visits of new customers


@inline_kernel
def get_time_of_week_factor(factors: np.ndarray, calendar_bin: int) -> float:
    """Return the factor for `calendar_bin` from one row of `time_of_week_factors`, or 1 if the row is empty."""
    return (
        factors[_HOUR_FACTOR_INDEX[calendar_bin]] * factors[_WEEKDAY_FACTOR_INDEX[calendar_bin]]
        if len(factors) > 0
        else 1.0
    )


@inline_kernel
def compute_decay_factor(elapsed_hours: float, time_constant: float) -> float:
    """Return `exp(-elapsed_hours / time_constant)`, truncated to 0 after 40 time constants."""
    return math.exp(-elapsed_hours / time_constant) if elapsed_hours < 40 * time_constant else 0.0


@inline_kernel
def _compute_excited_intensity(
    decay_hours: np.ndarray, excitation_totals: np.ndarray, elapsed_hours: float, time_of_week_factor: float
) -> float:
    """Return the intensity that `excitation_totals` (decays,) contributes after `elapsed_hours`."""
    intensity = 0.0
    for k in range(len(decay_hours)):
        if excitation_totals[k] > 0:
            intensity += (
                excitation_totals[k]
                * compute_decay_factor(elapsed_hours, decay_hours[k])
                * (time_of_week_factor if decay_hours[k] >= MIN_SLOW_DECAY_HOURS else 1.0)
            )
    return intensity


@inline_kernel
def sample_next_visit(
    process: HawkesProcess,
    rates: ShopperRates,
    row: int,
    excitation: np.ndarray,
    query: ThinningQuery,
    excitation_totals: np.ndarray,
) -> tuple[float, int, float]:
    """Sample the next visit of shopper `row` by thinning a fixed Poisson process.

    Candidates are the points of a unit-rate Poisson process in the plane of time and height. The visit is the earliest
    candidate whose height is below the intensity, including any traffic shock. The candidates are common random
    numbers, so experiment arms with similar intensities have nearly all visits in common. The plane is divided into
    layers of increasing height, and each layer into blocks of unit area whose points are derived from `query.key`. The
    method is exact and modifies no state, so a query can be repeated after a shock. `excitation_totals` (decays,) is a
    scratch array.

    Return the visit's operational time, its generator key and its intensity ratio. If there is no visit, the time is
    the end of the clock. The intensity ratio is the smallest traffic multiplier at which the candidate is accepted.
    """
    clock = process.clock
    group = rates.group[row]
    base_rates = rates.base_rates[row]
    max_factor = rates.max_time_of_week_factor[row]
    for k in range(len(excitation_totals)):
        excitation_totals[k] = sum_float32(excitation[k])
    # The factor 1.00001, here and below, keeps the upper bounds valid despite float32 rounding errors.
    max_base_intensity = 1.00001 * max_factor * dot(base_rates, process.max_calendar_factors[group])

    def apply_traffic_shock(intensity: float) -> float:
        return intensity + query.traffic_increase * (intensity + query.arrival_rate)

    def compute_upper_bound(time: float) -> float:
        """Return an upper bound on the intensity at and after `time`."""
        return apply_traffic_shock(
            max_base_intensity
            + _compute_excited_intensity(
                process.decay_hours, excitation_totals, time - query.excitation_time, max_factor
            )
        )

    visit_time = clock.operational_times[-1]
    visit_key = 0
    intensity_ratio = np.inf
    # The bound is split into a fast term and a slow term that the time-of-week factor multiplies. Most candidates can
    # then be rejected from that factor alone, without evaluating an exponential.
    fast_bound = 0.0
    slow_bound = max_base_intensity / max_factor
    for k, time_constant in enumerate(process.decay_hours):
        intensity = (
            1.00001
            * excitation_totals[k]
            * (
                compute_decay_factor(query.start_time - query.excitation_time, time_constant)
                if query.start_time > query.excitation_time
                else 1.0
            )
        )
        fast_bound = fast_bound + intensity * (time_constant < MIN_SLOW_DECAY_HOURS)
        slow_bound = slow_bound + intensity * (time_constant >= MIN_SLOW_DECAY_HOURS)
    max_intensity = apply_traffic_shock(max_factor * slow_bound + fast_bound)
    layer = 0
    layer_bottom = 0.0
    layer_top = rates.layer_height[row]
    while layer_bottom < max_intensity:
        layer_key = derive_key(query.key, RandomStream.LAYER, layer)
        block_height = layer_top - layer_bottom
        block = math.floor(query.start_time * block_height)
        block_hours = 1 / block_height
        while block * block_hours < visit_time:
            block_key = derive_key(layer_key, RandomStream.BLOCK, block)
            count_draw = draw_uniform(block_key, RandomStream.COUNT)
            for index in range(len(_POISSON_CDF)):
                if count_draw < _POISSON_CDF[index]:
                    break
                candidate_key = derive_key(block_key, RandomStream.CANDIDATE, index)
                time = (block + draw_uniform(candidate_key, RandomStream.OFFSET, 0)) * block_hours
                height = layer_bottom + block_height * draw_uniform(candidate_key, RandomStream.OFFSET, 1)
                if query.start_time < time < visit_time and height < max_intensity:
                    calendar_bin = clock.calendar_bins[find_hour_index(clock, time)]
                    time_of_week_factor = get_time_of_week_factor(
                        rates.time_of_week_factors[row], calendar_bin
                    )
                    if height >= apply_traffic_shock(time_of_week_factor * slow_bound + fast_bound):
                        continue
                    intensity = time_of_week_factor * dot(
                        base_rates, process.calendar_factors[group, calendar_bin]
                    )
                    intensity += _compute_excited_intensity(
                        process.decay_hours,
                        excitation_totals,
                        time - query.excitation_time,
                        time_of_week_factor,
                    )
                    if height < apply_traffic_shock(intensity):
                        visit_time = time
                        visit_key = candidate_key
                        intensity_ratio = (
                            height / intensity
                            if height < intensity
                            else 1 + (height - intensity) / (intensity + query.arrival_rate)
                        )
            block += 1
            if (
                layer_bottom > apply_traffic_shock(max_base_intensity)
                and block * block_hours < visit_time
                and compute_upper_bound(block * block_hours) <= layer_bottom
            ):
                break  # the intensity stays below this layer at all later times
        layer = layer + 1
        layer_bottom = layer_top
        layer_top = layer_top * _LAYER_GROWTH
    return visit_time, visit_key, intensity_ratio


@inline_kernel
def decay_excitation(decay_hours: np.ndarray, excitation: np.ndarray, elapsed_hours: float) -> None:
    """Decay `excitation` (decays, categories) in place over `elapsed_hours` of operational time."""
    for k in range(len(decay_hours)):
        decay_factor = np.float32(compute_decay_factor(elapsed_hours, decay_hours[k]))
        for category in range(excitation.shape[1]):
            decayed = excitation[k, category] * decay_factor
            # Small values are flushed to zero because arithmetic on subnormal numbers is slow.
            excitation[k, category] = decayed if decayed > 1e-18 else np.float32(0)


@inline_kernel
def compute_intensities(
    process: HawkesProcess,
    rates: ShopperRates,
    row: int,
    excitation: np.ndarray,
    time: float,
    intensities: np.ndarray,
) -> None:
    """Fill `intensities` (categories,) for shopper `row` at the operational `time`.

    `excitation` must already be decayed to `time`.
    """
    calendar_bin = process.clock.calendar_bins[find_hour_index(process.clock, time)]
    time_of_week_factor = np.float32(get_time_of_week_factor(rates.time_of_week_factors[row], calendar_bin))
    calendar_factors = process.calendar_factors[rates.group[row], calendar_bin]
    for category in range(len(intensities)):
        intensities[category] = (
            time_of_week_factor * rates.base_rates[row, category] * calendar_factors[category]
        )
    for k in range(len(process.decay_hours)):
        factor = time_of_week_factor if process.decay_hours[k] >= MIN_SLOW_DECAY_HOURS else np.float32(1)
        for category in range(len(intensities)):
            intensities[category] += factor * excitation[k, category]


@inline_kernel
def sample_lead_from_intensities(intensities: np.ndarray, key: int) -> int:
    """Sample a category in proportion to `intensities`, which is overwritten with its cumulative sum."""
    for category in range(1, len(intensities)):
        intensities[category] += intensities[category - 1]
    return sample_from_cdf(intensities, draw_uniform(key, RandomStream.LEAD))


@inline_kernel
def add_excitation(process: HawkesProcess, group: int, excitation: np.ndarray, lead: int) -> None:
    """Add the effect of one visit with the lead category `lead` to `excitation` (decays, categories)."""
    for k in range(len(process.decay_hours)):
        decay_rate = 1 / process.decay_hours[k]
        for category in range(excitation.shape[1]):
            excitation[k, category] += process.branching[group, k, lead, category] * decay_rate


class HawkesScratch(NamedTuple):
    """Scratch arrays for the kernels that process one shopper at a time."""

    excitation: np.ndarray  # (decays, categories)
    by_decay: np.ndarray  # (decays,)
    by_category: np.ndarray  # (categories,)

    @classmethod
    def allocate(cls, process: HawkesProcess) -> "HawkesScratch":
        _, decay_count, category_count, _ = process.branching.shape
        return cls(
            excitation=np.zeros((decay_count, category_count), np.float32),
            by_decay=np.empty(decay_count),
            by_category=np.empty(category_count, np.float32),
        )


@inline_kernel
def copy_matrix(target: np.ndarray, source: np.ndarray) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = source[i, j]
