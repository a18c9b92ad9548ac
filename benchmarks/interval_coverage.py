"""Coverage of the 95% confidence intervals, and the variance reduction from pairing arms. See docs/accuracy.md."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from footfall.analysis.statistics.paired_comparison import aggregate_by_replicate, compare_arms
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.execution.runner import ArmRunner
from footfall.simulation.market.replicate import sample_profiles
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.results.file_names import METRICS_FILE

SMALL_WORLD_YAML = """
lines: 3
categories:
  food: {visits: 8, items: 60, price: 3}
  drink: {visits: 3, items: 30, price: 2}
  toys: {visits: 1, items: 30, price: 12}
"""


def simulate_revenue(scenario, seeds):
    """Run `scenario` once for each of `seeds`, and yield the revenue rows of each study's metrics table.

    The studies are equivalent to those of `footfall.run`, but write no output directory.
    """
    world = None
    for seed in seeds:
        plan, world_source = make_plan(load_scenario(scenario | {"seed": seed}))
        world = world or world_source.load()
        runner = ArmRunner(world, plan, thread_count=1)
        run_outputs = []
        for replicate_index in range(plan.scenario.replicates):
            profiles = sample_profiles(world, plan, replicate_index)
            run_outputs += [
                runner.run(replicate_index, arm, profiles, lambda: None) for arm in plan.scenario.recommenders
            ]
        yield pd.concat(tables[METRICS_FILE] for tables in run_outputs).query("metric == 'revenue'")


def measure_coverage(study_count, shopper_count, day_count):
    """Print how often the confidence interval of `popular` against `none` covers the long-run revenue difference."""
    with tempfile.TemporaryDirectory() as directory:
        world_path = Path(directory, "small.yaml")
        world_path.write_text(SMALL_WORLD_YAML)
        scenario = {
            "world": str(world_path),
            "days": day_count,
            "warmup": {"days": 2},
            "population": {"size": shopper_count},
            "recommenders": ["none", "popular"],
        }
        comparisons = pd.DataFrame(
            [
                compare_arms(revenue, "none").iloc[1]
                for revenue in simulate_revenue(scenario, range(study_count))
            ]
        )
    differences = comparisons["difference"]
    # The leave-one-out mean makes each study's reference value independent of that study's replicates.
    reference_differences = (differences.sum() - differences) / (study_count - 1)
    fraction_above = (comparisons["low"] > reference_differences).mean()
    fraction_below = (comparisons["high"] < reference_differences).mean()
    coverage = 1 - fraction_above - fraction_below
    coverage_standard_error = np.sqrt(coverage * (1 - coverage) / study_count)
    print(
        f"long-run difference {reference_differences.mean():.2f} ± {differences.sem():.2f} per day, "
        f"or {comparisons['relative'].mean():.2%}"
    )
    print(f"covered in {coverage:.1%} ± {coverage_standard_error:.1%} of {study_count:,} studies")
    print(
        f"the interval was above the long-run difference in {fraction_above:.1%}, and below in {fraction_below:.1%}"
    )


def measure_variance_reduction(replicate_count, shopper_count, day_count):
    """Print the ratio of the unpaired to the paired variance of the revenue difference of `popular` and `als`."""
    scenario = {
        "world": "grocery",
        "days": day_count,
        "replicates": replicate_count,
        "assumptions": "fixed",
        "population": {"size": shopper_count},
        "recommenders": ["popular", "als"],
    }
    (revenue,) = simulate_revenue(scenario, [1])
    for label, first_date in {"whole run": None, "last 30 days": revenue["date"].unique()[-30]}.items():
        popular_revenue, als_revenue = aggregate_by_replicate(revenue, first_date).values[0]
        variance_ratio = (popular_revenue.var() + als_revenue.var()) / (popular_revenue - als_revenue).var()
        print(f"{label}: the unpaired variance is {variance_ratio:.1f} times the paired variance")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["coverage", "pairing"])
    parser.add_argument("--count", type=int, help="number of studies (coverage) or of replicates (pairing)")
    parser.add_argument("--shoppers", type=int)
    parser.add_argument("--days", type=int)
    arguments = parser.parse_args()
    if arguments.mode == "coverage":
        measure_coverage(arguments.count or 1_000, arguments.shoppers or 500, arguments.days or 4)
    else:
        measure_variance_reduction(arguments.count or 10, arguments.shoppers or 1_000, arguments.days or 730)
    print(f"{time.process_time():.0f} s of CPU time")
