"""Selection and validation of a study's output directory.

A study may write only to a new or empty directory, or to one that contains earlier output of the same study.
"""

import json
from itertools import chain, count
from pathlib import Path

from footfall.core.errors import InputError
from footfall.core.filesystem import list_entries
from footfall.simulation.planning.plan import Plan
from footfall.simulation.recorders import load_recorder_classes
from footfall.simulation.results.file_names import (
    CHART_FILE_PATTERN,
    CHARTS_DIRECTORY,
    EVENTS_DIRECTORY,
    IDENTITY_FILE,
    REPLAY_GIF_FILE,
    REPORT_FILE,
    RUNS_DIRECTORY,
    SCENARIO_FILE,
    SUBSTUDIES_DIRECTORY,
    SUMMARY_FILE,
)

# The entries of a study's directory other than the `output_files` of the recorders.
_STUDY_ENTRIES = (
    SUMMARY_FILE,
    SCENARIO_FILE,
    REPORT_FILE,
    REPLAY_GIF_FILE,
    CHARTS_DIRECTORY,
    RUNS_DIRECTORY,
    SUBSTUDIES_DIRECTORY,
)
_EVENT_FILE_PATTERN = f"{EVENTS_DIRECTORY}/recommender=*/replicate=*/part-*.parquet"


def resolve_output_directory(requested_directory: Path | None, study_name: str, plan: Plan) -> Path:
    """Return `requested_directory`, or raise `InputError` if the study may not write to it.

    If `requested_directory` is None, return the first usable path among results/NAME, results/NAME-2, and so on, where
    NAME is `study_name`.
    """
    if requested_directory is None:
        candidate_names = chain([study_name], (f"{study_name}-{number}" for number in count(2)))
        candidate_paths = (Path("results", name) for name in candidate_names)
        return next(path for path in candidate_paths if not _find_conflict(path, plan))
    check_study_directory(requested_directory, plan)
    return requested_directory


def check_study_directory(directory: Path, plan: Plan) -> None:
    """Raise `InputError` unless `directory` is absent, is empty, or contains only files of the study in `plan`."""
    if conflict := _find_conflict(directory, plan):
        raise InputError(
            f"{directory} {conflict}, and will not be overwritten. Set --out to a new or empty directory."
        )


def serialize_study_identity(plan: Plan) -> str:
    """Return the JSON content of the identity file: the plan's fingerprint and the digests of its input files."""
    digests = {name: snapshot.digest for name, snapshot in plan.file_snapshots.items()}
    return json.dumps({"fingerprint": plan.fingerprint, "files": digests}, indent=2)


def _find_conflict(directory: Path, plan: Plan) -> str | None:
    """Return the reason why the study may not write to `directory`, or None if there is no conflict.

    The reason is a phrase that follows the directory's path in an error message.
    """
    try:
        if directory.is_file():
            return "is a file"
        entries = list_entries(directory)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        ) from error
    run_names = [path.name for path in (directory / RUNS_DIRECTORY).glob("[0-9]*")]
    if not run_names and {path.name for path in entries} <= {RUNS_DIRECTORY}:
        return None
    try:
        stored_identity = json.loads((directory / IDENTITY_FILE).read_text("utf-8"))
        if stored_identity["fingerprint"] != plan.fingerprint:
            return "contains a different study (its scenario, world, plug-in files or versions differ)"
        current_digests = {name: snapshot.digest for name, snapshot in plan.file_snapshots.items()}
        if changed_files := current_digests.items() ^ stored_identity["files"].items():
            return f"contains a different study ({min(changed_files)[0]} has been added, removed or modified)"
        replicate_count = 1 + max((int(name.partition("-")[0]) for name in run_names), default=0)
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return (
            "contains a different study"
            if (directory / SUMMARY_FILE).exists()
            else f"already contains {entries[-1].name}"
        )
    if replicate_count > plan.scenario.replicates:
        return f"contains runs of {replicate_count} replicates, more than the {plan.scenario.replicates} requested"
    expected_names = set(_STUDY_ENTRIES)
    for recorder_class in load_recorder_classes():
        expected_names.update(recorder_class.output_files)
    unrelated_paths = {path for path in entries if path.name not in expected_names}
    event_files = {path for path in (directory / EVENTS_DIRECTORY).rglob("*") if path.is_file()}
    unrelated_paths |= event_files - set(directory.glob(_EVENT_FILE_PATTERN))
    charts_directory = directory / CHARTS_DIRECTORY
    unrelated_paths |= set(list_entries(charts_directory)) - set(charts_directory.glob(CHART_FILE_PATTERN))
    if unrelated_paths:
        return f"contains {min(unrelated_paths).relative_to(directory)} in addition to the study"
    return None
