"""Construction of a `World` from a `WorldSpec`.

The catalogue and the choice models are built directly from the specification. The population model is built in two
steps: a table of shopper profiles is sampled, and the model is then fitted to that table as if it came from a log.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from footfall.models.choice.baskets import BasketSizeModel
from footfall.models.choice.item_lifecycle import ItemLifecycle
from footfall.models.choice.item_model import ItemChoiceModel
from footfall.models.choice.prices import PriceModel
from footfall.models.population.profiles import ShopperProfiles
from footfall.models.timing.model import TimingModel
from footfall.models.world.world import World, fit_profile_population
from footfall.simulation.config.scenario import DAYS_PER_MONTH
from footfall.simulation.worlds.declared.rate_solver import (
    DeclaredRates,
    build_log_summary,
    fit_proportional_table,
)
from footfall.simulation.worlds.declared.schema import (
    AttributeDistribution,
    CategorySpec,
    SegmentSpec,
    WorldSpec,
)

_PROFILE_ROW_COUNT = 20_000  # The number of sampled profiles, regardless of the declared number of customers.
# The number of past purchases per category that a shopper's habit stores. Repeat purchases are drawn from the habit.
_HABIT_LINES_PER_CATEGORY = 20
_TASTE_AFFINITY = 30  # The ratio of an item's initial weight in its assigned topics to that in other topics.
# The shape parameters of the gamma distributions that vary the category mix and the basket size between the customers
# of one segment. A larger shape means less variation.
_CATEGORY_MIX_GAMMA_SHAPE = 2.0
_ADDITIONAL_LINES_GAMMA_SHAPE = 8.0
_BASKET_SIZE_DISPERSION = 2.0  # See `BasketSizeModel.dispersion`.


def build_world(spec: WorldSpec, rates: DeclaredRates) -> World:
    """Build the world that `spec` declares, with a fixed seed. `rates` is the result of `solve_rates(spec)`."""
    rng = np.random.default_rng(0)
    log_summary = build_log_summary(spec, rates)
    with threadpool_limits(1):  # A single thread makes the order of floating-point sums deterministic.
        profiles = _sample_profiles(spec, rates, rng)
    item_tables = [_build_category_items(name, category, rng) for name, category in spec.categories.items()]
    catalogue = pd.concat(item_tables, ignore_index=True)
    price_noise = np.repeat(
        [category.price_noise for category in spec.categories.values()], list(map(len, item_tables))
    )
    optional_columns = {
        "cost": spec.has_costs,
        "tags": any(catalogue["tags"]),
        "months_held": spec.has_subscriptions,
    }
    columns = [
        "item",
        "category",
        "price",
        *(column for column, is_set in optional_columns.items() if is_set),
    ]
    category_count = len(item_tables)
    additional_lines = profiles.basket_lines.max() - 1
    # The factors 4 and 8 put `max_lines` far into the tail of the basket size distribution, so that truncating baskets
    # at `max_lines` has a negligible effect on the mean size.
    max_lines = 1 + int(np.ceil(4 * additional_lines + 8 * np.sqrt(additional_lines)))
    return World(
        log_summary=log_summary,
        catalogue=catalogue[columns].astype({"category": pd.CategoricalDtype(log_summary.categories)}),
        timing=TimingModel.from_week_factors(
            np.outer(spec.weekdays, spec.hours).ravel(), rates.decays, rates.branching
        ),
        basket_model=BasketSizeModel(
            np.ones((category_count, category_count), np.float32), _BASKET_SIZE_DISPERSION, max_lines
        ),
        item_model=_build_item_model(spec, item_tables),
        price_model=PriceModel.from_moments(
            catalogue["price"].to_numpy(), price_noise, np.zeros(len(price_noise))
        ),
        lifecycle=ItemLifecycle.create_permanent(len(catalogue)),
        population=fit_profile_population(profiles, log_summary),
    )


def _sample_stratified_log_normal(sample_count: int, log_std: float, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` evenly spaced quantiles of a log-normal distribution, in random order.

    `log_std` is the standard deviation of the logarithm. Unlike independent draws, the quantiles have no sampling
    error.
    """
    return np.exp(log_std * ndtri((rng.permutation(sample_count) + 0.5) / sample_count))


def _build_category_items(name: str, category: CategorySpec, rng: np.random.Generator) -> pd.DataFrame:
    """Return a table with one row per item of `category`.

    The column `weight` is the item's fraction of the category's purchase lines. The weights of generated items follow
    a Zipf-Mandelbrot law: they are proportional to 1 / (rank + 2).
    """
    if category.listed_items:
        items = pd.DataFrame(
            [item.model_dump() | {"price": category.get_price(item)} for item in category.listed_items]
        )
    else:
        ranks = np.arange(1, category.item_count + 1)
        weights = 1 / (ranks + 2)
        prices = _sample_stratified_log_normal(category.item_count, category.price_spread, rng)
        prices *= category.mean_price / np.average(prices, weights=weights)
        items = pd.DataFrame({"id": [f"{name}-{rank}" for rank in ranks], "weight": weights, "cost": None})
        items = items.assign(price=1.0 if category.price is None else prices, tags=[[]] * category.item_count)
    costs = items["cost"].astype(float).fillna(items["price"] * (category.cost_share or 0))
    months_held = [
        item.months_held or category.months_held for item in category.listed_items
    ] or category.months_held
    return items.assign(
        item=items["id"],
        category=name,
        cost=costs,
        months_held=months_held,
        weight=items["weight"] / items["weight"].sum(),
    )


def _build_item_model(spec: WorldSpec, item_tables: list[pd.DataFrame]) -> ItemChoiceModel:
    """Build the item choice model from `item_tables`, which has one table per category.

    The model has `spec.tastes` topics. Tags are assigned to the topics round-robin, and an item belongs to the topics
    of its tags. An item without tags is assigned to a topic round-robin, based on its index in the category.
    """
    unique_tags = dict.fromkeys(tag for items in item_tables for tags in items["tags"] for tag in tags)
    topic_by_tag = {tag: k % spec.tastes for k, tag in enumerate(unique_tags)}
    topic_prevalence = np.full(spec.tastes, 1 / spec.tastes)
    topic_weights = []
    for items in item_tables:
        affinity = np.ones((len(items), spec.tastes))
        for i, item_tags in enumerate(items["tags"]):
            affinity[i, [topic_by_tag[tag] for tag in item_tags] or i % spec.tastes] = _TASTE_AFFINITY
        topic_weights.append(
            fit_proportional_table(affinity, items["weight"].to_numpy(), topic_prevalence, iteration_count=30)
            / topic_prevalence
        )
    repeat_probabilities = np.array(
        [spec.repeat if category.repeat is None else category.repeat for category in spec.categories.values()]
    )
    return ItemChoiceModel.from_topics(
        slot_offsets=np.cumsum([0, *map(len, item_tables)]),
        habit_offsets=np.arange(len(item_tables) + 1)
        * (_HABIT_LINES_PER_CATEGORY if spec.allows_repeats else 0),
        novelty_weight=_HABIT_LINES_PER_CATEGORY
        * (1 - repeat_probabilities)
        / np.maximum(repeat_probabilities, 1e-9),
        topic_weights=np.concatenate(topic_weights),
        topic_prevalence=topic_prevalence,
    )


def _sample_profiles(spec: WorldSpec, rates: DeclaredRates, rng: np.random.Generator) -> ShopperProfiles:
    """Sample about `_PROFILE_ROW_COUNT` shopper profiles whose means match the declared rates of each segment."""
    user_fractions = np.array([category.users for category in spec.categories.values()])
    base_rate_chunks = []
    basket_line_chunks = []
    attribute_chunks = []
    for (name, segment), fraction, mean_base_rates in zip(
        spec.resolved_segments.items(), rates.segment_fractions, rates.base_rates, strict=True
    ):
        row_count = round(fraction * _PROFILE_ROW_COUNT)
        cluster_sizes = rates.cluster_visits.sum(axis=1)
        base_rate_chunks.append(
            _sample_base_rates(row_count, segment, user_fractions, mean_base_rates, cluster_sizes, rng)
        )
        # Each customer gets a random factor that scales the number of lines after a visit's first line. The factors are
        # normalised to a visit-weighted mean of 1, so that the mean basket size equals `segment.lines`.
        line_factors = rng.gamma(_ADDITIONAL_LINES_GAMMA_SHAPE, size=row_count)
        line_factors /= np.average(line_factors, weights=base_rate_chunks[-1] @ cluster_sizes)
        basket_line_chunks.append(1 + line_factors * (segment.lines - 1))
        segment_attribute = {"segment": {name: 1.0}} if spec.segments else {}
        attribute_columns = {
            key: _sample_stratified(distribution, row_count, rng)
            for key, distribution in (segment_attribute | segment.attributes).items()
        }
        attribute_chunks.append(pd.DataFrame(attribute_columns, index=range(row_count)))

    base_rates = np.concatenate(base_rate_chunks)
    visit_rates = base_rates @ rates.cluster_visits
    profile_count = len(base_rates)
    # A customer who uses no category never visits, but still requires a category distribution. Copying the
    # distribution of a random active customer preserves the fraction of customers who use each category.
    is_active = base_rates.any(axis=1)
    source_rows = np.where(
        is_active, np.arange(profile_count), rng.choice(np.flatnonzero(is_active), profile_count)
    )
    return ShopperProfiles(
        visits_per_day=visit_rates.sum(axis=1) / DAYS_PER_MONTH,
        lead_probabilities=base_rates[source_rows] / base_rates[source_rows].sum(axis=1, keepdims=True),
        churn_per_year=np.zeros(profile_count),
        hour_fractions=np.empty((profile_count, 0)),
        weekday_fractions=np.empty((profile_count, 0)),
        basket_lines=np.concatenate(basket_line_chunks),
        quantity_factor=np.ones(profile_count),
        category_fractions=visit_rates[source_rows] / visit_rates[source_rows].sum(axis=1, keepdims=True),
        novelty_factor=np.ones(profile_count),
        taste=rng.dirichlet(np.full(spec.tastes, 1 / spec.tastes), profile_count),
        attributes=pd.concat(attribute_chunks, ignore_index=True),
    )


def _sample_base_rates(
    row_count: int,
    segment: SegmentSpec,
    user_fractions: np.ndarray,
    mean_base_rates: np.ndarray,
    cluster_sizes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample monthly base visit rates with shape (row_count, categories) and column means `mean_base_rates`.

    `user_fractions` is the fraction of customers who use each category, and `cluster_sizes` is the mean total number
    of visits per base visit. Both have shape (categories,).
    """
    uses_category = rng.random((row_count, len(user_fractions))).argsort(axis=0) < user_fractions * row_count
    category_mix = (
        uses_category
        * rng.gamma(_CATEGORY_MIX_GAMMA_SHAPE, size=uses_category.shape)
        * mean_base_rates
        / user_fractions
    )
    activity = _sample_stratified_log_normal(row_count, segment.spread, rng) * category_mix.any(axis=1)
    category_totals = row_count * mean_base_rates * cluster_sizes
    customer_totals = activity * category_totals.sum() / activity.sum()
    return fit_proportional_table(category_mix, customer_totals, category_totals) / cluster_sizes


def _sample_stratified(
    distribution: AttributeDistribution, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a stratified sample of `distribution` in random order.

    A numeric distribution is a list of evenly spaced quantiles. If all quantiles are integers, the sample is rounded
    to integers. A categorical distribution is a dict that maps each label to its weight.
    """
    quantile_levels = (rng.permutation(sample_count) + 0.5) / sample_count
    if isinstance(distribution, list):
        samples = np.interp(quantile_levels, np.linspace(0, 1, len(distribution)), distribution)
        return samples if any(quantile % 1 for quantile in distribution) else samples.round().astype(np.int64)
    cumulative_weights = np.cumsum(list(distribution.values()))
    return np.array(list(distribution))[
        np.searchsorted(cumulative_weights / cumulative_weights[-1], quantile_levels)
    ]
