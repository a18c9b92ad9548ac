"""Rendering time and size of a report with 12 arms, 5 years, all metrics and two shocks.

python benchmarks/report.py STUDY OUT

STUDY is the directory of any study, whose summary and scenario are used as templates. OUT is the directory to create.
The metric values are random, because the cost of the report does not depend on them.
"""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import footfall
from footfall.analysis.statistics.paired_comparison import compare_arms, to_records
from footfall.analysis.statistics.shock_effects import compute_shock_effects
from footfall.simulation.results.metric_registry import get_counterfactual_metrics, get_metric_specs

ARM_NAMES = ["none", *(f"arm {i}" for i in range(1, 12))]
DAY_COUNT = 1826
REPLICATE_COUNT = 5


def main(study_directory: Path, output_directory: Path) -> None:
    summary = footfall.Study(study_directory).summary
    rng = np.random.default_rng(0)
    dates = pd.date_range(summary["start"], periods=DAY_COUNT)
    axes = {
        "recommender": ARM_NAMES,
        "metric": list(get_metric_specs()),
        "replicate": range(REPLICATE_COUNT),
        "date": dates,
    }
    metrics = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    shape = tuple(map(len, axes.values()))
    trend = rng.normal(0, 0.03, (*shape[:2], 1, 1)) * np.linspace(0.2, 1, DAY_COUNT)
    metrics["value"] = (0.5 * (1 + trend + rng.normal(0, 0.02, shape))).ravel()
    intervals = [{"start": str(dates[day_index].date()), "days": 60} for day_index in (300, 900)]
    shocks = [{"label": "a shock", **interval, "spans": [interval]} for interval in intervals]
    factual_metrics = metrics[metrics["metric"].isin(get_counterfactual_metrics())]
    counterfactual_metrics = pd.concat(
        factual_metrics.assign(
            shock=shock_number, value=factual_metrics["value"] * rng.normal(1, 0.01, len(factual_metrics))
        )
        for shock_number in (1, 2)
    )

    summary = {key: value for key, value in summary.items() if key != "verdict"} | {
        "days": DAY_COUNT,
        "replicates": REPLICATE_COUNT,
        "baseline": ARM_NAMES[0],
        "recommenders": ARM_NAMES,
        "assumed": [],
        "shocks": shocks,
        "comparisons": to_records(compare_arms(metrics, ARM_NAMES[0])),
        "shock_effects": to_records(compute_shock_effects(metrics, counterfactual_metrics, shocks)),
    }
    output_directory.mkdir()
    metrics.to_parquet(output_directory / "metrics.parquet")
    counterfactual_metrics.to_parquet(output_directory / "shocks.parquet")
    (output_directory / "summary.json").write_text(json.dumps(summary))
    shutil.copy(study_directory / "scenario.yaml", output_directory)
    start_time = time.process_time()
    report_path = footfall.report(output_directory)
    print(f"{time.process_time() - start_time:.1f} s of CPU time, {report_path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
