"""Generation of a study's HTML report and chart files, using only the files in the study directory."""

import json
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from footfall.analysis.report.chart_registry import ChartRegistry
from footfall.analysis.report.dynamics_plots import DynamicsPlots
from footfall.analysis.report.rendering import render_template
from footfall.analysis.report.replay.html import render_replay_section
from footfall.analysis.report.study_plots import StudyPlots
from footfall.analysis.report.tables import build_gap_tables, build_metric_tables, build_shock_tables
from footfall.analysis.statistics import shock_recovery
from footfall.analysis.statistics.shock_effects import get_shock_effect
from footfall.analysis.statistics.verdicts import get_sampled_assumptions
from footfall.analysis.text import formatting, verdict_text
from footfall.analysis.text.conclusion import format_conclusion
from footfall.analysis.text.tables import (
    build_arm_result_rows,
    build_segment_tables,
    build_split_tables,
    format_sweep_cells,
)
from footfall.core.errors import InputError
from footfall.core.filesystem import atomic_directory_write
from footfall.simulation.results.file_names import (
    CHARTS_DIRECTORY,
    METRICS_FILE,
    REPORT_FILE,
    SCENARIO_FILE,
    SHOCKS_FILE,
    SUMMARY_FILE,
)
from footfall.simulation.results.summary_schema import STUDY_FORMAT_ID, STUDY_FORMAT_VERSION, StudySummary

# The keys of `StudySummary` without which the report cannot be rendered.
REQUIRED_SUMMARY_KEYS = {
    *("name", "world", "currency", "start", "days", "shoppers", "replicates", "seed", "baseline"),
    *("recommenders", "not_repeatable", "shocks", "metrics", "fitted", "assumed", "comparisons"),
    *("versions", "timings"),
}


class ReportInputs(NamedTuple):
    summary: StudySummary  # summary.json
    metrics: pd.DataFrame  # metrics.parquet
    scenario_text: str  # scenario.yaml
    counterfactual_metrics: pd.DataFrame | None  # shocks.parquet, if the study measured shock effects


def write_report(study_directory: Path) -> Path:
    """Write report.html and the chart files to `study_directory`, and return the path of report.html."""
    study_directory = Path(study_directory)
    chart_registry = ChartRegistry()
    html = _render_report(study_directory, _read_report_inputs(study_directory), chart_registry)
    with atomic_directory_write(study_directory, marker_name=REPORT_FILE) as staging_directory:
        (staging_directory / REPORT_FILE).write_text(html, encoding="utf-8")
    chart_registry.save(study_directory / CHARTS_DIRECTORY)
    return study_directory / REPORT_FILE


def _read_report_inputs(study_directory: Path) -> ReportInputs:
    """Read the study's files. Raise `InputError` if they are missing, unreadable or inconsistent."""

    def make_error(reason: str) -> InputError:
        hint = "Specify the directory that `footfall run SCENARIO --out DIR` wrote, or run the study again."
        return InputError(f"{study_directory} is not a study: {reason}. {hint}")

    if not study_directory.is_dir():
        raise make_error("there is no such directory")
    file_name = SUMMARY_FILE  # updated before each read, so that the error messages name the file
    try:
        summary: StudySummary = json.loads((study_directory / file_name).read_text(encoding="utf-8"))
        if not isinstance(summary, dict) or summary.get("format") != STUDY_FORMAT_ID:
            raise ValueError("Footfall did not write it")
        if summary.get("version") == STUDY_FORMAT_VERSION and (
            missing_keys := REQUIRED_SUMMARY_KEYS - summary.keys()
        ):
            raise ValueError(f"it lacks {', '.join(sorted(missing_keys))}")
        file_name = SCENARIO_FILE
        scenario_text = (study_directory / file_name).read_text(encoding="utf-8")
        file_name = METRICS_FILE
        metric_columns = ["recommender", "replicate", "date", "metric", "value"]
        metrics = pd.read_parquet(study_directory / file_name)[metric_columns]
        file_name = SHOCKS_FILE
        counterfactual_metrics = (
            pd.read_parquet(study_directory / file_name) if "shock_effects" in summary else None
        )
    except FileNotFoundError as error:
        raise make_error(f"it has no {file_name}") from error
    except (OSError, ValueError, KeyError) as error:
        raise make_error(f"its {file_name} cannot be read ({error})") from error
    if summary.get("version") != STUDY_FORMAT_VERSION:
        raise InputError(
            f"{study_directory} is a study of format version {summary.get('version')}, but this release of Footfall "
            f"reads version {STUDY_FORMAT_VERSION}. Use the release that wrote the study, or run the study again."
        )
    actual_dimensions = (
        set(metrics["recommender"].unique()),
        metrics["replicate"].nunique(),
        metrics["date"].nunique(),
    )
    if actual_dimensions != (set(summary["recommenders"]), summary["replicates"], summary["days"]):
        raise make_error("its metrics.parquet and summary.json describe different runs")
    return ReportInputs(summary, metrics, scenario_text, counterfactual_metrics)


def _render_report(study_directory: Path, inputs: ReportInputs, chart_registry: ChartRegistry) -> str:
    """Render report.html. The templates select the charts, create them and add them to `chart_registry`."""
    summary = inputs.summary
    plots = StudyPlots(summary, inputs.metrics, inputs.counterfactual_metrics)
    return render_template(
        "report.html",
        summary=summary,
        scenario_text=inputs.scenario_text,
        arm_styles=plots.arm_styles,
        replay_html=render_replay_section(study_directory, summary),
        plots=plots,
        chart_registry=chart_registry,
        verdict=plots.verdict,
        conclusion=format_conclusion(summary, plots.verdict),
        arm_results=build_arm_result_rows(plots.comparisons),
        metric_tables=build_metric_tables(summary, plots.comparisons, inputs.metrics),
        segment_tables=build_segment_tables(summary),
        gap_tables=build_gap_tables(summary),
        shock_tables=build_shock_tables(summary),
        split_tables=list(build_split_tables(summary)),
        get_shock_effect=get_shock_effect,
        dynamics_plots=DynamicsPlots(study_directory, summary),
        shock_recovery=shock_recovery,
        has_sampled_assumptions=bool(get_sampled_assumptions(summary)),
        formatting=formatting,
        verdict_text=verdict_text,
        format_sweep_cells=format_sweep_cells,
        format_date_range=_format_date_range,
    )


def _format_date_range(start: str, day_count: int) -> str:
    """Format the `day_count` days from the ISO date `start` as "1 Mar 2021 to 7 Mar 2021", or as a single date."""
    first_date = pd.Timestamp(start)
    distinct_bounds = dict.fromkeys([first_date, first_date + pd.Timedelta(days=day_count - 1)])
    return " to ".join(f"{bound.day} {bound:%b %Y}" for bound in distinct_bounds)
