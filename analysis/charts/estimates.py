"""Charts of point estimates with confidence intervals. A hollow marker means that an estimate is not significant."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from footfall.analysis.charts.figure import Chart, create_axes, get_chart, make_tick_formatter, truncate_label
from footfall.analysis.charts.theme import GRID_COLOUR, MUTED_COLOUR, TEXT_COLOUR, ArmStyle
from footfall.analysis.text.formatting import ResultRow, format_relative_difference, is_significant

RELATIVE_COLUMNS = ["relative", "relative_low", "relative_high"]
_MARKER_BY_LINE_STYLE = {"solid": "o", "dashed": "s", "dotted": "^"}


def draw_differences(
    rows: pd.DataFrame, arm_styles: Mapping[str, ArmStyle], title: str, reference_name: str
) -> Chart:
    """Draw a forest plot of relative differences from `reference_name`, in percent.

    `rows` has the columns of `compare_arms`. Each row is labelled with its optional `label` column, or with its arm.
    """
    with create_axes((3.9, 0.55 + 0.42 * len(rows)), (0.1, 0.1, 0.5, 0.02), title) as axes:
        row_transform = axes.get_yaxis_transform()  # x in axes coordinates, y in data coordinates
        for y, row in enumerate(rows.to_dict("records")):
            label = truncate_label(row.get("label", row["recommender"]), 36)
            axes.text(0, y - 0.26, label, transform=row_transform)
            # The interval is removed before formatting, because a wide interval would reduce the number of decimals.
            value_text = format_relative_difference(row | {"relative_low": np.nan})[0]
            axes.text(1, y - 0.26, value_text, transform=row_transform, ha="right")
            _draw_estimate(axes, y, row, arm_styles[row["recommender"]])
        y_positions = np.arange(len(rows))
        axes.hlines(y_positions, 0, 1, transform=row_transform, color=GRID_COLOUR, linewidth=0.8, zorder=0)
        # Zero is marked separately in each row, because a continuous line would cross the labels.
        axes.vlines(
            0 * y_positions, y_positions - 0.17, y_positions + 0.17, color=TEXT_COLOUR, linewidth=1, zorder=1
        )
        axes.set(ylim=(len(rows) - 0.65, -0.7), yticks=[])
        _configure_percent_axis(axes, reference_name)
        return get_chart(axes)


def draw_group_differences(
    rows_by_group: Mapping[str, pd.DataFrame],
    arm_styles: Mapping[str, ArmStyle],
    title: str,
    reference_name: str,
) -> Chart:
    """Draw a forest plot with one labelled band per group, which contains that group's rows of `compare_arms`."""
    group_height = 0.3 + 0.13 * max(map(len, rows_by_group.values()))
    size_inches = (5.0, 0.55 + group_height * len(rows_by_group))
    with create_axes(size_inches, (0.1, 0.1, 0.5, 0.02), title, arm_styles) as axes:
        for group_index, (group_name, rows) in enumerate(rows_by_group.items()):
            top = group_height * group_index
            band_limits = [top + 0.24, top + group_height + 0.02]
            axes.text(0, top + 0.19, truncate_label(group_name, 50), transform=axes.get_yaxis_transform())
            axes.axhspan(*band_limits, color="#f5f5f3", linewidth=0, zorder=0)
            axes.plot([0, 0], band_limits, color=TEXT_COLOUR, linewidth=1, zorder=1)
            for row_index, row in enumerate(rows.to_dict("records")):
                _draw_estimate(axes, top + 0.345 + 0.13 * row_index, row, arm_styles[row["recommender"]])
        axes.set(ylim=(group_height * len(rows_by_group) + 0.06, 0), yticks=[])
        _configure_percent_axis(axes, reference_name)
        return get_chart(axes)


def draw_trade_off(
    x_rows: pd.DataFrame,
    y_rows: pd.DataFrame,
    arm_styles: Mapping[str, ArmStyle],
    title: str,
    axis_labels: tuple[str, str],
) -> Chart:
    """Draw each arm's relative differences in two metrics as a point with horizontal and vertical error bars.

    `x_rows` and `y_rows` are rows of `compare_arms`, indexed by arm. If an arm has no row, that coordinate is 0.
    """
    with create_axes((5.0, 3.3), (0.9, 0.3, 0.55, 0.1), title, arm_styles) as axes:
        axes.axhline(0, color=MUTED_COLOUR, linewidth=0.6, zorder=0)
        axes.axvline(0, color=MUTED_COLOUR, linewidth=0.6, zorder=0)
        for arm, style in arm_styles.items():
            (x, x_low, x_high), (y, y_low, y_high) = (
                100 * rows[RELATIVE_COLUMNS].reindex([arm], fill_value=0).to_numpy()[0]
                for rows in (x_rows, y_rows)
            )
            properties = _get_artist_properties(style)
            axes.plot(
                [x_low, x_high, np.nan, x, x],
                [y, y, np.nan, y_low, y_high],
                linewidth=1.2,
                alpha=0.55,
                **properties,
            )
            marker = _MARKER_BY_LINE_STYLE[style.line_style]
            axes.plot(x, y, marker, ms=7.5, mec="white", mew=0.7, zorder=3, **properties)
        axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
        axes.margins(0.08)
        for rows, set_limits in ((x_rows, axes.set_xlim), (y_rows, axes.set_ylim)):
            # Clip the axis limits to 4 times the largest absolute estimate, so that very wide confidence intervals do
            # not determine the scale.
            if max_percent := 400 * rows["relative"].abs().max():
                current_limits = set_limits()  # Without arguments, the setter returns the current limits.
                set_limits(*np.clip(current_limits, -max_percent, max_percent))
        for axis in (axes.xaxis, axes.yaxis):
            _configure_numeric_axis(axis, is_percent=True)
        return get_chart(axes)


def draw_sweep(
    rows: pd.DataFrame,
    x_positions: Sequence[float],
    is_relative: bool,
    arm_styles: Mapping[str, ArmStyle],
    title: str,
    x_label: str,
) -> Chart:
    """Draw one line per arm through the points of a sweep, from one metric's `rows` of `compare_sweep_points`.

    `x_positions` is indexed by the `point` column. The y values are relative differences in percent if `is_relative`,
    and otherwise means.
    """
    columns = RELATIVE_COLUMNS if is_relative else ["mean", "mean_low", "mean_high"]
    scale = 100 if is_relative else 1
    # The arms are offset horizontally within this width, so that their error bars do not overlap.
    dodge_width = min(0.3, 0.025 * len(arm_styles)) * min(np.diff(np.unique(x_positions)), default=1)
    with create_axes((5.0, 3.1), (0.72, 0.3, 0.55, 0.1), title, arm_styles) as axes:
        for arm_index, (arm, style) in enumerate(arm_styles.items()):
            arm_rows = rows[rows["recommender"] == arm]
            x_offset = dodge_width * ((arm_index + 0.5) / len(arm_styles) - 0.5)
            x = np.take(x_positions, arm_rows["point"].astype(int)) + x_offset
            order = np.argsort(x)
            properties = _get_artist_properties(style)
            y, low, high = scale * arm_rows[columns].to_numpy()[order].T
            axes.vlines(x[order], low, high, linewidth=1.2, alpha=0.55, **properties)
            axes.plot(
                x[order],
                y,
                marker=_MARKER_BY_LINE_STYLE[style.line_style],
                ms=4.5,
                linestyle=style.line_style,
                lw=1.2,
                **properties,
            )
        if len(x_positions) <= 6:
            axes.set_xticks(x_positions)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=all(x % 1 == 0 for x in x_positions)))
        axes.xaxis.set_major_formatter(make_tick_formatter(signed=False, unit=""))
        axes.set_xlabel(truncate_label(x_label, 50))
        axes.grid(axis="y")
        _configure_numeric_axis(axes.yaxis, is_relative)
        return get_chart(axes)


def _get_artist_properties(style: ArmStyle) -> dict[str, Any]:
    return {"color": style.colour, "gid": f"arm-{style.style_id}"}


def _draw_estimate(axes: Axes, y: float, row: ResultRow, style: ArmStyle) -> None:
    """Draw the relative difference of `row` at height `y`, with a horizontal bar for its confidence interval."""
    value, low, high = (100 * row[column] for column in RELATIVE_COLUMNS)
    fill_colour = style.colour if is_significant(row) else "white"
    properties = _get_artist_properties(style)
    axes.plot([low, high], [y, y], linewidth=2.5, **properties)
    marker = _MARKER_BY_LINE_STYLE[style.line_style]
    axes.plot(value, y, marker, markerfacecolor=fill_colour, mew=1.6, ms=6.5, **properties)


def _configure_numeric_axis(axis: Axis, is_percent: bool) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(make_tick_formatter(signed=is_percent, unit="%" * is_percent))


def _configure_percent_axis(axes: Axes, reference_name: str) -> None:
    """Set the label and the ticks of a forest plot's x axis."""
    axes.margins(x=0.1)
    axes.set_xlabel(f"Difference from {truncate_label(reference_name, 28)}")
    _configure_numeric_axis(axes.xaxis, is_percent=True)
    left, right = axes.get_xlim()
    inset = 0.05 * (right - left)  # A tick label within this distance of an edge would be clipped.
    min_tick = left + inset
    max_tick = right - inset
    # A single tick does not define a scale, so retry with more bins if fewer than two ticks remain.
    for bin_count in (5, 8):
        candidate_ticks = MaxNLocator(bin_count, steps=[1, 2, 5, 10]).tick_values(*axes.get_xlim())
        if len(ticks := [x for x in candidate_ticks if min_tick <= x <= max_tick]) > 1:
            break
    axes.set_xticks(ticks)
