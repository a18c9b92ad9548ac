"""Tests of studies that are interrupted, resumed, extended, modified or run on a Dask cluster."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.simulation.config.loader import dump_scenario, load_scenario
from footfall.simulation.execution.worker_payload import WorkerPayload
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.plugins.loader import make_recommender
from footfall.simulation.shocks.presets import PRESETS
from support.factories import PLUGINS_PATH

PLUGIN_SOURCE = """
from pathlib import Path

import numpy as np
from sibling import OFFSET

import footfall


class CustomRecommender(footfall.Recommender):
    def __init__(self, files):
        self.items = [int(Path(name).read_text()) for name in [*files, Path(__file__).parent / "data" / "b.txt"]]

    def recommend(self, request):
        return np.tile(self.items, (len(request), 1)) + OFFSET
"""

# A worker that executes this code cannot open files under `directory`, like a worker on another machine.
HIDE_DIRECTORY_SOURCE = """
import sys
def reject_open(event, arguments):
    if event == "open" and str(arguments[0]).startswith({directory!r}):
        raise FileNotFoundError(arguments[0])
sys.addaudithook(reject_open)
"""


@pytest.fixture
def scenario(scenario):
    return scenario | {"days": 3, "warmup": {"days": 2}, "replicates": 3, "recommenders": ["none", "popular"]}


@pytest.fixture
def plugin_directory(tmp_path):
    """A directory that contains `PLUGIN_SOURCE` as recommender.py, and the three files that it depends on."""
    directory = tmp_path / "plugin"
    (directory / "data").mkdir(parents=True)
    text_by_name = {
        "recommender.py": PLUGIN_SOURCE,
        "sibling.py": "OFFSET = 1",
        "a.txt": "3",
        "data/b.txt": "5",
    }
    for file_name, text in text_by_name.items():
        (directory / file_name).write_text(text)
    return directory


@pytest.fixture
def plugin_arm(plugin_directory):
    """Return an arm whose plug-in depends on three files.

    The plug-in imports sibling.py, receives the path of a.txt as a parameter, and hard-codes the path of data/b.txt.
    """
    return {
        "kind": f"{plugin_directory}/recommender.py:CustomRecommender",
        "params": {"files": [f"{plugin_directory}/a.txt"]},
    }


def assert_studies_equal(actual, expected):
    """Assert that two studies have identical metrics, events and summaries, except for their timings and names."""
    assert_frame_equal(actual.metrics, expected.metrics, check_exact=True)
    assert_frame_equal(
        pd.read_parquet(actual.folder / "events"),
        pd.read_parquet(expected.folder / "events"),
        check_exact=True,
    )
    ignored_fields = {"timings": 0, "name": 0}
    assert actual.summary | ignored_fields == expected.summary | ignored_fields


def test_randomly_interrupted_study_completes_each_run_once(scenario, tmp_path, completed_replicates):
    expected = footfall.run(scenario, tmp_path / "expected", jobs=1)
    completed_replicates.clear()
    rng = np.random.default_rng(0)
    interruption_count = 0
    while not (tmp_path / "out" / "summary.json").exists():
        call_counter = count()
        failing_call_index = rng.integers(1, 14)

        def interrupt_study(*_, call_counter=call_counter, failing_call_index=failing_call_index):
            if next(call_counter) == failing_call_index:
                raise KeyboardInterrupt

        try:
            footfall.run(scenario, tmp_path / "out", jobs=1, progress=interrupt_study)
        except KeyboardInterrupt:
            interruption_count += 1
    assert interruption_count > 3
    # Each replicate runs once for each of the two arms.
    assert completed_replicates == [0, 0, 1, 1, 2, 2]
    assert_studies_equal(footfall.Study(tmp_path / "out"), expected)


def inject_disk_full_error(monkeypatch, failing_call_index):
    """Patch `os.rename`, `os.replace` and `os.fsync` so that one call raises ENOSPC.

    The three functions share one call counter. The call with the zero-based index `failing_call_index` fails.
    """
    call_counter = count()

    def wrap_function(original_function):
        def call_with_injected_error(*arguments):
            if next(call_counter) == failing_call_index:
                raise OSError(errno.ENOSPC, "No space left on device")
            return original_function(*arguments)

        return call_with_injected_error

    for function_name in ("rename", "replace", "fsync"):
        monkeypatch.setattr(os, function_name, wrap_function(getattr(os, function_name)))


def test_study_resumes_after_disk_full_error_at_any_rename_or_fsync(scenario, tmp_path, monkeypatch):
    scenario |= {"replicates": 1, "days": 1, "warmup": {"days": 0}, "recommenders": ["random"]}
    expected = footfall.run(scenario, tmp_path / "expected")
    for failing_call_index in count():
        output_directory = tmp_path / str(failing_call_index)
        with monkeypatch.context() as patch, suppress(OSError):
            inject_disk_full_error(patch, failing_call_index)
            footfall.run(scenario, output_directory)
            break
        assert not (output_directory / "summary.json").exists()
        assert_studies_equal(footfall.run(scenario, output_directory), expected)
    assert failing_call_index > 5


def test_resume_adds_replicates_and_rejects_fewer_replicates(scenario, tmp_path, completed_replicates):
    for replicate_count in (1, 2, 3, 3):
        study = footfall.run(scenario | {"replicates": replicate_count}, tmp_path / "out", jobs=1)
    # Replicate 0 runs twice per arm. A study with one replicate uses the midpoints of the response parameter ranges,
    # whereas a larger study samples from the ranges, so the first results cannot be reused.
    assert completed_replicates == [0, 0, 0, 0, 1, 1, 2, 2]
    assert_studies_equal(study, footfall.run(scenario, tmp_path / "expected", jobs=1))
    with pytest.raises(footfall.InputError, match="3 replicates"):
        footfall.run(scenario | {"replicates": 2}, tmp_path / "out")


@pytest.mark.parametrize(
    ("file_name", "text", "expected_item_rows"),
    [("a.txt", "7", {8, 6}), ("data/b.txt", "7", {4, 8}), ("sibling.py", "OFFSET = 10", {13, 15})],
)
def test_study_rejects_changed_plugin_dependency(
    scenario, plugin_arm, plugin_directory, tmp_path, file_name, text, expected_item_rows
):
    scenario |= {"recommenders": [plugin_arm], "replicates": 1, "days": 1}
    dependency_path = plugin_directory / file_name
    footfall.run(scenario, tmp_path / "out")
    dependency_path.write_text(text)
    with pytest.raises(footfall.InputError, match="different study"):
        footfall.run(scenario, tmp_path / "out")

    events = footfall.run(scenario, tmp_path / "new").events("CustomRecommender")
    # The item in catalogue row i has the id 1000 + i.
    assert set(events.query("action == 'impression'")["item"] - 1000) == expected_item_rows

    with pytest.raises(footfall.InputError, match="changed while the study was running"):
        footfall.run(
            scenario, tmp_path / "aborted", progress=lambda *_: dependency_path.write_text(f"{text} ")
        )
    assert not (tmp_path / "aborted").exists()


def test_resume_rejects_newly_created_plugin_dependency(scenario, plugin_arm, plugin_directory, tmp_path):
    with (plugin_directory / "recommender.py").open("a") as file:
        # weights.npz is a possible input. chart.png is named only in the `__main__` block, so it is not a dependency.
        file.write("OPTIONAL_PATH = 'weights.npz'\nif __name__ == '__main__': open('chart.png', 'w')")
    scenario |= {"recommenders": [plugin_arm], "replicates": 1, "days": 1}
    footfall.run(scenario, tmp_path / "out")
    for file_name in ("chart.png", "weights.npz"):
        (plugin_directory / file_name).touch()
    with pytest.raises(footfall.InputError, match=r"weights\.npz has been added"):
        footfall.run(scenario, tmp_path / "out")


def test_edited_preset_changes_fingerprint(scenario, tmp_path, monkeypatch):
    scenario_file = load_scenario(scenario | {"shocks": [{"preset": "double12", "date": "2021-03-02"}]})
    original_fingerprint = make_plan(scenario_file)[0].fingerprint
    edited_preset_path = tmp_path / "edited.yaml"
    edited_preset_path.write_bytes(PRESETS["double12"].read_bytes() + b"\n")
    monkeypatch.setitem(PRESETS, "double12", edited_preset_path)
    assert make_plan(scenario_file)[0].fingerprint != original_fingerprint


def test_constructor_error_during_run_fails_only_its_arm(scenario, plugin_arm, plugin_directory, tmp_path):
    # The constructor succeeds once, during planning, and raises `IndexError` on the next call.
    with (plugin_directory / "recommender.py").open("a") as file:
        file.write("    allowed_calls = [1]\n    def __init__(self, files): self.allowed_calls.pop()")
    with pytest.raises(
        footfall.ArmsFailed, match=r"'CustomRecommender'.*line \d+.*IndexError"
    ) as exception_info:
        footfall.run(scenario | {"recommenders": ["none", plugin_arm], "replicates": 1}, tmp_path / "out")
    assert exception_info.value.study.summary["recommenders"] == ["none"]


def test_worker_payload_includes_policy_option_files(scenario, plugin_directory, world, tmp_path):
    policy_path = plugin_directory / "policy.py"
    option_config = {"kind": "recommender.py:CustomRecommender", "params": {"files": []}}
    policy_path.write_text(
        f"import footfall\nclass CustomPolicy(footfall.Policy): options = [{option_config}]"
    )
    plan, _ = make_plan(load_scenario(scenario | {"recommenders": [f"{policy_path}:CustomPolicy"]}))
    payload = WorkerPayload.pack(world, plan)
    shutil.rmtree(plugin_directory)
    worker_plan, _ = payload.unpack(tmp_path / "worker")
    (option,) = make_recommender(worker_plan.scenario.recommenders[0], worker_plan.plugin_sources)._options
    assert option.recommender.items == [5]


def test_editing_plugin_source_does_not_affect_running_study(
    scenario, plugin_arm, plugin_directory, tmp_path
):
    scenario |= {"recommenders": [plugin_arm], "replicates": 2, "days": 1}
    expected = footfall.run(scenario, tmp_path / "expected")
    plugin_path = plugin_directory / "recommender.py"
    actual = footfall.run(scenario, tmp_path / "out", progress=lambda *_: plugin_path.write_text(""))
    assert_studies_equal(actual, expected)


def test_running_study_locks_output_directory_and_resumes_after_kill(scenario, tmp_path):
    scenario |= {"replicates": 5, "days": 10}
    scenario_path = tmp_path / "s.yaml"
    scenario_path.write_text(dump_scenario(load_scenario(scenario).scenario))
    output_directory = tmp_path / "out"
    script_path = Path(__file__).resolve().parents[3] / "run.py"
    command = [sys.executable, script_path, scenario_path, "--jobs=2", "--out", output_directory]
    process = subprocess.Popen(command, stderr=subprocess.PIPE)
    while not any(output_directory.glob(".runs/0-*")):
        assert process.poll() is None
        time.sleep(0.01)
    # Suspend the process, so that it still holds the lock when `footfall.run` is called.
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(footfall.InputError, match="Another command"):
        footfall.run(scenario, output_directory)
    process.kill()
    process.communicate(timeout=60)  # This returns once all workers have exited and closed the pipe.
    assert not (output_directory / "summary.json").exists()
    actual = footfall.run(scenario, output_directory, jobs=1)
    assert_studies_equal(actual, footfall.run(scenario, tmp_path / "expected", jobs=1))


def test_cluster_without_shared_files_matches_local_study_after_worker_loss(
    scenario, plugin_arm, plugin_directory, tmp_path
):
    distributed = pytest.importorskip("distributed")
    scenario |= {"recommenders": ["popular", plugin_arm], "replicates": 4}
    expected = footfall.run(scenario, tmp_path / "expected", jobs=1)
    killed_workers = []
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
    ) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            client.run(exec, HIDE_DIRECTORY_SOURCE.format(directory=str(plugin_directory)), {})

        def kill_one_worker(stage, completed_fraction):
            if (completed_fraction or 0) > 0.2 and not killed_workers:
                worker = cluster.workers[0]
                killed_workers.append(worker)
                worker.auto_restart = False
                os.kill(worker.pid, signal.SIGKILL)

        address = cluster.scheduler_address
        actual = footfall.run(scenario, tmp_path / "out", scheduler=address, progress=kill_one_worker)
        assert_studies_equal(actual, expected)
        assert killed_workers

        faulty_arm = {"kind": f"{PLUGINS_PATH}:FaultyRecommender", "params": {"fault": "raises"}}
        with pytest.raises(footfall.ArmsFailed, match=rf"\({PLUGINS_PATH}, line \d+\): ZeroDivisionError"):
            footfall.run(
                scenario | {"recommenders": ["none", faulty_arm]}, tmp_path / "faulty", scheduler=address
            )
