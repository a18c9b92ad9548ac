"""The mapping from catalogue items to the fixed number of item slots of a neural network."""

import numpy as np
from scipy.sparse import csr_array


class ItemVocabulary:
    """Assigns the `slot_count` items with the highest total interaction weight to slots.

    A slot is the index at which a network stores one item's weights. An item retains its slot for as long as it remains
    one of the top items. `items` contains the catalogue row of the item in each slot, or -1 if the slot is unused.
    """

    def __init__(self, slot_count: int) -> None:
        self.items = np.full(slot_count, -1)

    def update(self, interactions: csr_array) -> np.ndarray:
        """Assign slots to the new top items of `interactions`, shape (users, items). Return the reassigned slots."""
        item_weights = interactions.sum(axis=0)
        top_items = np.argsort(-item_weights, kind="stable")[: len(self.items)]
        new_items = top_items[(item_weights[top_items] > 0) & ~np.isin(top_items, self.items)]
        free_slots = np.flatnonzero(~np.isin(self.items, top_items[item_weights[top_items] > 0]))
        changed_slots = free_slots[: len(new_items)]
        self.items[changed_slots] = new_items
        return changed_slots

    @property
    def used_indices(self) -> np.ndarray:
        """The indices of the slots that are assigned to an item."""
        return np.flatnonzero(self.items >= 0)

    def build_selection_matrix(self, item_count: int) -> csr_array:
        """Return a matrix of shape (`item_count`, slots) that is 1 where the item is assigned to the slot."""
        coordinates = self.items[self.used_indices].astype(np.int32), self.used_indices.astype(np.int32)
        return csr_array(
            (np.ones(len(self.used_indices), np.float32), coordinates), (item_count, len(self.items))
        )
