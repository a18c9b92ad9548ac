"""Tests of funnel rates: the numbers of visits and of click, collect and cart events relative to purchases.

The rates are either counted in a log or declared in YAML, and the simulated market must reproduce them.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import footfall
from footfall.core.errors import InputError
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.reader import read_log
from support.declared_worlds import TWO_CATEGORY_YAML, write_declared_world
from support.factories import collect_events

FUNNEL_ACTIONS = ["click", "collect", "cart"]


def count_actions_per_purchase(events):
    """Return the number of events of each of `FUNNEL_ACTIONS` per purchased line."""
    action_counts = events["action"].value_counts()
    return list(action_counts[FUNNEL_ACTIONS] / action_counts["buy"])


def make_funnel_table():
    """Return an event table of 20 users over 15 days.

    Every day, each user makes a morning visit without a purchase, and orders three items in the evening.
    """
    daily_events = [
        ("09:00", "a", "click"),
        ("09:20", "a", "cart"),
        ("09:40", "d", "collect"),
        ("18:00", "b", "click"),
        ("18:01", "b", "cart"),
        ("18:02", "d", "cart"),
        *(("18:05", item, "buy") for item in "abc"),
    ]
    rows = [
        (user, f"2024-03-{day:02} {time}", item, action, f"{user}-{day}" if action == "buy" else None)
        for user in range(20)
        for day in range(1, 16)
        for time, item, action in daily_events
    ]
    return pd.DataFrame(rows, columns=["user", "time", "item", "action", "order_id"])


def test_reader_counts_funnel_actions_only_for_retained_users_days_and_items():
    table = make_funnel_table()
    clicks = table.query("action == 'click'")
    ignored_clicks = [
        clicks.assign(user=99),
        clicks.assign(time="2024-03-16 10:00"),
        clicks.assign(item="postage"),
    ]
    log = read_log(pd.concat([table, *ignored_clicks], ignore_index=True), LogOptions(exclude="postage"))
    assert log.log_summary.funnel_rates == pytest.approx(
        {
            "visits": 2,
            "click": 2 / 3,
            "collect": 1 / 3,
            "cart": 1,
            "from_cart": 1 / 3,
            "carted_at_once": 1 / 3,
        }
    )
    assert "0.67 clicks" in log.parse_report["funnel"]
    assert "50% of visits" in log.parse_report["funnel"]


@pytest.mark.parametrize("query", ["action == 'buy'", "action != 'buy'"])
def test_funnel_rates_require_both_funnel_actions_and_purchases(query):
    assert not read_log(make_funnel_table().query(query), LogOptions()).log_summary.funnel_rates


def test_world_fitted_on_export_recovers_funnel_rates(world, scenario, run_study, tmp_path):
    true_rates = {"visits": 3, "click": 9, "collect": 0.5, "cart": 2, "from_cart": 0.3, "carted_at_once": 0.2}
    replace(world, log_summary=replace(world.log_summary, funnel_rates=true_rates)).save(tmp_path / "true")
    overrides = {"days": 20, "recommenders": ["none"], "population": {"size": 700}}
    dataset = footfall.export(scenario | overrides | {"world": str(tmp_path / "true")}, tmp_path / "data")
    fitted_world = footfall.fit(dataset.events, tmp_path / "fitted")
    assert fitted_world.log_summary.funnel_rates["visits"] == pytest.approx(3, rel=0.1)

    study = run_study(world=str(tmp_path / "fitted"), **overrides)
    actual = count_actions_per_purchase(pd.read_parquet(study.folder / "events"))
    assert actual == pytest.approx([9, 0.5, 2], rel=0.1)
    assert "funnel" in [component["name"] for component in study.summary["fitted"]]

    study_without_funnel = run_study(days=1, recommenders=["none"])
    assert "funnel" not in [component["name"] for component in study_without_funnel.summary["fitted"]]


def test_marketplace_world_matches_published_daily_action_rates():
    scenario = {"world": "marketplace", "recommenders": ["none"], "replicates": 1, "warmup": {"days": 14}}
    with closing(footfall.open_market(scenario | {"population": {"size": 5000}}, threads=1)) as market:
        action_counts = collect_events(market, 7).to_frame()["action"].value_counts()
        cart_sizes = (market.shopper_table.state.cart["slot"] >= 0).sum(axis=1)
    actual = list(action_counts[[*FUNNEL_ACTIONS, "buy"]] / 5000 / 7)
    # These are the published daily totals of 10,000 users; see scenarios/worlds/marketplace.yaml.
    expected = np.array([354_393, 7_590, 10_391, 3_494]) / 1e4
    assert actual == pytest.approx(expected, rel=0.06)
    assert 3 < cart_sizes.mean() < 8


@pytest.mark.parametrize(
    ("funnel_yaml", "message"),
    [
        ("{click: 5}", "Did you mean 'clicks'"),
        ("{browsing: -1}", "funnel.browsing: must be a number"),
        ("{carts: 0.2, from_cart: 0.3}", "must sum to at most carts"),
        ("{carts: 3, from_cart: 0.6, carted_at_once: 0.6}", "must sum to at most 1,"),
        ("{clicks: 5000}", "funnel.clicks: results in 5,000 per visit"),
    ],
)
def test_invalid_declared_funnel_is_rejected(tmp_path, funnel_yaml, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        write_declared_world(tmp_path, f"{TWO_CATEGORY_YAML}funnel: {funnel_yaml}")
