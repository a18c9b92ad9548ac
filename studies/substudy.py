"""`Substudy`, a study of the main scenario with some keys overridden, and the saved form of the main scenario."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from footfall.core.errors import InputError
from footfall.simulation.config.designs import DESIGN_KEYS, KeyOverrides, ParameterGrid, expand_grid
from footfall.simulation.config.loader import ScenarioFile
from footfall.simulation.config.overrides import expand_shorthand
from footfall.simulation.config.yaml_document import KeyPath
from footfall.simulation.planning.plan import Plan
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.plugins.dependency_scan import map_strings, resolve_file_reference
from footfall.simulation.plugins.file_snapshot import check_files_unchanged, make_file_changed_error
from footfall.simulation.results.file_names import SUBSTUDIES_DIRECTORY
from footfall.simulation.worlds.source import WorldSource

# An error in a design's overrides is reported at the scenario key that has the design's name, such as `sweep`. This
# mapping overrides that default: it maps a design's name to the key path at which its errors are reported.
_DESIGN_KEY_PATHS = {"search": ("search", "settings")}


class Substudy(NamedTuple):
    """One of the studies that a scenario requires. The default field values describe the main study."""

    scenario_file: ScenarioFile
    plan: Plan
    world_source: WorldSource
    label: str = ""  # The name of the substudy in messages.
    overrides: KeyOverrides = {}  # noqa: RUF012
    relative_directory: Path = Path()  # The output directory, relative to the main study's directory.

    @contextmanager
    def add_error_context(self) -> Iterator[None]:
        """Append `label`, unless it is empty, to the message of an `InputError` raised in the `with` block."""
        with _add_error_context(self.label):
            yield


@contextmanager
def _add_error_context(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not label:
            raise
        raise InputError(f"{error} (In {label}.)") from error


def format_overrides(overrides: KeyOverrides) -> str:
    """Return a label such as `days = 14, response.take = 0.2`."""

    def format_value(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

    return (
        ", ".join(f"{key} = {format_value(value)}" for key, value in overrides.items()) or "nothing changed"
    )


def derive_substudy(main_study: Substudy, design: str, label: str, overrides: KeyOverrides) -> Substudy:
    """Apply `overrides` to the main scenario, and validate and plan the result like any other scenario.

    `design` is "sweep", "search" or "sensitivity". The name of the substudy's directory contains the fingerprint (hash)
    of its plan. After a design is edited, the runs of unchanged substudies are therefore reused. A substudy that equals
    `main_study` uses the main study's directory.
    """
    with _add_error_context(label):
        scenario_file = main_study.scenario_file.apply_overrides(
            overrides, *_DESIGN_KEY_PATHS.get(design, (design,))
        )
        plan, world_source = make_plan(scenario_file)
    # Some substudies are planned only after others have run, so the plug-in files may have changed in between.
    check_files_unchanged(main_study.plan.file_snapshots)
    for path, source_code in main_study.plan.plugin_sources.items():
        if plan.plugin_sources.get(path, source_code) != source_code:
            raise make_file_changed_error(path)
    directory_name = f"{design}-{plan.fingerprint[:12]}"
    if design == "sweep" and "replicates" in overrides:
        # The fingerprint does not include the number of replicates.
        directory_name += f"-{plan.scenario.replicates}"
    equals_main_study = (
        plan.fingerprint == main_study.plan.fingerprint
        and plan.scenario.replicates == main_study.plan.scenario.replicates
    )
    relative_directory = Path() if equals_main_study else Path(SUBSTUDIES_DIRECTORY, directory_name)
    return Substudy(scenario_file, plan, world_source, label, overrides, relative_directory)


def build_saved_scenario(main_study: Substudy, sweep: list[Substudy]) -> dict[str, Any]:
    """Return the contents of the main study's `scenario.yaml`, with absolute paths and explicit defaults.

    A default value is omitted if it resolves to a different value at any point of `sweep`. Saving such a value would
    apply it to all points, so the file would no longer reproduce the sweep.
    """
    sweep_points = [
        (substudy.overrides, substudy.plan.scenario.model_dump(by_alias=True)) for substudy in sweep
    ]
    saved_scenario = _omit_varying_defaults(
        main_study.plan.scenario.model_dump(by_alias=True),
        main_study.scenario_file.raw_data,
        sweep_points,
        (),
    )
    if sweep:
        saved_scenario["sweep"] = _resolve_grid_paths(
            main_study.plan.scenario.sweep, main_study.scenario_file.get_base_directory("sweep")
        )
    if search_config := main_study.plan.scenario.search:
        saved_scenario["search"]["settings"] = _resolve_grid_paths(
            search_config.settings, main_study.scenario_file.get_base_directory("search", "settings")
        )
        if any("kind" in settings for settings in expand_grid(search_config.settings)):
            # The default of `retrain` depends on `kind`, so save the value that the user wrote.
            for saved_arm, original_arm in zip(
                saved_scenario["recommenders"], main_study.scenario_file.scenario.recommenders, strict=True
            ):
                saved_arm["retrain"] = original_arm.retrain
    return saved_scenario


def _omit_varying_defaults(
    resolved_node: Any, raw_node: Any, sweep_points: list[tuple[KeyOverrides, Any]], path: KeyPath
) -> Any:
    """Return `resolved_node` without the keys that the user left unset and whose default differs at a sweep point.

    The function recurses through the scenario. `resolved_node` is the value at `path` in the main scenario after
    defaults are applied, and `raw_node` is the value that the user wrote at `path`. `sweep_points` contains one pair
    per sweep point: the point's overrides, and the point's resolved value at `path`.
    """
    if not sweep_points or not isinstance(resolved_node, dict | list) or set(path[:1]) & set(DESIGN_KEYS):
        return resolved_node
    raw_node = expand_shorthand(raw_node, path) if path else raw_node
    retained_children = {}
    for key, child in _to_mapping(resolved_node).items():
        child_path = (*path, key)
        raw_child = _to_mapping(raw_node).get(key)
        dotted_key = ".".join(map(str, child_path))
        # Ignore the points that override this key, because the default does not apply to them.
        point_children = [
            (overrides, _to_mapping(point_node).get(key))
            for overrides, point_node in sweep_points
            if dotted_key not in overrides
        ]
        is_container = isinstance(child, dict | list) and all(
            type(point_child) is type(child) for _, point_child in point_children
        )
        is_varying_default = (
            raw_child is None
            and not is_container
            and any(point_child != child for _, point_child in point_children)
        )
        # Omitting a list element would change the indices of the following elements.
        if not is_varying_default or isinstance(resolved_node, list):
            retained_children[key] = _omit_varying_defaults(child, raw_child, point_children, child_path)
    return retained_children if isinstance(resolved_node, dict) else list(retained_children.values())


def _to_mapping(node: Any) -> dict[Any, Any]:
    """Return a mapping from dict key or list index to the child of `node`. The mapping is empty for a scalar."""
    return node if isinstance(node, dict) else dict(enumerate(node)) if isinstance(node, list) else {}


def _resolve_grid_paths(grid: ParameterGrid, base_directory: Path) -> ParameterGrid:
    """Return `grid` with every file reference made absolute. Paths are resolved against `base_directory`."""

    def resolve_string(text: str) -> str:
        file_name, _, class_name = text.rpartition(":")
        if file_name.endswith(".py") and (plugin_path := resolve_file_reference(file_name, base_directory)):
            return f"{plugin_path}:{class_name}"
        return str(resolve_file_reference(text, base_directory) or text)

    def resolve_value(key: str, value: Any) -> Any:
        return (
            WorldSource(value, base_directory).name if key == "world" else map_strings(value, resolve_string)
        )

    if isinstance(grid, list):
        return [{key: resolve_value(key, value) for key, value in point.items()} for point in grid]
    return {key: [resolve_value(key, value) for value in values] for key, values in grid.items()}
