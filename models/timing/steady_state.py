"""Conversion between the observable visits per day of a shopper profile and the model's base rates."""

from typing import TYPE_CHECKING

import numpy as np

from footfall.models.population.profiles import ShopperProfiles
from footfall.models.timing.hawkes import ShopperRates
from footfall.models.timing.model import TimingModel
from footfall.models.timing.visit_log import VisitLog

if TYPE_CHECKING:
    from footfall.models.timing.fitting.pipeline import TimingFit

HOURS_PER_YEAR = 365 * 24


def fit_steady_state(
    timing_fit: "TimingFit", visits: VisitLog, rng: np.random.Generator
) -> tuple[TimingModel, np.ndarray, np.ndarray]:
    """Derive a stationary model that has the same total visit rate as `visits`.

    Return the model, and each user's visits per day and churn rate per year for the profile table.

    Each user of the log becomes a row of the population. When the row's customer churns, the row is vacant until a new
    customer makes a first visit. The mean vacancy is set to the duration of the log, so that a simulation of the same
    duration has as many distinct customers as the log.
    """
    draws = rng.random((len(timing_fit.base_rates), 1))
    hazard_indices = (draws > timing_fit.hazard_probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    timing = timing_fit.timing._replace(mean_vacancy_hours=float(visits.end.max() - visits.start.min()))
    hazards = timing.churn_hazards[hazard_indices]
    # An immigrant is a visit that no earlier visit causes. The first visits of new customers are additional immigrants,
    # and their rate equals the churn hazard.
    immigrant_rates = timing_fit.base_rates * (1 + hazards / timing_fit.base_rates.sum(axis=1))[:, None]
    cluster_rates = timing.compute_cluster_rates(
        immigrant_rates, timing_fit.customer_state.rates.group, hazards
    )
    visits_per_day = 24 * timing.compute_occupancy(hazards) * cluster_rates.sum(axis=1)
    observed_to_model_ratio = 24 * len(visits.time) / timing_fit.operational_hours / visits_per_day.sum()
    # A growing shop has fewer customers on average than at the end of the log. The difference is modelled by lowering
    # the fraction of active rows, not the rate of each customer. In a model without churn, that fraction is lowered
    # only if the difference exceeds 5%.
    if len(timing.churn_hazards) > 1 or observed_to_model_ratio < 0.95:
        timing = timing._replace(active_fraction=min(float(observed_to_model_ratio), 1.0))
    return timing, visits_per_day * observed_to_model_ratio, hazards * HOURS_PER_YEAR


def compute_steady_state_rates(
    timing: TimingModel, profiles: ShopperProfiles
) -> tuple[ShopperRates, np.ndarray, np.ndarray]:
    """Compute the shopper parameters that reproduce `profiles.visits_per_day` in the steady state.

    Return the parameters, the churn hazards (shoppers,), and the mean visits per hour by lead category while a shopper
    has not churned (shoppers, categories).
    """
    groups = np.searchsorted(timing.group_bounds, profiles.visits_per_day)
    hazards = timing.find_nearest_hazard(profiles.churn_per_year / HOURS_PER_YEAR)
    total_rate = np.maximum(profiles.visits_per_day / 24 / timing.compute_occupancy(hazards), 1e-9)
    visits_per_immigrant = timing.compute_cluster_rates(profiles.lead_probabilities, groups, hazards)
    immigrant_rate = total_rate / visits_per_immigrant.sum(axis=1)
    base_rates = profiles.lead_probabilities * np.maximum(immigrant_rate - hazards, 0)[:, None]
    time_of_week_factors = timing.compute_time_of_week_factors(
        profiles.hour_fractions, profiles.weekday_fractions
    )
    rates = ShopperRates.create(groups, base_rates, time_of_week_factors, total_rate)
    return rates, hazards, (visits_per_immigrant * immigrant_rate[:, None]).astype(np.float32)
