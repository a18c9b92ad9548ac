"""Reading of the real log that a world is validated against, and mapping to the world's items and categories."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from footfall.core.errors import InputError
from footfall.datasets.logs.log import OTHER_LABEL, PurchaseLog
from footfall.datasets.logs.options import MAX_CATEGORIES
from footfall.datasets.logs.provenance import find_source_table, restore_log_options
from footfall.datasets.parsing.values import match_ids
from footfall.datasets.reader import read_bundled_log, read_log
from footfall.models.world.world import World


def read_reference_log(
    world: World, source: Any, search_directories: list[Path], overrides: dict[str, Any]
) -> tuple[PurchaseLog, list[str]]:
    """Read a log with the options that `world` was fitted with, and return the log and notes for the user.

    If `source` is None, read the log that the world was fitted from. Files that have moved are looked up in
    `search_directories`. `overrides` replaces individual log options. If the fit ended at an `until` date and
    `overrides` sets no period, read the held-out period from that date on, provided that it has enough data.
    """
    origin = world.origin
    log_summary = world.log_summary
    # A bundled log takes precedence over a local file with the same name.
    is_bundled = source is None and origin.get("bundled")
    if source is None and not is_bundled:
        source = find_source_table(origin, "log", log_summary, search_directories)
        if not source:
            reason = (
                f"This world was fitted from {origin['log']}, which was not found at its original path, next to "
                "the world or in the working directory."
                if origin.get("log")
                else "This world was not fitted from a file, so it has no log path."
            )
            raise InputError(f"{reason} Specify the log: footfall validate WORLD LOG.")
    options = restore_log_options(origin, log_summary, search_directories, overrides)
    if log_summary.is_declared:
        # Avoid pooling small categories, so that every declared category can be matched.
        options = replace(options, categories=MAX_CATEGORIES)
    read_source = read_bundled_log if is_bundled else lambda options: read_log(source, options)
    if options.until is None or overrides.keys() & {"since", "until"}:
        return read_source(options), []
    try:
        return read_source(replace(options, since=options.until, until=None)), []
    except InputError:
        # An error that is unrelated to the period is raised again by the second read.
        return read_source(options), [
            f"The log has too little data from {options.until} on for a comparison."
        ]


def map_log_to_world(log: PurchaseLog, world: World) -> pd.DataFrame:
    """Return the lines of `log` with the columns of a synthetic log, and the world's item and category indices.

    Items that are not in the world's catalogue get indices from `len(world.catalogue)` on, like the successor items of
    a synthetic log. Those indices are never matched between logs. Lines without a matching category get category -1.
    """
    catalogue = world.catalogue
    category_names = pd.Index(world.log_summary.categories)
    catalogue_rows = match_ids(pd.Index(log.items["item"]), pd.Index(catalogue["item"]))
    is_matched = catalogue_rows >= 0
    catalogue_categories = catalogue["category"].cat.codes.to_numpy()[catalogue_rows]
    labels = log.items["category"].astype(str)
    log_categories = category_names.get_indexer(labels)
    if world.log_summary.is_declared:
        # A declared world has generated item ids, which can coincide with those of the log.
        is_matched &= catalogue_categories == log_categories
    elif labels.str.fullmatch(r"GROUP \d+|ALL").all() and len(category_names) > 1:
        # Item clusters from different periods are unrelated, even if their generated names are equal.
        log_categories[:] = -1
    elif "subcategory" in log.items:
        # The reader pools the categories that are small in the period read, and keeps their names in `subcategory`.
        unpooled_categories = category_names.get_indexer(log.items["subcategory"].astype(str))
        log_categories = np.where(
            (labels == OTHER_LABEL) & (unpooled_categories >= 0), unpooled_categories, log_categories
        )
    if OTHER_LABEL in category_names:
        log_categories[log_categories < 0] = category_names.get_loc(OTHER_LABEL)
    item_indices = np.where(is_matched, catalogue_rows, len(catalogue) + np.cumsum(~is_matched) - 1)
    line_items = log.lines["item"].to_numpy()
    return log.lines[["user", "visit", "quantity", "spend"]].assign(
        time=log.visits["time"].to_numpy()[log.lines["visit"]],
        item=item_indices[line_items],
        category=np.where(is_matched, catalogue_categories, log_categories)[line_items],
    )
