"""Helpers that plan a scenario at full size, and scale it down so that it runs quickly."""

from footfall.simulation.planning.planner import make_plan
from footfall.studies.design_planning import plan_designs
from footfall.studies.substudy import Substudy


def make_all_plans(scenario_file):
    """Return the plan of the main study, followed by the plans of its substudies.

    A substudy is an additional study that a design, such as a parameter sweep, requires.
    """
    main_study = Substudy(scenario_file, *make_plan(scenario_file))
    return [substudy.plan for substudy in (main_study, *plan_designs(main_study).substudies)]


def make_downscale_overrides(scenario, max_days=8):
    """Return overrides that shrink `scenario` but keep every arm, shock and design.

    The default `max_days` is long enough to include one weekly retraining.
    """
    return {
        "days": min(scenario.days, max_days),
        "replicates": min(scenario.replicates, 1),
        "population.size": min(scenario.population.size or 100, 100),
        "warmup.days": min(scenario.warmup.days, 7),
    }
