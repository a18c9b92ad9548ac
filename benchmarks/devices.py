"""Wall-clock times of the torch code on the CPU and on a GPU, in one run.

python benchmarks/devices.py

The population model is fitted to half of the grocery households. The recommenders are fitted to the synthetic log of
synthetic_log.py with 60,000 items. Each case runs once on a small input first, to exclude imports and compilation.
"""

from pkgutil import resolve_name
from time import perf_counter

import numpy as np
import pandas as pd
import torch
from population import load_household_table, split_in_half
from synthetic_log import LOG_END_TIME, REQUEST_USER_COUNT, USER_COUNT, VISIT_COUNT, make_log

from footfall import Population
from footfall.analysis.evaluation.temporal_split import TrainingLog
from footfall.models.recommenders import RECOMMENDERS

TORCH_KINDS = ("autoencoder", "siamese", "transformer", "basket-cnn")
PROFILE_COUNT = 2_000_000


def time_population(table: pd.DataFrame, profile_count: int, device: str) -> tuple[float, float]:
    """Return the fit time in seconds and the number of profiles sampled per second."""
    start_time = perf_counter()
    model = Population.fit(table, device=device)
    fit_end_time = perf_counter()
    row_count = sum(map(len, model.stream(profile_count, device=device)))
    return fit_end_time - start_time, row_count / (perf_counter() - fit_end_time)


def time_recommender(kind: str, device: str, item_count: int, user_count: int) -> tuple[float, float]:
    """Return the fit time in seconds and the number of slates served per second."""
    events, catalogue = make_log(item_count, user_count, VISIT_COUNT * user_count // USER_COUNT)
    training_log = TrainingLog(events, LOG_END_TIME, (user_count, item_count))
    recommender = resolve_name(RECOMMENDERS[kind])(device=device)
    recommender.shop = training_log.build_shop(pd.DataFrame({"user": range(user_count)}), catalogue)
    request = training_log.build_request(recommender, np.arange(min(REQUEST_USER_COUNT, user_count)), 10)
    start_time = perf_counter()
    training_log.fit_recommender(recommender)
    fit_end_time = perf_counter()
    recommender.recommend(request)
    return fit_end_time - start_time, len(request) / (perf_counter() - fit_end_time)


def print_row(name: str, device: str, fit_seconds: float, rows_per_second: float) -> None:
    print(f"| {name} | {device} | {fit_seconds:.1f} | {rows_per_second:,.0f} |", flush=True)


def main() -> None:
    devices = ["cpu", *(name for name in ("cuda", "mps") if getattr(torch, name).is_available())]
    table = split_in_half(load_household_table(), 0)[0]
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    print("| model | device | fit, s | profiles or slates per second |")
    for device in devices:
        time_population(table[:100], 1_000, device)
        print_row("population", device, *time_population(table, PROFILE_COUNT, device))
    for kind in TORCH_KINDS:
        for device in devices:
            time_recommender(kind, device, 1_000, 100)
            print_row(kind, device, *time_recommender(kind, device, 60_000, USER_COUNT))


if __name__ == "__main__":
    main()
