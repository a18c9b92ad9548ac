"""Selection of a prefix for synthetic ids that cannot collide with existing ids."""

import pandas as pd


def find_unused_prefix(ids: pd.Series, prefix: str, padding: str = "new-") -> str:
    """Prepend `padding` to `prefix` until no id in `ids` starts with the result, and return the result."""
    id_strings = ids.astype(str)
    while id_strings.str.startswith(prefix).any():
        prefix = padding + prefix
    return prefix
