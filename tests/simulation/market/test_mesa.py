"""Tests that a market works with Mesa's data collection, agent sets, event scheduling and signals."""

from contextlib import closing
from datetime import timedelta

import mesa
import numpy as np
import pytest
from mesa.experimental.mesa_signals import ObservableSignals
from mesa.time import Priority, Schedule
from pandas.testing import assert_frame_equal

import footfall
from footfall import Shopper
from footfall.simulation.measures.panel import Panel, PanelState
from support.factories import PLUGINS_PATH, collect_events, make_identical_profiles, make_market

CHURN_OVERRIDES = {
    "recommenders": ["popular"],
    "population": {"size": 60, "segments": "age", "churn_per_month": 0.6},
}
SHOPPER_PROPERTIES = ("id", "user", "present", "segment", "intensity", "satisfaction", "taste", "due")


@pytest.fixture
def market(scenario):
    with closing(footfall.open_market(scenario | CHURN_OVERRIDES, threads=1)) as market:
        yield market


def test_data_collector_tracks_shoppers_through_churn_and_changes_no_event(market, scenario):
    def get_present_ids(model):
        users = model.shopper_table.state.user
        return set(model.shop.users["user"].iloc[users[users >= 0]])

    collector = mesa.DataCollector(
        {"ids": get_present_ids},
        agent_reporters={"id": "id"},
        agenttype_reporters={Shopper: {name: name for name in SHOPPER_PROPERTIES}},
    )
    with closing(footfall.open_market(scenario | CHURN_OVERRIDES, threads=1)) as reference_market:
        for day in range(1, 9):
            market.step()
            reference_market.step()
            collector.collect(market)
            assert market.steps == day
            assert_frame_equal(market.yesterday.events, reference_market.yesterday.events, check_exact=True)
    ids_by_day = collector.model_vars["ids"]
    shopper_records = collector.get_agenttype_vars_dataframe(Shopper)
    assert ids_by_day[0] - ids_by_day[-1]
    assert ids_by_day[-1] - ids_by_day[0]
    assert shopper_records.groupby("Step")["id"].agg(set).tolist() == ids_by_day
    assert (shopper_records.groupby("AgentID")["id"].nunique() == 1).all()
    # The recommender agent has no id. The collector records it once on each of the 8 days.
    assert collector.get_agent_vars_dataframe()["id"].isna().sum() == 8


def test_agent_set_supports_select_groupby_and_agg(market):
    shoppers = market.agents.select(agent_type=Shopper)
    ages = market.shop.users["age"].iloc[shoppers.get("user")]
    # The only other agent is the recommender.
    assert len(shoppers) == len(market.agents) - 1
    assert shoppers.groupby("segment").count() == ages.value_counts().to_dict()
    young_shoppers = shoppers.select(lambda shopper: shopper.segment == "young")
    assert (
        shoppers.groupby("segment").agg("intensity", sum)["young"] == young_shoppers.agg("intensity", sum) > 0
    )
    for name in SHOPPER_PROPERTIES:
        with pytest.raises(AttributeError):
            shoppers.set(name, 0)


def test_shopper_subclass_is_collected_as_shopper(scenario):
    population = {"size": 20, "shopper": f"{PLUGINS_PATH}:VisitLimitShopper"}
    with closing(
        footfall.open_market(scenario | CHURN_OVERRIDES | {"population": population}, threads=1)
    ) as market:
        collector = mesa.DataCollector(agenttype_reporters={Shopper: {"user": "user"}})
        collector.collect(market)
        users = collector.get_agenttype_vars_dataframe(Shopper)["user"]
        assert sorted(users) == [user for user in sorted(market.shopper_table.state.user) if user >= 0]


def test_churned_shopper_does_not_expose_values_of_its_replacement(market):
    id_by_shopper = {shopper: shopper.id for shopper in market.shoppers.values()}
    market.advance(24 * 10)
    replaced_shoppers = [
        shopper for shopper in id_by_shopper if market.shoppers.get(shopper.row, shopper) is not shopper
    ]
    assert replaced_shoppers
    for shopper in replaced_shoppers:
        assert shopper.id == shopper.attributes["user"] == id_by_shopper[shopper]
        assert (shopper.present, shopper.intensity, shopper.due) == (False, 0, None)
        assert np.isnan([shopper.satisfaction, *shopper.taste]).all()


def test_taste_and_satisfaction_are_decayed_to_current_time(market):
    visits = collect_events(market, 9).visits
    rows = np.array(list(market.shoppers))
    actual_tastes = [shopper.taste for shopper in market.shoppers.values()]
    expected_tastes = PanelState(market, Panel.sample(market)).compute_tastes(rows)
    np.testing.assert_allclose(actual_tastes, expected_tastes, atol=1e-6)
    assert np.abs(actual_tastes - market.shopper_table.traits.base_taste[rows]).max() > 0.01

    hawkes = market.parameters.hawkes
    last_visit_by_user = {visit["user"]: visit for visit in visits}
    visitors = [shopper for shopper in market.shoppers.values() if shopper.user in last_visit_by_user]
    last_visits = np.array([last_visit_by_user[shopper.user] for shopper in visitors])
    # Satisfaction decays in operational time, which is clock time rescaled by the seasonal visit rate.
    current_operational_time = hawkes.clock.to_operational_time(market.env.now)
    elapsed_hours = current_operational_time - hawkes.clock.to_operational_time(last_visits["time"])
    expected_satisfaction = last_visits["satisfaction"] * np.exp(-elapsed_hours / hawkes.decay_hours[-1])
    assert last_visits["satisfaction"].any()
    np.testing.assert_allclose(
        [shopper.satisfaction for shopper in visitors], expected_satisfaction, rtol=1e-4
    )


@pytest.mark.parametrize("traffic", [0.5, 3])
def test_total_intensity_predicts_visit_count(world, traffic):
    shock = {"start": "2021-03-01", "days": 28, "traffic": traffic}
    with closing(make_market(world, make_identical_profiles(world, 400), shocks=[shock])) as market:
        total_intensity = market.agents.agg("intensity", sum)
        clock = market.parameters.hawkes.clock
        now = market.env.now
        operational_days = (clock.to_operational_time(now + 24 * 28) - clock.to_operational_time(now)) / 24
        assert len(collect_events(market, 28).visits) == pytest.approx(
            total_intensity * operational_days, rel=0.07
        )


def test_churned_subclass_instances_are_removed_from_agents(scenario):
    population = {"size": 60, "churn_per_month": 0.6, "shopper": f"{PLUGINS_PATH}:VisitLimitShopper"}
    with closing(
        footfall.open_market(scenario | CHURN_OVERRIDES | {"population": population}, threads=1)
    ) as market:
        initial_shoppers = set(market.shoppers.values())
        market.advance(24 * 10)
        churned = {shopper for shopper in initial_shoppers if not shopper.present}
        assert churned
        assert churned.isdisjoint(market.agents)


def test_shopper_subclass_calls_init_subclass_of_all_bases():
    class LabelledMixin:
        def __init_subclass__(cls, label):
            cls.label = label

    class CustomShopper(Shopper, LabelledMixin, label="custom"):
        pass

    assert CustomShopper.label == "custom"
    assert CustomShopper._datasets is not Shopper._datasets


def test_mesa_time_is_days_since_start(market):
    start_time = market.now
    market.advance(72)
    assert (market.time, market.steps) == (3, 0)
    market.run_for(0.1)
    assert market.time == 3.1
    market.step()
    assert (market.time, market.steps) == (4, 1)
    market.run_until(6.25)
    assert (market.time, market.steps) == (6.25, 3)
    assert market.now == start_time + timedelta(days=6.25)


@pytest.mark.parametrize("days", [-1, float("nan"), float("inf"), 1e6])
def test_invalid_duration_leaves_market_unchanged(market, days):
    with pytest.raises(footfall.InputError):
        market.run_for(days)
    assert (market.time, market.steps) == (0, 0)


@pytest.mark.parametrize("stepping", ["batch", "process"])
def test_mesa_events_run_on_schedule_and_do_not_alter_simulation(scenario, stepping):
    stepped_scenario = scenario | CHURN_OVERRIDES | {"stepping": stepping}
    calls = []

    def record_call():
        calls.append((market.time, market.now - start_time))
        # Every earlier visit has already been simulated.
        assert market.shopper_table.state.next_visit_time.min() >= market.env.now

    with (
        closing(footfall.open_market(stepped_scenario, threads=1)) as market,
        closing(footfall.open_market(stepped_scenario, threads=1)) as reference_market,
    ):
        start_time = market.now
        market.advance(30)
        market.schedule_event(record_call, after=0.25)
        market.schedule_event(record_call, at=1.75).cancel()
        market.schedule_recurring(record_call, Schedule(interval=0.5, start=2, count=2))
        market.advance(42)
        reference_market.advance(72)
        assert calls == [(days, timedelta(days=days)) for days in (1.5, 2, 2.5)]
        assert_frame_equal(market.yesterday.events, reference_market.yesterday.events, check_exact=True)


def test_mesa_events_at_midnight_run_after_day_end_in_priority_order(market):
    first_date = market.now.date()
    calls = []

    def record_low_priority_call():
        calls.append(("low", market.yesterday.date))

    def record_high_priority_call():
        calls.append(("high", market.yesterday.date))

    market.schedule_event(record_low_priority_call, at=1, priority=Priority.LOW)
    market.schedule_event(record_high_priority_call, at=1, priority=Priority.HIGH)
    market.step()
    assert calls == [("high", first_date), ("low", first_date)]


def test_data_collector_retains_multiple_collections_per_day(market):
    collector = mesa.DataCollector(agenttype_reporters={Shopper: {"intensity": "intensity"}})
    for _ in range(3):
        market.advance(6)
        collector.collect(market)
    assert collector.get_agenttype_vars_dataframe(Shopper).index.unique("Step").tolist() == [0.25, 0.5, 0.75]


def test_time_observers_are_notified_before_each_step(market):
    notifications = []

    def record_notification(signal):
        notifications.append((signal.additional_kwargs["old"], market.time))

    market.observe("time", ObservableSignals.CHANGED, record_notification)
    market.run_for(2)
    assert notifications == [(0, 0), (1, 1)]


def test_mesa_time_continues_from_warmup(scenario, tmp_path):
    (tmp_path / "timed.py").write_text(
        "import footfall\n"
        "class TimeRecordingShopper(footfall.Shopper):\n"
        "    state = {'visit_time': None}\n"
        "    def after_visit(self, basket, rng):\n"
        "        self.visit_time = self.model.time\n"
    )
    population = {"size": 20, "shopper": f"{tmp_path / 'timed.py'}:TimeRecordingShopper"}
    with closing(
        footfall.open_market(scenario | CHURN_OVERRIDES | {"population": population}, threads=1)
    ) as market:
        visit_times = [time for time in market.agents.get("visit_time") if time is not None]
        assert visit_times
        # The visits happened during the 7 days of warm-up, which ends at time 0.
        assert -7 <= min(visit_times) <= max(visit_times) < market.time == 0
