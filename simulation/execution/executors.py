"""Execution of a study's missing runs in the current process, in worker processes or on a Dask cluster.

The results are the same for all three executors.
"""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

import loky

from footfall.core.errors import InputError
from footfall.models.world.world import World
from footfall.simulation.execution.process_pool import WorkerPool, get_worker_context
from footfall.simulation.execution.resource_allocation import ResourceAllocation
from footfall.simulation.execution.run_store import RunId, RunStore
from footfall.simulation.execution.runner import ArmRunner
from footfall.simulation.execution.task_queue import RunTask, TaskQueue, execute_task
from footfall.simulation.planning.plan import Plan


def execute_missing_runs(
    world: World,
    plan: Plan,
    store: RunStore,
    allocation: ResourceAllocation,
    on_progress: Callable[[float], None],
    pool: WorkerPool,
) -> dict[str, str]:
    """Execute the runs that are not in `store`. Return a mapping from each failed arm's name to its error message.

    `on_progress` is called with the completed fraction of the study. `pool` is used only if the runs are executed
    locally in more than one process.
    """
    task_queue = TaskQueue(world, plan, store, on_progress)
    if allocation.scheduler_address:
        from footfall.simulation.execution.dask_executor import execute_on_cluster

        execute_on_cluster(world, plan, task_queue, allocation)
    elif allocation.job_count == 1:
        runner = ArmRunner(world, plan, allocation.thread_count)
        for task in task_queue.iter_tasks(include_profiles=False):
            directory = store.make_temp_directory()
            error_message = execute_task(task, runner, directory, task_queue.report_progress)
            task_queue.complete_task(task.run_id, directory, error_message)
    else:
        _execute_in_processes(world, plan, task_queue, allocation, pool)
    return task_queue.failures


def _execute_in_processes(
    world: World, plan: Plan, task_queue: TaskQueue, allocation: ResourceAllocation, pool: WorkerPool
) -> None:
    tasks = task_queue.iter_tasks()
    job_count = allocation.job_count
    executor, progress_queue = pool.ensure_started(world, allocation)
    pending: dict[Future, tuple[RunId, Path]] = {}
    is_complete = False
    try:
        for _ in range(job_count):
            executor.submit(_start_worker)
        # Tasks are created lazily, so that the shopper profiles of only a few replicates are in memory.
        while (task := next(tasks, None) if len(pending) <= job_count else None) or pending:
            if task:
                directory = task_queue.store.make_temp_directory()
                pending[executor.submit(_execute_in_worker, plan, task, directory)] = task.run_id, directory
                continue
            # `future.result()` re-raises the exception of a failed run, so the successful runs are sorted first in
            # order to be committed before that happens.
            completed_futures = wait(pending, 0.1, FIRST_COMPLETED).done
            for future in sorted(completed_futures, key=lambda future: bool(future.exception())):
                task_queue.complete_task(*pending[future], future.result())
                del pending[future]
            while not progress_queue.empty():
                task_queue.report_progress(progress_queue.get())
        is_complete = True
    except loky.BrokenProcessPool as error:
        hint = "If it ran out of memory, reduce --jobs. To see an error in a plug-in, use --jobs 1."
        raise InputError(
            f"A worker process terminated unexpectedly. {hint} Completed runs are saved."
        ) from error
    finally:
        # `is_complete` is checked instead of `pending`, because `pending` is still empty if Ctrl-C interrupts the first
        # submission.
        if not is_complete:
            pool.close(kill=True)


_cached_runner: ArmRunner | None = None  # set in worker processes only


def _start_worker() -> None:
    """Do nothing.

    Submitting this task makes the pool start a worker process. The worker then imports its modules while the main
    process samples shoppers.
    """


def _execute_in_worker(plan: Plan, task: RunTask, directory: Path) -> str | None:
    """Call `execute_task` in a worker process, reusing the runner if the previous task was of the same study."""
    global _cached_runner
    world, thread_count, on_day_end = get_worker_context()
    if _cached_runner is None or _get_study_key(_cached_runner.plan) != _get_study_key(plan):
        _cached_runner = ArmRunner(world, plan, thread_count)
    return execute_task(task, _cached_runner, directory, on_day_end)


def _get_study_key(plan: Plan) -> tuple[str, int]:
    return plan.fingerprint, plan.scenario.replicates
