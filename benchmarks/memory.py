"""Peak memory of several studies, compared with the estimate that is used to accept or reject a study.

python benchmarks/memory.py [--horizon] [--shoppers N] [--only NAME]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from footfall.simulation.config.loader import load_scenario
from footfall.simulation.execution.memory_estimate import estimate_memory_bytes
from footfall.simulation.planning.planner import make_plan

OVERRIDES_BY_CASE = {
    "popular, 300,000": {"population": {"size": 300_000}, "recommenders": ["popular"]},
    "five arms, 50,000": {"population": {"size": 50_000}},
    "traffic x20, 50,000": {
        "population": {"size": 50_000},
        "recommenders": ["popular"],
        "shocks": [{"start": "2018-01-05", "days": 3, "traffic": 20}],
        "output": {"events": "all"},
    },
}
HORIZON_ARMS = {"popular": "popular", "als": {"name": "als", "retrain": "7d"}}


def measure_peak_memory(command):
    """Run `command`, and return the peak resident memory in bytes, summed over the process and its descendants."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            process_tree = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{command} exited with code {process.returncode}.")
    return peak_bytes


def measure_study(label, overrides):
    """Run a grocery study with `overrides`, print its peak and estimated memory, and return the peak in bytes."""
    scenario = {"world": "grocery", "days": 15, "replicates": 1} | overrides
    plan, world_source = make_plan(load_scenario(scenario))
    world_source.load()
    with tempfile.TemporaryDirectory() as directory:
        code = f"import footfall; footfall.run({json.dumps(scenario)}, {directory!r}, jobs=1, threads=1)"
        peak_bytes = measure_peak_memory([sys.executable, "-c", code])
    estimated_bytes = sum(estimate_memory_bytes(plan, world_source.log_summary))
    print(
        f"{label:22} peak {peak_bytes / 2**30:5.2f} GB, estimate {estimated_bytes / 2**30:5.2f} GB",
        flush=True,
    )
    return peak_bytes


def compare_horizons(arm_name, shopper_count):
    """Print the peak memory of a five-year study relative to that of a one-year study."""
    overrides = {
        "recommenders": [HORIZON_ARMS[arm_name]],
        "population": {"size": shopper_count},
        "output": {"events": "all"},
    }
    # Compile the kernels first, because compilation would increase the peak of the one-year study.
    measure_study(f"{arm_name}, to compile", overrides | {"days": 7})
    one_year_peak, five_year_peak = (
        measure_study(f"{arm_name}, {day_count:,} days", overrides | {"days": day_count})
        for day_count in (365, 1826)
    )
    print(f"{arm_name}: five years against one year {five_year_peak / one_year_peak - 1:+.0%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--horizon", action="store_true", help="compare five years with one year, with all events written"
    )
    parser.add_argument("--shoppers", type=int, default=2_500, help="population size for --horizon")
    parser.add_argument("--only", choices=HORIZON_ARMS, help="restrict --horizon to this arm")
    arguments = parser.parse_args()
    if arguments.horizon:
        for arm_name in [arguments.only] if arguments.only else HORIZON_ARMS:
            compare_horizons(arm_name, arguments.shoppers)
    else:
        for label, overrides in OVERRIDES_BY_CASE.items():
            measure_study(label, overrides)
