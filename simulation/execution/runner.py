"""`ArmRunner`, which simulates one arm in one replicate and collects the result tables of that run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import pandas as pd

from footfall.models.population.profiles import ShopperProfiles
from footfall.models.world.world import World
from footfall.simulation.config.scenario import Arm
from footfall.simulation.market.model import Market
from footfall.simulation.market.replicate import Replicate
from footfall.simulation.measures.reference_data import ReferenceData
from footfall.simulation.planning.plan import Plan
from footfall.simulation.recorders import load_recorder_classes
from footfall.simulation.recorders.base import RunContext
from footfall.simulation.recorders.metrics import MetricRecorder
from footfall.simulation.results.file_names import SHOCKS_FILE
from footfall.simulation.results.tables import ResultTables


class ArmRunner:
    """An executor that simulates runs one at a time.

    It caches the warm-up state of the most recent replicate, so that the other arms of that replicate can reuse it.
    """

    def __init__(self, world: World, plan: Plan, thread_count: int) -> None:
        self._world = world
        self.plan = plan
        self._thread_count = thread_count
        self._replicate: Replicate | None = None
        self._reference_data: ReferenceData | None = None
        self._reference_replicate_index = -1  # the replicate to which `_reference_data` belongs

    def run(
        self,
        replicate_index: int,
        arm: Arm,
        profiles: ShopperProfiles | None,
        on_day_end: Callable[[], None],
        events_directory: Path | None = None,
    ) -> ResultTables:
        """Simulate `arm` and its counterfactual runs in one replicate, and return the result tables.

        If `profiles` is None, the replicate samples them. `on_day_end` is called after each simulated day, including
        warm-up days. The events that the scenario's `output.events` selects are written to `events_directory`.
        """
        if self._replicate is None or self._replicate.index != replicate_index:
            self._replicate = None  # Free the previous replicate before creating the next.
            self._replicate = Replicate(
                self._world, self.plan, replicate_index, profiles, self._thread_count, on_day_end
            )
        replicate = self._replicate
        counterfactual_tables = []
        # The counterfactual runs are simulated first. In a study with one arm, the main run modifies the warm-up state
        # in place instead of copying it, so no run can follow the main run.
        for shock_number, excluded_shocks in self.plan.counterfactuals.items():
            counterfactual_tables.append(
                self._simulate_arm(replicate, arm, on_day_end, None, excluded_shocks)[SHOCKS_FILE]
            )
            counterfactual_tables[-1].insert(0, "shock", shock_number)
        if len(self.plan.scenario.recommenders) == 1:
            self._replicate = None
        tables = self._simulate_arm(replicate, arm, on_day_end, events_directory)
        return tables | (
            {SHOCKS_FILE: pd.concat(counterfactual_tables, ignore_index=True)}
            if counterfactual_tables
            else {}
        )

    def _simulate_arm(
        self,
        replicate: Replicate,
        arm: Arm,
        on_day_end: Callable[[], None],
        events_directory: Path | None,
        excluded_shocks: Sequence[int] = (),
    ) -> ResultTables:
        """Fork `replicate` for `arm`, simulate all days, and return the result tables.

        A non-empty `excluded_shocks` makes this a counterfactual run, which records only metrics.
        """
        scenario = self.plan.scenario
        is_counterfactual = bool(excluded_shocks)
        take_ownership = len(scenario.recommenders) == 1 and not is_counterfactual
        recorder_classes = [MetricRecorder] if is_counterfactual else load_recorder_classes()
        tables: ResultTables = {}
        with ExitStack() as exit_stack:
            market = exit_stack.enter_context(closing(replicate.fork(arm, take_ownership, excluded_shocks)))
            run = RunContext(
                world=self._world,
                plan=self.plan,
                replicate=replicate,
                arm=arm,
                market=market,
                reference_data=self._get_reference_data(market, replicate.index),
                is_counterfactual=is_counterfactual,
                events_directory=events_directory,
                exit_stack=exit_stack,
            )
            recorders = [
                recorder for recorder_class in recorder_classes if (recorder := recorder_class.create(run))
            ]
            for day_index in range(scenario.days):
                market.step()
                for recorder in recorders:
                    recorder.on_day_end(day_index, market.yesterday)
                on_day_end()
            for recorder in recorders:
                tables |= recorder.get_tables()
        for table in tables.values():
            table.insert(0, "replicate", replicate.index)
            table.insert(0, "recommender", arm.name)
        return tables

    def _get_reference_data(self, market: Market, replicate_index: int) -> ReferenceData:
        """Return the reference data of the replicate `replicate_index`.

        The first call for a replicate computes the data from `market`, and subsequent calls return the cached result.
        """
        if self._reference_data is None or self._reference_replicate_index != replicate_index:
            self._reference_data = ReferenceData.from_market(self._world, market, self._reference_data)
            self._reference_replicate_index = replicate_index
        return self._reference_data
