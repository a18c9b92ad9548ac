"""The `Chart` figure class, its fixed layout, and its export to SVG, PNG and PDF."""

import io
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter
from matplotlib.transforms import Bbox
from rich.cells import cell_len
from rich.text import Text

from footfall.analysis.charts.theme import RC_PARAMS, ArmStyle, use_chart_style

DPI = 200
_LINE_HEIGHT_INCHES = 0.19
_CHARACTER_WIDTH_INCHES = 0.078
_PADDING_INCHES = 0.1


class Chart(Figure):
    """A figure that notebooks can display without pyplot.

    The heading consists of the title and the legend. `render_svg` omits it, because the report renders it in HTML.
    """

    title = ""
    heading_artists: tuple[Artist, ...] = ()
    heading_height_inches = 0.0

    def draw(self, renderer: Any) -> None:
        # Matplotlib creates tick labels while drawing, and users may draw the figure outside `use_chart_style`.
        with matplotlib.rc_context({key: RC_PARAMS[key] for key in ("font.family", "text.parse_math")}):
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with use_chart_style():
            self.savefig(buffer, format="png", dpi=120)
        return buffer.getvalue()


@contextmanager
def create_axes(
    size_inches: tuple[float, float],
    margins_inches: tuple[float, float, float, float],
    title: str = "",
    legend_styles: Mapping[str, ArmStyle] | None = None,
) -> Iterator[Axes]:
    """Create a `Chart` and yield its axes, with `use_chart_style` active.

    `size_inches` is (width, height) without the title and the legend, which add to the height. `margins_inches` is
    (left, right, bottom, top). The margins are fixed because a layout engine would double the drawing time.
    """
    width, height = size_inches
    left, right, bottom, top = margins_inches
    line_length = int((width - 2 * _PADDING_INCHES) / _CHARACTER_WIDTH_INCHES)  # in single-width characters
    # `textwrap` counts characters, so the line length is reduced if the title has double-width (CJK) characters.
    title_lines = textwrap.wrap(title, line_length * len(title) // cell_len(title)) if title else []
    # The constants 6 and 5 are the space, in characters, reserved for a legend entry's line sample and padding.
    labels = [truncate_label(name, line_length - 6) for name in legend_styles or ()]
    legend_column_count = min(len(labels), line_length // (max(map(cell_len, labels), default=0) + 5)) or 1
    legend_row_count = -(-len(labels) // legend_column_count)
    title_height = _PADDING_INCHES * bool(title_lines) + _LINE_HEIGHT_INCHES * len(title_lines)
    heading_height = title_height + _LINE_HEIGHT_INCHES * legend_row_count + _PADDING_INCHES * bool(labels)
    total_height = height + heading_height
    with use_chart_style():
        chart = Chart(figsize=(width, total_height))
        chart.title = title
        chart.heading_height_inches = heading_height
        if title_lines:
            title_artist = chart.text(
                _PADDING_INCHES / width, 1 - _PADDING_INCHES / total_height, "\n".join(title_lines), va="top"
            )
            chart.heading_artists += (title_artist,)
        if legend_styles:
            legend = chart.legend(
                [Line2D([], [], color=style.colour, ls=style.line_style) for style in legend_styles.values()],
                ["name"] * len(labels),
                loc="upper left",
                bbox_to_anchor=(0, 1 - title_height / total_height),
                ncols=legend_column_count,
                frameon=False,
                fontsize=8.5,
                columnspacing=1.2,
                handletextpad=0.5,
            )
            # `legend` drops labels that start with an underscore, so it was given "name" placeholders. Replace them.
            for text_artist, label in zip(legend.get_texts(), labels, strict=True):
                text_artist.set_text(label)
            chart.heading_artists += (legend,)
        axes_bounds = (
            left / width,
            bottom / total_height,
            1 - (left + right) / width,
            (height - bottom - top) / total_height,
        )
        yield chart.add_axes(axes_bounds)


def get_chart(axes: Axes) -> Chart:
    assert isinstance(axes.figure, Chart)
    return axes.figure


def truncate_label(label: str, max_width: int) -> str:
    """Truncate `label` with an ellipsis to `max_width` character cells. A wide character occupies two cells."""
    text = Text(label)
    text.truncate(max_width, overflow="ellipsis")
    return text.plain


def make_tick_formatter(signed: bool, unit: str) -> FuncFormatter:
    """Create a formatter that abbreviates millions and billions, appends `unit`, and shows "+" if `signed`."""

    def format_tick(value: float, _: int) -> str:
        divisor, suffix = (1e9, "bn") if abs(value) >= 1e9 else (1e6, "M") if abs(value) >= 1e6 else (1, "")
        value = round(value / divisor, 12) + 0.0  # Adding 0.0 converts -0.0 to 0.0.
        return f"{value:{'+' if signed and value else ''},.7g}{suffix}{unit}"

    return FuncFormatter(format_tick)


def render_svg(chart: Figure | SubFigure, chart_id: str) -> str:
    """Render `chart` without its heading as an inline SVG element. Text is not converted to paths.

    `chart_id` salts the generated element ids and must be unique within the HTML page.
    """
    assert isinstance(chart, Figure)
    buffer = io.StringIO()
    width, height = chart.get_size_inches()
    heading_artists = getattr(chart, "heading_artists", ())
    for artist in heading_artists:
        artist.set_visible(False)
    with use_chart_style(), matplotlib.rc_context({"svg.hashsalt": chart_id}):
        chart.savefig(
            buffer,
            format="svg",
            transparent=True,
            bbox_inches=Bbox.from_bounds(0, 0, width, height - getattr(chart, "heading_height_inches", 0)),
            metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]),
        )
    for artist in heading_artists:
        artist.set_visible(True)
    # Remove the XML prologue and all attributes of the root element except `viewBox`.
    svg = re.sub(
        r'^.*?<svg [^>]*(viewBox="[^"]*")[^>]*>', r"<svg \1>", buffer.getvalue(), count=1, flags=re.DOTALL
    )
    # The ids of `<g>` elements would not be unique in a page with several charts. The ids of arms and shocks become
    # `data-arm` and `data-shock` attributes, and all other `<g>` ids are removed.
    svg = re.sub(r'<g id="(arm|shock)-(\d+)"', r'<g data-\1="\2"', svg)
    return re.sub(r'<g id="[^"]*"', "<g", svg)


def save_chart_files(chart: Figure, output_directory: Path, file_stem: str) -> None:
    """Save `chart` as a PNG and a PDF file in `output_directory`."""
    with use_chart_style():
        chart.savefig(output_directory / f"{file_stem}.png", dpi=DPI, pil_kwargs={"compress_level": 1})
        chart.savefig(output_directory / f"{file_stem}.pdf", metadata={"CreationDate": None})
