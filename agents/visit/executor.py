"""`VisitExecutor`, which runs the visit kernel on one or more threads and returns the events in time order."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from footfall.agents.state.basket_buffer import BasketBuffer
from footfall.agents.state.event_batch import EventBatch
from footfall.agents.state.event_buffer import EventBuffer
from footfall.agents.state.parameters import KernelParameters
from footfall.agents.state.shopper_table import ShopperTable
from footfall.agents.state.slate_batch import SlateBatch
from footfall.agents.visit.kernel import schedule_next_visits, simulate_visits

MIN_ROWS_PER_THREAD = 250  # With fewer rows, waking a thread costs more time than it saves.


class VisitExecutor:
    """A thread pool for the visit kernel.

    Each thread has a separate basket buffer and event buffer, and processes a separate range of shoppers, so no two
    threads write to the same data.
    """

    def __init__(self, parameters: KernelParameters, shopper_table: ShopperTable, thread_count: int) -> None:
        self._shopper_table = shopper_table
        self._event_buffers = [
            EventBuffer.allocate(len(parameters.response.examination_probabilities), 1024, 16384)
            for _ in range(thread_count)
        ]
        self._pool = ThreadPoolExecutor(max(1, thread_count - 1))
        self.set_parameters(parameters)

    def set_parameters(self, parameters: KernelParameters) -> None:
        """Replace the kernel parameters, and reallocate the basket buffers, whose capacity depends on them."""
        self.parameters = parameters
        self._basket_buffers = [BasketBuffer.allocate(parameters) for _ in self._event_buffers]

    def schedule_visits(self, rows: np.ndarray, now: float) -> None:
        """Sample the next visit after the local time `now` for each shopper in `rows`."""
        schedule_next_visits(
            self.parameters,
            self._shopper_table,
            rows,
            self.parameters.hawkes.clock.to_operational_time(now),
            self._basket_buffers[0],
        )

    def run_visits(self, slate_batch: SlateBatch) -> None:
        """Simulate the next visit of each shopper in `slate_batch`, and schedule the following visit."""
        self.parallel_for(len(slate_batch.rows), partial(self._run_visit_range, slate_batch))

    def parallel_for(self, row_count: int, task: Callable[[int, int, int], None]) -> None:
        """Split `row_count` rows among threads and call `task(thread_index, start, stop)` for each range.

        The calling thread processes the first range and then waits for the other threads.
        """
        thread_count = max(1, min(len(self._event_buffers), row_count // MIN_ROWS_PER_THREAD))
        futures = [
            self._pool.submit(
                task,
                thread_index,
                row_count * thread_index // thread_count,
                row_count * (thread_index + 1) // thread_count,
            )
            for thread_index in range(1, thread_count)
        ]
        task(0, 0, row_count // thread_count)
        for future in futures:
            future.result()

    def _run_visit_range(self, slate_batch: SlateBatch, thread_index: int, start: int, stop: int) -> None:
        """Simulate the visits of `slate_batch.rows[start:stop]`, growing the thread's event buffer when it is full."""
        parameters = self.parameters
        basket = self._basket_buffers[thread_index]
        while (
            start := simulate_visits(
                parameters,
                self._shopper_table,
                slate_batch,
                basket,
                self._event_buffers[thread_index],
                start,
                stop,
            )
        ) < stop:
            self._event_buffers[thread_index] = self._event_buffers[thread_index].grow(basket.max_actions)

    def get_latest_visit(self) -> EventBatch:
        """Return the events of the latest visit.

        The last call to `run_visits` must have contained exactly one shopper, whose visit was not suppressed.
        """
        return self._event_buffers[0].as_batch().tail(1)

    def drain_events(self) -> EventBatch:
        """Return the events since the previous call, sorted by time and then by user, and empty the buffers.

        Sorting makes the result independent of the thread count and of the order in which visits were simulated.
        """
        events = EventBatch.concatenate(
            [event_buffer.as_batch() for event_buffer in self._event_buffers if event_buffer.used_counts[0]]
            or [self._event_buffers[0].as_batch()]
        )
        times = events.visits["time"].copy()
        order = np.argsort(times)
        if (np.diff(times[order]) == 0).any():
            order = np.lexsort((events.visits["user"], times))
        for event_buffer in self._event_buffers:
            event_buffer.used_counts[:] = 0
        return events.take(order, self.parallel_for)

    def close(self) -> None:
        self._pool.shutdown()
