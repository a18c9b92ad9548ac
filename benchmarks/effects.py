"""The figures in docs/effects.md, computed from completed studies of the bundled scenarios that the page names.

python benchmarks/effects.py [RESULTS [SCENARIO]...]

RESULTS (default: results) contains one study directory per scenario. The intervals are 95% Student's t confidence
intervals over replicates.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import footfall
from footfall.analysis.statistics.sweep import pivot_by_replicate
from footfall.simulation.config.loader import load_scenario

DAYS_PER_QUARTER = 91
DAYS_PER_MONTH = 28
FIRST_QUARTER = slice(DAYS_PER_QUARTER)
LAST_QUARTER = slice(-DAYS_PER_QUARTER, None)
LAST_MONTH = slice(-DAYS_PER_MONTH, None)


def aggregate_metric(metrics: pd.DataFrame, metric: str, day_slice: slice = slice(None)) -> pd.DataFrame:
    """Aggregate `metric` over the days in `day_slice`. Return one row per replicate and one column per arm."""
    dates = np.unique(metrics["date"])[day_slice]
    return pivot_by_replicate(metrics[metrics["date"].isin(dates)]).loc[metric]


def print_estimate(label: str, samples: pd.Series, format_spec: str = "+.4f") -> None:
    """Print the mean of `samples` and its confidence interval."""
    low, high = stats.ttest_1samp(samples, 0).confidence_interval()
    print(f"  {label}: {samples.mean():{format_spec}} ({low:{format_spec}} to {high:{format_spec}})")


def print_relative_change(label: str, treatment: pd.Series, baseline: pd.Series) -> None:
    """Print the paired difference `treatment - baseline` as a fraction of the mean of `baseline`."""
    print_estimate(
        f"{label}, {treatment.mean():.4g} against {baseline.mean():.4g}",
        (treatment - baseline) / baseline.mean(),
        "+.2%",
    )


def print_feedback_effects(study: footfall.Study) -> None:
    baselines_by_metric = {
        "homogenisation": ("als-once", "oracle", "none"),
        "slate_utility": ("als-once", "oracle"),
        "gini": ("none",),
        "variety": ("none",),
    }
    for metric, baselines in baselines_by_metric.items():
        last_quarter = aggregate_metric(study.metrics, metric, LAST_QUARTER)
        for baseline in baselines:
            print_relative_change(
                f"{metric}, als against {baseline}", last_quarter["als"], last_quarter[baseline]
            )


def print_minority_taste_effects(study: footfall.Study) -> None:
    for metric in ("shown_popularity", "coverage"):
        first_quarter = aggregate_metric(study.metrics, metric, FIRST_QUARTER)
        last_quarter = aggregate_metric(study.metrics, metric, LAST_QUARTER)
        print_relative_change(
            f"{metric}, als against als-once", last_quarter["als"], last_quarter["als-once"]
        )
        for arm in ("als", "als-once"):
            print_relative_change(
                f"{metric}, {arm}, last against first quarter", last_quarter[arm], first_quarter[arm]
            )
    drift_by_segment = {}
    for segment, segment_metrics in study.segments.groupby("segment"):
        last_quarter = aggregate_metric(segment_metrics, "taste_drift", LAST_QUARTER)
        drift_by_segment[segment] = last_quarter["als"] - last_quarter["none"]
    print_relative_change(
        "taste_drift from als, minority against majority",
        drift_by_segment["minority"],
        drift_by_segment["majority"],
    )


def print_taste_drift_effects(study: footfall.Study) -> None:
    fixed_catalogue, growing_catalogue = (
        aggregate_metric(study.point(point_index).metrics, "taste_drift", LAST_MONTH)
        for point_index in (0, 1)
    )
    for arm, baseline in (("als", "random"), ("oracle", "als"), ("oracle-exploring", "oracle")):
        print_relative_change(
            f"taste_drift, {arm} against {baseline}", fixed_catalogue[arm], fixed_catalogue[baseline]
        )
    print_relative_change(
        "taste_drift, oracle with new items against without",
        growing_catalogue["oracle"],
        fixed_catalogue["oracle"],
    )


def print_offline_online_agreement(study: footfall.Study) -> None:
    """Compare each arm's offline NDCG with its online click rate and revenue.

    The offline log is exported from the first replicate without a recommender. Its first quarter is the training
    period, and its second quarter is the test period.
    """
    scenario_path = study.folder / "scenario.yaml"
    arms = [
        arm.model_dump()
        for arm in load_scenario(scenario_path).scenario.recommenders
        if not arm.shows_no_slates
    ]
    cutoff_time = pd.Timestamp(study.summary["start"]) + pd.Timedelta(days=DAYS_PER_QUARTER)
    with tempfile.TemporaryDirectory() as directory:
        dataset = footfall.export(
            scenario_path, directory, set={"days": 2 * DAYS_PER_QUARTER}, recommender="none"
        )
        scores = footfall.evaluate(
            dataset.directory / "events.parquet",
            arms,
            cut=cutoff_time.date(),
            users=dataset.directory / "users.parquet",
            items=dataset.directory / "items.parquet",
        )
    offline_ndcg = scores.set_index("recommender")["ndcg"].sort_values()
    click_rate = aggregate_metric(study.metrics, "click_rate")
    revenue = aggregate_metric(study.metrics, "revenue")
    revenue_lift = revenue.sub(revenue["none"], axis=0) / revenue["none"].mean()
    for arm, ndcg in offline_ndcg.items():
        print(f"  {arm}: offline NDCG@10 {ndcg:.4f}")
        print_estimate("  click_rate", click_rate[arm], ".2%")
        print_estimate("  revenue against none", revenue_lift[arm], "+.2%")
    # Both halves include the median arm.
    median_index = len(offline_ndcg) // 2
    worse_half = offline_ndcg[: median_index + 1]
    better_half = offline_ndcg[median_index:]
    for metric, online_values in {"click_rate": click_rate, "revenue": revenue_lift}.items():
        correlations = online_values[offline_ndcg.index].corrwith(offline_ndcg, axis=1, method="spearman")
        print_estimate(f"{metric}: rank correlation with the offline score", correlations, "+.2f")
        slopes = [
            pd.Series(np.polyfit(half, online_values[half.index].T, 1)[0])
            for half in (better_half, worse_half)
        ]
        print_relative_change(f"{metric}: slope among the better half against the worse", *slopes)


def print_symbiosis_bias(study: footfall.Study) -> None:
    """Print the effects of the A/B tests, and compare each group of `ucb-shared` with its full-population arm."""
    for row in study.split_effects.query("metric in ('slate_clicks', 'revenue')").itertuples():
        interval = f"{row.relative_low:+.2%} to {row.relative_high:+.2%}"
        print(f"  {row.split}, {row.metric}, {row.quantity}: {row.relative:+.2%} ({interval})")
    group_metrics = pd.read_parquet(study.folder / "groups.parquet").query("split == 'ucb-shared'")
    for group, arm in (("control", "greedy"), ("treatment", "ucb")):
        revenue = aggregate_metric(group_metrics[group_metrics["group"] == group], "revenue")
        print_relative_change(
            f"revenue of the {arm} group, in the test against its full arm",
            revenue["ucb-shared"],
            revenue[arm],
        )


def print_taste_mix_effects(study: footfall.Study) -> None:
    # At sweep point i, a fraction i / 10 of the viewers has broad taste.
    ndcg = pd.DataFrame({i / 10: aggregate_metric(study.point(i).metrics, "ndcg")["ucb"] for i in range(11)})
    for broad_fraction in ndcg:
        print_estimate(f"ndcg with {broad_fraction:.0%} broad", ndcg[broad_fraction], ".3f")
    slopes = pd.Series(np.polyfit(ndcg.columns.astype(float), ndcg.T, 1)[0])
    print_estimate("slope over the broad fraction", slopes, "+.3f")


PRINTER_BY_SCENARIO = {
    "feedback": print_feedback_effects,
    "minority-tastes": print_minority_taste_effects,
    "taste-drift": print_taste_drift_effects,
    "offline-online": print_offline_online_agreement,
    "symbiosis": print_symbiosis_bias,
    "taste-mix": print_taste_mix_effects,
}

if __name__ == "__main__":
    results_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
    for scenario_name in sys.argv[2:] or PRINTER_BY_SCENARIO:
        print(scenario_name)
        PRINTER_BY_SCENARIO[scenario_name](footfall.Study(results_directory / scenario_name))
