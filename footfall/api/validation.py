"""`validate`, which compares the logs that a world simulates with an observed log."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from footfall.analysis.validation.result import (
    VALIDATION_FORMAT_ID,
    VALIDATION_REPORT_FILE,
    VALIDATION_SUMMARY_FILE,
    Validation,
)
from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError
from footfall.core.filesystem import check_output_directory
from footfall.datasets.logs.options import check_log_options
from footfall.simulation.worlds.source import WorldSource

if TYPE_CHECKING:
    import pandas as pd

    from footfall.datasets.logs.log import PurchaseLog
    from footfall.models.world.world import World


def validate(
    world: str | Path | World,
    log: str | Path | pd.DataFrame | PurchaseLog | None = None,
    out: str | Path | None = None,
    *,
    shoppers: int | None = None,
    seed: int = 1,
    progress: Callable[[str, float | None], None] = lambda stage, fraction: None,
    **options: Any,
) -> Validation:
    """Simulate `world` without a recommender, compare it with `log`, and write a report to the directory `out`.

    `log` defaults to the log that the world was fitted from. The log is read with the same log options as when the
    world was fitted, except for those that `options` overrides. `shoppers` is the minimum total number of shoppers to
    simulate.
    """
    check_log_options("validate", options)
    check_scalar("seed", seed, 0, 2**63 - 1, integer=True)
    if shoppers is not None:
        check_scalar("shoppers", shoppers, 20, 10_000_000, integer=True)
    world_or_source = WorldSource(str(world)) if isinstance(world, str | Path) else world
    if log is None and world_or_source.log_summary.is_declared:
        raise InputError(
            "A declared world was not fitted from a log. Specify one: footfall validate WORLD LOG."
        )
    world_name = Path(world_or_source.name).stem if isinstance(world_or_source, WorldSource) else "world"
    output_directory = Path("results", f"validation-{world_name}") if out is None else Path(out).expanduser()
    check_output_directory(
        output_directory,
        VALIDATION_SUMMARY_FILE,
        VALIDATION_FORMAT_ID,
        (VALIDATION_SUMMARY_FILE, VALIDATION_REPORT_FILE),
    )

    from footfall.analysis.validation.pipeline import validate_world

    return validate_world(
        world_or_source,
        log,
        options,
        world_name=world_name,
        output_directory=output_directory,
        total_shopper_count=shoppers and int(shoppers),
        seed=int(seed),
        progress=progress,
    )
