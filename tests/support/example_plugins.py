"""Plug-in classes that tests load by path, as `PLUGINS_PATH:ClassName`. Some are deliberately faulty."""

from typing import ClassVar

import numpy as np

import footfall


class LeakDetectingRecommender(footfall.Recommender):
    """Raises `AssertionError` if it receives future data, or if past data is missing or belongs to another shopper."""

    retrain = "36h"
    window = 1000
    impressions = True
    past = 5000

    def fit(self, events, now):
        if not (events["time"] < now).all() or not events["time"].is_monotonic_increasing:
            raise AssertionError("The training events are unsorted or not all earlier than now.")
        self.fit_time = now
        self.purchase_events = events[events["action"] == "buy"]
        self.requested_visits = getattr(self, "requested_visits", set())
        if not self.requested_visits <= set(zip(events["user"], events["time"], strict=True)):
            raise AssertionError("An earlier visit is missing from the training events.")

    def recommend(self, request):
        if (request.times < self.fit_time).any() or (request.past_ages <= 0).any():
            raise AssertionError("The request precedes the last fit, or past_ages has a value <= 0.")
        if len(set(request.users)) < len(request):
            raise AssertionError("request.users contains a duplicate.")
        for user, time, items, ages in zip(
            request.users, request.times, request.past_items, request.past_ages, strict=True
        ):
            days_since_fit = (time - self.fit_time) / np.timedelta64(1, "D")
            items_before_fit = items[(items >= 0) & (ages > days_since_fit)]
            expected_items = self.purchase_events["item"][self.purchase_events["user"] == user]
            if items_before_fit[::-1].tolist() != expected_items.tolist():
                raise AssertionError(
                    "past_items differs from the shopper's purchases in the training events."
                )
        self.requested_visits |= set(zip(request.users, request.times.tolist(), strict=True))
        return np.zeros((len(request), 1), int)


class FileSlateRecommender(footfall.Recommender):
    """Recommends the item ids that are listed in the text file at the path `ids`."""

    def __init__(self, ids):
        self.item_ids = np.loadtxt(ids, int)

    def recommend(self, request):
        return np.tile(self.shop.item_rows(self.item_ids), (len(request), 1))


class LongWarmupRecommender(FileSlateRecommender):
    """Recommends item 1000, and requires a warm-up of 30 days."""

    needs_days = 30

    def __init__(self):
        self.item_ids = [1000]


class FaultyRecommender(footfall.Recommender):
    """Returns an invalid slate or raises an exception. `fault` selects the fault."""

    def __init__(self, fault):
        self.fault = fault

    def recommend(self, request):
        row_count = len(request)
        return {
            "ids": lambda: np.full((row_count, 1), 1000),
            "floats": lambda: np.zeros((row_count, 1)),
            "twice": lambda: np.zeros((row_count, 2), int),
            "flat": lambda: np.arange(row_count),
            "ragged": lambda: [[1], *[[1, 2]] * row_count],
            "propensity": lambda: footfall.Slates(
                np.zeros((row_count, 1), int), np.full((row_count, 1), 2.0)
            ),
            "raises": lambda: 1 / 0,
        }[self.fault]()


class VisitLimitShopper(footfall.Shopper):
    """Makes at most five visits, and attends to each slate with probability 0.5."""

    state: ClassVar = {"basket_sizes": []}

    def wants_to_visit(self, rng):
        return len(self.basket_sizes) < 5

    def attention(self, slate, rng):
        return float(rng.random() < 0.5)

    def after_visit(self, basket, rng):
        self.basket_sizes.append(len(basket))


class UndeclaredStateShopper(footfall.Shopper):
    """Assigns an attribute that is not declared in `state`."""

    def after_visit(self, basket, rng):
        self.undeclared_value = 1


class UnitCountMeasure(footfall.Measure):
    """Reports the number of units sold per day as the metric `name`."""

    def __init__(self, name="units"):
        self.name = name

    def measure(self, day):
        return {self.name: day.events["quantity"].sum()}


class MutatingMeasure(footfall.Measure):
    """Overwrites the item ids of the shop that it receives, which must not affect the simulation."""

    def measure(self, day):
        day.shop.items["item"] = 0
        return {}


class NoneReturningShopper(footfall.Shopper):
    """Returns None from 99% of `wants_to_visit` calls. This is invalid, because the method must return a bool."""

    def wants_to_visit(self, rng):
        if rng.random() < 0.01:
            return False


class ConstantResponsePart(footfall.ResponsePart):
    """Gives every shown item the score `value`.

    If `return_value` is not None, the method `score` returns `return_value` instead of an array of scores.
    """

    def __init__(self, value=1.0, return_value=None):
        self.value = value
        self.return_value = return_value

    def score(self, users, slates, times):
        return np.where(slates >= 0, self.value, np.nan) if self.return_value is None else self.return_value


class LowPriceResponsePart(footfall.ResponsePart):
    """Scores 1 for items priced below 2.5, and 0 for other items.

    All scores are 0 if the user index plus the hour is divisible by 3, so they depend on the user and the time too.
    """

    def score(self, users, slates, times):
        is_low_price = self.shop.items["price"].to_numpy()[slates] < 2.5
        is_responsive = (users + times.astype("datetime64[h]").astype(int)) % 3 > 0
        return is_low_price * is_responsive[:, None]


class DelayedFailureRecommender(footfall.Recommender):
    """Works on the first three days of a month, and raises `IndexError` from the fourth."""

    def recommend(self, request):
        return np.zeros((len(request), 1), int) + [0, 1, 2][request.times[0].item().day - 1]


class PartialFallbackRecommender(footfall.Recommender):
    """Returns a slate that depends on `user % 3`: empty for 0, marked as a fallback for 1, and regular for 2."""

    def recommend(self, request):
        return footfall.Slates(request.users[:, None] % 3 - 1, fallback=request.users % 3 < 2)
