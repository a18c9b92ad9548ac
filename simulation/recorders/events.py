"""The recorder of the events that the scenario's `output.events` selects."""

from contextlib import closing
from pathlib import Path
from typing import Self

from footfall.simulation.plugins.measure import Day
from footfall.simulation.recorders.base import Recorder, RunContext
from footfall.simulation.recorders.event_writer import EventWriter
from footfall.simulation.results.file_names import EVENTS_DIRECTORY
from footfall.simulation.results.tables import ResultTables


class EventRecorder(Recorder):
    """The recorder that streams the events of `run` to a file in `directory`, so that they are not kept in memory."""

    output_files = (EVENTS_DIRECTORY,)

    def __init__(self, run: RunContext, directory: Path) -> None:
        scenario = run.plan.scenario
        directory.mkdir()
        writer = EventWriter(
            directory / "part-0.parquet",
            run.market.shop,
            scenario.slate,
            include_impressions=scenario.output.events == "all",
        )
        run.exit_stack.enter_context(closing(writer))
        run.market.listeners.append(writer.append)

    @classmethod
    def create(cls, run: RunContext) -> Self | None:
        if run.plan.scenario.output.events == "none" or run.events_directory is None:
            return None
        return cls(run, run.events_directory)

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Do nothing, because the writer receives the events as a listener of the market."""

    def get_tables(self) -> ResultTables:
        return {}
