"""Tests of the paired comparison of arms, and of its formatting in the terminal."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from rich.console import Console
from scipy import stats

from footfall.analysis.statistics.paired_comparison import compare_arms, compare_over_time
from footfall.analysis.text.formatting import format_relative_difference
from footfall.analysis.text.tables import build_results_table
from footfall.core.errors import InputError


def make_metrics(values_by_arm, metric="revenue"):
    """Return a metrics table. `values_by_arm` maps each arm name to values with shape (replicates, days)."""
    dates = pd.date_range("2018-03-01", periods=400)
    rows = [
        (arm, replicate, dates[day], metric, float(value))
        for arm, values in values_by_arm.items()
        for (replicate, day), value in np.ndenumerate(values)
    ]
    return pd.DataFrame(rows, columns=["recommender", "replicate", "date", "metric", "value"])


def compare_last_arm(values_by_arm):
    """Return the result row that compares the last arm of `values_by_arm` with the arm "none"."""
    return compare_arms(make_metrics(values_by_arm), "none").iloc[-1]


def test_comparison_matches_hand_computed_values():
    row = compare_last_arm(
        {"none": [[90, 110], [200, 200], [300, 300]], "als": [[101, 101], [201, 203], [303, 303]]}
    )
    # This is the half-width of the 95% confidence interval for three replicates with a standard deviation of 1.
    # 4.302653 is the 97.5% quantile of the t distribution with 2 degrees of freedom.
    half_width = 4.302653 / np.sqrt(3)
    assert list(row.index) == [
        *("metric", "recommender", "mean", "mean_low", "mean_high", "difference", "low", "high"),
        *("relative", "relative_low", "relative_high", "replicates"),
    ]
    expected_means = [202, 202 - 101 * half_width, 202 + 101 * half_width]
    expected_differences = [2, 2 - half_width, 2 + half_width]
    expected = [*expected_means, *expected_differences, *np.divide(expected_differences, 200), 3]
    assert list(row)[2:] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("replicate_count", [2, 5, 30])
def test_intervals_match_scipy_for_shuffled_rows(replicate_count):
    rng = np.random.default_rng(1)
    baseline = rng.normal(100, 20, (replicate_count, 10))
    treatment = baseline + rng.normal(1, 1, baseline.shape)
    shuffled_metrics = make_metrics({"none": baseline, "als": treatment}).sample(frac=1, random_state=1)
    row = compare_arms(shuffled_metrics, "none").set_index("recommender").loc["als"]
    expected_difference_interval = stats.ttest_rel(treatment.mean(1), baseline.mean(1)).confidence_interval()
    expected_mean_interval = stats.ttest_1samp(treatment.mean(1), 0).confidence_interval()
    assert (row.low, row.high) == pytest.approx(expected_difference_interval)
    assert (row.mean_low, row.mean_high) == pytest.approx(expected_mean_interval)


def test_identical_arms_differ_by_exactly_zero():
    values = np.random.default_rng(2).lognormal(9, 1, (4, 30))
    assert (compare_last_arm({"none": values, "copy": values})["difference":"relative_high"] == 0).all()


def test_single_replicate_has_no_interval():
    row = compare_last_arm({"none": [[10, 30]], "als": [[12, 32]]})
    assert (row.difference, row.relative, row.replicates) == (2, 0.1, 1)
    assert row.filter(regex="low|high").isna().all()


def test_relative_difference_is_nan_for_zero_baseline_and_keeps_sign_for_negative_baseline():
    assert compare_last_arm({"none": [[0], [0]], "als": [[1], [2]]}).filter(like="relative").isna().all()
    row = compare_last_arm({"none": [[-10], [-10]], "als": [[-9], [-7]]})
    assert row.relative_low < row.relative == 0.2 < row.relative_high


@pytest.mark.parametrize("dtype", [str, "category"])
def test_metrics_and_arms_are_ordered_by_first_occurrence(dtype):
    values_by_arm = {"z": [[3]], "none": [[1]], "a": [[2]]}
    metrics = pd.concat([make_metrics(values_by_arm, "visits"), make_metrics(values_by_arm, "clicks")])
    comparisons = compare_arms(metrics.astype({"metric": dtype, "recommender": dtype}), "none")
    assert list(comparisons.metric) == ["visits"] * 3 + ["clicks"] * 3
    assert list(comparisons.recommender) == ["z", "none", "a"] * 2
    assert list(comparisons.difference) == [2, 0, 1] * 2


@pytest.mark.parametrize("drop_nan_rows", [False, True])
def test_difference_excludes_days_missing_in_one_arm(drop_nan_rows):
    metrics = make_metrics({"none": [[10, 1000]] * 3, "als": [[11, nan], [13, np.inf], [nan, nan]]})
    row = compare_arms(metrics.dropna() if drop_nan_rows else metrics, "none").iloc[-1]
    assert (row["mean"], row.difference, row.relative, row.replicates) == (12, 2, 0.2, 2)
    # The standard error is 1, and 12.706205 is the 97.5% quantile of the t distribution with 1 degree of freedom.
    assert row.high == pytest.approx(2 + 12.706205)


def test_metric_missing_in_baseline_has_mean_but_no_difference():
    row = compare_last_arm({"none": [[nan], [nan]], "als": [[1], [3]]})
    assert (row["mean"], row.replicates) == (2, 2)
    assert row["difference":"relative_high"].isna().all()


def test_invalid_input_is_rejected():
    metrics = make_metrics({"none": [[1, 2]]})
    with pytest.raises(InputError, match="Did you mean 'none'"):
        compare_arms(metrics, "None")
    with pytest.raises(InputError, match="duplicate rows"):
        compare_arms(pd.concat([metrics, metrics]), "none")
    with pytest.raises(InputError, match="date without a time of day"):
        compare_arms(metrics.assign(date=[metrics.date[0], pd.NaT]), "none")


def test_weeks_are_averaged_per_replicate_and_incomplete_week_is_omitted():
    baseline = np.tile(np.resize([1, 1, 1, 1, 1, 8, 8], 17), (4, 1))
    treatment = baseline + np.random.default_rng(3).normal(size=baseline.shape)
    weeks = compare_over_time(make_metrics({"none": baseline, "als": treatment}), "none", 7)
    assert list(weeks["mean"][:2]) == [3, 3]
    assert list(weeks.date.dt.day) == [4, 11, 4, 11]
    expected = stats.ttest_rel(treatment[:, 7:14].mean(1), baseline[:, 7:14].mean(1)).confidence_interval()
    assert (weeks.low[3], weeks.high[3]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.0052, 0.0031, 0.0073), ("+0.52%", "+0.31 to +0.73")),
        ((0.00002, 0.00001, 0.00003), ("+0.0020%", "+0.0010 to +0.0030")),
        ((-0.251, -0.253, -0.249), ("-25.1%", "-25.3 to -24.9")),
        ((0, 0, 0), ("0%", "0 to 0")),
        ((0.012, nan, nan), ("+1.20%", "")),
        ((nan, nan, nan), ("n/a", "")),
    ],
)
def test_formatting_preserves_small_differences_and_narrow_intervals(values, expected):
    row = dict(zip(["relative", "relative_low", "relative_high"], values, strict=True))
    assert format_relative_difference(row) == expected


def render_results_table(arm_name, replicate_count=3):
    """Return the results table of the arms "none" and `arm_name`, as printed in a terminal with 80 columns."""
    metrics = pd.concat(
        make_metrics({"none": [[baseline_value]] * 3, arm_name: np.reshape(arm_values, (3, 1))}, metric)
        for metric, baseline_value, arm_values in [
            ("revenue", 100_000, [100_400, 100_500, 100_600]),
            ("attributed_revenue", 0, [20_100] * 3),
            ("visits", 1000, [999, 1001, 1003]),
            ("purchases", 1000, [990] * 3),
        ]
    )
    comparisons = compare_arms(metrics[metrics.replicate < replicate_count], "none")
    console = Console(file=io.StringIO(), width=80)
    console.print(build_results_table(comparisons, "none"))
    return console.file.getvalue()


def test_table_has_one_line_per_arm_and_does_not_parse_markup_in_names():
    lines = [" ".join(line.split()) for line in render_results_table("[/b]:smile:").splitlines()]
    assert "[/b]:smile: 100,500 +0.50% (+0.25 to +0.75) ~+0.10% -1.00% 20.0%" in lines
    assert "none 100,000 baseline 0.0%" in lines


def test_long_arm_name_does_not_truncate_numbers():
    text = render_results_table("x" * 90)
    assert text.count("x") == 90
    assert all(number in text for number in ("100,500", "+0.25", "+0.75", "20.0%"))


def test_table_caption_notes_single_replicate():
    assert "One replicate" in render_results_table("als", replicate_count=1)


def test_module_does_not_import_scipy_stats_or_matplotlib():
    code = (
        "import sys, footfall.analysis.statistics.paired_comparison\n"
        "assert not {'scipy.stats', 'matplotlib'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
