"""The replay section of the report, with its data, plotly.js and templates/replay.js inlined."""

import base64
import json
import re
import zlib
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from footfall.analysis.charts import assign_arm_styles
from footfall.analysis.charts.fonts import extract_cjk_characters
from footfall.analysis.report.rendering import render_template
from footfall.analysis.report.replay.recording import (
    FADE_OPACITIES,
    MARKER_DIAMETER_PIXELS,
    MAX_MARKER_GROWTH,
    ReplayRecording,
    select_default_arms,
)
from footfall.analysis.statistics.shock_effects import get_shock_intervals
from footfall.simulation.results.file_names import SCENARIO_FILE
from footfall.simulation.results.summary_schema import StudySummary

MAX_DATA_BYTES = 2_000_000  # limit on the encoded recording; plotly.js adds another 4.7 MB
# Each column is encoded as integer multiples of its step. Columns that are not listed here have a step of 1.
_QUANTISATION_STEPS = {"x": 2e-5, "y": 2e-5, "drift": 1e-3, "satisfaction": 1e-3, "intensity": 1e-4}
_MISSING_VALUE = np.iinfo(np.int32).min  # must equal MISSING_VALUE in replay.js
# Maps the Parquet columns `what`, `chapter` and `of` to the property names that replay.js uses.
_VISIT_COLUMN_NAMES = {"what": "rowType", "chapter": "periodIndex", "of": "totalItemCount"}


def render_replay_section(study_directory: Path, summary: StudySummary) -> str:
    """Render the replay as HTML for the body of the report.

    The shoppers are downsampled until the encoded data is at most `MAX_DATA_BYTES` long.

    A study with `population.source: observed` has no recording, to protect the real customers' data. A notice is
    returned for such a study, and an empty string for any other study without a recording.
    """
    recording = ReplayRecording.load(study_directory)
    if recording is None:
        scenario_text = (study_directory / SCENARIO_FILE).read_text("utf-8")
        has_observed_customers = re.search(r"\bsource: observed\b", scenario_text)
        return render_template("replay_unavailable.html") if has_observed_customers else ""
    arms = summary["recommenders"]
    while (
        len(encoded_data := _encode_recording(recording, arms)) > MAX_DATA_BYTES
        and recording.shopper_states["seat"].max() > 0
    ):
        recording = recording.downsample_shoppers()
    arm_styles = assign_arm_styles(arms, summary["baseline"])
    dates = recording.dates
    section_html = render_template(
        "replay.html",
        arms=arms,
        default_arms=select_default_arms(arms, summary["baseline"]),
        axes=recording.axes.to_dict("records"),
        frame_count=len(dates),
        item_cjk_characters=extract_cjk_characters("".join(recording.visits["item"].dropna().unique())),
        settings={
            "arms": [{"name": arm, "colour": arm_styles[arm].colour} for arm in arms],
            "dates": list(dates.strftime("%Y-%m-%d")),
            "captions": recording.captions,
            "bounds": recording.bounds,
            "displacementBounds": recording.to_displacements().bounds,
            "shocks": [
                {
                    "label": interval.label,
                    "start": f"{interval.start:%Y-%m-%d}",
                    "dayCount": interval.day_count,
                }
                for interval in get_shock_intervals(summary["shocks"])
            ],
            "fadeOpacities": FADE_OPACITIES,
            "markerDiameter": MARKER_DIAMETER_PIXELS,
            "maxMarkerGrowth": MAX_MARKER_GROWTH,
            "referenceVisitCount": recording.reference_visit_count,
        },
    )
    script_paths = (
        files("plotly") / "package_data" / "plotly.min.js",
        files("footfall.analysis.report") / "templates" / "replay.js",
    )
    script_elements = "".join(f"<script>{path.read_text('utf-8')}</script>\n" for path in script_paths)
    data_element = f'<script type="application/octet-stream" id="replay-data">{encoded_data}</script>'
    return f"{section_html}\n{data_element}\n{script_elements}"


def _encode_recording(recording: ReplayRecording, arms: list[str]) -> str:
    """Encode `recording` for `decodeRecording` in replay.js, as base64 text of zlib-compressed bytes.

    The bytes are a one-line JSON header, followed by the columns of each table. A column is quantised to little-endian
    int32 and stored as four byte planes: byte 0 of all rows, then byte 1 of all rows, and so on.
    """
    states = recording.shopper_states
    visits = recording.visits
    dates = recording.dates
    item_labels = visits["item"].astype("category").cat.remove_unused_categories()
    tables = {
        "shopperStates": states.drop(columns=["date", "seat"]).assign(
            frame=dates.searchsorted(states["date"])
        ),
        "visits": visits.assign(
            time=(visits["time"] - dates[0]) // pd.Timedelta(minutes=1),
            what=visits["what"].cat.set_categories(["visit", "shown", "bought"]).cat.codes,
            item=item_labels.cat.codes,
        ).rename(columns=_VISIT_COLUMN_NAMES),
    }
    header = {"itemLabels": item_labels.cat.categories.tolist(), "tables": {}}
    encoded_columns = []
    for table_name, table in tables.items():
        table["recommender"] = table["recommender"].cat.set_categories(arms).cat.codes
        # Rows of the same shopper are similar, so sorting by shopper improves compression. The sort is stable, which
        # keeps each shopper's rows within an arm in chronological order.
        row_order = np.lexsort((table["recommender"], table["shopper"]))
        step_by_column = {column: _QUANTISATION_STEPS.get(column, 1) for column in table}
        header["tables"][table_name] = {"rowCount": len(table), "steps": step_by_column}
        for column, step in step_by_column.items():
            quantised = np.nan_to_num(
                np.rint(table[column].to_numpy(float)[row_order] / step), nan=_MISSING_VALUE
            )
            encoded_columns.append(quantised.astype("<i4").view("u1").reshape(-1, 4).T.tobytes())
    header_line = json.dumps(header, ensure_ascii=False).encode()
    return base64.b64encode(zlib.compress(b"".join([header_line, b"\n", *encoded_columns]), 1)).decode()
