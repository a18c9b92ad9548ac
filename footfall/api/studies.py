"""Functions that run a scenario as a study, export a scenario as a data set, or open a market for manual stepping."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from footfall.core.errors import InputError, format_suggestion
from footfall.simulation.config.loader import load_scenario
from footfall.studies.market_factory import create_market
from footfall.studies.pipeline import run_study
from footfall.studies.study import Study

if TYPE_CHECKING:
    from footfall.simulation.market.model import Market
    from footfall.studies.export import ExportedDataset

ScenarioSource = str | Path | Mapping[str, Any] | None
ScenarioOverrides = Sequence[str] | Mapping[str, Any]
# A market from `open_market` can be stepped for this many days after the scenario's end.
_EXTRA_MARKET_DAYS = 730


def run(
    scenario: ScenarioSource = None,
    out: str | Path | None = None,
    *,
    set: ScenarioOverrides = (),
    jobs: int | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[str, float | None], None] = lambda stage, fraction: None,
) -> Study:
    """Run `scenario`, and write the study to the directory `out`.

    `scenario` is a YAML file, the name of a bundled scenario or a mapping. `set` overrides scenario keys by their
    dotted paths. Completed runs that `out` already contains are reused.

    The runs execute in `jobs` processes with `threads` threads each. By default, both numbers are chosen from the
    available cores and memory. If `scheduler` is set, the runs execute on the Dask cluster at that address instead.

    `progress` is called with the name of the current stage and the completed fraction of that stage. The fraction is
    None if it is unknown. If only some arms fail, the results of the other arms are written and `ArmsFailed` is raised.
    """
    requested_directory = None if out is None else Path(out).expanduser()
    return run_study(
        load_scenario(scenario, set),
        requested_directory,
        jobs=jobs,
        threads=threads,
        scheduler=scheduler,
        progress=progress,
    )


def report(folder: str | Path) -> Path:
    """Regenerate `report.html` from the other files in the study directory `folder`, and return the report's path."""
    from footfall.analysis.report.writer import write_report

    return write_report(Path(folder))


def open_market(
    scenario: ScenarioSource = None,
    recommender: str | None = None,
    replicate: int = 0,
    *,
    set: ScenarioOverrides = (),
    threads: int | None = None,
) -> Market:
    """Return the market of one `replicate` at the scenario's start, after the warm-up.

    `recommender` names the arm and defaults to the baseline. The other parameters have the same meaning as in `run`.
    """
    scenario_file = load_scenario(scenario, set)
    market, _, _ = create_market(
        scenario_file, recommender, replicate, threads, extra_days=_EXTRA_MARKET_DAYS
    )
    return market


def export(
    scenario: ScenarioSource,
    out: str | Path,
    *,
    set: ScenarioOverrides = (),
    recommender: str | None = None,
    format: str = "parquet",
    relabel: bool = False,
) -> ExportedDataset:
    """Simulate one arm, and write its events, users and items to `out`, which must be a new or empty directory.

    `recommender` names the arm and defaults to the baseline. `format` is "parquet" or "csv". With `relabel`, item ids
    are replaced by random integers, and item attributes other than category, price and tags are dropped.
    """
    scenario_file = load_scenario(scenario, set)
    if format not in ("parquet", "csv"):
        raise InputError(f"Unknown format '{format}'. {format_suggestion(format, ['parquet', 'csv'])}")
    if scenario_file.scenario.population.source == "observed":
        hint = "Remove this key, or save a study's events with output: {events: actions}."
        raise scenario_file.make_error(
            ("population", "source"), f"an export must not contain real customers. {hint}"
        )

    from footfall.studies.export import export_dataset

    return export_dataset(scenario_file, recommender, Path(out).expanduser(), format, relabel)
