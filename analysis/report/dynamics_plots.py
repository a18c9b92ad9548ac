"""`DynamicsPlots`, which creates charts from the files that the recorders in simulation/recorders write."""

from pathlib import Path

import pandas as pd

from footfall.analysis import charts
from footfall.analysis.charts import graphs, heat_map, lorenz
from footfall.core.errors import InputError
from footfall.simulation.results.file_names import (
    EXCITATION_FILE,
    HOURS_FILE,
    LORENZ_FILE,
    WORD_OF_MOUTH_FILE,
)
from footfall.simulation.results.metric_registry import REFERRAL_WINDOW_DAYS
from footfall.simulation.results.summary_schema import StudySummary


class DynamicsPlots:
    """Charts of the market dynamics of the study in `study_directory`. A method returns None if it has no data."""

    REFERRAL_WINDOW_DAYS = REFERRAL_WINDOW_DAYS  # read by dynamics.html

    def __init__(self, study_directory: Path, summary: StudySummary) -> None:
        self._directory = study_directory
        self._shocks = summary["shocks"]
        self._baseline = summary["baseline"]
        self.arm_styles = charts.assign_arm_styles(summary["recommenders"], self._baseline)
        self.is_recorded = (study_directory / HOURS_FILE).exists()

    def plot_hours(self, arm: str | None = None, metric: str | None = None) -> charts.Chart | None:
        """Draw the heat map of `metric` by hour and date. `arm` defaults to the baseline."""
        arm = arm or self._baseline
        hourly_rows = self._read_table(HOURS_FILE, arm)
        return None if hourly_rows is None else heat_map.draw_heat_map(hourly_rows, arm, self._shocks, metric)

    def plot_lorenz(self) -> charts.Chart | None:
        curves = self._read_table(LORENZ_FILE)
        if curves is None or curves["share_of_purchases"].isna().all():
            return None
        return lorenz.draw_lorenz_curves(curves, self.arm_styles, self._baseline)

    def plot_excitation(self) -> charts.Chart | None:
        edges = self._read_table(EXCITATION_FILE, self._baseline)
        if edges is None or edges["visits"].max() < graphs.MIN_EDGE_WEIGHT:
            return None
        return graphs.draw_excitation(edges)

    def plot_word_of_mouth(self) -> charts.Chart | None:
        edges = self._read_table(WORD_OF_MOUTH_FILE)
        return None if edges is None else graphs.draw_word_of_mouth(edges, self.arm_styles)

    def _read_table(self, file_name: str, arm: str | None = None) -> pd.DataFrame | None:
        """Read a Parquet file of the study, optionally only the rows of `arm`. Return None if there are no rows."""
        path = self._directory / file_name
        if not path.exists():
            return None
        try:
            table = pd.read_parquet(path, filters=[("recommender", "==", arm)] if arm else None)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read ({error}). Run the study again.") from error
        return table if len(table) else None
