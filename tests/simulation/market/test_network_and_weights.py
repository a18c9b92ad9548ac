"""Tests of the social network, of appeal weights by segment and date, and of custom appeal components.

The appeal of a shown item is a weighted mean of the components `prior`, `learned`, `spontaneous` and `imperative`. The
scenario key `response_part` adds a custom component, whose weight has the key `own`.
"""

from contextlib import closing
from datetime import date

import networkx as nx
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.models.world.world import World
from footfall.simulation.config.loader import dump_scenario, load_scenario
from footfall.simulation.config.scenario import AppealWeightsConfig, SocialNetworkConfig
from footfall.simulation.market.social_network import sample_network
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.shocks.appeal_weights import EARLIEST_DATE, AppealWeightSchedule
from support.factories import PLUGINS_PATH, collect_events

SEGMENTED_POPULATION = {"size": 150, "segments": "age"}
CONSTANT_RESPONSE_PART = f"{PLUGINS_PATH}:ConstantResponsePart"
ZERO_APPEAL_WEIGHTS = {"prior": 0, "learned": 0, "spontaneous": 0, "imperative": 0}
# With this response, the learned component gives every shown item an appeal of 1.
UNIT_APPEAL_RESPONSE = ZERO_APPEAL_WEIGHTS | {"learned": 1, "pickiness": 0, "boredom": 0}
# Scenario overrides that enable the network, the weights and a custom component together.
COMBINED_OVERRIDES = {
    "network": "likeness",
    "population": SEGMENTED_POPULATION,
    "weights": [{"segments": ["young"], "prior": 0.5}, {"from": "2021-03-03", "spontaneous": 0.9}],
    "response_part": f"{PLUGINS_PATH}:LowPriceResponsePart",
    "response": {"take": 0.8, "word_of_mouth": 0.5},
    "shocks": [{"start": "2021-03-02", "days": 2, "traffic": 2}],
    "days": 4,
}


@pytest.fixture
def open_market(scenario):
    """Return a function that opens the market of `scenario` for one arm. `overrides` replace top-level keys."""

    def open_arm_market(arm="random", replicate=0, **overrides):
        return footfall.open_market(
            scenario | {"recommenders": [arm]} | overrides, None, replicate, threads=1
        )

    return open_arm_market


def compute_mean_appeal(visits):
    """Return the mean appeal of the slate items that shoppers saw during `visits`."""
    return visits["utility"].sum() / visits["seen"].sum(dtype=int)


def test_events_are_identical_across_duplicate_arms_and_stepping_modes(run_study, open_market):
    duplicate_arms = [{"name": name, "kind": "popular"} for name in "ab"]
    study = run_study(recommenders=duplicate_arms, **COMBINED_OVERRIDES)
    assert_frame_equal(study.events("a", 0), study.events("b", 0), check_exact=True)
    assert (study.comparisons.query("recommender == 'b'")["difference"].dropna() == 0).all()
    batch_events, process_events = (
        collect_events(open_market(stepping=stepping, **COMBINED_OVERRIDES), 4).to_frame()
        for stepping in ("batch", "process")
    )
    assert_frame_equal(batch_events, process_events, check_exact=True)


def test_dumped_scenario_has_same_fingerprint(scenario, tmp_path):
    plan, _ = make_plan(load_scenario(scenario | COMBINED_OVERRIDES | {"recommenders": ["none"]}))
    (tmp_path / "dumped.yaml").write_text(dump_scenario(plan.scenario))
    reloaded_plan, _ = make_plan(load_scenario(tmp_path / "dumped.yaml"))
    assert reloaded_plan.fingerprint == plan.fingerprint


def test_word_of_mouth_increases_purchase_overlap_between_neighbours(open_market):
    edges = open_market(network="small-world").network.graph().edges

    def simulate_events(referral_probability, **overrides):
        market = open_market("none", response={"word_of_mouth": referral_probability}, **overrides)
        return collect_events(market, 20).to_frame()

    def compute_neighbour_overlap(events):
        items_by_user = events.groupby("user")["item"].agg(set)
        common_item_counts = [
            len(items_by_user[user] & items_by_user[neighbour])
            for user, neighbour in edges
            if user in items_by_user and neighbour in items_by_user
        ]
        return np.mean(common_item_counts)

    with_referrals = simulate_events(1, network="small-world")
    without_referrals = simulate_events(0, network="small-world")
    without_network = simulate_events(1)
    assert compute_neighbour_overlap(with_referrals) > 1.2 * compute_neighbour_overlap(without_referrals)
    assert len(with_referrals) == len(without_referrals)
    assert_frame_equal(without_referrals, without_network, check_exact=True)


def test_each_network_kind_has_expected_topology():
    tastes = np.random.default_rng(0).dirichlet(np.full(8, 0.3), 1500)

    def sample_graph(kind, seed=1, node_count=1500):
        config = SocialNetworkConfig(kind=kind)
        return sample_network(config, None, tastes[:node_count], node_count, None, seed).graph()

    kinds = ("small-world", "scale-free", "likeness")
    small_world, scale_free, likeness = map(sample_graph, kinds)
    # With the default mean degree of 6, a graph of 1,500 nodes has 4,500 edges.
    assert small_world.size() == 4500
    assert nx.average_clustering(small_world) > 0.35
    assert scale_free.size() == pytest.approx(4500, abs=10)
    assert max(dict(scale_free.degree).values()) > 60

    unit_tastes = tastes / np.linalg.norm(tastes, axis=1, keepdims=True)
    nearest_rows = np.argsort(-unit_tastes @ unit_tastes.T, axis=1)[:, 1:7]
    assert (
        np.mean([likeness.has_edge(row, neighbour) for row in likeness for neighbour in nearest_rows[row]])
        > 0.95
    )
    assert min(dict(likeness.degree).values()) >= 6

    assert small_world.edges == sample_graph("small-world").edges != sample_graph("small-world", seed=2).edges
    for kind in kinds:
        assert [sample_graph(kind, node_count=node_count).size() for node_count in (1, 2)] == [0, 1]
        assert nx.is_connected(sample_graph(kind, node_count=5))


def test_edge_list_is_validated_fingerprinted_and_assigned_per_replicate(open_market, scenario, tmp_path):
    edge_list_path = tmp_path / "friends.csv"
    overrides = {"network": {"edges": str(edge_list_path)}, "recommenders": ["none"]}
    fingerprints = set()
    for text in ("a,b\n1,2\n", "a,b\n1,2\n1,3\n3,1\n1,x\n2,2\n"):
        edge_list_path.write_text(text)
        fingerprints.add(make_plan(load_scenario(scenario | overrides))[0].fingerprint)
    assert len(fingerprints) == 2

    graphs = [open_market(replicate=replicate, **overrides).network.graph() for replicate in (0, 1)]
    assert sorted(dict(graphs[0].degree).values())[-5:] == [0, 1, 1, 1, 3]
    assert graphs[0].edges != graphs[1].edges

    for text, message in {
        "1,2\n3,4\n": "line 1.*column names. An edge list",
        "a,b\n1,2\n3,\n": "line 3.*two ids",
        "a\n1\n": "one column",
        "a,b\n" + "".join(f"0,{node}\n" for node in range(200)): "200 nodes.*150 shoppers",
    }.items():
        edge_list_path.write_text(text)
        with pytest.raises(footfall.InputError, match=message):
            open_market(**overrides)


def test_edge_list_connects_observed_customers_by_id(open_market, log, tmp_path):
    World.fit(log, keep_customers=True).save(tmp_path / "world")
    edge_list_path = tmp_path / "friends.csv"
    overrides = {
        "world": str(tmp_path / "world"),
        "start": None,
        "population": {"source": "observed"},
        "network": {"edges": str(edge_list_path)},
    }
    edge_list_path.write_text("a,b\ncustomer-007,customer-042\ncustomer-007,unknown\n")
    with closing(open_market(**overrides)) as market:
        (edge,) = market.network.graph().edges
        assert set(market.shop.users["user"][list(edge)]) == {"customer-007", "customer-042"}
    edge_list_path.write_text("a,b\nann,bob\n")
    with pytest.raises(footfall.InputError, match="no customer 'ann'"):
        open_market(**overrides)


def test_weight_entries_take_precedence_by_date_then_list_order():
    entries = [
        {"from": "2021-06-01", "prior": 0.6},
        {"prior": 0.1, "spontaneous": 0.2},
        {"segments": "b", "prior": 0.4},
    ]
    default_weights = ZERO_APPEAL_WEIGHTS | {"learned": 0.2, "own": 0}
    schedule = AppealWeightSchedule(
        [AppealWeightsConfig.model_validate(entry) for entry in entries], ["a", "b"], default_weights
    )
    assert schedule.change_dates == [date(2021, 6, 1)]
    assert schedule.compute_weights(EARLIEST_DATE)[:, :3] == pytest.approx(
        np.array([[0.2, 0.4, 0.4], [0.5, 0.25, 0.25]])
    )
    assert schedule.compute_weights(schedule.change_dates[0])[:, :3] == pytest.approx(
        np.array([[0.6, 0.2, 0.2]] * 2)
    )


def test_weights_apply_by_segment_and_date_and_persist_after_shock(open_market):
    overrides = {
        "population": SEGMENTED_POPULATION,
        "response": UNIT_APPEAL_RESPONSE,
        "shocks": [{"start": "2021-03-02", "days": 2, "traffic": 0}],
    }
    young_weights = {"segments": ["young"], "learned": 0.25, "imperative": 0.75}
    market = open_market(weights=[young_weights, {"from": "2021-03-03", "imperative": 1}], **overrides)
    # The three intervals are before, during and after the shock. `expected` is the mean appeal in the segments old and
    # young. It is None during the shock, which suppresses all visits.
    for day_count, expected in ((1, [1, 0.25]), (2, None), (2, [0.5, 0.2])):
        visits = collect_events(market, day_count).visits
        segment_by_visit = market.segment_of_user[visits["user"]]
        actual = (
            [compute_mean_appeal(visits[segment_by_visit == segment]) for segment in (0, 1)]
            if len(visits)
            else None
        )
        assert actual == pytest.approx(expected)

    redundant_entry = {"from": "2021-03-02", "learned": 1}
    assert_frame_equal(
        collect_events(open_market(weights=[redundant_entry], **overrides), 5).to_frame(),
        collect_events(open_market(weights=[], **overrides), 5).to_frame(),
    )


def test_custom_component_contributes_in_proportion_to_its_weight(open_market):
    def simulate_events(score, **response_overrides):
        """Simulate 3 days with a custom component that returns `score`, or without one if `score` is None."""
        response_part = (
            None if score is None else {"kind": CONSTANT_RESPONSE_PART, "params": {"value": score}}
        )
        market = open_market(response_part=response_part, response=UNIT_APPEAL_RESPONSE | response_overrides)
        return collect_events(market, 3)

    high_score_visits = simulate_events(1).visits
    low_score_visits = simulate_events(0.2).visits
    assert compute_mean_appeal(high_score_visits) == pytest.approx(1)
    assert compute_mean_appeal(low_score_visits) == pytest.approx(0.6)
    assert high_score_visits["taken"].sum() > low_score_visits["taken"].sum()
    # The scenario key `own` is the weight of the custom component.
    assert compute_mean_appeal(simulate_events(0, own=0.25).visits) == pytest.approx(0.8)
    assert_frame_equal(
        simulate_events(0.2, own=0).to_frame(), simulate_events(None).to_frame(), check_exact=True
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"value": 2}, "between 0 and 1.*got 2"),
        ({"return_value": [1]}, "shape"),
        ({"return_value": "high"}, "numbers"),
    ],
)
def test_invalid_custom_scores_are_rejected(open_market, params, message):
    with pytest.raises(footfall.InputError, match=f"part ConstantResponsePart on 2021-03-01.*{message}"):
        open_market(response_part={"kind": CONSTANT_RESPONSE_PART, "params": params}).step()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("weights: [{segments: [yong], prior: 1}]", "Did you mean 'young'"),
        ("weights: [{from: 2031-01-01, prior: 1}]", "after the run"),
        ("weights: [{form: 2031-01-01, prior: 1}]", "Did you mean 'from'"),
        ("weights: [{segments: old}]", "sets no weight"),
        ("weights: [{segments: old, prior: 0, learned: 0, spontaneous: 0, imperative: 0}]", "0 for 'old'"),
        ("weights: [{own: 0.5}]", "the scenario has none"),
        ("response: {own: [0, 0.5]}", "the scenario has none"),
        (f"response_part: '{PLUGINS_PATH}:UnitCountMeasure'", "footfall.ResponsePart"),
        ("network: smallworld", "Did you mean 'small-world'"),
        ("network: {neighbours: 4}", "requires kind or edges"),
        ("network: {kind: scale-free, neighbours: 5}", "even"),
        ("network: {kind: likeness, rewiring: 0.5}", "applies only to a small-world network"),
        ("network: {kind: likeness, edges: a.csv}", "cannot be combined with edges"),
        ("network: {edges: a.csv}", "no file"),
        ("network: {kind: likeness, neighbours: 100}", "limit is 5,000,000"),
    ],
)
def test_invalid_network_or_weights_are_rejected_with_line_number(world_directory, tmp_path, text, message):
    scenario_path = tmp_path / "s.yaml"
    population_line = "population: {segments: age, size: 50001}"
    scenario_path.write_text(f"world: '{world_directory}'\n{text}\n{population_line}\nrecommenders: [none]")
    with pytest.raises(footfall.InputError, match=f"line 2.*{message}"):
        footfall.open_market(scenario_path)
