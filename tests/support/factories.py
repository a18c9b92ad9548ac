"""Factories of a small purchase log with known structure, and of markets with identical shoppers."""

from pathlib import Path

import numpy as np
import pandas as pd

from footfall.agents.serving.event_window import EventWindow
from footfall.agents.state.event_batch import EventBatch
from footfall.agents.state.parameters import KernelParameters
from footfall.agents.state.shopper_table import ShopperTable
from footfall.datasets.logs.log import PurchaseLog
from footfall.models.population.profiles import ShopperProfiles
from footfall.models.recommenders.base import Recommender, Shop
from footfall.models.response_parameters import ASSUMPTIONS
from footfall.models.timing.clock import to_datetime64, to_hours
from footfall.simulation.config.shocks import Shock
from footfall.simulation.market.catalogue_state import CatalogueSchedule, CatalogueState
from footfall.simulation.market.model import Market
from footfall.simulation.planning.catalogue_growth import add_successor_items
from footfall.simulation.shocks.appeal_weights import AppealWeightSchedule
from footfall.simulation.shocks.schedule import ShockSchedule
from footfall.simulation.shocks.time_series import ShockSeries

START_TIME_HOURS = float(to_hours("2021-03-01"))  # a Monday
ITEMS_PER_CATEGORY = 40
PLUGINS_PATH = Path(__file__).with_name("example_plugins.py")
# Response parameters with which shoppers see every slate, but no slate changes their behaviour.
ZERO_RESPONSE = dict.fromkeys(ASSUMPTIONS, 0) | {"attention": 1, "learned": 1, "carryover_days": 30}
CALENDAR_DAYS = 2100  # the maximum number of days that a market from `make_market` can simulate


def make_log(user_count=120, day_count=140, seed=0):
    """Return a purchase log with three categories of `ITEMS_PER_CATEGORY` items each.

    Users with an even index buy only items with an even id, and the other users buy only items with an odd id. The item
    with id 1000 + i costs 1 + i % 5.
    """
    rng = np.random.default_rng(seed)
    visit_counts = 1 + rng.poisson(rng.gamma(4, 0.1, user_count) * day_count)
    user_by_visit = np.repeat(np.arange(user_count), visit_counts)
    visit_count = len(user_by_visit)
    visit_hours = 24 * rng.integers(day_count, size=visit_count) + rng.uniform(8, 20, visit_count)
    visit_by_line = np.repeat(np.arange(visit_count), 1 + rng.poisson(3, visit_count))
    line_count = len(visit_by_line)
    users = user_by_visit[visit_by_line]
    categories = rng.choice(3, line_count, p=[0.6, 0.3, 0.1])
    popularity_ranks = (20 * rng.random(line_count) ** 1.5).astype(int)
    items = ITEMS_PER_CATEGORY * categories + 2 * popularity_ranks + users % 2
    quantities = rng.geometric(0.7, line_count)
    elapsed_seconds = (visit_hours[visit_by_line] * 3600).round()
    purchases = pd.DataFrame(
        {
            "user": [f"customer-{user:03}" for user in users],
            "time": pd.Timestamp("2020-01-06") + pd.to_timedelta(elapsed_seconds, "s"),
            "item": 1000 + items,
            "category": np.array(["FOOD", "DRINK", "TOYS"])[categories],
            "quantity": quantities,
            "spend": quantities * (1.0 + items % 5),
        }
    ).drop_duplicates(["user", "time", "item"])
    user_attributes = pd.DataFrame(
        {"user": purchases["user"].unique(), "age": rng.choice(["young", "old"], user_count)}
    )
    return PurchaseLog.from_purchases(purchases, users=user_attributes, currency="EUR")


def make_identical_profiles(world, shopper_count, visits_per_day=0.5, lead_probabilities=(0.6, 0.3, 0.1)):
    """Return `shopper_count` identical profiles with a uniform taste, no churn and four lines per visit on average."""
    topic_count = world.item_model.topic_weights.shape[1]

    def repeat_per_shopper(value):
        return np.full((shopper_count, *np.shape(value)), value, np.float32)

    return ShopperProfiles(
        visits_per_day=repeat_per_shopper(visits_per_day),
        churn_per_year=repeat_per_shopper(0),
        lead_probabilities=repeat_per_shopper(lead_probabilities),
        hour_fractions=repeat_per_shopper(()),
        weekday_fractions=repeat_per_shopper(()),
        basket_lines=repeat_per_shopper(4),
        quantity_factor=repeat_per_shopper(1),
        category_fractions=repeat_per_shopper((0.6, 0.3, 0.1)),
        novelty_factor=repeat_per_shopper(1),
        taste=repeat_per_shopper(np.full(topic_count, 1 / topic_count)),
        attributes=pd.DataFrame(index=range(shopper_count)),
    )


class FixedSlateRecommender(Recommender):
    """Recommends the item rows `items` to every shopper."""

    past = 0

    def __init__(self, items):
        self.items = items

    def recommend(self, request):
        return np.tile(self.items, (len(request), 1))


def make_market(world, profiles, recommender=None, rng_key=7, shocks=(), network=None, **response_overrides):
    """Return a market that starts at `START_TIME_HOURS` without a warm-up, with ten items per slate.

    The response parameters are `ZERO_RESPONSE` updated with `response_overrides`. Each element of `shocks` is a
    dictionary of `Shock` fields.
    """
    response = ZERO_RESPONSE | response_overrides
    end_time_hours = START_TIME_HOURS + 24 * CALENDAR_DAYS
    shopper_count = len(profiles.quantity_factor)
    catalogue_schedule = CatalogueSchedule.sample(world.lifecycle, START_TIME_HOURS, end_time_hours, rng_key)
    catalogue_state = CatalogueState(world, catalogue_schedule, START_TIME_HOURS)
    items = add_successor_items(world.catalogue, catalogue_state.item_sampler.slot_by_item)
    shop = Shop(items, pd.DataFrame({"user": range(shopper_count)}), 0, catalogue_state.available)
    shopper_table = ShopperTable.create(
        world,
        item_count=len(items),
        profiles=profiles,
        key=rng_key,
        purchase_capacity=recommender.past if recommender else 0,
        segment_by_row=np.zeros(shopper_count, np.int16),
        has_network=bool(network),
    )
    parameters = KernelParameters.from_world(
        world, catalogue_state.item_sampler, response, 10, START_TIME_HOURS, end_time_hours
    )
    start_date = to_datetime64(START_TIME_HOURS).item().date()
    shock_series = [
        ShockSeries.from_shock(index, Shock(**fields), start_date, CALENDAR_DAYS)
        for index, fields in enumerate(shocks)
    ]
    modifier_updates = ShockSchedule(world, shock_series, [], response, start_date).iter_updates(
        parameters.modifiers, AppealWeightSchedule([], [], response)
    )
    market = Market(
        shop,
        parameters,
        shopper_table,
        catalogue_state,
        START_TIME_HOURS,
        modifier_updates=modifier_updates,
        network=network,
    )
    market.create_shopper_agents()
    if recommender:
        market.add_recommender("recommender", recommender, 24, EventWindow(10, 0))
    return market


def collect_events(market, day_count):
    """Advance `market` by `day_count` days, and return the events of those days as one `EventBatch`."""
    batches = []
    market.listeners.append(batches.append)
    market.advance(24 * day_count)
    market.listeners.pop()
    return EventBatch.concatenate(batches or [EventBatch.allocate(10)])


def select_purchases(events):
    """Return the purchase rows of the table `events`, without the columns that attribute them to a slate."""
    purchases = events[events["action"] == "buy"]
    return purchases[["time", "user", "visit", "item", "price", "quantity"]].reset_index(drop=True)
