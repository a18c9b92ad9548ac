"""Export of the replay as an animated GIF, for use in presentations."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from footfall.analysis import charts
from footfall.analysis.report.replay.recording import (
    FADE_OPACITIES,
    MARKER_DIAMETER_PIXELS,
    MAX_MARKER_GROWTH,
    ReplayRecording,
)
from footfall.analysis.statistics.shock_effects import get_shock_intervals
from footfall.simulation.results.summary_schema import StudySummary

_FRAME_MS = 180
_LAST_FRAME_MS = 2000
_PALETTE_SIZE = 48


def write_gif(recording: ReplayRecording, summary: StudySummary, arms: Sequence[str], path: Path) -> None:
    """Write a looping GIF to `path`, with one panel for each of `arms`."""
    with charts.use_chart_style():
        frames = list(_render_frames(recording, summary, arms))
    # With a shared palette, the encoder stores only the pixels that change between frames.
    palette = frames[-1].quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)
    first_frame, *later_frames = (
        frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    durations_ms = [_FRAME_MS] * len(later_frames) + [_LAST_FRAME_MS]
    first_frame.save(path, save_all=True, append_images=later_frames, duration=durations_ms, loop=0)


def _render_frames(
    recording: ReplayRecording, summary: StudySummary, arms: Sequence[str]
) -> Iterator[Image.Image]:
    """Yield one image per frame. The static background is rendered once and restored for each frame."""
    arm_styles = charts.assign_arm_styles(summary["recommenders"], summary["baseline"])
    dates = recording.dates
    figure = Figure((1.0 + 3.6 * len(arms), 4.8), dpi=100)
    canvas = FigureCanvasAgg(figure)
    x_limits, y_limits = recording.bounds
    figure.subplots_adjust(0.9 / figure.get_figwidth(), 0.17, 0.98, 0.85, wspace=0.08)
    date_text = figure.text(0.02, 0.94, "", size=15, animated=True)
    shock_text = figure.text(0.98, 0.94, "", ha="right", animated=True)
    figure.text(
        0.02, 0.015, "Each dot is a simulated shopper. It grows with visits and fades on churn.", size=9
    )
    # A trail is the line from a shopper's initial position to the current position.
    panels: list[tuple[Any, Any, Iterator[pd.DataFrame]]] = []  # (trails, markers, points of each frame)
    for arm, axes in zip(arms, figure.subplots(1, len(arms), squeeze=False)[0], strict=True):
        x_label, y_label = (
            _format_axis_title(axis_number, axis)
            for axis_number, axis in enumerate(recording.axes.to_dict("records"), 1)
        )
        colour = arm_styles[arm].colour
        axes.set(xlim=x_limits, ylim=y_limits, aspect="equal")
        axes.spines[:].set_visible(True)
        axes.set_xlabel(x_label, size=8)
        axes.set_ylabel("" if panels else y_label, size=8)
        axes.tick_params(labelsize=8, labelleft=not panels)
        axes.set_title(charts.truncate_label(arm, 36), loc="left", color=colour, size=13)
        trails = LineCollection([], colors=colour, linewidths=0.7, alpha=0.45, animated=True)
        axes.add_collection(trails, autolim=False)
        markers = axes.scatter([], [], color=colour, linewidths=0, animated=True)
        panels.append((trails, markers, _iterate_frame_points(recording, arm)))
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    for frame_index, caption in enumerate(recording.captions):
        canvas.restore_region(background)
        date_text.set_text(caption)
        active_shocks = _format_active_shocks(summary, dates[max(frame_index - 1, 0)], dates[frame_index])
        shock_text.set_text(charts.truncate_label(active_shocks, 30 * len(arms)))
        for trails, markers, frame_points in panels:
            points = next(frame_points)
            trails.set_segments(
                points.loc[points["present"], ["x0", "y0", "x", "y"]].to_numpy().reshape(-1, 2, 2)
            )
            markers.set(offsets=points[["x", "y"]].to_numpy(), sizes=points["area"].to_numpy())
            rgb = np.tile(trails.get_edgecolor()[0][:3], (len(points), 1))
            markers.set_facecolor(np.c_[rgb, points["opacity"]])
        for artist in (date_text, shock_text, *(artist for panel in panels for artist in panel[:2])):
            figure.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _iterate_frame_points(recording: ReplayRecording, arm: str) -> Iterator[pd.DataFrame]:
    """Yield the visible shoppers of `arm` in each frame. Churned shoppers fade out at their last position.

    Each table has one row per shopper. The columns `x` and `y` are the current position, and `x0` and `y0` are the
    initial position. `area` and `opacity` are the properties of the shopper's marker.
    """
    states = recording.shopper_states[recording.shopper_states["recommender"] == arm]
    dates = recording.dates
    positions_by_shopper = states.groupby("shopper")[["x", "y"]]
    is_present = states["present"]
    initial_positions = positions_by_shopper.transform("first")
    area_growth = (states["visits"] / recording.reference_visit_count).clip(
        upper=MAX_MARKER_GROWTH
    ) * is_present
    states = states.assign(
        **positions_by_shopper.ffill(),
        x0=initial_positions["x"],
        y0=initial_positions["y"],
        area=(0.72 * MARKER_DIAMETER_PIXELS) ** 2 * (1 + area_growth),  # At 100 dpi, a pixel is 0.72 points.
    )
    state_frames = dates.searchsorted(states["date"])
    for frame_index in range(len(dates)):
        elapsed_frames = frame_index - state_frames
        is_fading = ~is_present & (elapsed_frames > 0) & (elapsed_frames < len(FADE_OPACITIES))
        is_visible = (elapsed_frames == 0) | is_fading
        opacities = np.where(
            is_present[is_visible], 0.75, np.take(FADE_OPACITIES, elapsed_frames[is_visible])
        )
        yield states[is_visible].assign(opacity=opacities)


def _format_active_shocks(summary: StudySummary, start: pd.Timestamp, stop: pd.Timestamp) -> str:
    """List the shocks that overlap the interval from `start` to `stop`, or return "" if there are none."""
    labels = {
        interval.label: None
        for interval in get_shock_intervals(summary["shocks"])
        if start - pd.Timedelta(days=interval.day_count) < interval.start < stop
    }
    return f"Shock: {', '.join(labels)}" if labels else ""


def _format_axis_title(axis_number: int, axis: Mapping[Any, Any]) -> str:
    """Format the title of one axis of the projection of shopper tastes, from its row of `ReplayRecording.axes`."""
    endpoint_labels = (
        f"\n← {charts.truncate_label(axis['low'], 20)}  |  {charts.truncate_label(axis['high'], 20)} →"
        if axis["share"]
        else ""
    )
    return f"Taste {axis_number} ({axis['share']:.0%} of the variance){endpoint_labels}"
