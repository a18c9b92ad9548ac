"""Reading of a social network from an edge list file, and matching of its nodes to observed customers."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.core.errors import InputError
from footfall.datasets.parsing.table_reader import read_table
from footfall.datasets.parsing.values import match_ids, parse_ids

MAX_EDGES = 5_000_000  # Limits memory use, because networkx stores each edge in Python dicts.
_FORMAT_HINT = "An edge list is UTF-8 CSV or Parquet, with a header like 'user,friend' and two ids per row."


class EdgeList(NamedTuple):
    """The nodes and edges of a social network."""

    ids: pd.Index  # The sorted, unique node ids as strings.
    edges: np.ndarray  # (edges, 2) Indices into `ids`.

    @classmethod
    def from_file(cls, path: Path) -> EdgeList:
        """Read one edge per row from the first two columns of the table at `path`."""
        try:
            table = read_table(path)
        except InputError as error:
            # Remove any hint about a command-line option, because a scenario has no such option.
            message = re.sub(r" Name the .* such as --.*", "", str(error))
            raise InputError(f"{message} {_FORMAT_HINT}") from error
        if table.frame.shape[1] < 2:
            raise InputError(f"{path} has only one column. {_FORMAT_HINT}")
        endpoint_columns = []
        for column in table.frame.columns[:2]:
            endpoint_columns.append(parse_ids(table, column))
            for row in np.flatnonzero(endpoint_columns[-1].isna()):
                raise table.make_error(
                    column, int(row), "an edge requires two ids. Add the missing id, or remove the row."
                )
        codes, ids = pd.factorize(
            pd.concat([endpoint_ids.astype(str) for endpoint_ids in endpoint_columns]), sort=True
        )
        return cls(pd.Index(ids), codes.astype(np.int32).reshape(2, -1).T)

    def match_customers(self, customer_ids: pd.Index) -> np.ndarray:
        """Return the edges that have both endpoints in `customer_ids`.

        The result has shape (edges, 2) and contains indices into `customer_ids`. Raise `InputError` if the result has
        fewer than half of all edges.
        """
        customer_index_by_node = match_ids(self.ids, customer_ids)
        matched_edges = customer_index_by_node[self.edges]
        matched_edges = matched_edges[(matched_edges >= 0).all(axis=1)]
        if 2 * len(matched_edges) < len(self.edges):
            raise InputError(
                f"only {len(matched_edges):,} of {len(self.edges):,} edges connect two of the world's customers; "
                f"for example, there is no customer '{self.ids[customer_index_by_node < 0][0]}'. "
                f"Use the log's ids, like '{customer_ids[0]}'."
            )
        return matched_edges
