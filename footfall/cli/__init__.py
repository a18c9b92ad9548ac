"""The command-line interface of `footfall` and `python run.py`.

Typer takes each command's name from its function, and shows the function's docstring as the help text.
"""

import signal
import sys
from collections.abc import Callable, Sequence
from io import TextIOWrapper

import typer

from footfall.cli import populations, recommenders, studies, worlds
from footfall.core.errors import InputError

app = typer.Typer(
    help="Simulate the long-term effects of recommenders on a shop. The default command is `run`.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: list[Callable[..., None]] = [
    studies.run,
    worlds.fit,
    worlds.validate,
    worlds.forecast,
    recommenders.evaluate,
    studies.report,
    studies.export,
    studies.calibrate,
]
for _command in _COMMANDS:
    app.command()(_command)
app.add_typer(populations.app, name="population")


def main(arguments: Sequence[str] | None = None) -> None:
    """Execute the command in `arguments`, which defaults to `sys.argv[1:]`.

    The exit status is 2 after an `InputError`, and 1 after an `OSError` such as a full disk.
    """
    command_line = list(sys.argv[1:] if arguments is None else arguments)
    if not command_line or command_line[0] not in (
        *(command.__name__ for command in _COMMANDS),
        "population",
        "-h",
        "--help",
    ):
        command_line.insert(0, "run")
    if isinstance(sys.stdout, TextIOWrapper):
        # Names from the user's data may contain characters that the terminal's encoding cannot represent.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Raise KeyboardInterrupt on SIGTERM, so that the same cleanup runs as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(command_line, prog_name="footfall")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
