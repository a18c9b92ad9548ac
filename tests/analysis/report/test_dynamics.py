"""Tests of the recorded market dynamics (hourly counts, Lorenz curves, excitation, word of mouth) and their charts."""

import html
import shutil
from contextlib import closing
from dataclasses import replace
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import footfall
from footfall.agents.visit.word_of_mouth import propagate_referrals
from footfall.analysis.charts import graphs, heat_map, render_svg
from footfall.models.timing.model import TimingModel
from footfall.simulation.market.social_network import SocialNetwork
from footfall.simulation.recorders.excitation import compute_excitation_table
from footfall.simulation.recorders.lorenz import compute_lorenz_periods
from footfall.simulation.recorders.word_of_mouth import (
    MAX_SUBGRAPH_NODES,
    WordOfMouthRecorder,
    select_connected_subgraph,
)
from footfall.simulation.results.file_names import WORD_OF_MOUTH_FILE
from footfall.simulation.results.metric_registry import REFERRAL_WINDOW_DAYS
from support.factories import make_identical_profiles, make_market, select_purchases

# This name contains HTML, Matplotlib math delimiters and non-Latin characters, and must be displayed verbatim.
MARKUP_ARM = '<b>"$x$" Ж 店'
ARMS = ["none", MARKUP_ARM]
# The word-of-mouth table (hearsay.parquet) has one row per directed edge of the social network. The column "teller" is
# the source shopper, and "listener" is the target shopper. The column "heard" counts the referrals along the edge, and
# "bought" counts the purchases that followed a referral.
EDGE_COLUMNS = ["teller", "listener"]


@pytest.fixture(scope="module")
def study(world_directory, tmp_path_factory):
    scenario = {
        "world": str(world_directory),
        "start": "2021-03-01",
        "days": 9,
        "replicates": 2,
        "population": {"size": 100},
        "warmup": {"days": 7},
        "recommenders": ["none", {"name": MARKUP_ARM, "kind": "popular"}],
        "network": "small-world",
        "response": {"take": 0.8, "word_of_mouth": 0.5},
        "shocks": [{"start": "2021-03-05", "days": 1, "traffic": 4}],
        "output": {"events": "all", "shock_effects": False},
    }
    return footfall.run(scenario, tmp_path_factory.mktemp("dynamics"), jobs=1, threads=1)


def read_arm_table(study, file_stem, arm):
    """Return the rows of `arm` in the study's file `<file_stem>.parquet`. Assert that the file has only replicate 0."""
    table = pd.read_parquet(study.folder / f"{file_stem}.parquet")
    assert set(table["replicate"]) == {0}
    return table[table["recommender"] == arm]


def select_positive_values(series):
    """Return the positive values of `series` as a dictionary."""
    return series[series > 0].to_dict()


@pytest.mark.parametrize("arm", ARMS)
def test_hourly_counts_match_events(study, arm):
    events = study.events(arm)
    hourly_counts = read_arm_table(study, "hours", arm)
    hourly_counts = hourly_counts.set_index(
        hourly_counts["date"] + pd.to_timedelta(hourly_counts["hour"], "h")
    )
    assert len(hourly_counts) == 9 * 24
    for metric, rows in (
        ("visits", events.drop_duplicates("visit")),
        ("purchases", select_purchases(events)),
    ):
        expected = rows["time"].dt.floor("h").value_counts().to_dict()
        assert select_positive_values(hourly_counts[metric]) == expected


@pytest.mark.parametrize("arm", ARMS)
def test_lorenz_curves_match_purchase_events(study, arm):
    purchases = select_purchases(study.events(arm))
    curves = read_arm_table(study, "lorenz", arm).groupby("start")
    assert [start.day for start, _ in curves] == [1, 4, 7]
    for start, curve in curves:
        period_purchases = purchases[purchases["time"].between(start, start + pd.Timedelta(days=3))]
        nonzero_counts = period_purchases["item"].value_counts()
        # The catalogue has 120 items. Items without purchases have a count of 0.
        counts = np.r_[np.zeros(120 - len(nonzero_counts)), np.sort(nonzero_counts)]
        purchase_fractions = curve.set_index("share_of_items")["share_of_purchases"]
        for item_fraction in (0, 0.5, 0.9, 1):
            expected_fraction = counts[: round(120 * item_fraction)].sum() / counts.sum()
            assert purchase_fractions[item_fraction] == pytest.approx(expected_fraction)
        expected_gini = np.abs(counts[:, None] - counts).mean() / (2 * counts.mean())
        assert curve["gini"].iloc[0] == pytest.approx(expected_gini)


def test_lorenz_periods_are_equally_long_and_disjoint_and_include_first_and_last_day():
    for day_count in [*range(1, 100), 1826]:
        periods = compute_lorenz_periods(day_count)
        covered_days = [day for period in periods for day in period]
        assert len({len(period) for period in periods}) == 1
        # At most three periods of four weeks are recorded, which is 84 days.
        assert len(covered_days) == len(set(covered_days)) <= 84
        assert (covered_days[0], covered_days[-1]) == (0, day_count - 1)


def test_excitation_table_matches_known_branching_ratios(world):
    # The shape is (decays, source categories, target categories). The only excitation is from category 0 to category 2,
    # with a total branching ratio of 0.1 + 0.2.
    branching = np.zeros((2, 3, 3))
    branching[:, 0, 2] = 0.1, 0.2
    timing = TimingModel.from_week_factors(np.ones(168), np.array([1.0, 100.0]), branching)
    world = replace(world, timing=timing)
    with closing(make_market(world, make_identical_profiles(world, 5))) as market:
        table = compute_excitation_table(world, market.shopper_table).set_index(["source", "target"])
    source_category, _, target_category = world.log_summary.categories
    assert select_positive_values(table["visits"]) == {(source_category, target_category): pytest.approx(0.3)}


def test_word_of_mouth_table_matches_propagated_referrals_and_subsequent_purchases(world, monkeypatch):
    referral_rows = []
    daily_purchases = []

    def record_and_propagate_referrals(network, shopper_table, referral_probability, day):
        """Append the expected referrals to `referral_rows`, then call `propagate_referrals`.

        To identify the source of each referral, the function first propagates the referrals of one shopper at a time,
        in a copy of `shopper_table`.
        """
        day_index = len(daily_purchases)
        for source_row in np.flatnonzero(shopper_table.state.scalars["shared_item_slot"] >= 0):
            table_copy = shopper_table.copy(0)
            table_copy.state.referred_items[:] = -1
            table_copy.state.scalars["shared_item_slot"][np.arange(12) != source_row] = -1
            propagate_referrals(network, table_copy, referral_probability, day)
            referred_items = table_copy.state.referred_items.max(axis=1)
            referral_rows.extend(
                (day_index, source_row, target_row, referred_items[target_row])
                for target_row in np.flatnonzero(referred_items >= 0)
            )
        propagate_referrals(network, shopper_table, referral_probability, day)

    monkeypatch.setattr(
        "footfall.simulation.market.model.propagate_referrals", record_and_propagate_referrals
    )
    network = SocialNetwork.from_edges(np.array(nx.circulant_graph(12, [1, 2]).edges), 12)
    profiles = make_identical_profiles(world, 12)
    with closing(make_market(world, profiles, network=network, word_of_mouth=0.4)) as market:
        recorder = WordOfMouthRecorder(market, network)
        for day in range(40):
            market.step()
            recorder.on_day_end(day, market.yesterday)
            daily_purchases.append(select_purchases(market.yesterday.events).assign(day=day))

    table = recorder.get_tables()[WORD_OF_MOUTH_FILE].set_index(EDGE_COLUMNS)
    referrals = pd.DataFrame(referral_rows, columns=["day", "source", "user", "item"])
    assert select_positive_values(table["heard"]) == referrals.groupby(["source", "user"]).size().to_dict()
    # Match each purchase with the latest earlier referral of its item. Each referral counts at most once.
    matched_purchases = pd.merge_asof(
        pd.concat(daily_purchases)[["day", "user", "item"]].astype(int),
        referrals.astype(int).reset_index(names="referral_id"),
        on="day",
        by=["user", "item"],
        tolerance=REFERRAL_WINDOW_DAYS,
        allow_exact_matches=False,
    )
    expected_counts = matched_purchases.dropna().drop_duplicates("referral_id").groupby("user").size()
    assert expected_counts.sum() > 20
    assert table["bought"].groupby("listener").sum().to_dict() == expected_counts.to_dict()


def test_all_arms_record_same_bounded_connected_subgraph(study):
    baseline_edges, treatment_edges = (read_arm_table(study, "hearsay", arm) for arm in ARMS)
    graph = nx.from_pandas_edgelist(baseline_edges, *EDGE_COLUMNS)
    assert len(graph) == MAX_SUBGRAPH_NODES
    assert nx.is_connected(graph)
    assert baseline_edges["heard"].sum() > 0
    assert (
        baseline_edges[EDGE_COLUMNS].to_numpy().tolist() == treatment_edges[EDGE_COLUMNS].to_numpy().tolist()
    )


def test_subgraph_is_largest_component_of_present_shoppers():
    network = SocialNetwork.from_edges(np.array([[0, 1], [2, 3], [3, 4], [4, 5]]), 7)
    assert select_connected_subgraph(network, np.arange(7) != 5) == [2, 3, 4]
    assert select_connected_subgraph(network, np.zeros(7, bool)) == []


def test_heat_map_selects_shock_and_metric_with_largest_deviation():
    daily_totals = pd.DataFrame({"visits": 10, "purchases": 50}, pd.date_range("2020-01-01", periods=1826))
    shocks = [
        {"start": "2020-02-10", "days": 1, "label": "sale"},
        {"start": "2022-01-01", "days": 365, "label": "recession"},
    ]
    # A window is (metric, displayed days, days per column, shock days, shock label). Days are indices from 0.
    assert heat_map.select_window(daily_totals, [])[:3] == ("visits", range(28), 1)
    daily_totals.loc["2022", "purchases"] = 25
    expected = ("purchases", range(640, 1187), 7, range(731, 1096), "recession")
    assert heat_map.select_window(daily_totals, shocks) == expected
    daily_totals.loc["2020-02-10", "visits"] = 30
    assert heat_map.select_window(daily_totals, shocks) == ("visits", range(26, 55), 1, range(40, 41), "sale")


def test_plots_show_recorded_values(study):
    cells = study.plot_hours(MARKUP_ARM, "purchases").axes[0].images[0].get_array()
    assert cells.T.ravel().tolist() == read_arm_table(study, "hours", MARKUP_ARM)["purchases"].tolist()

    referral_count, purchase_count = read_arm_table(study, "hearsay", MARKUP_ARM)[["heard", "bought"]].sum()
    labels = [text.get_text() for text in study.plot_word_of_mouth().axes[0].texts]
    assert labels[2:4] == [MARKUP_ARM, f"{referral_count} referred, {purchase_count} bought"]

    baseline_curves, treatment_curves = (
        read_arm_table(study, "lorenz", arm)["share_of_purchases"].to_numpy().reshape(3, -1) for arm in ARMS
    )
    plotted_differences = study.plot_lorenz().axes[0].child_axes[-1].lines[1].get_ydata()
    np.testing.assert_allclose(plotted_differences, 100 * (treatment_curves - baseline_curves)[-1], atol=1e-9)

    with pytest.raises(footfall.InputError, match="no arm 'nne'"):
        study.plot_hours("nne")


def test_report_embeds_dynamics_charts_and_saves_chart_files(study):
    section_html = study.report.read_text("utf-8").partition('id="dynamics"')[2].partition("<h2")[0]
    assert section_html.count("<svg") == 3
    assert '<b>"' not in section_html
    assert f">{MARKUP_ARM}</text>" in html.unescape(section_html)
    assert len(list(study.folder.glob("charts/*word-of-mouth.p??"))) == 2


def test_excitation_graph_has_strongest_edges_directed_from_source_to_target():
    categories = ["$a$ <i>", "Ж 店", *"cdefghijkl"]
    edges = pd.DataFrame(product(categories, categories), columns=["source", "target"]).assign(visits=0.0)
    edges["share"] = np.linspace(0.1, 0.05, 12).repeat(12)
    # Edge 0 is a self-loop, which is displayed as a text label. Edge 11 is omitted because its target category has too
    # few visits to be drawn.
    edges.loc[[0, 1, 11], "visits"] = 0.1, 0.2, 0.9
    assert list(graphs.build_excitation_graph(edges).edges(data="weight")) == [(*categories[:2], 0.2)]
    svg = html.unescape(render_svg(graphs.draw_excitation(edges), "excitation"))
    assert all(f">{label}</text>" in svg for label in (*categories[:2], "self-excitation: 10.0"))


def test_plot_with_missing_or_corrupt_file_raises_input_error(study, tmp_path):
    shutil.copy(study.folder / "summary.json", tmp_path)
    with pytest.raises(footfall.InputError, match="network"):
        footfall.Study(tmp_path).plot_word_of_mouth()
    (tmp_path / "lorenz.parquet").write_text("truncated")
    with pytest.raises(footfall.InputError, match=r"lorenz\.parquet cannot be read"):
        footfall.Study(tmp_path).plot_lorenz()
