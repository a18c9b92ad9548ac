"""Tests of population segments: sampling of shoppers, results by segment, and validation."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.models.world.world import World
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.config.scenario import PopulationConfig, SegmentConfig
from footfall.simulation.execution import executors
from footfall.simulation.market.replicate import sample_profiles
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.planning.segmentation import Segmentation, interleave_segments
from footfall.simulation.results.metric_registry import get_metric_specs

ADDITIVE_METRICS = [
    name
    for name, metric in get_metric_specs().items()
    if metric.aggregation == "mean" and not metric.is_weekly
]
# The HTML tag in the first name checks that the report escapes segment names.
SEGMENTS = [
    {"name": "<b>busy", "weight": 3, "given": {"age": "young", "visits_per_day": ">0.5"}},
    {"name": "old", "weight": 7, "given": {"user:age": "old"}},
]
GROWING_POPULATION = {"size": 150, "segments": SEGMENTS, "churn_per_month": 0.5, "growth_per_year": 5}


def test_every_prefix_of_rows_matches_segment_weights():
    weights = np.array([0.62, 0.3, 0.07, 0.01])
    segments = [SegmentConfig(name=str(i), weight=weight) for i, weight in enumerate(weights.tolist())]
    segment_by_row = interleave_segments(segments, 1000)
    cumulative_counts = np.eye(4)[segment_by_row].cumsum(axis=0)
    assert cumulative_counts[-1].tolist() == [620, 300, 70, 10]
    assert np.abs(cumulative_counts - np.arange(1, 1001)[:, None] * weights).max() < 1.5
    assert (interleave_segments(segments, 77) == segment_by_row[:77]).all()


def test_initial_and_new_shoppers_satisfy_segment_conditions(scenario, world):
    scenario["population"] = GROWING_POPULATION
    plan, _ = make_plan(load_scenario(scenario))
    with closing(footfall.open_market(scenario)) as market:
        is_busy_row = market.segment_of_row == 0
        users = market.shop.users
        assert market.segments == ["<b>busy", "old"]
        assert is_busy_row[:150].sum() == 45
        assert len(users) > len(is_busy_row) > 150
        assert (sample_profiles(world, plan, 0).visits_per_day[is_busy_row] > 0.5).all()
        assert list(users) == ["user", "age"]
        assert ((users["age"] == "young") == (market.segment_of_user == 0)).all()


@pytest.mark.report
def test_segment_metrics_sum_to_totals_and_appear_in_report(run_study):
    study = run_study(
        population=GROWING_POPULATION,
        recommenders=["none", "popular"],
        replicates=2,
        output={"scale": "shop"},
    )
    key_columns = ["recommender", "replicate", "date", "metric"]
    assert list(study.segments) == [*key_columns[:3], "segment", "metric", "value"]
    sums = study.segments[study.segments["metric"].isin(ADDITIVE_METRICS)].groupby(key_columns)["value"].sum()
    assert {"visits", "purchases", "revenue", "attributed_revenue", "shoppers"} <= set(sums.index.levels[3])
    assert np.allclose(sums, study.metrics.set_index(key_columns)["value"][sums.index])

    means = study.segment_comparisons.query("recommender == 'none'").set_index(["metric", "segment"])["mean"]
    assert means["visits_per_shopper", "<b>busy"] > 1.2 * means["visits_per_shopper", "old"]
    assert np.allclose(means["revenue_per_shopper"] * means["members"], means["revenue"], rtol=0.05)
    assert [segment["weight"] for segment in study.summary["segments"]] == [0.3, 0.7]
    report_html = study.report.read_text("utf-8")
    assert "<h3>&lt;b&gt;busy</h3>" in report_html
    assert "<b>busy" not in report_html

    resumed_study = footfall.run(study.folder / "scenario.yaml", study.folder, jobs=1)
    assert resumed_study.folder == study.folder
    assert_frame_equal(resumed_study.segments, study.segments)


def test_segmenting_by_attribute_does_not_change_overall_metrics(run_study):
    unsegmented = run_study(recommenders=["none"])
    segmented = run_study(recommenders=["none"], population={"size": 150, "segments": "age"})
    # Some metrics are estimated from a sample of shoppers (the panel). They are excluded, because the sample is
    # stratified by segment and therefore differs between the two studies.
    metric_filter = "~metric.str.contains('ndcg|slate_utility|judged|drift')"
    assert_frame_equal(segmented.metrics.query(metric_filter), unsegmented.metrics.query(metric_filter))
    assert set(segmented.segments["segment"]) == {"old", "young"}
    with pytest.raises(footfall.InputError, match="no segments"):
        _ = unsegmented.segments


def test_observed_customers_can_be_segmented_but_not_resampled(log, tmp_path):
    World.fit(log, keep_customers=True).save(tmp_path / "world")
    scenario = {"world": str(tmp_path / "world"), "population": {"source": "observed", "segments": "age"}}
    with closing(footfall.open_market(scenario)) as market:
        assert (np.array(market.segments)[market.segment_of_row] == log.users["age"]).all()
    with pytest.raises(footfall.InputError, match="cannot be resampled into segments"):
        footfall.open_market(scenario, set={"population.segments": SEGMENTS})


@pytest.mark.parametrize("dtype", ["category", "string", object])
def test_attribute_named_segment_is_default_segmentation(dtype):
    attributes = pd.DataFrame({"segment": ["b", None, "a"]}, dtype=dtype)
    row_by_user = np.array([0, 1, 2, 0])
    actual = Segmentation.from_attributes(PopulationConfig(), attributes, row_by_user)
    assert actual.names == ["a", "b", "(missing)"]
    assert actual.index_by_user.tolist() == [1, 2, 0, 1]
    assert Segmentation.from_attributes(PopulationConfig(segments=[]), attributes, row_by_user).names == []

    # Labels that start with a number are sorted numerically.
    sorted_labels = ["0.25", "0.5", "20-250", "1000-1600", "1,600+", "other"]
    attributes = pd.DataFrame({"segment": sorted_labels[::-1]}, dtype=dtype)
    actual = Segmentation.from_attributes(PopulationConfig(), attributes, row_by_user)
    assert actual.names == sorted_labels
    assert actual.index_by_row.tolist() == [5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("segments", "message"),
    [
        ("agee", "line 3: .*Did you mean 'age'"),
        ("{a: 1}", "line 3: .*a list of segments"),
        ("\n  - name: a\n  - name: a", "line 5: .*two segments have the name"),
        ("\n  - weight: 1", "line 4: .*no name"),
        ("\n  - name: a\n    weight: 0", "line 5: population.segments.0.weight"),
        ("\n  - name: a\n  - {name: b, weight: 0.00001}", "line 5: .*none of the 120 shoppers"),
        ("\n  - name: a\n    given:\n      age: old\n      share:FOD: 1", "line 7: .*mean 'share:FOOD'"),
        ("\n  - name: a\n    given:\n      age: yung", "line 6: .*Did you mean 'young'"),
        ("\n  - {name: a, given: {age: old, user:age: old}}", "line 4: .*two conditions"),
        ("\n  - {name: a, given: {share:FOOD: '>2'}}", "line 4: .*range"),
    ],
)
def test_invalid_segments_are_rejected_with_line_number(
    segments, message, world_directory, tmp_path, monkeypatch
):
    # An error must be raised before any run is executed.
    monkeypatch.setattr(executors, "execute_missing_runs", None)
    scenario_path = tmp_path / "s.yaml"
    scenario_path.write_text(
        f"world: {world_directory}\npopulation:\n  segments: {segments}\nrecommenders: [none]"
    )
    with pytest.raises(footfall.InputError, match=message):
        footfall.run(scenario_path, tmp_path / "out")
