"""The schema of a declared world, which is a shop that a YAML file describes by its rates instead of a purchase log.

`rate_solver.py` checks whether the declared rates are jointly feasible.
"""

from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from footfall.core.errors import format_suggestion
from footfall.simulation.config.validators import (
    ConfigModel,
    FieldError,
    NameField,
    make_type_error,
    parse_bool,
    parse_name,
    parse_number,
    require_list,
    require_range,
)
from footfall.simulation.config.yaml_document import KeyPath
from footfall.simulation.worlds.declared.funnel_schema import FunnelSpec

MAX_ITEMS = 1_000_000
# Replaces `MAX_ITEMS` if `months_held` is set. The limit is lower because each visit iterates over all items to
# simulate the cancellation of subscriptions.
MAX_SUBSCRIPTION_ITEMS = 1_000
# The maximum number of distinct values of `ExcitationSpec.hours`. Each one adds a row of state to every shopper.
MAX_DECAYS = 5
MAX_ATTRIBUTE_VALUES = 100  # The maximum number of labels or quantiles of one customer attribute.
MIN_SEGMENT_FRACTION = 0.001  # A smaller segment would have too few profiles to fit the population model.


def _require_mapping(plural_noun: str, min_length: int, max_length: int, example: str) -> BeforeValidator:
    """Return a validator for a mapping that is keyed by name. Error messages use `plural_noun` and `example`."""

    def check_mapping(value: Any) -> Any:
        if not isinstance(value, dict):
            raise make_type_error(f"a mapping of {plural_noun} by name, like {example}", value)
        if not min_length <= len(value) <= max_length:
            raise FieldError(
                f"must have from {min_length} to {max_length} {plural_noun}, got {len(value):,}."
            )
        for name in value:
            parse_name(name)
        return value

    return BeforeValidator(check_mapping)


NonNegativeField = Annotated[float, require_range(0, 1_000_000_000, integer=False)]
PositiveField = Annotated[float, require_range(0.0001, 1_000_000_000, integer=False)]
LogStdField = Annotated[float, require_range(0, 2, integer=False)]  # The standard deviation of a logarithm.
LinesPerVisitField = Annotated[float, require_range(1, 100, integer=False)]
RepeatProbabilityField = Annotated[float, require_range(0, 0.99, integer=False)]
MonthsField = Annotated[float, require_range(0.1, 1_200, integer=False)]
_LABEL_WEIGHTS_ADAPTER = TypeAdapter[dict[str, float]](
    Annotated[
        dict[str, PositiveField],
        _require_mapping("values", 1, MAX_ATTRIBUTE_VALUES, "{young: 0.7, old: 0.3}"),
    ]
)
_QUANTILES_ADAPTER = TypeAdapter[list[float]](
    Annotated[
        list[Annotated[float, require_range(-(10**12), 10**12, integer=False)]],
        require_list("numbers", 2, MAX_ATTRIBUTE_VALUES),
    ]
)


def _parse_attribute(value: Any) -> dict[str, float] | list[float]:
    """Parse an attribute's distribution: one label, a mapping of labels to weights, or evenly spaced quantiles."""
    if not isinstance(value, list):
        return _LABEL_WEIGHTS_ADAPTER.validate_python({value: 1} if isinstance(value, str) else value)
    if (quantiles := _QUANTILES_ADAPTER.validate_python(value)) != sorted(quantiles):
        raise FieldError("must list numbers in ascending order, like [18, 35, 90].")
    return quantiles


AttributeDistribution = Annotated[dict[str, float] | list[float], PlainValidator(_parse_attribute)]


class ItemSpec(ConfigModel):
    """An item that a category lists explicitly."""

    id: NameField
    price: NonNegativeField | None = None  # None means the category's `price`.
    cost: NonNegativeField | None = None  # None means the price times the category's `cost_share`.
    tags: Annotated[list[NameField], require_list("tags", 0, 100)] = Field(default_factory=list)
    weight: PositiveField = 1.0  # The relative popularity within the category.
    months_held: MonthsField | None = None  # None means the category's `months_held`.


_ITEM_LIST_ADAPTER = TypeAdapter[list[ItemSpec]](
    Annotated[list[ItemSpec], require_list("items", 1, MAX_ITEMS)]
)


class CategorySpec(ConfigModel):
    """A category with its visit rate and items. A single number `n` is shorthand for `{visits: n}`."""

    # The mean number of visits per customer and month that have this lead category. A visit's lead category is the
    # main product category of that visit.
    visits: Annotated[float, require_range(0.0001, 1_000, integer=False)]
    # The fraction of customers who use the category.
    users: Annotated[float, require_range(0.01, 1, integer=False)] = 1.0
    items: int | list[ItemSpec] = 100  # The number of items to generate, or an explicit list.
    price: NonNegativeField | None = None
    price_spread: LogStdField = 0.5  # The standard deviation of the log price across generated items.
    price_noise: LogStdField = 0.0  # The standard deviation of the log price across purchases of one item.
    cost_share: Annotated[float, require_range(0, 10, integer=False)] | None = None  # Cost divided by price.
    repeat: RepeatProbabilityField | None = None  # None means the world's `repeat`.
    months_held: MonthsField | None = None  # The mean duration of a subscription.

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"visits": value}

    @field_validator("items", mode="plain")
    @classmethod
    def _parse_items(cls, value: Any) -> int | list[ItemSpec]:
        if isinstance(value, list | dict):
            return _ITEM_LIST_ADAPTER.validate_python(value)
        return int(parse_number(value, 1, MAX_ITEMS, integer=True))

    @model_validator(mode="after")
    def _check_price_spread(self) -> Self:
        if self.listed_items and "price_spread" in self.model_fields_set:
            raise FieldError(
                "applies only to generated items, but this category lists its items. Remove this key.",
                "price_spread",
            )
        return self

    @property
    def listed_items(self) -> list[ItemSpec]:
        """The explicitly listed items; empty if the items are generated."""
        return self.items if isinstance(self.items, list) else []

    @property
    def item_count(self) -> int:
        return len(self.items) if isinstance(self.items, list) else self.items

    def get_price(self, item: ItemSpec | None = None) -> float:
        """Return the price of a listed `item`. If `item` is None, return the mean price of the generated items.

        In a world without prices, every price is 1.
        """
        return next(price for price in (item.price if item else None, self.price, 1.0) if price is not None)

    @property
    def mean_price(self) -> float:
        """The mean price of the category's items, weighted by popularity."""
        if not self.listed_items:
            return self.get_price()
        weighted_price_sum = sum(item.weight * self.get_price(item) for item in self.listed_items)
        return weighted_price_sum / sum(item.weight for item in self.listed_items)


class ExcitationSpec(ConfigModel):
    """One excitation effect between two lead categories.

    A visit with lead category `after` directly causes a mean of `visits` visits with lead category `then`, after a
    mean delay of `hours`.
    """

    after: NameField
    then: NameField
    visits: Annotated[float, require_range(0, 100, integer=False)]
    hours: Annotated[float, require_range(0.01, 10_000, integer=False)] = 24.0


class SegmentSpec(ConfigModel):
    """A segment of the customers. A single number `n` is shorthand for `{weight: n}`."""

    weight: PositiveField = 1.0  # The relative number of customers.
    activity: PositiveField = 1.0  # The visit rate relative to other segments.
    spread: LogStdField = 0.7  # The standard deviation of the log visit rate across the segment's customers.
    lines: LinesPerVisitField = 1.0  # The mean number of purchased lines per visit.
    # Maps a category's name to the segment's relative preference for that category. The default preference is 1.
    leanings: Annotated[dict[str, NonNegativeField], _require_mapping("categories", 0, 100, "{toys: 2}")] = (
        Field(default_factory=dict)
    )
    attributes: Annotated[
        dict[str, AttributeDistribution], _require_mapping("attributes", 0, 20, "{age: young}")
    ] = Field(default_factory=dict)

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"weight": value}


class WorldSpec(ConfigModel):
    """The specification of a declared world, which describes a shop by its rates instead of a purchase log."""

    categories: Annotated[
        dict[str, CategorySpec], _require_mapping("categories", 1, 100, "{food: 4, toys: 0.5}")
    ]
    customers: Annotated[int, require_range(1, 1_000_000_000)] = 10_000
    currency: NameField | None = None
    lines: LinesPerVisitField = SegmentSpec().lines
    spread: LogStdField = SegmentSpec().spread
    # The probability that a purchase line is for an item that the customer has bought before.
    repeat: RepeatProbabilityField = 0.3
    # Whether a customer buys an item at most once.
    once: Annotated[bool, BeforeValidator(parse_bool)] = False
    funnel: FunnelSpec = Field(default_factory=FunnelSpec)
    tastes: Annotated[int, require_range(1, 32)] = 8  # The number of taste topics.
    hours: Annotated[list[NonNegativeField], require_list("weights", 0, 1_000)] = Field(default=[1.0] * 24)
    weekdays: Annotated[list[NonNegativeField], require_list("weights", 0, 1_000)] = Field(default=[1.0] * 7)
    excitation: Annotated[list[ExcitationSpec], require_list("effects", 0, 1_000)] = Field(
        default_factory=list
    )
    segments: Annotated[
        dict[str, SegmentSpec], _require_mapping("segments", 0, 50, "{loyal: 0.2, casual: 0.8}")
    ] = Field(default_factory=dict)

    @field_validator("hours", "weekdays")
    @classmethod
    def _check_seasonality_weights(cls, weights: list[float], info: ValidationInfo) -> list[float]:
        expected_length = 24 if info.field_name == "hours" else 7
        start_label = "00:00" if info.field_name == "hours" else "Monday"
        if len(weights) != expected_length:
            raise FieldError(f"must list {expected_length} weights, {start_label} first, got {len(weights)}.")
        if not any(weights):
            raise FieldError("all weights are 0, so no visit can occur. Set at least one weight above 0.")
        return weights

    @property
    def resolved_segments(self) -> dict[str, SegmentSpec]:
        """The segments, with `spread` and `lines` defaulting to the world's values.

        A world that declares no segments has the single segment "all".
        """
        default_segment = SegmentSpec(spread=self.spread, lines=self.lines)
        return {
            name: default_segment.model_copy(
                update={key: getattr(segment, key) for key in segment.model_fields_set}
            )
            for name, segment in (self.segments or {"all": default_segment}).items()
        }

    def _get_key_presence(self, category_key: str, item_key: str) -> dict[KeyPath, bool]:
        """Return a mapping from key path to whether `item_key` or `category_key` is set there.

        The mapping has one entry per listed item, and one per category whose items are generated. An item's entry is
        true if the item sets `item_key` or its category sets `category_key`.
        """
        is_set_by_path: dict[KeyPath, bool] = {}
        for name, category in self.categories.items():
            is_inherited = getattr(category, category_key) is not None
            if not category.listed_items:
                is_set_by_path["categories", name] = is_inherited
            for i, item in enumerate(category.listed_items):
                is_set_by_path["categories", name, "items", i] = (
                    is_inherited or getattr(item, item_key) is not None
                )
        return is_set_by_path

    @property
    def has_prices(self) -> bool:
        return any(self._get_key_presence("price", "price").values())

    @property
    def has_costs(self) -> bool:
        return any(self._get_key_presence("cost_share", "cost").values())

    @property
    def has_subscriptions(self) -> bool:
        return any(self._get_key_presence("months_held", "months_held").values())

    @property
    def allows_repeats(self) -> bool:
        return not (self.once or self.has_subscriptions)

    @model_validator(mode="after")
    def _check_keys_set_for_all_items(self) -> Self:
        """Check that price, cost and `months_held` are each set either for all items or for no item.

        Also check that a world with costs has prices.
        """
        for category_key, item_key in (
            ("price", "price"),
            ("cost_share", "cost"),
            ("months_held", "months_held"),
        ):
            is_set_by_path = self._get_key_presence(category_key, item_key)
            for path, is_set in is_set_by_path.items():
                if not is_set and any(is_set_by_path.values()):
                    raise FieldError(
                        f"has no {item_key}, but other items do. Set {category_key} for the category.", *path
                    )
        if self.has_costs and not self.has_prices:
            raise FieldError("costs require prices. Set price for each category.", "categories")
        return self

    @model_validator(mode="after")
    def _check_catalogue(self) -> Self:
        """Check the total number of items, and that item ids are unique."""
        max_item_count = MAX_SUBSCRIPTION_ITEMS if self.has_subscriptions else MAX_ITEMS
        limit_condition = " when months_held is set" if self.has_subscriptions else ""
        if (item_count := sum(category.item_count for category in self.categories.values())) > max_item_count:
            raise FieldError(
                f"must have at most {max_item_count:,} items in total{limit_condition}, got {item_count:,}.",
                "categories",
            )
        category_by_item_id: dict[str, str] = {}
        for name, category in self.categories.items():
            for i, item in enumerate(category.listed_items):
                # A listed id can also collide with a generated id, which has the form "category-number".
                prefix, _, number = item.id.rpartition("-")
                prefix_category = self.categories.get(prefix)
                if (
                    prefix_category
                    and not prefix_category.listed_items
                    and number.isdecimal()
                    and 0 < float(number) <= prefix_category.item_count
                ):
                    category_by_item_id[item.id] = prefix
                if item.id in category_by_item_id:
                    problem = (
                        f"the category '{category_by_item_id[item.id]}' already has an item '{item.id}'."
                    )
                    raise FieldError(f"{problem} Use unique ids.", "categories", name, "items", i)
                category_by_item_id[item.id] = name
        return self

    @model_validator(mode="after")
    def _check_repeat_settings(self) -> Self:
        sections: dict[KeyPath, WorldSpec | CategorySpec] = {(): self}
        sections |= {("categories", name): category for name, category in self.categories.items()}
        for path, section in sections.items():
            if "repeat" in section.model_fields_set and section.repeat and not self.allows_repeats:
                reason = "once is true" if self.once else "items have months_held"
                raise FieldError(f"must be 0 when {reason}. Remove one of the two keys.", *path, "repeat")
        if self.once and self.has_subscriptions:
            raise FieldError(
                "cannot be combined with months_held, because a cancelled item can be bought again. "
                "Remove one of the two keys.",
                "once",
            )
        return self

    @model_validator(mode="after")
    def _check_funnel(self) -> Self:
        self.funnel.check_actions_per_visit(max(segment.lines for segment in self.resolved_segments.values()))
        return self

    @model_validator(mode="after")
    def _check_excitation(self) -> Self:
        for i, effect in enumerate(self.excitation):
            self._check_category(effect.after, "excitation", i, "after")
            self._check_category(effect.then, "excitation", i, "then")
            if len({other_effect.hours for other_effect in self.excitation[: i + 1]}) > MAX_DECAYS:
                problem = f"a world can have at most {MAX_DECAYS} distinct decay times."
                raise FieldError(f"{problem} Reuse the hours of an earlier effect.", "excitation", i, "hours")
        return self

    @model_validator(mode="after")
    def _check_segments(self) -> Self:
        total_weight = sum(segment.weight for segment in self.segments.values())
        labels_by_attribute: dict[str, set[str]] = {}
        type_by_attribute: dict[str, type] = {}
        for name, segment in self.segments.items():
            if segment.weight / total_weight < MIN_SEGMENT_FRACTION * (1 - 1e-9):
                problem = f"must be at least {MIN_SEGMENT_FRACTION:.1%} of the total weight."
                raise FieldError(
                    f"{problem} Increase it, or merge the segment with another.", "segments", name, "weight"
                )
            for category in segment.leanings:
                self._check_category(category, "segments", name, "leanings", category)
            for key, distribution in segment.attributes.items():
                path = ("segments", name, "attributes", key)
                if key in ("user", "segment"):
                    raise FieldError("is a reserved attribute name. Choose another name.", *path)
                if type_by_attribute.setdefault(key, type(distribution)) is not type(distribution):
                    problem = "is numeric in one segment and categorical in another."
                    raise FieldError(f"{problem} Write numbers like [30, 50] in all segments.", *path)
                labels = set(distribution if isinstance(distribution, dict) else ())
                labels_by_attribute[key] = labels_by_attribute.get(key, set()) | labels
                if len(labels_by_attribute[key]) > MAX_ATTRIBUTE_VALUES:
                    raise FieldError(
                        f"has more than {MAX_ATTRIBUTE_VALUES} distinct values across all segments. Merge some values.",
                        *path,
                    )
        return self

    def _check_category(self, name: str, *path: str | int) -> None:
        if name not in self.categories:
            raise FieldError(
                f"this world has no category '{name}'. {format_suggestion(name, self.categories)}", *path
            )
