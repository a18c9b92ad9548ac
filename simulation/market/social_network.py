"""The social network for word of mouth: a graph over the shopper rows, generated or built from an edge list."""

from collections.abc import Iterator

import networkx as nx
import numpy as np
import pandas as pd

from footfall.agents.visit.word_of_mouth import AdjacencyCsr
from footfall.simulation.config.scenario import SocialNetworkConfig
from footfall.simulation.planning.edge_list import EdgeList

_TREE_COUNT = 8  # random projection trees in the nearest-neighbour search
_MAX_LEAF_SIZE = 256  # This must exceed twice the largest allowed value of `network.neighbours`.


class SocialNetwork(AdjacencyCsr):
    """An undirected graph over the shopper rows. Each edge is stored in both directions."""

    @classmethod
    def from_edges(cls, edges: np.ndarray, row_count: int) -> SocialNetwork:
        """Build the network from `edges`, an (n, 2) array of shopper rows.

        Self-loops and duplicate edges are dropped. The result does not depend on edge order or direction.
        """
        u, v = edges[edges[:, 0] != edges[:, 1]].astype(np.int64).T
        edge_codes = np.unique(np.r_[u * row_count + v, v * row_count + u])
        source_rows, target_rows = np.divmod(edge_codes, row_count)
        return cls(np.searchsorted(source_rows, np.arange(row_count + 1)), target_rows.astype(np.int32))

    def graph(self) -> nx.Graph:
        """Return a NetworkX copy of the network. Nodes are shopper rows, like the keys of `market.shoppers`."""
        graph = nx.empty_graph(len(self.offsets) - 1)
        source_rows = np.repeat(np.arange(len(graph)), np.diff(self.offsets))
        graph.add_edges_from(zip(source_rows.tolist(), self.target_rows.tolist(), strict=True))
        return graph


def sample_network(
    config: SocialNetworkConfig,
    edge_list: EdgeList | None,
    tastes: np.ndarray,
    initial_row_count: int,
    customer_ids: pd.Index | None,
    seed: int,
) -> SocialNetwork:
    """Build the network that `config` describes.

    `tastes` has shape (shopper rows, topics), and the first `initial_row_count` rows exist at the start. If the
    shoppers are observed customers, the nodes of `edge_list` are matched to `customer_ids`. Otherwise, the nodes of
    an edge list or a random graph are assigned to rows at random.
    """
    row_count = len(tastes)
    rng = np.random.default_rng(seed)
    if edge_list and customer_ids is not None:
        return SocialNetwork.from_edges(edge_list.match_customers(customer_ids), row_count)
    neighbour_count = min(config.neighbours or 0, row_count - 1)
    if config.kind == "likeness":  # This kind connects shoppers with similar tastes.
        return SocialNetwork.from_edges(_find_nearest_neighbours(tastes, neighbour_count, rng), row_count)
    if edge_list:
        edges = edge_list.edges
    elif neighbour_count < 2:
        edges = np.array([[0, row_count - 1]])
    elif config.kind == "small-world":
        edges = np.array(
            list(nx.watts_strogatz_graph(row_count, neighbour_count, config.rewiring, seed).edges)
        )
    else:
        edges = np.array(list(nx.barabasi_albert_graph(row_count, neighbour_count // 2, seed).edges))
    # The initial rows are assigned to the lowest node indices in random order. Rows that population growth adds later
    # get the highest node indices, so that most neighbours of the initial shoppers exist at the start.
    row_by_node = np.r_[rng.permutation(initial_row_count), initial_row_count:row_count]
    return SocialNetwork.from_edges(row_by_node[edges], row_count)


def _find_nearest_neighbours(
    tastes: np.ndarray, neighbour_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return an (n, 2) array of edges from each row to its `neighbour_count` nearest rows by cosine similarity.

    The search is approximate: it compares only rows that are in the same leaf of a random projection tree.
    """
    points = tastes / np.linalg.norm(tastes, axis=1, keepdims=True)
    rows = np.arange(len(tastes))
    neighbours = np.full((len(rows), neighbour_count), -1)
    neighbour_similarities = np.full((len(rows), neighbour_count), -np.inf)
    for _ in range(_TREE_COUNT):
        for leaf in _iter_tree_leaves(points, rng.permutation(rows)):
            similarities = points[leaf] @ points[leaf].T
            # Exclude each row itself and the neighbours that it already has.
            np.fill_diagonal(similarities, -np.inf)
            leaf_indices = (
                pd.Index(leaf)
                .get_indexer(pd.Index(neighbours[leaf].ravel()))
                .reshape(len(leaf), neighbour_count)
            )
            similarities[np.nonzero(leaf_indices >= 0)[0], leaf_indices[leaf_indices >= 0]] = -np.inf
            similarities = np.c_[neighbour_similarities[leaf], similarities]
            candidates = np.c_[neighbours[leaf], np.tile(leaf, (len(leaf), 1))]
            top_indices = np.argpartition(-similarities, neighbour_count, axis=1)[:, :neighbour_count]
            neighbour_similarities[leaf] = np.take_along_axis(similarities, top_indices, 1)
            neighbours[leaf] = np.take_along_axis(candidates, top_indices, 1)
    return np.c_[np.repeat(rows, neighbour_count), neighbours.ravel()]


def _iter_tree_leaves(points: np.ndarray, rows: np.ndarray, depth: int = 0) -> Iterator[np.ndarray]:
    """Yield the leaves of a random projection tree over `rows`, which must be in random order.

    Each node splits its rows at the median of their projections onto the line through two of its points.
    """
    if len(rows) <= _MAX_LEAF_SIZE:
        yield rows
        return
    projections = points[rows] @ (points[rows[2 * depth]] - points[rows[2 * depth + 1]])
    for child_indices in np.array_split(np.argsort(projections, kind="stable"), 2):
        yield from _iter_tree_leaves(points, rows[np.sort(child_indices)], depth + 1)
