"""Text and HTML report of a validation. The terminal and the report share the table cells and the sentences.

A `table` parameter is the result table of `WorldValidator.run`.
"""

import calendar
import math

import pandas as pd

from footfall.analysis import charts
from footfall.analysis.report.rendering import render_template
from footfall.analysis.text.formatting import format_count, format_number
from footfall.analysis.validation.histograms import BIN_UPPER_BOUNDS, Histograms
from footfall.analysis.validation.statistics import ValidationStatistic
from footfall.analysis.validation.validator import (
    CLOSE,
    CLOSE_LIMIT_FACTOR,
    DIFFERS,
    MATCHES,
    MAX_CLOSE_EXCESS,
    MAX_SAMPLING_NOISE,
    TOO_NOISY,
    WorldValidator,
)

# Except for the first, the headers are also column names of the result table.
TABLE_HEADERS = ("", "log", "simulated", "distance", "halves", "tolerance", "verdict")
_MISSING_DATA_NOTES = {
    "hours": "Hours are not compared, because the log or the world has dates without times.",
    "prices": "Spend is not compared, because the log or the world has no prices.",
    "categories": "Categories are not compared, because most of the log's lines match no category of the world.",
    "items": "Individual items are not compared, because most of the log's lines match no item of the world.",
    "pairs": "The strongest pairs are not compared, because no items of the world co-occur significantly in the log.",
    "seasons": (
        "Item seasonality is not compared, because that requires significant seasonality in the log, and a period "
        "that is not later than the fitted one."
    ),
}


def format_table_cells(table: pd.DataFrame) -> list[list[str]]:
    """Format each row of `table` as cells in the order of `TABLE_HEADERS`. NaN becomes an empty cell."""
    rows = []
    for row in table.to_dict("records"):
        distance_format = "{:.1%}" if row["kind"] == "relative" else "{:.3f}"
        values = [
            "" if math.isnan(row[column]) else format_number(row[column]) for column in TABLE_HEADERS[1:3]
        ]
        distances = [
            "" if math.isnan(row[column]) else distance_format.format(row[column])
            for column in TABLE_HEADERS[3:6]
        ]
        rows.append([row["statistic"], *values, *distances, row["verdict"]])
    return rows


def format_validation_conclusion(table: pd.DataFrame) -> str:
    """Return one sentence that states whether the world passes the validation.

    The sentence lists the statistics with the verdict `DIFFERS` or, if there are none, those with the verdict `CLOSE`.
    """
    matching_names, close_names, differing_names = (
        table["statistic"][table["verdict"] == verdict] for verdict in (MATCHES, CLOSE, DIFFERS)
    )
    if len(differing_names):
        return f"Fails: the world differs from the log in {', '.join(differing_names)}."
    suffix = f", and is close in {', '.join(close_names)}" if len(close_names) else ""
    if noisy_count := int((table["verdict"] == TOO_NOISY).sum()):
        suffix += f"; the log is too noisy to compare {noisy_count} more"
    return f"Passes: the world matches the log in {format_count(len(matching_names), 'statistic')}{suffix}."


def format_validation_notes(validator: WorldValidator) -> list[str]:
    """Return notes on the compared period, the sample sizes and the statistics that are not compared."""
    log_summary = validator.log_summary
    world_summary = validator.world.log_summary
    if world_summary.is_declared:
        period = "the log's period; the world is declared, not fitted"
    elif log_summary.first_day > world_summary.last_day:
        period = (
            "later than the fitted period, so it tests prediction. In this period the log also has new users and "
            "new items"
        )
    elif log_summary.first_day >= world_summary.first_day and log_summary.last_day <= world_summary.last_day:
        period = "within the fitted period, so it tests in-sample fit, not prediction"
    else:
        period = (
            f"the log's period; the world was fitted on {world_summary.first_day} to {world_summary.last_day}"
        )
    notes = [
        f"The comparison covers {log_summary.first_day} to {log_summary.last_day}, which is {period}.",
        f"It uses {format_count(validator.replicate_count, 'simulated log')} of {validator.shopper_count:,} "
        "shoppers, without a recommender. Recommenders are scored on each user's first basket from "
        f"{validator.cutoff_time.date()} on.",
    ]
    if validator.sample_fraction < 1:
        notes.append(
            f"To match that number of shoppers, {validator.sample_fraction:.0%} of the real users were sampled."
        )
    if validator.unknown_item_line_fraction:
        notes.append(
            f"{validator.unknown_item_line_fraction:.1%} of the log's lines have items that are not in the "
            "world's catalogue."
        )
    return notes + [
        _MISSING_DATA_NOTES[key] for key, is_missing in validator.missing_data.items() if is_missing
    ]


def render_validation_report(
    world_name: str,
    validator: WorldValidator,
    table: pd.DataFrame,
    notes: list[str],
    *histograms: Histograms,
) -> str:
    """Render the HTML report. `histograms` are the real and the simulated histograms, in that order."""
    rows = table.to_dict("records")
    figures = [
        (row, _render_chart(validator, statistic, *histograms))
        for statistic, row in zip(validator.statistics, rows, strict=True)
        if statistic.axis_label and not math.isnan(row["distance"])
    ]
    return render_template(
        "validation.html",
        world_name=world_name,
        conclusion=format_validation_conclusion(table),
        passed=DIFFERS not in set(table["verdict"]),
        notes=notes,
        rows=zip(format_table_cells(table), table["kind"], strict=True),
        figures=figures,
        arm_styles=charts.VALIDATION_STYLES,
        close_limit_factor=CLOSE_LIMIT_FACTOR,
        max_close_excess=MAX_CLOSE_EXCESS,
        max_sampling_noise=MAX_SAMPLING_NOISE,
        seed=validator.seed,
    )


def _render_chart(validator: WorldValidator, statistic: ValidationStatistic, *histograms: Histograms) -> str:
    """Render the SVG chart of `statistic`. The chart type depends on the statistic's distance function."""
    real, simulated = map(statistic.compute_value, histograms)
    if statistic.distance_kind in ("largest gap", "shift"):
        return charts.render_cdf_chart(
            BIN_UPPER_BOUNDS, real, simulated, statistic.axis_label, statistic.name
        )
    if statistic.distance_kind == "1 - correlation":
        return charts.render_scatter_chart(real, simulated, statistic.axis_label, statistic.name)
    tick_labels_by_axis = {
        "Hour": [str(hour) if hour % 3 == 0 else "" for hour in range(24)],
        "Weekday": list(calendar.day_abbr),
        "Category": validator.world.log_summary.categories,
    }
    return charts.render_bar_chart(tick_labels_by_axis[statistic.axis_label], real, simulated, statistic.name)
