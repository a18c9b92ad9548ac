"""The command-line options that control how a log is read, and a decorator that adds them to a command."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from footfall.cli.file_format_options import (
    FILE_FORMAT_PANEL,
    DayFirstOption,
    DecimalOption,
    EncodingOption,
    HeaderOption,
)
from footfall.core.errors import InputError

LOG_ARGUMENT_HELP = "A CSV or TSV file (optionally compressed), a Parquet file, or the bundled log 'grocery'."
_COLUMNS_PANEL = "Columns (common names are detected automatically)"
_ROW_FILTER_PANEL = "Filtering and grouping"


def _make_column_option(help_text: str) -> Any:
    return Option(metavar="COLUMN", help=help_text, rich_help_panel=_COLUMNS_PANEL)


def _parse_log_options(
    users: Annotated[Path | None, Option(metavar="FILE", help="A table of user attributes.")] = None,
    items: Annotated[Path | None, Option(metavar="FILE", help="A table of item attributes.")] = None,
    user: Annotated[str | None, _make_column_option("The user id.")] = None,
    time: Annotated[str | None, _make_column_option("The time of the event.")] = None,
    item: Annotated[str | None, _make_column_option("The item id.")] = None,
    category: Annotated[str | None, _make_column_option("The item's category.")] = None,
    basket: Annotated[str | None, _make_column_option("The order or visit id.")] = None,
    price: Annotated[str | None, _make_column_option("The price per unit.")] = None,
    amount: Annotated[str | None, _make_column_option("The total amount of the line.")] = None,
    quantity: Annotated[str | None, _make_column_option("The number of units.")] = None,
    action: Annotated[str | None, _make_column_option("The event type: click, collect, cart or buy.")] = None,
    rating: Annotated[
        str | None,
        _make_column_option(
            "The rating. Rows below --min-rating are not used to fit tastes, and are dropped if the log has no prices."
        ),
    ] = None,
    cost: Annotated[str | None, _make_column_option("The shop's cost per unit.")] = None,
    tags: Annotated[str | None, _make_column_option("The item's tags, such as a|b.")] = None,
    joined: Annotated[
        str | None, _make_column_option("In --users: the date on which observation of the user starts.")
    ] = None,
    left: Annotated[
        str | None, _make_column_option("In --users: the date on which observation of the user ends.")
    ] = None,
    encoding: EncodingOption = "utf-8",
    header: HeaderOption = None,
    decimal: DecimalOption = None,
    day_first: DayFirstOption = None,
    timezone: Annotated[
        str | None,
        Option(
            metavar="ZONE",
            help="The shop's time zone, such as Europe/London.",
            rich_help_panel=FILE_FORMAT_PANEL,
        ),
    ] = None,
    currency: Annotated[
        str | None,
        Option(metavar="CODE", help="The currency, such as GBP.", rich_help_panel=FILE_FORMAT_PANEL),
    ] = None,
    actions: Annotated[
        str | None,
        Option(
            metavar="CODE=ACTION,...",
            help="The meaning of action codes, such as 1=click,4=buy.",
            rich_help_panel=FILE_FORMAT_PANEL,
        ),
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="DATE", help="The first date to read (inclusive).", rich_help_panel=_ROW_FILTER_PANEL),
    ] = None,
    until: Annotated[
        str | None,
        Option(
            metavar="DATE",
            help="The date at which to stop reading (exclusive).",
            rich_help_panel=_ROW_FILTER_PANEL,
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="ID",
            help="An item or category to exclude; may be repeated.",
            rich_help_panel=_ROW_FILTER_PANEL,
        ),
    ] = None,
    min_rating: Annotated[
        float | None,
        Option(
            metavar="X", help="The lowest rating that counts as positive.", rich_help_panel=_ROW_FILTER_PANEL
        ),
    ] = None,
    gap: Annotated[
        float,
        Option(
            metavar="MINUTES",
            help="The maximum time between two events of one visit.",
            rich_help_panel=_ROW_FILTER_PANEL,
        ),
    ] = 30,
    categories: Annotated[
        int,
        Option(
            metavar="N",
            help="The maximum number of categories; the smallest are merged into OTHER.",
            rich_help_panel=_ROW_FILTER_PANEL,
        ),
    ] = 20,
    repeat: Annotated[
        bool | None,
        Option(
            help="Whether a user can buy the same item more than once.", rich_help_panel=_ROW_FILTER_PANEL
        ),
    ] = None,
) -> dict[str, Any]:
    """Convert command-line values to keyword arguments for `LogOptions`.

    `add_log_options` copies this function's parameters to each command, so the signature also declares the options for
    Typer.
    """
    options = {name: value for name, value in locals().items() if value is not None}
    if header is not None:
        options["header"] = [name.strip() for name in header.split(",")]
    if actions is not None:
        pairs = [pair.rpartition("=") for pair in actions.split(",")]
        if not all(code for code, _, _ in pairs):
            raise InputError(f"--actions must be CODE=ACTION pairs such as 1=click,4=buy, got '{actions}'.")
        options["actions"] = {code: action_name for code, _, action_name in pairs}
    return options


def add_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the log options to the signature of `command`, which receives their values in its `**options`."""
    log_parameters = inspect.signature(_parse_log_options).parameters
    command_parameters = inspect.signature(command).parameters

    @wraps(command)
    def command_with_log_options(**arguments: Any) -> None:
        options = _parse_log_options(**{name: arguments.pop(name) for name in log_parameters})
        command(**arguments, **options)

    parameters = [
        *(
            parameter
            for parameter in command_parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        ),
        *log_parameters.values(),
    ]
    vars(command_with_log_options)["__signature__"] = inspect.Signature(parameters)
    command_with_log_options.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return command_with_log_options
