"""The commands that work on a world: `fit`, `validate` and `forecast`."""

import calendar
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import footfall
from footfall.cli.display import print_rows, show_progress
from footfall.cli.log_options import LOG_ARGUMENT_HELP, add_log_options
from footfall.cli.populations import format_report_summary
from footfall.core.errors import InputError
from footfall.models.timing.options import TIMING_PRESETS

if TYPE_CHECKING:
    from footfall.datasets.logs.log import PurchaseLog
    from footfall.models.world.world import World


@add_log_options
def fit(
    log: Annotated[str, Argument(help=LOG_ARGUMENT_HELP)],
    out: Annotated[Path, Option(metavar="WORLD", help="The directory in which to save the world.")],
    keep_customers: Annotated[
        bool, Option("--keep-customers", help="Store the real customers' ids and histories, for forecasts.")
    ] = False,
    timing: Annotated[
        str, Option(metavar="NAME", help=f"The model of visit times: {', '.join(TIMING_PRESETS)}.")
    ] = "default",
    decays: Annotated[
        str | None,
        Option(metavar="HOURS,...", help="The timing model's decay times in hours, such as 0.5,168."),
    ] = None,
    **options: Any,
) -> None:
    """Fit a world from a shop's event log."""
    if decays is not None:
        try:
            options["decays"] = [float(hours) for hours in decays.split(",")]
        except ValueError:
            raise InputError(
                f"--decays must be comma-separated hours such as 0.5,168, got '{decays}'."
            ) from None
    _print_fit_summary(
        footfall.fit(
            log, out, timing=timing, keep_customers=keep_customers, on_read=_print_parse_report, **options
        )
    )
    print(f"World: {out}\nRun it with: footfall run --set world={shlex.quote(str(out))}")


def validate(
    world: Annotated[str, Argument(help="A bundled name, a world directory or a declared world's file.")],
    log: Annotated[
        str | None,
        Argument(
            help="The real log, which is read with the options of the world's fit.",
            show_default="the log of the fit",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="The output directory of the report.", show_default="results/validation-NAME"
        ),
    ] = None,
    shoppers: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The minimum total number of shoppers to simulate.",
            show_default="up to 10 times the log's users",
        ),
    ] = None,
    seed: Annotated[
        int,
        Option(
            metavar="N", help="The random seed for the simulation and for splitting the users into halves."
        ),
    ] = 1,
    items: Annotated[
        Path | None, Option(metavar="FILE", help="The items table used in the fit, if its path has changed.")
    ] = None,
) -> None:
    """Simulate a world without a recommender and compare it with a log. The exit status is 1 if they differ."""
    options: dict[str, Any] = {"items": items} if items else {}
    with show_progress("Checking the world") as report_progress:
        validation = footfall.validate(
            world, log, out, shoppers=shoppers, seed=seed, progress=report_progress, **options
        )

    from footfall.analysis.validation.report import TABLE_HEADERS, format_table_cells

    print_rows(format_table_cells(validation.table), *TABLE_HEADERS)
    print("Halves: the distance between two random halves of the real users.")
    print(*validation.notes, validation.conclusion, f"Report: {validation.report}", sep="\n")
    if not validation.passed:
        raise Exit(1)


def forecast(
    world: Annotated[str, Argument(help="A world that was fitted with --keep-customers.")],
    days: Annotated[int, Option(metavar="N", help="The forecast horizon in days, from the end of the log.")],
    out: Annotated[Path, Option(metavar="FILE", help="The .csv or .parquet file to write.")],
) -> None:
    """Forecast each real customer's visits, and the time and category of the next visit."""
    table = footfall.forecast(world, days, out)
    print(
        f"{len(table):,} customers are expected to make {table['expected_visits'].sum():,.0f} visits: {out}"
    )


def _print_fit_summary(world: World) -> None:
    """Print the main results of fitting `world`: timing, goodness of fit and population statistics."""
    timing = world.timing
    residuals = world.residuals
    decay_labels = [
        f"{60 * hours:g} min" if hours < 1 else f"{hours:g} h" if hours < 48 else f"{hours / 24:g} days"
        for hours in timing.decay_hours
    ]
    open_day_factors = timing.year_factors[timing.year_factors > 0]
    # `year_factors` has 31 entries per month, even for shorter months. A factor of 0 means that the shop is closed.
    closed_dates = [
        f"{calendar.month_abbr[day_index // 31 + 1]} {day_index % 31 + 1}"
        for day_index, factor in enumerate(timing.year_factors)
        if factor == 0
    ]
    rows = {
        "decay times": ", ".join(decay_labels) or "none: no visit causes another",
        "customers": "churn is modelled" if len(timing.churn_hazards) > 1 else "no churn is assumed",
        "time of year": "fitted" if open_day_factors.max() > open_day_factors.min() else "not fitted",
        "closed": f"every year on {', '.join(closed_dates)}" if closed_dates else "on no date of the year",
        "residuals": f"{residuals['gaps']:,} rescaled gaps and {residuals['cut_gaps']:,} censored gaps have mean "
        f"{residuals['mean']:.2f} (expected 1) and a Kolmogorov-Smirnov distance of {residuals['distance']:.3f} "
        f"from the unit exponential (95% critical value {residuals['by_chance']:.3f})",
        "shoppers": format_report_summary(world.population.report),
    }
    print_rows(rows.items())


def _print_parse_report(log: PurchaseLog) -> None:
    """Print how `log` was parsed, and the row counts and amounts that were retained or dropped."""
    log_summary = log.log_summary
    counts = ", ".join(f"{count:,} {name}" for name, count in log_summary.counts.items())
    overview = {"counts": counts, "period": f"{log_summary.first_day} to {log_summary.last_day}"}
    print_rows(
        (log.parse_report | overview | {"categories retained": ", ".join(log_summary.categories)}).items()
    )
    rows = [("retained", log_summary.counts["lines"], log_summary.total_spend)]
    for reason in log_summary.dropped_row_counts | log_summary.dropped_amounts:
        rows.append(
            (
                f"dropped: {reason}",
                log_summary.dropped_row_counts.get(reason, 0),
                log_summary.dropped_amounts.get(reason, 0),
            )
        )
    headers = ["", "rows", log_summary.currency or "amount"][: 2 + log_summary.has_prices]
    print_rows(
        ([reason, f"{count:,}", f"{amount:,.2f}"][: len(headers)] for reason, count, amount in rows), *headers
    )
    print("Fitting ...", flush=True)
