"""The provenance of a world: the files and options from which its log can be read again.

A world is the saved set of models that were fitted on a log. Because a world may be given to other people, its
provenance contains file names without directories. The absolute paths are recorded separately in the user's cache
directory.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from footfall.core.errors import InputError
from footfall.core.filesystem import get_cache_directory
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.logs.summary import LogSummary

TABLE_OPTIONS = ("log", "users", "items")
BUNDLED_PROVENANCE = {"log": "grocery", "bundled": True}
# The options that `restore_log_options` does not copy directly from the provenance.
_UNRESTORED_OPTIONS = {*TABLE_OPTIONS, "joined", "left"}

# Maps option name to value, for the options that differ from their defaults. It is stored as "origin" in world.json.
# The value of each of `TABLE_OPTIONS` is a file name, or None if the table was a DataFrame.
LogProvenance = dict[str, Any]


def record_provenance(source: Any, options: LogOptions, log_summary: LogSummary) -> LogProvenance:
    """Return the provenance of a log read from `source` with `options`, and record its file paths in the cache."""
    default_options = LogOptions()
    option_values = {"log": source} | {field.name: getattr(options, field.name) for field in fields(options)}
    provenance: LogProvenance = {}
    paths = {}
    for name, value in option_values.items():
        if name in TABLE_OPTIONS and isinstance(value, str | Path):
            path = Path(value).expanduser().resolve()
            provenance[name] = path.name
            paths[name] = str(path)
        elif name in TABLE_OPTIONS and value is not None:
            provenance[name] = None
        elif name not in TABLE_OPTIONS and value is not None:
            value = list(value) if name == "header" else value
            if value != getattr(default_options, name):
                provenance[name] = value
    # The JSON round trip converts NumPy scalars and dates to the types that they have when loaded from world.json.
    provenance = json.loads(
        json.dumps(provenance, default=lambda value: value.item() if hasattr(value, "item") else str(value))
    )
    if provenance.get("log") == "grocery" and not Path(paths["log"]).exists():
        return provenance | BUNDLED_PROVENANCE
    if paths:
        with suppress(OSError):  # Without the record, the files can still be located by name.
            _get_path_record_file(provenance, log_summary).parent.mkdir(parents=True, exist_ok=True)
            _get_path_record_file(provenance, log_summary).write_text(json.dumps(paths), "utf-8")
    return provenance


def find_source_table(
    provenance: LogProvenance, table_option: str, log_summary: LogSummary, search_directories: list[Path]
) -> Path | None:
    """Return the path of the file for `table_option` (one of `TABLE_OPTIONS`), or None if it cannot be located.

    The path recorded in the cache is tried first, and then the file name in each of `search_directories`.
    """
    if not provenance.get(table_option):
        return None
    candidates = [directory / Path(provenance[table_option]).name for directory in search_directories]
    with suppress(OSError, ValueError, KeyError, TypeError):
        recorded_paths = json.loads(_get_path_record_file(provenance, log_summary).read_text("utf-8"))
        candidates.insert(0, Path(recorded_paths[table_option]))
    return next((path for path in candidates if path.exists()), None)


def restore_log_options(
    provenance: LogProvenance,
    log_summary: LogSummary,
    search_directories: list[Path],
    overrides: dict[str, Any],
) -> LogOptions:
    """Return the options that were used to fit a world, updated with `overrides`.

    The users table is not restored, because it does not affect the purchase lines. The items table is located with
    `find_source_table`.
    """
    options = {
        field.name: provenance[field.name]
        for field in fields(LogOptions)
        if field.name in provenance.keys() - _UNRESTORED_OPTIONS
    }
    if "items" in provenance and "items" not in overrides:
        options["items"] = find_source_table(provenance, "items", log_summary, search_directories)
        if options["items"] is None:
            table_description = (
                f"{provenance['items']}, which was not found"
                if provenance["items"]
                else "passed as a DataFrame"
            )
            raise InputError(
                f"This world's log was read with an items table, {table_description}. Pass the table with --items."
            )
    return LogOptions(**options | overrides)


def _get_path_record_file(provenance: LogProvenance, log_summary: LogSummary) -> Path:
    """Return the cache file that records the absolute paths of a log's tables."""
    cache_key = json.dumps(
        [provenance, log_summary.counts, log_summary.total_spend, log_summary.first_day], sort_keys=True
    )
    return get_cache_directory() / "origins" / f"{hashlib.sha256(cache_key.encode()).hexdigest()[:16]}.json"
