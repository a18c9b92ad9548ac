"""Natural sort order for labels, in which embedded numbers are compared by value."""

import re

import pandas as pd


def to_natural_order(labels: pd.Series) -> pd.Series:
    """Return `labels` as a categorical whose categories are in natural order, e.g. "20-250" before "1000-1600".

    An ordered categorical keeps its existing order.
    """
    labels = labels.astype("category")
    if labels.cat.ordered:
        return labels
    return labels.cat.reorder_categories(sorted(labels.cat.categories, key=_make_natural_sort_key))


def _make_natural_sort_key(label: object) -> list[str | float]:
    """Split `label` into alternating text and number tokens. Numbers may have thousands separators and decimals."""
    tokens = re.split(r"(\d+(?:,\d{3}\b)*(?:\.\d+)?)", str(label))
    return [float(token.replace(",", "")) if index % 2 else token for index, token in enumerate(tokens)]
