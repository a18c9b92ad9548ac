"""Tests that simulated visit times match the closed-form properties of the Hawkes process."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import kstest

from footfall.models.timing.clock import to_datetime64, to_hours
from footfall.models.timing.model import TimingModel
from support.factories import (
    START_TIME_HOURS,
    FixedSlateRecommender,
    collect_events,
    make_identical_profiles,
    make_market,
)

# The visit rate is multiplied by one factor per hour of the week. The factors have a mean of 1, and put 90% of the
# visits in the second half of a day.
WEEK_FACTORS = np.tile(np.r_[np.ones(12), np.full(12, 9.0)], 7) / 5
# Each entry is the expected number of visits in the target category that one visit in the source category causes
# directly. The shape is (decay time scales, source categories, target categories).
BRANCHING = np.array(
    [
        [[0.1, 0.15, 0], [0, 0.1, 0], [0.2, 0, 0]],
        [[0.2, 0, 0], [0, 0, 0.2], [0, 0, 0.3]],
    ]
)
HAWKES_TIMING = TimingModel.from_week_factors(WEEK_FACTORS, np.array([0.5, 48.0]), BRANCHING)
# The distribution of the lead category (a visit's main category) among visits that are not caused by excitation.
LEAD_PROBABILITIES = np.array([0.6, 0.3, 0.1])


def compute_stationary_rates(base_rates, branching):
    """Return the long-run visit rate per category, including the visits caused by excitation."""
    return np.linalg.solve(np.eye(3) - branching.sum(axis=0).T, base_rates)


def compute_base_rates(visits_per_day):
    """Return the base rate of each category, in visits per hour.

    The rates are scaled so that the total rate under `HAWKES_TIMING`, including excitation, is `visits_per_day`.
    """
    mean_cluster_size = compute_stationary_rates(LEAD_PROBABILITIES, BRANCHING).sum()
    return LEAD_PROBABILITIES * visits_per_day / 24 / mean_cluster_size


def test_visit_counts_match_stationary_rates_from_first_week(world):
    market = make_market(replace(world, timing=HAWKES_TIMING), make_identical_profiles(world, 20_000))
    expected = 20_000 * 168 * compute_stationary_rates(compute_base_rates(0.5), BRANCHING)
    for _ in range(3):
        visits = collect_events(market, 7).visits
        assert np.bincount(visits["lead"]) == pytest.approx(expected, rel=0.035)
        assert len(visits) == pytest.approx(expected.sum(), rel=0.015)
        assert (visits["time"] % 24 >= 12).mean() == pytest.approx(0.9, abs=0.005)


def test_dispersion_of_visit_counts_matches_closed_form(world):
    timing = TimingModel.from_week_factors(WEEK_FACTORS, np.array([2.0]), 0.5 * np.eye(3)[None])
    market = make_market(replace(world, timing=timing), make_identical_profiles(world, 8000))
    visit_counts = np.bincount(collect_events(market, 70).visits["user"])
    assert visit_counts.var() / visit_counts.mean() == pytest.approx(1 / (1 - 0.5) ** 2, rel=0.06)


def compute_rescaled_gaps(visits, base_rates, branching, gap_count):
    """Return the integral of the intensity over each of the first `gap_count` inter-visit gaps of each shopper.

    By the time-rescaling theorem, these integrals are unit exponential if the model is correct. This reference
    implementation does not use the compiled kernels.
    """
    visits = visits[np.argsort(visits["user"], kind="stable")]
    user_offsets = np.flatnonzero(np.diff(visits["user"], prepend=-1))
    # The number of gaps is fixed because a fixed time window would be biased towards short gaps.
    assert np.diff(user_offsets, append=len(visits)).min() >= gap_count
    initial_visits = visits[user_offsets[:, None] + np.arange(gap_count)]
    hours = np.arange(int(visits["time"].max() - START_TIME_HOURS) + 2)
    # Operational time is the integral of `WEEK_FACTORS` over calendar time. It removes the weekly seasonality.
    operational_times = np.interp(
        initial_visits["time"] - START_TIME_HOURS, hours, np.r_[0, np.cumsum(WEEK_FACTORS[hours[:-1] % 168])]
    )
    stationary_rates = compute_stationary_rates(base_rates, branching)
    decay_hours = HAWKES_TIMING.decay_hours
    # This is the expected number of future visits caused directly by past visits, with shape (shoppers, decays).
    pending_offspring = np.tile(
        (stationary_rates @ branching).sum(axis=1) * decay_hours, (len(user_offsets), 1)
    )
    rescaled_gaps = []
    for gap, lead_category in zip(
        np.diff(operational_times, prepend=0).T, initial_visits["lead"].T, strict=True
    ):
        decay_factors = np.exp(-gap[:, None] / decay_hours)
        rescaled_gaps.append(base_rates.sum() * gap + (pending_offspring * (1 - decay_factors)).sum(axis=1))
        pending_offspring = pending_offspring * decay_factors + branching.sum(axis=2).T[lead_category]
    return np.concatenate(rescaled_gaps)


@pytest.mark.parametrize(("visits_per_day", "day_count", "gap_count"), [(2, 70, 30), (1 / 30, 2000, 10)])
def test_time_rescaled_gaps_are_unit_exponential(world, visits_per_day, day_count, gap_count):
    profiles = make_identical_profiles(world, 2000, visits_per_day)
    visits = collect_events(make_market(replace(world, timing=HAWKES_TIMING), profiles), day_count).visits
    base_rates = compute_base_rates(visits_per_day)
    assert kstest(compute_rescaled_gaps(visits, base_rates, BRANCHING, gap_count), "expon").pvalue > 0.01
    misspecified_gaps = compute_rescaled_gaps(visits, base_rates, 0.8 * BRANCHING, gap_count)
    assert kstest(misspecified_gaps, "expon").pvalue < 1e-4
    assert (visits["time"] % 24 >= 12).mean() == pytest.approx(0.9, abs=0.005)


def test_no_visits_occur_in_hours_with_zero_factor(world):
    timing = HAWKES_TIMING._replace(week_factors=(np.arange(168) % 24 == 9) * 24.0)
    market = make_market(replace(world, timing=timing), make_identical_profiles(world, 500))
    assert set(collect_events(market, 14).visits["time"].astype(int) % 24) == {9}


def test_additional_visits_preserve_common_random_numbers(world):
    profiles = make_identical_profiles(world, 300)
    world = replace(world, timing=HAWKES_TIMING)
    baseline_market = make_market(world, profiles)
    treatment_market = make_market(world, profiles, FixedSlateRecommender([0]), take=1, visit_carryover=0.05)
    baseline_market.advance(24 * 300)
    treatment_market.advance(24 * 300)
    baseline_visit_ids = set(collect_events(baseline_market, 60).visits["visit"])
    treatment_visit_ids = set(collect_events(treatment_market, 60).visits["visit"])
    assert len(baseline_visit_ids & treatment_visit_ids) > 0.995 * len(baseline_visit_ids)
    assert 1.02 * len(baseline_visit_ids) < len(treatment_visit_ids) < 1.1 * len(baseline_visit_ids)


def test_per_shopper_hour_and_weekday_fractions_apply_without_changing_mean_rate(world):
    profiles = make_identical_profiles(world, 8000)._replace(
        hour_fractions=np.tile(np.r_[np.full(20, 0.02), np.full(4, 0.15)], (8000, 1)),
        weekday_fractions=np.tile([0.4] + [0.1] * 6, (8000, 1)),
    )
    timing = TimingModel.from_week_factors(WEEK_FACTORS, np.array([200.0]), 0.4 * np.eye(3)[None])
    times = collect_events(make_market(replace(world, timing=timing), profiles), 28).visits["time"]
    assert len(times) == pytest.approx(8000 * 28 * 0.5, rel=0.02)
    assert (times % 24 >= 20).mean() == pytest.approx(0.6, abs=0.01)
    assert (times % 168 < 24).mean() == pytest.approx(0.4, abs=0.02)


def test_timestamps_round_trip_and_operational_time_integrates_week_factors():
    timestamps = np.array(["1955-05-05T05:05:05", "2021-03-01", "2199-12-31T23:59:59"], "datetime64[us]")
    assert np.abs(to_datetime64(to_hours(timestamps)) - timestamps).max() <= np.timedelta64(2, "us")
    clock = HAWKES_TIMING.build_process(START_TIME_HOURS, START_TIME_HOURS + 24).clock
    # Each of the first 12 hours has a factor of 0.2.
    assert clock.to_operational_time(START_TIME_HOURS + 12) == pytest.approx(2.4)
