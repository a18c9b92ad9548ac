"""`ReferenceData`, the inputs of the measures that are computed once per replicate."""

from typing import NamedTuple

import numpy as np

from footfall.models.world.world import World
from footfall.simulation.market.model import Market
from footfall.simulation.measures.long_tail import compute_long_tail_mask
from footfall.simulation.measures.ndcg import ScoreUpperBounds
from footfall.simulation.measures.panel import Panel

# The metric `homogenisation` compares each panel member with the nearest neighbour who was present for the whole
# four-week window. Several neighbours are stored, because the nearest may have been absent.
_NEIGHBOUR_COUNT = 8


class ReferenceData(NamedTuple):
    """The inputs of the measures that are common to all arms of a replicate."""

    panel: Panel
    neighbours: (
        np.ndarray
    )  # for each panel member, the panel indices of the members with the most similar tastes
    long_tail_mask: np.ndarray  # true for each item slot that is in the long tail
    score_bounds: ScoreUpperBounds

    @classmethod
    def from_market(
        cls, world: World, market: Market, previous: ReferenceData | None = None
    ) -> ReferenceData:
        """Compute the reference data from the market of any arm, which must be at the start of its run.

        `previous` is the reference data of another replicate. Its `score_bounds` are reused, because they depend only
        on `world`.
        """
        panel = Panel.sample(market)
        shopper_table = market.shopper_table
        score_bounds = previous.score_bounds if previous else ScoreUpperBounds.from_world(world)
        return cls(
            panel,
            find_nearest_neighbours(panel, shopper_table.traits.base_taste),
            compute_long_tail_mask(world, shopper_table),
            score_bounds,
        )


def find_nearest_neighbours(panel: Panel, tastes: np.ndarray) -> np.ndarray:
    """Return the panel indices of each panel member's nearest neighbours within the same segment.

    `tastes` has shape (shopper rows, topics). The result has shape (panel size, `_NEIGHBOUR_COUNT`), is sorted by
    decreasing cosine similarity of taste, and is padded with -1.
    """
    neighbours = np.full((len(panel.rows), _NEIGHBOUR_COUNT), -1)
    for segment in np.unique(panel.segment):
        panel_indices = np.flatnonzero(panel.segment == segment)
        # The tastes are cast to float64, because float32 cannot distinguish cosine similarities near 1.
        unit_vectors = tastes[panel.rows[panel_indices]].astype(float)
        unit_vectors /= np.linalg.norm(unit_vectors, axis=1, keepdims=True)
        # `einsum` avoids BLAS, whose summation order depends on the thread count.
        similarities = np.einsum("ak,bk->ab", unit_vectors, unit_vectors)
        np.fill_diagonal(similarities, -np.inf)
        for rank in range(min(_NEIGHBOUR_COUNT, len(panel_indices) - 1)):
            nearest_indices = similarities.argmax(axis=1)
            neighbours[panel_indices, rank] = panel_indices[nearest_indices]
            similarities[np.arange(len(panel_indices)), nearest_indices] = -np.inf
    return neighbours
