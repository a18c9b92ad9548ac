"""Maps from the keys of a saved world (format version 1) to the corresponding Python field names.

Users' files depend on the keys, so a key must never change. To rename a field, change only the dictionary value. For
the meaning of a key, see the definition of the corresponding field.
"""

from collections.abc import Mapping
from typing import Any

# Keys of world.json.
LOG_SUMMARY_KEYS = {
    "categories": "categories",
    "counts": "counts",
    "first_day": "first_day",
    "last_day": "last_day",
    "dropped": "dropped_row_counts",
    "money": "total_spend",
    "dropped_money": "dropped_amounts",
    "guests": "guest_totals",
    "funnel": "funnel_rates",
    "resolution": "resolution_seconds",
    "action": "action",
    "once": "is_single_purchase",
    "priced": "has_prices",
    "declared": "is_declared",
    "keeps_customers": "has_customers",
    "timezone": "timezone",
    "currency": "currency",
}

# Keys of world.safetensors. serialization.py prepends each component's prefix.
TIMING_KEYS = {
    "week": "week_factors",
    "year": "year_factors",
    "calendar": "calendar_factors",
    "decays": "decay_hours",
    "branching": "branching",
    "bounds": "group_bounds",
    "hazards": "churn_hazards",
    "vacancy": "mean_vacancy_hours",
    "presence": "active_fraction",
}
BASKET_MODEL_KEYS = {
    "company": "category_cooccurrence",
    "dispersion": "dispersion",
    "largest": "max_lines",
}
ITEM_MODEL_KEYS = {
    "first": "slot_offsets",
    "habit": "habit_offsets",
    "novelty": "novelty_weight",
    "topics": "topic_weights",
    "prevalence": "topic_prevalence",
    "sticky": "habit_entry_probability",
    "companions": "complements",
    "pulls": "complement_odds",
    "launched": "launched_categories",
}
PRICE_MODEL_KEYS = {
    "table": "table",
}
LIFECYCLE_KEYS = {
    "enters": "launch_time",
    "leaves": "retirement_time",
    "stay": "mean_lifetime",
    "vacancy": "mean_vacancy_hours",
    "season": "monthly_factors",
}

# Keys of customers.safetensors.
SHOPPER_RATE_KEYS = {
    "group": "group",
    "base": "base_rates",
    "own": "time_of_week_factors",
    "own_peak": "max_time_of_week_factor",
    "unit": "layer_height",
}
CUSTOMER_STATE_KEYS = {
    "time": "time",
    "excitation": "excitation",
    "alive": "alive_probability",
    "classes": "hazard_probabilities",
}


def to_stored(instance: object, keys: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    """Return a mapping from each stored key, with `prefix` prepended, to the field value of `instance`."""
    return {prefix + key: getattr(instance, field_name) for key, field_name in keys.items()}


def from_stored(stored: Mapping[str, Any], keys: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    """Return a mapping from field name to the value in `stored`, for use as a constructor's keyword arguments."""
    return {field_name: stored[prefix + key] for key, field_name in keys.items()}
