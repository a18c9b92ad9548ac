"""The queue of a study's missing runs, and the function that executes one of these runs."""

from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from footfall.agents.recommender import RecommenderError
from footfall.models.population.profiles import ShopperProfiles
from footfall.models.world.world import World
from footfall.simulation.execution.run_store import RunId, RunStore
from footfall.simulation.execution.runner import ArmRunner
from footfall.simulation.market.replicate import sample_profiles
from footfall.simulation.planning.plan import Plan
from footfall.simulation.results.file_names import EVENTS_DIRECTORY


class RunTask(NamedTuple):
    """A run to execute, with the shopper profiles of its replicate."""

    run_id: RunId
    profiles: ShopperProfiles | None  # If None, the runner samples the profiles.


def execute_task(
    task: RunTask, runner: ArmRunner, directory: Path, on_day_end: Callable[[RunId], None]
) -> str | None:
    """Execute the run, and write its files to `directory`. Return the error message if the recommender fails.

    `on_day_end` is called with the run's id after each simulated day.
    """
    replicate_index = task.run_id.replicate_index
    arm = runner.plan.scenario.recommenders[task.run_id.arm_index]
    try:
        tables = runner.run(
            replicate_index, arm, task.profiles, lambda: on_day_end(task.run_id), directory / EVENTS_DIRECTORY
        )
    except RecommenderError as error:
        return f"In replicate {replicate_index}: {error}"
    for file_name, table in tables.items():
        table.to_parquet(directory / file_name, index=False)
    return None


class TaskQueue:
    """A queue that yields a task for each missing run, commits the completed runs and reports progress.

    `on_progress` is called with the completed fraction of the study's simulated days. `failures` maps the name of each
    failed arm to its first error message.
    """

    def __init__(
        self, world: World, plan: Plan, store: RunStore, on_progress: Callable[[float], None]
    ) -> None:
        scenario = plan.scenario
        self.store = store
        self.failures = dict[str, str]()
        self._world = world
        self._plan = plan
        self._on_progress = on_progress
        self._pending_runs = dict.fromkeys(store.list_missing_runs())  # used as an ordered set
        self._completed_days = dict[RunId, int]()  # number of simulated days of each run in progress
        self._days_per_run = scenario.warmup.days + scenario.days * (1 + len(plan.counterfactuals))
        self._run_count = scenario.replicates * len(scenario.recommenders)

    def iter_tasks(self, include_profiles: bool = True) -> Iterator[RunTask]:
        """Yield a task for each pending run, skipping the remaining runs of an arm that has failed.

        With `include_profiles`, the shopper profiles are sampled here and attached to the tasks. This is required for
        tasks that run in another process, so that all arms of a replicate get the same shoppers.
        """
        for replicate_index, run_ids in groupby(
            list(self._pending_runs), lambda run_id: run_id.replicate_index
        ):
            profiles = None
            for run_id in run_ids:
                if self._plan.scenario.recommenders[run_id.arm_index].name in self.failures:
                    del self._pending_runs[run_id]
                else:
                    if include_profiles and not profiles:
                        profiles = sample_profiles(self._world, self._plan, replicate_index)
                    yield RunTask(run_id, profiles)

    def report_progress(self, run_id: RunId) -> None:
        """Count one simulated day for `run_id` if that run is still pending, and call `on_progress`."""
        if run_id in self._pending_runs:
            self._completed_days[run_id] = self._completed_days.get(run_id, 0) + 1
        remaining_runs = len(self._pending_runs) - sum(self._completed_days.values()) / self._days_per_run
        self._on_progress(1 - remaining_runs / self._run_count)

    def complete_task(self, run_id: RunId, directory: Path, error_message: str | None) -> None:
        """Commit the run's files in `directory` to the store, or record `error_message` as the arm's failure."""
        if error_message:
            self.failures.setdefault(self._plan.scenario.recommenders[run_id.arm_index].name, error_message)
        else:
            self.store.commit_run(run_id, directory)
        del self._pending_runs[run_id]
        self._completed_days.pop(run_id, None)
        self.report_progress(run_id)
