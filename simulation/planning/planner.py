"""Construction of a `Plan`: validation against the log summary and the plug-ins, and resolution of defaults.

Planning precedes all expensive work. The checks that require the loaded world are in `world_checks.py`.
"""

import math
import os
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from footfall.core.errors import InputError, format_suggestion
from footfall.datasets.logs.summary import LogSummary
from footfall.models.recommenders import RECOMMENDERS
from footfall.simulation.config.loader import ScenarioFile, locate_errors
from footfall.simulation.config.scenario import Arm, PluginConfig, WarmupConfig
from footfall.simulation.planning.fingerprint import compute_study_fingerprint, snapshot_referenced_files
from footfall.simulation.planning.plan import (
    Plan,
    RecommenderRequirements,
    ResolvedArm,
    compute_catalogue_growth,
)
from footfall.simulation.plugins.dependency_scan import map_strings, resolve_file_reference
from footfall.simulation.plugins.loader import (
    check_parameter_name,
    create_instance,
    load_class,
    resolve_kind,
    wrap_recommender,
)
from footfall.simulation.shocks.appeal_weights import resolve_response
from footfall.simulation.shocks.presets import load_preset
from footfall.simulation.shocks.resolution import resolve_shocks
from footfall.simulation.worlds.source import FITTED_WORLDS, WorldSource

MAX_NEW_ITEMS = 1_000_000


def make_plan(scenario_file: ScenarioFile) -> tuple[Plan, WorldSource]:
    """Validate the scenario, and return its plan and the source of its world.

    The fast checks run first, so that simple errors are reported before slow imports and before the log is read.
    """
    scenario = scenario_file.scenario
    with locate_errors(scenario_file, "world"):
        world_source = WorldSource(
            scenario.world, scenario_file.get_base_directory("world"), scenario.timing or "default"
        )
    if scenario.timing and world_source.name not in FITTED_WORLDS:
        hint = f"Remove this key, and fit the log with --timing {scenario.timing}."
        raise scenario_file.make_error(("timing",), f"applies only to a world with a bundled log. {hint}")
    arms = [
        arm if arm.experiment else _resolve_paths(scenario_file, arm, "recommenders", i)
        for i, arm in enumerate(scenario.recommenders)
    ]
    measures = [
        _resolve_paths(scenario_file, measure, "measures", i) for i, measure in enumerate(scenario.measures)
    ]
    custom_component = scenario.response_part and _resolve_paths(
        scenario_file, scenario.response_part, "response_part"
    )
    network = scenario.network
    if network and network.edges:
        base_directory = scenario_file.get_base_directory("network", "edges")
        edges_path = base_directory / os.path.expanduser(network.edges)  # noqa: PTH111
        if not os.path.isfile(edges_path):  # noqa: PTH113
            raise scenario_file.make_error(
                ("network", "edges"), f"there is no file {edges_path}. Check the path."
            )
        network = network.model_copy(update={"edges": str(edges_path.resolve())})
    arm_names = [arm.name for arm in arms]
    if scenario.baseline not in (*arm_names, *RECOMMENDERS):
        suggestion = format_suggestion(scenario.baseline, dict.fromkeys([*arm_names, *RECOMMENDERS]))
        raise scenario_file.make_error(
            ("baseline",), f"no arm or built-in recommender has this name. {suggestion}"
        )

    with locate_errors(scenario_file, "world"):
        log_summary = world_source.log_summary
    start_date = scenario.start or log_summary.next_day
    shopper_count = scenario.population.size or log_summary.counts["users"]
    if log_summary.counts["items"] * compute_catalogue_growth(scenario) > MAX_NEW_ITEMS:
        problem = f"would add more than the limit of {MAX_NEW_ITEMS:,} items. Reduce growth_per_year or days."
        raise scenario_file.make_error(("catalogue", "growth_per_year"), problem)
    history_days = warmup_days = scenario.warmup.days
    if scenario.population.source == "observed":
        warmup_days = _compute_observed_warmup_days(scenario_file, log_summary, start_date, shopper_count)
        history_days = log_summary.day_count + warmup_days
    shocks, shock_series = resolve_shocks(scenario_file, log_summary, start_date)

    _check_switch_dates(scenario_file, start_date)
    response = resolve_response(scenario_file, start_date)

    plugin_sources: dict[str, bytes] = {}
    requirements = _validate_arms(scenario_file, plugin_sources, arms, history_days)
    arms = [
        arm
        if arm.experiment
        else arm.model_copy(update={"retrain": _format_period(requirements[arm.name].retrain_hours)})
        for arm in arms
    ]
    component_names = {name for arm in arms if arm.experiment for name in arm.experiment.arm_names}
    component_arms = {
        arm.name: ResolvedArm(arm, requirements[arm.name]) for arm in arms if arm.name in component_names
    }
    baseline = {arm.name: arm for arm in arms}.get(scenario.baseline) or Arm(
        name=scenario.baseline, kind=scenario.baseline
    )
    resolved_baseline = None
    if not baseline.shows_no_slates:
        resolved_baseline = ResolvedArm(
            baseline,
            requirements.get(baseline.name)
            or _validate_arm(scenario_file, plugin_sources, baseline, 0, history_days),
        )
        min_warmup_days = 2 * resolved_baseline.requirements.min_history_days
        if min_warmup_days > warmup_days and scenario.population.source != "observed":
            problem = (
                "serves the second half of the warm-up, so the first half must provide its required history."
            )
            raise scenario_file.make_error(
                ("baseline",), f"{problem} Set warmup.days to {min_warmup_days} or more."
            )
    shopper_kind = _validate_other_plugins(scenario_file, plugin_sources, measures, custom_component)
    resolved_scenario = scenario.model_copy(
        update={
            "world": world_source.name,
            "start": start_date,
            "population": scenario.population.model_copy(
                update={"size": shopper_count, "shopper": shopper_kind}
            ),
            "recommenders": arms,
            "warmup": WarmupConfig(days=warmup_days),
            "shocks": shocks,
            "measures": measures,
            "response": response,
            "response_part": custom_component,
            "network": network,
        }
    )
    fingerprint = compute_study_fingerprint(resolved_scenario, world_source.files, plugin_sources)
    file_snapshots = snapshot_referenced_files(resolved_scenario, plugin_sources)
    plan = Plan(
        scenario=resolved_scenario,
        start_date=start_date,
        shopper_count=shopper_count,
        shock_series=shock_series,
        requirements=requirements,
        plugin_sources=plugin_sources,
        fingerprint=fingerprint,
        baseline_arm=resolved_baseline,
        file_snapshots=file_snapshots,
        component_arms=component_arms,
    )
    return _attach_network(scenario_file, plan), world_source


def extend_plan(scenario_file: ScenarioFile, plan: Plan, log_summary: LogSummary, extra_days: int) -> Plan:
    """Return `plan` with `extra_days` more days, and with its shocks resolved again for the longer run.

    A shock can be invalid in the extra days, for example if its holiday calendar does not cover them. This is not an
    error in the scenario, so `extra_days` is halved repeatedly until all shocks are valid.
    """
    shocks = []
    for shock in plan.scenario.shocks:
        # A preset's default date depends on the run's length, so compute it from the length before the extension.
        if shock.preset and not shock.date:
            default_date = load_preset(shock.preset).get_default_date(plan.start_date, plan.scenario.days)
            shocks.append(shock.model_copy(update={"date": default_date}))
        else:
            shocks.append(shock)
    scenario = plan.scenario.model_copy(update={"days": plan.scenario.days + extra_days, "shocks": shocks})
    try:
        _, shock_series = resolve_shocks(
            replace(scenario_file, scenario=scenario), log_summary, plan.start_date
        )
    except InputError:
        return extend_plan(scenario_file, plan, log_summary, extra_days // 2) if extra_days > 1 else plan
    return replace(plan, scenario=scenario, shock_series=shock_series)


def _resolve_paths[Entry: (Arm, PluginConfig)](
    scenario_file: ScenarioFile, entry: Entry, *path: str | int
) -> Entry:
    """Return a copy of `entry` with absolute file paths in `kind` and `params`.

    `path` is the key path of `entry` in the scenario.
    """
    with locate_errors(scenario_file, *path, "kind"):
        kind = resolve_kind(entry.kind, scenario_file.get_base_directory(*path, "kind"))
    params = {
        key: map_strings(
            value, partial(_to_absolute_path, scenario_file.get_base_directory(*path, "params", key))
        )
        for key, value in entry.params.items()
    }
    return entry.model_copy(update={"kind": kind, "params": params})


def _to_absolute_path(base_directory: Path, text: str) -> str:
    """Return the absolute path if `text` names an existing file, else `text` unchanged."""
    return str(resolve_file_reference(text, base_directory) or text)


def _compute_observed_warmup_days(
    scenario_file: ScenarioFile, log_summary: LogSummary, start_date: date, shopper_count: int
) -> int:
    """Validate a scenario with `population.source: observed`, and return the length of its warm-up in days.

    Observed customers are the customers of the world's log. Their simulation starts where the log ends, so the warm-up
    lasts from the end of the log to `start_date`.
    """
    population = scenario_file.scenario.population
    if not log_summary.has_customers:
        raise scenario_file.make_error(
            ("population", "source"),
            "this world contains no observed customers. Fit it with --keep-customers.",
        )
    if shopper_count != log_summary.counts["users"]:
        raise scenario_file.make_error(
            ("population", "size"), f"the log has {log_summary.counts['users']:,} customers. Remove this key."
        )
    if population.segment_mixture:
        hint = "To group results by an attribute, specify its name, like segments: age."
        raise scenario_file.make_error(
            ("population", "segments"), f"observed customers cannot be resampled into segments. {hint}"
        )
    for key in population.overrides:
        raise scenario_file.make_error(
            ("population", key), "cannot be overridden for observed customers. Remove this key."
        )
    if not 0 <= (gap_days := (start_date - log_summary.next_day).days) <= 3_650:
        hint = f"Start on {log_summary.next_day}, or up to ten years later."
        raise scenario_file.make_error(
            ("start",), f"observed customers resume at the end of their log. {hint}"
        )
    return gap_days


def _attach_network(scenario_file: ScenarioFile, plan: Plan) -> Plan:
    """Validate the size of the social network, and return `plan` with the edge list if the scenario has one.

    The edge list is read only here, so that editing its file does not affect a running study.
    """
    if not (network := plan.scenario.network):
        return plan
    from footfall.simulation.planning.edge_list import MAX_EDGES, EdgeList

    if network.edges:
        with locate_errors(scenario_file, "network", "edges"):
            edge_list = EdgeList.from_file(Path(network.edges))
            plan = replace(plan, edge_list=edge_list)
        if len(edge_list.ids) > plan.shopper_count and plan.scenario.population.source != "observed":
            problem = f"has {len(edge_list.ids):,} nodes, but there are only {plan.shopper_count:,} shoppers."
            raise scenario_file.make_error(
                ("network", "edges"), f"{problem} Increase population.size, or shorten the edge list."
            )
    if plan.max_link_count > MAX_EDGES:
        hint = "Shorten the edge list." if network.edges else "Reduce neighbours or population.size."
        raise scenario_file.make_error(
            ("network",), f"has {plan.max_link_count:,} edges; the limit is {MAX_EDGES:,}. {hint}"
        )
    return plan


def _validate_plugin[Entry: (Arm, PluginConfig)](
    scenario_file: ScenarioFile,
    plugin_sources: dict[str, bytes],
    entry: Entry,
    base_class: type,
    *path: str | int,
) -> Any:
    """Load the class of `entry`, check its `params` and return an instance.

    `path` is the key path of `entry` in the scenario, and is used in error messages.
    """
    with locate_errors(scenario_file, *path, "kind"):
        cls = load_class(entry.kind, base_class, plugin_sources)
    for key in entry.params:
        with locate_errors(scenario_file, *path, "params", key):
            check_parameter_name(cls, key)
    with locate_errors(scenario_file, *path, "params"):
        return create_instance(cls, entry.params)


def _check_switch_dates(scenario_file: ScenarioFile, start_date: date) -> None:
    last_date = start_date + timedelta(scenario_file.scenario.days - 1)
    for i, arm in enumerate(scenario_file.scenario.recommenders):
        if arm.switch and not start_date <= arm.switch.date <= last_date:
            problem = f"{arm.switch.date} is outside the run. Choose a day from {start_date} to {last_date}."
            raise scenario_file.make_error(("recommenders", i, "switch", "date"), problem)


def _validate_arms(
    scenario_file: ScenarioFile, plugin_sources: dict[str, bytes], arms: list[Arm], history_days: int
) -> dict[str, RecommenderRequirements]:
    """Validate `arms`, and return a mapping from arm name to requirements.

    An experiment (a switch or an A/B split) has the merged requirements of its two component arms.
    """
    requirements = {
        arm.name: _validate_arm(scenario_file, plugin_sources, arm, i, history_days)
        for i, arm in enumerate(arms)
        if not arm.experiment
    }
    return {
        arm.name: RecommenderRequirements.merge(*map(requirements.__getitem__, arm.experiment.arm_names))
        if arm.experiment
        else requirements[arm.name]
        for arm in arms
    }


def _validate_arm(
    scenario_file: ScenarioFile, plugin_sources: dict[str, bytes], arm: Arm, arm_index: int, history_days: int
) -> RecommenderRequirements:
    """Instantiate the recommender of `arm`, and return its requirements.

    Raise `InputError` if the recommender requires more than `history_days` days of event history.
    """
    from footfall.models.recommenders.base import Recommender

    recommender = _validate_plugin(scenario_file, plugin_sources, arm, Recommender, "recommenders", arm_index)
    with locate_errors(scenario_file, "recommenders", arm_index):
        requirements = RecommenderRequirements.from_recommender(
            wrap_recommender(recommender, arm, plugin_sources), arm.retrain
        )
    if (required_days := requirements.min_history_days) > history_days:
        detail = f"the warm-up has {history_days}. Set warmup.days to {required_days} or more"
        if scenario_file.scenario.population.source == "observed":
            detail = f"the log and the warm-up provide {history_days}. Start {required_days - history_days} days later"
        raise scenario_file.make_error(
            ("recommenders", arm_index), f"'{arm.name}' needs {required_days} days of history, but {detail}."
        )
    return requirements


def _validate_other_plugins(
    scenario_file: ScenarioFile,
    plugin_sources: dict[str, bytes],
    measures: list[PluginConfig],
    custom_component: PluginConfig | None,
) -> str | None:
    """Validate the custom measures, appeal component and shopper class. Return the resolved shopper kind, if any."""
    from footfall.simulation.plugins.measure import Measure

    for i, measure in enumerate(measures):
        _validate_plugin(scenario_file, plugin_sources, measure, Measure, "measures", i)
    if custom_component:
        from footfall.agents.response.custom_component import ResponsePart

        _validate_plugin(scenario_file, plugin_sources, custom_component, ResponsePart, "response_part")
    if scenario_file.scenario.population.shopper is None:
        return None
    from footfall.agents.shopper import Shopper

    with locate_errors(scenario_file, "population", "shopper"):
        kind = resolve_kind(
            scenario_file.scenario.population.shopper,
            scenario_file.get_base_directory("population", "shopper"),
        )
        load_class(kind, Shopper, plugin_sources)
    return kind


def _format_period(hours: float) -> str:
    """Format `hours` as a period that `parse_period_hours` accepts, such as "6h", "7d" or "never"."""
    return "never" if hours == math.inf else f"{hours:.0f}h" if hours % 24 else f"{hours / 24:.0f}d"
