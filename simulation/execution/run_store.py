"""Storage of a study's completed runs. Each run is saved immediately, so that an interrupted study can be resumed."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock, Timeout

from footfall.core.errors import InputError
from footfall.core.filesystem import list_entries
from footfall.simulation.execution.output_directory import check_study_directory, serialize_study_identity
from footfall.simulation.planning.plan import Plan
from footfall.simulation.plugins.file_snapshot import check_files_unchanged
from footfall.simulation.results.file_names import (
    EVENTS_DIRECTORY,
    IDENTITY_FILE,
    RUNS_DIRECTORY,
    SUMMARY_FILE,
    get_events_directory,
)
from footfall.simulation.results.tables import ResultTables


class RunId(NamedTuple):
    """The identifier of a run: one arm in one replicate."""

    arm_index: int  # index into `scenario.recommenders`
    replicate_index: int


class RunStore:
    """The completed runs in a study's output directory, each stored as a directory of Parquet tables.

    A run is written to a temporary directory and then renamed, so a stored run is never incomplete.
    """

    def __init__(self, directory: Path, plan: Plan) -> None:
        self.directory = directory
        self._plan = plan
        self._arm_names = list(plan.requirements)
        self._temp_root = directory / RUNS_DIRECTORY / "partial"

    def list_missing_runs(self) -> list[RunId]:
        """Return the runs that are not stored yet, ordered by replicate and then by decreasing arm index.

        Scenarios usually list the slowest arms last, and starting these first balances the workers' load.
        """
        arm_indices = range(len(self._arm_names))[::-1]
        replicate_indices = range(self._plan.scenario.replicates)
        return [
            RunId(arm_index, replicate_index)
            for replicate_index in replicate_indices
            for arm_index in arm_indices
            if not self._has_run(RunId(arm_index, replicate_index))
        ]

    @contextmanager
    def open_for_writing(self) -> Iterator[None]:
        """Prepare the store for writing, and delete the files of incomplete runs on entry and on exit.

        If no run is stored yet, write the identity file, which records the study to which the directory belongs. The
        caller must hold the lock of the output directory.
        """
        shutil.rmtree(self._temp_root, ignore_errors=True)
        try:
            self._temp_root.mkdir(exist_ok=True)
            if not _has_any_run(self.directory):
                (self._temp_root / "identity").write_text(serialize_study_identity(self._plan), "utf-8")
                _fsync_file(self._temp_root / "identity").replace(self.directory / IDENTITY_FILE)
            yield
        finally:
            shutil.rmtree(self._temp_root, ignore_errors=True)

    def make_temp_directory(self) -> Path:
        """Create an empty temporary directory for the files of one run, and return its path."""
        return Path(tempfile.mkdtemp(dir=self._temp_root))

    def commit_run(self, run_id: RunId, temp_directory: Path) -> None:
        """Move the run's files from `temp_directory` into the store, replacing any earlier version of the run."""
        check_files_unchanged(self._plan.file_snapshots)
        for path in temp_directory.rglob("*.parquet"):
            _fsync_file(path)
        for stale_directory in self.directory.glob(
            f"{RUNS_DIRECTORY}/{run_id.replicate_index}-{run_id.arm_index}-*"
        ):
            (self.directory / SUMMARY_FILE).unlink(missing_ok=True)  # The summary describes the stale run.
            stale_directory.rename(self.make_temp_directory() / "replaced")
        if (temp_directory / EVENTS_DIRECTORY).exists():
            shutil.rmtree(self._get_events_directory(run_id), ignore_errors=True)
            self._get_events_directory(run_id).parent.mkdir(parents=True, exist_ok=True)
            (temp_directory / EVENTS_DIRECTORY).rename(self._get_events_directory(run_id))
        temp_directory.rename(self._get_run_directory(run_id))

    def read_tables(self, arm_names: list[str]) -> ResultTables:
        """Return the concatenated tables of all runs of `arm_names`, ordered by arm and then by replicate."""
        tables_by_file: dict[str, list[pd.DataFrame]] = {}
        for arm_index in map(self._arm_names.index, arm_names):
            for replicate_index in range(self._plan.scenario.replicates):
                for path in sorted(
                    self._get_run_directory(RunId(arm_index, replicate_index)).glob("*.parquet")
                ):
                    try:
                        tables_by_file.setdefault(path.name, []).append(pd.read_parquet(path))
                    except ValueError as error:
                        raise InputError(
                            f"{path} is corrupt. Delete the directory that contains it, and run the command again."
                        ) from error
        return {
            file_name: pd.concat(tables, ignore_index=True) for file_name, tables in tables_by_file.items()
        }

    def _has_run(self, run_id: RunId) -> bool:
        """Return whether the run's tables are stored, and also its events if the scenario requests them."""
        requires_events = self._plan.scenario.output.events != "none"
        return self._get_run_directory(run_id).exists() and (
            not requires_events or bool(list_entries(self._get_events_directory(run_id)))
        )

    def _get_run_directory(self, run_id: RunId) -> Path:
        # A study either samples the uncertain model parameters (the assumptions) for each replicate, or uses their
        # central values, as a study with one replicate does. The suffix prevents a run of one kind from being reused by
        # a study of the other kind.
        suffix = "sampled" if self._plan.scenario.samples_assumptions else "central"
        return self.directory / RUNS_DIRECTORY / f"{run_id.replicate_index}-{run_id.arm_index}-{suffix}"

    def _get_events_directory(self, run_id: RunId) -> Path:
        return get_events_directory(self.directory, self._arm_names[run_id.arm_index], run_id.replicate_index)


@contextmanager
def open_store(directory: Path, plan: Plan) -> Iterator[RunStore]:
    """Lock the output `directory` for exclusive use, and yield its `RunStore`.

    The operating system releases the lock if the process terminates. If nothing was stored, the directories that this
    function created are removed on exit.
    """
    is_new = not directory.exists()
    runs_directory = directory / RUNS_DIRECTORY
    try:
        runs_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(runs_directory / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another command is writing to {directory}. Wait for it to finish, or set --out to another directory."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        ) from error
    with lock:
        # The directory is checked again, because another process may have written to it before the lock was acquired.
        check_study_directory(directory, plan)
        store = RunStore(directory, plan)
        try:
            with store.open_for_writing():
                yield store
        finally:
            if list_entries(directory) == [runs_directory] and not _has_any_run(directory):
                shutil.rmtree(runs_directory, ignore_errors=True)
                if is_new:
                    with suppress(OSError):
                        directory.rmdir()


def _has_any_run(directory: Path) -> bool:
    return any((directory / RUNS_DIRECTORY).glob("[0-9]*"))


def _fsync_file(path: Path) -> Path:
    """Flush the file to disk, and return `path`.

    Call this function before a rename, so that a full disk or a power failure cannot leave a truncated file under the
    final name.
    """
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    return path
