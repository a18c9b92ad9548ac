"""The speed figures in docs/benchmarks.md: grocery with one arm and one replicate, compared with installed baselines.

python benchmarks/speed.py [BENCHMARK ...]

The benchmarks are loop, million, als, events, start, timing and population. By default, all of them run. `timing` is
skipped unless tick is installed (see hawkes.py), and `population` unless SDV is installed (see population.py).
"""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter, process_time

import pandas as pd
from commands import time_command
from threadpoolctl import threadpool_limits

import footfall
from footfall.agents.serving.event_window import EventWindow
from footfall.agents.state.event_batch import EventBatch
from footfall.analysis.evaluation.temporal_split import TemporalSplit
from footfall.datasets.grocery import read_grocery
from footfall.datasets.interactions import InteractionLog
from footfall.models.recommenders.collaborative.als import AlsRecommender
from footfall.simulation.measures.collector import MetricCollector
from footfall.simulation.measures.reference_data import ReferenceData

BENCHMARK_DIRECTORY = Path(__file__).parent


def make_scenario(shopper_count, day_count, arm="popular", **overrides):
    return {
        "world": "grocery",
        "recommenders": [arm],
        "replicates": 1,
        "population": {"size": shopper_count},
        "days": day_count,
    } | overrides


def time_study(scenario):
    """Run `scenario` with the CLI. Return the seconds, the peak memory in GB and the visit count after the warm-up."""
    with tempfile.TemporaryDirectory() as directory:
        scenario_path = Path(directory, "scenario.yaml")
        output_directory = Path(directory, "study")
        scenario_path.write_text(json.dumps(scenario))
        seconds, peak_gb = time_command(scenario_path, "--out", output_directory)
        metrics = footfall.Study(output_directory).metrics
        return seconds, peak_gb, metrics.query("metric == 'visits'")["value"].sum()


def measure_market_throughput(scenario, thread_count):
    """Return the visits per wall-clock second and per CPU second, with all built-in measures enabled.

    As in the baseline scripts, only the simulation loop is timed.
    """
    with closing(footfall.open_market(scenario, threads=thread_count)) as market:
        reference_data = ReferenceData.from_market(footfall.load_world(scenario["world"]), market)
        collector = MetricCollector(market, scenario["days"], reference_data)
        wall_start_time = perf_counter()
        cpu_start_time = process_time()
        for day_index in range(scenario["days"]):
            market.step()
            collector.on_day_end(day_index)
        visit_count = collector.get_series()["visits"][:, 0].sum()
        return visit_count / (perf_counter() - wall_start_time), visit_count / (
            process_time() - cpu_start_time
        )


def measure_baseline_throughput(script_name, user_count):
    """Run a baseline script, and return its throughput in the format of `measure_market_throughput`.

    The baselines use one thread, so their visits per CPU second are used for both values.
    """
    output = subprocess.check_output(
        [sys.executable, BENCHMARK_DIRECTORY / script_name, str(user_count), "10"], stderr=subprocess.DEVNULL
    )
    visits_per_cpu_second = json.loads(output)["visits_per_cpu_s"]
    return visits_per_cpu_second, visits_per_cpu_second


def benchmark_simulation_loop():
    """Print the throughput of the market and of the baseline simulators."""
    measure_market_throughput(make_scenario(1000, 30), 2)  # Load the kernels before any timing.
    throughputs = {"plain loop": measure_baseline_throughput("plain_loop.py", 100_000)}
    if find_spec("sardine"):
        throughputs["SARDINE"] = measure_baseline_throughput("sardine_loop.py", 10_000)
    baseline_names = list(throughputs)
    throughputs["two threads"] = measure_market_throughput(make_scenario(100_000, 365), 2)
    throughputs["one thread"] = measure_market_throughput(make_scenario(100_000, 120), 1)
    throughputs["process stepping"] = measure_market_throughput(
        make_scenario(100_000, 7, stepping="process", warmup={"days": 1}), 1
    )
    table = pd.DataFrame.from_dict(
        throughputs, "index", columns=["visits per second", "per CPU second"]
    ).round(-2)
    speedups = {f"x {name}": table.iloc[:, 0] / throughputs[name][0] for name in baseline_names}
    print(table.assign(**speedups).round(1).to_string())


def benchmark_scaling():
    """Print the time and peak memory of studies with up to a million shoppers and up to ten years."""
    for shopper_count, day_count in ((1_000_000, 365), (100_000, 365), (10_000, 365), (10_000, 3650)):
        seconds, peak_gb, visit_count = time_study(make_scenario(shopper_count, day_count))
        print(
            f"{shopper_count:,} shoppers, {day_count} days: {seconds:.1f} s, {peak_gb:.2f} GB, "
            f"{visit_count:,.0f} visits",
            flush=True,
        )


def fit_bestseller_world(world_directory):
    """Fit a world to the purchases of grocery's 1,000 best-selling items, and save it in `world_directory`."""
    log = InteractionLog.from_log(read_grocery())
    rows = log.rows[log.rows["item"].isin(log.rows["item"].value_counts().index[:1000])]
    table = rows[["user", "time", "item", "quantity"]].assign(amount=rows["spend"])
    footfall.fit(table.assign(category=log.items["category"].to_numpy()[rows["item"]]), world_directory)


def compute_als_recalls(scenario):
    """Return the recall@10 of the arm's ALS model at its last retraining, and of a fit from scratch on all items.

    Both models are tested on the following week, which is simulated without slates.
    """
    with closing(footfall.open_market(scenario)) as market, threadpool_limits(1):
        event_window = EventWindow(slate_size=0, window_days=90)
        market.listeners.append(lambda events: event_window.append(events, market.env.now))
        market.advance(24 * (scenario["days"] // 7 * 7))
        served_model = market.recommenders[0].recommender
        reference_model = AlsRecommender(min_buyers=1)
        cutoff_time = pd.Timestamp(market.now)
        reference_model.shop = served_model.shop
        reference_model.fit(
            EventBatch.concatenate(event_window.get_batches(market.env.now)).to_frame(), cutoff_time
        )
        market.detach_recommenders()
        market.advance(24 * 7)
        events = EventBatch.concatenate(event_window.get_batches(market.env.now)).to_frame()
        split = TemporalSplit(events, cutoff_time, shape=(len(market.shop.users), len(market.shop.items)))
        return [
            split.compute_scores(model.rank_items(split.test_users, 10))["recall"].mean()
            for model in (served_model, reference_model)
        ]


def benchmark_als():
    """Print the time, peak memory and recall of `als` on a 1,000-item catalogue and on the full catalogue."""
    with tempfile.TemporaryDirectory() as world_directory:
        fit_bestseller_world(world_directory)
        for scenario in (
            make_scenario(10_000, 365, "als", world=world_directory),
            make_scenario(100_000, 365, "als"),
        ):
            seconds, peak_gb, visit_count = time_study(scenario)
            served_recall, reference_recall = compute_als_recalls(scenario | {"days": 91})
            print(
                f"als, {scenario['population']['size']:,} shoppers: {seconds:.1f} s, {peak_gb:.2f} GB, "
                f"{visit_count / seconds:,.0f} visits per second; "
                f"recall@10 {served_recall:.4f} against {reference_recall:.4f}",
                flush=True,
            )


def benchmark_event_output():
    """Print the time of a study without and with event files."""
    seconds_without_events, seconds_with_events = (
        time_study(make_scenario(100_000, 365, output={"events": event_output}))[0]
        for event_output in ("none", "actions")
    )
    print(
        f"100,000 shoppers for a year: {seconds_without_events:.1f} s, "
        f"and with actions written {seconds_with_events:.1f} s"
    )


def benchmark_startup():
    """Print the time of `--help`, of rejecting an invalid scenario, of a small study and of the default study."""
    print(f"--help: {time_command('--help')[0]:.2f} s")
    # The recommender name is misspelt on purpose.
    error_seconds, _ = time_command("--set", "recommenders.0=poplar", expected_exit_codes=[2])
    print(f"a scenario error: {error_seconds:.2f} s")
    print(f"1,000 shoppers for 30 days: {time_study(make_scenario(1000, 30))[0]:.1f} s")
    with tempfile.TemporaryDirectory() as output_directory:
        print(f"the default scenario: {time_command('--out', output_directory)[0]:.1f} s")


def benchmark_timing_model():
    if find_spec("tick"):
        subprocess.run([sys.executable, BENCHMARK_DIRECTORY / "hawkes.py"], check=True)


def benchmark_population_model():
    if find_spec("sdv"):
        subprocess.run([sys.executable, BENCHMARK_DIRECTORY / "population.py", "speed"], check=True)


BENCHMARKS = {
    "loop": benchmark_simulation_loop,
    "million": benchmark_scaling,
    "als": benchmark_als,
    "events": benchmark_event_output,
    "start": benchmark_startup,
    "timing": benchmark_timing_model,
    "population": benchmark_population_model,
}

if __name__ == "__main__":
    selected_benchmarks = [BENCHMARKS[name] for name in sys.argv[1:] or BENCHMARKS]
    time_study(make_scenario(1000, 30))  # Fit the world and compile the kernels before any timing.
    for run_benchmark in selected_benchmarks:
        run_benchmark()
