"""Tests of experiment arms, which combine two other arms of a study.

A switch arm changes from one recommender to another on a given date. A split arm is an A/B test: it assigns each
shopper to a control or a treatment recommender.
"""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.analysis.statistics.ab_effects import compute_split_effects
from footfall.analysis.text.tables import format_split_lines
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.planning.planner import make_plan

DAILY_ARM = {"name": "daily", "kind": "popular", "retrain": "1d", "params": {"half_life": 1}}
CHURNING_POPULATION = {"size": 150, "churn_per_month": 0.7}
RECORDING_PLUGIN_SOURCE = """
import numpy as np
import footfall

class RecordingRecommender(footfall.Recommender):
    retrain = "1d"
    window = 6

    def __init__(self):
        self.training_frames = []
        self.served_users = set()

    def fit(self, events, now):
        self.training_frames.append(events)

    def recommend(self, request):
        self.served_users |= set(request.users.tolist())
        return np.zeros((len(request), 1), int)
"""


def make_switch_arm(name, before, after, date="2021-03-05"):
    return {"name": name, "switch": {"before": before, "after": after, "date": date}}


def make_split_arm(name, control, treatment, **split_options):
    return {"name": name, "split": {"control": control, "treatment": treatment, **split_options}}


def test_switch_matches_first_arm_until_its_date_and_then_inherits_history(run_study):
    switch_arms = [
        make_switch_arm("late", "daily", "none"),
        make_switch_arm("immediate", "none", "daily", "2021-03-01"),
        make_switch_arm("same", "popular", "popular"),
    ]
    study = run_study(recommenders=["none", DAILY_ARM, "popular", *switch_arms])
    daily_events = study.events("daily")
    switched_events = study.events("late")
    assert_frame_equal(
        daily_events[daily_events["time"] < "2021-03-05"],
        switched_events[switched_events["time"] < "2021-03-05"],
    )
    assert switched_events.query("action == 'impression'")["time"].max().day == 4
    # The training window of "popular" covers the entire history, so the switch loses no training data.
    assert_frame_equal(study.events("same"), study.events("popular"))
    assert_frame_equal(study.events("immediate"), daily_events)


@pytest.mark.parametrize("kind", ["als", "ucb", "oracle", "timed-offers"])
def test_aa_split_with_shared_data_matches_component_arm(run_study, kind):
    arms = [{"name": kind, "retrain": "2d"}, make_split_arm("aa", kind, kind)]
    study = run_study(recommenders=arms, population=CHURNING_POPULATION, days=5, warmup={"days": 28})
    assert_frame_equal(study.events("aa"), study.events(kind))
    assert not study.split_effects.query("quantity in ('launch', 'bias')")["difference"].any()


def test_experiment_events_are_independent_of_stepping(run_study):
    arms = [
        "random",
        DAILY_ARM,
        make_switch_arm("late", "random", "daily"),
        make_split_arm("ab", "random", "daily", data="separate"),
    ]
    batch_study, process_study = (
        run_study(recommenders=arms, population=CHURNING_POPULATION, days=6, stepping=stepping)
        for stepping in ("batch", "process")
    )
    for arm in ("late", "ab"):
        assert_frame_equal(batch_study.events(arm), process_study.events(arm))


@pytest.mark.parametrize("data_mode", ["shared", "separate"])
def test_group_assignment_is_stable_and_separate_data_is_isolated(scenario, tmp_path, data_mode):
    (tmp_path / "recording.py").write_text(RECORDING_PLUGIN_SOURCE)
    arms = [
        f"{tmp_path}/recording.py:RecordingRecommender",
        make_split_arm("ab", "RecordingRecommender", "RecordingRecommender", share=0.25, data=data_mode),
    ]
    scenario |= {"recommenders": arms, "population": CHURNING_POPULATION | {"size": 600}}
    with closing(footfall.open_market(scenario, "ab")) as market:
        market.advance(240)
        control, treatment = (agent.recommender for agent in market.recommenders)
    assert not control.served_users & treatment.served_users

    initial_users = set(range(600))
    new_users = set(range(600, 2000))
    for users in (initial_users, new_users):
        treated_count = len(treatment.served_users & users)
        served_count = treated_count + len(control.served_users & users)
        # The tolerance is three standard errors of a binomial proportion.
        assert abs(treated_count / served_count - 0.25) < 3 * np.sqrt(0.25 * 0.75 / served_count)

    assert_frame_equal(control.training_frames[0], treatment.training_frames[0])
    treatment_training_users = set(treatment.training_frames[-1]["user"])
    assert treatment_training_users & treatment.served_users
    assert bool(treatment_training_users & control.served_users) == (data_mode == "shared")


@pytest.mark.report
def test_split_bias_is_zero_without_interference_between_groups(run_study):
    arms = [
        "none",
        "random",
        DAILY_ARM,
        make_split_arm("independent", "none", "random"),
        make_split_arm("<b>coupled", "random", "daily"),  # The report must escape the HTML tag <b>.
    ]
    study = run_study(recommenders=arms, replicates=2, population=CHURNING_POPULATION, output={})
    effects = study.split_effects.query("metric == 'revenue'").set_index(["split", "quantity"])
    assert (effects.loc[("independent", "bias"), ["low", "high"]] == 0).all()
    assert effects.loc[("<b>coupled", "bias"), "difference"] != 0

    group_metrics = pd.read_parquet(study.folder / "groups.parquet").query("split == 'independent'")
    enrolled_counts = (
        group_metrics.query("metric == 'enrolled'")
        .groupby(["replicate", "recommender", "date"])["value"]
        .sum()
    )
    assert (enrolled_counts.groupby(["replicate", "date"]).nunique() == 1).all()
    # New customers are enrolled too, so the count exceeds the initial 150 shoppers.
    assert enrolled_counts.max() > 170
    revenue = study.metrics.query("metric == 'revenue'").groupby(["recommender", "replicate"])["value"].mean()
    launch_effects = (revenue["random"] - revenue["none"]) / enrolled_counts.groupby("replicate").max()
    assert effects.loc[("independent", "launch"), "difference"] == pytest.approx(launch_effects.mean())

    assert "&lt;b&gt;coupled</h3>" in study.report.read_text("utf-8")
    assert "the bias is 0% (0 to 0)" in next(format_split_lines(study.summary))
    reloaded_plan, _ = make_plan(load_scenario(study.folder / "scenario.yaml"))
    assert reloaded_plan.fingerprint == study.summary["fingerprint"]


def test_split_effects_recover_known_launch_bias_and_imbalance():
    # Under arm "a", a shopper spends 10 in the control group and 12 in the treatment group, so the imbalance is 2.
    # Serving arm "b" to all shoppers (a launch) adds 1 per shopper. In the split "ab", interference between the groups
    # adds a bias to the treatment group: 0.25 in replicate 0, and 0.75 in replicate 1.
    rows = [
        (arm, replicate, pd.Timestamp(2021, 3, 1), "ab", group, metric, value)
        for replicate, bias in enumerate([0.25, 0.75])
        for arm, group_spends in {"a": (10, 12), "b": (11, 13), "ab": (10, 13 + bias)}.items()
        for group, shopper_count, spend in zip(["control", "treatment"], [30, 10], group_spends, strict=True)
        for metric, value in {"revenue": shopper_count * spend, "enrolled": shopper_count}.items()
    ]
    group_metrics = pd.DataFrame(
        rows, columns=["recommender", "replicate", "date", "split", "group", "metric", "value"]
    )
    splits = [{"name": "ab", "control": "a", "treatment": "b"}]
    actual = compute_split_effects(group_metrics, splits).set_index("quantity")
    assert actual["difference"].to_dict() == {"estimate": 3.5, "launch": 1, "bias": 0.5, "imbalance": 2}
    # The factor 12.7062 is the 97.5% quantile of Student's t distribution with 1 degree of freedom.
    assert actual.loc["bias", "high"] == pytest.approx(0.5 + 12.7062 * 0.25)
    # The mean spend under arm "a" is (30 * 10 + 10 * 12) / 40 = 10.5.
    assert actual.loc["launch", "relative"] == pytest.approx(1 / 10.5)


@pytest.mark.parametrize(
    ("arm", "overrides", "message"),
    [
        (make_split_arm("x", "none", "als"), {}, "split.treatment.*no non-experiment arm is named 'als'"),
        (make_split_arm("x", "none", "x"), {}, "no non-experiment arm is named 'x'"),
        (make_split_arm("x", "none", "none", share=1), {}, "from 0.001 to 0.999"),
        (
            make_split_arm("x", "none", "none") | {"retrain": "1d"},
            {},
            "retrain.*settings of its component arms",
        ),
        (make_split_arm("x", "none", "none") | {"kind": "als"}, {}, "as a separate arm"),
        (make_split_arm("x", "none", "none"), {"baseline": "x"}, "cannot be a split"),
        ("split", {}, "requires the key 'split'"),
        ({"switch": {"before": "none", "after": "none"}}, {}, "requires the key 'date'"),
        (make_switch_arm("x", "none", "none", "2021-03-11"), {}, "from 2021-03-01 to 2021-03-10"),
    ],
)
def test_invalid_experiment_arm_is_rejected(scenario, arm, overrides, message):
    with pytest.raises(footfall.InputError, match=message):
        make_plan(load_scenario(scenario | {"recommenders": ["none", arm]} | overrides))
