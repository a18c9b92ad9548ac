"""`validate_world`, which loads a world and a real log, compares them and writes the validation's output files."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from footfall.analysis.validation.reference_log import read_reference_log
from footfall.analysis.validation.report import (
    format_validation_conclusion,
    format_validation_notes,
    render_validation_report,
)
from footfall.analysis.validation.result import (
    VALIDATION_FORMAT_ID,
    VALIDATION_REPORT_FILE,
    VALIDATION_SUMMARY_FILE,
    Validation,
)
from footfall.analysis.validation.validator import DIFFERS, WorldValidator
from footfall.core.filesystem import atomic_directory_write
from footfall.datasets.logs.log import PurchaseLog
from footfall.datasets.logs.provenance import BUNDLED_PROVENANCE
from footfall.models.world.world import World
from footfall.simulation.worlds.source import FITTED_WORLDS, WorldSource


def validate_world(
    world: World | WorldSource,
    log: str | Path | pd.DataFrame | PurchaseLog | None,
    log_overrides: dict[str, Any],
    *,
    world_name: str,
    output_directory: Path,
    total_shopper_count: int | None,
    seed: int,
    progress: Callable[[str, float | None], None],
) -> Validation:
    """Compare logs simulated from `world` with `log`, and write the report and the summary to `output_directory`.

    If `log` is None, read the log that the world was fitted from. The log is read with the options that the world
    was fitted with, except for those in `log_overrides`. `world_name` identifies the world in the report.
    """
    # These directories are searched if a file that the world was fitted from is no longer at its original path.
    search_directories = [Path()]
    if isinstance(world, WorldSource):
        progress("Building the world (first use only)" if world.needs_fit else "Loading the world", None)
        search_directories.insert(0, world.directory.parent)
        world = (
            replace(world.load(), origin=BUNDLED_PROVENANCE) if world.name in FITTED_WORLDS else world.load()
        )
    progress("Reading the log", None)
    reference_log, notes = (
        (log, [])
        if isinstance(log, PurchaseLog)
        else read_reference_log(world, log, search_directories, log_overrides)
    )
    progress("Simulating", None)
    validator = WorldValidator(world, reference_log, total_shopper_count, seed)
    table, *histograms = validator.run(lambda fraction: progress("Simulating", fraction))

    notes += format_validation_notes(validator)
    validation = Validation(
        table=table,
        passed=DIFFERS not in set(table["verdict"]),
        conclusion=format_validation_conclusion(table),
        notes=notes,
        report=output_directory.absolute() / VALIDATION_REPORT_FILE,
    )
    with atomic_directory_write(output_directory, marker_name=VALIDATION_SUMMARY_FILE) as staging_directory:
        report_html = render_validation_report(world_name, validator, table, notes, *histograms)
        (staging_directory / VALIDATION_REPORT_FILE).write_text(report_html, "utf-8")
        (staging_directory / VALIDATION_SUMMARY_FILE).write_text(_serialize_summary(validation), "utf-8")
    return validation


def _serialize_summary(validation: Validation) -> str:
    """Return the contents of `validation.json`."""
    summary = {
        "format": VALIDATION_FORMAT_ID,
        "version": 1,
        "passed": validation.passed,
        "conclusion": validation.conclusion,
        "notes": validation.notes,
        "table": json.loads(validation.table.to_json(orient="records")),
    }
    return json.dumps(summary, indent=2, ensure_ascii=False)
