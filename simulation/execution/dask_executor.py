"""Execution of runs on a Dask cluster.

The client sends the study as a `WorkerPayload` and downloads the files of each run in chunks. A session is one call of
`execute_on_cluster`; its id identifies the temporary directory and the cached runner on each worker.
"""

import gc
import tempfile
import threading
import time
import uuid
import warnings
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, NamedTuple

from footfall.core.errors import InputError, make_missing_extra_error
from footfall.models.world.world import World
from footfall.simulation.execution.resource_allocation import ResourceAllocation
from footfall.simulation.execution.runner import ArmRunner
from footfall.simulation.execution.task_queue import RunTask, TaskQueue, execute_task
from footfall.simulation.execution.worker_payload import WorkerPayload
from footfall.simulation.planning.plan import Plan

try:
    import distributed
except ImportError:
    raise make_missing_extra_error("--scheduler", "dask") from None

CONNECT_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 3_600  # A batch scheduler may take a long time to start workers.
CHUNK_BYTES = 32 * 2**20
# A run is executed again if its files cannot be downloaded. This is the maximum number of executions of one run.
MAX_FETCH_ATTEMPTS = 3
# The study fails if all workers remain idle and paused at their memory limits for this long.
_PAUSE_TIMEOUT_SECONDS = 60
_STATUS_INTERVAL_SECONDS = 0.25  # interval between queries of the workers' status


class _TaskResult(NamedTuple):
    """The location of a run's files on a worker, or the error message of a failed run."""

    worker_address: str
    error_message: str | None
    directory: str
    file_sizes: dict[str, int]  # in bytes, by path relative to `directory`


class _WorkerMonitor:
    """A monitor that tracks which workers accept tasks.

    Dask pauses a worker that is near its memory limit, and the worker may never resume.
    """

    def __init__(self, client: Any, session_id: str) -> None:
        self.running_workers = set[str]()
        self._client = client
        self._session_id = session_id
        self._next_poll_time = time.monotonic()
        self._last_connected_time = time.monotonic()
        self._last_unblocked_time = time.monotonic()

    def poll_workers(self) -> set[str]:
        """Update `running_workers`, and return the keys of the tasks to resubmit because their workers are paused.

        Raise `InputError` if the cluster has had no workers for `NO_WORKER_TIMEOUT_SECONDS`, or if all workers have
        been paused and idle for `_PAUSE_TIMEOUT_SECONDS`.
        """
        now = time.monotonic()
        if now < self._next_poll_time:
            return set()
        self._next_poll_time = now + _STATUS_INTERVAL_SECONDS
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        self.running_workers = {address for address, info in workers.items() if info["status"] == "running"}
        paused_workers = {address: info for address, info in workers.items() if info["status"] == "paused"}
        pause_states = {}  # This maps each paused worker's address to the result of `_handle_pause`.
        if paused_workers:
            with suppress(OSError, KeyError):  # A worker may exit after the status query.
                pause_states = self._client.run(
                    _handle_pause, self._session_id, workers=list(paused_workers), on_error="ignore"
                )
        if workers:
            self._last_connected_time = now
        if (
            self.running_workers
            or not paused_workers
            or any(is_executing for is_executing, _ in pause_states.values())
        ):
            self._last_unblocked_time = now
        if now - self._last_connected_time > NO_WORKER_TIMEOUT_SECONDS:
            raise InputError("The cluster has had no worker for an hour. Completed runs are saved.")
        if now - self._last_unblocked_time > _PAUSE_TIMEOUT_SECONDS:
            limit_gib = max(info["memory_limit"] or 0 for info in paused_workers.values()) / 2**30
            raise InputError(
                f"Every Dask worker has been paused at its memory limit (at most {limit_gib:.3g} GiB) for "
                f"{_PAUSE_TIMEOUT_SECONDS} seconds. Completed runs are saved. Restart the workers with a higher "
                "--memory-limit or fewer --nworkers per machine, then run the command again."
            )
        return {key for _, keys in pause_states.values() for key in keys} if self.running_workers else set()


def execute_on_cluster(
    world: World, plan: Plan, task_queue: TaskQueue, allocation: ResourceAllocation
) -> None:
    """Execute all tasks of `task_queue` on the cluster at `allocation.scheduler_address`.

    Each worker process executes one run at a time, using all its threads.
    """
    payload = WorkerPayload.pack(world, plan)
    session_id = uuid.uuid4().hex
    try:
        client = distributed.Client(
            allocation.scheduler_address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError) as error:
        hint = "Start one with `dask scheduler`, and pass its address, such as tcp://host:8786."
        raise InputError(
            f"Cannot connect to a Dask scheduler at {allocation.scheduler_address}. {hint}"
        ) from error
    with client, warnings.catch_warnings():
        # The payload is deliberately embedded in a task, although Dask warns about its size. The scheduler keeps a
        # task's arguments if a worker is lost, whereas data sent with `client.scatter` would be lost too.
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            _dispatch_tasks(client, payload, session_id, task_queue)
        except distributed.KilledWorker as error:
            hint = "Give the workers more memory. To see an error in a plug-in, use --jobs 1."
            raise InputError(
                f"A run crashed every worker that attempted it. Completed runs are saved. {hint}"
            ) from error
        except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
            raise InputError(
                "The connection to the scheduler was lost. Completed runs are saved; run the command again to resume."
            ) from error
        finally:
            with suppress(Exception):
                if client.status == "running":
                    client.run(_close_session, session_id, on_error="ignore")


def _submit_payload(client: Any, payload: WorkerPayload) -> Any:
    """Send `payload` to the cluster, and return a future that other tasks can use as an argument."""
    return client.submit(_return_payload, payload, key=f"study-{uuid.uuid4().hex}")


def _dispatch_tasks(client: Any, payload: WorkerPayload, session_id: str, task_queue: TaskQueue) -> None:
    """Submit one task to each idle worker and download the results, until all tasks are complete."""
    payload_future = _submit_payload(client, payload)
    tasks = task_queue.iter_tasks()
    retry_tasks = list[RunTask]()
    pending: dict[Any, tuple[RunTask, str]] = {}  # This maps each future to its task and worker address.
    retry_counts = dict[Any, int]()  # by run id
    next_task = next(tasks, None)
    monitor = _WorkerMonitor(client, session_id)
    while next_task or pending:
        if client.status != "running":
            raise distributed.CancelledError
        # Dask leaves a task queued on a worker that pauses, so such a task is cancelled and submitted again.
        blocked_keys = monitor.poll_workers()
        is_payload_blocked = payload_future.key in blocked_keys  # If true, all pending runs are resubmitted.
        for future in [future for future in pending if is_payload_blocked or future.key in blocked_keys]:
            future.cancel()
            retry_tasks.append(pending.pop(future)[0])
        if is_payload_blocked:
            payload_future.cancel()
            payload_future = _submit_payload(client, payload)
        for worker in sorted(monitor.running_workers - {worker for _, worker in pending.values()}):
            if next_task:
                future = client.submit(
                    _execute_on_worker,
                    payload_future,
                    session_id,
                    _OpaqueTask(next_task),
                    workers=[worker],
                    allow_other_workers=True,
                    key=f"run-{uuid.uuid4().hex}",
                )
                pending[future] = next_task, worker
                next_task = next(tasks, None)
        time.sleep(0.05)
        for future in [future for future in pending if future.done()]:
            completed_task, _ = pending.pop(future)
            result = future.result()
            directory = task_queue.store.make_temp_directory()
            if _fetch_run_files(client, result, directory):
                task_queue.complete_task(completed_task.run_id, directory, result.error_message)
            elif (retry_counts.setdefault(completed_task.run_id, 0) + 1) < MAX_FETCH_ATTEMPTS:
                retry_counts[completed_task.run_id] += 1
                retry_tasks.append(completed_task)
            else:
                raise InputError(
                    f"The files of a run could not be fetched from the worker {result.worker_address}."
                )
        next_task = next_task or (retry_tasks.pop() if retry_tasks else None)


def _fetch_run_files(client: Any, result: _TaskResult, directory: Path) -> bool:
    """Download the files of `result` to `directory`. Return False if the worker or a file is no longer available."""
    for relative_path, file_size in result.file_sizes.items():
        (directory / relative_path).parent.mkdir(exist_ok=True)
        with (directory / relative_path).open("wb") as file:
            for offset in range(0, file_size, CHUNK_BYTES):
                try:
                    chunk_by_worker = client.run(
                        _read_chunk, result.directory, relative_path, offset, workers=[result.worker_address]
                    )
                    chunk = chunk_by_worker[result.worker_address]
                except OSError, KeyError:
                    return False
                file.write(chunk)
    return True


class _OpaqueTask:
    """A wrapper that prevents Dask from traversing a `RunTask`, which is a tuple, in search of nested tasks."""

    def __init__(self, task: RunTask) -> None:
        self.task = task


def _return_payload(payload: WorkerPayload) -> WorkerPayload:
    return payload


# The code below runs on the workers.

# A worker process executes one run at a time, because thread limits, torch's seed and the working directory are global
# to the process.
_process_lock = threading.Lock()
_session_directories: dict[str, tempfile.TemporaryDirectory] = {}  # by session id
# This maps a session id to its runner and working directory. There is at most one entry, because a runner keeps the
# state of a warmed-up market, which uses much memory.
_cached_runners: dict[str, tuple[ArmRunner, Path]] = {}


def _execute_on_worker(payload: WorkerPayload, session_id: str, opaque_task: _OpaqueTask) -> _TaskResult:
    """Execute one run, and write its files to a new subdirectory of the session's temporary directory."""
    worker = distributed.get_worker()
    with _process_lock:
        if session_id not in _session_directories:
            _session_directories[session_id] = tempfile.TemporaryDirectory(
                dir=worker.local_directory, ignore_cleanup_errors=True
            )
        root = Path(_session_directories[session_id].name).resolve()
        if (cache_entry := _cached_runners.get(session_id)) is None:
            _cached_runners.clear()
            plan, working_directory = payload.unpack(root / "files")
            cache_entry = _cached_runners[session_id] = (
                ArmRunner(payload.world, plan, worker.state.nthreads),
                working_directory,
            )
        runner, working_directory = cache_entry
        run_directory = Path(tempfile.mkdtemp(dir=root))
        with chdir(working_directory):
            error_message = execute_task(opaque_task.task, runner, run_directory, lambda run_id: None)
    output_paths = [] if error_message else run_directory.rglob("*.parquet")
    file_sizes = {path.relative_to(run_directory).as_posix(): path.stat().st_size for path in output_paths}
    # The worker stores the client's files under `root / "files"`. Removing this prefix restores the client's paths in
    # the message.
    error_message = error_message and error_message.replace(str(root / "files"), "")
    return _TaskResult(worker.address, error_message, str(run_directory), file_sizes)


def _handle_pause(session_id: str, dask_worker: Any) -> tuple[bool, list[str]]:
    """Return whether the paused `dask_worker` is executing a task, and the keys of its queued tasks.

    An idle worker also drops its cached runner, which may free enough memory for the worker to resume.
    """
    state = dask_worker.state
    is_executing = bool(state.executing)
    if not is_executing and _cached_runners.pop(session_id, None) is not None:
        gc.collect()
    return is_executing, [key for key, task in state.tasks.items() if task.state in ("waiting", "ready")]


def _read_chunk(directory: str, relative_path: str, offset: int) -> bytes:
    """Return up to `CHUNK_BYTES` bytes of the file from `offset`, and delete the file after its last chunk."""
    path = Path(directory, relative_path)
    with path.open("rb") as file:
        file.seek(offset)
        chunk = file.read(CHUNK_BYTES)
    if offset + CHUNK_BYTES >= path.stat().st_size:
        path.unlink()
    return chunk


def _close_session(session_id: str) -> None:
    """Drop the session's cached runner, and delete its temporary directory."""
    _cached_runners.pop(session_id, None)
    if session_id in _session_directories:
        _session_directories.pop(session_id).cleanup()
