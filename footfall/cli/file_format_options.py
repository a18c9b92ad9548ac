"""The command-line options that describe the format of a text file, shared by logs and population tables."""

from typing import Annotated

from typer import Option

FILE_FORMAT_PANEL = "File format"

EncodingOption = Annotated[
    str, Option(metavar="NAME", help="The encoding of a text file.", rich_help_panel=FILE_FORMAT_PANEL)
]
HeaderOption = Annotated[
    str | None,
    Option(
        metavar="A,B,...",
        help="Column names for a file without a header row.",
        rich_help_panel=FILE_FORMAT_PANEL,
    ),
]
DecimalOption = Annotated[
    str | None, Option(metavar=".|,", help="The decimal separator.", rich_help_panel=FILE_FORMAT_PANEL)
]
DayFirstOption = Annotated[
    bool | None,
    Option(
        "--day-first/--month-first",
        help="The order of day and month in dates such as 01/02/2024.",
        rich_help_panel=FILE_FORMAT_PANEL,
    ),
]
