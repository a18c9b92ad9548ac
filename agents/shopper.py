"""`Shopper`, a Mesa agent that is a view of one row of the shopper table."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar

import mesa
import numpy as np
import pandas as pd
import simpy
from simpy.events import ProcessGenerator

from footfall.agents.response.taste_drift import compute_tastes_at
from footfall.core.errors import InputError, wrap_plugin_error
from footfall.core.rng import RandomStream, derive_seed
from footfall.models.timing.clock import to_datetime64


class Shopper(mesa.Agent):
    """A simulated customer. Subclasses can override the hooks `wants_to_visit`, `attention` and `after_visit`.

    The `rng` argument of a hook is seeded from the visit's RNG key, so all arms use common random numbers.

    The class attribute `state` maps the names of a subclass's custom attributes to their initial values. The market
    stores these attributes, so that each arm inherits their values from the warm-up. Reading a property has no side
    effects. See docs/plugins.md.
    """

    state: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, model: Any, row: int) -> None:
        super().__init__(model)
        # Store the user's index, because `row` can be assigned to a new user after this shopper churns.
        self._user: int = model.shopper_table.state.user.item(row)
        self.row = row

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Merge the `state` declarations of all base classes, and create a property for each declared name."""
        super().__init_subclass__(**kwargs)
        declarations = [getattr(base, "state", {}) for base in reversed(cls.__mro__)]
        cls.state = {name: value for declaration in declarations for name, value in declaration.items()}
        for name in cls.state:
            if hasattr(Shopper, name) or name in ("model", "row", "_user", "unique_id", "pos"):
                raise InputError(
                    f"state name '{name}' conflicts with a built-in Shopper attribute. Choose another name."
                )
            setattr(cls, name, _make_state_property(name))
        # Check for undeclared attributes in subclasses only, so that the check does not slow down the base class.
        cls.__setattr__ = _set_declared_attribute  # type: ignore[method-assign, assignment]

    def wants_to_visit(self, rng: np.random.Generator) -> bool:
        """Return True to make the visit that is due, or False to skip the visit."""
        return True

    def attention(self, slate: np.ndarray, rng: np.random.Generator) -> float:
        """Return a multiplier of the probability that each item of `slate` (rows of `shop.items`) is examined."""
        return 1.0

    def after_visit(self, basket: pd.DataFrame, rng: np.random.Generator) -> None:
        """Handle a completed visit. `basket` contains the visit's events, in the format that recommenders receive."""

    @property
    def user(self) -> int:
        """The shopper's row in `shop.users`, which identifies the shopper in a day's events."""
        return self._user

    @property
    def id(self) -> Any:
        """The shop's id for this user, as written to the event files. The id is the same in every arm."""
        return self.model.shop.users["user"].iat[self._user]

    @property
    def present(self) -> bool:
        """True until the shopper churns."""
        return self.model.shopper_table.state.user.item(self.row) == self._user

    @property
    def segment(self) -> str | None:
        """The name of the shopper's segment, or None if the market has no segments."""
        market = self.model
        return market.segments[market.segment_of_user[self._user]] if market.segments else None

    @property
    def attributes(self) -> pd.Series:
        """The shopper's record in `shop.users`: the id and the demographic attributes."""
        return self.model.shop.users.iloc[self._user]

    @property
    def visits_per_day(self) -> float:
        """The mean number of visits per day until the shopper churns, without the effects of shocks or slates."""
        return 24 * float(self.model.shopper_table.traits.mean_visit_rate[self.row])

    @property
    def satisfaction(self) -> float:
        """The satisfaction with recent slates, from -1 to 1, decayed to the current time. NaN after churn."""
        if not self.present:
            return np.nan
        return float(
            self.model.shopper_table.state.scalars[self.row]["satisfaction"]
            * self._compute_decay_factors()[-1]
        )

    @property
    def intensity(self) -> float:
        """The current visit rate per day, averaged over daily, weekly and annual seasonality. 0 after churn."""
        if not self.present:
            return 0.0
        traits, state, _ = self.model.shopper_table
        row = self.row
        base_rate = traits.rates.base_rates[row].sum()
        hourly_rate = base_rate + self._compute_decay_factors() @ state.excitation[row].sum(axis=1)
        return 24 * float(hourly_rate * self.model.get_visit_rate_multiplier(row))

    @property
    def taste(self) -> np.ndarray:
        """The current topic weights, including drift, with shape (topics,) and sum 1. NaN after churn."""
        parameters = self.model.parameters
        shopper_table = self.model.shopper_table
        if not self.present:
            return np.full(shopper_table.traits.base_taste.shape[1], np.nan)
        return compute_tastes_at(
            parameters, shopper_table, np.array([self.row]), np.array([self._get_operational_time()])
        )[0]

    def _get_operational_time(self) -> float:
        """Return the current operational time, which is time rescaled to remove seasonality.

        The result is clamped to the range from the row's last update to the end of the simulated calendar.
        """
        clock = self.model.parameters.hawkes.clock
        now = min(clock.to_operational_time(self.model.env.now), clock.operational_times[-1] - 1e-9)
        return max(now, self.model.shopper_table.state.last_update_time[self.row])

    def _compute_decay_factors(self) -> np.ndarray:
        """Return the decay factor of each time constant since the row's last update, with shape (decays,)."""
        elapsed_hours = (
            self._get_operational_time() - self.model.shopper_table.state.last_update_time[self.row]
        )
        return np.exp(-elapsed_hours / self.model.parameters.hawkes.decay_hours)

    @property
    def due(self) -> datetime | None:
        """The time of the next scheduled visit, or None if there is none. A shock may still suppress the visit."""
        next_visit_time = self.model.shopper_table.state.next_visit_time[self.row]
        return to_datetime64(next_visit_time).item() if self.present and next_visit_time < np.inf else None

    def run_process(self) -> ProcessGenerator:
        """Run the shopper's visits as a SimPy process, until the shopper churns."""
        market = self.model
        rows = np.array([self.row])
        env = market.env
        state = market.shopper_table.state
        while True:
            try:
                yield env.timeout(max(0.0, state.next_visit_time.item(self.row) - env.now))
            except simpy.Interrupt:
                if market.shoppers.get(self.row) is not self:  # The shopper has churned.
                    return
                continue  # A shock has rescheduled the visit.
            if type(self) is Shopper or not state.will_visit[self.row]:
                market.executor.run_visits(market.request_slates(rows))
            else:
                self._visit_with_hooks(rows)

    def _visit_with_hooks(self, rows: np.ndarray) -> None:
        """Run the visit that is due, calling the three hooks. `rows` contains only this shopper's row."""
        market = self.model
        state = self.model.shopper_table.state
        visit_key = state.visit_key.item(self.row)
        will_visit = self._call_hook(0, visit_key, "wants_to_visit")
        if not isinstance(will_visit, bool | np.bool_):
            raise InputError(
                f"{type(self).__name__}.wants_to_visit must return True or False, got {will_visit!r}."
            )
        state.will_visit[self.row] = will_visit
        slate_batch = market.request_slates(rows)
        if will_visit:
            attention = self._call_hook(
                1, visit_key, "attention", slate_batch.slates[slate_batch.slates >= 0]
            )
            if not isinstance(attention, int | float | np.number | np.bool_) or not attention >= 0:
                raise InputError(
                    f"{type(self).__name__}.attention must return a number >= 0, got {attention!r}."
                )
            slate_batch = slate_batch._replace(attention=float(attention))
        market.executor.run_visits(slate_batch)
        if will_visit and type(self).after_visit is not Shopper.after_visit:
            self._call_hook(2, visit_key, "after_visit", market.executor.get_latest_visit().to_frame())

    def _call_hook(self, hook_index: int, visit_key: int, hook_name: str, *arguments: Any) -> Any:
        """Call the method `hook_name` with `arguments` and a generator seeded by `visit_key` and `hook_index`.

        A hook that is not overridden gets None instead of a generator. Exceptions are re-raised as `InputError`.
        """
        is_overridden = getattr(type(self), hook_name) is not getattr(Shopper, hook_name)
        rng = (
            np.random.default_rng(derive_seed(visit_key, RandomStream.HOOKS, hook_index))
            if is_overridden
            else None
        )
        try:
            return getattr(self, hook_name)(*arguments, rng)
        except (Exception, SystemExit) as error:
            raise wrap_plugin_error(
                f"{type(self).__name__}.{hook_name} on {self.model.now:%Y-%m-%d}", error
            ) from error


def _make_state_property(name: str) -> property:
    """Return a property that stores the custom attribute `name` in the market's `custom_state`."""

    def get_value(shopper: Shopper) -> Any:
        return shopper.model.custom_state[name][shopper.row]

    def set_value(shopper: Shopper, value: Any) -> None:
        shopper.model.custom_state[name][shopper.row] = value

    return property(get_value, set_value)


def _set_declared_attribute(shopper: Shopper, name: str, value: Any) -> None:
    """Set an attribute of `shopper`, rejecting new undeclared attributes once `Shopper.__init__` has run."""
    is_mesa_attribute = hasattr(mesa.Agent, name)  # For example, `_removed`.
    if "row" in vars(shopper) and not (name in vars(shopper) or name in shopper.state or is_mesa_attribute):
        raise InputError(
            f"Undeclared attribute '{name}' would be lost when the arms fork from the warm-up. Declare it in "
            f"{type(shopper).__name__}, for example state = {{'{name}': 0}}."
        )
    mesa.Agent.__setattr__(shopper, name, value)
