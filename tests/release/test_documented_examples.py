"""Tests that the Python examples and plug-ins in the manual of release a9fee90 still work.

The examples are stored verbatim. Before an example runs, `SUBSTITUTIONS` replaces the `grocery` world with the fixture
world, and reduces large counts. The tests use only documented public names.
"""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from release_support import FIXTURE_DIRECTORY, extract_fixtures

import footfall

EXAMPLE_DIRECTORY = FIXTURE_DIRECTORY / "examples"
MODULES = ["mine", "train", "cosine", "shoppers", "parts", "measures", "linear"]
SUBSTITUTIONS = {
    r'evaluate\("grocery"': 'evaluate("orders.csv"',
    r'"grocery"': '"my-shop"',
    r"\b(10_000_000|1000)\b": "50",
    r"range\(500\)": "range(20)",
}
SCENARIO = {
    "world": "my-shop",
    "days": 7,
    "replicates": 1,
    "population": {"size": 100},
    "warmup": {"days": 14},
    "response": {"take": 0.8},
    "recommenders": ["popular"],
    "output": {"events": "all"},
}


@pytest.fixture(autouse=True)
def enter_example_directory(tmp_path, monkeypatch):
    """Change to a temporary directory, and create the data files and modules that the examples refer to."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    extract_fixtures(tmp_path, "world-with-customers", "study", "orders.csv", "users.csv")
    Path("world-with-customers").rename("my-shop")
    for name in MODULES:
        Path(f"{name}.py").write_text(read_example(name), "utf-8")
    yield
    for name in MODULES:
        sys.modules.pop(name, None)


def read_example(name):
    source = (EXAMPLE_DIRECTORY / f"{name}.py.txt").read_text("utf-8")
    for pattern, replacement in SUBSTITUTIONS.items():
        source = re.sub(pattern, replacement, source)
    return source


def run_example(name, **variables):
    """Execute the example `name`, and return its namespace.

    `variables` provides the names that earlier examples on the same page of the manual define.
    """
    namespace = {"footfall": footfall, **variables}
    exec(compile(read_example(name), name, "exec"), namespace)
    return namespace


def run_study(output_directory="output", **overrides):
    return footfall.run(SCENARIO | overrides, output_directory, jobs=1, threads=1)


def sum_metric(study, metric, arm="popular"):
    metrics = study.metrics
    return metrics.loc[(metrics["metric"] == metric) & (metrics["recommender"] == arm), "value"].sum()


def test_every_stored_example_is_used_here():
    source = Path(__file__).read_text("utf-8")
    names = {path.name.removesuffix(".py.txt") for path in EXAMPLE_DIRECTORY.iterdir()}
    assert names == {*MODULES, *re.findall(r'run_example\(\s*"([\w-]+)"', source)}


def test_top_revenue_respects_its_price_limit():
    arm = {"name": "mine", "kind": "mine.py:TopRevenue", "retrain": "1d", "params": {"highest_price": 5}}
    impressions = run_study(recommenders=[arm]).events("mine").query("action == 'impression'")
    prices = footfall.load_world("my-shop").catalogue.set_index("item")["price"]
    assert impressions["item"].nunique() >= 10
    assert impressions["item"].map(prices).max() < 5.5 < prices.max()


def test_pretrained_cosine_model_passes_the_checker_and_gets_more_clicks_than_random():
    runpy.run_path("train.py")
    from cosine import Cosine
    from mine import TopRevenue

    run_example("own-recommender-4", TopRevenue=TopRevenue, Cosine=Cosine)
    assert footfall.check_recommender(Cosine("cosine.npz", "ids.npy"), world="my-shop")["passed"].all()
    arm = {"kind": "cosine.py:Cosine", "params": {"model": "cosine.npz", "ids": "ids.npy"}}
    study = run_study(recommenders=["random", arm], population={"size": 300})
    assert sum_metric(study, "slate_clicks", "Cosine") > sum_metric(study, "slate_clicks", "random")


def test_custom_shopper_class_reduces_clicks_in_a_market_with_churn():
    """The example class `Tiring` is a shopper who examines fewer slate items after each slate shown."""
    population = {"size": 100, "churn_per_month": 0.3}
    default_study = run_study("built-in", population=population)
    custom_study = run_study("tiring", population=population | {"shopper": "shoppers.py:Tiring"})
    assert 0 < sum_metric(custom_study, "slate_clicks") < sum_metric(default_study, "slate_clicks")


def test_custom_response_scores_determine_slate_clicks():
    """The example class `Thrift` scores an item by `1 - price / dear`, so `dear` is a price limit."""
    response = {"take": 0.8, "own": 1, "prior": 0, "learned": 0, "spontaneous": 0, "imperative": 0}
    clicks = {}
    for price_limit in (0.5, 100):
        response_part = {"kind": "parts.py:Thrift", "params": {"dear": price_limit}}
        study = run_study(f"output-{price_limit}", response_part=response_part, response=response)
        clicks[price_limit] = sum_metric(study, "slate_clicks")
    assert clicks[0.5] < clicks[100]


def test_units_measure_equals_the_quantities_in_the_events():
    study = run_study(measures=["measures.py:Units"])
    assert sum_metric(study, "units") == study.events("popular")["quantity"].sum() > 0


def test_mesa_data_collector_records_seven_days():
    result = run_example("plugins-4")
    assert len(result["days"]) == 7
    assert result["days"]["visits"].min() > 0
    # In the example, `keen` contains the ids of a subset of the shoppers, and `lives` has a row for every shopper.
    assert set(result["keen"]) < set(result["lives"]["id"])
    assert result["expected_visits"] == pytest.approx(result["lives"].loc[7, "intensity"].sum())
    assert result["by_topic"]


def test_linear_policy_trains_and_runs_as_an_arm():
    pytest.importorskip("gymnasium")
    runpy.run_path("linear.py", run_name="__main__")
    # An observation has 8 fixed columns and one column for each of the 3 categories. The policy has 3 options.
    assert np.load("weights.npy").shape == (8 + 3, 3)
    arm = {"name": "trained", "kind": "linear.py:Linear", "params": {"weights": "weights.npy"}}
    assert sum_metric(run_study(recommenders=[arm]), "impressions", "trained") > 0


def test_reward_function_subtracts_the_cost_of_a_slate():
    gymnasium = pytest.importorskip("gymnasium")
    rewards = []
    for reward in ("revenue", run_example("reinforcement-learning-2")["reward"]):
        with gymnasium.make("footfall.gym:Footfall-v0", scenario={"world": "my-shop"}, reward=reward) as env:
            assert isinstance(env.unwrapped, footfall.ShopEnv)
            assert env.reset(seed=0)[1]["user"] >= 0
            rewards.append(env.step(1)[1])
    assert rewards[0] - rewards[1] == pytest.approx(0.05)


def test_evaluate_accepts_recommender_names_and_classes():
    from mine import TopRevenue

    table = run_example("evaluation-1", TopRevenue=TopRevenue)["table"]
    assert len(table) == 3 * 2  # one row for each of 3 recommenders and 2 values of k
    assert table["recall"].between(0, 1, inclusive="neither").all()
    columns = (
        "precision f1 mrr dcg ndcg happy iou nap users recall_low recall_high empty fallback fit_seconds"
    )
    assert set(columns.split()) <= set(table)


def test_first_study_prints_the_revenue_comparison(capsys):
    shutil.copytree("study", "results/first")
    assert set(run_example("first-study-1")["revenue"]["recommender"]) == {"none", "popular", "test"}
    assert "popular" in capsys.readouterr().out


def test_plot_is_saved_as_pdf():
    shutil.copytree("study", "results/default")
    run_example("report-1")
    assert Path("gini.pdf").read_bytes().startswith(b"%PDF")


def test_two_week_study_runs():
    study = run_example("studies-1")["study"]
    assert study.folder.samefile("results/two-weeks")
    assert study.metrics["date"].nunique() == 14
    assert set(study.events("popular", replicate=0)["source"]) == {"organic", "recommended"}


def test_fit_excludes_postage():
    shutil.rmtree("my-shop")
    world = run_example("own-data-1", orders="orders.csv")["world"]
    expected_items = set(pd.read_csv("orders.csv").query("user != 'guest'")["item"]) - {"POST"}
    assert set(world.catalogue["item"]) == expected_items
    assert set(footfall.load_world("my-shop").catalogue["item"]) == expected_items


def test_validate_finds_the_log_of_a_released_world():
    validation = run_example("validation-1")["found"]
    assert isinstance(validation, footfall.Validation)
    assert validation.passed in (True, False)
    assert validation.table["halves"].notna().any()
    assert validation.report.name == "validation.html"
    assert validation.report.with_name("validation.json").is_file()


def test_population_is_fitted_sampled_and_restored():
    rng = np.random.default_rng(0)
    customers = pd.DataFrame({"age": rng.integers(18, 80, 40), "size": rng.integers(1, 5, 40)})
    customers["spend"] = rng.gamma(2, 10, 40).round(2)
    customers.to_csv("customers.csv", index=False)
    customers[["spend"]].head(5).to_csv("partial.csv", index=False)
    result = run_example("population-1")
    assert len(result["young"]) == len(pd.read_parquet("new.parquet")) == 50
    assert result["young"]["age"].max() < 35
    # In the example, `whole` contains 20 imputed rows for each row of partial.csv.
    assert result["whole"]["spend"].tolist() == customers["spend"].head(5).repeat(20).tolist()
    assert result["whole"][["age", "size"]].notna().all(axis=None)
