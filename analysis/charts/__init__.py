"""Matplotlib charts. The same figure serves as inline SVG in the report, as PNG and PDF files, and in notebooks."""

from footfall.analysis.charts.estimates import (
    draw_differences,
    draw_group_differences,
    draw_sweep,
    draw_trade_off,
)
from footfall.analysis.charts.figure import (
    Chart,
    create_axes,
    make_tick_formatter,
    render_svg,
    save_chart_files,
    truncate_label,
)
from footfall.analysis.charts.theme import (
    ARM_COLOURS,
    GRID_COLOUR,
    MUTED_COLOUR,
    RC_PARAMS,
    TEXT_COLOUR,
    ArmStyle,
    assign_arm_styles,
    use_chart_style,
)
from footfall.analysis.charts.timelines import Timeline, draw_date_axis, draw_time_series
from footfall.analysis.charts.validation import (
    VALIDATION_STYLES,
    render_bar_chart,
    render_cdf_chart,
    render_scatter_chart,
)

__all__ = [
    "ARM_COLOURS",
    "GRID_COLOUR",
    "MUTED_COLOUR",
    "RC_PARAMS",
    "TEXT_COLOUR",
    "VALIDATION_STYLES",
    "ArmStyle",
    "Chart",
    "Timeline",
    "assign_arm_styles",
    "create_axes",
    "draw_date_axis",
    "draw_differences",
    "draw_group_differences",
    "draw_sweep",
    "draw_time_series",
    "draw_trade_off",
    "make_tick_formatter",
    "render_bar_chart",
    "render_cdf_chart",
    "render_scatter_chart",
    "render_svg",
    "save_chart_files",
    "truncate_label",
    "use_chart_style",
]
