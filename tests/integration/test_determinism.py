"""Tests that simulated events do not depend on how a study is executed, and that no data leaks to recommenders.

A recommender must receive only the data that a real shop would have at the time of the request.
"""

import mesa
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.agents.serving.event_window import EventWindow
from footfall.agents.visit.executor import MIN_ROWS_PER_THREAD
from support.factories import (
    PLUGINS_PATH,
    FixedSlateRecommender,
    collect_events,
    make_identical_profiles,
    make_market,
    select_purchases,
)

ARMS = ["none", "random", "popular", "buy-again", {"kind": "als", "retrain": "2d"}]
SHOCKS = [
    {"start": "2021-03-03", "days": 2, "traffic": 3},
    {"start": "2021-03-04", "days": 3, "traffic": 0.5, "demand": 2.5, "categories": ["DRINK"]},
]


def assert_studies_equal(expected, actual):
    """Assert that `actual` contains all events and metrics of `expected`.

    `actual` may have additional arms and metrics.
    """
    for arm in expected.summary["recommenders"]:
        for replicate in range(expected.summary["replicates"]):
            events = expected.events(arm, replicate)
            assert len(events) > 500
            assert_frame_equal(events, actual.events(arm, replicate), check_exact=True)
    assert_frame_equal(expected.metrics.merge(actual.metrics, how="left"), expected.metrics)
    assert len(expected.metrics.merge(actual.metrics)) == len(expected.metrics)


def test_batch_and_process_stepping_give_identical_events(run_study):
    overrides = {"recommenders": ARMS, "shocks": SHOCKS}
    assert_studies_equal(run_study(**overrides), run_study(**overrides, stepping="process"))


def test_one_and_two_threads_give_identical_events(run_study):
    overrides = {"recommenders": ARMS, "shocks": SHOCKS, "population": {"size": 4000}, "days": 5}
    single_threaded = run_study(**overrides)
    assert single_threaded.metrics.query("metric == 'shoppers'")["value"].min() > 2 * MIN_ROWS_PER_THREAD
    assert_studies_equal(single_threaded, run_study(**overrides, threads=2))


def test_one_and_two_jobs_give_identical_events(run_study):
    overrides = {"recommenders": ARMS, "shocks": SHOCKS, "replicates": 2}
    assert_studies_equal(run_study(**overrides), run_study(**overrides, jobs=2))


@pytest.mark.parametrize("arm", ARMS[2:])
def test_events_are_independent_of_other_arms_and_measures(run_study, arm):
    long_history_arm = {"name": "other", "kind": "buy-again", "retrain": "5h", "params": {"past": 999}}
    multi_arm_study = run_study(
        recommenders=[long_history_arm, arm, "random"],
        measures=[f"{PLUGINS_PATH}:UnitCountMeasure", f"{PLUGINS_PATH}:MutatingMeasure"],
    )
    assert_studies_equal(run_study(recommenders=[arm]), multi_arm_study)


def test_identical_arms_differ_by_exactly_zero(run_study):
    kinds = ["random", "als", "buy-again"]
    study = run_study(
        recommenders=[{"name": f"{kind}-{i}", "kind": kind} for kind in kinds for i in (1, 2)], replicates=2
    )
    for kind in kinds:
        assert_frame_equal(study.events(f"{kind}-1", 1), study.events(f"{kind}-2", 1), check_exact=True)
    differences = study.comparisons.set_index("recommender")[["difference", "low", "high"]]
    # Metrics with a four-week window are NaN, because the run lasts only ten days.
    assert (differences.loc["random-2"].dropna() == 0).all(axis=None)
    assert (differences.loc["als-1"].dropna() != 0).any(axis=None)


def test_zero_attention_gives_identical_purchases_in_all_arms(run_study):
    study = run_study(recommenders=ARMS, shocks=SHOCKS, response={"attention": 0})
    for arm in study.summary["recommenders"][1:]:
        assert (study.events(arm)["action"] == "impression").sum() > 1000
        assert_frame_equal(
            select_purchases(study.events(arm)), select_purchases(study.events("none")), check_exact=True
        )
    study_with_response = run_study(recommenders=ARMS[:3], shocks=SHOCKS)
    assert not select_purchases(study_with_response.events("popular")).equals(
        select_purchases(study_with_response.events("none"))
    )


def test_seeds_and_replicates_have_distinct_visits_and_assumptions(run_study):
    studies = [run_study(recommenders=["none"], replicates=2, seed=seed) for seed in (1, 2)]
    visit_id_sets = [
        set(study.events("none", replicate)["visit"]) for study in studies for replicate in (0, 1)
    ]
    assert len(set.union(*visit_id_sets)) == sum(map(len, visit_id_sets))
    attention = next(entry for entry in studies[0].summary["assumed"] if entry["name"] == "attention")
    assert len(set(attention["values"])) == 2
    assert all(attention["low"] <= value <= attention["high"] for value in attention["values"])


@pytest.mark.parametrize("overrides", [{"replicates": 1}, {"replicates": 2, "assumptions": "fixed"}])
def test_fixed_assumptions_and_single_replicates_use_midpoints(run_study, overrides):
    for assumption in run_study(recommenders=["none"], days=1, **overrides).summary["assumed"]:
        assert assumption["values"] == pytest.approx(
            [(assumption["low"] + assumption["high"]) / 2] * overrides["replicates"]
        )


@pytest.mark.parametrize("stepping", ["batch", "process"])
def test_recommender_receives_no_future_data(run_study, stepping):
    study = run_study(
        recommenders=[f"{PLUGINS_PATH}:LeakDetectingRecommender"],
        stepping=stepping,
        shocks=SHOCKS,
        population={"size": 40},
    )
    # The recommender raises on any leak, so it suffices to check that it served slates.
    assert (study.events("LeakDetectingRecommender")["action"] == "impression").sum() > 100


def test_world_and_study_contain_no_real_user_ids(run_study, log, world_directory):
    assert set(run_study(recommenders=["none"]).events("none")["user"]).isdisjoint(log.users["user"])
    assert not any(b"customer-" in path.read_bytes() for path in world_directory.iterdir())


def test_custom_shopper_and_measure_run_in_worker_processes(run_study):
    overrides = {
        "recommenders": ["none", "popular"],
        "population": {"size": 200, "shopper": f"{PLUGINS_PATH}:VisitLimitShopper"},
        "measures": [f"{PLUGINS_PATH}:UnitCountMeasure"],
        "days": 30,
    }
    study = run_study(**overrides, jobs=2)
    assert_studies_equal(study, run_study(**overrides))
    for arm in ("none", "popular"):
        events = study.events(arm)
        visit_counts = events.groupby("user")["visit"].nunique()
        # `VisitLimitShopper` makes at most five visits. Its visits in the warm-up count towards this limit, but its
        # visits in the other arm do not.
        assert visit_counts.max() == 5
        assert 2 < visit_counts.mean() < 4
        daily_units = study.metrics.query("metric == 'units' and recommender == @arm")["value"]
        assert daily_units.sum() == events["quantity"].sum()


def test_shopper_subclass_without_hooks_matches_default_shopper(run_study, tmp_path):
    (tmp_path / "no_hooks.py").write_text("import footfall\nclass NoHookShopper(footfall.Shopper): pass")
    study = run_study(
        recommenders=["popular"], population={"size": 150, "shopper": f"{tmp_path}/no_hooks.py:NoHookShopper"}
    )
    assert_studies_equal(study, run_study(recommenders=["popular"]))


@pytest.mark.parametrize(
    ("class_name", "message"),
    [
        ("UndeclaredStateShopper", "'undeclared_value' would be lost"),
        ("NoneReturningShopper", "True or False"),
    ],
)
def test_undeclared_state_and_invalid_hook_result_are_rejected(run_study, class_name, message):
    with pytest.raises(footfall.InputError, match=message):
        run_study(population={"size": 20, "shopper": f"{PLUGINS_PATH}:{class_name}"})


def test_market_is_mesa_model_and_can_pause_at_any_time(scenario):
    stepped_market, paused_market = (
        footfall.open_market(scenario | {"shocks": SHOCKS}, "popular") for _ in range(2)
    )
    assert isinstance(stepped_market, mesa.Model)
    assert len(stepped_market.agents) == 150 + 1  # the shoppers and the recommender
    for _ in range(5):
        stepped_market.step()
    for hours in (0.25, 30, 17.75, 0, 72):
        paused_market.advance(hours)
    assert stepped_market.now == paused_market.now == pd.Timestamp("2021-03-06")
    assert_frame_equal(stepped_market.yesterday.events, paused_market.yesterday.events)
    assert len(stepped_market.yesterday.visits) > 10


def test_two_recommenders_serve_separate_users_in_one_market(world):
    market = make_market(world, make_identical_profiles(world, 90))
    market.add_recommender("a", FixedSlateRecommender([3]), 24, EventWindow(10, 0), users=np.arange(30))
    market.add_recommender("b", FixedSlateRecommender([5]), 24, EventWindow(10, 0), users=np.arange(30, 60))
    events = collect_events(market, 5)
    # Users 60 to 89 have no recommender, so their slates are empty (-1).
    assert (events.slates[:, 0] == np.array([3, 5, -1])[events.visits["user"] // 30]).all()
    assert set(events.slates[:, 0]) == {3, 5, -1}
