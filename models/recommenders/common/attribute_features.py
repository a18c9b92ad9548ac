"""Conversion of attribute columns of any type to a sparse TF-IDF matrix."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack

from footfall.models.recommenders.common.interaction_matrix import (
    compute_idf,
    count_users_per_item,
    normalize_rows,
    scale_columns,
)

_QUANTILE_BIN_COUNT = 10
_WORD_PATTERN = re.compile(r"\w\w+")


def build_tfidf_matrix(attributes: pd.DataFrame, max_terms: int | None = None) -> csr_array:
    """Return the TF-IDF matrix of `attributes`, with shape (rows, terms) and L2-normalised rows.

    `attributes` must not contain the id column. A term is a cell value, a word of a text, a tag in a list, or a
    decile of a numeric column. Missing values produce no term. A term that occurs in only one row is dropped, because
    it cannot contribute to the similarity of two rows. Only the `max_terms` most frequent terms are retained.
    """
    empty_matrix = csr_array((len(attributes), 0), dtype=np.float32)
    term_matrix = hstack(
        [empty_matrix, *(_build_column_terms(column) for _, column in attributes.items())], format="csr"
    )
    frequencies = count_users_per_item(term_matrix)
    top_terms = np.argsort(-frequencies, kind="stable")[:max_terms]
    term_matrix = term_matrix[:, np.sort(top_terms[frequencies[top_terms] > 1])]
    return normalize_rows(scale_columns(term_matrix, compute_idf(term_matrix)))


def _build_column_terms(column: pd.Series) -> csr_array:
    """Return a binary matrix of shape (rows, terms) that marks the terms in each cell of `column`."""
    if column.dtype == object:
        column = column.map(lambda cell: tuple(sorted(map(str, cell))) if _is_list(cell) else cell)
        column = column.infer_objects()
    if column.dtype.kind in "iufmM" and column.nunique() > _QUANTILE_BIN_COUNT:
        column = np.ceil(column.rank(pct=True) * _QUANTILE_BIN_COUNT)
    codes, values = pd.factorize(column)
    term_indices: dict[Any, int] = {}
    rows = [
        [term_indices.setdefault(term, len(term_indices)) for term in _tokenize_value(value)]
        for value in values
    ]
    offsets = np.cumsum([0, *map(len, rows), 0])  # Missing values have code -1 and select the empty last row.
    column_indices = np.fromiter((term for row in rows for term in row), np.int32)
    terms_by_value = csr_array(
        (np.ones(len(column_indices), np.float32), column_indices, offsets),
        (len(rows) + 1, len(term_indices)),
    )
    return terms_by_value[codes]


def _is_list(cell: Any) -> bool:
    return pd.api.types.is_list_like(cell) and getattr(cell, "ndim", 1) > 0


def _tokenize_value(value: Any) -> list[Any]:
    """Return the distinct terms of `value`.

    The terms of a tuple are its elements. The terms of a string are the entire string and each of its words. Any other
    value is a single term.
    """
    if isinstance(value, tuple):
        return list(dict.fromkeys(value))
    if isinstance(value, str):
        text = value.strip().casefold()
        return list(dict.fromkeys([text, *_WORD_PATTERN.findall(text)])) if text else []
    return [value]
