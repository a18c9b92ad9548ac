"""The training and inference loops of all recommenders that use PyTorch."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from footfall.core.errors import InputError
from footfall.core.torch_runtime import deterministic_torch, select_device

_PREDICTION_CHUNK_ROWS = 32  # Default number of rows in one forward pass.


class TorchTrainer:
    """Trains a network. The weights and the optimiser state persist between calls of `train` (warm start)."""

    def __init__(
        self,
        build_network: Callable[[], nn.Module],
        create_optimiser: Callable[[Iterable[Tensor]], torch.optim.Optimizer],
        seed: int,
        device: str = "auto",
    ) -> None:
        self.device = select_device(device)
        self.rng = np.random.default_rng(seed)
        self.fit_count = 0  # Number of calls of `train` with at least one sample.
        with self._seed_torch():
            self.network: Any = build_network().to(self.device).eval()
        self._optimiser = create_optimiser(self.network.parameters())
        self._base_learning_rates = [group["lr"] for group in self._optimiser.param_groups]

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def train(
        self,
        sample_count: int,
        compute_loss: Callable[[np.ndarray], Tensor],
        epochs: float,
        batch_size: int,
        schedule: Callable[[float], float] = lambda progress: 1.0,
    ) -> None:
        """Train the network for `epochs` passes over `sample_count` samples in shuffled batches.

        `compute_loss` receives the sample indices of a batch. `schedule` maps the fraction of completed steps to a
        multiplier of the learning rate.
        """
        if not sample_count:
            return
        step_count = math.ceil(epochs * math.ceil(sample_count / batch_size))
        self.network.train()
        with self._seed_torch(), torch.enable_grad():
            for step, rows in zip(
                range(step_count), self._iterate_batches(sample_count, batch_size), strict=False
            ):
                for group, base_rate in zip(
                    self._optimiser.param_groups, self._base_learning_rates, strict=True
                ):
                    group["lr"] = base_rate * schedule((step + 0.5) / step_count)
                self._optimiser.zero_grad()
                loss = compute_loss(rows)
                loss.backward()
                self._optimiser.step()
        self.network.eval()
        self.fit_count += 1
        if step_count and not loss.isfinite():
            raise InputError("training diverged. Lower the learning rate.")

    def predict(
        self, forward: Callable[..., Tensor], *inputs: np.ndarray, chunk_size: int = _PREDICTION_CHUNK_ROWS
    ) -> np.ndarray:
        """Apply `forward` to the rows of `inputs` in chunks, and return the concatenated outputs.

        Every chunk is padded to `chunk_size` rows, so that a row's rounding errors do not depend on the batch size.
        """
        row_count = len(inputs[0])
        outputs = []
        with deterministic_torch(), torch.inference_mode():
            for start in range(0, max(row_count, 1), chunk_size):
                chunks = [np.zeros((chunk_size, *values.shape[1:]), values.dtype) for values in inputs]
                for chunk, values in zip(chunks, inputs, strict=True):
                    chunk[: row_count - start] = values[start : start + chunk_size]
                outputs.append(forward(*map(self.to_tensor, chunks))[: row_count - start])
            return torch.cat(outputs).cpu().numpy()

    def _iterate_batches(self, sample_count: int, batch_size: int) -> Iterator[np.ndarray]:
        while True:
            yield from np.array_split(
                self.rng.permutation(sample_count), math.ceil(sample_count / batch_size)
            )

    @contextmanager
    def _seed_torch(self) -> Iterator[None]:
        with deterministic_torch():
            torch.manual_seed(int(self.rng.integers(2**62)))
            yield


def is_deterministic_device(device: str) -> bool:
    """Return whether `device` resolves to the CPU. On a GPU, the order of floating-point additions is not fixed."""
    return select_device(device).type == "cpu"
