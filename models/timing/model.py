"""The stored parameters of the timing model and their closed-form properties.

hawkes.py defines the intensity and simulates the process. Each row of the population is occupied by
successive customers: after a customer churns, the row is vacant until a new customer fills it.
"""

from typing import NamedTuple

import numpy as np

from footfall.models.timing.clock import (
    CALENDAR_BIN_COUNT,
    DATE_INDEX_COUNT,
    HOURS_PER_WEEK,
    OperationalClock,
)
from footfall.models.timing.hawkes import HawkesProcess

# Upper limit on a shopper's hour and weekday factors. Thinning derives its intensity bound from the largest factors, so
# a very high factor in one hour would make sampling slow in all other hours.
_MAX_TIME_OF_WEEK_FACTOR = 12


class TimingModel(NamedTuple):
    """The timing parameters that all shoppers have in common. Durations and rates use operational hours."""

    # (HOURS_PER_WEEK,) Operational hours per local hour, by hour of the week. The mean is 1.
    week_factors: np.ndarray
    # (DATE_INDEX_COUNT,) Multipliers of `week_factors`, by date index; 0 on dates when the shop is closed.
    year_factors: np.ndarray
    # (groups, CALENDAR_BIN_COUNT, categories) Multipliers of the base rates. The mean over operational time is 1.
    calendar_factors: np.ndarray
    # (decays,) Time constants of the excitation.
    decay_hours: np.ndarray
    # (groups, decays, source categories, target categories) Expected number of visits that one visit directly causes.
    branching: np.ndarray
    # (groups - 1,) Boundaries between the activity groups, in visits per day.
    group_bounds: np.ndarray
    # (hazards,) Churn rates of the customer classes, in ascending order.
    churn_hazards: np.ndarray
    # Mean time until a new customer fills the row of a churned customer.
    mean_vacancy_hours: float
    # Fraction of the population's rows that are ever occupied.
    active_fraction: float

    @classmethod
    def from_week_factors(
        cls, week_factors: np.ndarray, decay_hours: np.ndarray, branching: np.ndarray
    ) -> "TimingModel":
        """Create a model with one activity group, only weekly seasonality, and no churn.

        `branching` has shape (decays, categories, categories).
        """
        return cls(
            week_factors=week_factors / week_factors.mean(),
            year_factors=np.ones(DATE_INDEX_COUNT),
            calendar_factors=np.ones((1, CALENDAR_BIN_COUNT, branching.shape[-1]), np.float32),
            decay_hours=decay_hours,
            branching=branching[None],
            group_bounds=np.empty(0),
            churn_hazards=np.zeros(1),
            mean_vacancy_hours=0.0,
            active_fraction=1.0,
        )

    def build_process(self, start: float, end: float, missing_days: tuple[float, ...] = ()) -> HawkesProcess:
        """Build the process for simulating or scoring visits between the local times `start` and `end`."""
        clock = OperationalClock.from_seasonality(
            self.week_factors, self.year_factors, start, end, missing_days
        )
        return HawkesProcess(
            clock, self.calendar_factors, self.calendar_factors.max(axis=1), self.decay_hours, self.branching
        )

    def add_exogenous_decay(self, time_constant: float) -> "TimingModel":
        """Return a model with `time_constant` appended to `decay_hours`.

        The branching matrix of the new decay is zero, so visits do not increase its row of the excitation. Only the
        caller adds to that row.
        """
        padded_branching = np.pad(self.branching, [(0, 0), (0, 1), (0, 0), (0, 0)])
        return self._replace(decay_hours=np.r_[self.decay_hours, time_constant], branching=padded_branching)

    def compute_effective_branching(self, group: int, hazard: float) -> np.ndarray:
        """Return the branching matrices of `group`, reduced by the offspring lost to churn at rate `hazard`."""
        return self.branching[group] / (1 + hazard * self.decay_hours)[:, None, None]

    def compute_cluster_rates(
        self, immigrant_rates: np.ndarray, groups: np.ndarray, hazards: np.ndarray
    ) -> np.ndarray:
        """Return the mean visit rates, including all offspring, that result from `immigrant_rates`.

        An immigrant is a visit that no earlier visit caused. Both rate arrays are (shoppers, categories), and `groups`
        and `hazards` are (shoppers,).
        """
        rates = np.empty_like(immigrant_rates)
        for group in range(len(self.branching)):
            for hazard in np.unique(hazards):
                total_branching = self.compute_effective_branching(group, hazard).sum(axis=0)
                cluster_sizes = np.linalg.inv(np.eye(immigrant_rates.shape[1]) - total_branching)
                rows = (groups == group) & (hazards == hazard)
                rates[rows] = immigrant_rates[rows] @ cluster_sizes.astype(immigrant_rates.dtype)
        return rates

    def compute_occupancy(self, hazards: np.ndarray) -> np.ndarray:
        """Return the fraction of time that a row of the population is occupied, for each churn rate in `hazards`."""
        return self.active_fraction / (1 + hazards * self.mean_vacancy_hours)

    def find_nearest_hazard(self, hazards: np.ndarray) -> np.ndarray:
        """Round each element of `hazards` to the nearest element of `churn_hazards`."""
        midpoints = (self.churn_hazards[1:] + self.churn_hazards[:-1]) / 2
        return self.churn_hazards[np.searchsorted(midpoints, hazards)]

    def compute_time_of_week_factors(
        self, hour_fractions: np.ndarray, weekday_fractions: np.ndarray
    ) -> np.ndarray:
        """Convert the fractions of visits by hour (shoppers, 24) and weekday (shoppers, 7) to intensity factors.

        The result is `ShopperRates.time_of_week_factors`. It has no columns if `hour_fractions` has none.
        """
        if not hour_fractions.shape[1]:
            return np.empty((len(hour_fractions), 0), np.float32)
        population_fractions = self.week_factors.reshape(7, 24) / HOURS_PER_WEEK
        hour_factors = hour_fractions / np.maximum(population_fractions.sum(axis=0), 1e-9)
        weekday_factors = weekday_fractions / np.maximum(population_fractions.sum(axis=1), 1e-9)
        hour_factors = hour_factors.clip(1e-3, _MAX_TIME_OF_WEEK_FACTOR)
        weekday_factors = weekday_factors.clip(1e-3, _MAX_TIME_OF_WEEK_FACTOR)
        weekday_factors /= ((weekday_factors @ population_fractions) * hour_factors).sum(
            axis=1, keepdims=True
        )
        return np.hstack([hour_factors, weekday_factors]).astype(np.float32)
