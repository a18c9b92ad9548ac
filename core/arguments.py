"""Validation of numeric arguments, such as the constructor parameters of recommenders."""

from typing import Any

import numpy as np

from footfall.core.errors import InputError


def check_scalar(name: str, value: Any, minimum: float, maximum: float, integer: bool = False) -> Any:
    """Return `value` if it is a number from `minimum` to `maximum` inclusive, and otherwise raise `InputError`.

    `name` is the parameter name for the error message. If `integer` is true, floats are rejected. Booleans are always
    rejected.
    """
    valid_types = int | np.integer if integer else int | float | np.number
    if not isinstance(value, valid_types) or isinstance(value, bool) or not minimum <= value <= maximum:
        type_description = "an integer" if integer else "a number"
        raise InputError(f"{name} must be {type_description} from {minimum:,} to {maximum:,}, got {value!r}.")
    return value
