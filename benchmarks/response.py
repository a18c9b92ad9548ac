"""The effects of the default response model on grocery, and the CPU cost of each optional mechanism.

python benchmarks/response.py arms       compare the revenue, attributed revenue and utility of six arms
python benchmarks/response.py baseline   compare the log with five years in which `popular` is the baseline
python benchmarks/response.py cost       print the CPU time with each mechanism, relative to the defaults
"""

import sys
import tempfile
import time
from dataclasses import replace

import pandas as pd

import footfall
from footfall.analysis.validation.reference_log import read_reference_log
from footfall.models.recommenders.popular import PopularityRecommender


class CouponRecommender(PopularityRecommender):
    """Recommends popular items with a 10% discount on each."""

    def recommend(self, request):
        slates = super().recommend(request)
        return footfall.Slates(slates, discounts=0.1 + 0 * slates)


def print_arm_comparisons():
    scenario = {
        "world": "grocery",
        "recommenders": ["none", "random", "popular", "buy-again", "als", "oracle"],
    }
    with tempfile.TemporaryDirectory() as directory:
        comparisons = footfall.run(scenario, directory).comparisons
    print(comparisons.query("metric in ('revenue', 'attributed_revenue', 'utility')").round(3).to_string())


def print_baseline_statistics():
    """Print the purchase statistics of the log, and of years 1 and 5 with `popular` as the baseline recommender."""
    world = footfall.load_world("grocery")
    log, _ = read_reference_log(world, "grocery", search_directories=[], overrides={})
    shopper_count = 10_000
    scenario = {
        "world": "grocery",
        "replicates": 1,
        "start": "2017-01-01",
        "recommenders": ["popular"],
        "baseline": "popular",
        "population": {"size": shopper_count},
        "days": 5 * 365,
    }
    market = footfall.open_market(scenario)
    statistics = {"log": compute_purchase_statistics(log.lines, len(log.visits), len(log.users))}
    for year in range(1, 6):
        daily_events = []
        for _ in range(365):
            market.step()
            if year in (1, 5):
                daily_events.append(market.yesterday.events[["user", "visit", "item", "price", "quantity"]])
        if daily_events:
            lines = pd.concat(daily_events).eval("spend = price * quantity")
            statistics[f"year {year}"] = compute_purchase_statistics(
                lines, lines["visit"].nunique(), shopper_count
            )
    print(pd.DataFrame(statistics).round(4))


def compute_purchase_statistics(lines, visit_count, shopper_count):
    return {
        "visits per shopper": visit_count / shopper_count,
        "lines per visit": len(lines) / visit_count,
        "spend per visit": lines["spend"].sum() / visit_count,
        "repeat share": lines.duplicated(["user", "item"]).mean(),
        "top-1,000 share": lines["item"].value_counts().head(1000).sum() / len(lines),
    }


def time_market(overrides):
    """Return the CPU seconds for 25 days of 30,000 grocery shoppers, with the scenario keys in `overrides` replaced."""
    scenario = {
        "world": "grocery",
        "recommenders": ["popular"],
        "population": {"size": 30_000},
        "warmup": {"days": 3},
        "replicates": 1,
    }
    market = footfall.open_market(scenario | overrides, threads=1)
    market.step()
    start_time = time.process_time()
    market.advance(24 * 25)
    return time.process_time() - start_time


def print_mechanism_costs():
    with tempfile.TemporaryDirectory() as funnel_world_directory:
        world = footfall.load_world("grocery")
        # `LogSummary.funnel_rates` documents these keys.
        funnel_rates = {
            "visits": 2,
            "click": 3,
            "collect": 0.1,
            "cart": 1,
            "from_cart": 0.2,
            "carted_at_once": 0.5,
        }
        funnel_world = replace(world, log_summary=replace(world.log_summary, funnel_rates=funnel_rates))
        funnel_world.save(funnel_world_directory)
        overrides_by_mechanism = {
            "taste drift": {"response": {"taste_drift": 0.2}},
            "word of mouth": {"network": "small-world"},
            "coupons": {"recommenders": [f"{__file__}:CouponRecommender"]},
            "oracle": {"recommenders": ["oracle"]},
            "funnel": {"world": funnel_world_directory},
        }
        default_seconds = time_market({})
        relative_costs = {
            mechanism: time_market(overrides) / default_seconds
            for mechanism, overrides in overrides_by_mechanism.items()
        }
        print(pd.Series(relative_costs).round(2))


if __name__ == "__main__":
    benchmarks = {
        "arms": print_arm_comparisons,
        "baseline": print_baseline_statistics,
        "cost": print_mechanism_costs,
    }
    benchmarks[sys.argv[1]]()
