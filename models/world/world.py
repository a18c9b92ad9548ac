"""The `World` class, which combines the fitted models and is saved to and loaded from a directory."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from threadpoolctl import threadpool_limits

from footfall.core.errors import InputError
from footfall.core.filesystem import atomic_directory_write
from footfall.datasets.id_prefix import find_unused_prefix
from footfall.datasets.logs.log import PurchaseLog
from footfall.datasets.logs.provenance import LogProvenance
from footfall.datasets.logs.summary import LogSummary
from footfall.models.choice.baskets import BasketSizeModel, fit_basket_size_model
from footfall.models.choice.item_fitting import fit_item_model
from footfall.models.choice.item_lifecycle import ItemLifecycle, fit_item_lifecycle
from footfall.models.choice.item_model import ItemChoiceModel
from footfall.models.choice.item_sampler import ItemSampler, build_habit_sampler
from footfall.models.choice.prices import PriceModel, fit_price_model
from footfall.models.population import Population
from footfall.models.population.profiles import ShopperProfiles, group_profile_columns
from footfall.models.timing.model import TimingModel
from footfall.models.timing.options import TIMING_PRESETS, TimingOptions
from footfall.models.timing.steady_state import fit_steady_state
from footfall.models.timing.visit_log import VisitLog
from footfall.models.world.customers import ObservedCustomers
from footfall.models.world.manifest import (
    CUSTOMER_FILES,
    MANIFEST_FILE,
    WORLD_FORMAT,
    check_world_directory,
    read_log_summary,
    read_manifest,
)
from footfall.models.world.serialization import deserialize_components, serialize_components
from footfall.models.world.storage_keys import LOG_SUMMARY_KEYS, to_stored

# The report displays these descriptions. The keys are stored in summary.json; "lives" is the item lifecycle.
COMPONENT_DESCRIPTIONS = {
    "timing": "the seasonality of the shop and of each shopper, how a visit raises the rate of later visits, and churn",
    "baskets": "the number of lines per visit and their categories",
    "items": "taste topics, the strength of habit, and which items are complements",
    "lives": "item launches, retirements and seasonality",
    "prices": "each item's mean price, price variation and units per line",
    "population": "the joint distribution of visit rates, baskets, tastes and demographics",
    "funnel": "visits without a purchase, and the clicks, collects and carts per line",
}


@dataclass(frozen=True, eq=False)
class World:
    """A shop's catalogue, timing and choice models, and a generative model of its shoppers.

    A world contains observed customers only if it was fitted with `keep_customers=True`.
    """

    log_summary: LogSummary
    catalogue: pd.DataFrame  # the columns item (the shop's id), category and price, and the item attributes
    timing: TimingModel
    basket_model: BasketSizeModel
    item_model: ItemChoiceModel
    price_model: PriceModel
    lifecycle: ItemLifecycle
    population: Population
    id_prefix: str = "sim-"  # prefix of synthetic shopper ids; not a prefix of any observed customer's id
    residuals: dict[str, float] = field(default_factory=dict)  # timing diagnostics from `summarize_residuals`
    customers: ObservedCustomers | None = None
    origin: LogProvenance = field(default_factory=dict)  # how the log was read

    @cached_property
    def item_sampler(self) -> ItemSampler:
        """Return a sampler in which every item is on sale and has no seasonality."""
        return ItemSampler.from_model(self.item_model, np.ones(len(self.catalogue)))

    @property
    def cancellation_rates(self) -> np.ndarray:
        """Return the hourly rate (slots,) at which a customer cancels each product, such as a subscription.

        The array is empty unless the world was declared, not fitted, and its catalogue has the column `months_held`.
        """
        if not (self.log_summary.is_declared and "months_held" in self.catalogue):
            return np.empty(0)
        return 1 / (730 * self.catalogue["months_held"].to_numpy(float))  # a month has 730 hours on average

    @cached_property
    def habit_sampler(self) -> ItemSampler:
        """Return the sampler from which `initialize_habits` draws steady-state habits."""
        return build_habit_sampler(self.item_model, self.lifecycle.occupancy)

    @classmethod
    def fit(
        cls,
        log: PurchaseLog,
        timing_options: TimingOptions = TIMING_PRESETS["default"],
        keep_customers: bool = False,
    ) -> "World":
        """Fit all models to `log` with a fixed seed. If `keep_customers` is True, also retain the log's customers."""
        from footfall.models.timing.fitting.pipeline import fit_timing_model

        rng = np.random.default_rng(0)
        with threadpool_limits(1):  # a single thread makes the order of floating-point sums deterministic
            visits = VisitLog.from_log(log, rng)
            timing_fit = fit_timing_model(visits, timing_options)
            timing, visits_per_day, annual_churn_rates = fit_steady_state(timing_fit, visits, rng)
            basket_model, lines_per_visit, category_fractions = fit_basket_size_model(log)
            lifecycle = fit_item_lifecycle(log)
            item_model, tastes, novelty_factors = fit_item_model(log, lifecycle, rng)
        price_model, quantity_factors = fit_price_model(log)
        profiles = ShopperProfiles(
            visits_per_day=visits_per_day,
            churn_per_year=annual_churn_rates,
            lead_probabilities=timing_fit.base_rates / timing_fit.base_rates.sum(axis=1, keepdims=True),
            hour_fractions=timing_fit.hour_fractions,
            weekday_fractions=timing_fit.weekday_fractions,
            basket_lines=lines_per_visit,
            quantity_factor=quantity_factors,
            category_fractions=category_fractions,
            novelty_factor=novelty_factors,
            taste=tastes,
            attributes=log.users.drop(columns="user"),
        )
        id_prefix = find_unused_prefix(log.users["user"], "sim-", padding="sim")
        log_summary = replace(log.log_summary, has_customers=keep_customers)
        profile_table = profiles.to_frame(log.log_summary.categories)
        customers = (
            ObservedCustomers.from_log(log, profile_table, timing_fit.customer_state)
            if keep_customers
            else None
        )
        population = fit_profile_population(profiles, log_summary)
        return cls(
            log_summary=log_summary,
            catalogue=log.items.assign(price=price_model.mean_prices),
            timing=timing,
            basket_model=basket_model,
            item_model=item_model,
            price_model=price_model,
            lifecycle=lifecycle,
            population=population,
            id_prefix=id_prefix,
            residuals=timing_fit.residuals,
            customers=customers,
        )

    def save(self, directory: str | Path) -> None:
        """Save the world to `directory`, which must be new, be empty, or contain a world to replace."""
        directory = Path(directory)
        check_world_directory(directory)
        arrays = serialize_components(self)
        manifest = {
            **WORLD_FORMAT,
            **to_stored(self.log_summary, LOG_SUMMARY_KEYS),
            "id_prefix": self.id_prefix,
            "residuals": self.residuals,
            "origin": self.origin,
        }
        with atomic_directory_write(directory, marker_name=MANIFEST_FILE) as staging_directory:
            (staging_directory / "world.safetensors").write_bytes(save(arrays))
            self.catalogue.to_parquet(staging_directory / "items.parquet")
            self.population.save(staging_directory)
            if self.customers:
                self.customers.save(staging_directory)
            # If this world has no customers, delete the customer files of the world that is being replaced.
            for file_name in () if self.customers else CUSTOMER_FILES:
                (directory / file_name).unlink(missing_ok=True)
            (staging_directory / MANIFEST_FILE).write_text(
                json.dumps(manifest, indent=2, ensure_ascii=False), "utf-8"
            )

    @classmethod
    def load(cls, directory: Path) -> "World":
        """Load the world saved in `directory`. Raise `InputError` if a file is missing or corrupt."""
        log_summary = read_log_summary(directory)
        manifest = read_manifest(directory)
        try:
            field_values = deserialize_components(load_file(directory / "world.safetensors"))
            catalogue = pd.read_parquet(directory / "items.parquet")
            field_values |= {name: manifest[name] for name in ("id_prefix", "residuals")}
            field_values["origin"] = manifest.get("origin", {})
            customers = ObservedCustomers.load(directory) if log_summary.has_customers else None
            return cls(
                log_summary,
                catalogue,
                population=Population.load(directory),
                customers=customers,
                **field_values,
            )
        except (OSError, KeyError, ValueError, SafetensorError) as error:
            raise InputError(
                f"The world in {directory} is corrupt ({error}). Delete the directory and create the world again."
            ) from error


def fit_profile_population(profiles: ShopperProfiles, log_summary: LogSummary) -> Population:
    """Fit the generative model from which synthetic shopper profiles are sampled."""
    profile_table = profiles.to_frame(log_summary.categories)
    modalities, simplex_groups = group_profile_columns(profile_table)
    # The shopper segments of a declared world form well-separated clusters. The model preserves this separation only if
    # one decoder generates the columns jointly, so all modalities except "taste" are merged.
    if log_summary.is_declared:
        modalities = {"taste": modalities.pop("taste"), "habits": list(chain(*modalities.values()))}
    return Population.fit(profile_table, modalities, simplex_groups, ids=())
