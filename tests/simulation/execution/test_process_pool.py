"""Tests of the pool of local worker processes."""

import os
import time
from types import SimpleNamespace

from footfall.simulation.execution.process_pool import WorkerPool


def test_worker_is_not_restarted_when_its_memory_grows():
    def allocate_memory():
        import builtins

        builtins.retained_buffer = b"x" * 350_000_000  # loky's default limit on growth is 300 MB
        time.sleep(1.1)  # loky checks memory at most once per second

    pool = WorkerPool()
    executor, _ = pool.ensure_started("unused world", SimpleNamespace(job_count=1, thread_count=1))
    try:
        expected_pid = executor.submit(os.getpid).result()
        executor.submit(allocate_memory).result()
        assert executor.submit(os.getpid).result() == expected_pid
    finally:
        pool.close(kill=True)
