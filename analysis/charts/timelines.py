"""Time series charts of metrics, with confidence bands and shaded shock intervals."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from footfall.analysis.charts.figure import Chart, create_axes, get_chart, make_tick_formatter
from footfall.analysis.charts.theme import MUTED_COLOUR, ArmStyle
from footfall.analysis.text.formatting import format_count


class Timeline(NamedTuple):
    """The date range, the resolution and the shock intervals of a time axis."""

    start: pd.Timestamp
    day_count: int
    period_days: int  # number of days that one point averages
    shock_intervals: Sequence[tuple[pd.Timestamp, int, int]]  # (first date, day count, shock number)


def draw_time_series(
    rows: pd.DataFrame, column: str, arm_styles: Mapping[str, ArmStyle], timeline: Timeline, title: str
) -> Chart:
    """Draw one line with a confidence band per arm, from one metric's `rows` of `compare_over_time`.

    `column` is "mean", "difference" or "relative". Relative differences are drawn in percent.
    """
    bound_columns = ["low", "high"] if column == "difference" else [f"{column}_low", f"{column}_high"]
    is_percent = column == "relative"
    scale = 100 if is_percent else 1
    with create_axes((5.0, 3.1), (0.72, 0.3, 0.62, 0.2), title, arm_styles) as axes:
        period_count = timeline.day_count // timeline.period_days
        # The arms' confidence bands overlap most if `column` is "mean", so that chart uses a lower opacity.
        band_opacity = min(0.16, (0.25 if column == "mean" else 0.6) / len(arm_styles))
        measured_rows = rows.dropna(subset=column)
        for arm_index, (arm, arm_rows) in enumerate(measured_rows.groupby("recommender", sort=False)):
            x = dates.date2num(arm_rows["date"].to_numpy())
            y, low, high = arm_rows[[column, *bound_columns]].to_numpy().T * scale
            style = arm_styles[arm]
            properties: dict[str, Any] = {"color": style.colour, "gid": f"arm-{style.style_id}"}
            if period_count == 1:
                # The arms are offset horizontally, so that their error bars do not overlap.
                x = x + 0.6 * ((arm_index + 0.5) / len(arm_styles) - 0.5)
            axes.fill_between(x, low, high, alpha=band_opacity, linewidth=0, **properties)
            axes.plot(x, y, linestyle=style.line_style, linewidth=1.3, **properties)
            # The line interpolates across unmeasured periods. If most periods are unmeasured, or there is only one
            # point, markers show the measured points.
            if len(x) < max(period_count / 2, 2):
                axes.plot(x, y, "o", markersize=6 if len(x) == 1 else 2.5, **properties)
            if (is_isolated := _find_isolated_points(low)).any():
                axes.vlines(x[is_isolated], low[is_isolated], high[is_isolated], linewidth=1.3, **properties)
        if column != "mean":
            axes.axhline(0, color=MUTED_COLOUR, linewidth=0.8, zorder=1)
        _fit_y_limits(axes, rows[[column, *bound_columns]].to_numpy() * scale)
        axes.grid(axis="y")
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(
            make_tick_formatter(signed=column != "mean", unit="%" if is_percent else "")
        )
        draw_date_axis(axes, timeline)
        if timeline.period_days == 1 and measured_rows["date"].nunique() < period_count / 2:
            axes.set_xlabel("Markers show the measured days")
        return get_chart(axes)


def _fit_y_limits(axes: Axes, estimates: np.ndarray) -> None:
    """Narrow the y limits, so that a few wide confidence intervals do not determine the scale.

    The new limits include all values, 95% of the lower bounds and 95% of the upper bounds. They are applied only if
    there are at least 20 intervals and the range shrinks by more than 25%. `estimates` has shape (points, 3), with the
    columns value, lower bound and upper bound.
    """
    estimates_with_band = estimates[estimates[:, 2] > estimates[:, 1]]
    if len(estimates_with_band) >= 20:
        low = min(np.nanmin(estimates[:, 0]), np.quantile(estimates_with_band[:, 1], 0.05))
        high = max(np.nanmax(estimates[:, 0]), np.quantile(estimates_with_band[:, 2], 0.95))
        if high - low < 0.75 * np.ptp(axes.get_ylim()):
            axes.set_ylim(low - 0.06 * (high - low), high + 0.06 * (high - low))


def _find_isolated_points(values: np.ndarray) -> np.ndarray:
    """Return a mask of the non-NaN `values` that have no non-NaN neighbour. `fill_between` cannot draw these points."""
    is_valid = np.pad(~np.isnan(values), 1)
    return is_valid[1:-1] & ~is_valid[:-2] & ~is_valid[2:]


def draw_date_axis(axes: Axes, timeline: Timeline) -> None:
    """Configure the x axis for `timeline`, and shade and number the shock intervals.

    The unit of the axis is one day. Each day is centred on its date, so it spans from date - 0.5 to date + 0.5.
    """
    left = dates.date2num(timeline.start) - 0.5
    right = left + timeline.day_count
    intervals = [
        (dates.date2num(start_date) - 0.5, day_count, shock_number)
        for start_date, day_count, shock_number in timeline.shock_intervals
    ]
    # Each element is (x position, shock numbers). A shock is labelled only at its first interval. Shocks that start
    # within 7% of the axis length of each other share a label.
    shock_labels: list[tuple[float, list[int]]] = []
    for unclipped_start, day_count, shock_number in sorted(intervals):
        start = max(unclipped_start, left)
        stop = min(unclipped_start + day_count, right)
        if start >= stop:
            continue
        axes.axvspan(
            start, stop, color="#8c7a4f", alpha=0.11, linewidth=0.8, zorder=0, gid=f"shock-{shock_number}"
        )
        if any(shock_number in shock_numbers for _, shock_numbers in shock_labels):
            continue
        if shock_labels and start - shock_labels[-1][0] < 0.07 * timeline.day_count:
            shock_labels[-1][1].append(shock_number)
        else:
            shock_labels.append((start, [shock_number]))
    for x, shock_numbers in shock_labels:
        text = ",".join(map(str, shock_numbers)) if len(shock_numbers) < 3 else f"{shock_numbers[0]}…"
        text = f"shock {text}" if len(shock_labels) == 1 and x < right - 0.15 * timeline.day_count else text
        axes.text(x, 1.015, text, transform=axes.get_xaxis_transform(), size=8.5, color=MUTED_COLOUR)

    # The tick interval is chosen to give at most 6 ticks: in days for a short timeline, and otherwise in months.
    if timeline.day_count <= 75:
        step_days = -(-timeline.day_count // 5)
        tick_dates = pd.date_range(timeline.start, periods=timeline.day_count)[::step_days]
        date_format = "%d %b"
    else:
        months = pd.date_range(
            timeline.start, timeline.start + pd.Timedelta(days=timeline.day_count - 1), freq="MS"
        )
        step_months = next(
            (step for step in (1, 2, 3, 6) if len(months) <= 5 * step), 12 * -(-len(months) // 72)
        )
        tick_dates = months[(12 * months.year + months.month - 1) % step_months == 0]
        date_format = "%b %Y" if step_months < 12 else "%Y"
    axes.set_xticks(
        dates.date2num(tick_dates), [tick.strftime(date_format).lstrip("0") for tick in tick_dates]
    )
    axes.set_xlim(left, right)

    period_weeks = timeline.period_days // 7
    omitted_day_count = timeline.day_count % timeline.period_days
    if not period_weeks:
        x_label = "Daily values"
    elif period_weeks == 1:
        x_label = "Weekly means"
    else:
        x_label = f"Means over {period_weeks} weeks"
    if omitted_day_count:
        x_label += f" (last {format_count(omitted_day_count, 'day')} omitted)"
    axes.set_xlabel(x_label, labelpad=8)
