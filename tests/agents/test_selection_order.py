"""Tests that accepting a slate item updates the basket before the shopper considers the next slate position."""

from contextlib import closing

from support.factories import FixedSlateRecommender, collect_events, make_identical_profiles, make_market

RARE_FOOD_ITEM = 38
POPULAR_FOOD_ITEM = 0


def test_replaced_item_is_no_longer_planned_at_later_slate_position(world):
    def count_taken_items(replacement):
        recommender = FixedSlateRecommender([RARE_FOOD_ITEM, POPULAR_FOOD_ITEM])
        profiles = make_identical_profiles(world, 500)
        with closing(make_market(world, profiles, recommender, take=0.5, replacement=replacement)) as market:
            return collect_events(market, 10).visits["taken"].sum()

    # A slate item that the shopper already planned to buy always counts as taken. With `replacement=1`, accepting the
    # rare item can remove the popular item from the planned basket. The popular item is then taken only with
    # probability `take`, which lowers the count. Both runs use the same random numbers, so the counts would be equal if
    # the second position were evaluated against the original basket.
    assert count_taken_items(replacement=1) < count_taken_items(replacement=0)
