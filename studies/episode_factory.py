"""Creation of reinforcement-learning episodes from a scenario."""

from dataclasses import replace

from footfall.simulation.config.loader import ScenarioFile
from footfall.simulation.config.scenario import Arm
from footfall.simulation.execution.resource_allocation import allocate_resources
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.rl.episodes import EpisodeBatch, RewardFunction
from footfall.simulation.rl.policy import Policy
from footfall.studies.market_factory import load_prepared_world


def create_episode_batch(
    scenario_file: ScenarioFile, policy: Policy, reward_function: RewardFunction, env_count: int
) -> EpisodeBatch:
    """Warm up a market with fixed assumptions, and return `env_count` episodes in which `policy` builds the slates."""
    _reject_unsupported_settings(scenario_file)
    scenario = scenario_file.scenario
    baseline_arms = [arm for arm in scenario.recommenders if arm.name == scenario.baseline]
    arms = baseline_arms or [Arm(name="none", kind="none")]
    scenario_file = replace(
        scenario_file, scenario=scenario.model_copy(update={"recommenders": arms, "assumptions": "fixed"})
    )
    plan, world_source = make_plan(scenario_file)
    # The allocation is unused, but the call rejects a scenario that does not fit in memory.
    allocate_resources(scenario_file, plan.select_arm(arms[0].name), world_source.log_summary, 1, 1)
    world = load_prepared_world(scenario_file, plan, world_source)
    return EpisodeBatch(world, plan, policy, env_count, reward_function)


def _reject_unsupported_settings(scenario_file: ScenarioFile) -> None:
    """Raise `InputError` if the scenario has a setting that episodes would silently ignore.

    Episodes simulate generated shoppers individually and do not advance the market's clock, so features such as shocks
    and word of mouth would have no effect.
    """
    scenario = scenario_file.scenario
    for key_path, is_used, disabled_value in (
        (("shocks",), scenario.shocks, "[]"),
        (("weights",), any(entry.since for entry in scenario.weights), "[]"),
        (("network",), scenario.network, "None"),
        (("population", "shopper"), scenario.population.shopper, "None"),
        (("population", "source"), scenario.population.source == "observed", "'generated'"),
    ):
        if is_used:
            dotted_key = ".".join(key_path)
            raise scenario_file.make_error(
                key_path,
                "this setting is not supported, because an episode simulates one generated shopper in a static "
                f"market. Train with set={{'{dotted_key}': {disabled_value}}}, and evaluate the policy as an arm.",
            )
