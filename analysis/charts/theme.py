"""The Matplotlib style of all charts, and the assignment of a colour and a line style to each arm."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.font_manager import fontManager

from footfall.analysis.charts import fonts

TEXT_COLOUR = "#222222"
MUTED_COLOUR = "#666666"
GRID_COLOUR = "#e6e6e6"
# The Okabe-Ito palette without yellow, which has too little contrast on white, followed by five colours from
# Paul Tol's muted palette.
ARM_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733", "#44aa99"),
)
RC_PARAMS: dict[str, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.family": ["DejaVu Sans", fonts.CJK_FONT_FAMILY],
    "font.size": 10,
    "text.color": TEXT_COLOUR,
    "axes.labelcolor": MUTED_COLOUR,
    "axes.edgecolor": "#aaaaaa",
    "axes.axisbelow": True,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": GRID_COLOUR,
    "xtick.color": "#aaaaaa",
    "xtick.labelcolor": MUTED_COLOUR,
    "ytick.labelcolor": MUTED_COLOUR,
    "ytick.left": False,
}


class ArmStyle(NamedTuple):
    """The colour and the line style of one arm in all charts.

    `style_id` is written to the `data-arm` attribute of the arm's SVG elements. The report's style sheet uses that
    attribute to highlight one arm.
    """

    style_id: int
    colour: str
    line_style: str


def assign_arm_styles(arms: Sequence[str], baseline: str) -> dict[str, ArmStyle]:
    """Map each of `arms` to its style. `baseline` is drawn in the text colour.

    Only six hues are reliably distinguishable, so only the first six other arms have solid lines. The following arms
    have dashed lines. Once all `ARM_COLOURS` are used, the colours repeat with dotted lines.
    """
    treatment_arms = [arm for arm in arms if arm != baseline]
    style_by_arm = {baseline: ArmStyle(0, TEXT_COLOUR, "solid")}
    for index, (arm, colour) in enumerate(zip(treatment_arms, cycle(ARM_COLOURS))):
        line_style = "solid" if index < 6 else "dashed" if index < len(ARM_COLOURS) else "dotted"
        style_by_arm[arm] = ArmStyle(index + 1, colour, line_style)
    return {arm: style_by_arm[arm] for arm in arms}


@contextmanager
def use_chart_style() -> Iterator[None]:
    """Replace the user's Matplotlib settings with `RC_PARAMS`. Create and save figures within this context.

    Math text is disabled, so labels that contain dollar signs are displayed literally.
    """
    _register_cjk_font()
    with matplotlib.style.context(["default", RC_PARAMS]), warnings.catch_warnings():
        # The warning about glyphs that are missing from the chart fonts is suppressed. The report still displays these
        # characters correctly, because the browser renders its text.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


@cache
def _register_cjk_font() -> None:
    fontManager.addfont(fonts.CJK_FONT_PATH)
