"""The names of the files and subdirectories in a study's output directory."""

import re
from pathlib import Path

SUMMARY_FILE = "summary.json"
METRICS_FILE = "metrics.parquet"
SCENARIO_FILE = "scenario.yaml"
REPORT_FILE = "report.html"
SEGMENTS_FILE = "segments.parquet"
SHOCKS_FILE = "shocks.parquet"  # metrics of the counterfactual runs
EVENTS_DIRECTORY = "events"
GROUPS_FILE = "groups.parquet"  # metrics of the control and treatment groups of A/B splits
HOURS_FILE = "hours.parquet"
LORENZ_FILE = "lorenz.parquet"
EXCITATION_FILE = "excitation.parquet"
WORD_OF_MOUTH_FILE = "hearsay.parquet"
REPLAY_FILE = "replay.parquet"
REPLAY_VISITS_FILE = "replay-visits.parquet"
REPLAY_AXES_FILE = "replay-axes.parquet"
REPLAY_GIF_FILE = "replay.gif"
RUNS_DIRECTORY = ".runs"  # has one subdirectory per completed run, from which the study's tables are built
SUBSTUDIES_DIRECTORY = "parts"  # substudies of a sweep, a search or a sensitivity analysis
CHARTS_DIRECTORY = "charts"  # the report's charts as PNG and PDF files
CHART_FILE_PATTERN = "[0-9][0-9]-*.p[nd][gf]"
IDENTITY_FILE = f"{RUNS_DIRECTORY}/study.json"  # the study's fingerprint and the digests of its input files


def get_events_directory(study_directory: Path, arm_name: str, replicate_index: int) -> Path:
    """Return the Hive-partitioned directory for the events of one run.

    Special characters in `arm_name` are percent-encoded. Parquet readers decode them to the original name.
    """
    escaped_name = re.sub(r"[^\w\x80-\U0010ffff-]", lambda match: f"%{ord(match[0]):02X}", arm_name)
    return study_directory / EVENTS_DIRECTORY / f"recommender={escaped_name}" / f"replicate={replicate_index}"
