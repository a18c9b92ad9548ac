"""Tests of studies on a Dask cluster whose workers pause at their memory limit."""

import threading
import time

import pytest
from pandas.testing import assert_frame_equal

import footfall

STUDY_TIMEOUT_SECONDS = 120


@pytest.fixture
def cluster():
    """A cluster with two workers that run in this process, so that tests can change their pause thresholds."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        memory_limit="1TB",
        protocol="tcp://",
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    ) as local_cluster:
        yield local_cluster


@pytest.fixture
def scenario(scenario):
    return scenario | {"days": 1, "warmup": {"days": 1}, "replicates": 2, "recommenders": ["none", "popular"]}


@pytest.fixture
def short_pause_timeout(monkeypatch):
    monkeypatch.setattr(
        "footfall.simulation.execution.dask_executor._PAUSE_TIMEOUT_SECONDS", 1, raising=False
    )


def pause_worker(worker):
    """Pause `worker`, and lower its memory threshold so that it stays paused.

    Call this function on the worker's event loop.
    """
    worker.memory_manager.memory_pause_fraction = 1e-9
    worker.status = type(worker.status).paused


def resume_workers(cluster):
    for worker in cluster.workers.values():
        worker.memory_manager.memory_pause_fraction = 1


def pause_on_assignment(cluster, key_prefix, worker_count, skip_count=0):
    """Make workers pause when they are assigned a task whose key starts with `key_prefix`.

    The first `skip_count` matching tasks run normally. Each of the next `worker_count` matching tasks pauses the worker
    that receives it. The returned list is initially empty, and each worker is appended to it when it pauses.
    """
    paused_workers = []
    assigned_keys = []
    for worker in cluster.workers.values():

        def handle_task(worker=worker, handler=worker.stream_handlers["compute-task"], **message):
            if message["key"].startswith(key_prefix):
                assigned_keys.append(message["key"])
                if skip_count < len(assigned_keys) <= skip_count + worker_count:
                    pause_worker(worker)
                    paused_workers.append(worker)
            handler(**message)

        worker.stream_handlers["compute-task"] = handle_task
    return paused_workers


def run_on_cluster(scenario, output_directory, cluster):
    """Run a study. If it hangs, closing the cluster after `STUDY_TIMEOUT_SECONDS` makes it fail."""
    watchdog = threading.Timer(STUDY_TIMEOUT_SECONDS, cluster.close)
    watchdog.start()
    try:
        return footfall.run(scenario, output_directory, scheduler=cluster.scheduler_address)
    finally:
        watchdog.cancel()


@pytest.mark.parametrize("key_prefix", ["run-", "study-"])
def test_tasks_move_from_paused_worker_to_running_worker(scenario, cluster, tmp_path, key_prefix):
    expected = footfall.run(scenario, tmp_path / "local", jobs=1)
    # Dask's work stealing would move some tasks by itself. Disable it, so that Footfall must move all of them.
    cluster.sync(cluster.scheduler.extensions["stealing"].stop)
    paused_workers = pause_on_assignment(cluster, key_prefix, worker_count=1)
    study = run_on_cluster(scenario, tmp_path / "cluster", cluster)
    assert [worker.status.name for worker in paused_workers] == ["paused"]
    assert_frame_equal(study.metrics, expected.metrics, check_exact=True)


@pytest.mark.usefixtures("short_pause_timeout")
def test_fully_paused_cluster_raises_and_saves_completed_runs(scenario, cluster, tmp_path):
    pause_on_assignment(cluster, "run-", worker_count=2, skip_count=2)
    with pytest.raises(footfall.InputError, match=r"paused.*Completed runs are saved.*--memory-limit"):
        run_on_cluster(scenario, tmp_path / "study", cluster)
    assert len(list(tmp_path.glob("study/.runs/0-*"))) == 2


def test_short_pause_does_not_abort_study(scenario, cluster, tmp_path):
    paused_workers = pause_on_assignment(cluster, "run-", worker_count=2)

    def resume_after_pause():
        deadline = time.monotonic() + STUDY_TIMEOUT_SECONDS
        while len(paused_workers) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(1)
        resume_workers(cluster)

    threading.Thread(target=resume_after_pause, daemon=True).start()
    study = run_on_cluster(scenario, tmp_path / "study", cluster)
    assert study.summary["recommenders"] == ["none", "popular"]
    assert len(paused_workers) == 2


@pytest.mark.usefixtures("short_pause_timeout")
def test_run_executing_on_paused_worker_does_not_time_out(scenario, cluster, tmp_path, monkeypatch):
    from footfall.simulation.execution.runner import ArmRunner

    original_run = ArmRunner.run
    call_count = 0

    def run_while_paused(*arguments):
        nonlocal call_count
        call_count += 1
        for worker in cluster.workers.values():
            worker.loop.add_callback(pause_worker, worker)
        time.sleep(2)  # twice the pause timeout
        return original_run(*arguments)

    monkeypatch.setattr(ArmRunner, "run", run_while_paused)
    run_on_cluster(scenario | {"replicates": 1, "recommenders": ["none"]}, tmp_path / "study", cluster)
    assert call_count == 1


def test_paused_worker_releases_its_cached_warmup(scenario, cluster, tmp_path):
    from footfall.simulation.execution.dask_executor import _cached_runners

    for worker in cluster.workers.values():
        # The mocked memory usage equals `memory_limit` while a runner is cached, and 0 otherwise. A paused worker can
        # then resume only if the cache is cleared.
        memory_limit = worker.memory_manager.memory_limit
        worker.monitor.get_process_memory = lambda limit=memory_limit: limit if _cached_runners else 0
    study = run_on_cluster(scenario | {"replicates": 3}, tmp_path / "study", cluster)
    assert study.metrics["replicate"].nunique() == 3


def test_closed_scheduler_raises_instead_of_hanging(scenario, cluster, tmp_path):
    def close_cluster(stage, fraction):
        if list(tmp_path.glob("study/.runs/0-*")):
            cluster.close()

    with pytest.raises(footfall.InputError, match="connection to the scheduler was lost"):
        footfall.run(
            scenario, tmp_path / "study", scheduler=cluster.scheduler_address, progress=close_cluster
        )
