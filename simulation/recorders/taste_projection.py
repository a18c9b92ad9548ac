"""A labelled two-dimensional projection of tastes, which is the same for all arms and dates of a replicate."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from footfall.simulation.market.model import Market
from footfall.simulation.recorders.item_labels import (
    MAX_SAMPLED_ROWS,
    find_label_column,
    format_item_labels,
    truncate_label,
)

_MIN_VARIANCE = 1e-10  # A principal component with less variance is treated as rounding error.


class TasteProjection(NamedTuple):
    """The projection onto the first two principal components of the shoppers' base tastes.

    The components are orthonormal, so a projected distance never exceeds the distance between the tastes. `axes` has
    one row per component, with the columns `axis`, `share` (the fraction of variance explained), `low` and `high`
    (labels of the items whose sales increase most towards each end of the axis).
    """

    centre: np.ndarray  # (topics,) mean base taste
    directions: np.ndarray  # (2, topics); a row is zero if the tastes have no variance in that component
    axes: pd.DataFrame

    @classmethod
    def from_market(cls, market: Market) -> TasteProjection:
        """Fit the projection to the market of any arm, which must be at the start of its run."""
        # Sums use `einsum` instead of BLAS, whose rounding depends on the thread count.
        traits = market.shopper_table.traits
        item_sampler = market.parameters.item_sampler
        sampled_rows = slice(None, None, 1 + len(traits.base_taste) // MAX_SAMPLED_ROWS)
        centre = traits.base_taste[sampled_rows].mean(axis=0, dtype=float)
        deviations = traits.base_taste[sampled_rows] - centre
        variances, eigenvectors = np.linalg.eigh(
            np.einsum("si,sj->ij", deviations, deviations) / len(deviations)
        )
        directions = np.zeros((2, len(centre)))
        variance_fractions = np.zeros(2)
        for axis, (variance, vector) in enumerate(
            zip(variances[::-1][:2], eigenvectors.T[::-1], strict=False)
        ):
            if variance > _MIN_VARIANCE:
                # The sign of an eigenvector is arbitrary, so the element of largest magnitude is made positive.
                directions[axis] = vector * np.sign(vector[np.abs(vector).round(9).argmax()])
                variance_fractions[axis] = variance / variances.sum()

        slot_records = item_sampler.slot_records
        items = market.shop.items
        is_available = slot_records["item"] >= 0
        category_by_slot = slot_records["category"]
        # The change in each slot's purchase rate per unit of taste along each axis, with shape (slots, 2).
        sales_gradients = np.einsum(
            "pt,pt,at->pa",
            item_sampler.topic_weights,
            item_sampler.topic_normalizers[category_by_slot],
            directions,
        )
        lead_rates = traits.rates.base_rates[sampled_rows].sum(axis=0, dtype=float)
        cooccurrence_rates = np.einsum(
            "l,lc->c", lead_rates, market.parameters.basket_model.category_cooccurrence
        )
        # The approximate purchase rate of each category.
        line_rates = lead_rates + cooccurrence_rates * traits.category_propensity[sampled_rows].mean(axis=0)
        sales_gradients *= (slot_records["weight"] * line_rates[category_by_slot])[:, None]
        item_rows = slot_records["item"][is_available]
        label_column = find_label_column(items)
        labels = items[label_column or "item"].take(item_rows).to_numpy()
        gradients_by_label = pd.DataFrame(sales_gradients[is_available]).groupby(labels, sort=False).sum()
        end_labels = {"low": ["", ""], "high": ["", ""]}
        for axis in np.flatnonzero(variance_fractions).tolist() if len(gradients_by_label) else ():
            for end, label in (
                ("low", gradients_by_label[axis].idxmin()),
                ("high", gradients_by_label[axis].idxmax()),
            ):
                end_labels[end][axis] = (
                    truncate_label(label)
                    if label_column
                    else format_item_labels(items, item_rows[labels == label])[0]
                )
        return cls(
            centre, directions, pd.DataFrame({"axis": ["x", "y"], "share": variance_fractions, **end_labels})
        )

    def project_tastes(self, tastes: np.ndarray) -> np.ndarray:
        """Return the coordinates, with shape (n, 2), of `tastes`, which has shape (n, topics)."""
        return np.einsum("st,at->sa", tastes - self.centre, self.directions)
