"""Estimation of the shop's weekly and annual seasonality and of the days on which the shop is closed."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, label, uniform_filter1d

from footfall.models.timing.clock import (
    COMMON_YEAR_DATE_INDICES,
    DATE_INDEX_COUNT,
    HOURS_PER_WEEK,
    to_date_index,
)
from footfall.models.timing.visit_log import VisitLog

# Days without visits count as a closure only if at least this many visits per day were expected. Otherwise they may be
# random variation.
_MIN_EXPECTED_VISITS_FOR_CLOSURE = 12
_MAX_CLOSURE_DAYS = 16  # a longer interval without visits is treated as missing data
# Candidate standard deviations of the Gaussian kernel that smooths the annual seasonality.
_CANDIDATE_BANDWIDTH_DAYS = (3, 7, 14, 28)


class ShopSeasonality(NamedTuple):
    """The arguments from which `OperationalClock.from_seasonality` builds operational time."""

    week_factors: np.ndarray  # (HOURS_PER_WEEK,)
    year_factors: np.ndarray  # (DATE_INDEX_COUNT,)
    # Local start times of the closed or missing days that do not recur annually.
    missing_days: tuple[float, ...]


def fit_shop_seasonality(visits: VisitLog) -> ShopSeasonality:
    """Fit the week and year factors, each normalised to mean 1, and find the days to exclude from the fit."""
    day_starts = 24.0 * np.arange(visits.start.min() // 24, np.ceil(visits.end.max() / 24))
    hour_indices = (visits.time - day_starts[0]).astype(np.int32)
    hourly_visits = np.bincount(hour_indices, minlength=24 * len(day_starts)).reshape(-1, 24)
    weekday = (day_starts % HOURS_PER_WEEK // 24).astype(int)
    date_indices = to_date_index(day_starts)
    daily_visits = hourly_visits.sum(axis=1)
    # The exposure is the number of users under observation, so that known start and end dates of users are not
    # mistaken for seasonality.
    start_counts, end_counts = (
        np.bincount((boundary - day_starts[0]).astype(int) // 24, minlength=len(day_starts) + 2)
        for boundary in (visits.start, visits.end + 23.999)
    )
    observed_users = np.cumsum(start_counts - end_counts)[: len(day_starts)].astype(float)

    def compute_expected_visits(exposure: np.ndarray) -> np.ndarray:
        """Return the expected visits on each day, given the daily `exposure` and only a weekday effect."""
        weekday_rates = np.bincount(weekday, daily_visits, 7) / np.maximum(
            np.bincount(weekday, exposure, 7), 1e-9
        )
        return exposure * weekday_rates[weekday]

    is_closed, is_missing = _classify_empty_days(daily_visits, compute_expected_visits(observed_users))
    daily_exposure = observed_users * ~is_closed * ~is_missing
    smoothed_factors = _fit_year_factors(daily_visits, compute_expected_visits(daily_exposure), date_indices)
    year_factors = smoothed_factors * _compute_open_date_mask(is_closed, daily_visits, date_indices)
    weekday_exposure = np.bincount(weekday, daily_exposure * year_factors[date_indices], 7)
    week_counts = np.stack([np.bincount(weekday, counts, 7) for counts in hourly_visits.T], axis=1) + 0.1
    if visits.has_daily_resolution:
        week_counts[:] = week_counts.mean(axis=1, keepdims=True)
    week_rates = (
        week_counts / np.where(weekday_exposure > 0, weekday_exposure, np.inf)[:, None]
    ).ravel() + 1e-12
    missing_days = day_starts[(is_closed | is_missing) & (year_factors[date_indices] > 0)]
    return ShopSeasonality(
        week_factors=week_rates / week_rates.mean(),
        year_factors=year_factors / year_factors[COMMON_YEAR_DATE_INDICES].mean(),
        missing_days=tuple(missing_days),
    )


def _classify_empty_days(observed: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the closed days and of the days with missing data, from `observed` and `expected` visits."""
    # This is the ratio of observed to expected visits in a 29-day window, over the days that have visits.
    local_ratio = uniform_filter1d(observed * 1.0, 29) / np.maximum(
        uniform_filter1d(expected * (observed > 0), 29), 1e-9
    )
    # The deficit is the number of visits that were expected on a day without visits, and is 0 on other days.
    deficit = expected * np.where(local_ratio > 1e-6, np.minimum(local_ratio, 1), 1) * (observed == 0)
    is_closed, is_missing = np.zeros((2, len(observed)), bool)
    run_labels, run_count = label(observed == 0)
    for run_label in range(1, run_count + 1):
        # A weekday on which the shop never opens has no deficit. It is marked only if it lies between two days with a
        # deficit in the same run of days without visits.
        days = np.flatnonzero((run_labels == run_label) & (deficit > 0.1 * deficit.max()))
        if len(days) and deficit[days].mean() >= _MIN_EXPECTED_VISITS_FOR_CLOSURE:
            mask = is_closed if days[-1] - days[0] < _MAX_CLOSURE_DAYS else is_missing
            mask[days[0] : days[-1] + 1] = True
    return is_closed, is_missing


def _compute_open_date_mask(
    is_closed: np.ndarray, daily_visits: np.ndarray, date_indices: np.ndarray
) -> np.ndarray:
    """Return 0 for each date index on which the shop was closed and had no visits in any year, and 1 otherwise."""
    was_closed = np.bincount(date_indices, is_closed, DATE_INDEX_COUNT) > 0
    has_no_visits = np.bincount(date_indices, daily_visits, DATE_INDEX_COUNT) == 0
    return 1.0 - (was_closed & has_no_visits)


def _fit_year_factors(observed: np.ndarray, expected: np.ndarray, date_indices: np.ndarray) -> np.ndarray:
    """Return the smoothed ratio of `observed` to `expected` daily visits by date index.

    The factors are all 1 if the curve does not significantly improve the prediction of held-out weeks, or if the log is
    shorter than 53 weeks. That length is required because growth can be separated from seasonality only if some dates
    occur twice.
    """
    constant_factors = np.ones(DATE_INDEX_COUNT)
    if len(observed) < 364 + 7:
        return constant_factors
    # Estimate the annual growth from pairs of days that are 52 weeks apart.
    is_comparable = (expected[364:] > 0) & (expected[:-364] > 0)
    (observed_later, observed_earlier), (expected_later, expected_earlier) = (
        (counts[364:][is_comparable].sum() + 1, counts[:-364][is_comparable].sum() + 1)
        for counts in (observed, expected)
    )
    log_growth = np.log(observed_later / expected_later / (observed_earlier / expected_earlier))
    # The threshold is three standard errors, for counts with twice the Poisson variance: 18 = 3**2 * 2.
    if log_growth**2 > 18 * (1 / observed_later + 1 / observed_earlier):
        expected = expected * np.exp(log_growth * np.arange(len(observed)) / 364)
    expected = expected * observed.sum() / expected.sum()

    def compute_smoothed_ratio(bandwidth: float, day_mask: np.ndarray) -> np.ndarray:
        smoothed_counts = (
            gaussian_filter1d(
                np.bincount(date_indices, counts * day_mask, DATE_INDEX_COUNT), bandwidth, mode="wrap"
            )
            + 1e-3
            for counts in (observed, expected)
        )
        return np.divide(*smoothed_counts)

    def compute_daily_losses(bandwidth: float | None) -> np.ndarray:
        """Return each day's Poisson negative log-likelihood under four-fold cross-validation by week.

        A `bandwidth` of None evaluates the model without annual seasonality.
        """
        fold = np.arange(len(observed)) // 7 % 4
        predicted = expected.copy()
        for k in range(4) if bandwidth else ():
            predicted[fold == k] *= compute_smoothed_ratio(bandwidth or 0, fold != k)[date_indices[fold == k]]
        return predicted - observed * np.log(np.maximum(predicted, 1e-9))

    best_bandwidth = min(
        _CANDIDATE_BANDWIDTH_DAYS, key=lambda bandwidth: compute_daily_losses(bandwidth).sum()
    )
    weekly_gains = np.bincount(
        np.arange(len(observed)) // 7, compute_daily_losses(None) - compute_daily_losses(best_bandwidth)
    )
    is_significant = weekly_gains.mean() > 2 * weekly_gains.std() / np.sqrt(len(weekly_gains))
    return (
        compute_smoothed_ratio(best_bandwidth, np.ones(len(observed))) if is_significant else constant_factors
    )
