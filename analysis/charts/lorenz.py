"""Lorenz curves of item purchases, with one column of panels per period and one line per arm."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from footfall.analysis import charts
from footfall.analysis.charts.figure import get_chart
from footfall.analysis.text.formatting import format_count

_COLUMN_SPACING = 0.06  # fraction of the plot area's width


def draw_lorenz_curves(
    curves: pd.DataFrame, arm_styles: Mapping[str, charts.ArmStyle], baseline: str
) -> charts.Chart:
    """Draw the Lorenz `curves`, which are the rows of lorenz.parquet.

    The curves of different arms almost coincide, so a second row of panels shows their differences from `baseline`.
    """
    percentages = 100 * curves.pivot(
        index="share_of_items", columns=["start", "recommender"], values="share_of_purchases"
    )
    start_dates = curves["start"].unique()
    has_comparison = len(arm_styles) > 1
    panel_width = (1 + _COLUMN_SPACING) / len(start_dates) - _COLUMN_SPACING
    title = "Lorenz curves of item purchases"
    size_inches = (5.0, 3.5 if has_comparison else 2.4)
    with charts.create_axes(size_inches, (0.85, 0.15, 0.55, 0.4), title, arm_styles) as parent_axes:
        parent_axes.set_axis_off()
        difference_axes: list[Axes] = []
        for column_index, start_date in enumerate(start_dates):
            left = column_index * (panel_width + _COLUMN_SPACING)
            period_curves = percentages[start_date]
            is_first_column = column_index == 0
            axes = parent_axes.inset_axes(
                (left, 0.46, panel_width, 0.54) if has_comparison else (left, 0, panel_width, 1)
            )
            axes.plot([0, 100], [0, 100], color="#aaaaaa", linewidth=0.8, linestyle="dotted")
            y_label = "Fraction of\npurchases, %" * is_first_column
            _draw_arm_lines(axes, period_curves, arm_styles, y_label, show_x_ticks=not has_comparison)
            axes.set(ylim=(0, 100), yticks=[0, 50, 100])
            heading = (
                f"{format_count(curves['days'].iloc[0], 'day')} from\n{start_date.day} {start_date:%b %Y}"
            )
            axes.text(0.5, 1.05, heading, transform=axes.transAxes, ha="center", size=8.5)
            if has_comparison:
                shared_y_axes = difference_axes[0] if difference_axes else None
                difference_axes.append(
                    parent_axes.inset_axes((left, 0, panel_width, 0.38), sharey=shared_y_axes)
                )
                _draw_arm_lines(
                    difference_axes[-1],
                    period_curves.sub(period_curves[baseline], axis=0),
                    arm_styles,
                    "Points above\nthe baseline" * is_first_column,
                )
        for axes in difference_axes[:1]:
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(charts.make_tick_formatter(signed=True, unit=""))
        parent_axes.annotate(
            "Fraction of items, in ascending order of purchases, %",
            xy=(0.5, 0),
            xytext=(0, -30),
            xycoords="axes fraction",
            textcoords="offset points",
            ha="center",
            size=9,
            color=charts.MUTED_COLOUR,
        )
        return get_chart(parent_axes)


def _draw_arm_lines(
    axes: Axes,
    curves: pd.DataFrame,
    arm_styles: Mapping[str, charts.ArmStyle],
    y_label: str,
    show_x_ticks: bool = True,
) -> None:
    """Draw one panel. `curves` is indexed by the fraction of items and has one column per arm."""
    for arm, style in arm_styles.items():
        x = 100 * curves.index.to_numpy()
        y = curves[arm].to_numpy()
        axes.plot(
            x, y, color=style.colour, linestyle=style.line_style, linewidth=1.1, gid=f"arm-{style.style_id}"
        )
    axes.set_xlim(0, 101)
    axes.set_xticks([0, 50, 100] if show_x_ticks else [])
    axes.set_ylabel(y_label, size=9)
    axes.tick_params(labelsize=8.5, labelleft=bool(y_label))
    axes.grid(axis="y")
