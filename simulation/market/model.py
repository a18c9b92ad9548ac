"""`Market`, the Mesa model of one running simulation, whose clock is a SimPy environment."""

import gc
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from datetime import datetime
from typing import Any

import mesa
import numpy as np
import simpy
from simpy.events import URGENT, ProcessGenerator
from threadpoolctl import ThreadpoolController

from footfall.agents.recommender import RecommenderAgent
from footfall.agents.response.custom_component import ResponsePart, add_custom_scores
from footfall.agents.serving.event_window import EventWindow
from footfall.agents.serving.postprocessing import unwrap_recommender
from footfall.agents.shopper import Shopper
from footfall.agents.state.event_batch import EventBatch
from footfall.agents.state.parameters import KernelParameters, compute_rate_multipliers
from footfall.agents.state.shopper_table import ShopperTable
from footfall.agents.state.slate_batch import SlateBatch
from footfall.agents.visit.executor import VisitExecutor
from footfall.agents.visit.word_of_mouth import propagate_referrals
from footfall.core.errors import InputError, wrap_plugin_error
from footfall.core.rng import RandomStream, draw_uniform_array
from footfall.models.recommenders.base import Recommender, Shop
from footfall.models.recommenders.oracle import OracleRecommender
from footfall.models.timing.clock import to_datetime64
from footfall.simulation.market.catalogue_state import CatalogueState
from footfall.simulation.market.churn_schedule import ChurnSchedule
from footfall.simulation.market.inventory import Inventory
from footfall.simulation.market.simpy_model import SimPyModel
from footfall.simulation.market.social_network import SocialNetwork
from footfall.simulation.planning.segmentation import Segmentation
from footfall.simulation.plugins.measure import Day
from footfall.simulation.shocks.schedule import ModifierUpdate


class _MidnightEvent(simpy.Event):
    """A timeout that fires at the next midnight, before all other events of that time.

    `simpy.Timeout` does not accept a priority.
    """

    def __init__(self, env: simpy.Environment) -> None:
        super().__init__(env)
        # SimPy's built-in events trigger themselves by setting these two attributes.
        self._ok = True
        self._value = None
        env.schedule(self, URGENT, 24 - env.now % 24)


class _AgentsByType(dict[type, mesa.agent.AgentSet]):
    """A mapping from agent type to Mesa agent set, in which the key `Shopper` also matches a custom subclass."""

    def __missing__(self, agent_type: type) -> mesa.agent.AgentSet:
        for subclass, agents in self.items():
            if issubclass(agent_type, Shopper) and issubclass(subclass, agent_type):
                return agents
        raise KeyError(agent_type)

    def get(self, agent_type: type, default: Any = None) -> Any:
        try:
            return self[agent_type]
        except KeyError:
            return default


class Market(SimPyModel):
    """One running simulation of a shop, its shoppers and its recommenders.

    Shocks, churn, retraining and the end of each day are SimPy processes. Between two events of these processes,
    shoppers cannot affect each other. With `stepping="batch"`, all visits in such an interval are therefore simulated
    together. With `stepping="process"`, each shopper is a separate SimPy process. Times are local hours (see
    models/timing/clock.py).
    """

    def __init__(
        self,
        shop: Shop,
        parameters: KernelParameters,
        shopper_table: ShopperTable,
        catalogue_state: CatalogueState,
        now: float,
        *,
        origin_hours: float | None = None,
        modifier_updates: Iterable[ModifierUpdate] = (),
        network: SocialNetwork | None = None,
        response_part: ResponsePart | None = None,
        churn_schedule: ChurnSchedule | None = None,
        segmentation: Segmentation | None = None,
        shopper_class: type[Shopper] = Shopper,
        custom_state: dict[str, list[Any]] | None = None,
        stepping: str = "batch",
        thread_count: int = 1,
    ) -> None:
        """Start the market at local time `now`, and schedule the first visit of every shopper.

        The market modifies `shopper_table` and `catalogue_state` in place. Mesa's `time` is 0 at `origin_hours`
        (default: `now`). `custom_state` maps each attribute in `shopper_class.state` to its values by shopper row.
        """
        super().__init__(now, now if origin_hours is None else origin_hours, int(shop.seed))
        self.catalogue_state = catalogue_state
        parameters = parameters._replace(item_sampler=catalogue_state.item_sampler)
        # `broadcast_to` returns a read-only view, so plug-ins see catalogue changes but cannot modify the mask.
        available_view = np.broadcast_to(catalogue_state.available, catalogue_state.available.shape)
        shop = replace(shop, available=available_view, threads=thread_count)
        self._shop = shop
        self.shop = shop.copy()  # Measures and the methods of custom shopper classes receive this copy.
        self.shopper_table = shopper_table
        self.custom_state = custom_state or {}
        self.network = network
        self._response_part = response_part
        self.shopper_class = shopper_class
        if response_part is not None:
            response_part.shop = shop.copy()
        self.slate_size = len(parameters.response.examination_probabilities)
        self.executor = VisitExecutor(parameters, shopper_table, thread_count)
        self._all_rows = np.arange(len(shopper_table.state.user))
        self.segments, self.segment_of_row, self.segment_of_user = deepcopy(
            segmentation or Segmentation.create_unsegmented(len(self._all_rows), len(shop.users))
        )
        self.executor.schedule_visits(self._all_rows, now)
        self.shoppers: dict[int, Shopper] = {}  # by shopper row
        self.recommenders: list[RecommenderAgent] = []
        # For each user, the index in `recommenders` of the assigned recommender, or -1 if none is assigned.
        self.recommender_index_by_user = np.full(len(shop.users), -1, np.int8)
        # Each listener is called with every event batch, in time order.
        self.listeners: list[Callable[[EventBatch], None]] = []
        self._yesterday: Day | None = None

        self._inventory = Inventory(len(catalogue_state.item_sampler.slot_records))
        self._modifier_updates = iter(modifier_updates)
        self._next_update = next(self._modifier_updates, None)
        self._current_day_batches: list[EventBatch] = []
        self._threadpool_controller = ThreadpoolController()
        self.is_batch_stepping = stepping == "batch" and shopper_class is Shopper
        self.env.process(self._process_day_ends())
        self._shopper_processes: dict[int, simpy.Process] = {}
        self._has_agent = np.zeros(len(self._all_rows), bool)  # by shopper row
        self._apply_modifier_updates()
        if churn_schedule:
            self.env.process(self._apply_churn(churn_schedule))

    @property
    def now(self) -> datetime:
        """The current simulated date and time, in the shop's local time."""
        return to_datetime64(self.env.now).item()

    @property
    def parameters(self) -> KernelParameters:
        """The current kernel parameters, including today's shock modifiers. Change them with `set_parameters`."""
        return self.executor.parameters

    @property
    def agents_by_type(self) -> _AgentsByType:
        return _AgentsByType(super().agents_by_type)

    @property
    def yesterday(self) -> Day:
        """The most recently completed day."""
        if self._yesterday is None:
            raise InputError("No day has ended yet. Call step() first.")
        return self._yesterday

    def get_visit_rate_multiplier(
        self, rows: np.ndarray | int, satisfaction: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the current multiplier of the fitted visit rate of the shoppers in `rows`, with the shape of `rows`.

        The multiplier combines daily traffic shocks, the baseline adjustment, loyalty and browsing visits.
        `satisfaction` defaults to each shopper's stored value, which was used to schedule the shopper's next visit.
        """
        traits, state, _ = self.shopper_table
        if satisfaction is None:
            # The visit kernel promotes the stored float32 value to float64. NumPy needs an explicit cast to compute the
            # same result.
            satisfaction = state.scalars["satisfaction"][rows].astype(float)
        _, visit_multiplier = compute_rate_multipliers(self.parameters, traits.segment[rows], satisfaction)
        return visit_multiplier

    def create_shopper_agents(self) -> None:
        """Create a Mesa agent for every occupied shopper row that has none.

        A warm-up with batch stepping needs no agents, so the constructor does not create them.
        """
        was_gc_enabled = gc.isenabled()
        gc.disable()  # The garbage collector would traverse the new agents repeatedly.
        try:
            self._add_shoppers(np.flatnonzero((self.shopper_table.state.user >= 0) & ~self._has_agent))
        finally:
            if was_gc_enabled:
                gc.enable()

    def add_recommender(
        self,
        name: str,
        recommender: Recommender,
        retrain_hours: float,
        event_window: EventWindow,
        users: Any = slice(None),
        separate_data: bool = False,
    ) -> None:
        """Assign `recommender` to `users` (a NumPy index, default: all), and retrain it every `retrain_hours`.

        The recommender is first trained on the events in `event_window`. It is retrained on the subsequent events of
        all users or, with `separate_data`, on the subsequent events of `users` only.
        """
        self.flush_events()
        recommender.shop = self._shop.copy()
        self.recommender_index_by_user[users] = len(self.recommenders)
        observed_user_mask = (
            self.recommender_index_by_user == len(self.recommenders) if separate_data else None
        )
        # The recommender may have loaded more native libraries, which only a new controller detects.
        self._threadpool_controller = ThreadpoolController()
        with self._threadpool_controller.limit(limits=1):
            # Only the oracle may read the shoppers' hidden state. The type is compared exactly, so that a subclass does
            # not get this access.
            is_oracle = type(unwrap_recommender(recommender)) is OracleRecommender
            self.recommenders.append(
                RecommenderAgent(
                    self, name, recommender, retrain_hours, event_window, is_oracle, observed_user_mask
                )
            )

    def detach_recommenders(self) -> None:
        """Remove all recommenders, so that subsequent visits get empty slates."""
        self.recommender_index_by_user[:] = -1
        while self.recommenders:
            self.recommenders.pop().detach()

    def _check_end(self, end_hours: float) -> None:
        if end_hours > self.parameters.hawkes.clock.end:
            raise InputError(
                "The market cannot run past the end of its calendar. Increase the scenario's days."
            )

    def _process_events(self, end_hours: float) -> None:
        env = self.env
        # BLAS is limited to one thread, because its summation order depends on the thread count and affects the
        # results.
        with self._threadpool_controller.limit(limits=1):
            while True:
                if self.is_batch_stepping and (horizon := min(env.peek(), end_hours)) > env.now:
                    self._run_visits_until(horizon)
                if env.peek() > end_hours:
                    break
                env.step()

    def _run_visits_until(self, horizon: float) -> None:
        """Simulate all visits before local time `horizon`, in batches of shoppers with the same recommender."""
        state = self.shopper_table.state
        rows = np.flatnonzero(state.next_visit_time < horizon)
        while len(rows):
            # No slate is requested for a visit that a shock prevents.
            recommender_indices = np.where(
                state.will_visit[rows], self.recommender_index_by_user[state.user[rows]], -1
            )
            for recommender_index in range(-1, len(self.recommenders)):
                if len(batch_rows := rows[recommender_indices == recommender_index]):
                    self.executor.run_visits(self.request_slates(batch_rows))
            rows = rows[state.next_visit_time[rows] < horizon]

    def request_slates(self, rows: np.ndarray) -> SlateBatch:
        """Return the slates for the next visits of the shoppers in `rows`.

        Either all these visits must have the same recommender, or none of them may have one.
        """
        state = self.shopper_table.state
        first_row = rows.item(0)
        recommender_index = (
            self.recommender_index_by_user.item(state.user.item(first_row))
            if state.will_visit.item(first_row)
            else -1
        )
        slate_batch = (
            self.recommenders[recommender_index].get_slates(rows)
            if recommender_index >= 0
            else SlateBatch.empty(rows, self.slate_size)
        )
        return (
            slate_batch
            if self._response_part is None
            else add_custom_scores(self._response_part, self.shopper_table, slate_batch)
        )

    def flush_events(self) -> None:
        """Send the events buffered since the previous call to the inventory and to all listeners."""
        events = self.executor.drain_events()
        self._inventory.queue_orders(events)
        self._notify_listeners(events)

    def _notify_listeners(self, events: EventBatch | None) -> None:
        if events and len(events.visits):
            self._current_day_batches.append(events)
            for listener in self.listeners:
                listener(events)

    def _process_day_ends(self) -> ProcessGenerator:
        """Run the end-of-day updates at every midnight, before any other event of that time.

        The order of the updates is the same in all arms.
        """
        while True:
            date = self.now.date()
            yield _MidnightEvent(self.env)
            self.flush_events()
            if fulfilled_orders := self._inventory.fulfill_orders(
                self.shopper_table, self.catalogue_state.item_sampler.slot_by_item, self.env.now
            ):
                self._notify_listeners(fulfilled_orders)
                self.catalogue_state.set_unavailable(self._inventory.unavailable_mask)
            events = EventBatch.concatenate(
                self._current_day_batches or [EventBatch.allocate(self.slate_size)]
            )
            self._yesterday = Day(
                date, self.shop, events, sum(agent.fallback_count for agent in self.recommenders)
            )
            self._current_day_batches = []
            for agent in self.recommenders:
                agent.fallback_count = 0
            self._remove_shoppers(np.flatnonzero(self._has_agent & (self.shopper_table.state.user < 0)))
            if self.network:
                propagate_referrals(
                    self.network,
                    self.shopper_table,
                    self.parameters.response.word_of_mouth,
                    int(self.env.now // 24),
                )
            self.catalogue_state.advance_to(self.env.now)
            self._apply_modifier_updates()

    def _apply_modifier_updates(self) -> None:
        """Apply the shock modifiers and supply limits that take effect at or before the current time."""
        while self._next_update and self._next_update.time <= self.env.now:
            self.set_parameters(self.parameters._replace(modifiers=self._next_update.modifiers))
            self._inventory.set_limits(self._next_update.supply_limits)
            self.catalogue_state.set_unavailable(self._inventory.unavailable_mask)
            self._next_update = next(self._modifier_updates, None)

    def set_parameters(self, parameters: KernelParameters) -> None:
        """Replace the kernel parameters, and reschedule all visits if a visit rate multiplier has changed."""
        previous_parameters = self.parameters
        previous_visit_times = self.shopper_table.state.next_visit_time.copy()
        self.executor.set_parameters(parameters)
        if (
            parameters.organic_scale.visits != previous_parameters.organic_scale.visits
            or (parameters.modifiers.traffic != previous_parameters.modifiers.traffic).any()
            or (parameters.modifiers.hourly_traffic != previous_parameters.modifiers.hourly_traffic).any()
        ):
            self.executor.schedule_visits(self._all_rows, self.env.now)
            if self._shopper_processes:
                is_rescheduled = self.shopper_table.state.next_visit_time != previous_visit_times
                for row in np.flatnonzero(is_rescheduled).tolist():
                    if row in self._shopper_processes:
                        self._shopper_processes[row].interrupt()

    def _apply_churn(self, schedule: ChurnSchedule) -> ProcessGenerator:
        """Remove churned shoppers and add new shoppers at each future midnight in `schedule`."""
        for time in np.unique(schedule.time[schedule.time > self.env.now]):
            yield self.env.timeout(time - self.env.now)
            day_entries = slice(*np.searchsorted(schedule.time, [time, time + 1]))
            rows = schedule.row[day_entries]
            users = schedule.user[day_entries]
            parameters = self.parameters
            state = self.shopper_table.state
            is_arrival = users >= 0
            operational_time = parameters.hawkes.clock.to_operational_time(time)
            satisfaction = state.scalars["satisfaction"][rows] * np.exp(
                (state.last_update_time[rows] - operational_time) / parameters.hawkes.decay_hours[-1]
            )
            # A shopper avoids the scheduled churn with probability `retention * satisfaction`. A retained shopper is
            # still removed when the next new customer is scheduled to arrive in the same row.
            draws = draw_uniform_array(
                self.shopper_table.traits.key[rows], RandomStream.CHURN, 1, start_index=int(time)
            )[:, 0]
            vacated_rows = rows[is_arrival | (draws >= parameters.response.retention * satisfaction)]
            state.user[vacated_rows] = -1
            self._remove_shoppers(np.unique(vacated_rows[self._has_agent[vacated_rows]]))

            self.shopper_table.reset_rows(
                self.catalogue_state.habit_sampler,
                rows[is_arrival],
                users[is_arrival],
                operational_time,
                schedule.first_visit_time[day_entries][is_arrival],
            )
            self.executor.schedule_visits(vacated_rows, time)
            for name, values in self.custom_state.items():
                for row in rows[is_arrival]:
                    values[row] = deepcopy(self.shopper_class.state[name])
            self._add_shoppers(rows[is_arrival])

    def _add_shoppers(self, rows: np.ndarray) -> None:
        try:
            agents = {row: self.shopper_class(self, row) for row in rows.tolist()}
        except Exception as error:
            raise wrap_plugin_error(f"{self.shopper_class.__name__}(model, row)", error) from error
        self.shoppers |= agents
        self._has_agent[rows] = True
        if not self.is_batch_stepping:
            self._shopper_processes |= {
                row: self.env.process(agent.run_process()) for row, agent in agents.items()
            }

    def _remove_shoppers(self, rows: np.ndarray) -> None:
        self._has_agent[rows] = False
        for row in rows.tolist():
            self.shoppers.pop(row).remove()
            if row in self._shopper_processes:
                self._shopper_processes.pop(row).interrupt()

    def close(self) -> None:
        """Release the market's threads and memory immediately. The market cannot be used afterwards.

        The model and its agents form reference cycles, so without this call their memory is freed only by the garbage
        collector.
        """
        if vars(self):
            self.executor.close()
        self.__dict__ = {}
