"""A round-trip check of fitting: the grocery world is compared with a world fitted to one year of its exported log.

Both worlds are simulated with 50,000 shoppers.
"""

import tempfile
from pathlib import Path

import pandas as pd

import footfall

SHOPPER_COUNT = 50_000
DAY_COUNT = 364


def measure_daily_rates(world):
    """Return the visits, the revenue and the lines of each category in `world`, per shopper and day."""
    scenario = {
        "world": str(world),
        "population": {"size": SHOPPER_COUNT},
        "days": DAY_COUNT,
        "seed": 2,
        "recommenders": ["none"],
        "start": "2019-01-01",
    }
    market = footfall.open_market(scenario)
    totals = 0
    for _ in range(DAY_COUNT):
        market.step()
        events = market.yesterday.events
        lines_by_category = market.shop.items["category"].take(events["item"]).value_counts().rename(str)
        revenue = (events["price"] * events["quantity"]).sum()
        daily_totals = pd.Series({"visits": len(market.yesterday.visits), "revenue": revenue})
        totals += pd.concat([daily_totals, lines_by_category]).sort_index()
    return totals / SHOPPER_COUNT / DAY_COUNT


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        world_directory = Path(directory, "world")
        scenario = {"world": "grocery", "population": {"size": 20_000}, "days": 365}
        dataset = footfall.export(scenario, Path(directory, "data"))
        footfall.fit(dataset.directory / "events.parquet", world_directory)
        table = pd.DataFrame(
            {"original": measure_daily_rates("grocery"), "refitted": measure_daily_rates(world_directory)}
        )
    print(table.assign(ratio=table["refitted"] / table["original"]).round(4))
