"""`Validation`, the result of validating a world, and the names of its output files."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

VALIDATION_FORMAT_ID = "footfall-validation"
VALIDATION_SUMMARY_FILE = "validation.json"
VALIDATION_REPORT_FILE = "validation.html"


@dataclass(frozen=True, eq=False)
class Validation:
    """The result of `footfall.validate`. See docs/validation.md."""

    # One row per statistic. Columns: statistic, log, simulated, kind, distance, halves, tolerance, verdict. `kind`
    # names the distance function. `halves` is the sampling error, estimated from random halves of the users.
    table: pd.DataFrame
    passed: bool  # true if no statistic has the verdict "differs"
    conclusion: str
    notes: list[str]
    report: Path  # path of the HTML report
