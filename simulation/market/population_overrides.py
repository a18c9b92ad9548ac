"""Functions that apply a scenario's `population` settings: visit rate, basket size, churn rate and growth."""

import math
from dataclasses import replace

import numpy as np

from footfall.models.choice.baskets import BasketSizeModel
from footfall.models.population.profiles import ShopperProfiles
from footfall.models.timing.clock import to_hours
from footfall.models.timing.steady_state import HOURS_PER_YEAR
from footfall.models.world.world import World
from footfall.simulation.config.scenario import DAYS_PER_MONTH
from footfall.simulation.planning.plan import Plan


def apply_population_overrides(
    world: World, profiles: ShopperProfiles, plan: Plan
) -> tuple[World, ShopperProfiles]:
    """Return `world` and `profiles` with the scenario's `visits_per_month`, `lines_per_visit` and `churn_per_month`.

    Tastes, category mix, seasonality and the shoppers' relative activity keep their fitted values.
    """
    config = plan.scenario.population
    if config.visits_per_month is not None:
        rate_scale = (
            config.visits_per_month
            / DAYS_PER_MONTH
            / profiles.visits_per_day[: plan.shopper_count].mean(dtype=float)
        )
        profiles = profiles._replace(visits_per_day=profiles.visits_per_day * np.float32(rate_scale))
        world = replace(
            world, timing=world.timing._replace(group_bounds=world.timing.group_bounds * rate_scale)
        )
    if config.lines_per_visit is not None:
        line_counts = profiles.basket_lines[:, None]
        category_mix = (
            profiles.lead_probabilities + profiles.category_fractions * (line_counts - 1)
        ) / line_counts
        profiles = profiles._replace(
            lead_probabilities=category_mix,
            category_fractions=category_mix,
            basket_lines=np.full_like(line_counts[:, 0], config.lines_per_visit),
        )
        # The arguments are a uniform category co-occurrence matrix, the shape parameter of the basket size distribution
        # and the maximum basket size. With a shape parameter of 50, that distribution is approximately Poisson.
        basket_model = BasketSizeModel(
            np.ones_like(world.basket_model.category_cooccurrence), 50.0, int(3 * config.lines_per_visit) + 20
        )
        world = replace(world, basket_model=basket_model)
    if config.churn_per_month is not None:
        hazards = np.array([-math.log1p(-config.churn_per_month) / DAYS_PER_MONTH / 24])
        world = replace(
            world,
            timing=world.timing._replace(churn_hazards=hazards, mean_vacancy_hours=0.0, active_fraction=1.0),
        )
    return world, profiles


def compute_row_intervals(plan: Plan) -> np.ndarray:
    """Return the local times at which each shopper row is added and removed, with shape (rows, 2).

    Positive population growth adds rows over time, and negative growth removes rows. The first time is -inf for a row
    that exists from the start, and the second time is +inf for a row that is never removed.
    """
    intervals = np.tile([-np.inf, np.inf], (plan.row_count, 1))
    growth_rate = plan.scenario.population.growth_per_year
    if growth_rate:
        # Row i is added or removed at the time when the population size equals i + 0.5.
        crossing_times = to_hours(plan.start_date) + HOURS_PER_YEAR * np.log(
            (np.arange(plan.row_count) + 0.5) / plan.shopper_count
        ) / math.log1p(growth_rate)
        if growth_rate > 0:
            intervals[plan.shopper_count :, 0] = crossing_times[plan.shopper_count :]
        else:
            intervals[:, 1] = crossing_times
    return intervals
