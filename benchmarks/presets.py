"""A check that the bundled Double-12 and COVID scenarios reproduce the figures that their presets are calibrated to.

python benchmarks/presets.py [KEY=VALUE ...]

Each scenario runs without a recommender, with and without its shock. This checks calibration, not prediction. The
arguments override scenario keys, for example population.size=10000. The files in scenarios/shocks cite the sources.
"""

import sys
from contextlib import closing

import numpy as np
import pandas as pd

import footfall
from footfall.agents.state.event_batch import EventBatch
from footfall.simulation.config.loader import load_scenario

DOUBLE12_FIRST_HOUR_FRACTION = 0.128  # fraction of the purchases of 12 December that occur in its first hour
DOUBLE12_TARGET_MULTIPLIERS = pd.DataFrame(
    {
        "click": [1.06, 1.12, 1.30, 1.81, 1.09, 1.07],
        "collect": [1.13, 1.15, 1.23, 1.38, 1.04, 1.07],
        "cart": [1.13, 1.18, 1.51, 2.36, 1.01, 0.98],
        "buy": [0.99, 0.92, 0.92, 4.37, 1.00, 1.00],
    },
    pd.period_range("2014-12-09", periods=6),
)
COVID_TARGET_CHANGES = pd.DataFrame(
    {
        "grocery": [0.29, 0.13, 0.14, 0.09, 0.08, 0.07, 0.10],
        "restaurants": [-0.30, -0.63, -0.50, -0.36, -0.22, -0.29, 0.05],
        "clothing": [-0.32, -0.57, -0.37, -0.17, -0.06, -0.06, 0.14],
        "transport": [-0.45, -0.75, -0.68, -0.60, -0.56, -0.55, -0.24],
        "medical": [-0.24, -0.56, -0.38, -0.19, -0.09, -0.04, 0.01],
    },
    pd.PeriodIndex(["2020-03", "2020-04", "2020-05", "2020-06", "2020-09", "2020-12", "2021-06"], freq="M"),
)


def simulate_totals(scenario_name, overrides, aggregate_events):
    """Yield the totals over all replicates of a scenario, first with its shocks and then without.

    `aggregate_events(events, items)` returns a series with a two-level index for up to one week of events. The totals
    have the first level as rows and the second level as columns.
    """
    scenario = load_scenario(scenario_name, overrides).scenario
    for shock_overrides in ([], ["shocks=[]"]):
        weekly_totals = []
        for replicate_index in range(scenario.replicates):
            market = footfall.open_market(
                scenario_name, "none", replicate_index, set=[*overrides, *shock_overrides]
            )
            with closing(market):
                batches = []
                market.listeners.append(batches.append)
                for day_index in range(0, scenario.days, 7):
                    market.advance(24 * min(7, scenario.days - day_index))
                    events = EventBatch.concatenate(batches).to_frame()
                    weekly_totals.append(aggregate_events(events, market.shop.items))
                    batches.clear()
        yield pd.concat(weekly_totals).groupby(level=[0, 1], observed=True).sum().unstack(fill_value=0)


def measure_double12(*overrides):
    """Return the daily multipliers by action, and the fraction of 12 December's purchases in its first hour."""

    def count_hourly_actions(events, items):
        return events.groupby([events["time"].dt.floor("h"), "action"], observed=True).size()

    shocked_hourly, baseline_hourly = simulate_totals("double12", overrides, count_hourly_actions)
    shocked_daily, baseline_daily = (
        counts.groupby(counts.index.to_period("D")).sum() for counts in (shocked_hourly, baseline_hourly)
    )
    targets = DOUBLE12_TARGET_MULTIPLIERS
    multipliers = (shocked_daily / baseline_daily).loc[targets.index, targets.columns]
    hourly_purchases = shocked_hourly.loc["2014-12-12", "buy"]
    return multipliers, hourly_purchases.iloc[0] / hourly_purchases.sum()


def measure_covid(*overrides):
    """Return the relative change in spending, with one row per month and one column per category."""

    def sum_monthly_spend(events, items):
        category = np.asarray(items["category"])[events["item"]]
        return events.eval("price * quantity").groupby([events["time"].dt.to_period("M"), category]).sum()

    shocked_spend, baseline_spend = simulate_totals("covid", overrides, sum_monthly_spend)
    return (shocked_spend / baseline_spend - 1).loc[COVID_TARGET_CHANGES.index, COVID_TARGET_CHANGES.columns]


def print_results(title, actual, errors):
    """Print the table `actual` and the entry of `errors` with the largest absolute value."""
    column, row = errors.abs().unstack().idxmax()
    print(f"{title}\n{actual.T.round(2)}\nlargest error: {errors.loc[row, column]:+.3f} ({column}, {row})\n")


if __name__ == "__main__":
    multipliers, first_hour_fraction = measure_double12(*sys.argv[1:])
    print(
        f"Double-12, first hour: {first_hour_fraction:.1%} of the day's purchases, "
        f"target {DOUBLE12_FIRST_HOUR_FRACTION:.1%}"
    )
    print_results(
        "Double-12, multipliers (errors are relative)",
        multipliers,
        multipliers / DOUBLE12_TARGET_MULTIPLIERS - 1,
    )
    changes = measure_covid(*sys.argv[1:])
    print_results("COVID, change in spending", changes, changes - COVID_TARGET_CHANGES)
