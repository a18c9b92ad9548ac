"""Tests that the current code loads the files saved by release a9fee90, and computes the same values from them.

The tests use only documented public names.
"""

import json
import math
import re
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from matplotlib.axes import Axes
from release_support import (
    ARCHIVE_NAME,
    FIXTURE_DIRECTORY,
    compute_digests,
    compute_file_digests,
    extract_fixtures,
    measure_run,
    read_json,
    to_columns,
)

import footfall

EXPECTED = read_json("expected.json")
WORLDS = ["world", "world-with-customers"]
STUDIES = ["study", "design-study"]
ABSOLUTE_PATH = re.compile(r"(?<![\w./>+-])(?:/[\w.-]{2,}){2,}|\b[A-Za-z]:\\+\w")
# The population model's neural networks use float32, whose last digits depend on the processor and the torch version.
NETWORK_TOLERANCE = 1e-3


@pytest.fixture(autouse=True)
def enter_fixture_copy(tmp_path, monkeypatch):
    extract_fixtures(tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_columns_match(table, expected_columns, relative_tolerance=1e-9):
    """Assert that `table` has each column in `expected_columns` with the expected values. Extra columns are allowed."""
    columns = to_columns(table)
    for name, expected_cells in expected_columns.items():
        expected = [
            pytest.approx(cell, rel=relative_tolerance, abs=relative_tolerance / 100)
            if isinstance(cell, float)
            else cell
            for cell in expected_cells
        ]
        assert columns[name] == expected, name


def assert_digests_match(table, expected_digests):
    assert compute_digests(table[list(expected_digests)]) == expected_digests


def read_searchable_text(path):
    """Return the text of a file that could contain a path.

    This is the metadata and cell values of a Parquet file, the JSON header of a safetensors file, or the whole content
    of any other file.
    """
    if path.suffix == ".parquet":
        table = pq.read_table(path, partitioning=None)
        return f"{table.schema.metadata} {[field.metadata for field in table.schema]} {table.to_pydict()}"
    content = path.read_bytes()
    if path.suffix == ".safetensors":
        content = content[8 : 8 + int.from_bytes(content[:8], "little")]
    return content.decode()


def test_fixtures_are_complete_and_unmodified():
    """If this test fails, restore the fixtures from git. They represent users' files, so they must never change."""
    assert compute_file_digests(FIXTURE_DIRECTORY) == read_json("digests.json")


def test_fixtures_are_under_two_megabytes_and_contain_no_absolute_path():
    paths = [path for path in FIXTURE_DIRECTORY.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in paths) < 2_000_000
    paths.remove(FIXTURE_DIRECTORY / ARCHIVE_NAME)
    paths += [path for path in Path().rglob("*") if path.is_file()]
    assert ABSOLUTE_PATH.search("world: /home/user/shop")
    assert {
        path: match[0] for path in paths if (match := ABSOLUTE_PATH.search(read_searchable_text(path)))
    } == {}


@pytest.mark.parametrize("name", WORLDS)
def test_world_opens_with_its_catalogue_residuals_and_population(name):
    world = footfall.load_world(name)
    assert_digests_match(world.catalogue, EXPECTED[name]["catalogue"])
    assert world.residuals == EXPECTED[name]["residuals"]
    sample = footfall.sample_population(name, 5, seed=1)
    assert_columns_match(sample, EXPECTED[name]["sample"], NETWORK_TOLERANCE)


@pytest.mark.parametrize("name", WORLDS)
def test_world_simulates_the_released_daily_means(name):
    measured = measure_run(name, EXPECTED[name]["population"], "output")
    for metric, expected in EXPECTED[name]["run"].items():
        # Later versions may draw different random numbers, so the means are compared with a two-sample t-test. With 10
        # replicates each, t has 18 degrees of freedom, and exceeds 4.5 in absolute value with probability 0.0003.
        tolerance = 4.5 * math.hypot(expected["standard_error"], measured[metric]["standard_error"])
        assert measured[metric]["mean"] == pytest.approx(expected["mean"], abs=tolerance), metric
        assert tolerance < expected["mean"], metric


def test_observed_customers_keep_their_ids():
    scenario = {
        "world": "world-with-customers",
        "days": 7,
        "replicates": 1,
        "population": {"source": "observed"},
        "recommenders": ["buy-again"],
        "output": {"events": "actions"},
    }
    events = footfall.run(scenario, "output", jobs=1, threads=1).events("buy-again")
    assert events["user"].isin(EXPECTED["forecast"]["user"]).mean() > 0.9
    assert events["time"].min().date().isoformat() == "2017-11-27"


def test_forecast_gives_the_released_values():
    assert_columns_match(footfall.forecast("world-with-customers", 28), EXPECTED["forecast"], 1e-5)


def test_world_without_customers_rejects_a_forecast():
    with pytest.raises(footfall.InputError, match="keep-customers"):
        footfall.forecast("world", 28)


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_population_gives_the_released_rows_and_probabilities(is_saved_again):
    population = footfall.Population.load("population")
    if is_saved_again:
        Path("output").mkdir()
        population.save(Path("output"))
        population = footfall.Population.load("output")
    partial_rows = pd.read_parquet("partial.parquet")
    tables = {
        "sample": population.sample(8, seed=1),
        "conditional_sample": pd.concat(population.stream(3, seed=1, given={"age": "<35"})),
        "restored": population.restore(partial_rows, draws=2),
        "chances": population.chances(partial_rows, "size"),
    }
    for name, table in tables.items():
        assert_columns_match(table, EXPECTED["population"][name], NETWORK_TOLERANCE)
    assert population.report == EXPECTED["population"]["report"]
    assert tables["sample"]["tier"].cat.ordered
    assert tables["sample"]["vector_0"].dtype == "float32"


@pytest.mark.parametrize(
    ("name", "table"), [(name, table) for name in STUDIES for table in EXPECTED[name]["stored"]]
)
def test_stored_study_table_is_identical(name, table):
    assert_digests_match(getattr(footfall.Study(name), table), EXPECTED[name]["stored"][table])


@pytest.mark.parametrize(
    ("name", "table"), [(name, table) for name in STUDIES for table in EXPECTED[name]["derived"]]
)
def test_derived_study_table_has_the_released_values(name, table):
    assert_columns_match(getattr(footfall.Study(name), table), EXPECTED[name]["derived"][table])


def test_study_events_are_identical():
    study = footfall.Study("study")
    for arm, replicates in EXPECTED["study"]["events"].items():
        for replicate, expected_digests in enumerate(replicates):
            assert_digests_match(study.events(arm, replicate), expected_digests)


def test_study_keeps_its_summary_and_names_the_best_arm():
    study = footfall.Study("study")
    stored = json.loads(Path("study/summary.json").read_text("utf-8"))
    for key in (
        "segments",
        "segment_comparisons",
        "segment_gaps",
        "shock_effects",
        "split_effects",
        "failed",
    ):
        assert study.summary[key] == stored[key], key
    assert study.folder == Path("study").absolute()
    assert study.failures == []
    assert "popular" in study.answer


def test_design_study_loads_its_sweep_points_and_failures():
    study = footfall.Study("design-study")
    for index, expected_digests in enumerate(EXPECTED["design-study"]["points"]):
        assert_digests_match(study.point(index).metrics, expected_digests)
    assert study.failures == EXPECTED["design-study"]["failures"]


@pytest.mark.parametrize(
    ("name", "method", "arguments"),
    [
        ("study", "plot_differences", {"metric": "visits"}),
        ("study", "plot_over_time", {"metric": "revenue", "paired": False}),
        ("study", "plot_trade_off", {"x": "variety", "y": "revenue"}),
        ("study", "plot_shock", {"shock": 1, "metric": "visits"}),
        ("study", "plot_segments", {"metric": "revenue_per_shopper"}),
        ("study", "plot_split", {"name": "test", "metric": "revenue"}),
        ("study", "plot_hours", {"recommender": "popular", "metric": "purchases"}),
        ("study", "plot_lorenz", {}),
        ("study", "plot_excitation", {}),
        ("study", "plot_word_of_mouth", {}),
        ("design-study", "plot_sweep", {"metric": "revenue", "paired": True}),
        ("design-study", "plot_search", {}),
        ("design-study", "plot_sensitivity", {}),
    ],
)
def test_study_plot_contains_data(name, method, arguments):
    figure = getattr(footfall.Study(name), method)(**arguments)
    assert any(axes.has_data() for axes in figure.findobj(Axes))


@pytest.mark.report
@pytest.mark.parametrize(
    ("name", "expected_texts"),
    [
        ("study", ["popular", "storm", "young", "plotly"]),
        ("design-study", ["response.take", "deliberate failure"]),
    ],
)
def test_report_is_regenerated(name, expected_texts):
    path = footfall.report(name)
    assert path.samefile(footfall.Study(name).report)
    page = path.read_text("utf-8")
    assert [text for text in expected_texts if text not in page] == []
    assert len(list(Path(name, "charts").glob("*.png"))) >= EXPECTED[name]["chart_count"]


def test_replay_gif_is_rendered():
    assert footfall.replay_gif("study", ["none", "popular"]).read_bytes().startswith(b"GIF89a")


def test_saved_scenario_runs_again():
    study = footfall.run("study/scenario.yaml", "output", set={"replicates": 1}, jobs=1, threads=1)
    released = footfall.Study("study")
    assert set(study.metrics["recommender"]) == set(released.metrics["recommender"])
    assert set(study.metrics["metric"]) >= set(released.metrics["metric"])
    assert set(to_columns(study.metrics)["date"]) == set(to_columns(released.metrics)["date"])
    assert set(study.segments["segment"]) == {"young", "others"}
    assert set(study.shock_effects["label"]) == {"storm"}


def test_released_study_is_not_overwritten():
    digests = compute_file_digests(Path("study"))
    with pytest.raises(footfall.InputError, match="study"):
        footfall.run("study/scenario.yaml", "study", set={"seed": 2}, jobs=1, threads=1)
    assert compute_file_digests(Path("study")) == digests


def test_export_is_readable_and_can_be_fitted():
    tables = {name: pd.read_parquet(f"export/{name}.parquet") for name in EXPECTED["export"]}
    for name, expected_digests in EXPECTED["export"].items():
        assert_digests_match(tables[name], expected_digests)
    world = footfall.fit("export/events.parquet", users="export/users.parquet", items="export/items.parquet")
    purchases = tables["events"].query("action == 'buy'")
    assert set(world.catalogue["item"]) >= set(purchases["item"])
    assert set(world.catalogue["category"]) == {"FOOD", "DRINK", "TOYS"}
