"""Smoke tests of the bundled scenarios."""

import pytest

import footfall
from footfall.simulation.config.loader import load_scenario
from support.scenario_scaling import make_all_plans, make_downscale_overrides
from support.shipped_scenarios import SHIPPED_SCENARIO_NAMES

# These start dates make the shortened runs overlap the scenario's shock.
START_OVERRIDES = {"covid": {"start": "2020-03-12"}, "double12": {"start": "2014-12-07"}}


@pytest.mark.parametrize("name", SHIPPED_SCENARIO_NAMES)
def test_scenario_plans_at_full_size_and_runs_scaled_down(name, tmp_path):
    scenario_file = load_scenario(name)
    scenario = scenario_file.scenario
    plans = make_all_plans(scenario_file)
    overrides = make_downscale_overrides(scenario, max_days=2 if scenario.sweep else 8)
    overrides |= START_OVERRIDES.get(name, {})
    study = footfall.run(name, tmp_path, set=overrides, jobs=1, threads=1)
    points = study.summary.get("sweep", {}).get("points", [])
    assert len(points) == len(plans) - 1
    substudies = [footfall.Study(tmp_path / point["folder"]) for point in points]
    for result in (study, *substudies):
        visits = result.metrics.query("metric == 'visits'").groupby("recommender")["value"].sum()
        assert set(visits.index[visits > 0]) == {arm.name for arm in scenario.recommenders}
    if scenario.shocks:
        assert study.shock_effects["revenue_during"].abs().min() > 0


def test_taste_mix_sweeps_broad_fraction_from_zero_to_one_in_tenths():
    sweep_plans = make_all_plans(load_scenario("taste-mix"))[1:]
    mixtures = [
        {segment.name: segment.weight for segment in plan.scenario.population.segment_mixture}
        for plan in sweep_plans
    ]
    broad_fractions = [weights.get("broad", 0) / sum(weights.values()) for weights in mixtures]
    assert broad_fractions == [i / 10 for i in range(11)]
