"""The commands that work on a scenario or a study: `run`, `report`, `export` and `calibrate`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

import footfall
from footfall.cli.display import show_progress

ScenarioArgument = Annotated[
    str | None, Argument(help="A YAML file or the name of a bundled scenario.", show_default="default")
]
OverridesOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a scenario key, such as population.size=500."),
]


def run(
    scenario: ScenarioArgument = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The output directory of the study.", show_default="results/NAME"),
    ] = None,
    overrides: OverridesOption = None,
    jobs: Annotated[
        int | None, Option(metavar="N", help="The number of worker processes.", show_default="automatic")
    ] = None,
    threads: Annotated[
        int | None, Option(metavar="N", help="The number of threads per process.", show_default="automatic")
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="The address of a Dask scheduler; replaces --jobs and --threads."),
    ] = None,
) -> None:
    """Run a scenario and compare its recommenders."""
    try:
        with show_progress("Checking the scenario") as report_progress:
            study = footfall.run(
                scenario,
                out,
                set=overrides or (),
                jobs=jobs,
                threads=threads,
                scheduler=scheduler,
                progress=report_progress,
            )
    except footfall.ArmsFailed as error:
        _print_results(error.study)
        raise
    _print_results(study)


def _print_results(study: footfall.Study) -> None:
    """Print the arm comparisons, the verdict, any sweep, search or sensitivity results, and the notes of `study`."""
    from footfall.analysis.text.tables import (
        build_results_table,
        build_text_table,
        format_split_lines,
        format_sweep_cells,
        format_verdict_cells,
    )
    from footfall.analysis.text.verdict_text import (
        format_ranking_summary,
        format_search_result,
        format_sensitivity_result,
    )

    console = Console(markup=False, highlight=False, emoji=False)
    summary = study.summary
    console.print(build_results_table(study.comparisons, summary["baseline"]))
    verdict = summary["verdict"]
    if verdict["rows"] and summary["replicates"] > 1:
        console.print(
            "",
            build_text_table(*format_verdict_cells(verdict)),
            "",
            *format_ranking_summary(verdict),
            sep="\n",
        )
    if "sweep" in summary:
        console.print("", build_text_table(*format_sweep_cells(summary)))
    if "search" in summary:
        console.print("", *format_search_result(summary["search"]), sep="\n")
    if "sensitivity" in summary:
        console.print("", *format_sensitivity_result(summary["sensitivity"]), sep="\n")
    print(*format_split_lines(study.summary), *study.summary["notes"], f"Report: {study.report}", sep="\n")


def report(
    study_directory: Annotated[Path, Argument(metavar="DIR", help="The directory of a study.")],
    gif: Annotated[bool, Option("--gif", help="Also draw the replay as a GIF.")] = False,
    arms: Annotated[
        list[str] | None,
        Option("--arm", metavar="NAME", help="An arm to show in the GIF; may be used once or twice."),
    ] = None,
) -> None:
    """Regenerate a study's report."""
    if arms and not gif:
        raise footfall.InputError("--arm selects the arms of the GIF, so it requires --gif.")
    if gif:
        print(f"Replay: {footfall.replay_gif(study_directory, arms or ())}")
    print(f"Report: {footfall.report(study_directory)}")


def export(
    out: Annotated[Path, Option(metavar="DIR", help="The output directory, which must be new or empty.")],
    scenario: ScenarioArgument = None,
    overrides: OverridesOption = None,
    recommender: Annotated[
        str | None, Option(metavar="NAME", help="The arm to simulate.", show_default="the baseline")
    ] = None,
    format: Annotated[str, Option(metavar="parquet|csv", help="The file format of the tables.")] = "parquet",
    relabel: Annotated[
        bool, Option("--relabel", help="Replace item ids by random integers, and drop item names.")
    ] = False,
) -> None:
    """Write a synthetic data set: events, users, items and the settings that generated them."""
    with show_progress("Simulating"):
        dataset = footfall.export(
            scenario, out, set=overrides or (), recommender=recommender, format=format, relabel=relabel
        )
    print(f"Data set: {dataset.directory}")


def calibrate(
    scenario: ScenarioArgument = None,
    click_rate: Annotated[
        float | None, Option(metavar="FRACTION", help="The measured clicks per impression, such as 0.03.")
    ] = None,
    lift: Annotated[
        float | None,
        Option(metavar="FRACTION", help="The relative lift measured in a past A/B test, such as 0.02."),
    ] = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="An event log with impressions.")] = None,
    recommender: Annotated[
        str | None, Option(metavar="NAME", help="The arm whose click rate or lift was measured.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The metric of the lift.", show_default="revenue")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="NAME", help="The control arm of the A/B test.", show_default="none")
    ] = None,
    overrides: OverridesOption = None,
    threads: Annotated[
        int | None, Option(metavar="N", help="The number of threads.", show_default="automatic")
    ] = None,
) -> None:
    """Estimate the response parameters from a click rate, a lift or a log with impressions."""
    with show_progress("Checking the scenario") as report_progress:
        calibration = footfall.calibrate(
            scenario,
            click_rate=click_rate,
            lift=lift,
            log=log,
            recommender=recommender,
            metric=metric,
            against=against,
            set=overrides or (),
            threads=threads,
            progress=report_progress,
        )
    print(calibration.yaml)
