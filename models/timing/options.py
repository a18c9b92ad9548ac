"""The options for fitting the timing model, and their named presets."""

from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real
from typing import Any

from footfall.core.errors import InputError, format_suggestion

MAX_DECAY_COUNT = 8
_OPTION_CHOICES = {
    "calendar": ("clock", "features", "week", "flat"),
    "solver": ("likelihood", "linear"),
    "rates": ("own", "pooled", "xi"),
}


@dataclass(frozen=True)
class TimingOptions:
    """The options for fitting the timing model. docs/timing.md describes each option and its values."""

    calendar: str = "clock"  # how seasonality is modelled
    solver: str = "likelihood"  # estimator of the calendar factors
    # Time constants of the excitation, in hours. If None, they are selected on held-out data. An empty tuple disables
    # excitation, which gives a Poisson process.
    decays: tuple[float, ...] | None = None
    penalty: float = 10.0  # weight of the L2 penalty on the branching matrices
    groups: int = 1  # number of activity groups, into which shoppers are divided by visits per day
    # How base rates are estimated. "own": per shopper. "pooled": per activity group. "xi": per activity group,
    # multiplied by the ratio of the shopper's visit rate to the group's visit rate.
    rates: str = "own"
    own_rhythm: bool = True  # whether to fit time-of-week factors per shopper
    turnover: bool = True  # whether to fit customer arrival and churn

    def __post_init__(self) -> None:
        for name, choices in _OPTION_CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"Unknown timing {name} '{value}'. {format_suggestion(value, choices)}")
        if self.decays is not None:
            decays = [self.decays] if isinstance(self.decays, Real | str) else list(self.decays)
            if len(decays) > MAX_DECAY_COUNT or not all(
                _is_finite_number(hours) and 1e-4 <= hours <= 1e6 for hours in decays
            ):
                raise InputError(
                    f"decays must be at most {MAX_DECAY_COUNT} positive numbers of hours from 0.0001 to 1,000,000 "
                    f"(for example 0.5,168), got {self.decays!r}."
                )
            object.__setattr__(self, "decays", tuple(sorted(set(map(float, decays)))))
        if not _is_finite_number(self.penalty) or self.penalty < 0:
            raise InputError(f"penalty must be a finite number >= 0, got {self.penalty!r}.")
        if self.groups not in range(1, 21):
            raise InputError(f"groups must be an integer from 1 to 20, got {self.groups!r}.")
        if self.solver == "linear" and self.calendar != "features":
            raise InputError(f"solver='linear' requires calendar='features', got calendar={self.calendar!r}.")
        if self.turnover and self.rates != "own":
            raise InputError(
                f"turnover=True requires rates='own', got rates={self.rates!r}. "
                "Set rates='own' or turnover=False."
            )


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and isfinite(value)


_POISSON_OPTIONS = TimingOptions("features", decays=(), rates="pooled", own_rhythm=False, turnover=False)
_HAWKES_OPTIONS = replace(_POISSON_OPTIONS, decays=(1.0,))
TIMING_PRESETS = {
    "default": TimingOptions(),
    "poisson": _POISSON_OPTIONS,
    "poisson-linear": replace(_POISSON_OPTIONS, solver="linear"),
    "poisson-groups": replace(_POISSON_OPTIONS, groups=5),
    "poisson-xi": replace(_POISSON_OPTIONS, rates="xi"),
    "hawkes": _HAWKES_OPTIONS,
    "hawkes-groups": replace(_HAWKES_OPTIONS, groups=5),
    "hawkes-xi": replace(_HAWKES_OPTIONS, rates="xi"),
    "individual": TimingOptions(decays=(), turnover=False),
}


def resolve_timing_options(timing: "str | TimingOptions", decays: Any = None) -> TimingOptions:
    """Return the options for `timing`, a preset name or an instance.

    If `decays` is not None, it replaces the `decays` field of the result.
    """
    if not isinstance(timing, TimingOptions):
        if not isinstance(timing, str) or timing not in TIMING_PRESETS:
            raise InputError(f"Unknown timing model '{timing}'. {format_suggestion(timing, TIMING_PRESETS)}")
        timing = TIMING_PRESETS[timing]
    return timing if decays is None else replace(timing, decays=decays)
