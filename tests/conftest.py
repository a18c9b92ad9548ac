"""Fixtures shared by all tests, and the execution order of the test files."""

import pytest

import footfall
from footfall.models.world.world import World
from footfall.simulation.execution.runner import ArmRunner
from footfall.studies import pipeline
from support.factories import make_log

# pytest-xdist assigns test files to its workers in this order, followed by the unlisted files. Each name omits the
# "test_" prefix. The order is tuned for two workers.
FILE_ORDER = [
    # With an empty cache, the first worker fits the grocery world and compiles the Numba kernels in this file.
    "grocery",
    # Meanwhile, the second worker runs these files, which need few kernels or none.
    *("population", "reader", "tables", "scenario"),
    *("population_model", "population_devices", "population_tables"),
    *("report", "paired_comparison", "verdicts", "timing_fit"),
    # The slow files start early, so that both workers finish at about the same time.
    *("determinism", "custom_logs", "customers", "conformance", "shocks", "presets", "declared"),
    *("resume_and_cluster", "holdings", "recommenders", "study", "designs", "calibration", "validate"),
    *("funnel", "network_and_weights", "replay"),
    # These files reuse the worlds and kernels that the earlier files have cached.
    *("shipped_scenarios", "docs", "install"),
]


def pytest_collection_modifyitems(items):
    """Sort the tests by `FILE_ORDER`."""
    index_by_stem = {f"test_{name}": index for index, name in enumerate(FILE_ORDER)}
    items.sort(key=lambda item: index_by_stem.get(item.path.stem, len(index_by_stem)))


@pytest.fixture(autouse=True)
def skip_report_unless_marked(request, monkeypatch):
    """Disable report rendering in `footfall.run`, unless the test has the marker `report`.

    Rendering a report takes longer than running a small study.
    """
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr(pipeline, "draw_report", lambda study_directory: None)


@pytest.fixture(scope="session")
def log():
    """Return the default purchase log of `make_log`."""
    return make_log()


@pytest.fixture(scope="session")
def world(log):
    """Return the world fitted on the `log` fixture."""
    return World.fit(log)


@pytest.fixture(scope="session")
def world_directory(world, tmp_path_factory):
    """Return the directory in which the `world` fixture is saved."""
    directory = tmp_path_factory.mktemp("tiny-world")
    world.save(directory)
    return directory


@pytest.fixture
def scenario(world_directory):
    """Return a small scenario for the `world` fixture.

    The `response` parameters are large, so that slates have a measurable effect even in a short run.
    """
    return {
        "world": str(world_directory),
        "start": "2021-03-01",
        "days": 10,
        "replicates": 1,
        "population": {"size": 150},
        "warmup": {"days": 7},
        "response": {"take": 0.8, "distraction": 0.02, "visit_carryover": 0.3, "taste_carryover": 0.2},
        "output": {"events": "all"},
    }


@pytest.fixture
def run_study(scenario, tmp_path):
    """Return a function that runs `scenario` and returns the `Study`.

    The function's keyword arguments, except `jobs` and `threads`, replace top-level keys of the scenario. Each call
    writes to a new output directory.
    """
    output_directories = (tmp_path / f"study-{index}" for index in range(1000))

    def run_with_overrides(jobs=1, threads=1, **overrides):
        return footfall.run(scenario | overrides, next(output_directories), jobs=jobs, threads=threads)

    return run_with_overrides


@pytest.fixture
def completed_replicates(monkeypatch):
    """A list that receives the replicate index of each run that completes in this process."""
    replicate_indices = []
    original_run = ArmRunner.run

    def run_and_record_replicate(runner, replicate_index, *arguments):
        result = original_run(runner, replicate_index, *arguments)
        replicate_indices.append(replicate_index)
        return result

    monkeypatch.setattr(ArmRunner, "run", run_and_record_replicate)
    return replicate_indices
