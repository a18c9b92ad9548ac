"""Estimation of the calendar factors, which multiply the base visit rates in each calendar bin.

A calendar bin is an hour of the week, with separate bins for the first day of a month. The exposure of a bin is its
expected visit count if all factors were 1.
"""

import numpy as np
from scipy.optimize import nnls

from footfall.models.timing.clock import CALENDAR_BIN_COUNT, HOURS_PER_WEEK

_PRIOR_VISIT_COUNT = 10  # pseudo-count per hour of the day that shrinks a category's factors toward 1

_HOUR_BY_BIN = np.arange(CALENDAR_BIN_COUNT) % 24
_WEEKDAY_BY_BIN = np.arange(CALENDAR_BIN_COUNT) % HOURS_PER_WEEK // 24
# The 28 indicator features of Lysenko, Shikov and Bochenina (see docs/timing.md): 24 hours of the day, Monday to
# Thursday, Friday, the weekend, and the first day of the month. The intercept is omitted because the hour indicators
# sum to one.
CALENDAR_FEATURES = np.column_stack(
    [
        np.eye(24)[_HOUR_BY_BIN],
        _WEEKDAY_BY_BIN < 4,
        _WEEKDAY_BY_BIN == 4,
        _WEEKDAY_BY_BIN > 4,
        np.arange(CALENDAR_BIN_COUNT) >= HOURS_PER_WEEK,
    ]
)


def fit_calendar_factors(
    calendar: str, solver: str, counts: np.ndarray, exposure: np.ndarray, week_factors: np.ndarray
) -> np.ndarray:
    """Return the calendar factors, normalised to a mean of 1 per category over a year of operational time.

    `calendar` and `solver` are the fields of `TimingOptions`. `counts`, `exposure` and the result have shape
    (CALENDAR_BIN_COUNT, categories).
    """
    if calendar == "features":
        fit_coefficients = _solve_least_squares if solver == "linear" else _maximize_poisson_likelihood
        factors = np.column_stack(
            [
                CALENDAR_FEATURES @ fit_coefficients(category_counts, category_exposure)
                for category_counts, category_exposure in zip(counts.T, exposure.T, strict=True)
            ]
        )
    elif calendar == "week":
        week_counts, week_exposure = (
            table.sum(axis=1).reshape(2, HOURS_PER_WEEK).sum(axis=0) for table in (counts, exposure)
        )
        factors = np.tile((week_counts + 0.1) / (week_exposure + 0.1), (counts.shape[1], 2)).T
    elif calendar == "clock":
        # Operational time already includes the shop's seasonality, so the factors only describe how each category
        # deviates from that seasonality, by hour of the day.
        hour_counts, hour_exposure = (
            CALENDAR_FEATURES[:, :24].T @ table + _PRIOR_VISIT_COUNT for table in (counts, exposure)
        )
        factors = (hour_counts / hour_exposure)[_HOUR_BY_BIN]
    else:
        factors = np.ones_like(counts)
    factors = np.maximum(factors, 1e-3 * factors.mean(axis=0) + 1e-12)  # every bin must have a positive rate
    # These are the fractions of operational time in each bin. 12 of 365 days are the first day of a month.
    bin_weights = np.r_[week_factors * (1 - 12 / 365), week_factors * 12 / 365] / HOURS_PER_WEEK
    return factors / (bin_weights @ factors)


def _solve_least_squares(counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Fit non-negative feature coefficients to `counts / exposure` by least squares, weighted by `exposure`."""
    sqrt_exposure = np.sqrt(np.maximum(exposure, 1e-12))
    return nnls(CALENDAR_FEATURES * sqrt_exposure[:, None], counts / sqrt_exposure, maxiter=1000)[0]


def _maximize_poisson_likelihood(counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Fit the non-negative feature coefficients that maximise the Poisson likelihood, by multiplicative updates."""
    coefficients = np.full(CALENDAR_FEATURES.shape[1], 0.5)
    feature_exposure = CALENDAR_FEATURES.T @ exposure + 1e-9
    for _ in range(100):
        rates = CALENDAR_FEATURES @ coefficients + 1e-12
        coefficients *= CALENDAR_FEATURES.T @ (counts / rates) / feature_exposure
    return coefficients
