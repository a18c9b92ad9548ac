"""Device selection and deterministic execution for torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from footfall.core.errors import InputError, format_suggestion


def select_device(name: str) -> torch.device:
    """Return the torch device called `name`. "auto" selects the first available of "cuda", "mps" and "cpu"."""
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(device_name for device_name, is_available in availability.items() if is_available)
    if name not in availability:
        raise InputError(f"Unknown device '{name}'. {format_suggestion(name, ['auto', *availability])}")
    if not availability[name]:
        raise InputError(f"Device '{name}' is not available to torch on this machine. Use 'auto' or 'cpu'.")
    return torch.device(name)


@contextmanager
def deterministic_torch() -> Iterator[None]:
    """Run the `with` block on one torch thread, then restore the thread count and the CPU generator's state.

    A single thread is needed because floating-point sums depend on the thread count.
    """
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(previous_thread_count)
