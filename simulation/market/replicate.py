"""`Replicate`, one sample of shoppers, uncertain model parameters (assumptions) and random numbers.

The warm-up of a replicate is simulated once. Each arm then starts from the resulting state.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from simpy.events import ProcessGenerator
from threadpoolctl import threadpool_limits

from footfall.agents.response.custom_component import ResponsePart
from footfall.agents.serving.event_window import EventWindow
from footfall.agents.shopper import Shopper
from footfall.agents.state.event_batch import EventBatch
from footfall.agents.state.parameters import DailyModifiers, KernelParameters, OrganicScale
from footfall.agents.state.shopper_table import ShopperTable
from footfall.agents.visit.subscriptions import initialize_holdings
from footfall.core.host_resources import trim_heap
from footfall.core.rng import RandomStream, derive_seed
from footfall.models.choice.funnel import FunnelModel
from footfall.models.population.profiles import ShopperProfiles
from footfall.models.recommenders.base import Recommender, Shop
from footfall.models.timing.clock import to_hours
from footfall.models.timing.steady_state import compute_steady_state_rates
from footfall.models.world.world import World
from footfall.simulation.config.experiments import SplitConfig, SwitchConfig
from footfall.simulation.config.scenario import Arm
from footfall.simulation.market.baseline_adjustment import MIN_PILOT_DAYS, estimate_organic_scale
from footfall.simulation.market.catalogue_state import CatalogueSchedule, CatalogueState
from footfall.simulation.market.churn_schedule import ChurnSchedule, sample_initial_occupancy
from footfall.simulation.market.model import Market
from footfall.simulation.market.observed_customers import build_observed_events, restore_customer_state
from footfall.simulation.market.population_overrides import apply_population_overrides, compute_row_intervals
from footfall.simulation.market.social_network import sample_network
from footfall.simulation.planning.assumption_sampling import (
    derive_replicate_key,
    sample_assumptions,
)
from footfall.simulation.planning.catalogue_growth import add_successor_items
from footfall.simulation.planning.plan import Plan, RecommenderRequirements
from footfall.simulation.planning.segmentation import Segmentation, sample_segment_profiles
from footfall.simulation.plugins.loader import create_instance, load_class, make_recommender
from footfall.simulation.shocks.appeal_weights import EARLIEST_DATE, AppealWeightSchedule
from footfall.simulation.shocks.schedule import ShockSchedule


def sample_profiles(world: World, plan: Plan, replicate_index: int) -> ShopperProfiles:
    """Return the shopper profiles of one replicate.

    A parallel study calls this function only in the main process, so that all workers get identical shoppers.
    """
    if world.customers and plan.scenario.population.source == "observed":
        return ShopperProfiles.from_frame(world.customers.profiles.reset_index(drop=True))
    seed = derive_seed(derive_replicate_key(plan.scenario, replicate_index), RandomStream.POPULATION)
    if mixture := plan.scenario.population.segment_mixture:
        return ShopperProfiles.from_frame(sample_segment_profiles(world, mixture, plan.row_count, seed))
    return ShopperProfiles.from_chunks(world.population.stream(plan.row_count, seed), plan.row_count)


class Replicate:
    """The state of one replicate at the end of its warm-up. `fork` creates the market of an arm from this state."""

    def __init__(
        self,
        world: World,
        plan: Plan,
        index: int,
        profiles: ShopperProfiles | None = None,
        thread_count: int = 1,
        on_day_end: Callable[[], None] = lambda: None,
    ) -> None:
        """Create the shoppers and run the warm-up, without shocks and with the plan's baseline recommender, if any.

        `profiles` defaults to the result of `sample_profiles`. `on_day_end` is called after each warm-up day.
        """
        scenario = plan.scenario
        rng_key = derive_replicate_key(plan.scenario, index)
        self.index = index
        self._plan = plan
        self._thread_count = thread_count
        world, profiles = apply_population_overrides(
            world, profiles or sample_profiles(world, plan, index), plan
        )
        self._world = world
        start_time, end_time = (
            to_hours(plan.start_date) + 24 * day_offset
            for day_offset in (-scenario.warmup.days, scenario.days)
        )
        pilot_days = max(scenario.warmup.days, MIN_PILOT_DAYS) if plan.baseline_arm else 0
        self._warmup_start_time = float(start_time)
        end_time = max(end_time, start_time + 24 * pilot_days)
        catalogue_schedule = CatalogueSchedule.sample(
            world.lifecycle, float(to_hours(world.log_summary.next_day)), end_time, rng_key
        )
        self._create_catalogue_state = partial(CatalogueState, world, catalogue_schedule)
        catalogue_state = self._create_catalogue_state(start_time)
        self._assumptions = sample_assumptions(scenario, index)
        self._parameters = KernelParameters.from_world(
            world, catalogue_state.item_sampler, self._assumptions, scenario.slate, start_time, end_time
        )
        if not scenario.funnel:
            self._parameters = self._parameters._replace(funnel=FunnelModel())
        shopper_kind = scenario.population.shopper
        self._shopper_class = (
            Shopper if shopper_kind is None else load_class(shopper_kind, Shopper, plan.plugin_sources)
        )
        self._custom_state = {
            name: [deepcopy(default) for _ in range(plan.row_count)]
            for name, default in self._shopper_class.state.items()
        }
        self._event_window = EventWindow(scenario.slate if plan.baseline_arm else 0, plan.window_days)
        with threadpool_limits(1):
            users = self._create_shoppers(world, profiles, rng_key)
        del profiles  # Free the profiles, because the shopper table now contains all required columns.
        # Each user gets one uniform draw, which all A/B splits use. A user whose draw is below `split.share` is in the
        # treatment group.
        self.assignment_draws = np.random.default_rng(
            [derive_seed(rng_key, RandomStream.POPULATION), *b"split\0"]
        ).random(len(users))
        items = add_successor_items(world.catalogue, catalogue_state.item_sampler.slot_by_item)
        self._shop = Shop(
            items,
            users,
            derive_seed(rng_key, RandomStream.TRAINING) % 2**32,
            catalogue_state.available,
            world.log_summary.is_single_purchase,
        )

        organic_scale = self._parameters.organic_scale
        if pilot_days:
            organic_scale = estimate_organic_scale(
                partial(self._run_pilot, pilot_days), pilot_days, len(organic_scale.lines)
            )
        for _ in self._run_warmup(
            self._shopper_table,
            self._custom_state,
            self._event_window,
            catalogue_state,
            scenario.warmup.days,
            organic_scale,
        ):
            on_day_end()
        self._parameters = self._parameters._replace(organic_scale=organic_scale)

    def _run_pilot(self, day_count: int, organic_scale: OrganicScale | None) -> Iterator[Market]:
        """Run a warm-up of `day_count` days on a copy of the initial state."""
        return self._run_warmup(
            self._shopper_table.copy(self._plan.past_line_count),
            deepcopy(self._custom_state),
            self._event_window.copy_with_window(self._plan.window_days, self._plan.scenario.slate),
            self._create_catalogue_state(self._warmup_start_time),
            day_count,
            organic_scale,
        )

    def _run_warmup(
        self,
        shopper_table: ShopperTable,
        custom_state: dict[str, list[Any]],
        event_window: EventWindow,
        catalogue_state: CatalogueState,
        day_count: int,
        organic_scale: OrganicScale | None,
    ) -> Iterator[Market]:
        """Simulate `day_count` days from the start of the warm-up, and yield the market after each day.

        If the plan has a baseline arm and `organic_scale` is not None, the baseline recommender and the scale are
        activated together during the warm-up. This happens after the number of days that the recommender needs for
        training or after 7 days, whichever is later, but no later than day `day_count // 2`.
        """
        baseline_arm = self._plan.baseline_arm
        with closing(
            self._create_market(shopper_table, custom_state, catalogue_state, self._warmup_start_time)
        ) as market:
            if not market.is_batch_stepping:
                market.create_shopper_agents()
            market.listeners.append(lambda events: event_window.append(events, market.env.now))
            for day_index in range(day_count):
                if (
                    baseline_arm
                    and organic_scale
                    and day_index == min(max(baseline_arm.requirements.min_history_days, 7), day_count // 2)
                ):
                    market.set_parameters(market.parameters._replace(organic_scale=organic_scale))
                    self._attach_recommender(market, *baseline_arm, event_window)
                market.step()
                if day_index % 7 == 6:
                    trim_heap()
                yield market

    def _attach_recommender(
        self,
        market: Market,
        arm: Arm,
        requirements: RecommenderRequirements,
        event_window: EventWindow,
        recommender: Recommender | None = None,
        **assignment_options: Any,
    ) -> None:
        """Add `recommender` (default: a new instance for `arm`) to `market`.

        `assignment_options` are the `users` and `separate_data` arguments of `Market.add_recommender`.
        """
        recommender = recommender or make_recommender(arm, self._plan.plugin_sources)
        market.add_recommender(
            arm.name, recommender, requirements.retrain_hours, event_window, **assignment_options
        )

    def _attach_split_recommenders(self, market: Market, split: SplitConfig) -> None:
        """Add the control and treatment recommenders of an A/B split, each for its group of users."""
        is_treated = self.assignment_draws < split.share
        separate_data = split.data == "separate"
        for arm_name, user_mask in zip(split.arm_names, (~is_treated, is_treated), strict=True):
            self._attach_recommender(
                market,
                *self._plan.component_arms[arm_name],
                self._event_window,
                users=user_mask,
                separate_data=separate_data,
            )

    def _switch_recommender(
        self, market: Market, switch: SwitchConfig, event_window: EventWindow
    ) -> ProcessGenerator:
        """Record events in `event_window` until `switch.date`, then train and switch to the arm `switch.after`."""

        def record_events(events: EventBatch) -> None:
            event_window.append(events, market.env.now)

        market.listeners.append(record_events)
        yield market.env.timeout(to_hours(switch.date) - market.env.now)
        market.flush_events()
        market.listeners.remove(record_events)
        market.detach_recommenders()
        self._attach_recommender(market, *self._plan.component_arms[switch.after], event_window)

    def _create_shoppers(self, world: World, profiles: ShopperProfiles, rng_key: int) -> pd.DataFrame:
        """Create the shopper table, segmentation, appeal weights, social network and churn schedule.

        Return the table of all users, including those who arrive later.
        """
        plan = self._plan
        clock = self._parameters.hawkes.clock
        segmentation = Segmentation.from_attributes(
            plan.scenario.population, profiles.attributes, np.arange(0)
        )
        self._appeal_weights = AppealWeightSchedule(
            plan.scenario.weights, segmentation.names, self._assumptions
        )
        neutral_modifiers = DailyModifiers.neutral(
            max(len(segmentation.names), 1), len(world.log_summary.categories), self._assumptions
        )
        self._parameters = self._parameters._replace(
            modifiers=neutral_modifiers._replace(
                appeal_weights=self._appeal_weights.compute_weights(EARLIEST_DATE)
            )
        )
        item_count = len(self._parameters.item_sampler.slot_by_item)
        network_config = plan.scenario.network
        shopper_table = ShopperTable.create(
            world,
            item_count,
            profiles,
            rng_key,
            plan.past_line_count,
            segmentation.index_by_row,
            bool(network_config),
            self._thread_count,
        )
        if len(world.cancellation_rates):
            additional_line_rates = (
                profiles.category_fractions
                * (shopper_table.traits.mean_visit_rate * (profiles.basket_lines - 1))[:, None]
            )
            line_rates = compute_steady_state_rates(world.timing, profiles)[2] + additional_line_rates
            initialize_holdings(
                self._parameters, shopper_table, shopper_table.get_preferences(), line_rates, clock.start
            )
        observed_customers = world.customers if plan.scenario.population.source == "observed" else None
        customer_ids = observed_customers.profiles.index if observed_customers else None
        network_seed = derive_seed(rng_key, RandomStream.NETWORK)
        self._network = (
            sample_network(
                network_config, plan.edge_list, profiles.taste, plan.shopper_count, customer_ids, network_seed
            )
            if network_config
            else None
        )
        if observed_customers:
            events = build_observed_events(observed_customers, plan.scenario.slate)
            is_present = restore_customer_state(shopper_table, world, observed_customers, events)
            self._event_window.append(events, clock.start)
        else:
            is_present = sample_initial_occupancy(
                world.timing, shopper_table.traits.key, shopper_table.traits.churn_hazard
            )
        is_present[plan.shopper_count :] = False
        shopper_table.state.user[~is_present] = -1
        self._shopper_table = shopper_table
        traits = shopper_table.traits
        self._churn_schedule = ChurnSchedule.sample(
            world.timing, clock, traits.key, traits.churn_hazard, is_present, compute_row_intervals(plan)
        )

        arrival_rows = self._churn_schedule.row[self._churn_schedule.user >= 0]
        row_by_user = np.r_[: plan.shopper_count, arrival_rows]
        self._segmentation = segmentation._replace(index_by_user=segmentation.index_by_row[row_by_user])
        users = profiles.attributes.take(row_by_user).reset_index(drop=True)
        user_ids = world.id_prefix + users.index.astype(str)
        if observed_customers:
            user_ids = (
                observed_customers.profiles.index.append(user_ids[plan.shopper_count :])
                if len(arrival_rows)
                else observed_customers.profiles.index
            )
        users.insert(0, "user", user_ids)
        return users

    def fork(
        self,
        arm: Arm,
        take_ownership: bool = False,
        excluded_shocks: Sequence[int] = (),
        recommender: Recommender | None = None,
    ) -> Market:
        """Return the market of `arm` at the scenario's start date.

        With `take_ownership`, the market uses the warm-up state itself instead of a copy, and the replicate cannot
        be forked again. `excluded_shocks` lists the indices of the shocks to omit in a counterfactual run.
        `recommender` replaces the recommender that `arm` specifies, unless `arm` is a split or a switch.
        """
        segment_names = self._segmentation.names
        plan = self._plan
        shock_schedule = ShockSchedule(
            self._world, plan.shock_series, segment_names, self._assumptions, plan.start_date, excluded_shocks
        )
        requirements = self._plan.requirements[arm.name]
        shopper_table = (
            self._shopper_table if take_ownership else self._shopper_table.copy(requirements.past_line_count)
        )
        # Items that entered a cart from a warm-up slate must not be attributed to the arm's recommender.
        shopper_table.state.cart["position"] = 0
        now = float(to_hours(self._plan.start_date))
        market = self._create_market(
            shopper_table,
            deepcopy(self._custom_state),
            self._create_catalogue_state(now),
            now,
            modifier_updates=shock_schedule.iter_updates(self._parameters.modifiers, self._appeal_weights),
        )
        if arm.split:
            self._attach_split_recommenders(market, arm.split)
        elif arm.switch:
            arm_before, arm_after = (plan.component_arms[name] for name in arm.switch.arm_names)
            market.env.process(
                self._switch_recommender(
                    market,
                    arm.switch,
                    self._event_window.copy_with_window(
                        arm_after.requirements.window_days, market.slate_size
                    ),
                )
            )
            self._attach_recommender(market, *arm_before, self._event_window)
        else:
            self._attach_recommender(market, arm, requirements, self._event_window, recommender)
        if take_ownership:
            del self._shopper_table, self._event_window
            trim_heap()
        # Creating the agents last reduces the peak memory, because `take_ownership` frees the warm-up's events above.
        market.create_shopper_agents()
        return market

    def _create_market(
        self,
        shopper_table: ShopperTable,
        custom_state: dict[str, list[Any]],
        catalogue_state: CatalogueState,
        now: float,
        **market_options: Any,
    ) -> Market:
        response_part_config = self._plan.scenario.response_part
        response_part = None
        if response_part_config:
            response_part_class = load_class(
                response_part_config.kind, ResponsePart, self._plan.plugin_sources
            )
            response_part = create_instance(response_part_class, response_part_config.params)
        return Market(
            self._shop,
            self._parameters,
            shopper_table,
            catalogue_state,
            float(now),
            origin_hours=float(to_hours(self._plan.start_date)),
            network=self._network,
            response_part=response_part,
            churn_schedule=self._churn_schedule,
            segmentation=self._segmentation,
            shopper_class=self._shopper_class,
            custom_state=custom_state,
            stepping=self._plan.scenario.stepping,
            thread_count=self._thread_count,
            **market_options,
        )
