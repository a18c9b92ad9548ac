"""A pool of worker processes that keep a world in memory and are reused across the substudies of a study."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import loky
import psutil
from loky.backend import get_context

from footfall.simulation.execution.resource_allocation import ResourceAllocation
from footfall.simulation.execution.run_store import RunId

if TYPE_CHECKING:
    from footfall.models.world.world import World

# loky assumes a memory leak and restarts a worker if its memory grows by this many bytes after its first task. A
# worker's memory can grow for valid reasons (imports, the warm-up, a larger plan), so the threshold is set to the
# maximum, which disables the restart.
_WORKER_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize)}


class WorkerPool:
    """A lazily started process pool whose workers are initialised with one world."""

    def __init__(self) -> None:
        self._world: World | None = None

    @property
    def is_running(self) -> bool:
        return self._world is not None

    def ensure_started(
        self, world: World, allocation: ResourceAllocation
    ) -> tuple[loky.ProcessPoolExecutor, Any]:
        """Start workers for `world` if none are running for it. Workers for another world are shut down first.

        Return the executor and the progress queue. After each simulated day, a worker puts the `RunId` of its current
        run on that queue.
        """
        if world is not self._world:
            self.close()
            self._progress_queue = get_context().SimpleQueue()
            initializer_args = (world, allocation.thread_count, self._progress_queue, os.getpid())
            self._executor = loky.ProcessPoolExecutor(
                allocation.job_count,
                initializer=_initialize_worker,
                initargs=initializer_args,
                env=_WORKER_ENVIRONMENT,
            )
            self._world = world
        return self._executor, self._progress_queue

    def close(self, kill: bool = False) -> None:
        """Shut down the workers. With `kill`, terminate them without waiting for their tasks."""
        if self.is_running:
            self._world = None
            self._executor.shutdown(kill_workers=kill)


_worker_context: tuple[World, int, Callable[[RunId], None]]  # set in worker processes only


def get_worker_context() -> tuple[World, int, Callable[[RunId], None]]:
    """Return the worker process's world, its thread count and the callback that reports a simulated day."""
    return _worker_context


def _initialize_worker(world: World, thread_count: int, progress_queue: Any, parent_pid: int) -> None:
    global _worker_context
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    _worker_context = world, thread_count, progress_queue.put


def _exit_with_parent(parent_pid: int) -> None:
    """Wait until the process `parent_pid` terminates, then exit, so that no orphaned worker keeps running."""
    with suppress(psutil.Error):
        parent_process = psutil.Process(parent_pid)
        while parent_process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
