"""CPU time of the built-in measures on grocery, compared with the CPU time of the market simulation.

python benchmarks/measuring.py [--shoppers N ...] [--days N] [--recommender NAME]
"""

import argparse
import time
from collections import defaultdict
from contextlib import closing

import footfall
from footfall.simulation.measures.collector import MetricCollector
from footfall.simulation.measures.reference_data import ReferenceData


def profile_run(shopper_count, day_count, recommender):
    """Simulate one arm with all built-in measures. Return the CPU seconds by component, and the metric series."""
    seconds_by_component = defaultdict(float)

    def time_call(component, function, *arguments):
        start_time = time.process_time()
        result = function(*arguments)
        seconds_by_component[component] += time.process_time() - start_time
        return result

    scenario = {
        "world": "grocery",
        "recommenders": [recommender],
        "days": day_count,
        "warmup": {"days": 7},
        "population": {"size": shopper_count},
    }
    with closing(footfall.open_market(scenario, threads=1)) as market:
        world = footfall.load_world("grocery")
        # In a study, this cached property is computed before the measures are created.
        _ = world.habit_sampler
        reference_data = time_call("setup", ReferenceData.from_market, world, market)
        collector = time_call("setup", MetricCollector, market, day_count, reference_data)
        slate_quality_listener = market.listeners.pop()  # registered by `SlateQualitySampler`
        market.listeners.append(lambda events: time_call("slate quality", slate_quality_listener, events))
        for day_index in range(day_count):
            time_call("market", market.step)
            time_call("aggregation", collector.on_day_end, day_index)
        # The listener runs inside `market.step`, so its time was counted twice.
        seconds_by_component["market"] -= seconds_by_component["slate quality"]
        return seconds_by_component, time_call("aggregation", collector.get_series)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shoppers", type=int, nargs="+", default=[2_500, 100_000])
    parser.add_argument("--days", type=int, default=70)
    parser.add_argument("--recommender", default="popular")
    arguments = parser.parse_args()
    profile_run(500, 7, arguments.recommender)  # Load the kernels before any timing.
    for shopper_count in arguments.shoppers:
        seconds_by_component, series = profile_run(shopper_count, arguments.days, arguments.recommender)
        measure_seconds = seconds_by_component["slate quality"] + seconds_by_component["aggregation"]
        visit_count = series["visits"].sum()
        print(
            f"{shopper_count:7,} shoppers: {1e3 * measure_seconds / arguments.days:.2f} ms per day, "
            f"{1e6 * measure_seconds / visit_count:.3f} µs per visit, "
            f"of which {seconds_by_component['slate quality'] / measure_seconds:.0%} for NDCG; "
            f"setup {1e3 * seconds_by_component['setup']:.0f} ms; "
            f"market {1e6 * seconds_by_component['market'] / visit_count:.2f} µs per visit"
        )
