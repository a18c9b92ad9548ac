"""Factories of training events and requests, for testing recommenders without a market."""

import numpy as np
import pandas as pd

import footfall

NOW = pd.Timestamp("2021-03-01")


def make_purchase_events(users, items, days_ago=1):
    """Return a table of purchases made `days_ago` days before `NOW`, sorted by time. Scalar arguments broadcast."""
    events = pd.DataFrame({"user": users, "item": items, "time": NOW - pd.to_timedelta(days_ago, "D")})
    return events.assign(action=pd.Categorical(["buy"] * len(events))).sort_values("time")


def make_request(users, k=3, past_items=(), past_ages=()):
    """Return a request for `k` items at time `NOW`, in which all `users` have the same purchase history."""
    row_count = len(users)
    return footfall.Request(
        users=np.array(users),
        times=np.full(row_count, NOW.to_datetime64()),
        k=k,
        past_items=np.tile(np.int32(past_items), (row_count, 1)),
        past_ages=np.tile(np.float32(past_ages), (row_count, 1)),
        _rng_keys=np.arange(row_count) * 977,
    )
