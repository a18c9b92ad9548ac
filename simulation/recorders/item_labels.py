"""Human-readable item labels for the replay tables."""

import numpy as np
import pandas as pd

# The maximum number of rows that are sampled to select the label column, or to fit the taste projection.
MAX_SAMPLED_ROWS = 4000
_MAX_LABEL_LENGTH = 80  # in characters


def format_item_labels(items: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return a label such as 'SOFT DRINKS (5569230)' for each of `rows` in the item table `items`.

    The label consists of a description and the item id, or of the id alone if the id starts with the description.
    """
    unique_rows, inverse_indices = np.unique(rows, return_inverse=True)
    unique_items = items.take(unique_rows)
    column = find_label_column(items) or "category"
    descriptions = (
        unique_items[column]
        .astype(object)
        .where(unique_items[column].notna(), unique_items["category"].astype(object))
    )
    pairs = zip(
        map(truncate_label, descriptions.tolist()),
        map(truncate_label, unique_items["item"].tolist()),
        strict=True,
    )
    labels = [
        item_id if item_id.startswith(description) else f"{description} ({item_id})"
        for description, item_id in pairs
    ]
    return np.array(labels, object)[inverse_indices]


def find_label_column(items: pd.DataFrame) -> str | None:
    """Return the name of the string column that best describes the items, or None.

    The column "name" is preferred. Otherwise, the result is the string column with the highest number of distinct
    values, provided that this number exceeds the number of categories.
    """
    sample = items.drop(columns="item").iloc[:: 1 + len(items) // MAX_SAMPLED_ROWS].astype(object)
    distinct_counts = {
        name: sample[name].nunique() for name in sample if pd.api.types.infer_dtype(sample[name]) == "string"
    }
    column = (
        "name"
        if "name" in distinct_counts
        else max(distinct_counts, key=distinct_counts.__getitem__, default="category")
    )
    return (
        str(column)
        if column == "name" or distinct_counts.get(column, 0) > sample["category"].nunique()
        else None
    )


def truncate_label(value: object) -> str:
    """Return `str(value)`, shortened with an ellipsis if it exceeds `_MAX_LABEL_LENGTH` characters."""
    text = str(value)
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"
