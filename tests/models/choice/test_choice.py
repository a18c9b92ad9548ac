"""Tests that the basket size, price and item choice models agree in simulation, fitting and scoring."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare, nbinom

from footfall.datasets.logs.log import PurchaseLog
from footfall.models.choice.baskets import BasketSizeModel, fit_basket_size_model
from footfall.models.choice.item_fitting import fit_item_model
from footfall.models.choice.item_lifecycle import ItemLifecycle
from footfall.models.choice.item_model import ItemChoiceModel
from footfall.models.choice.item_sampler import ItemSampler
from footfall.models.choice.likelihood import compute_line_probabilities
from footfall.models.choice.prices import PriceModel, fit_price_model
from support.factories import START_TIME_HOURS, collect_events, make_identical_profiles, make_market


def convert_events_to_log(world, events):
    table = events.to_frame()
    category = world.catalogue["category"].to_numpy()[table["item"]]
    return PurchaseLog.from_purchases(
        table.assign(category=category, spend=table["price"] * table["quantity"])
    )


@pytest.mark.parametrize("seed", range(5))
def test_alias_tables_encode_weighted_topic_distributions(seed):
    rng = np.random.default_rng(seed)
    slot_counts = rng.integers(1, 50, 4)
    offsets = np.r_[0, np.cumsum(slot_counts)]
    topic_weights = np.concatenate([rng.dirichlet(np.full(count, 0.2), 3).T for count in slot_counts])
    slot_weights = rng.random(len(topic_weights)) + 1e-3
    item_model = ItemChoiceModel.from_topics(
        slot_offsets=offsets,
        habit_offsets=offsets,
        novelty_weight=np.ones(4),
        topic_weights=topic_weights,
        topic_prevalence=np.ones(3),
    )
    item_sampler = ItemSampler.from_model(item_model, slot_weights)
    category = item_sampler.slot_records["category"]
    alias_tables = item_sampler.alias_tables.reshape(3, -1)
    for weights, table in zip(topic_weights.T * slot_weights, alias_tables, strict=True):
        probability_mass = table["threshold"] + np.bincount(
            table["alias"], 1 - table["threshold"], offsets[-1]
        )
        expected = weights / np.bincount(category, weights)[category]
        assert probability_mass / slot_counts[category] == pytest.approx(expected, abs=1e-5)


def test_basket_sizes_are_negative_binomial_with_profile_mean(world):
    basket_model = BasketSizeModel(category_cooccurrence=np.ones((3, 3), "f4"), dispersion=1.5, max_lines=500)
    world = replace(world, basket_model=basket_model)
    events = collect_events(make_market(world, make_identical_profiles(world, 3000)), 20)
    observed_counts = np.bincount(np.minimum(events.visits["lines"] - 1, 15))
    # A basket's line count minus 1 is negative binomial with a mean of 3 and a dispersion of 1.5. The last bin contains
    # all values >= 15.
    probabilities = nbinom.pmf(np.arange(15), 1.5, 1.5 / (1.5 + 3))
    expected_counts = np.r_[probabilities, 1 - probabilities.sum()] * observed_counts.sum()
    assert chisquare(observed_counts, expected_counts).pvalue > 0.01
    fitted_model, mean_lines_by_user, _ = fit_basket_size_model(convert_events_to_log(world, events))
    assert mean_lines_by_user.mean() == pytest.approx(4, rel=0.02)
    assert 1 < fitted_model.dispersion < 3


def test_prices_and_quantities_match_model_moments(world):
    price_model = PriceModel.from_moments(
        mean_prices=np.full(120, 7.0), log_price_std=np.full(120, 0.8), additional_units=np.full(120, 1.5)
    )
    world = replace(world, price_model=price_model)
    events = collect_events(make_market(world, make_identical_profiles(world, 3000)), 30)
    assert events.lines["price"].mean() == pytest.approx(7, rel=0.01)
    assert np.log(events.lines["price"]).std() == pytest.approx(0.8, rel=0.01)
    assert events.lines["quantity"].mean() == pytest.approx(2.5, rel=0.01)
    fitted_model = fit_price_model(convert_events_to_log(world, events))[0]
    assert fitted_model.table.mean(axis=0) == pytest.approx(price_model.table[0], rel=0.03)


def test_topics_separate_two_shopper_clusters(log):
    item_model, tastes, _ = fit_item_model(log, ItemLifecycle.create_permanent(120), np.random.default_rng(0))
    item_probabilities = tastes @ item_model.topic_weights.T / 3
    # In `log`, even users buy even items and odd users buy odd items.
    has_same_parity = np.arange(120)[:, None] % 2 == log.items["item"].to_numpy() % 2
    assert (item_probabilities * has_same_parity).sum(axis=1).mean() > 0.9


def test_fit_recovers_novelty_weights_and_factors(world):
    items_per_category = 3000
    item_count = 3 * items_per_category
    item_model = ItemChoiceModel.from_topics(
        slot_offsets=np.arange(4) * items_per_category,
        habit_offsets=world.item_model.habit_offsets,
        novelty_weight=np.array([60.0, 10, 4]),
        topic_weights=np.full((item_count, 1), 1 / items_per_category, "f4"),
        topic_prevalence=np.ones(1, "f4"),
    )
    catalogue = pd.DataFrame(
        {"item": range(item_count), "category": pd.Categorical(np.repeat(list("abc"), items_per_category))}
    )
    world = replace(
        world,
        item_model=item_model,
        catalogue=catalogue,
        price_model=PriceModel.from_moments(np.ones(item_count), np.zeros(item_count), np.zeros(item_count)),
        lifecycle=ItemLifecycle.create_permanent(item_count),
    )
    profiles = make_identical_profiles(world, 3000)
    profiles.novelty_factor[::2] = 4
    log = convert_events_to_log(world, collect_events(make_market(world, profiles), 60))
    fitted_model, _, novelty_factors = fit_item_model(
        log, ItemLifecycle.create_permanent(len(log.items)), np.random.default_rng(0)
    )
    assert np.median(novelty_factors[::2]) / np.median(novelty_factors[1::2]) == pytest.approx(4, rel=0.35)
    # Only the product of novelty weight and novelty factor is identifiable. Half of the factors are 1 and
    # half are 4, so the true geometric mean is 2.
    assert fitted_model.novelty_weight * np.exp(np.log(novelty_factors).mean()) == pytest.approx(
        2 * item_model.novelty_weight, rel=0.35
    )


def test_habits_are_initialised_in_steady_state(world):
    item_model = world.item_model._replace(
        novelty_weight=np.full(3, 30.0), habit_entry_probability=np.linspace(0.1, 1, 120, dtype="f4")
    )
    world = replace(world, item_model=item_model)
    market = make_market(world, make_identical_profiles(world, 1500, visits_per_day=2))
    repeat_fractions = []
    for _ in range(2):
        repeat_fractions.append(collect_events(market, 5).to_frame().duplicated(["user", "item"]).mean())
        market.advance(24 * 200)
    assert repeat_fractions[1] == pytest.approx(repeat_fractions[0], abs=0.025)


def test_tastes_depend_only_on_liked_lines_and_all_items_have_positive_weight(log):
    def fit_tastes(lines):
        item_model, tastes, _ = fit_item_model(
            replace(log, lines=lines), ItemLifecycle.create_permanent(120), np.random.default_rng(0)
        )
        assert (item_model.topic_weights > 0).all()
        assert np.add.reduceat(item_model.topic_weights, [0, 40, 80]) == pytest.approx(1, abs=1e-4)
        return tastes

    lines = log.lines.assign(liked=(log.lines["item"] != 119) & (log.lines["user"] != 0))
    tastes = fit_tastes(lines)
    assert np.ptp(tastes[0]) == 0 < np.ptp(tastes[1])
    # User 0 has no liked lines, so changing that user's items must not change any taste.
    modified_items = lines["item"].mask((lines["user"] == 0) & (lines["category"] == 0), 3)
    assert np.array_equal(fit_tastes(lines.assign(item=modified_items)), tastes)
    assert np.ptp(fit_tastes(lines.assign(liked=False))) == 0


def make_world_with_complements(world, item_pairs):
    """Return a copy of `world` with uniform topics and weak habits.

    The two items of each pair in `item_pairs` are complements of each other.
    """
    item_model = ItemChoiceModel.from_topics(
        slot_offsets=world.item_model.slot_offsets,
        habit_offsets=world.item_model.habit_offsets,
        novelty_weight=np.full(3, 1e3),
        topic_weights=np.ones_like(world.item_model.topic_weights),
        topic_prevalence=world.item_model.topic_prevalence,
    )
    for item, complement in item_pairs:
        item_model.complements[[item, complement], 0] = (complement, item)
        item_model.complement_odds[[item, complement], 0] = 0.5
    return replace(world, item_model=item_model)


def test_fit_recovers_complements_and_reproduces_their_lift(world):
    def compute_lifts(log):
        """Return the lifts of the complement pairs (3, 9) and (5, 50), and of the unrelated pair (3, 5)."""
        baskets = pd.crosstab(log.lines["visit"], log.lines["item"]).clip(upper=1).to_numpy(float)
        cooccurrence = baskets.T @ baskets / len(baskets)
        lifts = cooccurrence / np.outer(cooccurrence.diagonal(), cooccurrence.diagonal())
        return lifts[[3, 5, 3], [9, 50, 5]]

    true_world = make_world_with_complements(world, [(3, 9), (5, 50)])
    market = make_market(true_world, make_identical_profiles(world, 1000))
    log = convert_events_to_log(world, collect_events(market, 60))
    fitted_model = fit_item_model(log, ItemLifecycle.create_permanent(120), np.random.default_rng(0))[0]
    assert list(fitted_model.complements[[3, 9, 5, 50], 0]) == [9, 3, 50, 5]
    # Of the 120 * 119 ordered item pairs, 4 are true complements. The fit may add at most 4 false positives.
    assert (fitted_model.complements >= 0).sum() <= 4 + 4
    fitted_world = replace(world, item_model=fitted_model)
    fitted_market = make_market(fitted_world, make_identical_profiles(fitted_world, 1000), rng_key=8)
    resimulated_log = convert_events_to_log(world, collect_events(fitted_market, 60))
    assert (compute_lifts(log)[:2] > 3).all()
    assert compute_lifts(resimulated_log) == pytest.approx(compute_lifts(log), rel=0.25)
    assert np.bincount(resimulated_log.lines["item"]) == pytest.approx(
        np.bincount(log.lines["item"]), rel=0.25
    )


def test_line_probabilities_match_sampling_distribution(world):
    """Check that `compute_line_probabilities` returns the probabilities with which the simulation samples items.

    If it does, the mean of 1 / probability over the sampled items equals the number of items per category (40). The
    true model must also have a higher log-likelihood than a misspecified model.
    """
    world = make_world_with_complements(world, [(3, 9), (5, 50)])
    true_model = world.item_model._replace(
        novelty_weight=np.full(3, 60.0), habit_entry_probability=np.full(120, 0.5, "f4")
    )
    profiles = make_identical_profiles(world, 400)
    lines = collect_events(make_market(replace(world, item_model=true_model), profiles), 40).to_frame()
    lines = lines.assign(visit=lines["visit"].factorize()[0])

    def compute_probabilities(item_model):
        """Return the probability of the item in each of `lines`, with shape (len(lines), 2).

        Column 0 ignores the earlier lines of the same basket, and column 1 is conditioned on them.
        """
        training_end = START_TIME_HOURS - 24 * 31
        return compute_line_probabilities(
            item_model, world.lifecycle, training_end, profiles.taste, profiles.novelty_factor, lines, 16
        )

    is_first_line = ~lines.duplicated("visit").to_numpy()
    true_probabilities = compute_probabilities(true_model)
    assert (1 / true_probabilities[is_first_line, 0]).mean() == pytest.approx(40, rel=0.03)
    assert np.log(true_probabilities[:, 1]).mean() > np.log(true_probabilities[:, 0]).mean() + 0.02
    true_log_likelihood = np.log(true_probabilities[is_first_line, 0]).mean()
    for factor in (0.1, 10):
        misspecified_model = true_model._replace(novelty_weight=true_model.novelty_weight * factor)
        assert (
            np.log(compute_probabilities(misspecified_model)[is_first_line, 0]).mean() < true_log_likelihood
        )
