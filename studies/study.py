"""`Study`, the public interface to a saved study's tables and plots, and the `ArmsFailed` error."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from footfall.core.errors import InputError, format_suggestion
from footfall.simulation.results.file_names import (
    GROUPS_FILE,
    METRICS_FILE,
    REPORT_FILE,
    SEGMENTS_FILE,
    SHOCKS_FILE,
    SUMMARY_FILE,
    get_events_directory,
)
from footfall.simulation.results.summary_schema import (
    SearchSummary,
    SensitivitySummary,
    StudySummary,
    SweepSummary,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from footfall.analysis.report.dynamics_plots import DynamicsPlots
    from footfall.analysis.report.study_plots import StudyPlots


class Study:
    """The results of the study that is saved in the directory `folder`.

    `summary` is the parsed `summary.json`, and `report` is the path of `report.html`. Each table is read or computed
    on first access.

    An arm is one recommender configuration. A paired difference compares two arms within the same replicate.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.report = self.folder / REPORT_FILE
        try:
            self.summary: StudySummary = json.loads((self.folder / SUMMARY_FILE).read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"{folder} has no readable {SUMMARY_FILE}. Specify a directory that `run` wrote."
            ) from error

    @property
    def failures(self) -> list[str]:
        """The error message of each arm that failed in the main study or in a substudy."""
        return [*self.summary["failed"].values(), *self.summary.get("failed_in_parts", [])]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The daily metrics, with the columns recommender, replicate, date, metric and value."""
        import pandas as pd

        return pd.read_parquet(self.folder / METRICS_FILE)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """The daily mean and the paired difference from the baseline, with confidence intervals, by metric and arm."""
        from footfall.analysis.statistics.paired_comparison import compare_arms

        return compare_arms(self.metrics, self.summary["baseline"])

    @cached_property
    def segments(self) -> pd.DataFrame:
        """The daily metrics by segment, with the columns recommender, replicate, date, segment, metric and value."""
        import pandas as pd

        if not (self.folder / SEGMENTS_FILE).exists():
            raise InputError("This study has no segments. Run it with population.segments.")
        return pd.read_parquet(self.folder / SEGMENTS_FILE)

    @cached_property
    def segment_comparisons(self) -> pd.DataFrame:
        """The `comparisons` table within each segment, for totals and for values per shopper."""
        from footfall.analysis.statistics.segment_effects import compare_segments

        return compare_segments(self.segments, self.summary["baseline"])

    @cached_property
    def segment_gaps(self) -> pd.DataFrame:
        """Each segment's gap: the segment's value minus the mean of the other segments.

        The column `mean` is the gap, and `difference` is the paired difference between the arm's gap and the
        baseline's.
        """
        from footfall.analysis.statistics.segment_effects import compute_segment_gaps

        return compute_segment_gaps(self.segments, self.summary["baseline"])

    @cached_property
    def twins(self) -> pd.DataFrame:
        """The daily metrics of the counterfactual runs, which omit a shock.

        The columns are shock, recommender, replicate, date, metric and value.
        """
        import pandas as pd

        if not (self.folder / SHOCKS_FILE).exists():
            raise InputError(
                "This study has no counterfactual runs. Run it with shocks and output.shock_effects: true."
            )
        return pd.read_parquet(self.folder / SHOCKS_FILE)

    @cached_property
    def shock_effects(self) -> pd.DataFrame:
        """The effect of each shock on each arm, relative to the counterfactual run without the shock.

        The table has one row per shock and arm. It reports the change in sales, and the drop and recovery of
        recommendation quality. See docs/shocks.md.
        """
        from footfall.analysis.statistics.shock_effects import compute_shock_effects

        return compute_shock_effects(self.metrics, self.twins, self.summary["shocks"])

    @cached_property
    def sweep(self) -> pd.DataFrame:
        """The `comparisons` table at each sweep `point`, with a column for each swept key. See docs/designs.md."""
        import pandas as pd

        from footfall.analysis.statistics.paired_comparison import from_records

        comparisons = from_records(self._sweep_summary["comparisons"]).astype({"point": int})
        overrides = pd.DataFrame([point["set"] for point in self._sweep_summary["points"]])
        # Rename the swept key "replicates", because `comparisons` already has a column with that name.
        overrides = (
            overrides.rename(columns={"replicates": "set_replicates"}).rename_axis("point").reset_index()
        )
        return overrides.merge(comparisons, on="point")

    def point(self, number: int) -> Study:
        """Return the substudy of the sweep point with the zero-based index `number`."""
        points = self._sweep_summary["points"]
        if number not in range(len(points)):
            raise InputError(f"This sweep's points are numbered 0 to {len(points) - 1}, got {number!r}.")
        if all(row["point"] != number for row in self._sweep_summary["comparisons"]):
            raise InputError(f"All arms failed at point {number}. See `failures` for the errors.")
        return Study(self.folder / points[number]["folder"])

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """The verdict by metric and arm, with confidence intervals corrected for multiple comparisons.

        See docs/verdicts.md.
        """
        return _to_frame(_require_entry(self.summary.get("verdict"), "verdict")["rows"])

    @cached_property
    def search(self) -> pd.DataFrame:
        """The comparison of each search trial with the original arm.

        The estimate of the `best` trial is optimistic because of selection bias, so report `confirmation` instead.
        """
        trials = _to_frame([{**trial["set"], **trial} for trial in self._search_summary["tries"]]).drop(
            columns="set"
        )
        return trials.assign(best=trials.index == self._search_summary["best"])

    @cached_property
    def confirmation(self) -> pd.DataFrame:
        """The `verdicts` table for the best search trial, run with a new seed. Empty if the original arm was best."""
        confirmation = self._search_summary["confirmation"]
        return _to_frame(confirmation["rows"] if confirmation else [])

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """The win rate: the fraction of the sampled assumption sets under which no arm scores higher than the winner.

        The column `across` is "ranges" if the assumptions were sampled from the scenario's ranges, and "weights" if the
        appeal weights were sampled.
        """
        winner = self._sensitivity_summary["winner"]
        rows = [{"winner": winner, **draws} for draws in self._sensitivity_summary["draws"]]
        return _to_frame(rows).drop(columns="correlations")

    @cached_property
    def flips(self) -> pd.DataFrame:
        """The winner's margin (its difference from the best other arm) when one assumption is changed at a time.

        The first row has all assumptions at their central values. Each further row sets one of the most influential
        assumptions to the bound that is less favourable to the winner.
        """
        return _to_frame(self._sensitivity_summary["probes"])

    @cached_property
    def split_effects(self) -> pd.DataFrame:
        """The bias of each simulated A/B test, with one row per split and metric.

        The table compares the test's estimate with the effect of a full launch, in which all shoppers get the
        treatment. See docs/designs.md.
        """
        import pandas as pd

        from footfall.analysis.statistics.ab_effects import compute_split_effects

        if "splits" not in self.summary:
            raise InputError("This study has no A/B test. Run it with an arm that has a split.")
        return compute_split_effects(pd.read_parquet(self.folder / GROUPS_FILE), self.summary["splits"])

    def events(self, recommender: str, replicate: int = 0) -> pd.DataFrame:
        """Read the events of the arm `recommender` in one `replicate`, in chronological order."""
        import pandas as pd

        arms = self.summary["recommenders"]
        replicate_count = self.summary["replicates"]
        if recommender not in arms:
            raise InputError(f"This study has no arm '{recommender}'. {format_suggestion(recommender, arms)}")
        if replicate not in range(replicate_count):
            raise InputError(
                f"This study's replicates are numbered 0 to {replicate_count - 1}, got {replicate!r}."
            )
        events_directory = get_events_directory(self.folder, recommender, replicate)
        if not events_directory.exists():
            raise InputError("This study saved no events. Run it with output: {events: actions}.")
        return pd.read_parquet(events_directory, partitioning=None)

    @cached_property
    def answer(self) -> str:
        """The conclusion at the top of the report: the winning arm, its margin, the uncertainty and the trade-offs."""
        from footfall.analysis.text.conclusion import format_conclusion

        return " ".join(format_conclusion(self.summary, self._plots.verdict))

    def _repr_html_(self) -> str:
        """Render the conclusion and the verdict table for display in a Jupyter notebook."""
        from footfall.analysis.report.rendering import render_template
        from footfall.analysis.text.conclusion import format_conclusion
        from footfall.analysis.text.tables import format_verdict_cells

        verdict = self._plots.verdict
        table_variables = dict(zip(("header", "rows", "caption"), format_verdict_cells(verdict), strict=True))
        conclusion = format_conclusion(self.summary, verdict)
        return render_template(
            "notebook.html",
            study=self.summary,
            conclusion=conclusion,
            study_directory=self.folder,
            **table_variables,
        )

    def plot_differences(self, metric: str = "revenue") -> Figure:
        """Plot each arm's paired difference in `metric`, as a percentage.

        If `metric` is one of the verdict's metrics, the plot shows the verdict's confidence intervals.
        """
        return _require_figure(self._plots.plot_differences(self._check_metric(metric)), metric)

    def plot_over_time(self, metric: str = "revenue", paired: bool = False) -> Figure:
        """Plot each arm's `metric` over time, with confidence bands and shocks.

        With `paired`, plot the paired difference from the baseline instead of the mean.
        """
        plot = self._plots.plot_difference_over_time if paired else self._plots.plot_mean_over_time
        return _require_figure(plot(self._check_metric(metric)), metric)

    def plot_trade_off(self, x: str = "variety", y: str = "revenue") -> Figure:
        """Plot each arm's paired difference in the metric `y` against its paired difference in the metric `x`."""
        return _require_figure(
            self._plots.plot_trade_off(self._check_metric(x), self._check_metric(y)), f"{x} and {y}"
        )

    def plot_shock(self, shock: int | None = None, metric: str = "revenue") -> Figure:
        """Plot each arm against its counterfactual run without `shock`.

        `shock` is a value of `twins['shock']` and defaults to the first. `metric` may also be 'quality'.
        """
        shock_numbers = self.twins["shock"].unique().tolist()
        if shock is not None and shock not in shock_numbers:
            raise InputError(f"shock must be one of {', '.join(map(str, shock_numbers))}, got {shock!r}.")
        _check_name(metric, [*self.twins["metric"].unique(), "quality"], "counterfactual metric")
        return _require_figure(
            self._plots.plot_shock(shock_numbers[0] if shock is None else shock, metric), metric
        )

    def plot_segments(self, metric: str = "revenue_per_shopper") -> Figure:
        """Plot each arm's paired difference in `metric` within each segment."""
        _check_name(metric, self.segment_comparisons["metric"].unique(), "segment metric")
        return _require_figure(self._plots.plot_segments(metric), metric)

    def plot_sweep(self, metric: str = "revenue", paired: bool = False) -> Figure:
        """Plot each arm's mean of `metric` at each sweep point.

        With `paired`, plot the paired difference from the baseline instead of the mean.
        """
        _check_name(metric, self.sweep["metric"].unique(), "metric")
        return _require_figure(self._plots.plot_sweep(metric, paired), metric)

    def plot_search(self) -> Figure:
        """Plot the difference between each search trial and the original arm."""
        metric = self._search_summary["metric"]
        return _require_figure(self._plots.plot_search(), metric)

    def plot_sensitivity(self) -> Figure:
        """Plot the winner's margin in each one-at-a-time run, as listed in `flips`."""
        metric = self._sensitivity_summary["metric"]
        return _require_figure(self._plots.plot_sensitivity(), metric)

    def plot_split(self, name: str | None = None, metric: str = "revenue") -> Figure:
        """Plot an A/B test's estimated effect on `metric` next to the effect of a full launch.

        `name` selects the split, and defaults to the first split.
        """
        split_names = self.split_effects["split"].unique()
        name = split_names[0] if name is None else name
        _check_name(name, split_names, "split")
        _check_name(metric, self.split_effects["metric"].unique(), "split metric")
        return _require_figure(self._plots.plot_split(name, metric), metric)

    def plot_hours(self, recommender: str | None = None, metric: str | None = None) -> Figure:
        """Plot a heat map of one arm's activity by hour and day.

        `metric` is 'visits' or 'purchases', and `recommender` defaults to the baseline. If the study has a shock, the
        plot shows the days around the shock. See docs/report.md.
        """
        arm = recommender or self.summary["baseline"]
        _check_name(arm, self.summary["recommenders"], "arm")
        _check_name(metric or "visits", ["visits", "purchases"], "hourly metric")
        return _require_dynamics_figure(
            self._dynamics_plots.plot_hours(arm, metric), "has no hours.parquet. Run it again"
        )

    def plot_lorenz(self) -> Figure:
        """Plot each arm's Lorenz curve of purchases per item at the start, the middle and the end of the run."""
        return _require_dynamics_figure(
            self._dynamics_plots.plot_lorenz(), "recorded no purchases. Increase population.size or days"
        )

    def plot_excitation(self) -> Figure:
        """Plot the graph of excitation between categories: how visits for one category trigger visits for another."""
        return _require_dynamics_figure(
            self._dynamics_plots.plot_excitation(), "has a world in which no visit causes another"
        )

    def plot_word_of_mouth(self) -> Figure:
        """Plot each arm's referrals on a subgraph of the social network."""
        return _require_dynamics_figure(
            self._dynamics_plots.plot_word_of_mouth(), "has no linked shoppers. Run it with a network"
        )

    @property
    def _sweep_summary(self) -> SweepSummary:
        return _require_entry(self.summary.get("sweep"), "sweep")

    @property
    def _search_summary(self) -> SearchSummary:
        return _require_entry(self.summary.get("search"), "search")

    @property
    def _sensitivity_summary(self) -> SensitivitySummary:
        return _require_entry(self.summary.get("sensitivity"), "sensitivity")

    @cached_property
    def _dynamics_plots(self) -> DynamicsPlots:
        from footfall.analysis.report.dynamics_plots import DynamicsPlots

        return DynamicsPlots(self.folder, self.summary)

    @cached_property
    def _plots(self) -> StudyPlots:
        from footfall.analysis.report.study_plots import StudyPlots

        return StudyPlots(self.summary, self.metrics, self.twins if "shock_effects" in self.summary else None)

    def _check_metric(self, metric: str) -> str:
        _check_name(metric, self.metrics["metric"].unique(), "metric")
        return metric


def _check_name(name: str, names: Iterable[str], kind: str) -> None:
    """Raise `InputError` unless `name` is in `names`. `kind` is the noun for the message, such as "metric"."""
    if name not in (valid_names := list(names)):
        raise InputError(f"This study has no {kind} '{name}'. {format_suggestion(name, valid_names)}")


def _require_entry[Entry](entry: Entry | None, key: str) -> Entry:
    """Return `entry`, the summary's value for `key`, or raise `InputError` if it is None."""
    if entry is None:
        raise InputError(f"This study has no {key}. Add that key to its scenario, and run it again.")
    return entry


def _require_figure(figure: Figure | None, metric_label: str) -> Figure:
    """Return `figure`, or raise `InputError` if no comparison of `metric_label` could be drawn."""
    if figure is None:
        raise InputError(
            f"There is nothing to draw for {metric_label}: the metric was not measured, there is no second arm, or "
            "the baseline's value is zero, so percentages are undefined. See `comparisons` for the values."
        )
    return figure


def _require_dynamics_figure(figure: Figure | None, reason: str) -> Figure:
    """Return `figure`, or raise `InputError` if it is None. `reason` completes the sentence "This study ..."."""
    if figure is None:
        raise InputError(f"There is nothing to draw: this study {reason}.")
    return figure


def _to_frame(records: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Convert JSON `records` to a DataFrame whose estimate columns are floats, even if all their values are null."""
    import pandas as pd

    table = pd.DataFrame(records)
    return table.astype(dict.fromkeys(table.filter(regex="^(difference|low|high|relative.*)$"), float))


class ArmsFailed(InputError):
    """Raised by `footfall.run` if some arms failed. `study` contains the results of the other arms."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.study = study

    def __str__(self) -> str:
        location_hint = f"The other arms' results are in {self.study.folder}."
        return "\n".join([*self.study.failures, location_hint])
