"""The scenario schema. Checks that require the world or a plug-in are in `simulation/planning/`."""

import math
import re
import unicodedata
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from footfall.core.errors import format_suggestion
from footfall.models.response_parameters import APPEAL_COMPONENTS, ASSUMPTIONS
from footfall.models.timing.options import TIMING_PRESETS
from footfall.simulation.config.designs import SearchConfig, SensitivityField, SweepField, VerdictConfig
from footfall.simulation.config.experiments import (
    EXPERIMENT_TYPES,
    ExperimentConfig,
    SplitConfig,
    SwitchConfig,
)
from footfall.simulation.config.shocks import Shock, TargetNamesField
from footfall.simulation.config.validators import (
    ConfigModel,
    DateField,
    FieldError,
    NameField,
    check_keys,
    make_type_error,
    parse_bool,
    parse_name,
    parse_number,
    require_choice,
    require_list,
    require_range,
)

DEFAULT_RECOMMENDERS = ("none", "random", "popular", "buy-again", "als")
MAX_SEGMENTS = 50
DAYS_PER_MONTH = 365 / 12
HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 168}


def _parse_class_reference(value: Any) -> str:
    file_name, _, class_name = parse_name(value).rpartition(":")
    if not file_name.endswith(".py") or not class_name.isidentifier():
        raise make_type_error('a file and a class name, like "my_file.py:MyClass"', value)
    return value


def parse_period_hours(period: Any) -> float:
    """Convert a `period` such as "6h", "7d" or "2w" to hours. Return infinity for "never"."""
    if period == "never":
        return math.inf
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?([hdw])", period) if isinstance(period, str) else None
    hours = Fraction(match[1]) * HOURS_PER_UNIT[match[2]] if match else Fraction(0)
    if hours < 1 or hours.denominator != 1:
        raise make_type_error("'never' or a period like 6h, 7d or 2w (a positive multiple of 1h)", period)
    return float(hours)


def _parse_params(value: Any) -> Any:
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise make_type_error("a mapping of parameter names to values, like {factors: 32}", value)
    return value


ClassReferenceField = Annotated[str, BeforeValidator(_parse_class_reference)]
FractionField = Annotated[float, require_range(0, 1, integer=False)]
ParamsField = Annotated[dict[str, Any], BeforeValidator(_parse_params)]


class SegmentConfig(ConfigModel):
    """A segment of the population. `given` maps a profile column to a condition that all members satisfy."""

    name: NameField
    weight: Annotated[float, require_range(1e-9, 1_000_000_000, integer=False)] = 1.0
    given: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        check_keys(value, list(cls.model_fields))
        name = value.get("name")
        if name is None:
            raise FieldError("this segment has no name. Add one, like {name: young}.")
        return value | {"name": str(name) if type(name) in (int, float) else name}

    @field_validator("given", mode="before")
    @classmethod
    def _parse_conditions(cls, conditions: Any) -> Any:
        if not isinstance(conditions, dict):
            raise make_type_error('a mapping of columns to conditions, like {age: "<35"}', conditions)
        return {str(column): condition for column, condition in conditions.items()}


_SEGMENT_LIST_ADAPTER = TypeAdapter(Annotated[list[SegmentConfig], require_list("segments", 0, MAX_SEGMENTS)])


class PopulationConfig(ConfigModel):
    """The `population` section: the number, source, class and segments of the shoppers."""

    # The number of shoppers. None means the number of customers in the world.
    size: Annotated[int, require_range(1, 1_000_000_000)] | None = None
    source: Annotated[Literal["generated", "observed"], require_choice("generated", "observed")] = "generated"
    shopper: ClassReferenceField | None = None
    # A list defines the weighted segments from which the shoppers are sampled. A string names the shopper attribute
    # by which results are grouped. None groups results by the attribute `segment`, if the world has that attribute.
    segments: list[SegmentConfig] | str | None = None
    growth_per_year: Annotated[float, require_range(-0.99, 10, integer=False)] = 0.0
    # If one of the following keys is set, it overrides the rate that was fitted to the world's log.
    visits_per_month: Annotated[float, require_range(0.001, 10_000, integer=False)] | None = None
    lines_per_visit: Annotated[float, require_range(1, 1_000, integer=False)] | None = None
    churn_per_month: Annotated[float, require_range(0, 0.99, integer=False)] | None = None

    @field_validator("segments", mode="before")
    @classmethod
    def _parse_segments(cls, value: Any) -> Any:
        if value is None or isinstance(value, str):
            return value and parse_name(value)
        segments = _SEGMENT_LIST_ADAPTER.validate_python(value)
        for i, segment in enumerate(segments):
            if segment.name in (earlier_segment.name for earlier_segment in segments[:i]):
                raise FieldError(f"two segments have the name '{segment.name}'. Use unique names.", i, "name")
        return segments

    @property
    def segment_mixture(self) -> list[SegmentConfig]:
        """The segments from which shoppers are sampled; empty unless `segments` is a list."""
        return self.segments if isinstance(self.segments, list) else []

    @property
    def overrides(self) -> dict[str, float]:
        """A mapping from key to value for each growth, visit, line or churn rate that differs from its default."""
        return self.model_dump(exclude={"size", "source", "shopper", "segments"}, exclude_defaults=True)


class CatalogueConfig(ConfigModel):
    growth_per_year: Annotated[float, require_range(0, 100, integer=False)] = 0.0


class WarmupConfig(ConfigModel):
    days: Annotated[int, require_range(0, 3_650)] = 90


class OutputConfig(ConfigModel):
    events: Annotated[Literal["none", "actions", "all"], require_choice("none", "actions", "all")] = "none"
    scale: Annotated[Literal["simulated", "shop"], require_choice("simulated", "shop")] = "simulated"
    shock_effects: Annotated[bool, BeforeValidator(parse_bool)] = True


class PluginConfig(ConfigModel):
    """A reference to a plug-in class (`kind`) with the keyword arguments of its constructor (`params`)."""

    kind: ClassReferenceField
    params: ParamsField = Field(default_factory=dict)

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else value


class Arm(ConfigModel):
    """One recommender under comparison, or an experiment that combines two other arms."""

    name: NameField
    kind: NameField
    retrain: str | None = None  # The retraining period. None means the recommender's default.
    params: ParamsField = Field(default_factory=dict)
    explore: FractionField = 0.0  # The fraction of slates that are filled with random items.
    diversify: FractionField = 0.0  # The weight of category diversity when a slate is reranked.
    # Whether slates exclude the items that the shopper has already bought.
    exclude_owned: Annotated[bool, BeforeValidator(parse_bool)] = False
    switch: SwitchConfig | None = None
    split: SplitConfig | None = None

    @property
    def experiment(self) -> ExperimentConfig | None:
        return self.switch or self.split

    @property
    def shows_no_slates(self) -> bool:
        return self.kind == "none" and not self.explore

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Expand a string to `{"kind": string}`, and derive a missing `name` or `kind` from the other keys."""
        if value is None:
            raise FieldError("this entry is empty. For the arm without a recommender, write none.")
        value = {"kind": value} if isinstance(value, str) else value
        check_keys(value, list(cls.model_fields))
        for kind in EXPERIMENT_TYPES:
            if value.get(kind) is not None:
                value = {"kind": kind} | value
        if "kind" in value:
            return {"name": parse_name(value["kind"], "kind").rpartition(":")[2] or value["kind"], **value}
        if "name" in value:
            return {"kind": value["name"], **value}
        raise FieldError("an arm requires a kind or a name, like {kind: popular}.")

    @field_validator("name")
    @classmethod
    def _check_name_length(cls, name: str) -> str:
        if len(name) > 60:
            raise FieldError(f"must have at most 60 characters, got {len(name)}.")
        return name

    @field_validator("retrain", mode="before")
    @classmethod
    def _check_retrain_period(cls, period: Any) -> Any:
        if period is not None:
            parse_period_hours(period)
        return period

    @model_validator(mode="after")
    def _check_keys_match_kind(self) -> Self:
        for kind, config_class in EXPERIMENT_TYPES.items():
            if self.kind == kind and not getattr(self, kind):
                raise FieldError(
                    f"an arm of kind {kind} requires the key '{kind}', like {kind}: {config_class.example}."
                )
            if self.kind != kind and getattr(self, kind):
                raise FieldError(
                    f"is not allowed in an arm of kind {self.kind}. List the {kind} as a separate arm.", kind
                )
        if self.experiment:
            for key in self.model_dump(exclude={"name", "kind", self.kind}, exclude_defaults=True):
                raise FieldError(
                    f"a {self.kind} uses the settings of its component arms. Move this key to those arms.",
                    key,
                )
        return self


class SocialNetworkConfig(ConfigModel):
    """The word-of-mouth network: either a generated graph of some `kind`, or an edge list file (`edges`).

    The kind "likeness" is a nearest-neighbour graph of similar shoppers.
    """

    kind: Annotated[str, require_choice("small-world", "scale-free", "likeness")] | None = None
    neighbours: Annotated[int, require_range(1, 100)] | None = None
    rewiring: FractionField | None = None
    edges: NameField | None = None

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Expand a string to `{"kind": string}`, and add the defaults of a generated graph."""
        value = {"kind": value} if isinstance(value, str) else value
        check_keys(value, list(cls.model_fields))
        settings = {key: setting for key, setting in value.items() if setting is not None}
        if "edges" in settings:
            for key in sorted(settings.keys() - {"edges"}):
                raise FieldError("cannot be combined with edges. Remove this key or edges.", key)
            return settings
        if "kind" not in settings:
            raise FieldError("requires kind or edges, like {kind: small-world} or {edges: friends.csv}.")
        return {"neighbours": 6, "rewiring": 0.1 if settings["kind"] == "small-world" else None} | settings

    @model_validator(mode="after")
    def _check_keys_match_kind(self) -> Self:
        if self.rewiring is not None and self.kind != "small-world":
            raise FieldError("applies only to a small-world network. Remove this key.", "rewiring")
        if self.neighbours and self.neighbours % 2 and self.kind != "likeness":
            raise FieldError(
                f"must be even in a {self.kind} network, like {self.neighbours + 1}.", "neighbours"
            )
        return self


class AppealWeightsConfig(ConfigModel):
    """An entry of the scenario's `weights` list.

    An item's appeal to a shopper is a weighted combination of `APPEAL_COMPONENTS`. An entry overrides some of the
    weights, optionally only for some segments or from a start date.
    """

    segments: TargetNamesField = None
    # The date on which the entry takes effect. If None, the entry applies to all days, including the warm-up.
    # The field name `since` is stored in about.json.
    since: DateField | None = Field(default=None, alias="from")
    prior: FractionField | None = None
    learned: FractionField | None = None
    spontaneous: FractionField | None = None
    imperative: FractionField | None = None
    own: FractionField | None = None  # The weight of the custom component, `response_part`.

    @model_validator(mode="after")
    def _check_sets_any_weight(self) -> Self:
        if not self.component_weights:
            raise FieldError(
                f"this entry sets no weight. Add one of {', '.join(APPEAL_COMPONENTS)}, like prior: 0.5."
            )
        return self

    @property
    def component_weights(self) -> dict[str, float]:
        """A mapping from appeal component to weight, for the components that this entry sets."""
        return self.model_dump(include=set(APPEAL_COMPONENTS), exclude_none=True)


def _parse_assumption(key: str, value: Any) -> float | tuple[float, float]:
    """Parse the `value` of the assumption `key`, which is a number or a range [low, high]."""
    is_range = isinstance(value, list | tuple)
    if is_range and len(value) != 2:
        raise make_type_error("one number or a range [low, high]", value, key)
    low, high = (
        parse_number(bound, 0, ASSUMPTIONS[key].maximum, key)
        for bound in (value if is_range else [value] * 2)
    )
    if low > high:
        raise FieldError(f"the lower bound must come first. Write [{high:g}, {low:g}].", key)
    if key == "carryover_days" and low == 0:
        raise FieldError("must be > 0. To disable carry-over, set the other carryover keys to 0.", key)
    return (low, high) if is_range else low


class Scenario(ConfigModel):
    """The configuration of one study: its world, dates, arms and shocks. docs/scenarios.md describes each key."""

    world: NameField
    # The timing preset with which a bundled log is refitted. None leaves the world's timing model unchanged.
    timing: Annotated[str, require_choice(*TIMING_PRESETS)] | None = None
    start: DateField | None = None  # None means the day after the world's log ends.
    days: Annotated[int, require_range(1, 36_500)] = 90
    seed: Annotated[int, require_range(0, 2**63 - 1)] = 1
    replicates: Annotated[int, require_range(1, 10_000)] = 5
    population: PopulationConfig = Field(default_factory=PopulationConfig)
    catalogue: CatalogueConfig = Field(default_factory=CatalogueConfig)
    baseline: NameField = "none"
    warmup: WarmupConfig = Field(default_factory=WarmupConfig)
    recommenders: Annotated[list[Arm], require_list("recommenders", 1, 100)] = Field(
        default=[Arm(name=kind, kind=kind) for kind in DEFAULT_RECOMMENDERS]
    )
    shocks: Annotated[list[Shock], require_list("shocks", 0, 1_000)] = Field(default_factory=list)
    response: dict[str, float | tuple[float, float]] = Field(default_factory=dict)
    weights: Annotated[list[AppealWeightsConfig], require_list("entries", 0, 1_000)] = Field(
        default_factory=list
    )
    response_part: PluginConfig | None = None  # A custom appeal component.
    network: SocialNetworkConfig | None = None
    # Whether to simulate browsing, clicks, favourites and carts. It has no effect if the world has no funnel.
    funnel: Annotated[bool, BeforeValidator(parse_bool)] = True
    assumptions: Annotated[Literal["sampled", "fixed"], require_choice("sampled", "fixed")] = "sampled"
    # Whether the shoppers are simulated together ("batch") or as one SimPy process each ("process"). Both modes
    # produce identical events.
    stepping: Annotated[Literal["batch", "process"], require_choice("batch", "process")] = "batch"
    slate: Annotated[int, require_range(1, 100)] = 10  # The number of positions in a slate.
    measures: Annotated[list[PluginConfig], require_list("measures", 0, 1_000)] = Field(default_factory=list)
    output: OutputConfig = Field(default_factory=OutputConfig)
    sweep: SweepField = None
    search: SearchConfig | None = None
    sensitivity: SensitivityField = None
    verdict: VerdictConfig = Field(default_factory=VerdictConfig)

    @field_validator("recommenders")
    @classmethod
    def _check_unique_arm_names(cls, arms: list[Arm]) -> list[Arm]:
        # Arm names become directory names, and some file systems ignore case and Unicode normalisation.
        directory_names = [unicodedata.normalize("NFC", arm.name).casefold() for arm in arms]
        for i, arm in enumerate(arms):
            if directory_names[i] in directory_names[:i]:
                hint = f"Use unique names, like {{name: {arm.name}-2, kind: {arm.kind}}}."
                raise FieldError(f"two arms have the name '{arm.name}' (ignoring case). {hint}", i, "name")
        return arms

    @model_validator(mode="after")
    def _check_experiment_arms(self) -> Self:
        """Check that the baseline is not an experiment, and that experiments refer only to non-experiment arms."""
        valid_names = [arm.name for arm in self.recommenders if not arm.experiment]
        for i, arm in enumerate(self.recommenders):
            if not arm.experiment:
                continue
            if arm.name == self.baseline:
                raise FieldError(
                    f"the baseline cannot be a {arm.kind}. Specify a non-experiment arm.", "baseline"
                )
            for role, arm_name in zip(arm.experiment.roles, arm.experiment.arm_names, strict=True):
                if arm_name not in valid_names:
                    problem = f"no non-experiment arm is named '{arm_name}'. Add it to recommenders."
                    suggestion = f" {format_suggestion(arm_name, valid_names)}" if valid_names else ""
                    raise FieldError(problem + suggestion, "recommenders", i, arm.kind, role)
        return self

    @field_validator("response", mode="before")
    @classmethod
    def _parse_response(cls, response: Any) -> dict[str, float | tuple[float, float]]:
        check_keys(response, list(ASSUMPTIONS))
        assumptions = {key: _parse_assumption(key, value) for key, value in response.items()}
        if all(
            assumptions.get(component, ASSUMPTIONS[component].high) in (0, (0, 0))
            for component in APPEAL_COMPONENTS
        ):
            raise FieldError(
                f"the weights of all appeal components are 0. Increase one of {', '.join(APPEAL_COMPONENTS[:-1])}."
            )
        return assumptions

    @property
    def samples_assumptions(self) -> bool:
        """Whether each replicate samples the assumptions from their ranges, instead of using the midpoints."""
        return self.assumptions == "sampled" and self.replicates > 1

    @property
    def comparison_baseline(self) -> str:
        """The name of the arm with which the other arms are compared.

        This is the arm whose name is `baseline`. If no arm has that name and `baseline` is "none", it is the first arm
        that shows no slates. If there is no such arm either, it is the scenario's first arm.
        """
        matching_arms = [arm for arm in self.recommenders if arm.name == self.baseline]
        no_slate_arms = [arm for arm in self.recommenders if arm.shows_no_slates and self.baseline == "none"]
        return (matching_arms or no_slate_arms or self.recommenders)[0].name
