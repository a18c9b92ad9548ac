"""Functions that simulate a world without a recommender and return its events as tables, for comparison with a log."""

from collections.abc import Iterator
from contextlib import closing
from datetime import date

import pandas as pd

from footfall.agents.state.event_batch import EventBatch
from footfall.models.world.world import World
from footfall.simulation.config.scenario import Arm
from footfall.simulation.market.model import Market
from footfall.simulation.market.replicate import Replicate
from footfall.simulation.planning.plan import Plan


def simulate_purchase_logs(
    world: World,
    start_date: date,
    day_count: int,
    shopper_count: int,
    seed: int,
    replicate_index: int,
    period_count: int = 1,
) -> Iterator[pd.DataFrame]:
    """Yield the purchased lines of one replicate, as one table for each of `period_count` periods of `day_count` days.

    The columns are time, user, visit, item, quantity, slot, category and spend. `item` is a row index of the
    market's item table. That table contains the world's catalogue, followed by the successor items, which are launched
    during the simulation to replace retired items. For a successor, `slot` is the row index of the original item that
    it replaces. For an original item, `slot` equals `item`.
    """
    with closing(
        _create_market(
            world, start_date, day_count * period_count, shopper_count, seed, replicate_index, funnel=False
        )
    ) as market:
        for _ in range(period_count):
            yield _record_events(market, day_count).query("action == 'buy'").drop(columns="action")


def simulate_event_log(
    world: World, start_date: date, day_count: int, shopper_count: int, seed: int, replicate_index: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the events of one replicate, including funnel actions, and the user table that `user` indexes.

    The events have the columns of `simulate_purchase_logs` and an `action` column.
    """
    with closing(
        _create_market(world, start_date, day_count, shopper_count, seed, replicate_index, funnel=True)
    ) as market:
        return _record_events(market, day_count), market.shop.users


def _create_market(
    world: World,
    start_date: date,
    day_count: int,
    shopper_count: int,
    seed: int,
    replicate_index: int,
    funnel: bool,
) -> Market:
    """Return a warmed-up market without a recommender or shocks."""
    arm = Arm(name="none", kind="none")
    plan = Plan.for_arms(
        [arm],
        start_date=start_date,
        day_count=day_count,
        shopper_count=shopper_count,
        seed=seed,
        funnel=funnel,
    )
    return Replicate(world, plan, replicate_index).fork(arm, take_ownership=True)


def _record_events(market: Market, day_count: int) -> pd.DataFrame:
    """Advance `market` by `day_count` days, and return the events of that interval."""
    batches = [EventBatch.allocate(market.slate_size)]
    market.listeners.append(batches.append)
    market.advance(24 * day_count)
    market.listeners.pop()
    events = EventBatch.concatenate(batches).to_frame()
    items = events["item"].to_numpy()
    return events[["time", "user", "visit", "item", "action", "quantity"]].assign(
        slot=market.catalogue_state.item_sampler.slot_by_item[items],
        category=market.shop.items["category"].cat.codes.to_numpy()[items],
        spend=events["price"].astype(float) * events["quantity"],
    )
