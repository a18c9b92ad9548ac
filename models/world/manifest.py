"""The file names of a saved world, and access to its manifest `world.json` without loading any model."""

import json
from pathlib import Path
from typing import Any

from footfall.core.errors import InputError
from footfall.core.filesystem import check_output_directory
from footfall.datasets.logs.summary import LogSummary
from footfall.models.world.storage_keys import LOG_SUMMARY_KEYS, from_stored

MANIFEST_FILE = "world.json"
CUSTOMER_FILES = ("customers.parquet", "history.parquet", "customers.safetensors")
_WORLD_FILES = (
    "world.json",
    "world.safetensors",
    "items.parquet",
    "population.json",
    "population.safetensors",
    *CUSTOMER_FILES,
)
WORLD_FORMAT: dict[str, Any] = {"format": "footfall-world", "version": 1}


def read_manifest(directory: Path) -> dict[str, Any]:
    """Read the manifest in `directory`. Raise `InputError` if it is unreadable or has another format or version."""
    try:
        manifest = json.loads((directory / MANIFEST_FILE).read_text("utf-8"))
    except (OSError, ValueError):
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != WORLD_FORMAT["format"]:
        raise InputError(
            f"{directory} is not a world: it has no readable {MANIFEST_FILE}. Specify the directory of a saved world."
        )
    if manifest.get("version") != WORLD_FORMAT["version"]:
        raise InputError(f"The world in {directory} was saved by a newer Footfall. Upgrade to open it.")
    return manifest


def read_log_summary(directory: Path) -> LogSummary:
    manifest = read_manifest(directory)
    return LogSummary(**from_stored(manifest, LOG_SUMMARY_KEYS))


def check_world_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is new, is empty, or contains a world that can be replaced."""
    check_output_directory(directory, MANIFEST_FILE, WORLD_FORMAT["format"], _WORLD_FILES)
