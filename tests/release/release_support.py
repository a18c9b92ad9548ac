"""Helpers shared by generate_fixtures.py and the tests in this directory.

generate_fixtures.py records results from a released version, and the tests recompute them with the current code. These
helpers must run with both versions, so they use only documented public names of Footfall.
"""

import hashlib
import io
import json
import lzma
import sys
import tarfile
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import footfall

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "a9fee90"
ARCHIVE_NAME = "saved.tar.xz"
RUN_METRICS = ["visits", "purchases", "revenue", "impressions", "slate_clicks"]
REPLICATE_COUNT = 10


def read_json(name):
    return json.loads((FIXTURE_DIRECTORY / name).read_text("utf-8"))


@cache
def read_archive():
    return lzma.decompress((FIXTURE_DIRECTORY / ARCHIVE_NAME).read_bytes())


def extract_fixtures(output_directory, *names):
    """Extract the archive's top-level files and directories in `names`, or all if none is given."""
    with tarfile.open(fileobj=io.BytesIO(read_archive())) as archive:
        members = [member for member in archive if not names or member.name.split("/")[0] in names]
        archive.extractall(output_directory, members, filter="data")


def to_columns(table):
    """Return a mapping from each column name of the DataFrame `table` to a JSON-compatible list of its values.

    The result does not depend on the default dtypes of the installed pandas version.
    """
    columns = {}
    for name, values in table.items():
        is_temporal = pd.api.types.infer_dtype(values) in ("date", "datetime", "datetime64")
        cells = [pd.Timestamp(cell).isoformat() for cell in values] if is_temporal else values.tolist()
        columns[str(name)] = [
            None if is_missing else cell for cell, is_missing in zip(cells, values.isna(), strict=True)
        ]
    return json.loads(json.dumps(columns, default=list))


def compute_digests(table):
    """Return a mapping from each column name to a digest of the column's values, in row order."""
    return {name: compute_digest(json.dumps(cells).encode()) for name, cells in to_columns(table).items()}


def compute_digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def compute_file_digests(directory):
    """Return a mapping from relative path to digest, for every file under `directory` except digests.json."""
    return {
        path.relative_to(directory).as_posix(): compute_digest(path.read_bytes())
        for path in sorted(directory.rglob("*"))
        if path.is_file() and path.name != "digests.json"
    }


def measure_run(world_directory, population, output_directory):
    """Run a short study with the `popular` recommender, and return statistics of the metrics in `RUN_METRICS`.

    Each metric is averaged over the days of each replicate. The result maps the metric's name to the mean and the
    standard error of these averages.
    """
    scenario = {
        "world": str(world_directory),
        "days": 14,
        "replicates": REPLICATE_COUNT,
        "assumptions": "fixed",
        "population": population,
        "warmup": {"days": 14},
        "recommenders": ["popular"],
    }
    metrics = footfall.run(scenario, output_directory, jobs=1, threads=1).metrics
    means = metrics.groupby(["metric", "replicate"], observed=True)["value"].mean()
    return {name: {"mean": means[name].mean(), "standard_error": means[name].sem()} for name in RUN_METRICS}


def run_command(*arguments):
    """Call the `footfall` console script in this process, and return its exit code and output."""
    main = entry_points(group="console_scripts")["footfall"].load()
    output = io.StringIO()
    with (
        patch.object(sys, "argv", ["footfall", *map(str, arguments)]),
        redirect_stdout(output),
        redirect_stderr(output),
    ):
        try:
            exit_code = main()
        except SystemExit as error:
            exit_code = error.code
    return exit_code or 0, output.getvalue()
