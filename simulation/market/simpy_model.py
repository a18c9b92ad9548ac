"""A Mesa model whose only clock is a SimPy environment.

SimPy's time is in local hours since midnight on Monday 1970-01-05 (see models/timing/clock.py). Mesa's `time` is the
same instant in days since the scenario's start, because one Mesa step is one day. Mesa's `time` is negative during the
warm-up.
"""

import math
from typing import Any

import mesa
import simpy
from mesa.experimental.mesa_signals import Observable
from mesa.time import Event, EventList

from footfall.core.errors import InputError


class DayClock:
    """A converter between the hours of a SimPy environment and days since `origin_hours`."""

    def __init__(self, env: simpy.Environment, origin_hours: float) -> None:
        self.env = env
        self._origin_hours = origin_hours
        # The most recent time that a caller specified in days. Converting it to hours and back would add rounding
        # error, so `to_days` returns the stored value for that instant.
        self.requested_days = 0.0

    def to_hours(self, days: float) -> float:
        return self._origin_hours + 24 * days

    def to_days(self, hours: float) -> float:
        if hours == self.to_hours(self.requested_days):
            return self.requested_days
        return (hours - self._origin_hours) / 24


class SimPyEventList(EventList):
    """A Mesa event list whose events are executed by SimPy timeouts."""

    def __init__(self, clock: DayClock) -> None:
        super().__init__()
        self._clock = clock

    def add_event(self, event: Event) -> None:
        super().add_event(event)
        env = self._clock.env
        delay = max(0.0, self._clock.to_hours(event.time) - env.now)
        env.timeout(delay).callbacks.append(self._execute_next_event)

    def _execute_next_event(self, _timeout: simpy.Event) -> None:
        """Execute the next due event, in Mesa's order of time and priority. Do nothing if no event is due.

        No event is due if the event for which the timeout was created has been cancelled.
        """
        if self and self._clock.to_hours(self.peek_ahead()[0].time) <= self._clock.env.now:
            event = self.pop_event()
            self._clock.requested_days = float(event.time)
            event.execute()


class _SimPyTime(Observable):
    """A descriptor for Mesa's `time` attribute that reads the SimPy clock.

    Assigning to the attribute notifies Mesa's observers, but does not change the time.
    """

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        return self if model is None else model.clock.to_days(model.env.now)


class SimPyModel(mesa.Model):
    """A Mesa model that implements `step`, `run_for`, `run_until` and event scheduling on a SimPy environment."""

    time = _SimPyTime()

    def __init__(self, start_hours: float, origin_hours: float, seed: int) -> None:
        self.env = simpy.Environment(start_hours)
        self.clock = DayClock(self.env, origin_hours)
        super().__init__(rng=seed)
        # Mesa's constructor schedules a recurring event that calls `step`, and replaces `step` with a wrapper. Undo
        # both changes, and install an event list that SimPy executes.
        self._default_schedule.cancel()
        del self.step
        self._event_list = SimPyEventList(self.clock)

    def step(self) -> None:
        """Run until the next midnight."""
        midnight = self._get_next_midnight()
        self._check_end(midnight)
        self.steps += 1
        self._run_to(midnight)

    def advance(self, hours: float) -> None:
        """Run for `hours` without incrementing `steps`.

        Dividing an interval into several calls produces the same events as a single call.
        """
        if not 0 <= hours < math.inf:
            raise InputError(f"hours must be finite and >= 0, got {hours}.")
        self._check_end(self.env.now + hours)
        self._run_to(self.env.now + hours)

    def _advance_time(self, until: float) -> None:
        """Run to `until` days, with one step per midnight. Mesa's `run_for` and `run_until` call this method."""
        if not self.time <= until < math.inf:
            raise InputError(f"The end time must be finite and >= {self.time} days, got {until}.")
        end_hours = self.clock.to_hours(until)
        self._check_end(end_hours)
        while self._get_next_midnight() <= end_hours:
            self.step()
        self._run_to(end_hours)
        self.clock.requested_days = float(until)

    def _get_next_midnight(self) -> float:
        return 24 * (self.env.now // 24 + 1)

    def _run_to(self, end_hours: float) -> None:
        self.time = self.clock.to_days(end_hours)  # Mesa notifies observers before the state changes.
        self._process_events(end_hours)
        if self.env.now < end_hours:
            self.env.run(end_hours)

    def _check_end(self, end_hours: float) -> None:
        """Raise `InputError` if the model cannot run until `end_hours`."""
        raise NotImplementedError

    def _process_events(self, end_hours: float) -> None:
        """Process all events up to and including `end_hours`."""
        raise NotImplementedError
