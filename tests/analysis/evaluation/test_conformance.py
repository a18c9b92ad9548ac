"""Tests that `check_recommender` accepts the built-in recommenders, and that each defect fails exactly one check."""

import re

import numpy as np
import pytest

import footfall
from footfall.models.recommenders import RECOMMENDERS


class ConformingRecommender(footfall.Recommender):
    """Recommends the available items with the most events. Each subclass introduces one defect."""

    def fit(self, events, now):
        event_counts = np.bincount(events["item"], minlength=len(self.shop.items)) * self.shop.available
        self.ranked_items = np.argsort(-event_counts, kind="stable")[: np.count_nonzero(event_counts)]

    def recommend(self, request):
        return request.untaken(self.ranked_items)


class ShortUserArrayRecommender(ConformingRecommender):
    """Raises `IndexError` for a user whose index exceeds all user indices in the training events."""

    def fit(self, events, now):
        super().fit(events, now)
        self.user_event_counts = (
            np.bincount(events["user"]) if len(events) else np.zeros(len(self.shop.users))
        )

    def recommend(self, request):
        self.user_event_counts[request.users]
        return super().recommend(request)


class ShortItemArrayRecommender(ConformingRecommender):
    """Raises `IndexError` for a past item whose index exceeds that of every item available during `fit`."""

    def fit(self, events, now):
        super().fit(events, now)
        self.item_weights = np.ones(np.flatnonzero(self.shop.available).max() + 1)

    def recommend(self, request):
        self.item_weights[request.past_items]
        return super().recommend(request)


class EventRequiringRecommender(ConformingRecommender):
    """Raises `ValueError` in `fit` if `events` is empty."""

    def fit(self, events, now):
        events["item"].to_numpy().max()
        super().fit(events, now)


class DuplicatingRecommender(ConformingRecommender):
    """Repeats items if the events contain fewer than four distinct items."""

    def fit(self, events, now):
        super().fit(events, now)
        self.ranked_items = np.resize(self.ranked_items, 4 * bool(len(self.ranked_items)))


class UnavailableItemRecommender(ConformingRecommender):
    """Ignores `shop.available`."""

    def fit(self, events, now):
        self.ranked_items = np.unique(events["item"])


class RowDependentRecommender(ConformingRecommender):
    """Returns slates that depend on the shopper's row index in the request."""

    def recommend(self, request):
        return np.stack([np.roll(self.ranked_items, row)[: request.k] for row in range(len(request))])


class UnseededRecommender(ConformingRecommender):
    """Shuffles its ranking with an unseeded generator."""

    def fit(self, events, now):
        super().fit(events, now)
        self.ranked_items = np.random.default_rng().permutation(self.ranked_items)


class ItemIdRecommender(ConformingRecommender):
    """Returns item ids instead of item rows."""

    def recommend(self, request):
        return self.shop.items["item"].to_numpy()[super().recommend(request)]


@pytest.mark.parametrize("kind", RECOMMENDERS)
def test_built_in_recommender_passes_all_checks(kind):
    assert footfall.check_recommender(kind)["passed"].tolist() == [True] * 8


@pytest.mark.parametrize(
    ("recommender_class", "expected_check", "expected_hint"),
    [
        (ShortUserArrayRecommender, "unknown users", "IndexError"),
        (ShortItemArrayRecommender, "new items", r"len\(self.shop.items\)"),
        (EventRequiringRecommender, "empty history", "no events"),
        (DuplicatingRecommender, "duplicates", "twice"),
        (UnavailableItemRecommender, "unavailable items", "shop.available"),
        (RowDependentRecommender, "batch size", "own row"),
        (UnseededRecommender, "repeatability", "shop.seed"),
        (ItemIdRecommender, "ordinary use", "item_rows"),
    ],
)
def test_defect_fails_only_the_corresponding_check(recommender_class, expected_check, expected_hint):
    with pytest.raises(footfall.InputError, match=expected_hint) as exception_info:
        footfall.check_recommender(recommender_class)
    assert re.findall("^- (.+?):", str(exception_info.value), re.MULTILINE) == [expected_check]


@pytest.mark.parametrize(
    "attributes", [{"retrain": "weekly"}, {"window": "30d"}, {"past": -1}, {"needs_days": None}], ids=str
)
def test_invalid_class_attribute_is_rejected(attributes):
    (attribute_name,) = attributes
    with pytest.raises(footfall.InputError, match=f"'CustomRecommender'.* {attribute_name} "):
        footfall.check_recommender(type("CustomRecommender", (ConformingRecommender,), attributes))


def test_instance_is_checked_on_world_catalogue_without_being_modified(world):
    recommender = UnseededRecommender()
    recommender.repeatable = False
    assert footfall.check_recommender(recommender, world)["passed"].all()
    assert not hasattr(recommender, "ranked_items")
