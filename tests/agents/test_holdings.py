"""Tests of products that shoppers hold and later cancel, using the bundled world `bank-products`."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.agents.state.event_batch import EventBatch
from footfall.core.errors import InputError
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.reader import read_log
from support.declared_worlds import write_declared_world
from support.factories import collect_events

BANK_SCENARIO = {"world": "bank-products", "replicates": 1, "recommenders": ["none"], "warmup": {"days": 0}}
HELD_CATEGORY_YAML = "categories: {a: {visits: 1, months_held: 9}}\n"


class BankRun(NamedTuple):
    """The result of `simulate_bank`."""

    shop: footfall.Shop
    holdings: np.ndarray  # shape (years + 1, shoppers, products): a snapshot at the start and after each year
    events: EventBatch


def get_holdings(market):
    """Return an array of shape (shoppers, products) that is 1 where the shopper holds the product, else 0."""
    bits = np.unpackbits(market.shopper_table.state.consumed_bits, axis=1, bitorder="little")
    return bits[:, : len(market.shop.items)].astype(int)


def simulate_bank(shopper_count, year_count, **overrides):
    """Simulate the last arm of `BANK_SCENARIO`, updated with `overrides`, and return a `BankRun`."""
    scenario = BANK_SCENARIO | {"population": {"size": shopper_count}, "days": 365 * year_count} | overrides
    with closing(footfall.open_market(scenario, scenario["recommenders"][-1], threads=1)) as market:
        holdings = [get_holdings(market)]
        batches = []
        for _ in range(year_count):
            batches.append(collect_events(market, 365))
            holdings.append(get_holdings(market))
        return BankRun(market.shop, np.array(holdings), EventBatch.concatenate(batches))


@pytest.fixture(scope="module")
def four_year_run():
    return simulate_bank(6000, 4)


def test_holdings_start_in_steady_state(four_year_run):
    holdings = four_year_run.holdings
    assert holdings.sum(axis=2).mean(axis=1) == pytest.approx(holdings[0].sum(axis=1).mean(), rel=0.03)
    # The tolerance is three standard deviations.
    assert holdings[-1].mean(axis=0) == pytest.approx(holdings[0].mean(axis=0), rel=0.1, abs=0.015)


def test_products_are_cancelled_at_declared_rate(four_year_run):
    shop, holdings, events = four_year_run
    actual = np.bincount(events.to_frame().query("action == 'cancel'")["item"])
    # The run lasts 48 months, and each holding is cancelled at a monthly rate of 1 / months_held.
    expected = holdings.mean(axis=0).sum(axis=0) * 48 / shop.items["months_held"].to_numpy()
    assert actual.sum() == pytest.approx(expected.sum(), rel=0.06)
    assert actual == pytest.approx(expected, rel=0.15, abs=40)


def test_browsing_visits_are_counted_but_emit_no_actions(four_year_run):
    events = four_year_run.events
    # The world declares 0.245 product requests per shopper and month, and 11 browsing visits per request.
    assert len(events.visits) / 6000 / 48 == pytest.approx(12 * 0.245, rel=0.05)
    assert set(events.to_frame()["action"]) == {"buy", "cancel"}


def test_numeric_attributes_predict_holdings(four_year_run):
    shop, holdings, _ = four_year_run
    users = shop.users
    initial_holdings = pd.DataFrame(holdings[0], columns=shop.items["item"])
    median_ages = users.groupby("segment", observed=True)["age"].median()
    assert list(median_ages[["students", "families", "retired"]]) == pytest.approx([22, 44, 71], abs=3)
    has_student_account = initial_holdings["student account"]
    assert has_student_account[users["age"] < 25].mean() > 3 * has_student_account[users["age"] > 35].mean()
    has_funds = initial_holdings["funds"]
    assert has_funds[users["income"] > 80_000].mean() > 3 * has_funds[users["income"] < 30_000].mean()


def test_held_product_is_not_bought_again_even_if_recommended():
    _, holdings, events = simulate_bank(300, 1, recommenders=["none", "random"], response={"take": 1})
    table = events.to_frame()
    assert set(table["action"]) == {"buy", "cancel"}
    assert (table["source"] == "recommended").sum() > 100
    holding_changes = pd.Series(np.where(table["action"] == "buy", 1, -1))
    initial_counts = holdings[0][table["user"], table["item"]]
    holding_counts = holding_changes.groupby([table["user"], table["item"]]).cumsum() + initial_counts
    assert set(holding_counts) == {0, 1}


def test_nothing_is_held_or_cancelled_without_months_held(tmp_path):
    world = footfall.load_world("bank-products")
    replace(world, catalogue=world.catalogue.drop(columns="months_held")).save(tmp_path)
    _, holdings, events = simulate_bank(300, 1, world=str(tmp_path))
    assert set(events.to_frame()["action"]) == {"buy"}
    assert not holdings[0].any()


def test_batch_and_process_stepping_give_identical_cancellations():
    batch_events, process_events = (
        simulate_bank(40, 1, recommenders=["none", "random"], stepping=stepping).events.to_frame()
        for stepping in ("batch", "process")
    )
    assert (batch_events["action"] == "cancel").any()
    assert_frame_equal(batch_events, process_events)


def test_reader_does_not_treat_exported_cancellations_as_refunds(tmp_path):
    scenario = BANK_SCENARIO | {"days": 200, "population": {"size": 500}}
    dataset = footfall.export(scenario, tmp_path / "data", format="csv")
    purchases = dataset.events.query("action == 'buy'")
    log_summary = read_log(dataset.directory / "events.csv", LogOptions()).log_summary
    assert log_summary.counts["lines"] == len(purchases)
    assert log_summary.total_spend == pytest.approx(purchases["price"].sum())
    assert sum(log_summary.dropped_row_counts.values()) == len(dataset.events) - len(purchases) > 0
    assert not log_summary.funnel_rates


@pytest.mark.parametrize(
    ("yaml_text", "message"),
    [
        ("categories: {a: {visits: 1, months_held: 0}}", "months_held: must be a number from 0.1"),
        ("categories: {a: {visits: 1, months_held: 9}, b: 1}", "categories.b: has no months_held"),
        (
            "categories: {a: {visits: 1, months_held: 9, items: 1001}}",
            "1,000 items in total when months_held is set",
        ),
        (HELD_CATEGORY_YAML + "repeat: 0.5", "line 2: repeat: must be 0 when items have months_held"),
        (HELD_CATEGORY_YAML + "once: true", "line 2: once: .* bought again"),
        (HELD_CATEGORY_YAML + "segments: {a: {attributes: {age: [50, 20]}}}", "age: .* ascending order"),
        (HELD_CATEGORY_YAML + "segments: {a: {attributes: {age: [20, old]}}}", "age.1: must be a number"),
        (
            HELD_CATEGORY_YAML + "segments: {a: {attributes: {age: [20, 50]}}, b: {attributes: {age: 30}}}",
            "b.* categorical in another",
        ),
    ],
)
def test_invalid_holdings_or_attributes_are_rejected(tmp_path, yaml_text, message):
    with pytest.raises(InputError, match=message):
        write_declared_world(tmp_path, yaml_text)
