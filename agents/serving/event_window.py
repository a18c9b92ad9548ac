"""`EventWindow`, a sliding time window of the events on which a recommender is trained."""

from collections import deque

import numpy as np

from footfall.agents.state.event_batch import EventBatch


class EventWindow:
    """The event batches of the last `window_days` days, in chronological order."""

    def __init__(self, slate_size: int, window_days: float) -> None:
        """Create an empty window. With a `slate_size` of 0, the window stores no impressions."""
        self.window_days = window_days
        self._empty_batch = EventBatch.allocate(slate_size)
        self._batches: deque[EventBatch] = deque()

    def append(self, events: EventBatch, now: float) -> None:
        """Append `events`, and discard the batches that end more than `window_days` before the local time `now`."""
        if len(events.visits):
            self._batches.append(self._match_slate_width(events))
        while self._batches and self._batches[0].visits["time"][-1] < now - 24 * self.window_days:
            self._batches.popleft()

    def copy_with_window(self, window_days: float, slate_size: int) -> "EventWindow":
        """Return an independent window that starts with the same events, with a new `window_days` and `slate_size`."""
        new_window = EventWindow(slate_size, window_days)
        new_window._batches = deque(map(new_window._match_slate_width, self._batches))
        return new_window

    def get_batches(self, now: float) -> list[EventBatch]:
        """Return the events of the `window_days` before the local time `now`, as a list of at least one batch."""
        self.append(self._empty_batch, now)
        oldest_batch, *later_batches = self._batches or [self._empty_batch]
        return [
            oldest_batch.tail(
                int(np.count_nonzero(oldest_batch.visits["time"] >= now - 24 * self.window_days))
            ),
            *later_batches,
        ]

    def clear(self) -> None:
        self._batches.clear()

    def _match_slate_width(self, events: EventBatch) -> EventBatch:
        """Return `events` with the window's slate size. If the sizes differ, every slate in the result is empty."""
        shape = len(events.visits), self._empty_batch.slates.shape[1]
        if events.slates.shape == shape:
            return events
        return events._replace(
            slates=np.full(shape, -1, np.int32), propensities=np.full(shape, np.nan, np.float32)
        )
