"""Tests that validation accepts a correctly fitted world, and reports which statistic of a perturbed world differs."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import footfall
from footfall.analysis.evaluation.temporal_split import TemporalSplit
from footfall.analysis.validation.reference_log import map_log_to_world, read_reference_log
from footfall.analysis.validation.report import format_validation_conclusion
from footfall.analysis.validation.validator import WorldValidator
from footfall.cli import main
from footfall.core.errors import InputError
from footfall.datasets.logs.log import PurchaseLog
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.logs.provenance import record_provenance
from footfall.models.choice.prices import PriceModel
from footfall.models.recommenders.buy_again import BuyAgainRecommender
from footfall.models.recommenders.popular import PopularityRecommender
from footfall.models.world.world import World
from support.factories import make_log

# These statistics are not compared for the `log` fixture, which has neither complements nor seasonal items.
PAIR_AND_SEASON_STATISTICS = ["strongest pairs", "when items sell"]


@pytest.fixture(scope="module")
def purchases(log):
    return convert_log_to_purchases(log)


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    """Use `tmp_path` for the working directory and for the cache of log paths."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("footfall.datasets.logs.provenance.get_cache_directory", lambda: tmp_path / "cache")


def convert_log_to_purchases(log):
    """Return the lines of `log` as a table whose user column has the non-standard name "who"."""
    lines = log.lines
    return pd.DataFrame(
        {
            "who": log.users["user"].to_numpy()[lines["user"]],
            "time": log.visits["time"].to_numpy()[lines["visit"]],
            "item": log.items["item"].to_numpy()[lines["item"]],
            "category": np.array(log.log_summary.categories)[lines["category"]],
            "quantity": lines["quantity"],
            "amount": lines["spend"],
        }
    )


def replace_provenance(world, source, **log_options):
    """Return a copy of `world` whose provenance states that it was fitted from `source` with `log_options`."""
    options = LogOptions(user="who", **log_options)
    return replace(world, origin=record_provenance(source, options, world.log_summary))


def compare_world_with_log(world, log, shopper_count):
    """Return the result table of a validation, indexed by statistic."""
    return WorldValidator(world, log, shopper_count).run()[0].set_index("statistic")


def test_fitted_world_passes_and_report_escapes_category_names(world, log):
    log_summary = replace(world.log_summary, categories=["<b>$x$", "DRINK", "TOYS"])
    validation = footfall.validate(replace(world, log_summary=log_summary), log, shoppers=600)
    assert validation.passed, validation.conclusion
    table = validation.table.set_index("statistic")
    assert set(table["verdict"][PAIR_AND_SEASON_STATISTICS]) == {"not compared"}
    assert table[["distance", "halves"]].drop(PAIR_AND_SEASON_STATISTICS).notna().all(axis=None)
    report_html = validation.report.read_text("utf-8")
    assert report_html.count("<svg") == 11
    assert "&lt;b&gt;$x$" in report_html
    assert "<b>$x$" not in report_html
    assert "the fitted period" in report_html


class ScaledPopulation:
    """A wrapper of `population` that multiplies `column` by `factor` in every sample."""

    def __init__(self, population, column, factor):
        self.population = population
        self.expression = f"{column} = {column} * {factor}"

    def stream(self, *args):
        return [self.population.sample(*args).eval(self.expression)]


def replace_item_parameters(world, **changes):
    return replace(world, item_model=world.item_model._replace(**changes))


def increase_visit_rates(world):
    return replace(world, population=ScaledPopulation(world.population, "visits_per_day", 1.4))


def increase_basket_sizes(world):
    return replace(world, population=ScaledPopulation(world.population, "basket_lines", 1.2))


def shift_visit_hours(world):
    return replace(world, timing=world.timing._replace(week_factors=np.roll(world.timing.week_factors, 3)))


def increase_prices(world):
    return replace(world, price_model=PriceModel(world.price_model.table * np.float32([1.15, 1, 1])))


def strengthen_habits(world):
    return replace_item_parameters(
        world,
        novelty_weight=np.full_like(world.item_model.novelty_weight, 0.1),
        habit_entry_probability=np.ones_like(world.item_model.habit_entry_probability),
    )


def shuffle_items_within_categories(world):
    permutation = np.concatenate([start + np.random.default_rng(0).permutation(40) for start in (0, 40, 80)])
    return replace_item_parameters(world, topic_weights=world.item_model.topic_weights[permutation])


def remove_complements(world):
    return replace_item_parameters(world, complement_odds=np.zeros_like(world.item_model.complement_odds))


def remove_tastes_and_complements(world):
    item_model = world.item_model
    mean_weights = item_model.topic_weights @ item_model.topic_prevalence
    topic_weights = np.zeros_like(item_model.topic_weights) + mean_weights[:, None]
    return replace_item_parameters(remove_complements(world), topic_weights=topic_weights)


def remove_item_seasonality(world):
    monthly_factors = np.ones_like(world.lifecycle.monthly_factors)
    return replace(world, lifecycle=world.lifecycle._replace(monthly_factors=monthly_factors))


PERTURBATION_BY_STATISTIC = {
    "visits a day": increase_visit_rates,
    "lines per visit": increase_basket_sizes,
    "hour of day": shift_visit_hours,
    "spend per visit": increase_prices,
    "repeat share": strengthen_habits,
    "item popularity": shuffle_items_within_categories,
    "lift by household": remove_tastes_and_complements,
}


@pytest.mark.parametrize("statistic", PERTURBATION_BY_STATISTIC)
def test_perturbed_world_differs_in_corresponding_statistic(world, log, statistic):
    table = compare_world_with_log(PERTURBATION_BY_STATISTIC[statistic](world), log, 240)
    assert table["verdict"][statistic] == "differs"
    assert table["verdict"]["category mix"] == "matches"


def test_missing_complements_or_seasonality_are_detected():
    purchases = convert_log_to_purchases(make_log(80, 364)).rename(columns={"who": "user", "amount": "spend"})
    # Items 1004 to 1009 sell only in summer, and items 1020 to 1025 are always bought with a complement.
    purchases = purchases[~purchases["item"].between(1004, 1009) | purchases["time"].dt.month.isin([6, 7, 8])]
    complements = (
        purchases[purchases["item"].between(1020, 1025)].eval("item = item + 50").assign(category="DRINK")
    )
    purchases = pd.concat([purchases, complements]).drop_duplicates(["user", "time", "item"])
    log = PurchaseLog.from_purchases(purchases)
    world = World.fit(log)
    non_seasonal_world = remove_item_seasonality(world)
    for candidate_world, expected_differs in (
        (world, [False, False]),
        (remove_complements(world), [True, False]),
        (non_seasonal_world, [False, True]),
    ):
        verdicts = compare_world_with_log(candidate_world, log, 80)["verdict"]
        assert list(verdicts[PAIR_AND_SEASON_STATISTICS] == "differs") == expected_differs
    next_year_log = PurchaseLog.from_purchases(
        purchases.assign(time=purchases["time"] + pd.Timedelta(days=364))
    )
    assert WorldValidator(non_seasonal_world, next_year_log).missing_data["seasons"]


def test_small_sample_passes_and_noisy_statistics_are_not_compared(world, log):
    for seed in (1, 2, 3):
        table = WorldValidator(world, log, 20, seed).run()[0]
        is_noisy = table["verdict"] == "not compared (too noisy)"
        assert is_noisy.any()
        # "halves" is the distance between two random halves of the users, which measures the sampling error.
        assert is_noisy.equals(table["halves"] > 0.8)
        conclusion = format_validation_conclusion(table)
        assert conclusion.startswith("Passes")
        assert f"compare {is_noisy.sum()} more" in conclusion


def test_recall_on_reference_log_ignores_single_purchase_flag_of_world(world, log):
    single_purchase_world = replace(world, log_summary=replace(world.log_summary, is_single_purchase=True))
    expected = compare_world_with_log(world, log, 30)["log"]["recall@10 buy-again"]
    actual = compare_world_with_log(single_purchase_world, log, 30)["log"]["recall@10 buy-again"]
    assert actual == expected > 0


def test_cli_locates_original_log_and_exits_with_1_if_world_differs(world, purchases, tmp_path, capsys):
    log_path = tmp_path / "private" / "orders.csv"
    log_path.parent.mkdir()
    purchases.to_csv(log_path, index=False)
    replace_provenance(increase_prices(world), log_path).save("shop")
    manifest = (tmp_path / "shop" / "world.json").read_text()
    assert json.loads(manifest)["origin"] == {"log": "orders.csv", "user": "who"}
    with pytest.raises(SystemExit, match="1"):
        main(["validate", "shop", "--shoppers", "120"])
    assert "Fails: the world differs from the log in spend per visit" in capsys.readouterr().out
    assert (tmp_path / "results" / "validation-shop" / "validation.html").exists()

    log_path.rename("renamed.csv")
    with pytest.raises(InputError, match=r"fitted from orders\.csv.*validate WORLD LOG"):
        footfall.validate("shop")
    (tmp_path / "renamed.csv").rename("orders.csv")
    reference_log, _ = read_reference_log(footfall.load_world("shop"), None, [tmp_path], {})
    assert len(reference_log.lines) == len(purchases)


def test_held_out_period_is_selected_and_mapped_to_world_catalogue(world, purchases):
    # Change the id and the category of items 1000 and 1119 to values that do not occur in the world's catalogue.
    is_new_item = purchases["item"].isin([1000, 1119])
    source = purchases.assign(
        item=purchases["item"].mask(is_new_item, purchases["item"] + 120),
        category=purchases["category"].mask(is_new_item, "X"),
    )
    log, notes = read_reference_log(replace_provenance(world, source, until="2020-04-01"), source, [], {})
    assert (log.log_summary.first_day, notes) == ("2020-04-01", [])
    lines = map_log_to_world(log, world)
    item_ids = log.items["item"].to_numpy()[log.lines["item"]]
    is_in_catalogue = lines["item"] < 120
    assert set(item_ids[~is_in_catalogue]) == {1120, 1239}
    assert set(lines["category"][~is_in_catalogue]) == {-1}
    mapped_item_ids = world.catalogue["item"].to_numpy()[lines["item"][is_in_catalogue]]
    assert (mapped_item_ids == item_ids[is_in_catalogue]).all()


def test_fitted_period_is_used_if_held_out_period_is_too_short(world, purchases):
    log, notes = read_reference_log(
        replace_provenance(world, purchases, until="2020-05-22"), purchases, [], {}
    )
    assert log.log_summary.last_day == "2020-05-21"
    assert "too little" in notes[0]


def test_statistics_without_required_data_are_not_compared(world, purchases):
    minimal_purchases = purchases[["who", "item"]].assign(time=purchases["time"].dt.date)
    log, _ = read_reference_log(world, minimal_purchases, [], {"user": "who"})
    table = WorldValidator(world, log, 60).run()[0]
    actual = set(table["statistic"][table["verdict"] == "not compared"])
    assert actual == {"hour of day", "spend per visit", "basket values", *PAIR_AND_SEASON_STATISTICS}


def test_invalid_arguments_are_rejected(world, tmp_path):
    (tmp_path / "notes.txt").touch()
    world_with_items_table = replace_provenance(world, "a.csv", items="b.csv")
    for expected_message, arguments in {
        "declared world was not fitted from a log": {"world": "bank-cards"},
        "not fitted from a file": {},
        "^shoppers must be": {"shoppers": 0},
        "^seed must be": {"seed": -1},
        "Did you mean 'user'": {"usr": "who"},
        "already contains": {"out": tmp_path},
        "Pass the table with --items": {"world": world_with_items_table, "log": "a.csv"},
    }.items():
        with pytest.raises(InputError, match=expected_message):
            footfall.validate(**{"world": world} | arguments)


def test_recall_uses_first_basket_after_cutoff_and_only_items_with_training_events():
    # Each row is (user, day, item). Only the visit of user 0 on day 5 is scored. Item 9 is excluded from that visit
    # because it has no events before the cutoff.
    users, days, items = np.array(
        [[0, 0, 1], [0, 1, 1], [1, 1, 2], [1, 1, 3], [0, 5, 1], [0, 5, 2], [0, 5, 9]]
    ).T
    start = pd.Timestamp("2020-01-01")
    lines = pd.DataFrame(
        {"user": users, "item": items, "visit": 2 * days + users, "quantity": 1, "spend": 1.0}
    )
    lines["time"] = start + pd.to_timedelta(days, "D")
    lines = pd.concat([lines, lines[-1:].assign(item=3, visit=20, time=start + pd.Timedelta(days=6))])
    split = TemporalSplit(lines, start + pd.Timedelta(days=3))

    buy_again_slates = split.fit_and_recommend(BuyAgainRecommender(), split.build_minimal_shop(), 1)
    assert split.compute_scores(buy_again_slates)["recall"].to_dict() == {0: 0.5}
    popular_slates = split.fit_and_recommend(PopularityRecommender(), split.build_minimal_shop(once=True), 3)
    assert popular_slates.tolist() == [[2, 3, -1]]
