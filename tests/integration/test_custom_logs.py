"""End-to-end tests of worlds fitted on custom logs: ratings, coarse times, churn, margins and refitted exports."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.cli import main
from footfall.models.choice.item_lifecycle import ItemLifecycle
from footfall.models.choice.item_model import ItemChoiceModel
from footfall.models.choice.prices import PriceModel
from footfall.models.population.profiles import ShopperProfiles
from footfall.models.world.world import World
from support.factories import (
    PLUGINS_PATH,
    FixedSlateRecommender,
    collect_events,
    make_identical_profiles,
    make_market,
)
from support.logs import convert_log_to_frame


@pytest.fixture(scope="module")
def film_world_directory(tmp_path_factory):
    """Return the directory of a world fitted on ratings of 60 films. Every user gives film 0 the lowest rating."""
    rng = np.random.default_rng(0)
    rated_pairs = [
        (user, film) for user in range(150) for film in [0, *(1 + rng.choice(59, 20, replace=False))]
    ]
    ratings = pd.DataFrame(rated_pairs, columns=["userId", "movieId"])
    ratings["rating"] = np.where(ratings["movieId"] == 0, 1, rng.integers(3, 6, len(rated_pairs)))
    ratings["timestamp"] = 1_600_000_000 + rng.integers(200 * 86_400, size=len(rated_pairs))
    movies = pd.DataFrame({"movieId": range(60), "genres": ["Drama|War", "Comedy", "Comedy|Drama"] * 20})
    directory = tmp_path_factory.mktemp("films")
    footfall.fit(ratings, directory, items=movies)
    return str(directory)


def test_single_purchase_world_exhausts_catalogue_without_repeats(run_study, film_world_directory):
    arms = ["none", "random", "popular", "buy-again", "als"]
    population = {"size": 60, "visits_per_month": 30, "lines_per_visit": 2}
    study = run_study(
        world=film_world_directory, recommenders=arms, population=population, days=120, warmup={"days": 0}
    )
    for arm in arms:
        events = study.events(arm)
        purchases = events.query("action == 'buy'")
        assert not purchases.duplicated(["user", "item"]).any()
        # A typical shopper buys all 60 films except film 0, which every user in the log disliked.
        assert purchases.groupby("user").size().median() == 59
        assert 0 not in set(purchases["item"])
        if arm in ("popular", "als"):
            purchased_impressions = events.query("action == 'impression'").merge(
                purchases, on=["user", "item"]
            )
            assert len(purchased_impressions) > 100
            assert (purchased_impressions["time_x"] <= purchased_impressions["time_y"]).all()


def test_no_item_is_bought_twice_if_catalogue_is_larger_than_consumed_bitset(world):
    # The bit set that records a shopper's purchases has 2**15 bits, so items in a larger catalogue can collide. Only
    # 120 items have a non-negligible weight. They form 40 groups of three rows that are equal modulo 2**15.
    item_count = 70_000
    weights = np.where(np.arange(item_count) % 2**15 < 40, 1.0, 1e-9)
    topic_weights = np.r_[weights / weights.sum(), 1, 1].astype("f4")[:, None]
    item_model = ItemChoiceModel.from_topics(
        np.array([0, item_count, item_count + 1, item_count + 2]),
        np.zeros(4, int),
        np.ones(3),
        topic_weights,
        np.ones(1, "f4"),
    )
    price_model = PriceModel.from_moments(*np.tile([[1.0], [0], [0]], item_count + 2))
    catalogue = pd.DataFrame(
        {
            "item": range(item_count + 2),
            "category": world.catalogue["category"].iloc[[0] * item_count + [40, 80]].array,
        }
    )
    world = replace(
        world,
        lifecycle=ItemLifecycle.create_permanent(item_count + 2),
        item_model=item_model,
        price_model=price_model,
        catalogue=catalogue,
        log_summary=replace(world.log_summary, is_single_purchase=True),
    )
    market = make_market(world, make_identical_profiles(world, 30), FixedSlateRecommender([0, 2**15]), take=1)
    table = collect_events(market, 100).to_frame()
    assert not table.duplicated(["user", "item"]).any()
    assert (table["item"][table["item"] % 2**15 < 40].groupby(table["user"]).size() > 100).mean() > 0.5


def test_recommenders_and_measures_receive_item_tags(film_world_directory):
    market = footfall.open_market(
        {"world": film_world_directory, "recommenders": ["popular"], "warmup": {"days": 0}}
    )
    for shop in (market.shop, market.recommenders[0].recommender.shop):
        assert list(shop.items.set_index("item")["tags"][3]) == ["Drama", "War"]


def test_simulation_matches_configured_visit_rate_basket_size_and_churn(run_study):
    population = {"size": 3000, "visits_per_month": 30, "lines_per_visit": 2.5, "churn_per_month": 0.2}
    study = run_study(recommenders=["none"], population=population, days=61, output={"events": "actions"})
    events = study.events("none")
    assert events["visit"].nunique() / 3000 == pytest.approx(60, rel=0.02)
    assert len(events) / events["visit"].nunique() == pytest.approx(2.5, rel=0.02)
    assert events["category"].value_counts(normalize=True).to_numpy() == pytest.approx(
        [0.6, 0.3, 0.1], abs=0.03
    )
    is_initial_shopper = events["user"].str.removeprefix("sim-").astype(int) < 3000
    dates = events["time"].dt.date
    initial_shopper_visits = events["visit"][is_initial_shopper].groupby(dates).nunique()
    initial_shopper_fractions = initial_shopper_visits / events["visit"].groupby(dates).nunique()
    # Churn begins with the seven-day warm-up, so days 23 and 53 follow one and two months of churn. The expected
    # fractions of initial shoppers are 0.8 and 0.8**2.
    assert initial_shopper_fractions.iloc[[23, 53]].to_numpy() == pytest.approx([0.8, 0.64], abs=0.035)


def test_churn_events_are_independent_of_stepping_and_horizon(run_study):
    overrides = {
        "recommenders": ["als", "buy-again"],
        "population": {"size": 150, "churn_per_month": 0.9},
        "shocks": [{"start": "2021-03-03", "days": 2, "traffic": 3}],
    }
    batch_study = run_study(**overrides)
    process_study = run_study(**overrides, stepping="process")
    longer_study = run_study(**overrides, days=20)
    for arm in overrides["recommenders"]:
        events = batch_study.events(arm)
        assert events["user"].nunique() > 170
        assert_frame_equal(events, process_study.events(arm), check_exact=True)
        assert_frame_equal(events, longer_study.events(arm)[: len(events)], check_exact=True)


def test_new_shopper_does_not_inherit_purchase_history(run_study):
    study = run_study(
        recommenders=[f"{PLUGINS_PATH}:LeakDetectingRecommender"],
        population={"size": 30, "churn_per_month": 0.9},
    )
    # The recommender raises if a shopper's history contains another shopper's purchases.
    assert study.events("LeakDetectingRecommender")["user"].nunique() > 30


@pytest.mark.parametrize("date_only_fraction", [1, 0.3])
def test_date_only_rows_cause_no_midnight_peak(log, date_only_fraction):
    rows = convert_log_to_frame(log)
    is_date_only = np.random.default_rng(0).random(len(log.visits))[log.lines["visit"]] < date_only_fraction
    rows["time"] = rows["time"].mask(is_date_only, rows["time"].dt.normalize())
    hour_factors = footfall.fit(rows).timing.week_factors.reshape(7, 24).mean(axis=0)
    if date_only_fraction == 1:
        assert hour_factors == pytest.approx(np.ones(24))
    else:
        assert hour_factors[0] < 0.01
        assert hour_factors[12] > 1.7


@pytest.mark.parametrize(
    "columns", [["user", "time"], ["user", "time", "category"], ["user", "time", "item"]]
)
@pytest.mark.report
def test_user_and_time_columns_suffice_to_fit_world(run_study, log, tmp_path, columns):
    footfall.fit(convert_log_to_frame(log)[columns], tmp_path / "world")
    study = run_study(world=str(tmp_path / "world"), population={"size": 1000})
    means = study.comparisons.query("recommender == 'none'").set_index("metric")["mean"] / 1000
    assert means["visits"] == pytest.approx(log.log_summary.compute_daily_rate("visits"), rel=0.1)
    # The log has no prices or quantities, so each line counts as a revenue of 1.
    assert means["revenue"] == pytest.approx(log.log_summary.compute_daily_rate("lines"), rel=0.1)
    assert "counts units" in study.report.read_text("utf-8")


@pytest.mark.report
def test_shop_scale_includes_guests_and_reports_margin(run_study, log, tmp_path):
    rows = convert_log_to_frame(log).assign(cost=lambda rows: 0.75 * rows["price"])
    # Rows without a user are purchases by guests.
    rows = pd.concat([rows, rows[::4].assign(user=None)])
    footfall.fit(rows, tmp_path / "world", currency="CHF")
    overrides = {"world": str(tmp_path / "world"), "recommenders": ["none"], "population": {"size": 5000}}
    study = run_study(**overrides, days=14, output={"scale": "shop"})
    means = study.comparisons.set_index("metric")["mean"]
    # The log covers 140 days.
    assert means["revenue"] == pytest.approx((rows["price"] * rows["quantity"]).sum() / 140, rel=0.04)
    assert means["margin"] == pytest.approx(0.25 * means["revenue"])
    assert means["items_sold"] <= 120
    assert "CHF" in study.report.read_text("utf-8")


def test_world_fitted_on_export_matches_source_world(scenario, world, tmp_path):
    scenario |= {"days": 90, "population": {"size": 3000}, "output": {"events": "actions"}}
    dataset = footfall.export(scenario, tmp_path / "data", format="csv", relabel=True)
    refitted_world = footfall.fit(dataset.directory / "events.csv", users=dataset.directory / "users.csv")

    def simulate_totals(world):
        """Return the visit count, the line count of each category and the revenue of 14 days."""
        market = make_market(world, ShopperProfiles.from_frame(world.population.sample(20_000, 0)))
        events = collect_events(market, 14)
        category_counts = world.catalogue["category"][events.lines["item"]].value_counts().sort_index()
        return np.array(
            [len(events.visits), *category_counts, (events.lines["price"] * events.lines["quantity"]).sum()]
        )

    assert simulate_totals(refitted_world) == pytest.approx(simulate_totals(world), rel=0.05)
    assert set(dataset.events["item"]) == set(dataset.items["item"])
    assert set(dataset.items["item"]).isdisjoint(world.catalogue["item"])
    assert set(dataset.events["user"]) <= set(dataset.users["user"])
    about_json = (dataset.directory / "about.json").read_text()
    assert json.loads(about_json)["scenario"]["seed"] == 1
    assert str(tmp_path.parent) not in about_json
    with pytest.raises(footfall.InputError, match="already contains"):
        footfall.export(scenario, dataset.directory)
    original_id_dataset = footfall.export(scenario | {"days": 2}, tmp_path / "original-ids")
    assert (
        set(original_id_dataset.events["item"])
        <= set(original_id_dataset.items["item"])
        == set(world.catalogue["item"])
    )


def test_exported_csv_escapes_spreadsheet_formulas(scenario, world, tmp_path):
    replace(world, catalogue=world.catalogue.assign(name="=1+1")).save(tmp_path / "world")
    dataset = footfall.export(scenario | {"world": str(tmp_path / "world")}, tmp_path / "data", format="csv")
    assert set(dataset.items["name"]) == {"'=1+1"}


def test_exported_csv_preserves_ids_and_na_strings(scenario, world, tmp_path):
    ids = [f"{row:05}" for row in world.catalogue.index]
    replace(world, catalogue=world.catalogue.assign(item=ids, region="NA")).save(tmp_path / "world")
    dataset = footfall.export(scenario | {"world": str(tmp_path / "world")}, tmp_path / "data", format="csv")
    assert set(dataset.events["item"]) <= set(dataset.items["item"]) == set(ids)
    assert set(dataset.items["region"]) == {"NA"}


def test_saved_world_gives_same_events_as_in_memory_world(world, world_directory):
    def simulate_events(world):
        profiles = ShopperProfiles.from_frame(world.population.sample(300, 5))
        market = make_market(world, profiles, FixedSlateRecommender([3, 50]), take=0.5, taste_carryover=0.1)
        return collect_events(market, 9).to_frame()

    assert_frame_equal(simulate_events(world), simulate_events(World.load(world_directory)), check_exact=True)


def test_fit_command_reports_row_counts_and_overwrites_only_world_directory(log, tmp_path, capsys):
    rows = convert_log_to_frame(log)
    rows.loc[:9, "user"] = None
    rows.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False, header=False)
    arguments = ["fit", str(tmp_path / "log.csv"), "--header", ",".join(rows), "--out"]
    for output_directory, expected_exit_code in (("world", 0), ("world", 0), (".", 2)):
        with pytest.raises(SystemExit) as exit_info:
            main([*arguments, str(tmp_path / output_directory)])
        assert exit_info.value.code == expected_exit_code
    assert f"{len(rows) - 10:,}" in capsys.readouterr().out
    manifest = json.loads((tmp_path / "world" / "world.json").read_text())
    assert manifest["counts"]["lines"] == len(rows) - 10
    assert sum(manifest["dropped"].values()) == 10


@pytest.mark.parametrize("relabel", [False, True])
def test_export_without_prices_refits_without_prices(scenario, log, tmp_path, relabel):
    clicks = convert_log_to_frame(log).drop(columns="price").assign(action="click")
    log_summary = footfall.fit(clicks, tmp_path / "world", since="2020-01-10").log_summary
    assert log_summary.dropped_row_counts
    assert not log_summary.dropped_amounts
    scenario |= {"world": str(tmp_path / "world"), "days": 20, "population": {"size": 200}}
    dataset = footfall.export(scenario, tmp_path / "data", relabel=relabel)
    assert "price" not in [*dataset.events, *dataset.items]
    assert json.loads((dataset.directory / "about.json").read_text())["action"] == "click"
    assert not footfall.fit(dataset.events, items=dataset.items).log_summary.has_prices
