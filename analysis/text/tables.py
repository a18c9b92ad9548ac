"""Result tables of a study, for the terminal and the report: arms, verdicts, sweeps, A/B tests and segments."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from footfall.analysis.statistics.ab_effects import SPLIT_QUANTITIES
from footfall.analysis.statistics.paired_comparison import from_records
from footfall.analysis.text.formatting import (
    MISSING_TEXT,
    ResultRow,
    format_number,
    format_relative_difference,
    includes_zero,
)
from footfall.analysis.text.verdict_text import (
    SIMULATION_DISCLAIMER,
    format_effect_size,
    format_verdict_label,
    format_verdict_scope,
)
from footfall.simulation.results.metric_registry import get_metric_spec
from footfall.simulation.results.summary_schema import SplitEntry, StudySummary, Verdict


class ArmResultRow(NamedTuple):
    """The main results of one arm: three rows of `compare_arms` and three formatted percentages."""

    arm: str
    revenue: ResultRow
    visits: ResultRow
    purchases: ResultRow
    attributed_percent: str  # percentage of revenue from purchases through a slate
    empty_percent: str  # percentage of visits with an empty slate
    fallback_percent: str  # percentage of visits with a fallback slate


def build_arm_result_rows(comparisons: pd.DataFrame) -> list[ArmResultRow]:
    """Build one row per arm from the result of `compare_arms`. Absent metrics are treated as NaN."""
    arms = list(comparisons["recommender"].unique())
    metrics = ["revenue", "visits", "purchases", "attributed_revenue", "empty_slates", "fallback_slates"]
    full_index = pd.MultiIndex.from_product([metrics, arms])
    rows = comparisons.set_index(["metric", "recommender"]).reindex(full_index).astype(float).to_dict("index")
    results = []
    for arm in arms:
        revenue, visits, purchases, attributed_revenue, empty_slates, fallback_slates = (
            rows[metric, arm] for metric in metrics
        )
        results.append(
            ArmResultRow(
                arm=arm,
                revenue=revenue,
                visits=visits,
                purchases=purchases,
                attributed_percent=_format_fraction(attributed_revenue, revenue),
                empty_percent=_format_fraction(empty_slates, visits),
                fallback_percent=_format_fraction(fallback_slates, visits),
            )
        )
    return results


def _format_fraction(numerator: ResultRow, denominator: ResultRow) -> str:
    """Format the ratio of the two rows' means as a percentage."""
    fraction = numerator["mean"] / (denominator["mean"] or math.nan)
    return MISSING_TEXT if math.isnan(fraction) else f"{fraction:.{2 if 0 < fraction < 0.01 else 1}%}"


def build_results_table(comparisons: pd.DataFrame, baseline: str) -> Table:
    """Build the terminal table with one row per arm, from the result of `compare_arms`.

    The table fits 80 columns. In a narrower terminal the cells wrap, so that no number is truncated.
    """
    results = build_arm_result_rows(comparisons)
    treatments = [result for result in results if result.arm != baseline]
    notes = []
    if treatments:
        notes.append(f"Changes are paired differences from {baseline}.")
        if all(math.isnan(result.revenue["low"]) for result in treatments):
            notes.append("One replicate gives no confidence intervals: any change may be random variation.")
        elif any(
            includes_zero(row)
            for result in treatments
            for row in (result.revenue, result.visits, result.purchases)
        ):
            notes.append("~ marks a change whose 95% confidence interval includes zero.")
    notes.append("Attributed revenue comes through a slate, whether or not it is incremental.")
    for slate_kind in ("empty", "fallback"):
        percent_by_arm = {
            result.arm: getattr(result, f"{slate_kind}_percent") for result in results if result.arm != "none"
        }
        if entries := [
            f"{arm} {percent}"
            for arm, percent in percent_by_arm.items()
            if percent not in ("0.0%", MISSING_TEXT)
        ]:
            notes.append(f"{slate_kind.capitalize()} slates: {', '.join(entries)}.")

    table = _create_table("\n".join(notes))
    table.add_column("Recommender", overflow="fold", max_width=15)
    for header in (
        "Revenue\nper day",
        "Revenue change\n(95% interval)",
        "Visits\nchange",
        "Lines\nchange",
        "Attributed\nshare",
    ):
        table.add_column(header, justify="right", overflow="fold")
    for result in results:
        changes = ["baseline", "", ""]
        if result.arm != baseline:
            changes = [_format_change(row) for row in (result.revenue, result.visits, result.purchases)]
            if interval := format_relative_difference(result.revenue)[1]:
                changes[0] += f" ({interval})"
        cells = (result.arm, format_number(result.revenue["mean"]), *changes, result.attributed_percent)
        table.add_row(*map(Text, cells))
    return table


def _format_change(row: ResultRow) -> str:
    """Format the relative difference, with the prefix "~" if its confidence interval includes zero."""
    is_unclear = includes_zero(row) and not math.isnan(row["relative"])
    return ("~" if is_unclear else "") + format_relative_difference(row)[0]


def format_verdict_cells(verdict: Verdict) -> tuple[list[str], list[list[str]], str]:
    """Return (header, rows, caption) of the verdict table, which has one row per arm and one column per metric."""
    metrics = dict.fromkeys(row["metric"] for row in verdict["rows"])
    cells_by_arm: dict[str, list[str]] = {}
    for row in verdict["rows"]:
        cell = f"{format_effect_size(row)}\n{format_verdict_label(row)}"
        if row["replicates_needed"]:
            footnote_marker = "*" * (row["cause"] == "assumptions")
            cell += f"\nReplicates needed: {row['replicates_needed']:,.0f}{footnote_marker}"
        cells_by_arm.setdefault(row["recommender"], []).append(cell)
    caption = format_verdict_scope(verdict)
    if any(row["replicates_needed"] for row in verdict["rows"]):
        caption += " 'Replicates needed' estimates the total number of replicates for a conclusive result."
    if any(row["replicates_needed"] and row["cause"] == "assumptions" for row in verdict["rows"]):
        caption += (
            " * The uncertainty probably comes from the assumptions rather than from random variation, "
            "so narrow their ranges."
        )
    header = [f"Against {verdict['against']}", *(get_metric_spec(metric).title for metric in metrics)]
    return header, [[arm, *cells] for arm, cells in cells_by_arm.items()], caption


def format_sweep_cells(summary: StudySummary) -> tuple[list[str], list[list[str]], str]:
    """Return (header, rows, caption) of the table of a parameter sweep.

    The table shows the verdict's primary metric, with one row per sweep point and arm.
    """
    metric = summary["verdict"]["metric"]
    points = summary["sweep"]["points"]
    rows = []
    for row in summary["sweep"]["comparisons"]:
        if row["metric"] == metric:
            point = points[row["point"]]
            shift = {"difference": row["shift"], "low": row["shift_low"], "high": row["shift_high"]}
            mean_text = format_number(row["mean"])
            change_text = "baseline" if row["recommender"] == point["baseline"] else format_effect_size(row)
            shift_text = format_effect_size(shift) * bool(row["point"])  # empty at point 0
            rows.append([point["label"], row["recommender"], mean_text, change_text, shift_text])
    header = [
        "Point",
        "Recommender",
        get_metric_spec(metric).title,
        "Against the baseline",
        "Against the first point",
    ]
    caption = (
        "The values cover the entire run. The 95% confidence intervals are paired, and are not corrected for "
        f"multiple comparisons. {SIMULATION_DISCLAIMER}"
    )
    return header, rows, caption


def build_text_table(header: list[str], rows: list[list[str]], caption: str) -> Table:
    """Build a terminal table from plain strings, which are not parsed as Rich markup."""
    table = _create_table(caption)
    for column_title in header:
        table.add_column(Text(column_title), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _create_table(caption: str) -> Table:
    return Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 1, 0, 0),
        pad_edge=False,
        caption=Text(f"\n{caption}"),
        caption_justify="left",
        caption_style="dim",
    )


def build_split_tables(summary: StudySummary) -> Iterator[tuple[SplitEntry, dict[str, dict[str, ResultRow]]]]:
    """Yield each A/B test in `summary` with its effects as `effects[metric][quantity]`. None becomes NaN."""
    for split in summary.get("splits", []):
        effects: dict[str, dict[str, ResultRow]] = {}
        for row in summary["split_effects"]:
            if row["split"] == split["name"]:
                effect = {key: float("nan") if value is None else value for key, value in row.items()}
                effects.setdefault(row["metric"], {})[row["quantity"]] = effect
        yield split, effects


def format_split_lines(summary: StudySummary) -> Iterator[str]:
    """Yield one line of terminal output on the revenue effects of each A/B test in `summary`."""
    for split, effects in build_split_tables(summary):
        estimate, launch, bias = (
            _format_relative_with_interval(effects["revenue"][quantity]) for quantity in SPLIT_QUANTITIES[:3]
        )
        yield (
            f"A/B test '{split['name']}' compares {split['treatment']} with {split['control']} on {split['data']} "
            f"training data. It estimates a change of {estimate} in revenue per shopper; a full launch gives "
            f"{launch}; the bias is {bias}."
        )


def _format_relative_with_interval(row: ResultRow) -> str:
    value, interval = format_relative_difference(row)
    return f"{value} ({interval})" if interval else value


class SegmentTable(NamedTuple):
    """The contents of the report's table for one segment."""

    name: str
    conditions: dict[str, Any]  # maps each attribute to the values that define the segment
    mean_member_count: float
    arms: list[tuple[ArmResultRow, ResultRow]]  # each arm's main results and its `revenue_per_shopper` row


def build_segment_tables(summary: StudySummary) -> list[SegmentTable]:
    tables = []
    for segment in summary.get("segments", []):
        rows = from_records(
            [row for row in summary["segment_comparisons"] if row["segment"] == segment["name"]]
        )
        member_rows, revenue_rows = (
            rows[rows["metric"] == metric] for metric in ("members", "revenue_per_shopper")
        )
        results = build_arm_result_rows(rows.drop(columns="segment"))
        tables.append(
            SegmentTable(
                name=segment["name"],
                conditions=segment["given"],
                mean_member_count=member_rows["mean"].iloc[0],
                arms=list(zip(results, revenue_rows.to_dict("records"), strict=True)),
            )
        )
    return tables
