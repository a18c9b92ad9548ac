"""Creation of a single market or world from a scenario, for use outside a study."""

from __future__ import annotations

from typing import TYPE_CHECKING

from footfall.core.errors import InputError, format_suggestion
from footfall.simulation.config.loader import ScenarioFile
from footfall.simulation.planning.plan import Plan
from footfall.simulation.planning.planner import extend_plan, make_plan
from footfall.simulation.worlds.source import WorldSource

if TYPE_CHECKING:
    from footfall.models.world.world import World
    from footfall.simulation.market.model import Market


def create_market(
    scenario_file: ScenarioFile,
    recommender: str | None,
    replicate: int,
    threads: int | None,
    extra_days: int = 0,
) -> tuple[Market, Plan, str]:
    """Run the warm-up of one replicate, and return the tuple (market, plan, arm name) for one arm.

    `recommender` is the arm's name and defaults to the baseline. The market can be stepped for `extra_days` days after
    the scenario's end. `extra_days` is ignored if the scenario overrides the population's rates or has a growing
    catalogue.
    """
    plan, world_source = make_plan(scenario_file)
    arm_by_name = {arm.name: arm for arm in plan.scenario.recommenders}
    arm_name = recommender or plan.scenario.comparison_baseline
    if arm_name not in arm_by_name:
        raise InputError(f"The scenario has no arm '{arm_name}'. {format_suggestion(arm_name, arm_by_name)}")
    if type(replicate) is not int or replicate < 0:
        raise InputError(f"replicate must be an integer >= 0, got {replicate!r}.")

    from footfall.simulation.execution.resource_allocation import allocate_resources
    from footfall.simulation.market.replicate import Replicate

    has_fixed_duration = plan.scenario.population.overrides or plan.scenario.catalogue.growth_per_year
    plan = plan.select_arm(arm_name)
    if extra_days and not has_fixed_duration:
        plan = extend_plan(scenario_file, plan, world_source.log_summary, extra_days)
    thread_count = allocate_resources(scenario_file, plan, world_source.log_summary, 1, threads).thread_count
    world = load_prepared_world(scenario_file, plan, world_source)
    warmed_up_replicate = Replicate(world, plan, replicate, thread_count=thread_count)
    return warmed_up_replicate.fork(arm_by_name[arm_name], take_ownership=True), plan, arm_name


def load_prepared_world(scenario_file: ScenarioFile, plan: Plan, world_source: WorldSource) -> World:
    """Load the world, validate `plan` against it, and add the plan's synthetic and launched items."""
    from footfall.simulation.planning.world_checks import prepare_world

    return prepare_world(scenario_file, plan, world_source.load())
