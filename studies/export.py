"""Export of one run as a synthetic data set: tables of events, users and items, and a manifest of the settings."""

import json
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from footfall.core.filesystem import atomic_directory_write, check_output_directory
from footfall.core.versions import get_versions
from footfall.datasets.writers.table_writer import write_table
from footfall.models.recommenders.base import Shop
from footfall.simulation.config.loader import ScenarioFile
from footfall.simulation.market.model import Market
from footfall.simulation.planning.assumption_sampling import sample_assumptions
from footfall.simulation.planning.fingerprint import find_optional_libraries
from footfall.simulation.planning.plan import Plan
from footfall.simulation.recorders.event_writer import EventWriter
from footfall.simulation.worlds.source import WorldSource
from footfall.studies.market_factory import create_market

EXPORT_MANIFEST_FILE = "about.json"
EXPORT_FORMAT_ID = "footfall-export"


@dataclass(frozen=True)
class ExportedDataset:
    """The data set that `footfall.export` wrote to `directory`. Each access to a table reads its file."""

    directory: Path
    file_format: str  # "parquet" or "csv"

    @property
    def events(self) -> pd.DataFrame:
        return self._read_table("events", parse_dates=["time"])

    @property
    def users(self) -> pd.DataFrame:
        return self._read_table("users")

    @property
    def items(self) -> pd.DataFrame:
        return self._read_table("items")

    def _read_table(self, table_name: str, **csv_options: Any) -> pd.DataFrame:
        path = self.directory / f"{table_name}.{self.file_format}"
        if self.file_format != "csv":
            return pd.read_parquet(path)
        # By default, pandas would parse the id "007" as 7 and the region "NA" as a missing value.
        csv_options |= {"keep_default_na": False, "na_values": [""]}
        item_ids = pd.read_csv(self.directory / "items.csv", usecols=["item"], dtype=str, na_filter=False)[
            "item"
        ]
        # Parse the ids as integers only if none has a leading zero and all fit in int64 (at most 18 digits).
        item_dtype = "int64" if item_ids.str.fullmatch("0|[1-9][0-9]{0,17}").all() else "str"
        return pd.read_csv(path, dtype={"item": item_dtype, "category": "str"}, **csv_options)


def export_dataset(
    scenario_file: ScenarioFile,
    recommender: str | None,
    output_directory: Path,
    file_format: str,
    relabel: bool,
) -> ExportedDataset:
    """Simulate replicate 0 of the arm `recommender`, and write the data set to `output_directory` atomically.

    `recommender` defaults to the baseline. `output_directory` must be new or empty.
    """
    check_output_directory(output_directory, EXPORT_MANIFEST_FILE, EXPORT_FORMAT_ID, replaceable_patterns=())
    with atomic_directory_write(output_directory, marker_name=EXPORT_MANIFEST_FILE) as staging_directory:
        market, plan, arm = create_market(scenario_file, recommender, replicate=0, threads=None)
        with closing(market):
            _write_dataset(market, plan, arm, staging_directory, file_format, relabel)
    return ExportedDataset(output_directory.absolute(), file_format)


def _write_dataset(
    market: Market, plan: Plan, arm: str, directory: Path, file_format: str, relabel: bool
) -> None:
    """Simulate `market` for the scenario's days, and write the tables and the manifest to `directory`.

    `arm` is the name of the market's arm. With `relabel`, the items are anonymised by `_relabel_items`.
    """
    scenario = plan.scenario
    shop = _relabel_items(market.shop) if relabel else market.shop.copy()
    log_summary = WorldSource(scenario.world).log_summary
    if not log_summary.has_prices:
        # Every price is the placeholder 1. Drop the column, or a world fitted from this export would use those prices.
        shop = replace(shop, items=shop.items.drop(columns="price"))
    include_impressions = scenario.output.events == "all"
    events_path = directory / f"events.{file_format}"
    with closing(
        EventWriter(events_path, shop, scenario.slate, include_impressions, renumber_visits=True)
    ) as writer:
        market.listeners.append(writer.append)
        for _ in range(scenario.days):
            market.step()
    items = shop.items.sort_values("item") if relabel else shop.items
    for table_name, table in (("users", shop.users), ("items", items)):
        write_table(
            pa.Table.from_pandas(table, preserve_index=False), directory / f"{table_name}.{file_format}"
        )
    manifest = {
        "format": EXPORT_FORMAT_ID,
        "version": 1,
        "note": "Synthetic data from the Footfall simulator. No user or event is real.",
        "recommender": arm,
        "action": log_summary.action,
        "items_relabelled": relabel,
        "assumed": sample_assumptions(scenario, 0),
        "scenario": _strip_directories(scenario.model_dump(mode="json")),
        "versions": get_versions(find_optional_libraries(plan.scenario, plan.plugin_sources)),
    }
    (directory / EXPORT_MANIFEST_FILE).write_text(json.dumps(manifest, indent=2, ensure_ascii=False), "utf-8")


def _relabel_items(shop: Shop) -> Shop:
    """Return `shop` with shuffled integers as item ids, and no item attributes except category, price and tags."""
    items = shop.items.filter(["item", "category", "price", "tags"])
    return replace(
        shop, items=items.assign(item=1 + np.random.default_rng(shop.seed).permutation(len(items)))
    )


def _strip_directories(value: Any) -> Any:
    """Replace every absolute path in the JSON `value` by its file name, so that an export reveals no local paths."""
    if isinstance(value, dict):
        return {key: _strip_directories(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(_strip_directories, value))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
