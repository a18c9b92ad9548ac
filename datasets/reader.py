"""The pipeline that reads a transaction table and converts it into a cleaned `PurchaseLog`."""

from dataclasses import fields, replace
from datetime import date
from pathlib import Path
from typing import cast

import pandas as pd

from footfall.core.errors import InputError
from footfall.datasets.grocery import read_grocery
from footfall.datasets.logs.canonical_order import sort_canonically
from footfall.datasets.logs.catalogue import add_categories_and_costs
from footfall.datasets.logs.cleaning import CleanedEvents, clean_events
from footfall.datasets.logs.log import MIN_LOG_COUNTS, PurchaseLog
from footfall.datasets.logs.observation_windows import find_window_columns, read_observation_windows
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.logs.raw_events import read_raw_events
from footfall.datasets.logs.user_attributes import select_user_attributes
from footfall.datasets.parsing.table_reader import read_table


def read_log(source: str | Path | pd.DataFrame, options: LogOptions) -> PurchaseLog:
    """Read and clean a purchase log from a file, a DataFrame or the bundled log named "grocery"."""
    if is_bundled_log(source):
        return read_bundled_log(options)
    events = read_raw_events(read_table(source, encoding=options.encoding, header=options.header), options)
    cleaned = clean_events(events, options)
    _check_log_size(events.table_name, cleaned, events.action_by_code)
    summary_fields = cleaned.summary_fields
    parse_report = events.parse_report | cleaned.parse_report
    lines, user_indices, item_indices = sort_canonically(
        cleaned.lines, events.user_ids, pd.Index(events.items["item"])
    )
    users = pd.DataFrame({"user": events.user_ids[user_indices]})
    observation_windows = None
    if user_table := events.user_table:
        if window_columns := find_window_columns(user_table, options):
            # The report key "watched" labels the description of the observation windows.
            observation_windows, parse_report["watched"] = read_observation_windows(
                events, user_table, window_columns, user_indices, lines, options
            )
        attributes, parse_report["user attributes"] = select_user_attributes(
            user_table, user_indices, events.user_ids, window_columns.values()
        )
        users = users.join(attributes)
    if "item" not in events.column_by_role:
        fallback_description = (
            "each category is one item" if "category" in events.column_by_role else "there is one product"
        )
        parse_report["items"] = f"no item column, so {fallback_description}; specify a column with --item"
    summary_fields |= {"resolution_seconds": events.resolution_seconds, "timezone": events.timezone}
    summary_fields["currency"] = events.currency if summary_fields["has_prices"] else None
    catalogue = events.items.iloc[item_indices].reset_index(drop=True)
    del events, cleaned  # Each uses about as much memory as the source table.

    catalogue, catalogue_report = add_categories_and_costs(catalogue, lines, options.categories)
    # Categories are in order of first appearance, so that ties in spend are not broken by category name.
    category = pd.Categorical(catalogue["category"], catalogue["category"].unique())
    log = PurchaseLog.from_purchases(
        lines.assign(category=category[lines["item"].to_numpy()]), **summary_fields
    )
    catalogue = catalogue.iloc[log.items["item"]].reset_index(drop=True)
    catalogue = catalogue.assign(category=log.items["category"])
    catalogue = catalogue[["item", "category", *catalogue.columns.drop(["item", "category"])]]
    return replace(
        log,
        users=users,
        items=catalogue,
        parse_report=parse_report | catalogue_report,
        observation_windows=observation_windows,
    )


def is_bundled_log(source: str | Path | pd.DataFrame) -> bool:
    """Return whether `source` is the name "grocery" and no file of that name exists."""
    return not isinstance(source, pd.DataFrame) and str(source) == "grocery" and not Path(source).exists()


def read_bundled_log(options: LogOptions) -> PurchaseLog:
    """Read the bundled grocery log. Raise `InputError` if `options` sets any field but `since` and `until`."""
    default_options = LogOptions(since=options.since, until=options.until)
    for field in fields(options):
        value = getattr(options, field.name)
        default = getattr(default_options, field.name)
        if value is not default and (default is None or value != default):
            raise InputError(
                "There is no file 'grocery', so this is the bundled log, whose columns and cleaning "
                f"are fixed. Remove --{field.name.replace('_', '-')}, or pass the path of a file."
            )
    log = read_grocery(cast(date | None, options.since), cast(date | None, options.until))
    return replace(log, parse_report={"log": "the bundled grocery log, because there is no file 'grocery'"})


def _check_log_size(table_name: str, cleaned: CleanedEvents, action_by_code: dict[str, str]) -> None:
    """Raise `InputError` if `cleaned` has fewer users, days or visits than `MIN_LOG_COUNTS` requires."""
    lines = cleaned.lines
    target_action = cleaned.summary_fields["action"]
    dropped_row_counts = cleaned.summary_fields["dropped_row_counts"]
    day_count = (lines["time"].max().date() - lines["time"].min().date()).days + 1 if len(lines) else 0
    counts = {"users": lines["user"].nunique(), "days": day_count, "visits": lines["visit"].nunique()}
    unmet_requirements = [
        f"{minimum} {unit} ({minimum - counts[unit]} more)"
        for unit, minimum in MIN_LOG_COUNTS.items()
        if counts[unit] < minimum
    ]
    if not unmet_requirements:
        return
    message = (
        f"{table_name} is too small to fit. It has {len(lines):,} usable '{target_action}' rows: "
        f"{', '.join(f'{count:,} {unit}' for unit, count in counts.items())}. "
        f"A world requires at least {' and '.join(unmet_requirements)}."
    )
    if dropped_row_counts:
        drop_summary = ", ".join(f"{reason} {count:,}" for reason, count in dropped_row_counts.items())
        message += f" Rows dropped: {drop_summary}."
    if any(
        reason.startswith("action is") and count > len(lines) for reason, count in dropped_row_counts.items()
    ):
        ignored_codes = [
            code for code, action in action_by_code.items() if action in (target_action, "ignore")
        ]
        suggested_mapping = ",".join(f"{code}=ignore" for code in ignored_codes)
        message += f' To learn from a weaker action, pass --actions "{suggested_mapping}".'
    raise InputError(message)
