"""Planning and validation of the substudies of a scenario's designs: sweep, search and sensitivity analysis.

A substudy is a study of the main scenario with some keys overridden. A sweep runs one substudy per combination of
values. A search compares alternative settings (trials) of one arm. A sensitivity analysis varies the assumptions about
how shoppers respond.
"""

from copy import deepcopy
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from footfall.core.errors import format_suggestion
from footfall.models.response_parameters import APPEAL_COMPONENTS
from footfall.simulation.config.designs import KeyOverrides, expand_grid
from footfall.simulation.results.metric_registry import get_metric_specs
from footfall.studies.substudy import Substudy, derive_substudy, format_overrides

# These overrides disable event files and counterfactual runs, which the search and the sensitivity analysis do not use.
_METRICS_ONLY_OVERRIDES = {"output.events": "none", "output.shock_effects": False}
# The offset is large so that the confirmation's seed differs from any seed that a user would choose.
_CONFIRMATION_SEED_OFFSET = 0x3C6EF372FE94F82A
# The default minimum number of replicates in a substudy that must yield a confidence interval.
_MIN_REPLICATES = 3


class DesignPlan(NamedTuple):
    """The substudies that can be planned before any simulation.

    Two kinds of substudy depend on results and are planned later; see `plan_confirmation` and `plan_one_at_a_time_run`.
    """

    sweep: list[Substudy]  # One substudy per sweep point.
    search: Substudy | None
    trials: dict[str, KeyOverrides]  # A mapping from each search trial's arm name to its settings.
    # A mapping from the group of sampled assumptions ("ranges" or "weights") to the substudy that samples that group.
    sensitivity_draws: dict[str, Substudy]

    @property
    def substudies(self) -> list[Substudy]:
        return [*self.sweep, *([self.search] if self.search else []), *self.sensitivity_draws.values()]


def plan_designs(main_study: Substudy) -> DesignPlan:
    """Validate the verdict settings and the designs of `main_study`, and plan the designs' substudies."""
    _check_verdict(main_study)
    points = expand_grid(main_study.plan.scenario.sweep or [])
    sweep = [
        derive_substudy(main_study, "sweep", f"the sweep's point {format_overrides(overrides)}", overrides)
        for overrides in points
    ]
    return DesignPlan(sweep, *_plan_search(main_study), _plan_sensitivity_draws(main_study))


def _check_verdict(main_study: Substudy) -> None:
    """Raise `InputError` if the verdict settings name an unknown arm or metric, or a date outside the run."""
    scenario = main_study.plan.scenario
    make_error = main_study.scenario_file.make_error
    verdict_config = scenario.verdict
    arms = list(main_study.plan.requirements)
    start_date = main_study.plan.start_date
    arms_by_key = {
        "against": [verdict_config.against] if verdict_config.against else [],
        "arms": verdict_config.arms or [],
    }
    for key, requested_arms in arms_by_key.items():
        for arm in requested_arms:
            if arm not in arms:
                raise make_error(
                    ("verdict", key), f"the scenario has no arm '{arm}'. {format_suggestion(arm, arms)}"
                )
    # The metrics of custom measures are unknown until the study has run. If the scenario has custom measures,
    # `run_designs` therefore checks the metric names instead.
    for metric in verdict_config.metric_names:
        if metric not in get_metric_specs() and not scenario.measures:
            raise make_error(
                ("verdict", "metrics"),
                f"there is no metric '{metric}'. {format_suggestion(metric, get_metric_specs())}",
            )
    last_date = start_date + timedelta(days=scenario.days - 1)
    for key, day in {"from": verdict_config.first, "to": verdict_config.last}.items():
        if day and not start_date <= day <= last_date:
            raise make_error(
                ("verdict", key),
                f"{day} is outside the run. Specify a date from {start_date} to {last_date}.",
            )


def _plan_search(main_study: Substudy) -> tuple[Substudy | None, dict[str, KeyOverrides]]:
    """Return the search's substudy, and a mapping from each trial's arm name to its settings.

    All trials are arms of one substudy, so they share the warm-up of each replicate. If the scenario has no search, the
    result is `(None, {})`.
    """
    if not (search_config := main_study.plan.scenario.search):
        return None, {}
    if search_config.arm not in main_study.plan.requirements:
        suggestion = format_suggestion(search_config.arm, main_study.plan.requirements)
        raise main_study.scenario_file.make_error(
            ("search", "arm"), f"the scenario has no arm '{search_config.arm}'. {suggestion}"
        )
    if any(arm.name == search_config.arm and arm.experiment for arm in main_study.plan.scenario.recommenders):
        raise main_study.scenario_file.make_error(
            ("search", "arm"),
            "a switch or a split has no settings. Specify an arm with a single recommender.",
        )
    combinations = expand_grid(search_config.settings)
    # The trials are a prefix of one fixed permutation, so increasing `tries` keeps the earlier trials.
    permutation = np.random.default_rng(main_study.plan.scenario.seed).permutation(len(combinations))
    trials = {
        f"{search_config.arm[:48]}-try-{index}": combinations[index]
        for index in sorted(permutation[: search_config.tries])
    }
    overrides = _build_trial_overrides(main_study, trials) | {
        "replicates": search_config.replicates or main_study.plan.scenario.replicates
    }
    return derive_substudy(main_study, "search", "the search", overrides), trials


def plan_confirmation(main_study: Substudy, trial_arm: str, settings: KeyOverrides) -> Substudy:
    """Plan a comparison of the trial `trial_arm` with the original arm under a new seed, to avoid selection bias."""
    scenario = main_study.plan.scenario
    assert scenario.search
    replication_overrides = {
        "seed": (scenario.seed + _CONFIRMATION_SEED_OFFSET) % 2**63,
        "replicates": scenario.search.confirm or max(scenario.replicates, _MIN_REPLICATES),
    }
    overrides = _build_trial_overrides(main_study, {trial_arm: settings}) | replication_overrides
    return derive_substudy(main_study, "search", "the search's confirmation", overrides)


def _build_trial_overrides(main_study: Substudy, trials: dict[str, KeyOverrides]) -> KeyOverrides:
    """Return overrides that set the arms to the searched arm, the scenario's `baseline` and one arm per trial."""
    scenario = main_study.plan.scenario
    assert scenario.search
    # Use `retrain` as the user wrote it, so that a trial that changes `kind` gets the default of the new kind.
    arm_by_name = {
        resolved_arm.name: resolved_arm.model_dump(by_alias=True) | {"retrain": original_arm.retrain}
        for resolved_arm, original_arm in zip(
            scenario.recommenders, main_study.scenario_file.scenario.recommenders, strict=True
        )
    }
    retained_arms = [
        arm for name, arm in arm_by_name.items() if name in (scenario.search.arm, scenario.baseline)
    ]
    overrides: KeyOverrides = {
        "recommenders": retained_arms
        + [deepcopy(arm_by_name[scenario.search.arm]) | {"name": name} for name in trials]
    }
    for arm_index, settings in enumerate(trials.values(), len(retained_arms)):
        overrides |= {f"recommenders.{arm_index}.{key}": value for key, value in settings.items()}
    return overrides | _METRICS_ONLY_OVERRIDES


def _plan_sensitivity_draws(main_study: Substudy) -> dict[str, Substudy]:
    """Plan the substudies in which each replicate samples its assumptions.

    The substudy "ranges" samples from the scenario's ranges. The optional substudy "weights" samples each appeal weight
    from [0, 1], and keeps the other assumptions at their central values.
    """
    scenario = main_study.plan.scenario
    if not (sensitivity_config := scenario.sensitivity):
        return {}
    if len(scenario.recommenders) < 2:
        raise main_study.scenario_file.make_error(
            ("sensitivity",),
            f"a sensitivity analysis requires at least 2 recommenders, got {len(scenario.recommenders)}.",
        )
    overrides_by_group: dict[str, KeyOverrides] = {"ranges": {}}
    if sensitivity_config.weights:
        # "own" is the weight of the custom appeal component, which exists only with `response_part`.
        weight_ranges = {
            component: [0, 1]
            for component in APPEAL_COMPONENTS
            if component != "own" or scenario.response_part
        }
        overrides_by_group["weights"] = {"response": _get_central_assumptions(main_study) | weight_ranges}
    sampling_overrides = {
        "assumptions": "sampled",
        "replicates": sensitivity_config.draws,
    } | _METRICS_ONLY_OVERRIDES
    return {
        group: derive_substudy(
            main_study, "sensitivity", f"the draws of {group}", overrides | sampling_overrides
        )
        for group, overrides in overrides_by_group.items()
    }


def plan_one_at_a_time_run(main_study: Substudy, assumption: str | None, value: float | None) -> Substudy:
    """Plan a substudy in which `assumption` is set to `value` and all other assumptions have their central values.

    If `assumption` is None, every assumption has its central value.
    """
    response = _get_central_assumptions(main_study) | (
        {assumption: value} if assumption and value is not None else {}
    )
    if assumption and not any(response[component] for component in APPEAL_COMPONENTS):
        # `assumption` was the only non-zero appeal weight. Weights are normalised, so any positive value is equivalent.
        response[assumption] = 1.0
    overrides = {
        "response": response,
        "assumptions": "fixed",
        "replicates": max(main_study.plan.scenario.replicates, _MIN_REPLICATES),
    }
    label = f"the one-at-a-time run of {assumption or 'the central assumptions'}"
    return derive_substudy(main_study, "sensitivity", label, overrides | _METRICS_ONLY_OVERRIDES)


def _get_central_assumptions(main_study: Substudy) -> dict[str, float]:
    """Return the value that each assumption has under `assumptions: fixed`."""
    from footfall.simulation.planning.assumption_sampling import sample_assumptions

    return sample_assumptions(main_study.plan.scenario.model_copy(update={"assumptions": "fixed"}), 0)
