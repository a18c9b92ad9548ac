"""`InputError`, which is shown to users without a traceback, and functions that build its messages."""

import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from traceback import walk_tb

# The prefix of the module names under which plug-in files are loaded.
PLUGIN_MODULE_PREFIX = "footfall_plugin_"


class InputError(ValueError):
    """An error that the user can fix. The message states the cause and how to fix it."""


def make_missing_extra_error(feature: str, extra: str) -> InputError:
    """Return the error for a `feature` whose optional library is not installed."""
    command = f"{shlex.quote(sys.executable)} -m pip install -e '.[{extra}]'"
    return InputError(f"{feature} requires the '{extra}' extra. In Footfall's checkout, run: {command}")


def format_suggestion(invalid_name: object, valid_names: Iterable[str]) -> str:
    """Return a hint for a misspelt name: the closest of `valid_names`, ignoring case, and up to 20 choices."""
    names = list(valid_names)
    name_by_casefold = {name.casefold(): name for name in names}
    close_matches = get_close_matches(str(invalid_name).casefold(), name_by_casefold, n=1, cutoff=0.5)
    choices = ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
    return (
        f"Did you mean '{name_by_casefold[close_matches[0]]}'? " if close_matches else ""
    ) + f"Choose from: {choices}."


def wrap_plugin_error(context: str, error: BaseException) -> InputError:
    """Convert an `error` raised in a plug-in to an `InputError` whose message starts with `context`.

    `context` names the plug-in or the call that failed. Unless `error` is already an `InputError`, the message
    includes the file and line number of the innermost traceback frame in plug-in code.
    """
    if isinstance(error, InputError):
        return InputError(f"{context}: {error}")
    locations = [
        f" ({frame.f_code.co_filename}, line {line_number})"
        for frame, line_number in walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(PLUGIN_MODULE_PREFIX)
    ]
    return InputError(f"{context} failed{''.join(locations[-1:])}: {type(error).__name__}: {error}")
