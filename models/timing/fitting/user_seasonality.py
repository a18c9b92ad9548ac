"""Estimation of each user's distribution of visits over the hours of the day and the weekdays.

The counts are smoothed across adjacent hours or weekdays and shrunk toward the population's distribution.
"""

from itertools import product

import numpy as np

from footfall.core.arrays import count_pairs
from footfall.models.timing.clock import HOURS_PER_WEEK
from footfall.models.timing.visit_log import VisitLog

# A visit within this time of the previous visit adds no information about the user's preferred times.
_MIN_VISIT_GAP_HOURS = 2
_CANDIDATE_SMOOTHING_WEIGHTS = (0, 0.1, 0.2, 0.25, 0.33)  # weight of each of the two adjacent bins
_CANDIDATE_PRIOR_WEIGHTS = (2, 5, 10, 20, 40, 100, 400)  # weight of the population's distribution, in visits


def fit_user_seasonality(visits: VisitLog, week_factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractions of each user's visits by hour (users, 24) and by weekday (users, 7).

    Both arrays have no columns if the users do not differ significantly from the population.
    """
    is_independent = np.r_[True, np.diff(visits.time) > _MIN_VISIT_GAP_HOURS]
    is_independent[visits.offsets[:-1][visits.visit_counts > 0]] = True
    user = visits.user[is_independent]
    hour_of_week = visits.time[is_independent].astype(np.int32) % HOURS_PER_WEEK
    population_fractions = week_factors.reshape(7, 24) / HOURS_PER_WEEK
    user_count = len(visits.start)
    hour_counts, weekday_counts = (
        np.pad(counts, [(0, user_count - len(counts)), (0, 0)])
        for counts in (count_pairs(user, hour_of_week % 24, 24), count_pairs(user, hour_of_week // 24, 7))
    )
    hour_fractions, hour_gain = _fit_smoothed_fractions(
        hour_counts * (not visits.has_daily_resolution), population_fractions.sum(axis=0)
    )
    weekday_fractions, weekday_gain = _fit_smoothed_fractions(
        weekday_counts, population_fractions.sum(axis=1)
    )
    # The users differ significantly if the total gain in log-likelihood exceeds 10 nats.
    if hour_gain + weekday_gain > 10:
        return hour_fractions, weekday_fractions
    return hour_fractions[:, :0], weekday_fractions[:, :0]


def _fit_smoothed_fractions(counts: np.ndarray, population_fractions: np.ndarray) -> tuple[np.ndarray, float]:
    """Estimate each user's fractions from `counts` (users, bins), with weights selected by cross-validation.

    Return the fractions and their gain in leave-one-out log-likelihood over `population_fractions`, in nats.
    """
    population_fractions = population_fractions + 1e-12

    def compute_ratios(
        counts: np.ndarray, smoothing_weight: float, prior_weight: float, held_out_count: float = 0
    ) -> np.ndarray:
        """Return the ratio (users, bins) of each user's estimated fraction to the population's fraction.

        The ratio of each bin is estimated with `held_out_count` visits removed from that bin.
        """

        def smooth_bins(values: np.ndarray) -> np.ndarray:
            adjacent_sums = np.roll(values, 1, -1) + np.roll(values, -1, -1)
            return (1 - 2 * smoothing_weight) * values + smoothing_weight * adjacent_sums

        training_counts = np.maximum(smooth_bins(counts) - (1 - 2 * smoothing_weight) * held_out_count, 0)
        relative_counts = training_counts / smooth_bins(population_fractions)
        totals = smooth_bins(counts) / smooth_bins(population_fractions) @ population_fractions
        return (relative_counts + prior_weight) / np.maximum(
            totals[:, None] - held_out_count + prior_weight, 1
        )

    sampled_counts = counts[:: 1 + len(counts) // 5000]
    gains = {
        weights: (sampled_counts * np.log(compute_ratios(sampled_counts, *weights, 1))).sum()
        for weights in product(_CANDIDATE_SMOOTHING_WEIGHTS, _CANDIDATE_PRIOR_WEIGHTS)
    }
    best_weights = max(gains, key=lambda weights: gains[weights])
    ratios = compute_ratios(counts, *best_weights) if gains[best_weights] > 0 else np.ones_like(counts)
    fractions = population_fractions * ratios
    return fractions / fractions.sum(axis=1, keepdims=True), max(gains[best_weights], 0)
