"""The domain of a column, against which sampling conditions are validated."""

from typing import Any, Literal, NamedTuple


class ColumnDomain(NamedTuple):
    """The values that a column can take. Dates are given in seconds since 1970."""

    levels: list[Any] | None  # All values of a text, boolean or discrete numeric column; otherwise None.
    low: float  # The minimum of a numeric or date column.
    high: float  # The maximum of a numeric or date column.
    kind: Literal["text", "number", "integer", "date"]
    may_be_missing: bool
