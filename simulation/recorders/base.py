"""The `Recorder` protocol, and `RunContext`, from which recorders are created."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol, Self

from footfall.models.world.world import World
from footfall.simulation.config.scenario import Arm
from footfall.simulation.market.model import Market
from footfall.simulation.market.replicate import Replicate
from footfall.simulation.measures.reference_data import ReferenceData
from footfall.simulation.planning.plan import Plan
from footfall.simulation.plugins.measure import Day
from footfall.simulation.results.tables import ResultTables


@dataclass(frozen=True)
class RunContext:
    """The description of one run, which is one arm in one replicate."""

    world: World
    plan: Plan
    replicate: Replicate
    arm: Arm
    market: Market  # at the midnight that starts the run
    reference_data: ReferenceData
    is_counterfactual: bool  # `MetricRecorder` is the only recorder of a counterfactual run.
    events_directory: Path | None  # None if the caller does not store events
    exit_stack: ExitStack  # closed when the run ends or fails


class Recorder(Protocol):
    """An observer of one run, which must not modify the market."""

    # The names of all files and directories that the recorder may add to a study's directory. When the study is run
    # again, its output directory is rejected if it contains an entry that neither the study nor a recorder declares.
    output_files: ClassVar[tuple[str, ...]]

    @classmethod
    def create(cls, run: RunContext) -> Self | None:
        """Return a recorder for `run`, or None if there is nothing to record in that run."""

    def on_day_end(self, day_index: int, day: Day) -> None:
        """Record `day`, which has just ended. The first day of the run has the `day_index` 0."""

    def get_tables(self) -> ResultTables:
        """Return a mapping from Parquet file name to table. This method is called after the last day.

        The runner adds the columns `recommender` and `replicate`, and the study concatenates the tables of all runs.
        """
