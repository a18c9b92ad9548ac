"""Helpers that build input tables: purchase logs as DataFrames, and impression logs with known response parameters."""

import numpy as np
import pandas as pd

import footfall
from footfall.models.population.profiles import ShopperProfiles
from support.factories import ITEMS_PER_CATEGORY, collect_events, make_market

# The response parameters with which `simulate_impression_log` generates its log.
TRUE_RESPONSE = {"attention": 0.8, "position_bias": 0.7, "take": 0.5, "pickiness": 0.01, "elasticity": 1}


def convert_log_to_frame(log):
    """Return the lines of the `PurchaseLog` `log` as a table that `footfall.fit` accepts."""
    lines = log.lines
    return pd.DataFrame(
        {
            "user": log.users["user"].to_numpy()[lines["user"]],
            "time": log.visits["time"].to_numpy()[lines["visit"]],
            "item": log.items["item"].to_numpy()[lines["item"]],
            "category": np.array(log.log_summary.categories)[lines["category"]],
            "quantity": lines["quantity"],
            "price": lines["spend"] / lines["quantity"],
        }
    )


class RandomCouponRecommender(footfall.Recommender):
    """Recommends ten random items, and applies `discount` to those whose row index is divisible by 3."""

    past = 0

    def __init__(self, discount):
        self.discount = discount

    def recommend(self, request):
        slates = request.random(3 * ITEMS_PER_CATEGORY).argsort(axis=1)[:, :10]
        return footfall.Slates(slates, discounts=self.discount * (slates % 3 == 0))


def simulate_impression_log(world, discount, shopper_count=400, day_count=120, **response_overrides):
    """Simulate a market with a `RandomCouponRecommender`, and return its impressions and purchases with item ids."""
    profiles = ShopperProfiles.from_frame(world.population.sample(shopper_count, 0))
    response = TRUE_RESPONSE | response_overrides
    market = make_market(world, profiles, RandomCouponRecommender(discount), **response)
    events = collect_events(market, day_count).to_frame(include_impressions=True)
    return events.assign(
        item=world.catalogue["item"].to_numpy()[events["item"]], discount=discount * (events["item"] % 3 == 0)
    )
