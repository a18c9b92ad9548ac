"""Tests of catalogue growth, and of the launch, retirement and seasonality of items."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.datasets.logs.log import PurchaseLog
from footfall.models.choice.item_lifecycle import ItemLifecycle, fit_item_lifecycle
from footfall.models.timing.clock import to_hours
from footfall.simulation.market.catalogue_state import CatalogueSchedule
from support.factories import (
    FixedSlateRecommender,
    collect_events,
    make_identical_profiles,
    make_log,
    make_market,
)
from support.logs import convert_log_to_frame


def test_catalogue_growth_adds_items_similar_to_existing_items(scenario, world):
    overrides = {"catalogue": {"growth_per_year": 3}, "days": 365, "recommenders": ["random"]}
    market = footfall.open_market(scenario | overrides)
    items = market.shop.items
    is_new = ~items["item"].isin(world.catalogue["item"]).to_numpy()
    # The catalogue starts with 120 items and grows by 3 * 120 = 360 items per year.
    assert items["item"].is_unique and is_new.sum() == 360 and not market.shop.available[is_new].any()
    assert items["price"][is_new].mean() == pytest.approx(world.catalogue["price"].mean(), rel=0.1)
    assert items["category"][is_new].value_counts().between(90, 150).all()
    market.advance(24 * 182)
    is_available = market.shop.available.copy()
    assert is_available.sum() == pytest.approx(240, abs=1)
    market.step()
    events = market.yesterday.events_with_impressions
    assert is_available[events["item"]].all()
    assert 0.15 < is_new[events.query("source == 'organic'")["item"]].mean() < 0.6


def test_events_with_catalogue_growth_are_independent_of_stepping_mode(run_study):
    overrides = {"catalogue": {"growth_per_year": 100}, "days": 35, "recommenders": ["none", "buy-again"]}
    events = run_study(**overrides).events("buy-again")
    assert np.any(events["item"] >= 1120)
    assert_frame_equal(events, run_study(**overrides, stepping="process").events("buy-again"))


def test_catalogue_growth_above_item_limit_is_rejected(run_study):
    with pytest.raises(footfall.InputError, match="more than the limit of 1,000,000 items"):
        run_study(catalogue={"growth_per_year": 100}, days=3650)


@pytest.fixture(scope="module")
def lifecycle_world():
    """Return a world fitted to a log with launched, retired and seasonal items.

    Items 1000 to 1004 launch on 1 July, items 1005 to 1009 retire on 1 May, and item 1010 sells only in October.
    """
    purchases = convert_log_to_frame(make_log(user_count=200, day_count=365))
    item = purchases["item"]
    month = purchases["time"].dt.month + 12 * (purchases["time"].dt.year - 2020)
    is_before_launch = (item < 1005) & (month < 7)
    is_after_retirement = item.between(1005, 1009) & (month >= 5)
    is_out_of_season = (item == 1010) & (month != 10)
    is_unavailable = is_before_launch | is_after_retirement | is_out_of_season
    return footfall.fit(purchases[~is_unavailable], timing="poisson")


def test_fit_recovers_launches_retirements_and_seasonality(lifecycle_world):
    lifecycle = lifecycle_world.lifecycle
    item_ids = lifecycle_world.catalogue["item"].to_numpy()
    has_launch = lifecycle.launch_time > -np.inf
    has_retirement = lifecycle.retirement_time < np.inf
    assert sorted(item_ids[has_launch]) == list(range(1000, 1005))
    assert sorted(item_ids[has_retirement]) == list(range(1005, 1010))
    assert lifecycle.launch_time[has_launch] == pytest.approx(to_hours("2020-07-01"), abs=72)
    assert lifecycle.retirement_time[has_retirement] == pytest.approx(to_hours("2020-05-01"), abs=72)
    # The 12 monthly factors have a mean of 1, so an item that sells only in October has a factor near 12 at index 9.
    assert lifecycle.monthly_factors[item_ids == 1010, 9] > 11
    assert np.abs(lifecycle.monthly_factors[item_ids > 1010] - 1).max() < 0.3


def test_items_sell_only_while_available_and_in_season(lifecycle_world):
    market = make_market(
        lifecycle_world,
        make_identical_profiles(lifecycle_world, 200),
        FixedSlateRecommender(np.flatnonzero(lifecycle_world.catalogue["item"] < 1010)),
    )
    events = collect_events(market, 2000).to_frame(include_impressions=True)
    events["item_id"] = market.shop.items["item"].to_numpy()[events["item"]]
    purchase_months = events.query("item_id == 1010 and action == 'buy'")["time"].dt.month
    assert len(purchase_months) > 500 and (purchase_months == 10).mean() > 0.9
    intervals = events.groupby("item")["time"].agg(["min", "max"])
    # Items with an index of 120 or more are successors: they replace retired items during the simulation.
    successor_intervals = intervals[intervals.index >= 120]
    assert len(successor_intervals) > 10 and market.shop.items["item"].is_unique
    # A slot is a catalogue position that contains one item at a time, so its items must not overlap in time.
    slots = market.catalogue_state.item_sampler.slot_by_item[successor_intervals.index]
    for _, slot_intervals in successor_intervals.groupby(slots):
        assert (slot_intervals["min"].to_numpy()[1:] > slot_intervals["max"].to_numpy()[:-1]).all()
    assert 0 < (events["action"] == "impression").sum() < 0.6 * 10 * events["visit"].nunique()


def test_schedule_matches_slot_occupancy_and_extends_shorter_schedule():
    lifecycle = ItemLifecycle.create_permanent(20_000)._replace(
        mean_lifetime=np.full(20_000, 4000.0), mean_vacancy_hours=np.full(20_000, 12_000.0)
    )
    schedule = CatalogueSchedule.sample(lifecycle, 0, 40_000, key=1)
    is_vacant = np.zeros(20_000, bool)
    is_vacant[schedule.slot] = schedule.item < 0
    assert [1 - is_vacant.mean(), lifecycle.occupancy[0]] == pytest.approx([0.25, 0.25], abs=0.015)
    shorter_schedule = CatalogueSchedule.sample(lifecycle, 0, 20_000, key=1)
    assert np.array_equal(shorter_schedule.item, schedule.item[: len(shorter_schedule.item)])


@pytest.mark.parametrize(("day_count", "season_months"), [(360, [12]), (725, [6, 7, 8])])
def test_season_at_end_of_log_or_recurring_in_two_years_is_not_fitted_as_launch(day_count, season_months):
    purchases = convert_log_to_frame(make_log(user_count=60, day_count=day_count))
    purchases = purchases[(purchases["item"] != 1000) | purchases["time"].dt.month.isin(season_months)]
    log = PurchaseLog.from_purchases(purchases.assign(spend=1.0))
    lifecycle = fit_item_lifecycle(log)
    slot = np.flatnonzero(log.items["item"] == 1000)[0]
    assert lifecycle.mean_lifetime[slot] == np.inf
    assert lifecycle.monthly_factors[slot, np.array(season_months) - 1].sum() > 11
