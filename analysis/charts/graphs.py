"""Network diagrams of the excitation between categories and of word of mouth between shoppers.

Excitation is the number of later visits in one category that a visit in another category triggers. Self-excitation is
the same quantity within one category. Word of mouth is the referral of items between shoppers.
"""

from collections.abc import Mapping

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from footfall.analysis import charts
from footfall.analysis.charts.figure import get_chart

_MAX_CATEGORIES = 10
_MAX_EDGES = 12
MIN_EDGE_WEIGHT = 0.0005  # triggered visits per visit; a smaller weight would be displayed as 0
_LINE_WIDTH_LEVEL_COUNT = 8
_MAX_LINE_WIDTH = 3.5
_GREY = "#c4c4c4"
# In a graph with more edges than this, all lines are thinner so that they remain distinguishable.
_MAX_FULL_WIDTH_EDGES = 70


def build_excitation_graph(edges: pd.DataFrame) -> nx.DiGraph:
    """Build the graph of the strongest edges among the categories with the most visits.

    `edges` has one arm's rows of excitation.parquet. Nodes have the attributes `visit_fraction` and `self_excitation`.
    Edge weights are triggered visits per visit.
    """
    graph = nx.DiGraph()
    self_loops = edges[edges["source"] == edges["target"]].nlargest(_MAX_CATEGORIES, "share")
    for row in self_loops.to_dict("records"):
        graph.add_node(row["source"], visit_fraction=row["share"], self_excitation=row["visits"])
    subgraph_edges = edges[edges[["source", "target"]].isin(list(graph)).all(axis=1)]
    cross_edges = subgraph_edges[
        (subgraph_edges["source"] != subgraph_edges["target"]) & (subgraph_edges["visits"] >= MIN_EDGE_WEIGHT)
    ]
    graph.add_weighted_edges_from(
        cross_edges.nlargest(_MAX_EDGES, "visits")[["source", "target", "visits"]].to_numpy()
    )
    return graph


def draw_excitation(edges: pd.DataFrame) -> charts.Chart:
    """Draw the graph of `build_excitation_graph` in a circular layout."""
    graph = build_excitation_graph(edges)
    # The angles are offset by half a step, so that no node is at x = 0. Each label is left or right of the circle.
    angles = 2 * np.pi * (np.arange(len(graph)) + 0.5) / (len(graph) + len(graph) % 2)
    positions = dict(zip(graph, np.c_[np.sin(angles), np.cos(angles)], strict=True))
    visit_fractions = np.array([fraction for _, fraction in graph.nodes(data="visit_fraction")])
    node_areas = 330 * visit_fractions / visit_fractions.max()
    weights = np.array([weight for *_, weight in graph.edges(data="weight")])
    with charts.create_axes((5.0, 3.5), (0, 0, 0.3, 0), "Excitation between categories") as axes:
        if len(weights):
            nx.draw_networkx_edges(
                graph,
                positions,
                ax=axes,
                node_size=node_areas + 40,
                width=(0.4 + 2.8 * weights / weights.max()).tolist(),
                edge_color=charts.MUTED_COLOUR,
                arrowsize=11,
                connectionstyle="arc3,rad=0.15",
            )
        nx.draw_networkx_nodes(
            graph,
            positions,
            ax=axes,
            node_size=node_areas.clip(8),
            node_color=charts.TEXT_COLOUR,
            linewidths=0,
        )
        for category, (x, y) in positions.items():
            label_x = x + 0.17 * np.sign(x)
            alignment = "left" if x > 0 else "right"
            axes.text(label_x, y * 1.08 + 0.02, charts.truncate_label(category, 17), ha=alignment, size=8.5)
            if (self_excitation := graph.nodes[category]["self_excitation"]) >= MIN_EDGE_WEIGHT:
                annotation = f"self-excitation: {100 * self_excitation:.1f}"
                axes.text(
                    label_x, y * 1.08 - 0.11, annotation, ha=alignment, size=8, color=charts.MUTED_COLOUR
                )
        caption = "Values are visits triggered per 100 visits."
        if len(weights):
            caption += f" The widest arrow is {100 * weights.max():.1f}."
        axes.text(0, -1.45, caption, ha="center", size=8.5, color=charts.MUTED_COLOUR)
        axes.set(xlim=(-2.4, 2.4), ylim=(-1.3, 1.3))
        axes.set_axis_off()
        return get_chart(axes)


def draw_word_of_mouth(edges: pd.DataFrame, arm_styles: Mapping[str, charts.ArmStyle]) -> charts.Chart:
    """Draw one panel per arm with the same subgraph of the social network, on a common scale of line widths.

    `edges` has the rows of hearsay.parquet. Its columns `teller` and `listener` are the source and the target of an
    edge, `heard` counts the referrals, and `bought` counts the referrals that were followed by a purchase.
    """
    endpoints = np.sort(edges[["teller", "listener"]].to_numpy(), axis=1)
    undirected_counts = edges.groupby(["recommender", *endpoints.T])[["heard", "bought"]].sum()
    node_pairs = undirected_counts.loc[next(iter(arm_styles))].index.tolist()
    layout = nx.kamada_kawai_layout(nx.Graph(node_pairs))
    points = np.array(list(layout.values()))
    # Each panel is a unit square. The nodes are scaled to x in [0.05, 0.85] and y in [0.1, 0.74], which leaves space
    # for the heading above them.
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-9) * [0.8, 0.64] + [0.05, 0.1]
    segments = points[pd.Index(list(layout)).get_indexer(pd.Index(np.ravel(node_pairs))).reshape(-1, 2)]

    column_count = min(len(arm_styles), 2 if len(arm_styles) <= 4 else 3)
    row_count = -(-len(arm_styles) // column_count)
    max_referral_count = max(undirected_counts["heard"].max(), 1)
    panel_height = {1: 3.2, 2: 2.5 if row_count == 1 else 2.0, 3: 1.65}[column_count]  # inches
    size_inches = (5.0, row_count * panel_height + 0.25)
    with charts.create_axes(size_inches, (0.05, 0.05, 0.25, 0), "Word of mouth") as axes:
        for arm_index, (arm, style) in enumerate(arm_styles.items()):
            origin = np.array([arm_index % column_count, -(arm_index // column_count)])
            arm_counts = undirected_counts.loc[arm]
            referral_counts = arm_counts["heard"].to_numpy()
            purchase_counts = arm_counts["bought"].to_numpy()
            unused_edges = LineCollection(
                [_join_segments(segments[referral_counts == 0] + origin)], color=_GREY, lw=0.4
            )
            axes.add_collection(unused_edges, autolim=False)
            _draw_edges(axes, segments + origin, referral_counts / max_referral_count, _GREY)
            _draw_edges(axes, segments + origin, purchase_counts / max_referral_count, style.colour)
            axes.plot(
                *(points + origin).T,
                "o",
                ms=5.5 - 0.7 * column_count,
                mfc="white",
                mec=charts.TEXT_COLOUR,
                mew=0.7,
            )
            left, top = origin + np.array([0.02, 1])
            axes.text(
                left, top - 0.17 / panel_height, charts.truncate_label(arm, 60 // column_count), size=8.5
            )
            totals_text = f"{referral_counts.sum():,} referred, {purchase_counts.sum():,} bought"
            axes.text(left, top - 0.32 / panel_height, totals_text, size=8, color=charts.MUTED_COLOUR)
        caption = f"Grey: referrals, up to {undirected_counts['heard'].max():,} per edge. Darker: subsequent purchases."
        caption_y = 1 - row_count - 0.16 / panel_height
        axes.text(column_count / 2, caption_y, caption, ha="center", size=8.5, color=charts.MUTED_COLOUR)
        axes.set(xlim=(0, column_count), ylim=(1 - row_count, 1))
        axes.set_axis_off()
        return get_chart(axes)


def _draw_edges(axes: Axes, segments: np.ndarray, relative_weights: np.ndarray, colour: str) -> None:
    """Draw `segments`, of shape (edges, 2, 2), with line widths that increase with `relative_weights` in [0, 1].

    The widths are quantised to `_LINE_WIDTH_LEVEL_COUNT` levels, and all edges of one level are drawn as a single path.
    One path per edge would make the SVG of a dense network large. Edges of weight 0 are omitted.
    """
    levels = np.ceil(_LINE_WIDTH_LEVEL_COUNT * relative_weights)
    used_levels = np.unique(levels[levels > 0])
    density_factor = min(1, _MAX_FULL_WIDTH_EDGES / len(segments))
    line_widths = (_MAX_LINE_WIDTH * used_levels / _LINE_WIDTH_LEVEL_COUNT + 0.5) * density_factor
    paths = [_join_segments(segments[levels == level]) for level in used_levels]
    axes.add_collection(LineCollection(paths, color=colour, linewidths=line_widths), autolim=False)


def _join_segments(segments: np.ndarray) -> np.ndarray:
    """Convert `segments` of shape (n, 2, 2) to one polyline of shape (3 * n, 2), with NaN vertices as separators."""
    return np.pad(segments, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan).reshape(-1, 2)
