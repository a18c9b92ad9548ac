"""Effects of each shock on each arm, relative to a counterfactual run without the shock. See docs/shocks.md.

`counterfactual_metrics` has the rows of shocks.parquet, and `shocks` is the `shocks` entry of summary.json. Shocks are
numbered from 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from footfall.analysis.statistics.paired_comparison import compare_arms
from footfall.analysis.statistics.shock_recovery import compute_quality_drop
from footfall.simulation.results.metric_registry import get_counterfactual_metrics
from footfall.simulation.results.summary_schema import ShockEntry

SALES_METRICS = ("revenue", "purchases", "visits")
PHASES = ("during", "after")
# These two labels replace the arm name in the `recommender` column of `CounterfactualPair.rows`.
SHOCKED = "shocked"
COUNTERFACTUAL = "counterfactual"
ALL_SHOCKS = 0  # the shock number of a counterfactual run that omits all shocks
_INTERVAL_SUFFIXES = ("", "_low", "_high")


class CounterfactualPair(NamedTuple):
    """The metrics of one arm with and without a shock. In `rows`, `recommender` is `SHOCKED` or `COUNTERFACTUAL`."""

    shock_number: int
    arm: str
    rows: pd.DataFrame


class ShockInterval(NamedTuple):
    """An interval of consecutive days in which a shock is active."""

    shock_number: int
    label: str
    start: pd.Timestamp
    day_count: int


def get_shock_intervals(shocks: Sequence[ShockEntry]) -> list[ShockInterval]:
    """List the active intervals of all `shocks`. A recurring shock has several, stored under the key `spans`."""
    return [
        ShockInterval(shock_number, shock["label"], pd.Timestamp(interval["start"]), interval["days"])
        for shock_number, shock in enumerate(shocks, 1)
        for interval in shock.get("spans", [shock])
    ]


def iterate_counterfactual_pairs(
    metrics: pd.DataFrame, counterfactual_metrics: pd.DataFrame
) -> Iterator[CounterfactualPair]:
    """Yield one pair per shock and arm, restricted to the metrics that counterfactual runs record."""
    metrics, counterfactual_metrics = (
        table[table["metric"].isin(get_counterfactual_metrics())]
        for table in (metrics, counterfactual_metrics)
    )
    for shock_number in counterfactual_metrics["shock"].unique():
        is_selected = counterfactual_metrics["shock"] == shock_number
        counterfactual_rows = counterfactual_metrics[is_selected].drop(columns="shock")
        for arm in metrics["recommender"].unique():
            run_tables = [
                table[table["recommender"] == arm].assign(recommender=run_label)
                for run_label, table in ((SHOCKED, metrics), (COUNTERFACTUAL, counterfactual_rows))
            ]
            yield CounterfactualPair(int(shock_number), arm, pd.concat(run_tables, ignore_index=True))


def compute_shock_effects(
    metrics: pd.DataFrame, counterfactual_metrics: pd.DataFrame, shocks: Sequence[ShockEntry]
) -> pd.DataFrame:
    """Return one row per shock and arm, with the effects on sales and the fields of `QualityDrop`.

    Effects are fractions of the counterfactual run's mean. The phase `after` covers all days after the shock's start
    on which the shock is inactive.
    """
    dates = pd.date_range(metrics["date"].min(), metrics["date"].max())
    records = []
    for shock_number, arm, rows in iterate_counterfactual_pairs(metrics, counterfactual_metrics):
        is_active = _compute_active_mask(
            shocks if shock_number == ALL_SHOCKS else [shocks[shock_number - 1]], dates
        )
        label = "all shocks together" if shock_number == ALL_SHOCKS else shocks[shock_number - 1]["label"]
        record = {"shock": shock_number, "label": label, "recommender": arm}
        is_after = is_active.cumsum().astype(bool) & ~is_active
        for phase, day_mask in zip(PHASES, (is_active, is_after), strict=True):
            record |= _compute_sales_effects(rows[rows["date"].isin(dates[day_mask])], phase)
        shocked_totals, counterfactual_totals = (
            table.groupby("date").sum().to_numpy().T for table in _get_slate_totals(rows).values()
        )
        records.append(
            record | compute_quality_drop(shocked_totals, counterfactual_totals, is_active)._asdict()
        )
    return pd.DataFrame(records)


def get_shock_effect(row: Mapping[str, Any], metric: str, phase: str) -> dict[str, float]:
    """Extract one relative effect from a `row` of `compute_shock_effects`, with the keys that the formatters expect.

    `low` and `high` repeat the relative bounds, because `includes_zero` reads these keys.
    """
    relative, low, high = (
        np.nan if (value := row[f"{metric}_{phase}{suffix}"]) is None else value
        for suffix in _INTERVAL_SUFFIXES
    )
    return {"relative": relative, "relative_low": low, "relative_high": high, "low": low, "high": high}


def compute_daily_quality(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert the `rows` of a `CounterfactualPair` to rows of the metric `quality`, the utility per impression."""
    quality_by_run = {
        run_label: totals["utility"] / totals["impressions"]
        for run_label, totals in _get_slate_totals(rows).items()
    }
    quality = pd.concat(quality_by_run, names=["recommender"])
    return quality.rename("value").reset_index().assign(metric="quality")


def _compute_active_mask(shocks: Sequence[ShockEntry], dates: pd.DatetimeIndex) -> np.ndarray:
    """Return a boolean mask of the `dates` on which any of `shocks` is active."""
    is_active = np.zeros(len(dates), bool)
    for interval in get_shock_intervals(shocks):
        start = (interval.start - dates[0]).days
        is_active[start : start + interval.day_count] = True
    return is_active


def _compute_sales_effects(rows: pd.DataFrame, phase: str) -> dict[str, float]:
    """Return the relative effects on `SALES_METRICS` within `rows`, with keys such as `revenue_during_low`."""
    comparisons = compare_arms(rows, COUNTERFACTUAL).to_dict("records") if len(rows) else []
    comparison_by_metric = {row["metric"]: row for row in comparisons if row["recommender"] == SHOCKED}
    return {
        f"{metric}_{phase}{suffix}": comparison_by_metric.get(metric, {}).get(f"relative{suffix}", np.nan)
        for metric in SALES_METRICS
        for suffix in _INTERVAL_SUFFIXES
    }


def _get_slate_totals(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return a mapping from `SHOCKED` and `COUNTERFACTUAL` to the run's utility and impressions by replicate and date.

    If the shocked run has fewer impressions per visit than the counterfactual run, its impression count is raised to
    the same rate. A slate position that the shock leaves empty thus counts as an impression with utility 0. Without
    this adjustment, sold-out items would not reduce the quality, which is the utility per impression.
    """
    pivoted = rows.pivot_table("value", ["recommender", "replicate", "date"], "metric")
    shocked, counterfactual = (pd.DataFrame(pivoted.xs(run_label)) for run_label in (SHOCKED, COUNTERFACTUAL))
    visit_ratio = shocked["visits"] / counterfactual["visits"]
    position_counts = np.fmax(shocked["impressions"], counterfactual["impressions"] * visit_ratio)
    table_by_run = {SHOCKED: shocked.assign(impressions=position_counts), COUNTERFACTUAL: counterfactual}
    return {run_label: table[["utility", "impressions"]] for run_label, table in table_by_run.items()}
