"""The schema of experiments, which are arms that combine two other arms: a switch on a date, or an A/B split."""

from typing import Annotated, Any, ClassVar, Literal

from footfall.simulation.config.validators import (
    ConfigModel,
    DateField,
    FieldError,
    NameField,
    check_keys,
    require_choice,
    require_range,
)


class ExperimentConfig(ConfigModel):
    """The base class of experiment configurations."""

    roles: ClassVar[tuple[str, str]]  # The two keys whose values are the names of the component arms.
    example: ClassVar[str]  # A valid configuration in YAML, for error messages.

    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        check_keys(value, list(cls.model_fields))
        for key, field in cls.model_fields.items():
            if field.is_required() and key not in value:
                raise FieldError(f"requires the key '{key}', like {cls.example}.")
        return value

    @property
    def arm_names(self) -> list[str]:
        """The names of the component arms, in the order of `roles`."""
        return [getattr(self, role) for role in self.roles]


class SwitchConfig(ExperimentConfig):
    """An experiment in which the arm `after` replaces the arm `before` at 00:00 on `date`."""

    roles = ("before", "after")
    example = "{before: popular, after: als, date: 2018-06-01}"

    before: NameField
    after: NameField
    date: DateField


class SplitConfig(ExperimentConfig):
    """An A/B test in which `treatment` serves the fraction `share` of the users and `control` serves the rest.

    If `data` is "shared", both recommenders train on the events of all users. If it is "separate", each recommender
    trains only on the events of the users that it serves.
    """

    roles = ("control", "treatment")
    example = "{control: popular, treatment: als}"

    control: NameField
    treatment: NameField
    share: Annotated[float, require_range(0.001, 0.999, integer=False)] = 0.5
    data: Annotated[Literal["shared", "separate"], require_choice("shared", "separate")] = "shared"


EXPERIMENT_TYPES: dict[str, type[ExperimentConfig]] = {"switch": SwitchConfig, "split": SplitConfig}
