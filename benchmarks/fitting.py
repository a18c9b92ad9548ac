"""Time and peak memory of `footfall fit` on the grocery log as CSV, and on ten copies of its customers."""

import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from memory import measure_peak_memory

from footfall.datasets.grocery import read_grocery

CLI_SCRIPT = Path(__file__).parents[1] / "run.py"


def write_log(path, copy_count):
    """Write `copy_count` copies of the grocery log, with distinct user ids, as CSV. Return the total row count."""
    log = read_grocery()
    lines = log.lines
    rows = lines[["quantity"]].assign(
        time=log.visits["time"].to_numpy("datetime64[s]")[lines["visit"]],
        item=log.items["item"].to_numpy()[lines["item"]],
        category=log.items["category"].astype(str).to_numpy()[lines["item"]],
        amount=lines["spend"],
    )
    copies = (rows.assign(user=lines["user"] + i * len(log.users)) for i in range(copy_count))
    pyarrow.csv.write_csv(pa.concat_tables(pa.Table.from_pandas(copy) for copy in copies), path)
    return copy_count * len(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "log.csv")
        world_directory = Path(directory, "world")
        for label, copy_count in (("first use", 1), ("grocery", 1), ("ten times", 10)):
            row_count = write_log(log_path, copy_count)
            start_time = time.perf_counter()
            peak_bytes = measure_peak_memory(
                [sys.executable, CLI_SCRIPT, "fit", log_path, "--out", world_directory]
            )
            seconds = time.perf_counter() - start_time
            print(f"{label:10} {row_count:12,} rows {seconds:6.1f} s {peak_bytes / 2**30:5.2f} GB")
