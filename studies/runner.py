"""`StudyRunner`, which executes the runs of a study and its substudies, and `write_study`, which saves a result."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from footfall.core.errors import InputError
from footfall.core.filesystem import atomic_directory_write
from footfall.simulation.config.loader import dump_scenario
from footfall.simulation.execution.output_directory import check_study_directory
from footfall.simulation.execution.process_pool import WorkerPool
from footfall.simulation.execution.resource_allocation import ResourceAllocation, allocate_resources
from footfall.simulation.execution.run_store import RunStore, open_store
from footfall.simulation.planning.world_checks import prepare_world
from footfall.simulation.results.file_names import SCENARIO_FILE, SUMMARY_FILE
from footfall.simulation.results.summary_schema import StudySummary
from footfall.simulation.results.tables import ResultTables
from footfall.studies.substudy import Substudy
from footfall.studies.summary import build_study_summary

if TYPE_CHECKING:
    from footfall.models.world.world import World


class StudyResult(NamedTuple):
    """The result of a study: a mapping from file name to table, and the contents of `summary.json`."""

    tables: ResultTables
    summary: StudySummary


class StudyRunner:
    """Executes the main study and its substudies, which share the loaded worlds and the worker processes.

    `jobs`, `threads`, `scheduler` and `progress` are the arguments of `footfall.run`. Call `allocate_resources` first,
    and run the substudies inside `open_main_store`.
    """

    def __init__(
        self,
        output_directory: Path,
        jobs: int | None,
        threads: int | None,
        scheduler: str | None,
        progress: Callable[[str, float | None], None],
    ) -> None:
        self.output_directory = output_directory
        self.timings = dict[str, float]()  # A mapping from phase name to elapsed seconds.
        self._report_progress = progress
        self._requested_resources = (jobs, threads, scheduler)
        self._worlds_by_directory = dict[Path, "World"]()
        # One entry per executed substudy, keyed by the substudy's relative directory. Each value maps the name of a
        # failed arm to its error message.
        self._errors_by_path: dict[Path, dict[str, str]] = {}
        # One error message per failed arm of each substudy. The main study's errors are excluded.
        self.failure_messages: list[str] = []
        self._worker_pool = WorkerPool()
        self._allocated_paths = set[Path]()

    def allocate_resources(self, substudies: Sequence[Substudy]) -> None:
        """Choose numbers of processes and threads that are valid for all `substudies`.

        Raise `InputError` if a substudy does not fit in memory or its directory has conflicting contents.
        """
        missing_run_count = sum(
            len(
                RunStore(
                    self.output_directory / substudy.relative_directory, substudy.plan
                ).list_missing_runs()
            )
            for substudy in substudies
        )
        allocations: list[ResourceAllocation] = []
        for substudy in substudies:
            with substudy.add_error_context():
                check_study_directory(self.output_directory / substudy.relative_directory, substudy.plan)
                allocations.append(
                    allocate_resources(
                        substudy.scenario_file,
                        substudy.plan,
                        substudy.world_source.log_summary,
                        *self._requested_resources,
                        missing_run_count,
                    )
                )
        self._allocation = min(allocations, key=lambda allocation: allocation.job_count)
        self._allocated_paths |= {substudy.relative_directory for substudy in substudies}

    @contextmanager
    def open_main_store(self, main_study: Substudy) -> Iterator[None]:
        """Open and lock the run store of `main_study`, and close the worker pool when the `with` block exits.

        The lock also protects the directories of the substudies.
        """
        with (
            open_store(self.output_directory, main_study.plan) as self._main_store,
            closing(self._worker_pool),
        ):
            yield

    def load_world(self, substudy: Substudy) -> World:
        """Return the world prepared for `substudy`. Raise `InputError` if its scenario does not match the world."""
        world_source = substudy.world_source
        with self._measure_time("world"), substudy.add_error_context():
            if world_source.directory not in self._worlds_by_directory:
                self._report_progress(
                    "Building the world (first use only)" if world_source.needs_fit else "Loading the world",
                    None,
                )
                self._worlds_by_directory[world_source.directory] = world_source.load()
            return prepare_world(
                substudy.scenario_file, substudy.plan, self._worlds_by_directory[world_source.directory]
            )

    def run_substudies(self, substudies: Sequence[Substudy], stage: str) -> None:
        """Execute the missing runs of `substudies`, and report progress under the name `stage`."""
        from footfall.simulation.execution.executors import execute_missing_runs

        # Substudies that were planned after the initial allocation need a new allocation, unless workers are already
        # running. Running workers can be reused, because a later substudy is no larger than the earlier ones.
        if not self._worker_pool.is_running and any(
            substudy.relative_directory not in self._allocated_paths for substudy in substudies
        ):
            self.allocate_resources(substudies)
        for substudy_index, substudy in enumerate(substudies):
            world = self.load_world(substudy)
            if substudy.relative_directory in self._errors_by_path:
                continue  # An identical substudy has already been executed.

            def report_substudy_progress(fraction: float, substudy_index: int = substudy_index) -> None:
                self._report_progress(stage, (substudy_index + fraction) / len(substudies))

            self._report_progress(stage, substudy_index / len(substudies) or None)
            with self._measure_time("simulation"), self._open_store(substudy) as store:
                self._errors_by_path[substudy.relative_directory] = execute_missing_runs(
                    world, substudy.plan, store, self._allocation, report_substudy_progress, self._worker_pool
                )
            if substudy.relative_directory.name:
                self.failure_messages += [
                    f"In {substudy.label}: {message}"
                    for message in self._errors_by_path[substudy.relative_directory].values()
                ]

    def get_successful_arms(self, substudy: Substudy) -> list[str]:
        """Return the arms of an executed `substudy` that failed in no replicate.

        A failed arm is excluded entirely, because its successful replicates would be a biased sample.
        """
        return [
            arm
            for arm in substudy.plan.requirements
            if arm not in self._errors_by_path[substudy.relative_directory]
        ]

    def collect_result(self, substudy: Substudy) -> StudyResult:
        """Read and summarise the runs of an executed `substudy`. Raise `InputError` if all its arms failed.

        The result is also written to the substudy's directory, unless that is the main study's directory.
        """
        plan = substudy.plan
        errors_by_arm = self._errors_by_path[substudy.relative_directory]
        directory = self.output_directory / substudy.relative_directory
        tables = RunStore(directory, plan).read_tables(self.get_successful_arms(substudy))
        if not tables:
            with substudy.add_error_context():
                raise InputError("\n".join(errors_by_arm.values()))
        scenario_name = substudy.scenario_file.name
        study_name = f"{scenario_name}: {substudy.label}" if substudy.label else scenario_name
        log_summary = self._worlds_by_directory[substudy.world_source.directory].log_summary
        timings = {} if substudy.label else self.timings
        result = StudyResult(
            tables, build_study_summary(study_name, plan, log_summary, tables, errors_by_arm, timings)
        )
        if substudy.relative_directory.name:
            write_study(directory, result, dump_scenario(plan.scenario))
        return result

    @contextmanager
    def _open_store(self, substudy: Substudy) -> Iterator[RunStore]:
        """Open the run store of `substudy`, or reuse the main study's store if both use the same directory."""
        with ExitStack() as stack:
            subdirectory_name = substudy.relative_directory.name
            yield (
                stack.enter_context(
                    open_store(self.output_directory / substudy.relative_directory, substudy.plan)
                )
                if subdirectory_name
                else self._main_store
            )

    @contextmanager
    def _measure_time(self, phase: str) -> Iterator[None]:
        """Add the duration of the `with` block to `timings[phase]`."""
        start_time = perf_counter()
        yield
        self.timings[phase] = round(self.timings.get(phase, 0) + perf_counter() - start_time, 3)


def write_study(
    directory: Path,
    result: StudyResult,
    scenario_yaml: str,
    draw_report: Callable[[Path], Any] = lambda directory: None,
) -> None:
    """Write the tables, the scenario and the summary of a study to `directory` atomically.

    `draw_report` is called with the staging directory once these files are complete, and may add files to it.
    """
    with atomic_directory_write(directory, marker_name=SUMMARY_FILE) as staging_directory:
        for file_name, table in result.tables.items():
            table.to_parquet(staging_directory / file_name, index=False)
        (staging_directory / SCENARIO_FILE).write_text(scenario_yaml, "utf-8")
        summary_json = json.dumps(result.summary, indent=2, ensure_ascii=False, default=str)
        (staging_directory / SUMMARY_FILE).write_text(summary_json, "utf-8")
        draw_report(staging_directory)
