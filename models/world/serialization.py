"""Conversion between a world's fitted components and the arrays of `world.safetensors`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from footfall.models.choice.baskets import BasketSizeModel
from footfall.models.choice.item_lifecycle import ItemLifecycle
from footfall.models.choice.item_model import ItemChoiceModel
from footfall.models.choice.prices import PriceModel
from footfall.models.timing.model import TimingModel
from footfall.models.world import storage_keys
from footfall.models.world.storage_keys import from_stored, to_stored

# Maps each component field of `World` to the component's type, the prefix of its stored keys, and its key map.
_COMPONENTS: dict[str, tuple[Any, str, dict[str, str]]] = {
    "timing": (TimingModel, "timing.", storage_keys.TIMING_KEYS),
    "basket_model": (BasketSizeModel, "baskets.", storage_keys.BASKET_MODEL_KEYS),
    "item_model": (ItemChoiceModel, "items.", storage_keys.ITEM_MODEL_KEYS),
    "price_model": (PriceModel, "prices.", storage_keys.PRICE_MODEL_KEYS),
    "lifecycle": (ItemLifecycle, "lives.", storage_keys.LIFECYCLE_KEYS),
}


def serialize_components(world: object) -> dict[str, np.ndarray]:
    """Return a mapping from stored key to component array of `world`. Scalars become zero-dimensional arrays."""
    values: dict[str, Any] = {}
    for field_name, (_, prefix, keys) in _COMPONENTS.items():
        values |= to_stored(getattr(world, field_name), keys, prefix)
    return {key: np.array(value, order="C") for key, value in values.items()}


def deserialize_components(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Rebuild the components from the stored `arrays`. Return a mapping from `World` field name to component."""
    values = {key: array if array.ndim else array.item() for key, array in arrays.items()}
    return {
        field_name: component_type(**from_stored(values, keys, prefix))
        for field_name, (component_type, prefix, keys) in _COMPONENTS.items()
    }
