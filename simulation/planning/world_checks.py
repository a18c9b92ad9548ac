"""The scenario checks that require the loaded world, and the preparation of the world for a plan."""

import numpy as np
import pandas as pd

from footfall.core.errors import InputError, format_suggestion
from footfall.models.population.profiles import ShopperProfiles
from footfall.models.world.world import World
from footfall.simulation.config.loader import ScenarioFile, locate_errors
from footfall.simulation.config.scenario import MAX_SEGMENTS, PopulationConfig, SegmentConfig
from footfall.simulation.planning.plan import Plan
from footfall.simulation.planning.segmentation import (
    Segmentation,
    get_column_aliases,
    interleave_segments,
    is_segmentable,
)
from footfall.simulation.shocks.appeal_weights import check_weight_sums
from footfall.simulation.shocks.schedule import get_target_slot_mask

_SEGMENTS_KEY_PATH = ("population", "segments")
# The number of profiles that are sampled to inspect the shoppers' attributes.
_SEGMENT_SAMPLE_ROW_COUNT = 2_000


def prepare_world(scenario_file: ScenarioFile, plan: Plan, world: World) -> World:
    """Validate `plan` against `world`, and return `world` with the items that catalogue growth and shocks add."""
    from footfall.simulation.planning.catalogue_growth import add_launched_items, add_synthetic_items

    check_segments(scenario_file, plan, world)
    if plan.edge_list and world.customers and plan.scenario.population.source == "observed":
        with locate_errors(scenario_file, "network", "edges"):
            plan.edge_list.match_customers(world.customers.profiles.index)
    world = add_launched_items(add_synthetic_items(world, plan), plan)
    check_shock_targets(scenario_file, plan, world)
    return world


def check_shock_targets(scenario_file: ScenarioFile, plan: Plan, world: World) -> None:
    """Raise `InputError` if a shock lists an unknown item, or lists items only outside the shock's categories."""
    for series in plan.shock_series:
        if series.shock.items:
            with locate_errors(scenario_file, "shocks", series.shock_index, "items"):
                get_target_slot_mask(world, series.shock, [])


def check_segments(scenario_file: ScenarioFile, plan: Plan, world: World) -> None:
    """Validate `population.segments`, and the segment names in `weights` and `shocks`, against `world`."""
    config = plan.scenario.population
    if isinstance(config.segments, str):
        _check_segment_column(scenario_file, config, world, config.segments.removeprefix("user:"))
    if plan.scenario.weights or any(shock.segments for shock in plan.scenario.shocks):
        _check_segment_references(scenario_file, plan, world)
    if not config.segment_mixture:
        return
    shopper_counts = np.bincount(
        interleave_segments(config.segment_mixture, plan.shopper_count), minlength=len(config.segment_mixture)
    )
    for i, segment in enumerate(config.segment_mixture):
        if not shopper_counts[i]:
            problem = f"assigns none of the {plan.shopper_count:,} shoppers to this segment."
            raise scenario_file.make_error(
                (*_SEGMENTS_KEY_PATH, i, "weight"), f"{problem} Increase weight or population.size."
            )
        _check_segment_conditions(scenario_file, world, segment, *_SEGMENTS_KEY_PATH, i, "given")


def _check_segment_conditions(
    scenario_file: ScenarioFile, world: World, segment: SegmentConfig, *path: str | int
) -> None:
    """Check that the conditions in `segment.given` are valid and jointly satisfiable.

    `path` is the key path of `segment.given` in the scenario, and is used in error messages.
    """
    column_by_alias = get_column_aliases(world)
    conditions = {}
    for alias, condition in segment.given.items():
        with locate_errors(scenario_file, *path, alias):
            if alias not in column_by_alias:
                valid_names = sorted(
                    (name for name in column_by_alias if not name.startswith("user:")),
                    key=lambda name: ":" in name,
                )
                raise InputError(
                    f"this world's profiles have no column '{alias}'. {format_suggestion(alias, valid_names)}"
                )
            if column_by_alias[alias] in conditions:
                raise InputError(f"'{column_by_alias[alias]}' has two conditions. Remove one of them.")
            world.population.parse_conditions({column_by_alias[alias]: condition})
        conditions[column_by_alias[alias]] = condition
    if conditions:
        # Only sampling reveals whether the conditions are jointly satisfiable.
        with locate_errors(scenario_file, *path):
            world.population.sample(1, 0, conditions)


def _check_segment_references(scenario_file: ScenarioFile, plan: Plan, world: World) -> None:
    """Check that the scenario's `weights` and `shocks` refer only to existing segments.

    Also check that each segment has at least one appeal component with a non-zero weight.
    """
    config = plan.scenario.population
    segment_names = Segmentation.from_attributes(
        config, _sample_attributes(config, world, 10 * _SEGMENT_SAMPLE_ROW_COUNT), np.arange(0)
    ).names
    for key in ("weights", "shocks"):
        for i, entry in enumerate(getattr(plan.scenario, key)):
            for j, name in enumerate(entry.segments or []):
                if name not in segment_names:
                    hint = (
                        format_suggestion(name, segment_names)
                        if segment_names
                        else "Define segments under population.segments."
                    )
                    raise scenario_file.make_error(
                        (key, i, "segments", j), f"there is no segment '{name}'. {hint}"
                    )
    check_weight_sums(scenario_file, plan.scenario.response, segment_names)


def _sample_attributes(config: PopulationConfig, world: World, row_count: int) -> pd.DataFrame:
    """Return a table of shopper attributes.

    If `config.source` is "observed", the table has one row per customer of the log. Otherwise, it has `row_count` rows
    that are sampled from the population model.
    """
    customers = world.customers if config.source == "observed" else None
    return ShopperProfiles.from_frame(
        customers.profiles if customers else world.population.sample(row_count, 0)
    ).attributes


def _check_segment_column(
    scenario_file: ScenarioFile, config: PopulationConfig, world: World, attribute_name: str
) -> None:
    """Check that the world's shoppers have an attribute `attribute_name` whose values can define segments."""
    attributes = _sample_attributes(config, world, _SEGMENT_SAMPLE_ROW_COUNT)
    valid_names = [column for column in attributes if is_segmentable(attributes[column])]
    if attribute_name not in valid_names:
        problem = f"this world's shoppers have no attribute '{attribute_name}'"
        if attribute_name in attributes:
            problem = f"'{attribute_name}' must be a categorical attribute with at most {MAX_SEGMENTS} values"
        hint = (
            format_suggestion(attribute_name, valid_names)
            if valid_names
            else "List segments with conditions, or remove this key."
        )
        raise scenario_file.make_error(_SEGMENTS_KEY_PATH, f"{problem}. {hint}")
