"""Tests that extending a plan resolves its shocks for the longer run."""

from datetime import date

import numpy as np
import pytest

from footfall.simulation.config.loader import load_scenario
from footfall.simulation.planning.planner import extend_plan, make_plan
from footfall.simulation.shocks.time_series import get_active_intervals


def make_original_and_extended_plans(shock, start_date, extra_days):
    scenario_file = load_scenario(
        {"world": "grocery", "start": start_date, "days": 30, "recommenders": ["none"], "shocks": [shock]}
    )
    plan, world_source = make_plan(scenario_file)
    return plan, extend_plan(scenario_file, plan, world_source.log_summary, extra_days)


@pytest.mark.parametrize(
    ("shock", "expected_intervals"),
    [
        ({"start": "2021-11-29", "days": 20, "traffic": 2}, [(date(2021, 11, 29), 20)]),
        ({"preset": "black-friday", "every": "1y"}, [(date(2021, 11, 22), 9), (date(2022, 11, 21), 9)]),
    ],
)
def test_shocks_end_and_recur_in_the_extra_days(shock, expected_intervals):
    _, extended_plan = make_original_and_extended_plans(shock, "2021-11-05", 400)

    assert extended_plan.scenario.days == 430
    assert get_active_intervals(extended_plan.shock_series, extended_plan.start_date) == expected_intervals


def test_extension_keeps_default_date_of_preset():
    # By default, the preset starts on its historical date in 2020 if the run includes that date, and otherwise at the
    # start of the run. Only the extended run includes the historical date, but the shock must not move.
    mapping = {"grocery": ["GROCERY"], "restaurants": [], "clothing": [], "transport": [], "medical": []}
    shock = {"preset": "covid", "mapping": mapping}
    plan, extended_plan = make_original_and_extended_plans(shock, "2019-01-01", 730)

    for series, extended_series in zip(plan.shock_series, extended_plan.shock_series, strict=True):
        np.testing.assert_array_equal(extended_series.age_days[:30], series.age_days[:30])


def test_extension_stops_before_a_shock_becomes_invalid(scenario):
    # The traffic multiplier of this shock is negative from day 267 on.
    shock = {"start": "2021-03-01", "traffic": 0.5, "curve": {0: 0, 400: 3}}
    scenario_file = load_scenario(scenario | {"recommenders": ["none"], "shocks": [shock]})
    plan, world_source = make_plan(scenario_file)
    extended_plan = extend_plan(scenario_file, plan, world_source.log_summary, 730)
    # `extend_plan` halves the extension until the shock is valid: from 730 days to 365, and then to 182.
    assert extended_plan.scenario.days == scenario["days"] + 730 // 4
