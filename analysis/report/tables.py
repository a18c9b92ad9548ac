"""Data for the report's tables of all metrics, of segment gaps and of shock effects."""

import math
from typing import NamedTuple, get_args

import pandas as pd

from footfall.analysis.statistics.paired_comparison import from_records
from footfall.analysis.statistics.shock_effects import PHASES, SALES_METRICS
from footfall.analysis.text.conclusion import get_metric_unit
from footfall.analysis.text.formatting import ResultRow
from footfall.simulation.results.metric_registry import ReportGroup, get_metric_spec
from footfall.simulation.results.summary_schema import ShockEffect, StudySummary

REPORTED_GAP_METRICS = ("revenue_per_shopper", "ndcg", "satisfaction", "retention", "variety")


class MetricTable(NamedTuple):
    """The comparison of all arms on one metric."""

    title: str
    unit: str
    rows: list[ResultRow]  # one row of `compare_arms` per arm
    description: str = ""
    has_missing_days: bool = False  # whether some run lacks a value on a day on which the metric is expected


class ShockTable(NamedTuple):
    """The effects of one shock on all arms."""

    shock_number: int
    rows: list[ShockEffect]  # one row per arm
    columns: list[tuple[str, str]]  # (metric, phase), where the phase is "during" or "after" the shock
    has_slates: bool  # whether any arm shows slates, so that slate quality can be reported


def build_metric_tables(
    summary: StudySummary, comparisons: pd.DataFrame, metrics: pd.DataFrame
) -> dict[str, list[MetricTable]]:
    """Build one table per metric, grouped by the title of the report section. Empty groups are omitted."""
    finite_value_counts = metrics.loc[metrics["value"].abs() < math.inf, "metric"].value_counts()
    run_count = len(summary["recommenders"]) * summary["replicates"]
    day_count = summary["days"]
    tables_by_group: dict[str, list[MetricTable]] = {group: [] for group in get_args(ReportGroup)}
    for metric, rows in _group_rows_by_metric(comparisons).items():
        spec = get_metric_spec(metric)
        expected_value_count = run_count * (day_count // 7 if spec.is_weekly else day_count)
        table = MetricTable(
            title=spec.title,
            unit=get_metric_unit(metric, summary),
            rows=rows,
            description=spec.description,
            has_missing_days=finite_value_counts.get(metric, 0) < expected_value_count,
        )
        tables_by_group[spec.report_group].append(table)
    return {group: tables for group, tables in tables_by_group.items() if tables}


def build_gap_tables(summary: StudySummary) -> dict[str, list[MetricTable]]:
    """Return a mapping from segment name to its gap tables, one for each measured metric in `REPORTED_GAP_METRICS`.

    A gap is the segment's value minus the mean of the other segments.
    """
    records = [
        row
        for row in summary.get("segment_gaps", [])
        if row["metric"] in REPORTED_GAP_METRICS and row["mean"] is not None
    ]
    return {
        str(segment): [
            MetricTable(get_metric_spec(metric).title, get_metric_unit(metric, summary), rows)
            for metric, rows in _group_rows_by_metric(segment_rows).items()
        ]
        for segment, segment_rows in (from_records(records).groupby("segment", sort=False) if records else ())
    }


def build_shock_tables(summary: StudySummary) -> list[ShockTable]:
    """Build one table per shock, with columns only for the phases that have data."""
    effects = summary.get("shock_effects", [])
    tables = []
    for shock_number in dict.fromkeys(row["shock"] for row in effects):
        rows = [row for row in effects if row["shock"] == shock_number]
        phases = [phase for phase in PHASES if any(row.get(f"visits_{phase}") is not None for row in rows)]
        has_slates = any(row["quality_fall"] is not None for row in rows)
        columns = [(metric, phase) for phase in phases for metric in SALES_METRICS]
        tables.append(ShockTable(shock_number, rows, columns, has_slates))
    return tables


def _group_rows_by_metric(table: pd.DataFrame) -> dict[str, list[ResultRow]]:
    rows_by_metric: dict[str, list[ResultRow]] = {}
    for row in table.to_dict("records"):
        rows_by_metric.setdefault(row["metric"], []).append(row)
    return rows_by_metric
