"""Fit time, slates per second and peak memory of each recommender, on catalogues of 1,000 and 60,000 items.

python benchmarks/recommenders.py [KIND ...]

The log has 10,000 users and 60,000 visits of 5 lines each, over 90 days. Times are CPU seconds on one thread. For
reference, a dense float32 matrix of these users by 60,000 items would take 2,400 MB.
"""

import sys
from contextlib import closing
from time import process_time

import numpy as np
import pandas as pd
import psutil
from synthetic_log import LOG_END_TIME, REQUEST_USER_COUNT, USER_COUNT, VISIT_COUNT, make_log

import footfall
from footfall.analysis.evaluation.recommender_factory import make_recommender_factory
from footfall.analysis.evaluation.temporal_split import TrainingLog
from footfall.models.recommenders import RECOMMENDERS

FIRST_FIT_TIME = LOG_END_TIME - pd.Timedelta(days=7)


def measure_recommender(
    kind: str, item_count: int, user_count: int = USER_COUNT, visit_count: int = VISIT_COUNT
) -> dict[str, float]:
    """Return the times of a first fit and of a refit one week later, the serving rate, and the peak memory increase."""
    events, catalogue = make_log(item_count, user_count, visit_count)
    initial_log, full_log = (
        TrainingLog(events, cutoff_time, (user_count, item_count))
        for cutoff_time in (FIRST_FIT_TIME, LOG_END_TIME)
    )
    recommender = make_recommender_factory(kind).create_recommender()
    recommender.shop = full_log.build_shop(pd.DataFrame({"user": range(user_count)}), catalogue)
    request_users = np.arange(min(REQUEST_USER_COUNT, user_count))
    request = full_log.build_request(recommender, request_users, 10)
    initial_bytes = reset_peak_memory()
    timestamps = [process_time()]
    for run_stage in (
        lambda: initial_log.fit_recommender(recommender),
        lambda: full_log.fit_recommender(recommender, FIRST_FIT_TIME),
        lambda: recommender.recommend(request),
    ):
        run_stage()
        timestamps.append(process_time())
    fit_seconds, refit_seconds, serving_seconds = np.diff(timestamps)
    return {
        "fit s": fit_seconds,
        "refit s": refit_seconds,
        "slates/s": len(request_users) / serving_seconds,
        "MB": (read_peak_memory() - initial_bytes) / 1e6,
    }


def reset_peak_memory() -> int:
    """Reset this process's peak resident memory, and return its current resident memory in bytes (Linux only)."""
    with open("/proc/self/clear_refs", "w") as file:  # noqa: PTH123
        file.write("5")
    return psutil.Process().memory_info().rss


def read_peak_memory() -> int:
    """Return this process's peak resident memory in bytes (Linux only)."""
    with open("/proc/self/status") as file:  # noqa: PTH123
        return next(1024 * int(line.split()[1]) for line in file if line.startswith("VmHWM"))


def measure_oracle_throughput(world: str) -> float:
    """Return the oracle's slates per CPU second. The oracle requires a market, so it uses the catalogue of `world`."""
    scenario = {
        "world": world,
        "recommenders": ["oracle"],
        "warmup": {"days": 0},
        "population": {"size": REQUEST_USER_COUNT},
    }
    with closing(footfall.open_market(scenario, threads=1)) as market:
        shopper_rows = np.flatnonzero(np.isfinite(market.shopper_table.state.next_visit_time))
        market.recommenders[0].get_slates(shopper_rows[:1])  # Exclude compilation from the timing.
        start_time = process_time()
        market.recommenders[0].get_slates(shopper_rows)
        return len(shopper_rows) / (process_time() - start_time)


if __name__ == "__main__":
    from threadpoolctl import threadpool_limits

    print("| kind |" + " first fit | refit | slates per second |" * 2 + " MB |")
    for kind in sys.argv[1:] or [kind for kind in RECOMMENDERS if kind != "none"]:
        if kind == "oracle":
            print(f"oracle on grocery: {measure_oracle_throughput('grocery'):,.0f} slates per second")
            continue
        with threadpool_limits(1):
            measure_recommender(kind, 1_000, 100, 600)  # Exclude imports and compilation from the timing.
            small_result = measure_recommender(kind, 1_000)
            large_result = measure_recommender(kind, 60_000)
        cells = [
            "{fit s:.2f} | {refit s:.2f} | {slates/s:,.0f}".format(**result)
            for result in (small_result, large_result)
        ]
        print(f"| `{kind}` | {' | '.join(cells)} | {large_result['MB']:.0f} |", flush=True)
