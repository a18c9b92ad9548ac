"""Heat map of visits or purchases by hour and date, in a window around a shock."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from footfall.analysis import charts
from footfall.analysis.charts.figure import get_chart
from footfall.analysis.statistics.shock_effects import get_shock_intervals
from footfall.analysis.text.formatting import format_count
from footfall.simulation.results.summary_schema import ShockEntry

HOURLY_METRICS = ("visits", "purchases")
_DEFAULT_WINDOW_DAYS = 28  # length of the window if the study has no shock
_MIN_MARGIN_DAYS = 14  # minimum number of days shown before and after the shock, if the run has them
_MAX_COLUMNS = 120  # In a window with more days than this, each column averages one or more weeks.


class HeatMapWindow(NamedTuple):
    """The metric and the days that a heat map shows. Days are indices from the start of the run."""

    metric: str
    days: range
    period_days: int  # number of days that one column averages
    shock_days: range  # empty if the study has no shock
    shock_label: str


def select_window(daily_totals: pd.DataFrame, shocks: Sequence[ShockEntry]) -> HeatMapWindow:
    """Select the metric and the days to show: the shock interval with the largest effect, plus a margin of days.

    The effect is the mean of `abs(value - median) / median` over the days of the interval, where `median` is computed
    from all other days. If there are no `shocks`, the first days of the run are selected. `daily_totals` has one row
    per date and one column per metric.
    """
    labelled_intervals = []
    for interval in get_shock_intervals(shocks):
        start = (interval.start - daily_totals.index[0]).days
        labelled_intervals.append((range(start, start + interval.day_count), interval.label))
    if not labelled_intervals:
        return HeatMapWindow(
            metric=daily_totals.columns[0],
            days=range(min(len(daily_totals), _DEFAULT_WINDOW_DAYS)),
            period_days=1,
            shock_days=range(0),
            shock_label="",
        )

    def compute_deviation(candidate: tuple[str, tuple[range, str]]) -> float:
        metric, (shock_days, _) = candidate
        values = daily_totals[metric].to_numpy()
        median = np.median(np.delete(values, shock_days) if len(shock_days) < len(values) else values)
        return np.abs(values[shock_days.start : shock_days.stop] - median).mean() / max(median, 1)

    metric, (shock_days, shock_label) = max(
        product(daily_totals.columns, labelled_intervals), key=compute_deviation
    )
    margin_days = max(_MIN_MARGIN_DAYS, len(shock_days) // 4)
    start = max(shock_days.start - margin_days, 0)
    stop = min(shock_days.stop + margin_days, len(daily_totals))
    period_days = 1 if stop - start <= _MAX_COLUMNS else 7 * math.ceil((stop - start) / 7 / _MAX_COLUMNS)
    return HeatMapWindow(metric, range(start, stop), period_days, shock_days, shock_label)


def draw_heat_map(
    hourly_rows: pd.DataFrame, arm: str, shocks: Sequence[ShockEntry], metric: str | None = None
) -> charts.Chart:
    """Draw the heat map from the rows of hours.parquet for `arm`. If `metric` is None, `select_window` chooses it."""
    daily_totals = hourly_rows.groupby("date")[[metric] if metric else list(HOURLY_METRICS)].sum()
    metric, days, period_days, shock_days, shock_label = select_window(daily_totals, shocks)
    hourly_counts = hourly_rows[metric].to_numpy().reshape(-1, 24)
    start_date = daily_totals.index[0]
    shown_day_count = len(days) - len(days) % period_days
    cells = hourly_counts[days.start :][:shown_day_count].reshape(-1, period_days, 24).mean(axis=1).T
    # If there is a large peak, a square-root colour scale keeps the other days legible.
    gamma = 0.5 if cells.max() > 2.5 * np.median(cells.max(axis=0)) else 1
    # Each day's column is centred on its date, so the first column starts half a day earlier.
    x_origin = dates.date2num(start_date) - 0.5
    title = f"{metric.capitalize()} by hour and day (arm: {arm})"
    with charts.create_axes((5.0, 3.5), (0.6, 0.85, 0.62, 0.36), title) as axes:
        image = axes.imshow(
            cells,
            cmap="magma_r",
            norm=PowerNorm(gamma, 0, cells.max() or 1),
            aspect="auto",
            interpolation="none",
            extent=(x_origin + days.start, x_origin + days.start + shown_day_count, 24, 0),
        )
        charts.draw_date_axis(
            axes, charts.Timeline(start_date + pd.Timedelta(days=days.start), len(days), period_days, ())
        )
        if period_days == 1:
            axes.set_xlabel("Each column is one day")
        axes.set_yticks(range(0, 25, 6), [f"{hour:02}:00" for hour in range(0, 25, 6)])
        axes.tick_params(labelsize=9)
        colour_bar = get_chart(axes).colorbar(image, cax=axes.inset_axes((1.03, 0, 0.03, 1)))
        colour_bar.outline.set_visible(False)
        colour_bar.ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=period_days == 1))
        colour_bar.ax.yaxis.set_major_formatter(charts.make_tick_formatter(signed=False, unit=""))
        colour_bar.ax.tick_params(labelsize=9, length=0)
        axes.text(1.03, 1.06, "Per hour", transform=axes.transAxes, size=8.5, color=charts.MUTED_COLOUR)
        if shock_days:
            left, right = ((day - days.start) / len(days) for day in (shock_days.start, shock_days.stop))
            annotation_properties: dict[str, Any] = {
                "transform": axes.transAxes,
                "clip_on": False,
                "color": charts.TEXT_COLOUR,
            }
            axes.plot([left, right], [1.025] * 2, linewidth=3, solid_capstyle="butt", **annotation_properties)
            centre = (left + right) / 2
            x, alignment = (
                (left, "left") if centre < 0.35 else (right, "right") if centre > 0.65 else (centre, "center")
            )
            annotation = f"{charts.truncate_label(shock_label, 26)} ({format_count(len(shock_days), 'day')})"
            axes.text(x, 1.06, annotation, ha=alignment, size=8.5, **annotation_properties)
        return get_chart(axes)
