"""Addition of items that are not in the log: successors of retired items, synthetic items and launched items."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from footfall.core.filesystem import atomic_directory_write
from footfall.core.model_cache import ModelCacheEntry
from footfall.core.rng import RandomStream, derive_seed
from footfall.datasets.id_prefix import find_unused_prefix
from footfall.models.choice.item_lifecycle import ItemLifecycle
from footfall.models.choice.item_model import ItemChoiceModel
from footfall.models.choice.prices import PriceModel
from footfall.models.population import Population
from footfall.models.population.population import METADATA_FILE_NAME
from footfall.models.population.schema.column_roles import find_id_columns
from footfall.models.timing.clock import to_hours
from footfall.models.timing.steady_state import HOURS_PER_YEAR
from footfall.models.world.world import World
from footfall.simulation.planning.plan import Plan
from footfall.simulation.shocks.launches import get_launch_shocks, make_launch_ids

_MAX_TRAINING_ITEMS = 10_000
# The fields of `ItemChoiceModel` that have one row per item slot.
_PER_SLOT_FIELDS = ("topic_weights", "habit_entry_probability", "complements", "complement_odds")


def add_successor_items(catalogue: pd.DataFrame, slot_by_item: np.ndarray) -> pd.DataFrame:
    """Return a catalogue with one row per element of `slot_by_item`.

    An item slot is a row of the original `catalogue`. When an item is retired, a successor item replaces it in its
    slot. `slot_by_item` contains the slot of each original item, followed by the slot of each successor. A successor
    has a new id, and copies all other attributes from the original item of its slot.
    """
    if len(slot_by_item) == len(catalogue):
        return catalogue
    items = catalogue.take(slot_by_item).reset_index(drop=True)
    return items.assign(
        item=_append_new_ids(catalogue["item"], len(slot_by_item) - len(catalogue), "successor-")
    )


def _append_new_ids(ids: pd.Series, new_count: int, prefix: str) -> pd.Series:
    """Return `ids` followed by `new_count` unused ids.

    If `ids` are integers below 2**62, which rules out an int64 overflow, the new ids are the next larger integers.
    Otherwise, the new ids are numbered strings based on `prefix`.
    """
    if ids.dtype.kind in "iu" and ids.max() < 2**62:
        return pd.Series(np.r_[ids.to_numpy(np.int64), int(ids.max()) + 1 + np.arange(new_count)])
    new_ids = find_unused_prefix(ids, prefix) + pd.Series(range(1, new_count + 1)).astype(str)
    return pd.concat([ids.astype(str), new_ids], ignore_index=True)


def add_synthetic_items(world: World, plan: Plan) -> World:
    """Return `world` with the synthetic items that the scenario's `catalogue.growth_per_year` adds.

    All replicates get the same synthetic items. These items compete with the existing items for demand, and do not
    increase total demand.
    """
    old_count = len(world.catalogue)
    new_count = plan.count_new_items(len(world.catalogue))
    if not new_count:
        return world
    training_table = _build_item_table(world)
    category_dtype = world.catalogue["category"].dtype
    samples = _load_or_fit_item_generator(training_table).sample(
        new_count, derive_seed(plan.scenario.seed, RandomStream.CATALOGUE)
    )
    # Choose the launch times so that the catalogue size grows exponentially, and round each time down to midnight.
    log_growth_per_year = math.log1p(plan.scenario.catalogue.growth_per_year)
    years_to_launch = np.log1p((np.arange(new_count) + 0.5) / old_count) / log_growth_per_year
    new_lifecycle = ItemLifecycle.create_permanent(new_count)._replace(
        launch_time=to_hours(plan.start_date) + 24 * np.floor(years_to_launch * HOURS_PER_YEAR / 24)
    )

    new_items = samples.filter(regex="^item:").rename(columns=lambda name: name.removeprefix("item:"))
    # The generator may merge categories that have a single item into one label that is not a category of the world.
    # `get_indexer` returns -1 for that label, and the modulo operation below maps -1 to the last category.
    category_codes = category_dtype.categories.get_indexer(new_items["category"].astype(object))
    new_items["category"] = pd.Categorical.from_codes(
        category_codes % len(category_dtype.categories), dtype=category_dtype
    )
    catalogue = pd.concat([world.catalogue, new_items], ignore_index=True)
    catalogue["item"] = _append_new_ids(world.catalogue["item"], new_count, "new-")
    if "cost" in catalogue:
        catalogue["cost"] = np.r_[world.catalogue["cost"], samples["cost_share"] * samples["item:price"]]
    slot_order = np.argsort(catalogue["category"].cat.codes, kind="stable")  # Slots are sorted by category.

    def merge_in_slot_order(old_values: np.ndarray, new_values: np.ndarray) -> np.ndarray:
        return np.concatenate([old_values, new_values.astype(old_values.dtype)])[slot_order]

    topic_weights = (
        samples.filter(regex="^topic:").to_numpy()
        * samples[["appeal"]].to_numpy()
        / world.item_model.topic_prevalence
    )
    topic_weights /= np.diff(world.item_model.slot_offsets)[catalogue["category"].cat.codes[old_count:], None]
    new_price_model = PriceModel.from_moments(
        *samples[["item:price", "log_price_std", "mean_additional_units"]].to_numpy().T
    )
    catalogue = catalogue.take(slot_order).reset_index(drop=True)
    slot_offsets = np.searchsorted(
        catalogue["category"].cat.codes, np.arange(len(world.item_model.slot_offsets))
    )
    new_slot_by_old_slot = np.argsort(slot_order)
    new_item_model = ItemChoiceModel.from_topics(
        *world.item_model[:3], topic_weights.clip(min=1e-20), world.item_model.topic_prevalence
    )
    new_item_model = new_item_model._replace(
        habit_entry_probability=samples["habit_entry_probability"].to_numpy()
    )
    item_model = world.item_model._replace(
        **{
            name: merge_in_slot_order(getattr(world.item_model, name), getattr(new_item_model, name))
            for name in _PER_SLOT_FIELDS
        }
    )
    customers = world.customers and replace(
        world.customers,
        history=world.customers.history.assign(item=lambda history: new_slot_by_old_slot[history["item"]]),
    )
    return replace(
        world,
        catalogue=catalogue,
        item_model=item_model._replace(
            slot_offsets=slot_offsets,
            # `complements` is padded with -1. Appending -1 to the lookup array leaves the padding unchanged.
            complements=np.r_[new_slot_by_old_slot, -1].astype(np.int32)[item_model.complements],
        ),
        price_model=PriceModel(merge_in_slot_order(world.price_model.table, new_price_model.table)),
        lifecycle=ItemLifecycle._make(map(merge_in_slot_order, world.lifecycle, new_lifecycle, strict=True)),
        customers=customers,
    )


def add_launched_items(world: World, plan: Plan) -> World:
    """Return `world` with the items that the plan's shocks launch.

    The items are appended to the catalogue, so the slot indices of existing items do not change. Each launched item is
    a copy of an existing item (its template). The template is sampled from the shock's category in proportion to
    popularity.
    """
    launch_shocks = get_launch_shocks(plan.shock_series)
    if not launch_shocks:
        return world
    item_model = world.item_model
    catalogue = world.catalogue
    rng = np.random.default_rng(plan.scenario.seed)
    template_slots = []
    new_ids = []
    launch_times = []
    for shock in launch_shocks:
        popularity = (item_model.topic_weights @ item_model.topic_prevalence).astype(float)
        weights = popularity * catalogue["category"].isin(shock.categories or ())
        template_slots += rng.choice(len(weights), shock.launch or 0, p=weights / weights.sum()).tolist()
        new_ids += make_launch_ids(catalogue["item"], launch_shocks, shock)
        launch_times += [to_hours(shock.start)] * (shock.launch or 0)
    source_slots = np.r_[: len(catalogue), template_slots]
    new_lifecycle = ItemLifecycle.create_permanent(len(template_slots))._replace(
        launch_time=np.array(launch_times)
    )
    per_slot_arrays = {name: getattr(item_model, name)[source_slots] for name in _PER_SLOT_FIELDS}
    return replace(
        world,
        catalogue=catalogue.take(source_slots)
        .reset_index(drop=True)
        .assign(item=[*catalogue["item"], *new_ids]),
        item_model=item_model._replace(
            **per_slot_arrays,
            launched_categories=catalogue["category"].cat.codes.to_numpy(int)[template_slots],
        ),
        price_model=PriceModel(world.price_model.table[source_slots]),
        lifecycle=ItemLifecycle._make(map(np.concatenate, zip(world.lifecycle, new_lifecycle, strict=True))),
    )


def _build_item_table(world: World) -> pd.DataFrame:
    """Return the training table of the model that generates synthetic items.

    The table has one row per item, for a random sample of at most `_MAX_TRAINING_ITEMS` items. The column names are
    stored with the fitted model. The columns are:

    - `item:NAME`: the catalogue column NAME.
    - `appeal`: the item's popularity relative to the mean of its category.
    - `log_price_std`: the standard deviation of the item's log price.
    - `mean_additional_units`: the mean number of units per purchase line beyond the first unit.
    - `habit_entry_probability`: the probability that a purchase of the item is added to the shopper's habit.
    - `cost_share`: the cost divided by the price, if the catalogue has costs.
    - `topic:K`: the fraction of the item's popularity that comes from topic K.
    """
    catalogue = world.catalogue
    item_model = world.item_model
    attribute_columns = [name for name in catalogue if name not in ("item", "cost", "tags")]
    popularity_by_topic = item_model.topic_weights * item_model.topic_prevalence
    table = catalogue[attribute_columns].add_prefix("item:")
    table["appeal"] = (
        popularity_by_topic.sum(axis=1) * np.diff(item_model.slot_offsets)[catalogue["category"].cat.codes]
    )
    table[["log_price_std", "mean_additional_units"]] = world.price_model.table[:, 1:]
    table["habit_entry_probability"] = item_model.habit_entry_probability
    if "cost" in catalogue:
        table["cost_share"] = catalogue["cost"] / catalogue["price"].clip(lower=1e-9)
    topic_fractions = popularity_by_topic / popularity_by_topic.sum(axis=1, keepdims=True)
    topic_table = pd.DataFrame(topic_fractions).add_prefix("topic:")
    return pd.concat([table, topic_table], axis=1).sample(
        min(len(table), _MAX_TRAINING_ITEMS), random_state=0
    )


def _load_or_fit_item_generator(table: pd.DataFrame) -> Population:
    """Return a generative model of the rows of `table`.

    Few studies need this model, so it is fitted on first use and then cached.
    """
    cache_key = pd.util.hash_pandas_object(table).to_numpy().tobytes() + repr(list(table)).encode()
    directory = ModelCacheEntry("items", cache_key, (__name__,)).get_directory()
    if not (directory / METADATA_FILE_NAME).exists():
        topic_columns = list(table.filter(regex="^topic:"))
        modalities = {
            "taste": topic_columns,
            "sales": list(table.columns.drop([*topic_columns, *find_id_columns(table)])),
        }
        with atomic_directory_write(directory, marker_name=METADATA_FILE_NAME) as temporary_directory:
            Population.fit(table, modalities, [topic_columns]).save(temporary_directory)
    return Population.load(directory)
