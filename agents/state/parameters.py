"""The inputs of the visit kernels: the world's models, the response assumptions and the current shock modifiers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from footfall.core.jit.decorators import inline_kernel, kernel
from footfall.models.choice.baskets import BasketSizeModel
from footfall.models.choice.funnel import FunnelModel
from footfall.models.choice.item_sampler import ItemSampler
from footfall.models.choice.prices import PriceModel
from footfall.models.response_parameters import APPEAL_COMPONENTS
from footfall.models.timing.hawkes import HawkesProcess
from footfall.models.world.world import World

CART_CAPACITY = 32  # The maximum number of items in a cart.
# Indices into the last axis of `DailyModifiers.item_group_modifiers`.
DEMAND_MODIFIER, PRICE_MODIFIER, ADVERTISING_MODIFIER, LIMITED_STOCK_MODIFIER = range(4)
# Indices into the last axis of `DailyModifiers.funnel`.
CLICK_MODIFIER, COLLECT_MODIFIER, CART_MODIFIER, CHECKOUT_MODIFIER = range(4)


class ResponseParameters(NamedTuple):
    """The response assumptions of one replicate, in the form that the kernels use.

    All fields after the first are named after scenario keys; see models/response_parameters.py and docs/response.md. A
    planned line is a basket line that the shopper intends to buy before seeing the slate. A prompted purchase is an
    unplanned purchase from a slate.
    """

    examination_probabilities: np.ndarray  # (slate size,) The probability that each position is examined.
    take: float  # The probability of accepting an examined item whose appeal is 1.
    pickiness: float  # The choice probability at which the learned component of appeal is 0.5.
    replacement: float  # The probability that an accepted item replaces a planned line of its category.
    displacement: float  # The probability that an added line cancels a planned line of a later visit.
    # The fraction of an additional purchase's cost that the shopper offsets by dropping later planned lines.
    budget: float
    # The probability of dropping a planned line, per unit of `1 - appeal` summed over the skipped slate items.
    distraction: float
    # The fraction of appeal that an item loses for each stored skip. A skip is an examination without acceptance.
    boredom: float
    elasticity: float  # The price elasticity of the acceptance probability.
    habit_carryover: float  # The probability that a prompted purchase is added to the shopper's habit.
    taste_carryover: float  # The fraction by which a prompted purchase moves taste towards the item's topics.
    taste_drift: float  # The fraction by which a random jump moves taste towards one topic.
    expectation: float  # The mean utility per examined item at which satisfaction is neutral.
    loyalty: float  # The relative change in the visit rate per unit of satisfaction.
    leaving: float  # The churn probability after a visit, per unit of negative satisfaction.
    retention: float  # The probability of postponing scheduled churn, per unit of satisfaction.
    word_of_mouth: float  # The probability that a neighbour receives a referral.
    # The expected number of visits directly caused by a visit with a prompted purchase. The scenario's value of
    # `visit_carryover` is larger than this field, because that value also counts the visits that are caused indirectly,
    # through self-excitation in the Hawkes process.
    visit_carryover: float

    @classmethod
    def from_assumptions(
        cls, assumptions: Mapping[str, float], slate_size: int, max_cluster_size: float
    ) -> "ResponseParameters":
        """Build the parameters from `assumptions`, which maps each `response` key of a scenario to its value.

        `max_cluster_size` is the largest expected number of visits in a Hawkes cluster. `visit_carryover` is divided by
        this value, so that the feedback from slates to purchases to visits cannot grow without bound.
        """
        # An integer field would change the type of the tuple, and numba would compile the kernels again.
        values = {name: float(value) for name, value in assumptions.items()}
        positions = np.arange(1.0, slate_size + 1)
        return cls(
            examination_probabilities=values["attention"] / positions ** values["position_bias"],
            take=values["take"],
            pickiness=values["pickiness"],
            replacement=values["replacement"],
            displacement=values["displacement"],
            budget=values["budget"],
            distraction=values["distraction"],
            boredom=values["boredom"],
            elasticity=values["elasticity"],
            habit_carryover=values["habit_carryover"],
            taste_carryover=values["taste_carryover"],
            taste_drift=values["taste_drift"],
            expectation=values["expectation"],
            loyalty=values["loyalty"],
            leaving=values["leaving"],
            retention=values["retention"],
            word_of_mouth=values["word_of_mouth"],
            visit_carryover=float(values["visit_carryover"] / max_cluster_size),
        )


class DailyModifiers(NamedTuple):
    """The shock effects and appeal weights that apply on one day. Without shocks, all multipliers are 1."""

    appeal_weights: np.ndarray  # (segments, components) In the order of APPEAL_COMPONENTS.
    traffic: np.ndarray  # (segments,) The multiplier of the visit rate.
    # (segments, 25) Columns 0 to 23 are the traffic multipliers of the hours of the day. Column 24 is their maximum.
    hourly_traffic: np.ndarray
    funnel: np.ndarray  # (segments, 4) The click, collect and cart multipliers, and the checkout probability.
    # (slots,) The item group of each slot. Shocks affect all items of a group equally. The array is empty if the
    # groups are the categories.
    group_by_slot: np.ndarray
    # (segments, groups, 4) The demand multiplier, the price multiplier, the advertising level and a flag for
    # limited stock.
    item_group_modifiers: np.ndarray
    max_demand: np.ndarray  # (segments, categories) The highest demand multiplier within each category.
    # The slots towards which shocks shift taste, sorted by category and then by slot.
    promoted_slots: np.ndarray
    promotion_offsets: np.ndarray  # (categories + 1,) The start of each category in `promoted_slots`.
    # (segments, promoted slots) The cumulative fraction of a category's lines redirected to its promoted slots.
    promotion_cdf: np.ndarray

    @classmethod
    def neutral(
        cls, segment_count: int, category_count: int, assumptions: Mapping[str, float]
    ) -> "DailyModifiers":
        """Return the modifiers of a day without shocks, with the normalised appeal weights from `assumptions`."""
        weights = np.array([assumptions[component] for component in APPEAL_COMPONENTS], float)
        no_slots = np.empty(0, np.int32)
        return cls(
            appeal_weights=np.tile(weights / weights.sum(), (segment_count, 1)),
            traffic=np.ones(segment_count),
            hourly_traffic=np.ones((segment_count, 25)),
            funnel=np.tile([1.0, 1, 1, 0], (segment_count, 1)),
            group_by_slot=no_slots,
            item_group_modifiers=np.tile([1.0, 1, 0, 0], (segment_count, category_count, 1)),
            max_demand=np.ones((segment_count, category_count)),
            promoted_slots=no_slots,
            promotion_offsets=np.zeros(category_count + 1, np.int64),
            promotion_cdf=np.empty((segment_count, 0)),
        )


class OrganicScale(NamedTuple):
    """The fractions of the log's visits and lines that were not caused by the shop's baseline recommender."""

    visits: float
    # (categories,) The fraction of each category's lines per visit that the baseline recommender did not cause.
    lines: np.ndarray


class KernelParameters(NamedTuple):
    """The models and parameters that all shoppers of a market share. The visit kernels only read them."""

    # The last entry of `hawkes.decay_hours` is the time constant with which a slate's effect on later visits decays.
    hawkes: HawkesProcess
    basket_model: BasketSizeModel
    item_sampler: ItemSampler
    prices: PriceModel
    funnel: FunnelModel
    # (slots,) The cancellation rate per hour of each held product, such as a subscription. The array is empty if the
    # world has no held products.
    cancellation_rates: np.ndarray
    response: ResponseParameters
    organic_scale: OrganicScale
    modifiers: DailyModifiers

    @classmethod
    def from_world(
        cls,
        world: World,
        item_sampler: ItemSampler,
        assumptions: Mapping[str, float],
        slate_size: int,
        start_time: float,
        end_time: float,
    ) -> "KernelParameters":
        """Build the parameters of a market that runs from `start_time` to `end_time`, both local midnights in hours."""
        category_count = len(world.log_summary.categories)
        max_cluster_size = (
            np.linalg.inv(np.eye(category_count) - world.timing.branching.sum(axis=1)).sum(axis=2).max()
        )
        return cls(
            hawkes=world.timing.add_exogenous_decay(24 * assumptions["carryover_days"]).build_process(
                start_time, end_time
            ),
            basket_model=world.basket_model,
            item_sampler=item_sampler,
            prices=world.price_model,
            funnel=FunnelModel.from_log_summary(world.log_summary),
            cancellation_rates=world.cancellation_rates,
            response=ResponseParameters.from_assumptions(assumptions, slate_size, max_cluster_size),
            organic_scale=OrganicScale(1.0, np.ones(category_count)),
            modifiers=DailyModifiers.neutral(1, category_count, assumptions),
        )

    @property
    def max_lines(self) -> int:
        """The maximum number of basket lines in one visit: planned lines, slate items and cart items."""
        max_copies_per_line = int(self.modifiers.max_demand.max() * self.organic_scale.lines.max() + 1)
        return (
            self.basket_model.max_lines * max_copies_per_line
            + len(self.response.examination_probabilities)
            + CART_CAPACITY
        )

    @property
    def max_actions(self) -> int:
        """The maximum number of actions that one visit can record."""
        mean_views = self.funnel.views_per_visit * self.modifiers.funnel[:, CLICK_MODIFIER].max()
        max_views = compute_max_views(mean_views) + len(self.response.examination_probabilities)
        # With a funnel, each line and each item view records up to three actions.
        max_item_actions = 3 * (self.max_lines + max_views) if self.funnel.views_per_visit else self.max_lines
        return max_item_actions + len(self.cancellation_rates)


def compute_rate_multipliers(
    parameters: KernelParameters, segment: Any, satisfaction: Any
) -> tuple[Any, Any]:
    """Return two multipliers of the fitted visit rate.

    The first applies to visits with a purchase plan. The second applies to all visits, including those in which the
    shopper only browses. Both exclude `hourly_traffic`.

    This function must work on both scalars and arrays: the visit kernel compiles it for one shopper, and `Market` calls
    it with arrays of shape (shoppers,).
    """
    traffic_multiplier = parameters.modifiers.traffic[segment] * parameters.organic_scale.visits
    purchase_multiplier = traffic_multiplier * (1 + parameters.response.loyalty * satisfaction)
    return purchase_multiplier, purchase_multiplier * (1 + parameters.funnel.browsing_visit_ratio)


@kernel
def compute_max_views(mean_views: float) -> int:
    """Return the count at which the geometric distribution of item views per visit is truncated."""
    # The probability of reaching this count is below 1e-6 for every `mean_views`.
    return int(15 * mean_views) + 10


@inline_kernel
def get_item_modifier(parameters: KernelParameters, segment: int, slot: int, modifier_index: int) -> float:
    """Return the shock modifier of the item in `slot` for `segment`. `modifier_index` is e.g. PRICE_MODIFIER."""
    group_by_slot = parameters.modifiers.group_by_slot
    return parameters.modifiers.item_group_modifiers[
        segment,
        group_by_slot[slot]
        if len(group_by_slot) > 0
        else parameters.item_sampler.slot_records[slot]["category"],
        modifier_index,
    ]
