"""The study fingerprint, which is a hash of the inputs that determine the results of a run.

Comparing fingerprints prevents a study from resuming with runs that were computed from different inputs.

The number of replicates and the `DESIGN_KEYS` sections are excluded, because they do not change existing runs.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from footfall.core.model_cache import get_default_device_name
from footfall.core.source_hash import hash_packages
from footfall.core.versions import OPTIONAL_LIBRARIES, get_release_versions
from footfall.simulation.config.designs import DESIGN_KEYS
from footfall.simulation.config.scenario import Scenario
from footfall.simulation.plugins.dependency_scan import (
    find_plugin_dependencies,
    map_strings,
    resolve_file_reference,
)
from footfall.simulation.plugins.file_snapshot import FileSnapshot
from footfall.simulation.shocks.presets import PRESETS

# The packages whose source code can affect the results of a run.
_RESULT_PACKAGES = (
    "footfall.core",
    "footfall.datasets",
    "footfall.models",
    "footfall.agents",
    "footfall.simulation",
)


def find_optional_libraries(scenario: Scenario, plugin_sources: dict[str, bytes]) -> list[str]:
    """Return the optional libraries whose name is a recommender kind in `scenario` or occurs in a plug-in's source.

    Installing or upgrading any other optional library must not prevent a study from resuming.
    """
    kinds = {scenario.baseline, *(arm.kind for arm in scenario.recommenders)}
    return [
        name
        for name in OPTIONAL_LIBRARIES
        if name in kinds or any(name.encode() in source for source in plugin_sources.values())
    ]


def get_code_versions(scenario: Scenario, plugin_sources: dict[str, bytes]) -> dict[str, str]:
    """Return a mapping from package name to version, for the packages that can affect the results of a run.

    All machines that execute runs of a study must have these versions. The entry for Footfall itself is a hash of its
    source code instead of a version number.
    """
    versions = get_release_versions(find_optional_libraries(scenario, plugin_sources))
    return versions | {"footfall": hash_packages(*_RESULT_PACKAGES)}


def compute_study_fingerprint(
    scenario: Scenario, world_files: list[Path], plugin_sources: dict[str, bytes]
) -> str:
    """Return a SHA-256 digest of the code versions, device, scenario, input files and plug-in sources.

    The files from `snapshot_referenced_files` are compared separately, so that an error can name the changed file.
    """
    settings = scenario.model_dump(mode="json", exclude={"replicates", *DESIGN_KEYS})
    # The planner makes a relative path in `params` absolute only if the file exists. Make all such paths absolute
    # here, so that the fingerprint does not change if the file is created later.
    for params in _iter_params(settings):
        params |= map_strings(params, lambda text: os.path.realpath(text) if Path(text).suffix else text)
    edge_files = [Path(scenario.network.edges)] if scenario.network and scenario.network.edges else []
    preset_files = [PRESETS[shock.preset] for shock in scenario.shocks if shock.preset]
    file_digests = [
        FileSnapshot.from_path(path).digest for path in (*world_files, *edge_files, *preset_files)
    ]
    plugin_digests = sorted(
        (file_name, hashlib.sha256(source).hexdigest()) for file_name, source in plugin_sources.items()
    )
    # Generated shoppers depend on the device, and all arms of a replicate must have the same shoppers.
    device = None if scenario.population.source == "observed" else get_default_device_name()
    inputs = [get_code_versions(scenario, plugin_sources), device, settings, file_digests, plugin_digests]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def snapshot_referenced_files(
    scenario: Scenario, plugin_sources: dict[str, bytes]
) -> dict[str, FileSnapshot]:
    """Return a mapping from file path to snapshot for the files that the scenario's recommenders and plug-ins use.

    These are the files whose paths occur in a `params` section, and the dependencies of the plug-in files. The paths in
    `scenario` must already be resolved.
    """
    strings: list[str] = []
    params = list(_iter_params(scenario.model_dump(exclude={*DESIGN_KEYS})))
    map_strings(params, lambda text: strings.append(text) or text)  # type: ignore[func-returns-value]
    paths = {resolve_file_reference(text, Path()) for text in strings}
    paths.update(
        *(find_plugin_dependencies(Path(file_name), source) for file_name, source in plugin_sources.items())
    )
    return {str(path): FileSnapshot.from_path(path) for path in sorted(filter(None, paths))}


def _iter_params(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict that is stored under the key "params" at any depth of `value`."""
    if isinstance(value, dict) and isinstance(value.get("params"), dict):
        yield value["params"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _iter_params(child)
