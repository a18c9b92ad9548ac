"""Validators and the base model that the schemas of scenarios and declared worlds have in common.

Error messages omit the name of the invalid key, because `LocatedDocument` prefixes them with the file, line and key.
"""

import re
import reprlib
import unicodedata
from datetime import date, datetime, time
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from footfall.core.errors import format_suggestion


class FieldError(ValueError):
    """An error for an invalid value. `path` is the value's key path, relative to the model being validated."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def make_type_error(expected: str, value: object, *path: str | int) -> FieldError:
    """Return an error that describes the `expected` kind of value and the actual `value`."""
    if value is None:
        actual = "an empty value"
    elif isinstance(value, bool | date):
        actual = str(value).lower()
    else:
        actual = ("the string " if isinstance(value, str) else "") + reprlib.repr(value)
    return FieldError(f"must be {expected}, got {actual}.", *path)


def parse_number(
    value: Any, minimum: float, maximum: float, *path: str | int, integer: bool = False
) -> float:
    """Check that `value` is a number in [`minimum`, `maximum`]. Return an int if `integer` is set, else a float."""
    is_numeric = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_numeric or not minimum <= value <= maximum or (integer and value % 1):
        expected = f"{'an integer' if integer else 'a number'} from {minimum:,} to {maximum:,}"
        format_hint = ", without quotes, commas or units" if isinstance(value, str) else ""
        raise make_type_error(expected + format_hint, value, *path)
    return int(value) if integer else float(value)


def require_range(minimum: float, maximum: float, integer: bool = True) -> BeforeValidator:
    """Return a validator that accepts numbers in [`minimum`, `maximum`]; by default only integers."""
    return BeforeValidator(lambda value: parse_number(value, minimum, maximum, integer=integer))


def require_choice(*choices: str) -> BeforeValidator:
    """Return a validator that accepts only `choices`, and suggests the closest choice for any other value."""

    def check_choice(value: Any) -> Any:
        if value not in choices:
            raise FieldError(
                f"{make_type_error('one of the choices', value)} {format_suggestion(value, choices)}"
            )
        return value

    return BeforeValidator(check_choice)


def require_list(plural_noun: str, min_length: int, max_length: int) -> BeforeValidator:
    """Return a validator for the length of a list. `plural_noun` names the list's elements in error messages."""

    def check_list(value: Any) -> Any:
        if not isinstance(value, list | tuple):
            raise make_type_error(f"a list of {plural_noun}, in [brackets] or one per line after '- '", value)
        if not min_length <= len(value) <= max_length:
            raise FieldError(
                f"must list from {min_length} to {max_length:,} {plural_noun}, got {len(value):,}."
            )
        return value

    return BeforeValidator(check_list)


def parse_name(value: Any, *path: str | int) -> str:
    """Check that `value` is a non-blank string without control characters or surrogates, and return the string."""
    if not isinstance(value, str) or not value.strip():
        raise make_type_error("a name", value, *path)
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in value):
        raise make_type_error("one line of text without control characters", value, *path)
    return value


def check_keys(value: Any, valid_keys: list[str]) -> None:
    """Raise `FieldError` unless `value` is a dict whose keys are all in `valid_keys`."""
    if not isinstance(value, dict):
        raise make_type_error(f"a mapping, like {{{valid_keys[0]}: ...}}", value)
    for key in value:
        # In {size: 20,000} and {demand: 0,5}, YAML parses the digits after the comma as a separate key.
        if isinstance(key, int | float):
            raise FieldError("a comma separates entries here. Write numbers like 20000 or 0.5.", str(key))
        if key not in valid_keys:
            spacing_hint = " Put a space after the colon." if ":" in str(key) else ""
            raise FieldError(f"unknown key.{spacing_hint} {format_suggestion(key, valid_keys)}", str(key))


NameField = Annotated[str, BeforeValidator(parse_name)]


class ConfigModel(BaseModel):
    """The base class of configuration sections: an immutable model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Convert a shorthand `value` to the full mapping. Subclasses that have a shorthand override this method."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, value: Any) -> Any:
        if isinstance(value, cls):
            return value
        value = cls._expand_shorthand(value)
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        check_keys(value, list(fields))
        # YAML parses a section without entries, such as a bare `shocks:`, as None. Omit it so that the default applies.
        return {
            key: field_value
            for key, field_value in value.items()
            if field_value is not None or not fields[key].default_factory
        }


def parse_bool(value: Any) -> bool:
    if not isinstance(value, bool):
        raise make_type_error("true or false", value)
    return value


def parse_date(value: Any) -> date:
    """Convert a year-first string, a naive datetime at midnight or a date to a date in the years 1900 to 2200."""
    if isinstance(value, str):
        if date_match := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", value.strip()):
            try:
                value = date(*map(int, date_match.groups()))
            except ValueError:
                raise FieldError(f"{value} is not a valid date. Write the date as YYYY-MM-DD.") from None
        elif re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}", value.strip()):
            raise FieldError(
                f"{value} is ambiguous, because the day or the month may come first. Write the date as YYYY-MM-DD."
            )
    if isinstance(value, datetime):
        if value.tzinfo or value.time() != time():
            raise make_type_error("a date as YYYY-MM-DD, without a time or time zone", value)
        value = value.date()
    if not isinstance(value, date) or not 1900 <= value.year <= 2200:
        raise make_type_error("a date as YYYY-MM-DD in the years 1900 to 2200", value)
    return value


DateField = Annotated[date, BeforeValidator(parse_date)]
