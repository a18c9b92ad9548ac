"""`EventBuffer`, the growable output buffer to which the visit kernel appends visits and actions."""

from typing import NamedTuple

import numpy as np

from footfall.agents.state.event_batch import EventBatch
from footfall.core.jit.decorators import inline_kernel


class EventBuffer(NamedTuple):
    """The arrays of an `EventBatch` with spare capacity, and the number of entries in use."""

    visits: np.ndarray
    slates: np.ndarray
    propensities: np.ndarray
    lines: np.ndarray
    used_counts: np.ndarray  # (2,) The number of visits and the number of lines written.

    @classmethod
    def allocate(cls, slate_size: int, visit_capacity: int, line_capacity: int) -> "EventBuffer":
        return cls(*EventBatch.allocate(slate_size, visit_capacity, line_capacity), np.zeros(2, np.int64))

    def as_batch(self) -> EventBatch:
        """Return a view of the entries in use, which is valid until the next write to the buffer."""
        visit_count, line_count = self.used_counts
        return EventBatch(
            self.visits[:visit_count],
            self.slates[:visit_count],
            self.propensities[:visit_count],
            self.lines[:line_count],
        )

    def grow(self, max_actions: int) -> "EventBuffer":
        """Return a copy whose capacity is about twice the number of entries in use.

        The copy can store at least one more visit with `max_actions` lines, and is never smaller than this buffer.
        """
        visit_count, line_count = self.used_counts
        new_buffer = EventBuffer.allocate(
            self.slates.shape[1],
            max(2 * visit_count + 1, len(self.visits)),
            max(2 * (line_count + max_actions), len(self.lines)),
        )
        for target, source in zip(new_buffer, (*self.as_batch(), self.used_counts), strict=True):
            target[: len(source)] = source
        return new_buffer


@inline_kernel
def has_capacity(event_buffer: EventBuffer, line_count: int) -> bool:
    """Return whether `event_buffer` can store one more visit with `line_count` lines."""
    return event_buffer.used_counts[0] < len(event_buffer.visits) and event_buffer.used_counts[
        1
    ] + line_count <= len(event_buffer.lines)


@inline_kernel
def append_action(event_buffer: EventBuffer, item: int, action: int, position: int) -> int:
    """Append an action without a price, quantity or discount, and return its index in `event_buffer.lines`."""
    record = event_buffer.lines[event_buffer.used_counts[1]]
    record["item"] = item
    record["action"] = action
    record["position"] = position
    record["price"] = np.nan
    record["quantity"] = 0
    record["discount"] = 0
    event_buffer.used_counts[1] += 1
    return event_buffer.used_counts[1] - 1
