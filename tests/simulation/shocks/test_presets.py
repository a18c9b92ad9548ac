"""Tests of shock presets: agreement with their source data, default dates, category mapping and validation."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from presets import (  # benchmarks/presets.py
    COVID_TARGET_CHANGES,
    DOUBLE12_FIRST_HOUR_FRACTION,
    DOUBLE12_TARGET_MULTIPLIERS,
    measure_double12,
)

import footfall
from footfall.models.timing.clock import to_date_index, to_hours
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.config.shocks import Shock
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.shocks.presets import PRESETS, expand_preset
from footfall.simulation.shocks.time_series import get_active_intervals
from support.factories import collect_events, make_identical_profiles, make_market

# Maps the categories of the `covid` preset to those of the test world. The inconsistent case is deliberate.
COVID_MAPPING = {
    "grocery": "food",
    "Restaurants": ["DRINK", "TOYS"],
    "clothing": [],
    "transport": [],
    "medical": [],
}


def plan_shock_series(scenario, **overrides):
    plan, _ = make_plan(load_scenario(scenario, overrides))
    return plan.shock_series


def simulate_daily_line_counts(world, *preset_shocks):
    """Return the number of lines on each day from 1 to 6 March 2021, with `preset_shocks` applied."""
    expanded_shocks = [
        expanded_shock.model_dump()
        for preset_shock in preset_shocks
        for expanded_shock in expand_preset(Shock(**preset_shock), world.log_summary, date(2021, 3, 1), 6)
    ]
    market = make_market(world, make_identical_profiles(world, 4000), shocks=expanded_shocks)
    return np.array([len(collect_events(market, 1).lines) for _ in range(6)])


def test_double12_with_funnel_reproduces_source_multipliers():
    multipliers, first_hour_fraction = measure_double12("replicates=1", "population.size=1500", "days=27")
    assert multipliers.to_numpy() == pytest.approx(DOUBLE12_TARGET_MULTIPLIERS.to_numpy(), rel=0.1)
    assert first_hour_fraction == pytest.approx(DOUBLE12_FIRST_HOUR_FRACTION, abs=0.03)


def test_covid_curves_reproduce_source_monthly_means():
    # The bundled scenario `covid` runs for 547 days from 1 January 2020. Each shock series has 548 values, one
    # more than the number of days.
    month_by_day = (np.datetime64("2020-01-01") + np.arange(548)).astype("M8[M]").astype(str)
    demand_by_category = {
        series.shock.categories[0]: series.values["demand"] for series in plan_shock_series("covid")
    }
    for category, expected_changes in COVID_TARGET_CHANGES.items():
        demand = demand_by_category[category]
        actual_changes = [demand[month_by_day == str(month)].mean() - 1 for month in expected_changes.index]
        assert actual_changes == pytest.approx(list(expected_changes), abs=0.01)
    grocery_demand = demand_by_category["grocery"]
    assert grocery_demand[77] == grocery_demand.max() == pytest.approx(1.75, abs=0.02)  # Day 77 is 18 March.


def test_double12_without_funnel_reproduces_purchase_multipliers(world):
    sale = {"preset": "double12", "date": "2021-03-04"}
    multipliers = simulate_daily_line_counts(world, sale) / simulate_daily_line_counts(world)
    assert multipliers == pytest.approx(list(DOUBLE12_TARGET_MULTIPLIERS["buy"]), rel=0.1)
    assert not any("checkout" in series.values for series in plan_shock_series("double12", funnel=False))


@pytest.mark.parametrize("preset", ["double12", "black-friday"])
def test_sale_preset_replaces_fitted_seasonal_peak(world, preset):
    year_factors = np.ones_like(world.timing.year_factors)
    flat_world = replace(world, timing=world.timing._replace(year_factors=year_factors.copy()))
    year_factors[to_date_index(to_hours("2021-03-05"))] = 3
    peaked_world = replace(world, timing=world.timing._replace(year_factors=year_factors))
    sale = {"preset": preset, "date": "2021-03-05"}
    # Index 4 is 5 March, the date of both the seasonal peak and the sale.
    assert simulate_daily_line_counts(peaked_world)[4] > 2.5 * simulate_daily_line_counts(flat_world)[4]
    assert simulate_daily_line_counts(peaked_world, sale)[4] == pytest.approx(
        simulate_daily_line_counts(flat_world, sale)[4], rel=0.08
    )


def test_all_presets_run_on_fitted_world_and_can_target_segment(run_study):
    def simulate_segment_revenue(shocks):
        study = run_study(recommenders=["none"], population={"size": 150, "segments": "age"}, shocks=shocks)
        return study.segments.query("metric == 'revenue'").groupby("segment")["value"].sum()

    preset_shocks = [
        {"preset": "double12", "date": "2021-03-04"},
        {"preset": "black-friday", "date": "2021-03-05"},
        {"preset": "recession"},
        {"preset": "covid", "mapping": COVID_MAPPING},
    ]
    assert {shock["preset"] for shock in preset_shocks} == set(PRESETS)
    baseline = simulate_segment_revenue([])
    shocked = simulate_segment_revenue([shock | {"segments": "old"} for shock in preset_shocks])
    assert shocked["old"] > 1.3 * baseline["old"]
    assert shocked["young"] == baseline["young"]


@pytest.mark.parametrize(
    ("shock", "start", "expected_start_dates"),
    [
        ({"preset": "double12"}, "2021-12-13", ["2022-12-09"]),
        ({"preset": "double12", "every": "1y"}, "2021-03-01", ["2021-12-09", "2022-12-09"]),
        ({"preset": "black-friday", "every": "1y"}, "2023-03-01", ["2023-11-20", "2024-11-25"]),
        ({"preset": "recession"}, "2021-03-01", ["2021-03-01"]),
        ({"preset": "covid", "mapping": COVID_MAPPING}, "2019-06-01", ["2020-02-01"]),
        ({"preset": "covid", "mapping": COVID_MAPPING}, "2030-06-01", ["2030-06-01"]),
    ],
)
def test_preset_starts_on_default_and_recurring_dates(scenario, shock, start, expected_start_dates):
    shock_series = plan_shock_series(scenario, shocks=[shock], start=start, days=700)
    intervals = get_active_intervals(shock_series, date.fromisoformat(start))
    assert [str(start_date) for start_date, _ in intervals] == expected_start_dates


def test_category_mapping_is_case_insensitive(scenario):
    shock_series = plan_shock_series(scenario, shocks=[{"preset": "covid", "mapping": COVID_MAPPING}])
    assert [series.shock.categories for series in shock_series] == [["FOOD"], ["DRINK", "TOYS"]]


@pytest.mark.parametrize(
    ("shock", "message"),
    [
        ({"preset": "double11"}, "Did you mean 'double12'"),
        ({"preset": "double12"}, "date: this shock is outside the run"),
        ({"preset": "recession", "mapping": COVID_MAPPING}, "applies to all categories"),
        ({}, "lacks the preset's categories grocery, restaurants, clothing, transport, medical"),
        ({"mapping": {"grocery": "FOOD"}}, r'mapping: \{grocery: \["FOOD"\], restaurants: \[\],'),
        ({"mapping": {"resturants": []}}, "mapping.resturants: .* Did you mean 'restaurants'"),
        ({"mapping": COVID_MAPPING | {"medical": "TOY"}}, "mapping.medical: .* Did you mean 'TOYS'"),
        ({"mapping": COVID_MAPPING | {"medical": "TOYS"}}, "both restaurants and medical map to 'TOYS'"),
        ({"mapping": {name: [] for name in COVID_MAPPING}}, "would have no effect"),
    ],
)
def test_invalid_preset_is_rejected_with_hint(scenario, shock, message):
    with pytest.raises(footfall.InputError, match=message):
        plan_shock_series(scenario, shocks=[{"preset": "covid"} | shock])
