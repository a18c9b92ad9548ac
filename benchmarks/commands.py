"""Wall-clock time of each CLI command and of the equivalent Python call, on a log and on a tenth of its users.

python benchmarks/commands.py LOG USER_COLUMN

Studies have one shopper for every 25 rows of the log. The Python calls run in one process, so each module is imported
only once.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

import footfall

CLI_SCRIPT = Path(__file__).parents[1] / "run.py"
LOG_ROWS_PER_SHOPPER = 25


def time_command(*arguments, expected_exit_codes=(0,)):
    """Run the CLI with `arguments`. Return the wall-clock seconds and the peak memory of all its processes in GB.

    Raise `SystemExit` if the exit code is not in `expected_exit_codes`.
    """
    start_time = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen(
        [sys.executable, CLI_SCRIPT, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            process_tree = (process, *process.children(recursive=True))
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
        time.sleep(0.01 if time.perf_counter() - start_time < 15 else 0.1)
    if process.returncode not in expected_exit_codes:
        raise SystemExit(
            f"footfall {' '.join(map(str, arguments))} exited with code {process.returncode}, "
            f"expected one of {list(expected_exit_codes)}."
        )
    return time.perf_counter() - start_time, peak_bytes / 1e9


def generate_cases(log_path, row_count, directory):
    """Yield the name, the CLI arguments and the equivalent Python call of each command.

    The cases must run in order, because later commands read the files that earlier commands write to `directory`.
    """
    world_directory = directory / "world"
    model_directory = directory / "model"
    study_directory = directory / "study"
    profiles_path = directory / "profiles.csv"
    shopper_count = row_count // LOG_ROWS_PER_SHOPPER
    overrides = {"world": str(world_directory), "days": 90, "replicates": 2, "population.size": shopper_count}
    override_flags = [f"--set={key}={value}" for key, value in overrides.items()]
    yield (
        "fit",
        ["fit", log_path, "--out", world_directory, "--keep-customers"],
        lambda: footfall.fit(log_path, world_directory, keep_customers=True),
    )
    yield (
        "run",
        ["run", *override_flags, "--out", study_directory],
        lambda: footfall.run(None, directory / "python_study", set=overrides),
    )
    yield "report", ["report", study_directory], lambda: footfall.report(study_directory)
    yield (
        "export",
        ["export", *override_flags, "--out", directory / "dataset"],
        lambda: footfall.export(None, directory / "python_dataset", set=overrides),
    )
    yield (
        "validate",
        ["validate", world_directory, "--out", directory / "validation"],
        lambda: footfall.validate(world_directory, None, directory / "validation"),
    )
    yield (
        "forecast",
        ["forecast", world_directory, "--days=90", "--out", directory / "forecast.csv"],
        lambda: footfall.forecast(world_directory, 90),
    )
    recommenders = "popular,buy-again,als"
    yield (
        "evaluate",
        ["evaluate", log_path, "--recommenders", recommenders],
        lambda: footfall.evaluate(log_path, recommenders),
    )
    yield (
        "calibrate",
        ["calibrate", *override_flags, "--set=days=14", "--click-rate=0.01", "--recommender=popular"],
        lambda: footfall.calibrate(
            None, click_rate=0.01, recommender="popular", set=overrides | {"days": 14}
        ),
    )
    yield (
        "population sample",
        ["population", "sample", world_directory, "-n", shopper_count, "--out", profiles_path],
        lambda: footfall.sample_population(world_directory, shopper_count, directory / "python_profiles.csv"),
    )
    yield (
        "population fit",
        ["population", "fit", profiles_path, "--out", model_directory],
        lambda: footfall.fit_population(profiles_path, model_directory),
    )


def main():
    full_log = pd.read_csv(sys.argv[1], dtype=str)
    users = full_log[sys.argv[2]]
    sampled_log = full_log[users.isin(users.dropna().unique()[::10])]
    timings = {}
    for size_label, log in (("small", sampled_log), ("large", full_log)):
        with tempfile.TemporaryDirectory() as directory:
            log_path = Path(directory, "log.csv")
            log.to_csv(log_path, index=False)
            for command, arguments, call_api in generate_cases(log_path, len(log), Path(directory)):
                # `validate` exits with code 1 if the world differs from the log.
                exit_codes = (0, 1) if command == "validate" else (0,)
                cli_seconds, _ = time_command(*arguments, expected_exit_codes=exit_codes)
                start_time = time.perf_counter()
                call_api()
                api_seconds = time.perf_counter() - start_time
                timings.setdefault(command, {}).update(
                    {size_label: cli_seconds, f"{size_label}, Python": api_seconds}
                )
                print(command, timings[command], file=sys.stderr, flush=True)
    print(pd.DataFrame(timings).T.sort_values("large", ascending=False).round(1).to_string())


if __name__ == "__main__":
    main()
