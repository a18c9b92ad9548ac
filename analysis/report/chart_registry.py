"""`ChartRegistry`, which collects the charts of a report so that they can also be saved as files."""

import re
from pathlib import Path

from footfall.analysis import charts
from footfall.core.filesystem import atomic_directory_write
from footfall.simulation.results.file_names import CHART_FILE_PATTERN


class ChartRegistry:
    def __init__(self) -> None:
        self._chart_by_file_stem: dict[str, charts.Chart] = {}

    def add_chart(self, chart: charts.Chart) -> str:
        """Register `chart` and return its inline SVG.

        The file stem is the chart's sequence number and an ASCII slug of its title, so it is valid on any file system.
        """
        slug = "-".join(re.findall("[a-z0-9]+", chart.title.lower()))[:60].rstrip("-")
        file_stem = f"{len(self._chart_by_file_stem) + 1:02}-{slug or 'chart'}"
        self._chart_by_file_stem[file_stem] = chart
        return charts.render_svg(chart, file_stem)

    def save(self, output_directory: Path) -> None:
        """Save all charts as PNG and PDF files. Delete the chart files of an earlier report, but no other files."""
        # This write needs no completion marker, so `marker_name` is set to a name that no chart file has.
        with atomic_directory_write(output_directory, marker_name="none") as staging_directory:
            for file_stem, chart in self._chart_by_file_stem.items():
                charts.save_chart_files(chart, staging_directory, file_stem)
            for path in list(output_directory.glob(CHART_FILE_PATTERN)):
                path.unlink()
