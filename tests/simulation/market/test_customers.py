"""Tests of observed customers, their visit forecasts, and the arrival of new customers who replace churned ones.

Observed customers are the customers of the input log, as opposed to shoppers sampled from the population model.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.cli import main
from footfall.models.timing.fitting.pipeline import fit_timing_model
from footfall.models.timing.options import TIMING_PRESETS
from footfall.models.timing.steady_state import fit_steady_state
from footfall.models.timing.visit_log import VisitLog
from support.logs import convert_log_to_frame


def convert_log_with_integer_ids(log):
    """Return `log` as a frame in which a user id such as "customer-007" is replaced by the integer 7."""
    return convert_log_to_frame(log).assign(user=lambda frame: frame["user"].str[-3:].astype(int))


@pytest.fixture(scope="module")
def customer_world_path(log, tmp_path_factory):
    """Return the path of a world that stores its customers. Customers 0 to 19 churn after one month."""
    purchases = convert_log_with_integer_ids(log)
    purchases = purchases[(purchases["user"] >= 20) | (purchases["time"] < "2020-02-06")]
    directory = tmp_path_factory.mktemp("customer-world")
    footfall.fit(purchases, directory, keep_customers=True)
    return str(directory)


@pytest.fixture(scope="module")
def churn_world_path(tmp_path_factory):
    """Return the path of a world with 10 new customers per day.

    On average, a customer stays for 30 days and makes 8 visits, so the shop has 80 visits per day.
    """
    rng = np.random.default_rng(0)
    arrival_days = rng.uniform(-200, 200, 4000)
    lifetime_days = rng.exponential(30, 4000)
    users = np.repeat(np.arange(4000), 1 + rng.poisson(lifetime_days * 7 / 30))
    is_repeat_visit = np.diff(users, prepend=-1) == 0
    visit_days = arrival_days[users] + lifetime_days[users] * rng.random(len(users)) * is_repeat_visit
    visits = pd.DataFrame(
        {"user": users, "time": pd.Timestamp("2020-01-06") + pd.to_timedelta(visit_days, "D")}
    )
    directory = tmp_path_factory.mktemp("churn-world")
    footfall.fit(visits[(visit_days > 0) & (visit_days < 200)], directory, keep_customers=True)
    return str(directory)


def test_forecast_reflects_each_customer_history(customer_world_path, log, tmp_path, world_directory):
    forecast_path = tmp_path / "forecast.csv"
    with pytest.raises(SystemExit, match="0"):
        main(["forecast", customer_world_path, "--days", "70", "--out", str(forecast_path)])
    forecast = pd.read_csv(forecast_path, parse_dates=["next_time"]).set_index("user").sort_index()
    assert list(forecast) == ["expected_visits", "next_time", "next_category"]

    churned_forecast = forecast.loc[:19]
    assert churned_forecast["expected_visits"].mean() < 1
    assert churned_forecast["next_time"].isna().mean() > 0.5

    active_forecast = forecast.loc[20:]
    logged_visits_per_70_days = np.bincount(log.visits["user"])[20:] / 2  # The log covers 140 days.
    assert active_forecast["expected_visits"].sum() == pytest.approx(logged_visits_per_70_days.sum(), rel=0.1)
    assert np.corrcoef(active_forecast["expected_visits"], logged_visits_per_70_days)[0, 1] > 0.95
    assert active_forecast["next_time"].dt.hour.between(8, 19).all()
    assert (active_forecast["next_time"] >= "2020-05-25").all()

    with pytest.raises(footfall.InputError, match="--keep-customers"):
        footfall.forecast(world_directory, 10)
    (tmp_path / "unrelated.csv").write_text("a,b\n1,2\n")
    with pytest.raises(footfall.InputError, match="contains other data"):
        footfall.forecast(customer_world_path, 10, tmp_path / "unrelated.csv")


def test_simulated_visits_of_observed_customers_match_forecast(run_study, customer_world_path):
    study = run_study(
        world=customer_world_path,
        start=None,
        population={"source": "observed"},
        recommenders=["none"],
        days=28,
        replicates=12,
    )
    visit_counts = pd.concat(
        study.events("none", replicate).groupby("user")["visit"].nunique() for replicate in range(12)
    )
    mean_visit_counts = visit_counts.groupby(visit_counts.index.astype(str)).sum() / 12
    forecast = footfall.forecast(customer_world_path, 28)
    expected = forecast.astype({"user": str}).set_index("user")["expected_visits"]
    actual = mean_visit_counts.reindex(expected.index, fill_value=0)
    assert actual.sum() == pytest.approx(expected.sum(), rel=0.03)
    assert np.corrcoef(actual, expected)[0, 1] > 0.97


def test_recommender_receives_ids_and_history_of_observed_customers(customer_world_path, log):
    scenario = {
        "world": customer_world_path,
        "population": {"source": "observed"},
        "recommenders": ["buy-again"],
    }
    market = footfall.open_market(scenario | {"response": {"attention": 0}})
    market.step()
    top_impressions = market.yesterday.events_with_impressions.query("position == 1").drop_duplicates("user")
    user_ids = market.shop.users["user"][top_impressions["user"]]
    item_ids = market.shop.items["item"][top_impressions["item"]]
    logged_purchases = convert_log_with_integer_ids(log)
    logged_pairs = set(zip(logged_purchases["user"], logged_purchases["item"], strict=True))
    assert len(top_impressions) > 20
    assert set(zip(user_ids, item_ids, strict=True)) <= logged_pairs
    with pytest.raises(footfall.InputError, match="Start on 2020-05-25"):
        footfall.open_market(scenario | {"start": "2020-01-01"})


def test_overwriting_world_removes_stale_customer_files(customer_world_path, world, tmp_path):
    footfall.load_world(customer_world_path).save(tmp_path)
    world.save(tmp_path)
    assert not list(tmp_path.glob("customers*")) + list(tmp_path.glob("history*"))


def test_arrivals_balance_churn_over_1000_days(run_study, churn_world_path):
    study = run_study(
        world=churn_world_path,
        recommenders=["none"],
        population={},
        days=1000,
        warmup={"days": 0},
        replicates=3,
    )
    daily_visits = study.metrics.query("metric == 'visits'").groupby("date")["value"].mean().to_numpy()
    assert daily_visits.reshape(5, 200).mean(axis=1) == pytest.approx(80, rel=0.07)
    last_200_days_events = study.events("none").query("time >= '2023-05-10'")
    assert last_200_days_events["user"].nunique() == pytest.approx(study.summary["shoppers"], rel=0.07)


def test_new_customers_sustain_logged_visit_rate_of_observed_population(run_study, churn_world_path):
    study = run_study(
        world=churn_world_path, recommenders=["none"], population={"source": "observed"}, start=None, days=700
    )
    assert study.metrics.query("metric == 'visits'")["value"][-400:].mean() == pytest.approx(80, rel=0.1)


def test_export_rejects_observed_customers(customer_world_path, tmp_path):
    with pytest.raises(footfall.InputError, match="real customers"):
        footfall.export(
            {"world": customer_world_path, "population": {"source": "observed"}}, tmp_path / "out"
        )


def test_gap_in_log_does_not_lower_steady_state_visit_rate(log):
    visits = VisitLog.from_log(log, np.random.default_rng(0))
    is_outside_gap = np.abs(visits.time - visits.time.mean()) > 24 * 20
    visits_with_gap = replace(
        visits,
        offsets=np.r_[0, is_outside_gap.cumsum()][visits.offsets],
        time=visits.time[is_outside_gap],
        lead=visits.lead[is_outside_gap],
    )
    timing_fit = fit_timing_model(visits_with_gap, TIMING_PRESETS["individual"])
    visits_per_day = fit_steady_state(timing_fit, visits_with_gap, np.random.default_rng(1))[1]
    assert visits_per_day.mean() == pytest.approx(log.log_summary.compute_daily_rate("visits"), rel=0.04)


def test_traffic_shock_multiplies_first_visits_of_new_customers(run_study, churn_world_path):
    def simulate_mean_visits(traffic):
        shock = {"start": "2021-03-01", "days": 10, "traffic": traffic}
        study = run_study(
            world=churn_world_path, recommenders=["none"], population={"size": 30_000}, shocks=[shock]
        )
        return study.comparisons.set_index("metric")["mean"]["visits"]

    assert simulate_mean_visits(traffic=5) / simulate_mean_visits(traffic=1) == pytest.approx(5, rel=0.03)


@pytest.mark.parametrize("growth_per_year", [1, -0.5])
def test_visits_grow_at_configured_annual_rate(run_study, growth_per_year):
    population = {"size": 8000, "growth_per_year": growth_per_year}
    metrics = run_study(recommenders=["none"], population=population, days=371, output={}).metrics
    weekly_visits = metrics.query("metric == 'visits'")["value"].to_numpy().reshape(-1, 7).sum(axis=1)
    assert weekly_visits[52] / weekly_visits[0] == pytest.approx(1 + growth_per_year, rel=0.07)


def test_events_with_churn_are_independent_of_stepping(run_study, churn_world_path):
    overrides = {
        "world": churn_world_path,
        "recommenders": ["popular"],
        "days": 40,
        "population": {"size": 400, "growth_per_year": 3},
        "shocks": [{"start": "2021-03-05", "days": 9, "traffic": 2}],
    }
    batch_events = run_study(**overrides).events("popular")
    process_events = run_study(**overrides, stepping="process").events("popular")
    assert_frame_equal(batch_events, process_events)


@pytest.mark.parametrize("timing_preset", list(TIMING_PRESETS)[1:])
def test_timing_preset_reproduces_logged_visit_rate_and_hours(run_study, log, tmp_path, timing_preset):
    footfall.fit(convert_log_to_frame(log), tmp_path / "world", timing=timing_preset)
    study = run_study(
        world=str(tmp_path / "world"), recommenders=["none"], population={"size": 3000}, days=14
    )
    visit_times = study.events("none").drop_duplicates("visit")["time"]
    assert len(visit_times) / 3000 / 14 == pytest.approx(
        log.log_summary.compute_daily_rate("visits"), rel=0.05
    )
    assert visit_times.dt.hour.between(8, 19).mean() > 0.9
