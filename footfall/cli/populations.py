"""The `population` commands, which fit a generative model to any table, sample rows and impute missing values."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import footfall
from footfall.cli.display import print_rows
from footfall.cli.file_format_options import DayFirstOption, DecimalOption, EncodingOption, HeaderOption
from footfall.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from footfall.models.population import Population

app = Typer(
    help="Fit a generative model to any table, and sample synthetic rows from it.", no_args_is_help=True
)

_COLUMNS_PANEL = "Columns (detected automatically by default; * is a wildcard)"
# The keys are NumPy dtype kinds.
_DTYPE_LABELS = {
    "b": "booleans",
    "i": "integers",
    "u": "integers",
    "f": "numbers",
    "M": "dates",
}
# A mapping from the key of each fidelity or privacy statistic to its label. "5%" and "50%" are quantiles of the
# statistic "nearest_distance".
_STATISTIC_LABELS = {
    "detection_auc": "detection AUC (0.5 is best)",
    "marginal_mean": "marginal distance, mean",
    "marginal_worst": "marginal distance, maximum",
    "correlation_gap": "correlation difference",
    "copies": "copies of training rows",
    "nearer_to_training": "nearer to a training row (0.5 is best)",
    "5%": "distance to a training row, 5% quantile",
    "50%": "distance to a training row, median",
}

ModelArgument = Annotated[
    str, Argument(help="A directory written by `population fit`, a world directory or a bundled world.")
]
TableArgument = Annotated[Path, Argument(help="A CSV or TSV file (optionally compressed) or a Parquet file.")]
OutputFileOption = Annotated[Path, Option(metavar="FILE", help="The .csv or .parquet file to write.")]
SeedOption = Annotated[int, Option(metavar="N", help="The random seed. The same seed gives the same result.")]
DeviceOption = Annotated[str, Option(metavar="NAME", help="The compute device: auto, cpu, cuda or mps.")]


def _make_columns_option(flag: str, metavar: str, help_text: str) -> Any:
    return Option(
        flag, metavar=metavar, help=f"{help_text}; may be repeated.", rich_help_panel=_COLUMNS_PANEL
    )


@app.command()
def fit(
    table: TableArgument,
    out: Annotated[Path, Option(metavar="MODEL", help="The directory in which to save the model.")],
    modalities: Annotated[
        list[str] | None,
        _make_columns_option("--modality", "NAME=COL,COL", "A named group of related columns"),
    ] = None,
    shares: Annotated[
        list[str] | None, _make_columns_option("--shares", "COL,COL", "Columns that sum to one")
    ] = None,
    ids: Annotated[
        list[str] | None,
        _make_columns_option("--id", "COL", "An additional id column, whose values are never reproduced"),
    ] = None,
    not_ids: Annotated[
        list[str] | None,
        _make_columns_option("--not-id", "COL", "A column that must not be treated as an id"),
    ] = None,
    model: Annotated[
        str, Option(metavar="NAME", help="The model type: mvae, memvae, or auto to select the better one.")
    ] = "auto",
    embed: Annotated[
        int | None, Option(metavar="N", help="Compress wide modalities to N dimensions.")
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    encoding: EncodingOption = "utf-8",
    header: HeaderOption = None,
    decimal: DecimalOption = None,
    day_first: DayFirstOption = None,
) -> None:
    """Fit a generative model to a table, and report its fidelity and privacy."""
    population = footfall.fit_population(
        table,
        out,
        modalities=_parse_modalities(modalities) if modalities else None,
        shares=[_split_names(group) for group in shares] if shares else None,
        ids=ids or (),
        not_ids=not_ids or (),
        model=model,
        embed=embed,
        seed=seed,
        device=device,
        on_read=_print_table_summary,
        encoding=encoding,
        header=header and _split_names(header),
        decimal=decimal,
        day_first=day_first,
    )
    _print_column_roles(population)
    _print_report(population.report)
    command = f"footfall population sample {shlex.quote(str(out))} -n 1000 --out synthetic.csv"
    print(f"Model: {out}\nSample rows with: {command}")


@app.command()
def sample(
    model: ModelArgument,
    n: Annotated[int, Option("-n", metavar="N", help="The number of rows.")],
    out: OutputFileOption,
    given: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE",
            help="A condition, such as 'size=1|2', age=20..35 or 'spend>50'; may be repeated.",
        ),
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
) -> None:
    """Write synthetic rows, optionally subject to conditions."""
    conditions = _parse_conditions(given) if given else None
    footfall.sample_population(model, n, out, given=conditions, seed=seed, device=device)
    print(f"{n:,} rows: {out}")


@app.command()
def restore(
    model: ModelArgument,
    table: TableArgument,
    out: OutputFileOption,
    draws: Annotated[
        int, Option(metavar="N", help="The number of imputations per row, to show uncertainty.")
    ] = 1,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    encoding: EncodingOption = "utf-8",
    header: HeaderOption = None,
    decimal: DecimalOption = None,
    day_first: DayFirstOption = None,
) -> None:
    """Impute the modalities that are entirely missing from a table's rows."""
    # The command's parameters have the same names as those of `restore_population`.
    options: dict[str, Any] = locals() | {"header": header and _split_names(header)}
    print(f"{len(footfall.restore_population(**options)):,} rows: {out}")


def format_report_summary(report: Mapping[str, Any]) -> str:
    """Return a one-line summary of the fidelity and privacy statistics in a `Population.report`."""
    if not _has_assessment(report):
        return f"{report['model'].upper()}; too few rows to assess its fidelity and privacy"
    auc = report["fidelity"]["detection_auc"]
    privacy = report["privacy"]
    nearer_to_training = privacy["nearer_to_training"]
    real_rows_clause = (
        "" if nearer_to_training["real"] is None else f" (real rows {nearer_to_training['real']:.0%})"
    )
    return (
        f"{report['model'].upper()} with detection AUC {auc['synthetic']:.2f} (real rows {auc['real']:.2f}); "
        f"{privacy['copies']['synthetic']:.1%} are copies, and {nearer_to_training['synthetic']:.0%} are "
        f"nearer to a training row than to a held-out one{real_rows_clause}"
    )


def _has_assessment(report: Mapping[str, Any]) -> bool:
    """Return whether the table had enough rows to compute the fidelity and privacy statistics."""
    return "fidelity" in report and report["fidelity"]["detection_auc"]["synthetic"] is not None


def _split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def _parse_modalities(option_values: Sequence[str]) -> dict[str, list[str]]:
    """Parse the NAME=COL,COL values of --modality into a mapping from modality name to column names."""
    modalities: dict[str, list[str]] = defaultdict(list)
    for option_value in option_values:
        name, _, columns = option_value.partition("=")
        if not name.strip() or not columns.strip():
            raise InputError(
                f"--modality must be a name and its columns, such as person=age,income, got '{option_value}'."
            )
        modalities[name.strip()] += _split_names(columns)
    return dict(modalities)


def _parse_conditions(option_values: Sequence[str]) -> dict[str, str]:
    """Parse the values of --given into a mapping from column name to condition.

    An equality operator is removed, and any other operator is retained: `size=2` gives "2", and `age<35` gives "<35".
    """
    conditions: dict[str, str] = {}
    for option_value in option_values:
        match = re.fullmatch(r"\s*(.+?)\s*(?:==?|(?=[<>]|!=))\s*(.+?)\s*", option_value)
        if not match:
            raise InputError(
                f"--given must be a column and a condition, such as size=2 or 'age<35', got '{option_value}'. "
                "In a shell, <, > and | need quotes."
            )
        column, condition = match.groups()
        if column in conditions:
            raise InputError(f"--given names {column} twice. Use one condition, such as 20..35 or 'a|b'.")
        conditions[column] = condition
    return conditions


def _format_columns(columns: Sequence[str]) -> str:
    """Join the first 12 column names, and append the number of remaining columns."""
    return ", ".join(map(str, columns[:12])) + (
        f" and {len(columns) - 12:,} more" if len(columns) > 12 else ""
    )


def _print_table_summary(table: pd.DataFrame, notes: list[str]) -> None:
    columns_by_type = defaultdict(list)
    for column, dtype in table.dtypes.items():
        columns_by_type[_DTYPE_LABELS.get(dtype.kind, "categorical")].append(column)
    rows = [("size", f"{len(table):,} rows, {table.shape[1]:,} columns")]
    print_rows(
        [
            *rows,
            *((type_label, _format_columns(columns)) for type_label, columns in columns_by_type.items()),
            *(("note", note) for note in notes),
        ]
    )
    print("Fitting ...", flush=True)


def _print_column_roles(population: Population) -> None:
    print_rows(
        [
            ("ids (regenerated)", ", ".join(map(str, population.ids)) or "none"),
            *(("shares", _format_columns(group)) for group in population.shares),
            *(
                (f"modality {name}", _format_columns(columns))
                for name, columns in population.modalities.items()
            ),
        ]
    )


def _print_report(report: Mapping[str, Any]) -> None:
    log_probability_text = ", ".join(
        f"{model.upper()} {log_probability:.2f}"
        for model, log_probability in report["held_out_log_probability"].items()
        if log_probability
    )
    print(
        f"Fitted {report['model'].upper()}"
        + (f"; held-out log probability: {log_probability_text}" if log_probability_text else "")
    )
    if not _has_assessment(report):
        print("The table has too few rows to assess fidelity and privacy.\n")
        return
    statistics = report["fidelity"] | report["privacy"]
    sources = ("synthetic", "real")
    for quantile in ("5%", "50%"):
        statistics[quantile] = {
            source: statistics["nearest_distance"][source][quantile] for source in sources
        }
    marginals = statistics["marginals"]["synthetic"]
    label_by_statistic = _STATISTIC_LABELS | {
        "marginal_worst": f"{_STATISTIC_LABELS['marginal_worst']} ({max(marginals, key=marginals.get)})"
    }
    print_rows(
        (
            [
                label,
                *(
                    "-" if statistics[statistic][source] is None else f"{statistics[statistic][source]:.3f}"
                    for source in sources
                ),
            ]
            for statistic, label in label_by_statistic.items()
        ),
        f"against {report['rows']['held_out']:,} held-out rows",
        *sources,
    )
