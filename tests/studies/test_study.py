"""Tests of a study's metrics and output directory, the `run` command, and the validation that precedes a run."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.cli import main
from footfall.models.world.world import World
from footfall.simulation.execution import executors
from support.factories import PLUGINS_PATH


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch, world_directory):
    """Return a function that writes shop.yaml and runs `footfall shop.yaml ...` with `tmp_path` as working directory.

    The file consists of a three-line header followed by the function's argument `scenario_yaml`. The function returns
    the exit code and the concatenation of stdout and stderr.
    """
    monkeypatch.chdir(tmp_path)

    def run_scenario(scenario_yaml="", *arguments):
        header = f"world: {world_directory}\nstart: 2021-03-01\ndays: 3\n"
        Path("shop.yaml").write_text(header + scenario_yaml, "utf-8")
        with pytest.raises(SystemExit) as exception_info:
            main(["shop.yaml", *arguments])
        return exception_info.value.code, "".join(capsys.readouterr())

    return run_scenario


def test_metrics_equal_daily_aggregates_of_events(run_study):
    study = run_study(recommenders=["none", "popular"], replicates=2)
    assert list(study.metrics) == ["recommender", "replicate", "date", "metric", "value"]
    events = study.events("popular", 1)
    events = events.assign(date=events["time"].dt.normalize())
    purchases = events.query("action == 'buy'")
    purchases = purchases.assign(spend=purchases["price"].astype(float) * purchases["quantity"])
    attributed_purchases = purchases.query("source == 'recommended'")
    impressions = events.query("action == 'impression'")
    expected = {
        "revenue": purchases.groupby("date")["spend"].sum(),
        "purchases": purchases.groupby("date").size(),
        "visits": events.groupby("date")["visit"].nunique(),
        "shoppers": events.groupby("date")["user"].nunique(),
        "attributed_revenue": attributed_purchases.groupby("date")["spend"].sum(),
        "attributed_purchases": attributed_purchases.groupby("date").size(),
        "impressions": impressions.groupby("date").size(),
        "items_sold": purchases.groupby("date")["item"].nunique(),
        "items_shown": impressions.groupby("date")["item"].nunique(),
    }
    run_metrics = study.metrics.query("recommender == 'popular' and replicate == 1")
    actual = run_metrics.pivot(index="date", columns="metric", values="value")
    assert_frame_equal(actual[list(expected)], pd.DataFrame(expected), check_dtype=False, check_names=False)
    assert list(actual.index) == list(pd.date_range("2021-03-01", periods=10))  # The warm-up is excluded.
    # In the test world, the item with id 1000 + i costs 1 + i % 5, and each category has 40 consecutive ids.
    assert purchases["price"].to_numpy() == pytest.approx(1 + purchases["item"].to_numpy() % 5)
    expected_categories = pd.Series(["FOOD", "DRINK", "TOYS"])[(purchases["item"] - 1000) // 40].to_numpy()
    assert (purchases["category"] == expected_categories).all()


@pytest.mark.report
def test_special_arm_names_round_trip_and_create_no_files_outside_output_directory(run_study):
    arm_names = ["../up", "a/b:c 50%", "Полка <b>", ".."]
    study = run_study(recommenders=[{"name": name, "kind": "none"} for name in arm_names], days=1)
    assert set(pd.read_parquet(study.folder / "events")["recommender"]) == set(arm_names)
    assert [path.name for path in study.folder.parent.iterdir()] == [study.folder.name]


@pytest.mark.report
def test_saved_scenario_reproduces_study_from_another_working_directory(run_cli, tmp_path, monkeypatch):
    shutil.copy(PLUGINS_PATH, "plugins.py")
    Path("ids.txt").write_text("1003\n1005\n77\n")
    exit_code, output = run_cli(
        "recommenders: [none, {kind: 'plugins.py:FileSlateRecommender', params: {ids: ids.txt}}]",
        "--set",
        "output.events=all",
    )
    assert exit_code == 0
    assert "FileSlateRecommender" in output
    study = footfall.Study("results/shop")
    assert {path.name for path in study.folder.iterdir()} == {
        ".runs",
        "charts",
        "events",
        "excitation.parquet",
        "hours.parquet",
        "lorenz.parquet",
        "metrics.parquet",
        "replay.parquet",
        "replay-axes.parquet",
        "replay-visits.parquet",
        "report.html",
        "scenario.yaml",
        "summary.json",
    }
    assert set(study.events("FileSlateRecommender").query("action == 'impression'")["item"]) == {1003, 1005}
    monkeypatch.chdir(tmp_path.parent)
    repeated_study = footfall.run(study.folder / "scenario.yaml", tmp_path / "repeated")
    assert_frame_equal(repeated_study.metrics, study.metrics, check_exact=True)


@pytest.mark.report
def test_run_overwrites_only_files_of_same_study(run_cli):
    scenario_yaml = "recommenders: [none]\nreplicates: 1\noutput: {events: actions}\n"
    other_scenario_yaml = scenario_yaml + "seed: 2"
    assert run_cli(scenario_yaml)[0] == run_cli(scenario_yaml)[0] == run_cli(other_scenario_yaml)[0] == 0
    assert sorted(path.name for path in Path("results").iterdir()) == ["shop", "shop-2"]
    original_summary = Path("results/shop/summary.json").read_bytes()
    assert "different study" in run_cli(other_scenario_yaml, "--out", "results/shop")[1]
    for relative_path in ("notes.txt", "events/custom.parquet", "charts/custom.png"):
        user_file = Path("results/shop", relative_path)
        user_file.write_text("user data")
        assert user_file.name in run_cli(scenario_yaml, "--out", "results/shop")[1]
        assert user_file.read_text() == "user data"
        user_file.unlink()
    assert Path("results/shop/summary.json").read_bytes() == original_summary
    assert "already contains" in run_cli(scenario_yaml, "--out", ".")[1]
    assert "is a file" in run_cli(scenario_yaml, "--out", "shop.yaml")[1]


@pytest.mark.parametrize(
    ("scenario_yaml", "expected_line_number", "expected_hint"),
    [
        ("recomenders: [none]", 4, "Did you mean 'recommenders'"),
        ("recommenders:\n- none\n- poplar", 6, "Did you mean 'popular'"),
        ("recommenders:\n- {kind: als, params: {factor: 8}}", 5, "Did you mean 'factors'"),
        ("recommenders:\n- {kind: als, params: {factors: -8}}", 5, "from 1 to 512"),
        ("recommenders:\n- {kind: none, params: {a: 1}}", 5, "takes no parameters"),
        ("recommenders: ['missing.py:CustomRecommender']", 4, "no file"),
        (f"recommenders: ['{PLUGINS_PATH}:FaultyRecomender']", 4, "Did you mean 'FaultyRecommender'"),
        (f"recommenders: ['{PLUGINS_PATH}:UnitCountMeasure']", 4, "footfall.Recommender"),
        (
            f"warmup: {{days: 7}}\nrecommenders: ['{PLUGINS_PATH}:LongWarmupRecommender']",
            5,
            "Set warmup.days to 30",
        ),
        ("baseline: populer", 4, "Did you mean 'popular'"),
        (
            "shocks:\n- {start: 2021-03-01, days: 1, demand: 2,\n   categories: [food]}",
            6,
            "Did you mean 'FOOD'",
        ),
        ("shocks:\n- {start: 2012-03-01, days: 1, traffic: 2}", 5, "2021-03-01 to 2021-03-03"),
        ("shocks:\n- {start: 2021-02-30, days: 1, traffic: 2}", 5, "not a valid date"),
        ("shocks: [&a {start: 2021-03-01, days: 1, traffic: 20}, *a]", 4, "multiply to 400"),
        ("population: {size: 900000000}", 4, "GB of memory"),
    ],
)
def test_invalid_scenario_is_rejected_before_execution(
    run_cli, monkeypatch, scenario_yaml, expected_line_number, expected_hint
):
    monkeypatch.delattr(executors, "execute_missing_runs")
    exit_code, output = run_cli(scenario_yaml)
    assert exit_code == 2
    assert f"shop.yaml, line {expected_line_number}:" in output
    assert expected_hint in output
    assert not Path("results").exists()


def test_custom_measure_cannot_replace_built_in_metric(run_study):
    with pytest.raises(footfall.InputError, match="a metric named 'revenue' already exists"):
        run_study(measures=[{"kind": f"{PLUGINS_PATH}:UnitCountMeasure", "params": {"name": "revenue"}}])


@pytest.mark.report
def test_zero_traffic_gives_zero_totals_and_undefined_rates(run_study):
    study = run_study(shocks=[{"start": "2021-03-01", "days": 10, "traffic": 0}], replicates=2)
    max_values = study.metrics.groupby("metric")["value"].max()
    assert (max_values[["revenue", "visits", "impressions", "lifetime_value", "coverage"]] == 0).all()
    assert max_values[["click_rate", "satisfaction", "ndcg", "gini"]].isna().all()
    assert len(study.events("als")) == 0


def test_corrupt_or_newer_world_is_rejected(world_directory, tmp_path):
    directory = shutil.copytree(world_directory, tmp_path / "world")
    (directory / "world.safetensors").write_bytes(b"truncated")
    with pytest.raises(footfall.InputError, match="is corrupt"):
        World.load(directory)
    (directory / "world.json").write_text(json.dumps({"format": "footfall-world", "version": 99}))
    with pytest.raises(footfall.InputError, match="a newer Footfall"):
        World.load(directory)


def test_scenario_error_is_reported_without_importing_large_libraries():
    code = (
        "import sys, footfall.cli\n"
        "try: footfall.cli.main(['--set', 'recommenders.0=poplar'])\n"
        "finally: print(sorted({'numba', 'mesa', 'torch', 'pandas', 'matplotlib'} & set(sys.modules)))"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (2, "[]\n")
    assert "Traceback" not in process.stderr
