"""Tests of the study designs that run substudies: sweeps, parameter searches and sensitivity analyses."""

import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import footfall
from footfall.analysis.report.writer import write_report
from footfall.analysis.statistics.sweep import SweepPointResult, compare_sweep_points
from footfall.analysis.text.verdict_text import format_search_result, format_sensitivity_result
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.planning.planner import make_plan
from footfall.studies.design_planning import plan_one_at_a_time_run
from footfall.studies.substudy import Substudy
from support.factories import ZERO_RESPONSE

# The source code of a plugin whose recommender shows the first `item_count` items. With a negative `item_count`, it
# returns negative item indices. These are invalid, so an arm that uses the recommender fails.
PLUGIN_SOURCE = """
import numpy as np

import footfall


class FirstItemsRecommender(footfall.Recommender):
    retrain = "2d"

    def __init__(self, item_count=10):
        self.items = np.where(np.arange(10) < abs(item_count), np.arange(10) * np.sign(item_count), -1)

    def recommend(self, request):
        return np.tile(self.items, (len(request), 1))
"""


@pytest.fixture
def scenario(scenario):
    """Return a shorter version of the shared scenario, with two arms and three replicates."""
    return scenario | {
        "recommenders": ["none", "popular"],
        "output": {},
        "days": 3,
        "warmup": {"days": 2},
        "replicates": 3,
    }


@pytest.fixture
def plugin_kind(tmp_path):
    """Write `PLUGIN_SOURCE` to plugin.py in `tmp_path`, and return its recommender as "<absolute path>:<class>"."""
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    return f"{tmp_path}/plugin.py:FirstItemsRecommender"


def compute_revenue_by_replicate(study, arm):
    rows = study.metrics.query("metric == 'revenue' and recommender == @arm")
    return rows.groupby("replicate")["value"].mean()


def test_sweep_points_equal_standalone_studies_and_are_paired_and_reused(
    scenario, tmp_path, completed_replicates
):
    study = footfall.run(scenario | {"sweep": {"response.take": [0.8, 0.1]}}, tmp_path / "sweep", jobs=1)
    # Each of the 2 sweep points has 2 arms and 3 replicates. The main study adds no runs, because its scenario equals
    # that of point 0.
    assert len(completed_replicates) == 12
    standalone_study = footfall.run(scenario, tmp_path / "standalone", set=["response.take=0.1"], jobs=1)
    assert_frame_equal(study.point(1).metrics, standalone_study.metrics, check_exact=True)

    # The column "shift" is the change in an arm's mean from point 0. The column "difference_shift" is the change in the
    # arm's difference from the baseline.
    rows = study.sweep.query("metric == 'revenue' and point == 1").set_index("recommender")
    assert list(rows["response.take"]) == [0.1, 0.1]
    assert rows.loc["none", ["shift", "shift_low", "shift_high"]].tolist() == [0, 0, 0]
    expected_interval = stats.ttest_rel(
        compute_revenue_by_replicate(standalone_study, "popular"),
        compute_revenue_by_replicate(study, "popular"),
    ).confidence_interval()
    for prefix in ("shift", "difference_shift"):
        assert np.allclose(
            rows.loc["popular", [f"{prefix}_low", f"{prefix}_high"]].astype(float), expected_interval
        )

    completed_replicates.clear()
    footfall.run(scenario, tmp_path / "sweep", set=["sweep.response.take=[0.1, 0.3]"], jobs=1)
    assert len(completed_replicates) == 6  # Only the point with take = 0.3 is new.


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"sweep": {"slate": [5, 500]}}, "slate: must be .* point slate = 500"),
        ({"sweep": {"slat": [5]}}, "unknown key.*slate"),
        ({"sweep": {"slate": 5}}, "a list of the values"),
        ({"sweep": {"slate": [*range(1, 21)], "days": [*range(1, 12)]}}, "220 points; the limit is 200"),
        ({"sweep": {"verdict.smallest": [0.1]}}, "cannot be swept"),
        ({"search": {"arm": "poplar", "settings": {"retrain": ["1d"]}}}, "no arm 'poplar'.*popular"),
        ({"search": {"arm": "popular", "settings": {"params.bad_key": [1]}}}, "bad_key.*In the search"),
        ({"sensitivity": True, "recommenders": ["none"]}, "requires at least 2 recommenders"),
        ({"verdict": {"metrics": ["revnue"]}}, "no metric 'revnue'.*revenue"),
        ({"verdict": {"from": "2022-01-01"}}, "outside the run"),
        ({"verdict": {"smallest": {"margin": 0.1}}}, "not among verdict.metrics"),
    ],
)
def test_invalid_design_is_rejected_before_writing_output(scenario, tmp_path, overrides, expected_message):
    with pytest.raises(footfall.InputError, match=expected_message):
        footfall.run(scenario | overrides, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("plugin_kind")
def test_saved_scenario_with_changed_verdict_reuses_all_substudies(scenario, tmp_path, completed_replicates):
    # The sweep replaces "popular" with the plugin. When the saved scenario is rerun, the plugin must still use its
    # class default for `retrain`, not the default of "popular". The plugin path must still resolve relative to the
    # original scenario file.
    overrides = {
        "replicates": 2,
        "recommenders": ["none", {"name": "candidate", "kind": "popular"}],
        "sweep": {"recommenders.1.kind": ["plugin.py:FirstItemsRecommender"]},
    }
    (tmp_path / "shop.yaml").write_text(json.dumps(scenario | overrides))
    study = footfall.run(tmp_path / "shop.yaml", tmp_path / "out", jobs=1)
    expected_sweep = study.sweep.drop(columns="recommenders.1.kind")
    completed_replicates.clear()
    repeated_study = footfall.run(
        study.folder / "scenario.yaml", study.folder, set=["verdict.from=2021-03-02"]
    )
    assert not completed_replicates
    assert repeated_study.summary["verdict"]["from"] == "2021-03-02"
    assert_frame_equal(repeated_study.sweep.drop(columns="recommenders.1.kind"), expected_sweep)


def test_search_confirms_best_trial_with_new_seed(scenario, tmp_path, plugin_kind):
    # Attributed purchases increase with the number of items in the slate.
    overrides = {
        "recommenders": [{"name": "candidate", "kind": plugin_kind, "params": {"item_count": 0}}],
        "search": {
            "arm": "candidate",
            "settings": {"params.item_count": [1, 10, 0]},
            "replicates": 1,
            "confirm": 5,
        },
        "assumptions": "fixed",
        "verdict": {"metrics": "attributed_purchases"},
    }
    study = footfall.run(scenario | overrides, tmp_path / "out", jobs=1)
    assert study.search.set_index("params.item_count")["best"].to_dict() == {1: False, 10: True, 0: False}
    confirmation_study = footfall.Study(study.folder / study.summary["search"]["confirmation"]["folder"])
    confirmation_revenues = set(compute_revenue_by_replicate(confirmation_study, "candidate"))
    assert not confirmation_revenues & set(compute_revenue_by_replicate(study, "candidate"))
    (confirmation,) = study.confirmation.to_dict("records")
    assert confirmation["verdict"] == "higher"
    assert confirmation["difference"] != study.search["difference"].max()
    assert "estimate is optimistic" in format_search_result(study.summary["search"])[0]


def test_substudy_rejects_plugin_file_changed_during_study(scenario, tmp_path, plugin_kind):
    scenario_file = load_scenario(scenario | {"recommenders": [plugin_kind]})
    main_study = Substudy(scenario_file, *make_plan(scenario_file))
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE + "\n")
    with pytest.raises(footfall.InputError, match=r"plugin\.py changed while"):
        plan_one_at_a_time_run(main_study, None, None)


def test_sensitivity_identifies_assumption_that_reverses_ranking(scenario, tmp_path):
    # Slates add items to a basket through `take`, and remove items through `distraction`. The arm "none" is best if
    # `distraction` is 0.25 (the midpoint of its range), but not if it is 0.
    overrides = {
        "days": 2,
        "response": ZERO_RESPONSE | {"take": 0.8, "pickiness": 0.02, "distraction": [0, 0.5]},
        "assumptions": "fixed",
        "verdict": {"metrics": "purchases"},
        "sensitivity": {"draws": 6, "suspects": 1, "weights": False},
    }
    study = footfall.run(scenario | overrides, tmp_path / "out", jobs=1)
    (win_rate,) = study.sensitivity.to_dict("records")
    purchases = footfall.Study(study.folder / win_rate["folder"]).metrics.query("metric == 'purchases'")
    best_arm_by_draw = purchases.pivot_table("value", "replicate", "recommender").idxmax(axis=1)
    # "holds" is the number of draws in which the winner scores highest, and "count" is the total number of draws.
    assert (win_rate["winner"], win_rate["holds"], win_rate["count"]) == (
        "none",
        (best_arm_by_draw == "none").sum(),
        6,
    )
    # "flips" is true for a run in which the ranking is reversed.
    assert study.flips["flips"].tolist() == [False, True]
    assert (
        "distraction = 0 reverses the ranking" in format_sensitivity_result(study.summary["sensitivity"])[-1]
    )


def test_sweep_continues_after_failed_baseline_and_failed_point(scenario, tmp_path, plugin_kind):
    arms = [{"name": name, "kind": plugin_kind, "params": {"item_count": 5}} for name in "ab"]
    # The baseline "a" fails at point 1, and both arms fail at point 2.
    points = [
        {
            "recommenders.0.params.item_count": baseline_count,
            "recommenders.1.params.item_count": treatment_count,
        }
        for baseline_count, treatment_count in [(5, 5), (-5, 5), (-5, -5)]
    ]
    with pytest.raises(footfall.ArmsFailed) as exception_info:
        footfall.run(
            scenario | {"recommenders": arms, "replicates": 2, "sweep": points}, tmp_path / "out", jobs=1
        )
    study = exception_info.value.study
    rows = study.sweep.query("metric == 'revenue' and recommender == 'b'").set_index("point")
    assert list(rows.index) == [0, 1]
    assert rows.loc[0, "difference_shift"] == rows.loc[1, "shift"] == 0
    assert rows.loc[1, ["difference", "relative", "difference_shift"]].isna().all()
    with pytest.raises(footfall.InputError, match="All arms failed"):
        study.point(2)
    assert write_report(study.folder).exists()


def test_shifts_are_nan_if_first_point_failed():
    index = pd.MultiIndex.from_product([["revenue"], [0, 1]], names=["metric", "replicate"])
    replicate_means = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]}, index)
    comparisons = pd.DataFrame({"metric": "revenue", "recommender": ["a", "b"], "difference": [0.0, 2.0]})
    table = compare_sweep_points({1: SweepPointResult(replicate_means, comparisons, "a")})
    assert table[["point", "difference"]].to_numpy().tolist() == [[1, 0], [1, 2]]
    assert table.filter(like="shift").isna().all(axis=None)
