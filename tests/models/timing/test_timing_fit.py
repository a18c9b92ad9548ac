"""Tests of timing model fitting: parameter recovery, and failure modes reported for other Hawkes libraries."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import quad

from footfall import InputError, TimingOptions
from footfall.models.timing.clock import COMMON_YEAR_DATE_INDICES, DATE_INDEX_COUNT, to_date_index, to_hours
from footfall.models.timing.customer_state import CustomerState
from footfall.models.timing.fitting.calendar_factors import CALENDAR_FEATURES
from footfall.models.timing.fitting.pipeline import fit_timing_model
from footfall.models.timing.forecast import compute_expected_visits, predict_next_visits, simulate_visit_log
from footfall.models.timing.hawkes import ShopperRates
from footfall.models.timing.likelihood import (
    compute_likelihood_terms,
    compute_mean_log_likelihood,
    summarize_residuals,
)
from footfall.models.timing.model import TimingModel
from footfall.models.timing.options import TIMING_PRESETS
from footfall.models.timing.visit_log import VisitLog
from support.factories import START_TIME_HOURS

# Entry [i, j] is the expected number of visits in category j that one visit in category i causes directly.
BRANCHING = np.array([[0.3, 0.15], [0, 0.2]])
# Both models have two categories and no seasonality.
HAWKES_TIMING = TimingModel.from_week_factors(np.ones(168), np.array([1.0]), BRANCHING[None])
POISSON_TIMING = TimingModel.from_week_factors(np.ones(168), np.empty(0), np.empty((0, 2, 2)))
# With these options, the fitted model has the same structure as `HAWKES_TIMING`.
HAWKES_OPTIONS = replace(TIMING_PRESETS["hawkes"], calendar="flat")


def make_initial_state(timing, daily_base_rates, time_of_week_factors=None):
    """Return the state of active shoppers without excitation at `START_TIME_HOURS`.

    `daily_base_rates` is in visits per day, with shape (shoppers, categories).
    """
    base_rates = np.asarray(daily_base_rates) / 24
    shopper_count = len(base_rates)
    if time_of_week_factors is None:
        time_of_week_factors = np.empty((shopper_count, 0), "f4")
    return CustomerState(
        rates=ShopperRates.create(
            np.zeros(shopper_count), base_rates, time_of_week_factors, base_rates.sum(axis=1)
        ),
        time=np.full(shopper_count, START_TIME_HOURS),
        excitation=np.zeros((shopper_count, *timing.branching.shape[1:3]), "f4"),
        alive_probability=np.ones(shopper_count),
        hazard_probabilities=np.ones((shopper_count, 1)),
    )


def simulate_visits(timing, daily_base_rates, day_count, time_of_week_factors=None):
    state = make_initial_state(timing, daily_base_rates, time_of_week_factors)
    return simulate_visit_log(timing, state, START_TIME_HOURS + 24 * day_count, seed=1)


def sample_base_rates(shopper_count, mean_total_rate=0.3, gamma_shape=2):
    """Return heterogeneous daily base rates with shape (shopper_count, 2)."""
    return np.random.default_rng(0).gamma(gamma_shape, mean_total_rate / gamma_shape / 2, (shopper_count, 2))


def filter_visits(visits, mask, **field_overrides):
    """Return a `VisitLog` with only the visits for which `mask` is true."""
    offsets = np.r_[0, np.cumsum(mask)][visits.offsets]
    return replace(visits, offsets=offsets, time=visits.time[mask], lead=visits.lead[mask], **field_overrides)


@pytest.mark.parametrize("is_seasonal", [False, True])
def test_fit_recovers_branching_base_rates_and_calendar_factors(is_seasonal):
    calendar_factors = 1 + 0.8 * is_seasonal * np.sin(np.arange(336) * np.pi / 12)
    timing = HAWKES_TIMING._replace(
        calendar_factors=np.tile(calendar_factors[:, None], (1, 1, 2)).astype("f4")
    )
    options = replace(HAWKES_OPTIONS, calendar="week" if is_seasonal else "flat")
    fit = fit_timing_model(simulate_visits(timing, [[4, 2]] * 1500, 28), options)
    assert fit.timing.branching[0, 0] == pytest.approx(BRANCHING, abs=0.006)
    assert fit.base_rates[0] * 24 == pytest.approx([4, 2], rel=0.015)
    assert fit.timing.calendar_factors[0, :, 0] == pytest.approx(calendar_factors, rel=0.2)
    # "distance" is the Kolmogorov-Smirnov statistic, and "by_chance" is its critical value.
    assert fit.residuals["distance"] < fit.residuals["by_chance"]


@pytest.mark.parametrize("preset", ["poisson", "poisson-linear"])
def test_fit_recovers_rates_from_28_calendar_features(preset):
    weights = np.random.default_rng(0).random((28, 2)) ** 2
    expected = CALENDAR_FEATURES @ weights
    timing = POISSON_TIMING._replace(calendar_factors=expected[None].astype("f4"))
    fit = fit_timing_model(simulate_visits(timing, [[1, 1]] * 1500, 140), TIMING_PRESETS[preset])
    assert fit.timing.calendar_factors[0] * fit.base_rates[0] * 24 == pytest.approx(expected, abs=0.08)


def test_more_detailed_base_rates_improve_held_out_likelihood():
    visits = simulate_visits(HAWKES_TIMING, sample_base_rates(600), 200)
    training_visits, held_out_visits = visits.split_at_time(START_TIME_HOURS + 24 * 150)

    def compute_held_out_likelihood(preset):
        fit = fit_timing_model(training_visits, TIMING_PRESETS[preset])
        return compute_mean_log_likelihood(
            fit.timing.build_process(START_TIME_HOURS, held_out_visits.end[0]),
            fit.timing.churn_hazards,
            fit.customer_state,
            held_out_visits,
        )

    scores = {preset: compute_held_out_likelihood(preset) for preset in TIMING_PRESETS}
    # The "-groups" presets fit base rates for 5 groups of shoppers. The "-xi" presets multiply the pooled base rates by
    # a factor per shopper and category. The presets "individual" and "default" fit each shopper's base rates.
    assert scores["poisson"] < scores["poisson-groups"] < scores["poisson-xi"] < scores["individual"]
    assert (
        scores["poisson"]
        < scores["hawkes"]
        < scores["hawkes-groups"]
        < scores["hawkes-xi"]
        < scores["default"]
    )


def test_per_shopper_hour_fractions_are_fitted_only_if_shoppers_differ():
    prefers_morning = np.arange(400) % 2 == 0
    hour_factors = np.where((np.arange(24) < 12) == prefers_morning[:, None], 1.8, 0.2)
    time_of_week_factors = np.c_[hour_factors, np.ones((400, 7))].astype("f4")
    base_rates = sample_base_rates(400, mean_total_rate=1)
    visits = simulate_visits(POISSON_TIMING, base_rates, 100, time_of_week_factors)
    fit = fit_timing_model(visits, TIMING_PRESETS["individual"])
    morning_fractions = fit.hour_fractions[:, :12].sum(axis=1)
    assert (
        morning_fractions[prefers_morning].mean() > 0.75 > 0.25 > morning_fractions[~prefers_morning].mean()
    )
    uniform_visits = simulate_visits(POISSON_TIMING, base_rates, 100)
    assert fit_timing_model(uniform_visits, TIMING_PRESETS["individual"]).hour_fractions.size == 0


def test_model_selection_recovers_decay_times_and_adds_no_spurious_components():
    expected = TimingModel.from_week_factors(
        np.ones(168), np.array([0.25, 168]), np.array([0.2 * np.eye(2), 0.4 * np.eye(2)])
    )
    base_rates = sample_base_rates(700, mean_total_rate=0.1)
    actual = fit_timing_model(simulate_visits(expected, base_rates, 400), TIMING_PRESETS["default"]).timing
    assert actual.decay_hours.tolist() == [0.25, 168]
    assert actual.branching[0] == pytest.approx(expected.branching[0], abs=0.04)
    poisson_fit = fit_timing_model(
        simulate_visits(POISSON_TIMING, base_rates, 400), TIMING_PRESETS["default"]
    )
    assert len(poisson_fit.timing.decay_hours) == 0
    assert len(poisson_fit.timing.churn_hazards) == 1
    assert np.ptp(poisson_fit.timing.year_factors) == 0


def test_log_likelihood_matches_numerical_integration():
    week_factors = 1 + 0.5 * np.sin(np.arange(168))
    timing = TimingModel.from_week_factors(
        week_factors, np.array([2.0, 100]), np.array([BRANCHING, BRANCHING.T / 2])
    )
    # There are 24 hour-of-day factors, followed by 7 weekday factors.
    time_of_week_factors = np.random.default_rng(0).uniform(0.5, 2, (1, 31)).astype("f4")
    visits = simulate_visits(timing, [[2, 1]], 3, time_of_week_factors)
    process = timing.build_process(START_TIME_HOURS, START_TIME_HOURS + 72)
    to_operational_time = process.clock.to_operational_time

    def compute_intensities(time):
        elapsed_hours = to_operational_time(time) - to_operational_time(visits.time[visits.time < time])
        kernel_values = np.exp(-elapsed_hours[:, None] / timing.decay_hours) / timing.decay_hours
        past_lead_categories = visits.lead[: len(elapsed_hours)]
        fast_excitation, slow_excitation = np.einsum(
            "vk,kvc->kc", kernel_values, timing.branching[0][:, past_lead_categories]
        )
        hour_factor = time_of_week_factors[0, int(time % 24)]
        weekday_factor = time_of_week_factors[0, 24 + int(time % 168 // 24)]
        return timing.week_factors[int(time % 168)] * (
            hour_factor * weekday_factor * (np.array([2, 1]) / 24 + slow_excitation) + fast_excitation
        )

    breakpoints = np.sort(np.r_[START_TIME_HOURS + np.arange(73), visits.time])
    integral = sum(
        quad(lambda time: compute_intensities(time).sum(), start, end)[0]
        for start, end in pairwise(breakpoints)
    )
    log_intensity_sum = sum(
        np.log(compute_intensities(time)[category])
        for time, category in zip(visits.time, visits.lead, strict=True)
    )
    state = make_initial_state(timing, [[2, 1]], time_of_week_factors)
    mean_log_likelihood = compute_mean_log_likelihood(process, timing.churn_hazards, state, visits)
    assert len(visits.time) > 8
    assert mean_log_likelihood * len(visits.time) == pytest.approx(log_intensity_sum - integral, abs=1e-3)


def test_residuals_account_for_censoring_and_detect_misspecified_model():
    base_rates = [[0.04, 0.02]] * 5000  # A shopper has about three visits, so most long gaps are censored.
    visits = simulate_visits(HAWKES_TIMING, base_rates, 30)
    process = HAWKES_TIMING.build_process(START_TIME_HOURS, START_TIME_HOURS + 720)
    state = make_initial_state(HAWKES_TIMING, base_rates)
    terms = compute_likelihood_terms(process, HAWKES_TIMING.churn_hazards, state, visits)
    assert terms.rescaled_gaps.mean() < 0.7
    residuals = summarize_residuals(terms)
    assert residuals["distance"] < residuals["by_chance"]
    assert residuals["mean"] == pytest.approx(1, abs=0.02)
    poisson_residuals = fit_timing_model(visits, TIMING_PRESETS["poisson"]).residuals
    assert poisson_residuals["distance"] > 10 * poisson_residuals["by_chance"]


def test_forecasts_match_simulation_and_closed_form():
    timing = TimingModel.from_week_factors(
        np.ones(168), np.array([1.0, 300]), np.array([BRANCHING, BRANCHING])
    )
    state = make_initial_state(timing, [[0.3, 0.1]] * 20_000)
    state.excitation[:, 1] = 0.02
    simulated_mean = simulate_visit_log(timing, state, START_TIME_HOURS + 240, seed=0).visit_counts.mean()
    forecast = compute_expected_visits(timing, state, START_TIME_HOURS, START_TIME_HOURS + 240)
    assert forecast == pytest.approx(simulated_mean, rel=0.015)
    poisson_state = make_initial_state(POISSON_TIMING, [[0.3, 0.1]] * 500)
    median_times, lead_probabilities = predict_next_visits(POISSON_TIMING, poisson_state)
    assert (median_times - START_TIME_HOURS).mean() == pytest.approx(24 * np.log(2) / 0.4, rel=0.03)
    assert lead_probabilities[0] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("last_join_day", [0, 150])
def test_forecast_for_high_churn_cohort_is_within_10_percent(last_join_day):
    rng = np.random.default_rng(0)
    shopper_count = 12_000
    base_rates = sample_base_rates(shopper_count, mean_total_rate=0.15, gamma_shape=1)
    visits = simulate_visits(POISSON_TIMING, base_rates, 300)
    join_times = START_TIME_HOURS + 24 * rng.uniform(0, last_join_day + 1, shopper_count)
    mean_lifetime_days = np.where(rng.random(shopper_count) < 0.8, 15, 300)
    churn_times = join_times + 24 * rng.exponential(mean_lifetime_days)
    is_in_lifetime = (visits.time > join_times[visits.user]) & (visits.time < churn_times[visits.user])
    cohort_visits = filter_visits(visits, is_in_lifetime, has_known_start=np.zeros(shopper_count, bool))
    training_visits, held_out_visits = cohort_visits.split_at_time(START_TIME_HOURS + 24 * 180)
    fit = fit_timing_model(training_visits, TIMING_PRESETS["default"])
    assert fit.customer_state.alive_probability.mean() < 0.45
    forecast = compute_expected_visits(
        fit.timing, fit.customer_state, START_TIME_HOURS + 24 * 180, START_TIME_HOURS + 24 * 300
    )
    assert forecast.sum() == pytest.approx(len(held_out_visits.time), rel=0.1)
    assert fit.residuals["distance"] < 0.03


@pytest.mark.parametrize("is_start_known", [True, False])
def test_short_history_does_not_bias_base_rate(is_start_known):
    visits = simulate_visits(POISSON_TIMING, [[0.2, 0.1]] * 800, 200)
    joins_late = np.arange(800) % 2 == 1
    start_times = np.where(joins_late, START_TIME_HOURS + 24 * 160, START_TIME_HOURS)
    field_overrides = {"start": start_times} if is_start_known else {"has_known_start": np.zeros(800, bool)}
    observed_visits = filter_visits(visits, visits.time > start_times[visits.user], **field_overrides)
    options = replace(TIMING_PRESETS["default"], turnover=not is_start_known)
    daily_rates = fit_timing_model(observed_visits, options).base_rates.sum(axis=1) * 24
    actual = [daily_rates[joins_late].mean(), daily_rates[~joins_late].mean()]
    assert actual == pytest.approx([0.3, 0.3], rel=0.06)


def test_year_factors_capture_seasonality_and_closures_but_not_growth_or_missing_data():
    year_factors = 1 + 0.5 * np.cos(np.arange(DATE_INDEX_COUNT) * 2 * np.pi / DATE_INDEX_COUNT)
    year_factors[to_date_index(to_hours(["2021-12-24", "2021-12-25"]))] = 0
    visits = simulate_visits(POISSON_TIMING._replace(year_factors=year_factors), [[0.2, 0.1]] * 800, 800)
    day = (visits.time - START_TIME_HOURS) / 24
    # Thinning with an increasing probability simulates exponential growth.
    is_retained = np.random.default_rng(0).random(len(day)) < np.exp((day - 800) / 900)
    is_missing = (day > 100) & (day < 130)
    fit = fit_timing_model(filter_visits(visits, is_retained & ~is_missing), TIMING_PRESETS["individual"])
    expected = year_factors[COMMON_YEAR_DATE_INDICES] / year_factors[COMMON_YEAR_DATE_INDICES].mean()
    assert fit.timing.year_factors[COMMON_YEAR_DATE_INDICES] == pytest.approx(expected, rel=0.1)
    # A log of less than a year gives only two distinct year factors: one for open days and one for closed days.
    short_log = filter_visits(visits, day < 300, end=np.full(800, START_TIME_HOURS + 24 * 300))
    assert len(np.unique(fit_timing_model(short_log, TIMING_PRESETS["individual"]).timing.year_factors)) == 2


def test_fit_is_finite_with_tied_times():
    visits = simulate_visits(HAWKES_TIMING, [[1, 1]] * 200, 50)
    for preset in ("hawkes", "default"):
        fit = fit_timing_model(replace(visits, time=np.floor(visits.time / 6) * 6), TIMING_PRESETS[preset])
        fitted_values = (*fit.timing, fit.base_rates, *fit.residuals.values())
        assert all(np.isfinite(values).all() for values in fitted_values)


def test_fit_is_subcritical_for_accelerating_visits():
    visit_counts = np.full(50, 400)
    accelerating_times = 500 * (np.arange(1, 401) / 400) ** 0.1
    visits = VisitLog(
        offsets=np.r_[0, visit_counts.cumsum()],
        time=START_TIME_HOURS + np.tile(accelerating_times, 50),
        lead=np.zeros(20_000, "i1"),
        start=np.full(50, START_TIME_HOURS),
        end=np.full(50, START_TIME_HOURS + 500),
        category_count=1,
        has_known_start=np.ones(50, bool),
    )
    fit = fit_timing_model(visits, replace(HAWKES_OPTIONS, decays=(20,)))
    # The fit limits the spectral radius of the branching matrix to 0.9, because the process is unstable at 1.
    assert fit.timing.branching.sum() == pytest.approx(0.9)
    simulated_visits = simulate_visit_log(fit.timing, fit.customer_state, START_TIME_HOURS + 24 * 100, seed=0)
    assert simulated_visits.visit_counts.mean() < 10_000


@pytest.mark.parametrize("rates_option", ["pooled", "own"])
def test_fit_is_invariant_to_time_scale(rates_option):
    visits = simulate_visits(HAWKES_TIMING, sample_base_rates(300, mean_total_rate=2), 14)
    options = replace(HAWKES_OPTIONS, rates=rates_option)
    scaled_visits = replace(
        visits,
        time=START_TIME_HOURS + 60 * (visits.time - START_TIME_HOURS),
        end=START_TIME_HOURS + 60 * (visits.end - START_TIME_HOURS),
    )
    fit = fit_timing_model(visits, options)
    scaled_fit = fit_timing_model(scaled_visits, replace(options, decays=(60,)))
    assert scaled_fit.timing.branching == pytest.approx(fit.timing.branching, abs=1e-5)
    assert scaled_fit.base_rates * 60 == pytest.approx(fit.base_rates, rel=1e-4)


@pytest.mark.parametrize("decays", [[-1], [0], [1, float("nan")], "soon", list(range(1, 10))])
def test_options_reject_invalid_decays(decays):
    with pytest.raises(InputError, match="positive numbers of hours"):
        TimingOptions(decays=decays)
