"""`StudyPlots`, which selects the data for the charts of the report and of `Study.plot_*`."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from footfall.analysis import charts
from footfall.analysis.charts import Chart
from footfall.analysis.statistics.arm_ranking import select_metric_rows
from footfall.analysis.statistics.paired_comparison import compare_over_time, from_records
from footfall.analysis.statistics.shock_effects import (
    COUNTERFACTUAL,
    SHOCKED,
    CounterfactualPair,
    compute_daily_quality,
    get_shock_intervals,
    iterate_counterfactual_pairs,
)
from footfall.analysis.text.conclusion import format_assumption_label, get_metric_unit, get_verdict
from footfall.analysis.text.verdict_text import format_metric_title
from footfall.simulation.results.metric_registry import get_metric_spec, get_metric_specs
from footfall.simulation.results.summary_schema import DIFFERENCE_KEYS, Difference, StudySummary

MAX_POINTS_PER_LINE = 110  # maximum number of points per line of a time series
MAX_CHART_ROWS = 12  # maximum number of segments or search trials per chart
MAX_TIME_SERIES_METRICS = 6
_SIGNED_METRICS = ("margin", "satisfaction", "utility", "quality", "slate_utility", "slate_utility_initial")
_SPLIT_QUANTITY_LABELS = {"estimate": "Test", "launch": "Launch", "bias": "Bias", "imbalance": "Imbalance"}


class PairedRows(NamedTuple):
    """The paired differences of all other arms from `reference_arm`, for several metrics."""

    tables: list[pd.DataFrame]  # one table per metric
    reference_arm: str
    window_label: str  # date range to append to the title; empty if the differences cover the entire run


class StudyPlots:
    """Charts of a study's results. A `plot_*` method with an optional result returns None if it has no data.

    `summary` is the content of summary.json. `metrics` and `counterfactual_metrics` are the rows of metrics.parquet and
    shocks.parquet.
    """

    def __init__(
        self, summary: StudySummary, metrics: pd.DataFrame, counterfactual_metrics: pd.DataFrame | None
    ) -> None:
        self.summary = summary
        self.metrics = metrics
        self.counterfactual_metrics = counterfactual_metrics
        self.baseline = summary["baseline"]
        self.arm_styles = charts.assign_arm_styles(summary["recommenders"], self.baseline)
        self.comparisons = from_records(summary["comparisons"])
        self.verdict = get_verdict(summary, metrics)
        self.timeline = build_timeline(summary)

    def plot_differences(self, metric: str) -> Chart | None:
        """Draw each arm's relative paired difference in `metric`."""
        (rows,), reference_arm, window_label = self._get_paired_rows([metric])
        return self._plot_difference_rows(rows, get_metric_spec(metric).title + window_label, reference_arm)

    def plot_trade_off(self, x_metric: str, y_metric: str) -> Chart | None:
        """Draw each arm's relative paired difference in `y_metric` against that in `x_metric`."""
        tables, reference_arm, window_label = self._get_paired_rows([x_metric, y_metric])
        x_rows, y_rows = (table.dropna(subset="relative").set_index("recommender") for table in tables)
        arm_styles = {
            arm: style
            for arm, style in self.arm_styles.items()
            if arm == reference_arm or (arm in x_rows.index and arm in y_rows.index)
        }
        if len(arm_styles) < 2:
            return None
        title = (
            f"{get_metric_spec(y_metric).title} against {format_metric_title(x_metric)}: "
            f"differences from {reference_arm}{window_label}"
        )
        axis_labels = (get_metric_spec(x_metric).title, get_metric_spec(y_metric).title)
        return charts.draw_trade_off(x_rows, y_rows, arm_styles, title, axis_labels)

    def differs_from_baseline(self, metric: str) -> bool:
        """Return whether any arm has a nonzero difference from the baseline in `metric`, significant or not."""
        return bool(
            (self.comparisons.loc[self.comparisons["metric"] == metric, "difference"].abs() > 0).any()
        )

    def select_time_series_metrics(self) -> list[str]:
        """Select the metrics other than revenue whose time series the report shows.

        Custom metrics and the metrics in the verdict take priority. A metric must be measured on more than two days
        and, if there are several arms, must differ between them.
        """
        custom_metrics = [
            name for name in self.comparisons["metric"].unique() if name not in get_metric_specs()
        ]
        priority_metrics = [
            *(row["metric"] for row in self.verdict["rows"]),
            self.verdict["metric"],
            *custom_metrics,
        ]
        candidates = [
            name for name in dict.fromkeys([*priority_metrics, "retention", "variety"]) if name != "revenue"
        ]
        measured_rows = select_metric_rows(self.metrics, candidates).dropna(subset="value")
        measured_day_counts = measured_rows.groupby("metric")["date"].nunique()
        selected_metrics = [
            name
            for name in candidates
            if measured_day_counts.get(name, 0) > 2
            and (len(self.arm_styles) == 1 or self.differs_from_baseline(name))
        ]
        return selected_metrics[:MAX_TIME_SERIES_METRICS]

    def plot_mean_over_time(self, metric: str) -> Chart | None:
        series = self._compute_time_series(metric)
        if series["mean"].isna().all():
            return None
        title = f"{get_metric_spec(metric).title}, {get_metric_unit(metric, self.summary)}"
        return charts.draw_time_series(series, "mean", self.arm_styles, self.timeline, title)

    def plot_difference_over_time(self, metric: str) -> Chart | None:
        """Draw each arm's paired difference from the baseline over time.

        The unit is percent of the baseline. If the baseline is 0 in any period, the metric's unit is used instead.
        """
        series = self._compute_time_series(metric)
        paired_rows = series[series["difference"].notna()]
        if (paired_rows["recommender"] == self.baseline).all():
            return None
        is_percent = paired_rows["relative"].notna().all()
        column = "relative" if is_percent else "difference"
        unit = "%" if is_percent else get_metric_unit(metric, self.summary)
        title = f"{get_metric_spec(metric).title}: difference from {self.baseline}, {unit}"
        return charts.draw_time_series(series, column, self.arm_styles, self.timeline, title)

    def plot_shock(self, shock_number: int, metric: str) -> Chart | None:
        """Draw each arm's relative difference from its counterfactual run over time.

        `metric` is a metric that counterfactual runs record, or "quality".
        """
        arm_series = []
        for pair_shock_number, arm, rows in self._counterfactual_pairs:
            if pair_shock_number == shock_number:
                daily_rows = (
                    compute_daily_quality(rows) if metric == "quality" else rows[rows["metric"] == metric]
                )
                series = self._compare_over_time(daily_rows, COUNTERFACTUAL, metric)
                arm_series.append(series[series["recommender"] == SHOCKED].assign(recommender=arm))
        series = pd.concat(arm_series).dropna(subset="relative")
        if series.empty:
            return None
        arm_styles = {arm: self.arm_styles[arm] for arm in series["recommender"].unique()}
        omitted_shocks = (
            f"shock {shock_number}" if shock_number and len(self.summary["shocks"]) > 1 else "shocks"
        )
        title = f"{metric.capitalize()}: difference from the run without {omitted_shocks}, %"
        return charts.draw_time_series(series, "relative", arm_styles, self.timeline, title)

    def plot_segments(self, metric: str) -> Chart | None:
        """Draw each arm's relative paired difference in `metric` within each of the first `MAX_CHART_ROWS` segments."""
        rows = from_records(self.summary["segment_comparisons"])
        rows = rows[(rows["metric"] == metric) & (rows["recommender"] != self.baseline)]
        groups = [
            (str(segment), segment_rows)
            for segment, segment_rows in rows.dropna(subset="relative").groupby("segment", sort=False)
        ]
        if not groups:
            return None
        arm_styles = {arm: style for arm, style in self.arm_styles.items() if arm != self.baseline}
        title_suffix = (
            f"in the first {MAX_CHART_ROWS} segments" if len(groups) > MAX_CHART_ROWS else "by segment"
        )
        return charts.draw_group_differences(
            dict(groups[:MAX_CHART_ROWS]),
            arm_styles,
            f"{get_metric_spec(metric).title} {title_suffix}",
            self.baseline,
        )

    def plot_sweep(self, metric: str, paired: bool) -> Chart | None:
        """Draw `metric` at each point of the sweep: relative differences if `paired`, and otherwise means."""
        points = self.summary["sweep"]["points"]
        rows = from_records(self.summary["sweep"]["comparisons"])
        rows = rows[rows["metric"] == metric].dropna(subset="relative" if paired else "mean")
        arms = list(rows["recommender"].unique())
        if len(arms) < 1 + paired:
            return None
        title_suffix = (
            ": difference from the baseline, %" if paired else f", {get_metric_unit(metric, self.summary)}"
        )
        rows = _clip_intervals(rows, metric, (rows["mean"] < 0).any())
        x_positions, x_label = _get_sweep_axis([point["set"] for point in points])
        title = get_metric_spec(metric).title + title_suffix
        arm_styles = {arm: self.sweep_arm_styles[arm] for arm in arms}
        return charts.draw_sweep(rows, x_positions, paired, arm_styles, title, x_label)

    @cached_property
    def sweep_arm_styles(self) -> dict[str, charts.ArmStyle]:
        """The styles of the study's arms and of any further arms that points of the sweep add."""
        arms = [row["recommender"] for row in self.summary["sweep"]["comparisons"]]
        return charts.assign_arm_styles(list(dict.fromkeys([*self.arm_styles, *arms])), self.baseline)

    def plot_search(self) -> Chart | None:
        """Draw the relative difference between each trial of the parameter search and the arm's original parameters.

        Only the best `MAX_CHART_ROWS` trials are drawn.
        """
        search = self.summary["search"]
        trials = search["tries"]
        rows = _to_estimate_frame(trials).assign(recommender=search["arm"])
        rows["label"] = [
            f"{i}. {', '.join(map(str, trial['set'].values()))}" for i, trial in enumerate(trials)
        ]
        lower_is_better = search["best"] is not None and (trials[search["best"]]["difference"] or 0) < 0
        rows = rows.loc[rows["relative"].sort_values(ascending=lower_is_better).index[:MAX_CHART_ROWS]]
        quantifier = f"{len(rows)} of the" if len(rows) < len(trials) else "the"
        title = f"{get_metric_spec(search['metric']).title} in {quantifier} search trials"
        return self._plot_difference_rows(rows, title, search["arm"])

    def plot_sensitivity(self) -> Chart | None:
        """Draw the difference between the study's top-ranked arm and the best other arm in each sensitivity run.

        The first run has all assumptions at their central values. Each other run changes one assumption.
        """
        sensitivity = self.summary["sensitivity"]
        runs = sensitivity["probes"]
        rows = _to_estimate_frame(runs).assign(recommender=sensitivity["winner"])
        rows["label"] = [format_assumption_label(run) for run in runs]
        title = f"{get_metric_spec(sensitivity['metric']).title}: advantage of {sensitivity['winner']}"
        return self._plot_difference_rows(rows, title, "the best other arm")

    def plot_split(self, split_name: str, metric: str) -> Chart | None:
        """Draw the estimate, the launch effect, the bias and the imbalance of the A/B test `split_name`."""
        records = [
            row
            for row in self.summary["split_effects"]
            if (row["split"], row["metric"]) == (split_name, metric)
        ]
        rows = _to_estimate_frame(records).assign(
            recommender=split_name, label=[_SPLIT_QUANTITY_LABELS[row["quantity"]] for row in records]
        )
        control_arm = next(
            split["control"] for split in self.summary["splits"] if split["name"] == split_name
        )
        return self._plot_difference_rows(
            rows, f"{split_name}: {format_metric_title(metric)} per shopper", control_arm
        )

    def _plot_difference_rows(self, rows: pd.DataFrame, title: str, reference_name: str) -> Chart | None:
        rows = rows.dropna(subset="relative")
        return charts.draw_differences(rows, self.arm_styles, title, reference_name) if len(rows) else None

    def _get_paired_rows(self, metric_names: Sequence[str]) -> PairedRows:
        """Return the paired differences for `metric_names`.

        If the study's verdict includes all these metrics, its rows are used, so that the charts show the same
        confidence intervals as the text. Otherwise, the rows come from `self.comparisons`, whose intervals are not
        corrected for multiple comparisons.
        """
        verdict = self.verdict
        window_label = ""
        if set(metric_names) <= {row["metric"] for row in verdict["rows"]}:
            table = _to_estimate_frame(verdict["rows"])
            reference_arm = verdict["against"]
            if len(pd.date_range(verdict["from"], verdict["to"])) < self.summary["days"]:
                window_label = f", {verdict['from']} to {verdict['to']}"
        else:
            table = self.comparisons
            reference_arm = self.baseline
        table = table[table["recommender"] != reference_arm]
        return PairedRows(
            [table[table["metric"] == name] for name in metric_names], reference_arm, window_label
        )

    def _compute_time_series(self, metric: str) -> pd.DataFrame:
        # Revenue is included because it has a row for every day, which preserves the date range of the run. With only
        # the rows of a weekly metric, the periods would start a week late and the last period could be omitted.
        return self._compare_over_time(
            select_metric_rows(self.metrics, [metric, "revenue"]), self.baseline, metric
        )

    def _compare_over_time(self, rows: pd.DataFrame, baseline: str, metric: str) -> pd.DataFrame:
        """Return the rows of `compare_over_time` for `metric` at the timeline's resolution, with clipped intervals."""
        series = compare_over_time(rows, baseline, self.timeline.period_days)
        has_negative_values = (rows.loc[rows["metric"] == metric, "value"] < 0).any()
        return _clip_intervals(series[series["metric"] == metric], metric, has_negative_values)

    @cached_property
    def _counterfactual_pairs(self) -> list[CounterfactualPair]:
        if self.counterfactual_metrics is None:
            return []
        return list(iterate_counterfactual_pairs(self.metrics, self.counterfactual_metrics))


def build_timeline(summary: StudySummary) -> charts.Timeline:
    """Build the time axis of a study, with a resolution that gives at most `MAX_POINTS_PER_LINE` points."""
    day_count = summary["days"]
    # Longer periods are multiples of a week, so that every point includes each weekday equally often.
    period_days = (
        1 if day_count <= MAX_POINTS_PER_LINE else 7 * math.ceil(day_count / 7 / MAX_POINTS_PER_LINE)
    )
    shock_intervals = [
        (interval.start, interval.day_count, interval.shock_number)
        for interval in get_shock_intervals(summary["shocks"])
    ]
    return charts.Timeline(pd.Timestamp(summary["start"]), day_count, period_days, shock_intervals)


def _clip_intervals(rows: pd.DataFrame, metric: str, has_negative_values: bool) -> pd.DataFrame:
    """Return a copy of `rows` with the t intervals, which are unbounded, clipped to the valid range of `metric`."""
    rows = rows.copy()
    if not has_negative_values and metric not in _SIGNED_METRICS:
        rows["mean_low"] = rows["mean_low"].clip(lower=0)
        rows["relative_low"] = rows["relative_low"].clip(lower=-1)
    if get_metric_spec(metric).unit in ("share", "0 to 1"):
        rows["mean_high"] = rows["mean_high"].clip(upper=np.fmax(rows["mean"], 1))
    return rows


def _to_estimate_frame(records: Sequence[Difference]) -> pd.DataFrame:
    return pd.DataFrame(records, columns=["metric", "recommender", *DIFFERENCE_KEYS]).astype(
        dict.fromkeys(DIFFERENCE_KEYS, float)
    )


def _get_sweep_axis(overrides_per_point: list[dict[str, Any]]) -> tuple[list[float], str]:
    """Return the x position of each point of a sweep, and the axis label.

    If all points override the same single key with a number, the positions are those numbers. Otherwise they are the
    indices of the points.
    """
    keys = {key for overrides in overrides_per_point for key in overrides}
    if len(keys) == 1:
        (key,) = keys
        values: list[Any] = [overrides.get(key) for overrides in overrides_per_point]
        if all(type(value) in (int, float) for value in values):
            return values, key
    return list(range(len(overrides_per_point))), "Point of the sweep, as numbered in its table"
