"""Functions that fit a world from a log, load a world and forecast the visits of the log's customers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError
from footfall.datasets.logs.options import LogOptions, check_log_options
from footfall.datasets.logs.provenance import record_provenance
from footfall.models.timing.options import TimingOptions, resolve_timing_options
from footfall.models.world.manifest import check_world_directory
from footfall.simulation.worlds.source import WorldSource

if TYPE_CHECKING:
    import pandas as pd

    from footfall.datasets.logs.log import PurchaseLog
    from footfall.models.world.world import World


def fit(
    log: str | Path | pd.DataFrame,
    out: str | Path | None = None,
    *,
    timing: str | TimingOptions = "default",
    decays: Sequence[float] | None = None,
    keep_customers: bool = False,
    on_read: Callable[[PurchaseLog], None] = lambda log: None,
    **options: Any,
) -> World:
    """Fit a world from the event log `log`, and save it in the directory `out` unless that is None.

    `timing` selects the model of visit times, and `decays` overrides that model's decay times, in hours. If
    `keep_customers` is true, the world stores the ids and histories of the log's customers. `options` are the log
    options of the `footfall fit` command. `on_read` is called with the cleaned log before the fit; the log's
    `parse_report` describes how the table was parsed.
    """
    check_log_options("fit", options)
    log_options = LogOptions(**options)
    timing_options = resolve_timing_options(timing, decays)
    if out is not None:
        check_world_directory(Path(out).expanduser())

    from footfall.datasets.reader import read_log
    from footfall.models.world.world import World

    purchase_log = read_log(log, log_options)
    on_read(purchase_log)
    world = World.fit(purchase_log, timing_options, bool(keep_customers))
    world = replace(world, origin=record_provenance(log, log_options, world.log_summary))
    if out is not None:
        world.save(Path(out).expanduser())
    return world


def load_world(name: str | Path) -> World:
    """Load a world.

    `name` is the name of a bundled world, the path of a YAML file that declares a world, or the directory of a saved
    world.
    """
    return WorldSource(str(name)).load()


def forecast(world: str | Path | World, days: int, out: str | Path | None = None) -> pd.DataFrame:
    """Forecast the visits of each customer in the log, for the `days` days after the end of the log.

    The result contains the expected number of visits, the time of the next visit and the category that triggers that
    visit. It is also written to `out`, a .csv or .parquet file, unless `out` is None. `world` must have been fitted
    with `keep_customers`.
    """
    check_scalar("days", days, 1, 3_650, integer=True)

    from footfall.datasets.writers.table_writer import check_table_output_path, save_frame

    if out is not None:
        check_table_output_path(Path(out), ["user", "expected_visits", "next_time", "next_category"])
    world_or_source = WorldSource(str(world)) if isinstance(world, str | Path) else world
    # A world without customers is rejected without being loaded.
    loaded_world = (
        world_or_source.load()
        if isinstance(world_or_source, WorldSource) and world_or_source.log_summary.has_customers
        else world_or_source
    )
    if isinstance(loaded_world, WorldSource) or loaded_world.customers is None:
        raise InputError("This world stores no customers to forecast for. Fit it with --keep-customers.")
    table = loaded_world.customers.forecast(loaded_world.timing, loaded_world.log_summary, int(days))
    if out is not None:
        save_frame(table, Path(out))
    return table
