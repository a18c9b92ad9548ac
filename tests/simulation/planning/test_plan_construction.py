"""Tests of plans that are built without a scenario file."""

import math
from datetime import date

from footfall.simulation.config.scenario import Arm
from footfall.simulation.planning.plan import Plan


def test_for_arms_reads_the_requirements_of_each_recommender():
    arms = [Arm(name="none", kind="none"), Arm(name="fresh", kind="popular", retrain="6h")]

    plan = Plan.for_arms(
        arms, start_date=date(2021, 3, 1), day_count=12, shopper_count=40, seed=3, funnel=False
    )

    assert plan.scenario.recommenders == arms
    assert (plan.scenario.days, plan.row_count, plan.scenario.seed, plan.scenario.funnel) == (
        12,
        40,
        3,
        False,
    )
    assert plan.requirements["none"].retrain_hours == math.inf
    assert plan.requirements["fresh"].retrain_hours == 6
    assert plan.requirements["fresh"].incremental
    assert list(plan.select_arm("fresh").requirements) == ["fresh"]
