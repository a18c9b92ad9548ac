"""The two calibration procedures: a maximum-likelihood fit to a log, and a search for a click rate or a lift.

Slow imports are deferred until the scenario has been validated.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from footfall.analysis.calibration.result import Calibration
from footfall.core.errors import InputError, format_suggestion
from footfall.models.recommenders import RECOMMENDERS
from footfall.simulation.config.loader import ScenarioFile
from footfall.simulation.config.scenario import Arm, OutputConfig
from footfall.simulation.planning.planner import make_plan

if TYPE_CHECKING:
    import pandas as pd


def calibrate_to_log(
    scenario_file: ScenarioFile, log: str | Path | pd.DataFrame, progress: Callable[[str, float | None], None]
) -> Calibration:
    """Estimate the `response` parameters from `log`, an event log with impressions."""
    plan, world_source = make_plan(_build_calibration_scenario(scenario_file))
    progress("Loading the world", None)

    from footfall.analysis.calibration.impressions import read_impressions
    from footfall.analysis.calibration.likelihood import estimate_response_parameters
    from footfall.simulation.planning.assumption_sampling import sample_assumptions

    world = world_source.load()
    progress("Fitting the log", None)
    return estimate_response_parameters(
        world, read_impressions(log, world), sample_assumptions(plan.scenario, 0)
    )


def calibrate_to_target(
    scenario_file: ScenarioFile,
    *,
    target_value: float,
    recommender: str,
    baseline_arm: str | None,
    metric: str,
    threads: int | None,
    progress: Callable[[str, float | None], None],
) -> Calibration:
    """Search for `response` parameters under which the arm `recommender` reaches `target_value` in simulation.

    `target_value` is a click rate if `baseline_arm` is None, and otherwise the lift in `metric` over `baseline_arm`.
    """
    scenario_file = _build_calibration_scenario(scenario_file, recommender, baseline_arm)
    plan, world_source = make_plan(scenario_file)
    progress("Loading the world", None)

    from footfall.analysis.calibration.target_search import (
        CalibrationObjective,
        CalibrationTarget,
        search_target,
    )
    from footfall.simulation.execution.resource_allocation import allocate_resources
    from footfall.simulation.planning.world_checks import prepare_world

    thread_count = allocate_resources(scenario_file, plan, world_source.log_summary, 1, threads).thread_count
    target = CalibrationTarget(target_value, recommender, baseline_arm, metric)
    world = prepare_world(scenario_file, plan, world_source.load())
    objective = CalibrationObjective(world, plan, target, thread_count, lambda stage: progress(stage, None))
    return search_target(objective, target)


def _build_calibration_scenario(scenario_file: ScenarioFile, *arm_names: str | None) -> ScenarioFile:
    """Return `scenario_file` with fixed assumptions, no optional output and an arm for each name in `arm_names`.

    A name that is not an arm of the scenario must name a built-in recommender. Names that are None are ignored.
    """
    arm_by_name = {arm.name: arm for arm in scenario_file.scenario.recommenders}
    for name in filter(None, arm_names):
        if name not in (valid_names := dict.fromkeys([*arm_by_name, *RECOMMENDERS])):
            raise InputError(
                f"No arm or built-in recommender is called '{name}'. {format_suggestion(name, valid_names)}"
            )
        arm_by_name.setdefault(name, Arm(name=name, kind=name))
    overrides = {
        "assumptions": "fixed",
        "output": OutputConfig(shock_effects=False),
        "recommenders": list(arm_by_name.values()),
    }
    return replace(scenario_file, scenario=scenario_file.scenario.model_copy(update=overrides))
