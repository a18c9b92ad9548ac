"""Parameter recovery and speed on a Hawkes process with known parameters, compared with tick if it is installed.

The process has 10 categories, a decay time of one hour, a spectral radius of 0.5, and about 400 events in four weeks
for each of 10,000 users. Both libraries are fitted to events from an independent sampler, because tick's simulator
does not reproduce weekly seasonality at such low rates.

    pip install tick numpydoc six
    python benchmarks/hawkes.py            # both libraries fit the same events
    python benchmarks/hawkes.py large      # 50 million events, simulated and fitted by Footfall only
"""

import resource
import sys
import time
import warnings
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from footfall.models.timing.customer_state import CustomerState
from footfall.models.timing.fitting.pipeline import fit_timing_model
from footfall.models.timing.forecast import simulate_visit_log
from footfall.models.timing.hawkes import ShopperRates
from footfall.models.timing.model import TimingModel
from footfall.models.timing.options import TIMING_PRESETS
from footfall.models.timing.visit_log import VisitLog

CATEGORY_COUNT = 10
USER_COUNT = 10_000
DURATION_HOURS = 672.0
HOURS_PER_WEEK = 168
EVENT_RATE = 400 / DURATION_HOURS  # events per user and hour

rng = np.random.default_rng(0)
# `BRANCHING_MATRIX[i, j]` is the mean number of events in category i that one event in category j triggers.
BRANCHING_MATRIX = rng.random((CATEGORY_COUNT, CATEGORY_COUNT))
BRANCHING_MATRIX *= rng.random((CATEGORY_COUNT, CATEGORY_COUNT)) < 0.3
BRANCHING_MATRIX += np.eye(CATEGORY_COUNT)
BRANCHING_MATRIX *= 0.5 / np.abs(np.linalg.eigvals(BRANCHING_MATRIX)).max()
BASE_RATES = rng.uniform(0.5, 1.5, CATEGORY_COUNT)
BASE_RATES *= EVENT_RATE / np.linalg.solve(np.eye(CATEGORY_COUNT) - BRANCHING_MATRIX, BASE_RATES).sum()

DAILY_FACTORS = 1 + 0.8 * np.sin(2 * np.pi * np.arange(HOURS_PER_WEEK) / 24)
WEEK_FACTORS = DAILY_FACTORS * np.where(np.arange(HOURS_PER_WEEK) >= 120, 1.3, 1)
# Maps a value of the timing option `calendar` to the true rate factor of each hour of the week.
SEASONALITY_BY_CALENDAR = {"flat": np.ones(HOURS_PER_WEEK), "week": WEEK_FACTORS / WEEK_FACTORS.mean()}


def time_call(function, *arguments):
    """Return the result of `function(*arguments)` and its wall-clock duration in seconds."""
    start_time = time.perf_counter()
    return function(*arguments), time.perf_counter() - start_time


def compute_relative_error(estimate, true_value):
    return np.linalg.norm(estimate - true_value) / np.linalg.norm(true_value)


def simulate_with_footfall(calendar, user_count):
    """Return a `VisitLog` of the process with the seasonality of `calendar`, simulated by Footfall."""
    calendar_factors = np.tile(SEASONALITY_BY_CALENDAR[calendar][:, None], (1, 2, CATEGORY_COUNT)).astype(
        "f4"
    )
    timing = TimingModel.from_week_factors(
        week_factors=np.ones(HOURS_PER_WEEK),
        decay_hours=np.ones(1),
        branching=BRANCHING_MATRIX.T[None].copy(),
    )._replace(calendar_factors=calendar_factors)
    rates = ShopperRates.create(
        group=np.zeros(user_count),
        base_rates=np.tile(BASE_RATES, (user_count, 1)),
        time_of_week_factors=np.empty((user_count, 0), "f4"),
        total_rate=np.full(user_count, EVENT_RATE),
    )
    initial_state = CustomerState(
        rates=rates,
        time=np.zeros(user_count),
        excitation=np.zeros((user_count, 1, CATEGORY_COUNT), "f4"),
        alive_probability=np.ones(user_count),
        hazard_probabilities=np.ones((user_count, 1)),
    )
    return simulate_visit_log(timing, initial_state, DURATION_HOURS, seed=0)


def measure_footfall_fit(visits, calendar):
    """Fit the Hawkes model to `visits`, print the errors of the estimates, and return the fit time in seconds."""
    fit, seconds = time_call(fit_timing_model, visits, replace(TIMING_PRESETS["hawkes"], calendar=calendar))
    branching_error = compute_relative_error(fit.timing.branching[0, 0].T, BRANCHING_MATRIX)
    base_rate_error = compute_relative_error(fit.base_rates[0], BASE_RATES)
    seasonality_error = compute_relative_error(
        fit.timing.calendar_factors[0, :HOURS_PER_WEEK, 0], SEASONALITY_BY_CALENDAR[calendar]
    )
    print(
        f"  Footfall fits in {seconds:.2f} s; errors: matrix {branching_error:.2%}, "
        f"base rates {base_rate_error:.2%}, seasonality {seasonality_error:.2%}"
    )
    return seconds


def simulate_branching_process(calendar):
    """Return a `VisitLog` sampled with the cluster representation of the Hawkes process.

    The first generation consists of the background events. Each later generation consists of the events that the
    previous generation triggers.
    """
    hourly_factors = np.tile(SEASONALITY_BY_CALENDAR[calendar], int(DURATION_HOURS) // HOURS_PER_WEEK)
    background_count = rng.poisson(USER_COUNT * BASE_RATES.sum() * hourly_factors.sum())
    hours = rng.choice(len(hourly_factors), background_count, p=hourly_factors / hourly_factors.sum())
    times = hours + rng.random(background_count)
    users = rng.integers(USER_COUNT, size=background_count)
    categories = rng.choice(CATEGORY_COUNT, background_count, p=BASE_RATES / BASE_RATES.sum())
    generations = [(users, times, categories)]
    while len(generations[-1][0]):
        users, times, categories = generations[-1]
        child_counts = rng.poisson(BRANCHING_MATRIX.T[categories])
        parent_indices, child_categories = np.divmod(
            np.repeat(np.arange(child_counts.size), child_counts.ravel()), CATEGORY_COUNT
        )
        child_times = times[parent_indices] + rng.exponential(size=len(parent_indices))
        child_columns = users[parent_indices], child_times, child_categories
        generations.append(tuple(column[child_times < DURATION_HOURS] for column in child_columns))
    users, times, categories = map(np.concatenate, zip(*generations, strict=True))
    order = np.lexsort((times, users))
    return VisitLog(
        offsets=np.searchsorted(users[order], np.arange(USER_COUNT + 1)),
        time=times[order],
        lead=categories[order].astype("i1"),
        start=np.zeros(USER_COUNT),
        end=np.full(USER_COUNT, DURATION_HOURS),
        category_count=CATEGORY_COUNT,
        has_known_start=np.ones(USER_COUNT, bool),
    )


def simulate_with_tick(calendar):
    """Simulate `USER_COUNT` users with tick, and return the total event count."""
    from tick.hawkes import SimuHawkesExpKernels

    weekly_options = {
        "baseline": np.outer(BASE_RATES, SEASONALITY_BY_CALENDAR[calendar]),
        "period_length": 168.0,
    }
    baseline_options = {"baseline": BASE_RATES} if calendar == "flat" else weekly_options
    event_count = 0
    for seed in range(1, USER_COUNT + 1):
        process = SimuHawkesExpKernels(
            BRANCHING_MATRIX, 1.0, end_time=DURATION_HOURS, seed=seed, verbose=False, **baseline_options
        )
        process.simulate()
        event_count += sum(map(len, process.timestamps))
    return event_count


def compare_with_tick(calendar):
    """Print the simulation and fit speeds of Footfall and, if it is installed, of tick."""
    visits, seconds = time_call(simulate_with_footfall, calendar, USER_COUNT)
    footfall_throughput = len(visits.time) / seconds
    print(f"{calendar}\n  Footfall simulates {footfall_throughput:,.0f} events per second")
    visits = simulate_branching_process(calendar)
    footfall_fit_seconds = measure_footfall_fit(visits, calendar)
    if not find_spec("tick"):
        return
    from tick.hawkes import HawkesExpKern

    event_count, seconds = time_call(simulate_with_tick, calendar)
    slowdown = footfall_throughput * seconds / event_count
    print(f"  tick simulates {event_count / seconds:,.0f}: {slowdown:.1f} times slower")
    times_by_user = np.split(visits.time, visits.offsets[1:-1])
    categories_by_user = np.split(visits.lead, visits.offsets[1:-1])
    realisations = [
        [times[categories == category] for category in range(CATEGORY_COUNT)]
        for times, categories in zip(times_by_user, categories_by_user, strict=True)
    ]
    _, seconds = time_call(HawkesExpKern(1.0, gofit="least-squares").fit, realisations)
    print(
        f"  tick fits in {seconds:.2f} s by least squares: {seconds / footfall_fit_seconds:.1f} times slower"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", SyntaxWarning)
    # Compile the kernels before any timing.
    fit_timing_model(simulate_with_footfall("flat", 20), TIMING_PRESETS["hawkes"])
    if "large" in sys.argv:
        visits = simulate_with_footfall("week", 125_000)
        print(f"{len(visits.time):,} events")
        measure_footfall_fit(visits, "week")
        _, seconds = time_call(fit_timing_model, visits, TIMING_PRESETS["default"])
        print(f"  the default model fits in {seconds:.0f} s")
        print(f"  peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")
    else:
        for calendar in SEASONALITY_BY_CALENDAR:
            compare_with_tick(calendar)
