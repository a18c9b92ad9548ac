"""Tests of declared worlds, which are specified in YAML instead of fitted on a log.

The simulated statistics must match the declaration, and invalid declarations must be rejected.
"""

import numpy as np
import pandas as pd
import pytest

import footfall
from footfall.core import model_cache
from footfall.core.errors import InputError
from footfall.models.population.profiles import ShopperProfiles
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.worlds.source import WorldSource
from support.declared_worlds import TWO_CATEGORY_YAML, write_declared_world
from support.factories import START_TIME_HOURS, collect_events, make_market

SHOPPER_COUNT = 20_000
DAY_COUNT = 28
MONTH_COUNT = DAY_COUNT * 12 / 365
HOUR_WEIGHTS = np.array([0] * 8 + [1] * 4 + [3] * 6 + [2] * 2 + [0] * 4)
WEEKDAY_WEIGHTS = np.array([1, 1, 1, 1, 1, 2, 0])
WORLD_YAML = f"""
customers: 5000
currency: EUR
lines: 2
tastes: 2
hours: {HOUR_WEIGHTS.tolist()}
weekdays: {WEEKDAY_WEIGHTS.tolist()}
categories:
  food: {{visits: 6, items: 400, price: 3, cost_share: 0.5, repeat: 0.8}}
  drink: {{visits: 3, items: 400, price: 5, cost_share: 0.5, repeat: 0}}
  toys:
    visits: 2
    users: 0.6
    price: 10
    cost_share: 0.4
    items:
      - {{id: 007, weight: 3, tags: [car]}}
      - {{id: kite, price: 30, cost: 21, tags: [outdoor]}}
excitation:
  - {{after: food, then: drink, visits: 0.3, hours: 2}}
  - {{after: food, then: food, visits: 0.4, hours: 100}}
segments:
  families: {{weight: 1, activity: 2, lines: 6, leanings: {{toys: 3}}, attributes: {{home: house}}}}
  singles: {{weight: 3, spread: 0.3, attributes: {{home: {{flat: 4, house: 1}}}}}}
"""


def simulate_world(world, shopper_count, day_count=DAY_COUNT):
    """Sample `shopper_count` profiles from `world`. Return the profiles and `day_count` days of their events."""
    profiles = ShopperProfiles.from_frame(world.population.sample(shopper_count, 1))
    return profiles, collect_events(make_market(world, profiles), day_count)


@pytest.fixture(scope="module")
def world_source(tmp_path_factory):
    """The source of the world `WORLD_YAML`, with an initially empty cache directory."""
    directory = tmp_path_factory.mktemp("declared")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOOTFALL_CACHE", str(directory))
        return write_declared_world(directory, WORLD_YAML)


@pytest.fixture(scope="module")
def declared_world(world_source):
    return world_source.load()


@pytest.fixture(scope="module")
def profiles_and_events(declared_world):
    return simulate_world(declared_world, SHOPPER_COUNT)


@pytest.fixture(scope="module")
def events(profiles_and_events):
    return profiles_and_events[1]


def test_category_visit_rates_include_visits_caused_by_excitation(events):
    monthly_visit_rates = np.bincount(events.visits["lead"]) / SHOPPER_COUNT / MONTH_COUNT
    assert monthly_visit_rates == pytest.approx([6, 3, 2], rel=0.05)


def test_food_visit_excites_drink_visit(events):
    visits = pd.DataFrame(events.visits).sort_values(["user", "time"])
    # The column "lead" is the category that prompted the visit: 0 is food, 1 is drink and 2 is toys.
    visits_within_one_hour = visits[(visits["user"].diff() == 0) & (visits["time"].diff() < 1)]
    previous_lead = visits["lead"].shift()
    drink_fraction_by_previous_lead = (visits_within_one_hour["lead"] == 1).groupby(previous_lead).mean()
    assert drink_fraction_by_previous_lead[0] > 0.75
    assert drink_fraction_by_previous_lead[2] < 0.4


def test_visit_times_follow_hour_and_weekday_weights(events):
    elapsed_hours = (events.visits["time"] - START_TIME_HOURS).astype(int)
    for bin_indices, weights in (
        (elapsed_hours % 24, HOUR_WEIGHTS),
        (elapsed_hours // 24 % 7, WEEKDAY_WEIGHTS),
    ):
        fractions = np.bincount(bin_indices, minlength=len(weights)) / len(elapsed_hours)
        assert fractions == pytest.approx(weights / weights.sum(), rel=0.05)


def test_log_summary_matches_simulated_annual_totals(world_source, declared_world, events):
    log_summary = world_source.log_summary
    assert log_summary == declared_world.log_summary
    assert (log_summary.is_declared, log_summary.has_prices) == (True, True)
    assert (log_summary.currency, log_summary.day_count) == ("EUR", 365)
    # Scale from the simulated shoppers and days to the 5,000 declared customers and one year.
    annual_scale = 5_000 / SHOPPER_COUNT * 365 / DAY_COUNT
    assert len(events.visits) * annual_scale == pytest.approx(log_summary.counts["visits"], rel=0.05)
    assert len(events.lines) * annual_scale == pytest.approx(log_summary.counts["lines"], rel=0.05)
    assert events.lines["price"].sum() * annual_scale == pytest.approx(log_summary.total_spend, rel=0.05)


def test_segment_statistics_match_declaration(profiles_and_events):
    profiles, events = profiles_and_events
    users = profiles.attributes
    visits = pd.DataFrame(events.visits)
    segment_by_visit = users["segment"].to_numpy()[visits["user"]]
    shopper_counts = users["segment"].value_counts()
    visit_rates = visits.groupby(segment_by_visit).size() / shopper_counts
    toy_fractions = (visits["lead"] == 2).groupby(segment_by_visit).mean()
    house_fractions = (users["home"] == "house").groupby(users["segment"], observed=True).mean()
    assert shopper_counts["families"] / shopper_counts.sum() == pytest.approx(0.25, rel=0.05)
    # The tolerance is wider because the population model only approximates the differences between segments.
    assert visit_rates["families"] / visit_rates["singles"] == pytest.approx(2, rel=0.1)
    assert list(visits["lines"].groupby(segment_by_visit).mean()) == pytest.approx([6, 2], rel=0.05)
    assert toy_fractions["families"] > 2 * toy_fractions["singles"]
    assert list(house_fractions) == pytest.approx([1, 0.2], abs=0.12)
    assert (profiles.lead_probabilities[:, 2] > 0).mean() == pytest.approx(0.6, rel=0.05)


def test_catalogue_contains_declared_items(declared_world, events):
    toys = declared_world.catalogue.query("category == 'toys'")
    assert toys[["item", "price", "cost"]].to_numpy().tolist() == [["007", 10, 4], ["kite", 30, 21]]
    assert list(map(list, toys["tags"])) == [["car"], ["outdoor"]]
    line_counts = np.bincount(events.lines["item"])[toys.index]
    # The declared weights of the two toys have the ratio 3. The ratio of their line counts can be lower, because
    # sampling avoids items that are already in the basket.
    assert 2 < line_counts[0] / line_counts[1] < 3.2


def test_purchases_reflect_declared_habit_and_taste(events):
    lines = events.to_frame()
    # Food (index 0) and drink (index 1) have 400 items each. Only food is declared with repeat purchases.
    category_indices = lines["item"] // 400
    repeat_fractions = lines.duplicated(["user", "item"]).groupby(category_indices).mean()
    assert repeat_fractions[0] > 3 * repeat_fractions[1]
    drink_lines = lines[category_indices == 1].drop_duplicates(["user", "item"]).sort_values("user")
    # The world declares two tastes (topics). Items in even rows belong to one topic, and items in odd rows to the
    # other.
    repeats_previous_topic = (drink_lines["item"] % 2).groupby(drink_lines["user"]).diff().dropna() == 0
    assert repeats_previous_topic.mean() > 0.65


def test_bank_cards_world_matches_published_statistics():
    profiles, events = simulate_world(footfall.load_world("bank-cards"), 150_000, day_count=7)
    # The values are per category. scenarios/worlds/bank-cards.yaml cites their sources.
    expected_monthly_payments = [16.2, 5.46, 4.05, 2.39, 1.58, 1.56, 1.07, 0.97, 0.84, 0.60]
    expected_user_fractions = [0.95, 0.77, 0.84, 0.44, 0.43, 0.62, 0.45, 0.43, 0.37, 0.20]
    actual_monthly_payments = np.bincount(events.visits["lead"]) / 150_000 * 365 / 12 / 7
    assert actual_monthly_payments == pytest.approx(expected_monthly_payments, rel=0.05)
    assert (profiles.lead_probabilities > 0).mean(axis=0) == pytest.approx(expected_user_fractions, abs=0.02)
    assert (events.visits["lines"] == 1).all()


def test_world_file_is_relative_to_scenario_and_affects_fingerprint(tmp_path):
    (tmp_path / "study.yaml").write_text("{world: shop.yaml, recommenders: [none]}")
    fingerprints = set()
    cache_directories = set()
    for visits_per_month in (4, 5):
        write_declared_world(tmp_path, f"categories: {{food: {visits_per_month}}}")
        plan, source = make_plan(load_scenario(tmp_path / "study.yaml"))
        fingerprints.add(plan.fingerprint)
        cache_directories.add(source.directory)
        assert source.log_summary.counts["visits"] == visits_per_month * 12 * plan.shopper_count
        assert not source.log_summary.has_prices
        assert not source.directory.exists()
    assert len(fingerprints) == len(cache_directories) == 2


@pytest.mark.usefixtures("declared_world")
def test_world_is_cached_by_declaration_and_source_code(world_source, tmp_path, monkeypatch):
    monkeypatch.setenv("FOOTFALL_CACHE", str(world_source.directory.parents[2]))
    assert not write_declared_world(tmp_path, WORLD_YAML).needs_fit
    monkeypatch.setattr(model_cache, "hash_modules", lambda *module_names: "other")
    assert write_declared_world(tmp_path, WORLD_YAML).needs_fit


def test_single_purchase_world_has_no_habit(tmp_path, monkeypatch, declared_world):
    monkeypatch.setenv("FOOTFALL_CACHE", str(tmp_path))
    monkeypatch.setattr(
        "footfall.simulation.worlds.declared.builder.fit_profile_population",
        lambda *_: declared_world.population,
    )
    world = write_declared_world(tmp_path, "{once: true, categories: {films: 2, books: 1}}").load()
    assert world.log_summary.is_single_purchase
    assert not world.item_model.habit_offsets.any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("world: grocery", "does not declare a world"),
        ("customers: 5", "categories: is missing. Add it"),
        ("categories: [food]", "line 1: categories: must be a mapping of categories by name"),
        (TWO_CATEGORY_YAML + "custmers: 5", "line 2: custmers: unknown key. Did you mean 'customers'"),
        ("categories:\n  food:\n    visit: 4", "line 3: categories.food.visit: .* Did you mean 'visits'"),
        ("categories:\n  food: -1", "line 2: categories.food.visits: must be a number"),
        ("categories:\n" + "".join(f"  c{n}: 1\n" for n in range(101)), "from 1 to 100 categories"),
        (
            "categories: {a: {visits: 1, items: 600000}, b: {visits: 1, items: 600000}}",
            "1,000,000 items in total",
        ),
        ("categories:\n a:\n  visits: 1\n  items:\n  - {id: x}\n  - {prize: 2}", "line 6: .* mean 'price'"),
        ("categories: {a: {visits: 1, items: [{price: 1}]}}", "items.0.id: is missing"),
        (
            "categories: {a: {visits: 1, items: [{id: x}, {id: x}]}}",
            "items.1: the category 'a' already has an item 'x'",
        ),
        ("categories: {a: {visits: 1, items: [{id: b-7}]}, b: 1}", "'b' already has an item 'b-7'"),
        ("categories:\n  a: {visits: 1, price: 2}\n  b: 1", "line 3: categories.b: has no price"),
        ("categories: {a: {visits: 1, cost_share: 0.5}}", "costs require prices"),
        (TWO_CATEGORY_YAML + "once: yes", "line 2: once: must be true or false"),
        (TWO_CATEGORY_YAML + "once: true\nrepeat: 0.5", "line 3: repeat: must be 0 when once is true"),
        (TWO_CATEGORY_YAML + "hours: [1, 2]", "line 2: hours: must list 24"),
        (TWO_CATEGORY_YAML + "weekdays: [0, 0, 0, 0, 0, 0, 0]", "no visit can occur"),
        (
            TWO_CATEGORY_YAML + "excitation:\n- {after: fod, then: toys, visits: 0.1}",
            "line 3: .* Did you mean 'food'",
        ),
        (
            TWO_CATEGORY_YAML + "excitation:\n- {after: food, then: food, visits: 1}",
            "line 2: excitation: .* grow without bound",
        ),
        (
            TWO_CATEGORY_YAML + "excitation:\n- {after: food, then: toys, visits: 0.3}",
            "line 3: .* 1.2 visits .* 'toys'",
        ),
        (TWO_CATEGORY_YAML + "segments:\n  a: {leanings: {toy: 2}}", "line 3: .* Did you mean 'toys'"),
        (
            TWO_CATEGORY_YAML + "segments:\n  a: {leanings: {toys: 0}}",
            "'toys' has visits, but its leaning is 0 in every segment",
        ),
        (
            TWO_CATEGORY_YAML + "segments:\n  a: 1\n  b: {leanings: {food: 0}}",
            "line 4: segments.b: .* too few visits",
        ),
        (
            TWO_CATEGORY_YAML + "segments:\n  a: 5000\n  b: 1",
            "line 4: segments.b.weight: must be at least 0.1%",
        ),
        (TWO_CATEGORY_YAML + "segments: {a: {attributes: {segment: x}}}", "Choose another name"),
    ],
)
def test_invalid_declaration_is_rejected_with_location(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"shop\.yaml.*{message}"):
        write_declared_world(tmp_path, text)


def test_misspelt_world_error_suggests_closest_name(tmp_path):
    write_declared_world(tmp_path, TWO_CATEGORY_YAML)
    for misspelt_name, expected_name in (("bankcards", "bank-cards"), ("shops.yaml", "shop.yaml")):
        with pytest.raises(InputError, match=f"Did you mean '{expected_name}'"):
            WorldSource(misspelt_name, tmp_path)
