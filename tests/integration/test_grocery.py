"""Tests of the bundled grocery log, and of how closely the fitted grocery world reproduces the log's statistics.

The source data has 1,469,307 rows.
"""

from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from realism import compare_with_log

from footfall import load_world
from footfall.core.errors import InputError
from footfall.datasets.grocery import read_grocery
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.reader import read_log


def test_grocery_log_uses_local_time_and_accounts_for_every_row():
    log = read_grocery()
    assert log.log_summary.counts["lines"] + sum(log.log_summary.dropped_row_counts.values()) == 1_469_307
    # In local time, the busiest hour starts at 17:00 and there are no visits on Christmas Day.
    assert log.visits["time"].dt.hour.mode()[0] == 17
    assert not (log.visits["time"].dt.strftime("%m-%d") == "12-25").any()
    assert len(log.log_summary.categories) == 12
    assert log.lines["quantity"].max() <= 100
    assert log.lines["spend"].sum() == pytest.approx(4_596_027.06)


def test_market_without_recommender_matches_log_statistics():
    log = read_grocery(date(2017, 3, 1), date(2017, 5, 30))
    distances = compare_with_log(load_world("grocery"), log, 4_900, False)["distance"]
    assert (distances[["visits a day", "lines per visit", "spend per visit"]] < 0.1).all()
    assert (distances[["repeat share", "top-1,000 share", "hour of day", "category mix"]] < 0.05).all()


def test_date_range_keeps_full_year_categories_and_accounts_for_dropped_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    full_log = read_grocery()
    log = read_log("grocery", LogOptions(since="2017-03-01", until="2017-03-15"))
    log_summary = log.log_summary
    assert (log_summary.first_day, log_summary.last_day) == ("2017-03-01", "2017-03-14")
    assert log_summary.categories == full_log.log_summary.categories
    assert len(log.items.merge(full_log.items, on=["item", "category"])) == len(log.items)
    assert log_summary.counts["lines"] + sum(log_summary.dropped_row_counts.values()) == 1_469_307
    assert log_summary.total_spend + sum(log_summary.dropped_amounts.values()) == pytest.approx(
        full_log.log_summary.total_spend + sum(full_log.log_summary.dropped_amounts.values())
    )
    assert {"before --since", "from --until on"} < set(log_summary.dropped_row_counts)
    assert "bundled" in log.parse_report["log"]
    for since, day_count in ((date(2017, 12, 19), 13), (date(2019, 1, 1), 0)):
        with pytest.raises(InputError, match=f"select {day_count} days"):
            read_grocery(since)


def test_bundled_log_rejects_parsing_options_and_is_shadowed_by_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"gap": 5, "exclude": ["FUEL"], "repeat": False, "users": pd.DataFrame()}.items():
        with pytest.raises(InputError, match=f"Remove --{name}"):
            read_log(Path("grocery"), LogOptions(**{name: value}))
    Path("grocery").write_text("user,time\n1,2024-01-01\n")
    with pytest.raises(InputError, match="too small"):
        read_log("grocery", LogOptions())
