"""SVG charts that compare a statistic of the real log with that of the simulated logs.

Each function takes a `chart_id`, which must be unique within the HTML page.
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import LogLocator

from footfall.analysis.charts.figure import create_axes, make_tick_formatter, render_svg
from footfall.analysis.charts.theme import ARM_COLOURS, TEXT_COLOUR, ArmStyle

VALIDATION_STYLES = {
    "log": ArmStyle(0, TEXT_COLOUR, "solid"),
    "simulated": ArmStyle(1, ARM_COLOURS[1], "solid"),
}
_PANEL_GEOMETRY = ((3.9, 2.9), (0.55, 0.15, 0.55, 0.1))  # the size and the margins for `create_axes`
_MAX_SCATTER_POINTS = 800


def render_cdf_chart(
    bin_upper_bounds: np.ndarray, real: np.ndarray, simulated: np.ndarray, x_label: str, chart_id: str
) -> str:
    """Render the cumulative distributions of the normalised histograms `real` and `simulated`.

    The x axis omits the tails in which both distributions are below 0.5% or both are above 99.8%.
    """
    cdfs = np.cumsum([real, simulated], axis=1)
    lower_bin = (cdfs.max(axis=0) > 0.005).argmax()
    upper_bin = (cdfs.min(axis=0) > 0.998).argmax()
    visible_bins = slice(max(lower_bin - 1, 0), upper_bin + 2)
    with create_axes(*_PANEL_GEOMETRY) as axes:
        for style, cdf in zip(VALIDATION_STYLES.values(), cdfs, strict=True):
            axes.step(
                bin_upper_bounds[visible_bins],
                100 * cdf[visible_bins],
                where="post",
                color=style.colour,
                gid=f"arm-{style.style_id}",
            )
        axes.set(xscale="log", xlabel=f"{x_label} (cumulative)", ylim=(0, 102))
        axes.minorticks_off()
        x_min, x_max = axes.get_xlim()
        if x_max < 100 * x_min:
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(make_tick_formatter(signed=False, unit=""))
        axes.yaxis.set_major_formatter(make_tick_formatter(signed=False, unit="%"))
        axes.grid(axis="y")
        return render_svg(axes.figure, chart_id)


def render_bar_chart(labels: Sequence[str], real: np.ndarray, simulated: np.ndarray, chart_id: str) -> str:
    """Render the fractions `real` and `simulated` as a pair of bars per label.

    The bars are horizontal if any label has more than 3 characters.
    """
    is_horizontal = max(map(len, labels)) > 3
    positions = np.arange(len(labels))
    geometry = (
        ((3.9, max(2.9, 0.6 + 0.17 * len(positions))), (1.5, 0.15, 0.55, 0.1))
        if is_horizontal
        else _PANEL_GEOMETRY
    )
    with create_axes(*geometry) as axes:
        draw_bars = axes.barh if is_horizontal else axes.bar
        label_axis = axes.yaxis if is_horizontal else axes.xaxis
        value_axis = axes.xaxis if is_horizontal else axes.yaxis
        for style, fractions in zip(VALIDATION_STYLES.values(), (real, simulated), strict=True):
            draw_bars(
                positions + 0.4 * style.style_id - 0.2,
                100 * fractions,
                0.4,
                color=style.colour,
                gid=f"arm-{style.style_id}",
            )
        label_axis.set_ticks(
            positions, [label if len(label) <= 18 else f"{label[:17]}…" for label in labels], size=9
        )
        axes.yaxis.set_inverted(is_horizontal)
        value_axis.set_major_formatter(make_tick_formatter(signed=False, unit="%"))
        value_axis.grid()
        return render_svg(axes.figure, chart_id)


def render_scatter_chart(real: np.ndarray, simulated: np.ndarray, x_label: str, chart_id: str) -> str:
    """Render a scatter plot of `simulated` against `real`, with the line y = x.

    To draw at most `_MAX_SCATTER_POINTS` points, the points are sorted by `real` and sampled with a constant stride.
    """
    stride = -(-len(real) // _MAX_SCATTER_POINTS)
    sample_indices = np.argsort(-real, kind="stable")[::stride]
    with create_axes(*_PANEL_GEOMETRY) as axes:
        colour = VALIDATION_STYLES["simulated"].colour
        axes.plot(real[sample_indices], simulated[sample_indices], ".", color=colour, alpha=0.4, mew=0)
        axes.axline((real.mean(), real.mean()), slope=1, color=TEXT_COLOUR, linewidth=0.8)
        axes.set(xlabel=f"{x_label} in the log", ylabel="Simulated")
        axes.grid(axis="y")
        return render_svg(axes.figure, chart_id)
