"""Tests of the built-in metrics against the recorded events, closed-form values and brute-force computations."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import footfall
from footfall.analysis.statistics.paired_comparison import aggregate_by_replicate, compare_arms
from footfall.analysis.statistics.segment_effects import compute_segment_gaps
from footfall.simulation.measures.collector import MetricCollector
from footfall.simulation.measures.concentration import compute_coverage_and_gini
from footfall.simulation.measures.panel import Panel
from footfall.simulation.measures.reference_data import ReferenceData
from footfall.simulation.measures.series import convert_series_to_frame
from footfall.simulation.results.metric_registry import get_metric_specs
from support.factories import FixedSlateRecommender, make_identical_profiles, make_market

SEGMENTED_POPULATION = {"size": 150, "segments": "age", "churn_per_month": 0.2}


def collect_metrics(world, market, day_count):
    """Step `market` for `day_count` days, and return a mapping from metric name to its daily values.

    Each array has one row per day. Column 0 covers all shoppers, and each further column covers one segment.
    """
    collector = MetricCollector(market, day_count, ReferenceData.from_market(world, market))
    for day_index in range(day_count):
        market.step()
        collector.on_day_end(day_index)
    return collector.get_series()


def open_arm_market(scenario, arm, **overrides):
    """Return a context manager for the market of `scenario` with the single arm `arm`."""
    return closing(footfall.open_market(scenario | {"recommenders": [arm]} | overrides, threads=1))


def compute_brute_force_gini(counts):
    """Return the Gini coefficient of `counts`, computed from all pairwise differences."""
    return np.abs(counts[:, None] - counts).mean() / (2 * counts.mean())


def test_overall_and_segment_metrics_match_events(world, scenario):
    day_count = 35
    with open_arm_market(scenario, "buy-again", population=SEGMENTED_POPULATION, days=day_count) as market:
        reference_data = ReferenceData.from_market(world, market)
        collector = MetricCollector(market, day_count, reference_data)
        # `users_by_day[d][row]` is the user in that row of the shopper table at the start of day `d`, or -1 if the row
        # is vacant.
        users_by_day = [market.shopper_table.state.user.copy()]
        daily_events = []
        daily_visits = []
        for day_index in range(day_count):
            market.step()
            collector.on_day_end(day_index)
            users_by_day.append(market.shopper_table.state.user.copy())
            daily_events.append(market.yesterday.events_with_impressions.assign(day=day_index))
            daily_visits.append(market.yesterday.visits.assign(day=day_index))
        series = collector.get_series()
        segment_by_user = market.segment_of_user
        tastes = market.shopper_table.traits.base_taste.astype(float)
    assert set(series) <= set(get_metric_specs())

    events = pd.concat(daily_events)
    events["spend"] = events["price"].astype(float) * events["quantity"]
    visits = pd.concat(daily_visits)
    item_count = len(world.catalogue)
    panel = reference_data.panel

    # The diversity metrics use the shoppers who were present throughout the last 28 days.
    eligible_users = [user for user in users_by_day[7] if user >= 0 and user in users_by_day[-1]]
    assert len(eligible_users) < 140
    assert len(panel.rows) == 150
    window_purchases = events.query("action == 'buy' and day >= 7")
    items_by_user = {
        user: set(window_purchases["item"][window_purchases["user"] == user]) for user in eligible_users
    }
    unit_taste_by_user = {
        user: tastes[row] / np.linalg.norm(tastes[row])
        for row in panel.rows
        if (user := users_by_day[-1][row]) in items_by_user
    }

    def compute_neighbour_overlap(user):
        """Return the Jaccard index of the items bought by `user` and by their nearest neighbour.

        The nearest neighbour is the user in the same segment whose taste has the highest cosine similarity.
        """
        candidates = [
            other
            for other in unit_taste_by_user
            if other != user and segment_by_user[other] == segment_by_user[user]
        ]
        neighbour = max(candidates, key=lambda other: unit_taste_by_user[user] @ unit_taste_by_user[other])
        intersection = items_by_user[user] & items_by_user[neighbour]
        union = items_by_user[user] | items_by_user[neighbour]
        return len(intersection) / (len(union) or np.nan)

    previous_week_purchases = events.query("action == 'buy' and 21 <= day < 28")
    previous_week_sales = np.bincount(previous_week_purchases["item"], minlength=item_count)

    # Column 0 of a series covers all shoppers, and each further column covers one segment.
    for column, segment_indices in enumerate([[0, 1], [0], [1]]):
        users = np.flatnonzero(np.isin(segment_by_user, segment_indices))
        initial_cohort = np.intersect1d(users_by_day[0], users)
        user_events = events[events["user"].isin(users)]
        purchases = user_events[user_events["action"] == "buy"]
        impressions = user_events[user_events["action"] == "impression"]
        last_day_purchases = purchases[purchases["day"] == 34]
        last_day_impressions = impressions[impressions["day"] == 34]
        last_day_visits = visits[visits["user"].isin(users) & (visits["day"] == 34)]
        sales_counts = np.bincount(purchases.query("day >= 28")["item"], minlength=item_count)
        impression_counts = np.bincount(impressions.query("day >= 28")["item"], minlength=item_count)
        expected = {
            "revenue": last_day_purchases["spend"].sum(),
            "members": np.isin(users_by_day[-2], users).sum(),
            "click_rate": last_day_visits["taken"].sum() / len(last_day_impressions),
            "slate_conversion_rate": (last_day_purchases["source"] == "recommended").sum()
            / len(last_day_impressions),
            "conversion_rate": last_day_purchases["visit"].nunique() / len(last_day_visits),
            "satisfaction": last_day_visits["satisfaction"].mean(),
            "retention": np.isin(initial_cohort, users_by_day[-1]).mean(),
            "lifetime_value": purchases["spend"][purchases["user"].isin(initial_cohort)].sum()
            / len(initial_cohort),
            "long_tail_share": reference_data.long_tail_mask[last_day_purchases["item"]].mean(),
            "shown_long_tail_share": reference_data.long_tail_mask[last_day_impressions["item"]].mean(),
            "shown_popularity": previous_week_sales[last_day_impressions["item"]].mean()
            / previous_week_sales.mean(),
            "coverage": (impression_counts > 0).mean(),
            "sales_coverage": (sales_counts > 0).mean(),
            "gini": compute_brute_force_gini(sales_counts),
            "shown_gini": compute_brute_force_gini(impression_counts),
            "variety": np.mean([len(items_by_user[user]) for user in eligible_users if user in users]),
            "homogenisation": np.nanmean(
                [compute_neighbour_overlap(user) for user in eligible_users if user in users]
            ),
        }
        actual = {name: series[name][-1, column] for name in expected}
        assert actual == pytest.approx(expected, rel=1e-5)

    # `variety` needs 28 days of data, and `shown_popularity` needs the sales of the previous week.
    assert np.isnan(series["variety"][:27]).all()
    assert np.isnan(series["shown_popularity"][:7]).all()
    metrics = convert_series_to_frame(series, pd.Timestamp("2021-03-01").date(), {})
    # `gini` has one value per week, and `revenue` has one per day.
    assert metrics["metric"].value_counts()[["gini", "revenue"]].tolist() == [5, day_count]


def test_gini_and_coverage_match_closed_form():
    assert compute_coverage_and_gini(np.full(8, 3), 8) == (1, 0)
    assert compute_coverage_and_gini(np.array([5]), 10) == pytest.approx((0.1, 0.9))
    assert compute_coverage_and_gini(np.array([], int), 10) == pytest.approx((0, np.nan), nan_ok=True)


@pytest.mark.parametrize("slate", [[0, 2, 41, 5, 80, 7, 9, 44, 1, 3], [4, -1, 40]])
def test_ndcg_is_normalised_by_ideal_slate_of_whole_catalogue(world, slate):
    for rng_key in range(8):
        profiles = make_identical_profiles(world, 1, visits_per_day=30)
        market = make_market(world, profiles, FixedSlateRecommender(slate), rng_key, pickiness=0.05)
        initial_habit = market.shopper_table.state.habit[0].copy()
        traits = market.shopper_table.traits
        item_sampler = market.catalogue_state.item_sampler
        series = collect_metrics(world, market, 1)

        # Recompute the probability with which the shopper chooses each item for a line of the first visit.
        lead_category = market.yesterday.visits["lead"].cat.codes[0]
        category_by_slot = item_sampler.slot_records["category"]
        category_weights = (
            np.eye(3)[lead_category]
            + world.basket_model.category_cooccurrence[lead_category] * traits.category_propensity[0]
        )
        taste_probabilities = item_sampler.slot_records["weight"] * (
            (item_sampler.topic_weights * item_sampler.topic_normalizers[category_by_slot])
            @ traits.base_taste[0]
        )
        habit_counts = np.bincount(initial_habit, minlength=len(taste_probabilities))
        choice_weights = habit_counts + item_sampler.novelty_weight[category_by_slot] * taste_probabilities
        choice_weight_totals = np.diff(item_sampler.habit_offsets) + item_sampler.novelty_weight
        category_factors = category_weights / category_weights.sum() / choice_weight_totals
        choice_probabilities = choice_weights * category_factors[category_by_slot]

        # An item's gain is p / (p + 0.05), where p is its choice probability. The appended 0 is the gain of an empty
        # slate position, whose item is -1.
        gains = np.r_[choice_probabilities / (choice_probabilities + 0.05), 0]
        discounts = 1 / np.log2(np.arange(2, 12))
        ideal_dcg = np.sort(gains)[::-1][:10] @ discounts
        expected_ndcg = gains[slate] @ discounts[: len(slate)] / ideal_dcg
        actual = [series[name].item() for name in ("ndcg", "ndcg_initial", "slate_utility")]
        assert actual == pytest.approx([expected_ndcg, expected_ndcg, gains[slate].sum() / 10], rel=1e-4)


def test_slate_metrics_rank_baseline_arms_below_oracle(world, scenario):
    means_by_arm = {}
    for arm in ("none", "random", "popular", "oracle"):
        with open_arm_market(scenario, arm, days=21, response={"prior": 0, "boredom": 0}) as market:
            series = collect_metrics(world, market, 21)
        means_by_arm[arm] = {name: pd.Series(values[7:, 0]).mean() for name, values in series.items()}
    none, random, popular, oracle = means_by_arm.values()
    assert none["ndcg"] == none["slate_utility"] == none["coverage"] == 0
    assert np.isnan([none[name] for name in ("click_rate", "shown_gini", "shown_popularity")]).all()
    assert 0 < random["ndcg"] < popular["ndcg"] < 0.99 < oracle["ndcg"] <= 1
    assert oracle["ndcg_initial"] < oracle["ndcg"]
    assert oracle["satisfaction"] > random["satisfaction"]
    assert random["shown_popularity"] == pytest.approx(1, abs=0.05)
    assert popular["shown_popularity"] > 2
    assert random["shown_long_tail_share"] == pytest.approx(0.8, abs=0.02)
    assert popular["shown_long_tail_share"] < 0.1
    assert none["long_tail_share"] < 0.65


def test_fixed_slate_increases_concentration_homogenisation_and_taste_drift(world):
    def simulate_metrics(take):
        profiles = make_identical_profiles(world, 200)
        market = make_market(
            world, profiles, FixedSlateRecommender([0, 1, 2]), take=take, taste_carryover=0.2
        )
        return collect_metrics(world, market, 28)

    baseline = simulate_metrics(take=0)
    treatment = simulate_metrics(take=0.9)
    assert baseline["taste_drift"][-1] == 0
    assert treatment["taste_drift"][-1] > 0.05
    for name in ("gini", "homogenisation", "lifetime_value"):
        assert treatment[name][-1] > 1.1 * baseline[name][-1]


def test_taste_drifts_without_visits(world):
    # The visit rate is negligible. Each shopper's taste jumps once per `carryover_days`, at a uniformly random time, so
    # half of the shoppers have had a jump after 7 days. On average, such a jump has decayed to 2 * (1 - exp(-1/2)) of
    # its initial size. The initial size is a total variation distance of 0.4 * (1 - 1 / topic_count).
    market = make_market(world, make_identical_profiles(world, 500, 1e-6), taste_drift=0.4, carryover_days=14)
    topic_count = world.item_model.topic_weights.shape[1]
    expected = 0.4 * (1 - 1 / topic_count) * (1 - np.exp(-0.5))
    assert collect_metrics(world, market, 7)["taste_drift"][-1] == pytest.approx(expected, rel=0.15)


def test_retention_reflects_churn_of_dissatisfied_shoppers(world):
    profiles = make_identical_profiles(world, 200)
    market = make_market(
        world, profiles, FixedSlateRecommender([39]), leaving=0.3, expectation=1, pickiness=1
    )
    series = collect_metrics(world, market, 14)
    assert series["retention"][-1] == np.mean(market.shopper_table.state.user >= 0) < 0.7
    assert series["lifetime_value"][-1] == pytest.approx(series["revenue"].sum() / 200)


def test_metric_collection_changes_no_event_and_is_independent_of_stepping(world, scenario):
    arm = {"name": "popular", "retrain": "5h"}
    series_by_stepping = {}
    for stepping in ("batch", "process"):
        with open_arm_market(scenario, arm, population=SEGMENTED_POPULATION, stepping=stepping) as market:
            series_by_stepping[stepping] = collect_metrics(world, market, 7)
            events = market.yesterday.events_with_impressions
    np.testing.assert_equal(series_by_stepping["batch"], series_by_stepping["process"])
    assert (series_by_stepping["batch"]["judged_visits"][[0, 5]] > 0).all()
    with open_arm_market(scenario, arm, population=SEGMENTED_POPULATION) as market:
        market.advance(24 * 7)
        assert_frame_equal(market.yesterday.events_with_impressions, events, check_exact=True)


def test_panel_is_stratified_and_weighted(world):
    market = make_market(world, make_identical_profiles(world, 3000))
    market.segment_of_row[:150] = 1
    panel = Panel.sample(market)
    # The panel of 500 is allocated proportionally, as 475 and 25. The smaller segment is then raised to the minimum of
    # 100. With the panel weights, that segment's fraction must still be 0.05, as in the population.
    assert np.bincount(panel.segment).tolist() == [475, 100]
    assert len(set(panel.rows)) == 575
    assert panel.compute_means(panel.segment.astype(float), 2) == pytest.approx([0.05, 0, 1])


def make_metric_frame(arm, **daily_values_by_metric):
    """Return a long-format metrics frame for one replicate of `arm`, starting on 2021-03-01."""
    frame = pd.DataFrame(daily_values_by_metric)
    frame["date"] = pd.date_range("2021-03-01", periods=len(frame))
    return frame.melt("date", var_name="metric").assign(recommender=arm, replicate=0)


def test_daily_values_are_aggregated_as_metric_registry_specifies():
    metrics = pd.concat(
        [
            make_metric_frame(
                "a", impressions=[10, 0, 90], click_rate=[0.5, np.nan, 0.1], retention=[0.9, 0.8, 0.7]
            ),
            make_metric_frame(
                "b", impressions=[10, 10, 20], click_rate=[0.2, 0.6, 0.2], retention=[1, 0.9, np.nan]
            ),
        ]
    )
    # The rows are the metrics and the columns are the arms. `impressions` is averaged over the days, `click_rate` is
    # weighted by `impressions`, and `retention` uses the last value that is not NaN.
    assert aggregate_by_replicate(metrics).values[..., 0] == pytest.approx(
        np.array([[100 / 3, 40 / 3], [0.14, 0.3], [0.7, 0.9]])
    )
    assert aggregate_by_replicate(metrics, last_date="2021-03-02").values[:, 0, 0] == pytest.approx(
        [5, 0.5, 0.8]
    )
    assert compare_arms(metrics, "a")["difference"][[3, 5]].tolist() == pytest.approx([0.16, 0.1])
    for invalid_window in (("2021-03-02", "2021-03-01"), ("2020-01-01", None), (None, "soon")):
        with pytest.raises(footfall.InputError, match="between 2021-03-01 and 2021-03-03"):
            compare_arms(metrics, "a", *invalid_window)
    with pytest.raises(footfall.InputError, match="pooled over 'impressions'"):
        aggregate_by_replicate(metrics[metrics["metric"] == "click_rate"])


def test_segment_gap_is_difference_from_other_segments():
    spend_by_arm = {"a": {"x": 10, "y": 20, "z": 30}, "b": {"x": 16, "y": 20, "z": 30}}
    metrics = pd.concat(
        make_metric_frame(arm, revenue=[2 * spend - 5, 2 * spend + 5], members=[2, 2]).assign(segment=segment)
        for arm, spend_by_segment in spend_by_arm.items()
        for segment, spend in spend_by_segment.items()
    )
    gaps = compute_segment_gaps(metrics, "a").query("recommender == 'b'")
    assert gaps["metric"].tolist() == ["revenue_per_shopper"] * 3
    # A segment's gap is its spend minus the mean of the other segments, for example 16 - (20 + 30) / 2 = -9.
    assert gaps["mean"].tolist() == [-9, -3, 12]
    assert gaps["difference"].tolist() == [6, -3, -3]
