"""The schema of a shock: its dates, curve, target and quantities. docs/shocks.md describes each key."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from footfall.simulation.config.validators import (
    ConfigModel,
    DateField,
    FieldError,
    NameField,
    make_type_error,
    parse_bool,
    parse_name,
    parse_number,
    require_range,
)

MAX_SHOCK_MULTIPLIER = 100  # The maximum factor by which shocks can multiply visits or purchase lines.
MAX_SHOCK_DAYS = 1_000_000  # Keeps a shock's last day within the range of `datetime.date`.
NAMED_CURVES = ("step", "ramp", "decay")


class ShockQuantity(NamedTuple):
    """The valid range of a quantity that a shock can change, and the keys that can restrict its scope."""

    neutral: float  # The value that has no effect.
    minimum: float
    maximum: float
    targets_items: bool  # Whether `categories` and `items` can restrict the quantity.
    targets_segments: bool = True  # Whether `segments` can restrict the quantity.


# The quantities that have one value per day.
SERIES_QUANTITIES = {
    "traffic": ShockQuantity(1, 0, MAX_SHOCK_MULTIPLIER, False),
    "demand": ShockQuantity(1, 0, MAX_SHOCK_MULTIPLIER, True),
    "click": ShockQuantity(1, 0, 20, False),
    "collect": ShockQuantity(1, 0, 20, False),
    "cart": ShockQuantity(1, 0, 20, False),
    "checkout": ShockQuantity(0, 0, 1, False),
    "price": ShockQuantity(1, 0.05, 20, True),
    "advertising": ShockQuantity(0, 0, 1, True),
    "economy": ShockQuantity(1, 0.05, 20, True),
    "competition": ShockQuantity(1, 0.05, 20, False),
    "tastes": ShockQuantity(0, 0, 1, True),
    "available": ShockQuantity(1, 0, 1, True, False),
}
# The quantities that have no daily values. Only their fields `targets_items` and `targets_segments` are used.
_NON_SERIES_QUANTITIES = {
    "hours": ShockQuantity(0, 0, 0, False),
    "stock": ShockQuantity(0, 0, 0, True, False),
    "launch": ShockQuantity(0, 0, 0, True, False),
    "retire": ShockQuantity(0, 0, 0, True, False),
    "replaces_peak": ShockQuantity(0, 0, 0, False),
}

# A daily series is a constant, a list with one value per day, a mapping from day offset to value, or the path of a
# table file. For a day between two offsets of a mapping, the value is interpolated linearly.
SeriesField = float | list[float] | dict[int, float] | str


def _parse_series(series: Any, minimum: float, maximum: float) -> SeriesField:
    """Parse a `series` with values in [`minimum`, `maximum`]. A "file.csv[:column]" string is returned unchanged."""
    if isinstance(series, str) and re.search(r"\.\w*[a-z]\w*(:.+)?$", series, re.IGNORECASE):
        return series
    if isinstance(series, list | tuple) and series:
        return [parse_number(value, minimum, maximum, i) for i, value in enumerate(series)]
    if isinstance(series, dict) and series:
        day_offsets = (
            int(parse_number(int(day) if str(day).isdecimal() else day, 0, MAX_SHOCK_DAYS, integer=True))
            for day in series
        )
        values = (parse_number(value, minimum, maximum, str(day)) for day, value in series.items())
        return dict(sorted(zip(day_offsets, values, strict=True)))
    return parse_number(series, minimum, maximum)


def _parse_target_names(value: Any, info: ValidationInfo) -> list[str] | None:
    """Convert one name or a non-empty list of names to a list of strings. Numbers are accepted as names."""
    if value is None:
        return None
    names = value if isinstance(value, list | tuple) else [value]
    if not names:
        singular_noun = {"categories": "category", "items": "item"}.get(info.field_name or "", "segment")
        raise FieldError(f"must list at least one {singular_noun}. Omit the key to select all.")
    return [parse_name(str(name) if type(name) in (int, float) else name, i) for i, name in enumerate(names)]


TargetNamesField = Annotated[list[str] | None, BeforeValidator(_parse_target_names)]  # None selects all.
BoolField = Annotated[bool, BeforeValidator(parse_bool)]


class Shock(ConfigModel):
    """An exogenous change to the market on specific dates, such as a price increase.

    If `preset` is set, the entry instead expands to several predefined shocks, whose dates are relative to `date`.
    """

    name: NameField | None = None
    preset: NameField | None = None
    date: DateField | None = None
    # Maps each category of the preset to categories of the world.
    mapping: dict[str, list[str]] = Field(default_factory=dict)

    start: DateField | None = None
    days: int | Literal["forever"] | None = None
    every: str | None = None  # The recurrence period, such as "1w".
    holidays: NameField | None = (
        None  # The code of the country or region on whose public holidays the shock occurs.
    )
    holiday: NameField | None = None  # A substring that selects holidays by name.
    curve: SeriesField = "step"  # The strength of the shock over time: one of `NAMED_CURVES`, or a series.
    half_life: Annotated[float, require_range(0.01, MAX_SHOCK_DAYS, integer=False)] | None = None

    categories: TargetNamesField = None
    items: TargetNamesField = None
    segments: TargetNamesField = None

    traffic: SeriesField | None = None
    demand: SeriesField | None = None
    click: SeriesField | None = None
    collect: SeriesField | None = None
    cart: SeriesField | None = None
    checkout: SeriesField | None = None
    price: SeriesField | None = None
    advertising: SeriesField | None = None
    economy: SeriesField | None = None
    competition: SeriesField | None = None
    tastes: SeriesField | None = None
    available: SeriesField | None = None
    hours: list[float] | None = None
    stock: Annotated[int, require_range(0, 10**12)] | None = None
    launch: Annotated[int, require_range(1, 10_000)] | None = None
    retire: BoolField | None = None
    replaces_peak: BoolField | None = None

    @field_validator(*SERIES_QUANTITIES, mode="before")
    @classmethod
    def _parse_quantity(cls, value: Any, info: ValidationInfo) -> SeriesField | None:
        if info.field_name == "available" and value is not None:
            return float(value if value in (0, 1) else parse_bool(value))
        quantity = SERIES_QUANTITIES[info.field_name or ""]
        return None if value is None else _parse_series(value, quantity.minimum, quantity.maximum)

    @field_validator("curve", mode="before")
    @classmethod
    def _parse_curve(cls, value: Any) -> SeriesField:
        if isinstance(value, str) and "." not in value and value not in NAMED_CURVES:
            raise make_type_error(f"{', '.join(NAMED_CURVES)}, a list of numbers or a .csv file", value)
        return (
            value
            if value in NAMED_CURVES
            else _parse_series(value, -MAX_SHOCK_MULTIPLIER, MAX_SHOCK_MULTIPLIER)
        )

    @field_validator("days", mode="before")
    @classmethod
    def _parse_days(cls, value: Any) -> Any:
        return value if value in (None, "forever") else parse_number(value, 1, MAX_SHOCK_DAYS, integer=True)

    @field_validator("every", mode="before")
    @classmethod
    def _check_recurrence_period(cls, value: Any) -> Any:
        if value is not None and not re.fullmatch(r"[1-9]\d{0,3}[dwmy]", str(value)):
            raise make_type_error("a period like 10d, 1w, 1m or 1y", value)
        return value

    @field_validator("hours", mode="before")
    @classmethod
    def _parse_hours(cls, value: Any) -> Any:
        """Return a list of 24 traffic multipliers, one per hour of the day.

        `value` is such a list, or a mapping from hour to multiplier. An hour that the mapping omits has the value 1.
        """
        if isinstance(value, dict) and set(map(str, value)) <= set(map(str, range(24))):
            value = [value.get(hour, value.get(str(hour), 1)) for hour in range(24)]
        if value is not None and (not isinstance(value, list | tuple) or len(value) != 24 or not any(value)):
            raise make_type_error(
                "24 multipliers starting at 00:00, or a mapping by hour like {0: 5, 1: 2}, and not all 0",
                value,
            )
        return value and [
            parse_number(multiplier, 0, MAX_SHOCK_MULTIPLIER, i) for i, multiplier in enumerate(value)
        ]

    @field_validator("mapping", mode="before")
    @classmethod
    def _parse_mapping(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, dict):
            raise make_type_error(
                "a mapping of the preset's categories to the world's categories, like {restaurants: [DELI]}",
                value,
            )
        return {
            str(preset_category): _parse_target_names(world_categories or None, info) or []
            for preset_category, world_categories in value.items()
        }

    @property
    def quantity_names(self) -> list[str]:
        """The names of the quantities that this shock sets."""
        return [
            name
            for name in (*SERIES_QUANTITIES, *_NON_SERIES_QUANTITIES)
            if getattr(self, name) is not None and getattr(self, name) is not False
        ]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        explicit_values = self.model_dump(exclude_defaults=True)
        preset_keys = ("preset", "date", "mapping")
        if self.preset:
            for key in explicit_values.keys() - {*preset_keys, "name", "every", "segments"}:
                raise FieldError(
                    "cannot be combined with a preset, which accepts only date, name, mapping, every and segments.",
                    key,
                )
            return self
        for key in explicit_values.keys() & preset_keys:
            raise FieldError("applies only to a preset. Add preset, or use start for the first day.", key)
        if not self.quantity_names:
            raise FieldError(
                "this shock changes nothing. Add traffic or demand, like demand: 0.5, or another quantity."
            )
        self._check_dates()
        self._check_target()
        return self

    def _check_dates(self) -> None:
        """Check that the start, duration, recurrence and curve are complete and compatible."""
        if not self.start and not self.holidays:
            raise FieldError("is missing. Add it, like start: 2018-05-01.", "start")
        has_series = any(
            isinstance(getattr(self, name), list | dict | str) and getattr(self, name) not in NAMED_CURVES
            for name in (*SERIES_QUANTITIES, "curve")
        )
        if self.days is None and not (has_series or self.holidays or self.launch or self.retire):
            raise FieldError("is missing. Add it, like days: 14 or days: forever.", "days")
        if self.holiday and not self.holidays:
            raise FieldError("requires a country. Add one, like holidays: US.", "holiday")
        if self.holidays and self.every:
            raise FieldError(
                "cannot be combined with holidays, which already recur. Remove this key.", "every"
            )
        if (self.launch or self.retire) and (
            self.days not in (None, "forever") or self.every or self.holidays
        ):
            raise FieldError(
                "a launch or retirement is permanent and cannot recur. "
                "To remove items temporarily, write available: false.",
                "days",
            )
        if self.half_life and self.curve != "decay":
            raise FieldError("requires curve: decay. Add that curve, or remove this key.", "half_life")
        curve_quantities = {*SERIES_QUANTITIES, "hours"} - {"available"}
        if self.curve != "step" and not set(self.quantity_names) & curve_quantities:
            raise FieldError(
                f"{self.quantity_names[0]} is either on or off, and cannot follow a curve. Remove this key.",
                "curve",
            )
        if (self.days == "forever" or self.launch or self.retire) and (
            self.every
            or self.holidays
            or self.curve == "ramp"
            or (self.curve == "decay" and not self.half_life)
        ):
            raise FieldError(
                "a permanent shock cannot recur or use curve: ramp, and requires half_life for curve: decay. "
                "For a gradual permanent change, write curve: {0: 0, 30: 1}.",
                "days" if self.days else "curve",
            )

    def _check_target(self) -> None:
        """Check that `categories`, `items` and `segments` are compatible with the shock's quantities."""
        quantities = [(SERIES_QUANTITIES | _NON_SERIES_QUANTITIES)[name] for name in self.quantity_names]
        for key in ("categories", "items"):
            if getattr(self, key) and not any(quantity.targets_items for quantity in quantities):
                raise FieldError(
                    f"{key} can restrict demand, prices and stock, but {self.quantity_names[0]} applies to all "
                    f"visits. Write demand instead of {self.quantity_names[0]}, or remove {key}.",
                    key,
                )
        for name, quantity in zip(self.quantity_names, quantities, strict=True):
            if self.segments and not quantity.targets_segments:
                raise FieldError(
                    f"{name} is the same for all shoppers. Remove segments, or write two shocks.", "segments"
                )
        if self.tastes is not None and not (self.items or self.launch):
            raise FieldError(
                "requires items or launch, because it shifts demand within a category. "
                "List items, or use demand to change a whole category.",
                "tastes",
            )
        if self.launch and (self.items or len(self.categories or ()) != 1):
            raise FieldError(
                "creates items in exactly one category. List that category under categories, and omit items.",
                "launch",
            )
        if self.retire and not (self.items or self.categories):
            raise FieldError("would retire all items. List items or categories.", "retire")

    @property
    def label(self) -> str:
        """The display name. Without `name` or `preset`, it is a summary such as "demand x0.5 on PRODUCE"."""
        values = {name: getattr(self, name) for name in self.quantity_names}
        # Omit neutral values, unless all values are neutral.
        displayed_values = {
            name: value
            for name, value in values.items()
            if name not in SERIES_QUANTITIES or value != SERIES_QUANTITIES[name].neutral
        } or values
        descriptions = [
            f"{name} {'x' * (name in SERIES_QUANTITIES and SERIES_QUANTITIES[name].neutral == 1)}{value:g}"
            if type(value) in (int, float) and name != "available"
            else ("unavailable" if (name, value) == ("available", 0) else name)
            for name, value in displayed_values.items()
        ]
        target_names = self.items or self.categories or []
        target = (
            ", ".join(target_names)
            if len(target_names) <= 3
            else f"{len(target_names)} {'items' if self.items else 'categories'}"
        )
        return self.name or self.preset or ", ".join(descriptions) + (f" on {target}" if target else "")
