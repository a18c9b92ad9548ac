"""Tests of the population model's GPU code paths, on a simulated MPS device and on any available real GPU.

This file also runs on GPU images that have Python 3.12, with `--noconftest`, so it uses no shared fixtures.
"""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from footfall.core.errors import InputError
from footfall.models.population import Population
from footfall.models.population.network import mvae, trainer
from footfall.models.population.sampling import sampler

MPS_DEVICE = torch.device("mps")
RATE_COLUMNS = [f"rate{i}" for i in range(6)]
MODALITIES = {"buying": ["visits", "lines", "p", "q"], "who": ["size", "age"], "taste": RATE_COLUMNS}


def iter_tensors(values):
    """Yield the tensors in `values`, including those in nested lists and tuples."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from iter_tensors(value)


def is_on_simulated_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


class SimulatedMpsMode(TorchFunctionMode):
    """A PyTorch function mode that simulates Apple's MPS GPU backend on the CPU.

    It sets `is_on_gpu` on the storage of each tensor that would be on the GPU, and raises `RuntimeError` for
    operations that MPS does not support. PyTorch's "meta" device cannot be used instead: its tensors have no values,
    and calibration and the fit report require values.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        # `Module.to` calls these functions internally.
        if name in ("_parse_to", "_has_compatible_shallow_copy_type", "__set__"):
            return function(*args, **kwargs)
        inputs = list(iter_tensors([*args, *kwargs.values()]))
        is_on_gpu = any(map(is_on_simulated_gpu, inputs))
        if is_on_gpu and function == Tensor.device.__get__:
            return MPS_DEVICE
        if is_on_gpu and name in ("numpy", "__array__"):
            raise RuntimeError("NumPy cannot read a tensor on the GPU")
        if name == "cpu" or (
            name == "to" and isinstance(args[-1 if len(args) == 1 else 1], torch.device | str)
        ):
            is_on_gpu = name == "to" and torch.device(args[1]) == MPS_DEVICE
            result = args[0].clone()
        else:
            # A GPU operation accepts CPU tensors as scalar operands, and as indices into a GPU tensor.
            if name in ("__getitem__", "__setitem__") and is_on_simulated_gpu(args[0]):
                inputs = list(iter_tensors([args[0], *args[2:]]))
            if is_on_gpu and any(tensor.ndim and not is_on_simulated_gpu(tensor) for tensor in inputs):
                raise RuntimeError(f"{name} got tensors on two devices")
            if kwargs.get("device") is not None:
                is_on_gpu = torch.device(kwargs["device"]) == MPS_DEVICE
                kwargs["device"] = "cpu"
            generator = kwargs.get("generator")
            if generator is not None and is_on_gpu != isinstance(generator, SimulatedMpsGenerator):
                raise RuntimeError(f"{name} got a generator of another device")
            result = function(*args, **kwargs)
        if is_on_gpu:
            for tensor in iter_tensors([result]):
                if tensor.dtype == torch.float64:
                    raise RuntimeError("MPS does not support float64")
                tensor.untyped_storage().is_on_gpu = True
        return result


class SimulatedMpsGenerator(torch.Generator):
    """A CPU random number generator that `SimulatedMpsMode` treats as an MPS generator."""

    def __new__(cls, device):
        assert device == MPS_DEVICE
        return super().__new__(cls, "cpu")

    def __init__(self, device):
        pass


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    row_count = 160
    table = pd.DataFrame(
        rng.lognormal(size=(row_count, 9)), columns=["visits", "lines", "age", *RATE_COLUMNS]
    )
    table[["p", "q"]] = rng.dirichlet([1, 2], row_count)
    table["size"] = rng.choice(["small", "large"], row_count)
    table.loc[::4, ["size", "age"]] = None
    return table


@pytest.fixture(scope="module")
def cpu_population(table):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "MAX_STEPS", 5)
        return Population.fit(table, MODALITIES, embed=4, device="cpu")


@pytest.fixture
def simulated_mps(cpu_population, monkeypatch):
    """Simulate a machine whose only GPU is MPS.

    The fixture depends on `cpu_population` so that `cpu_population` is fitted before PyTorch is patched.
    """
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "Generator", SimulatedMpsGenerator)
    monkeypatch.setattr(trainer, "MAX_STEPS", 5)
    monkeypatch.setattr(sampler, "_GPU_CHUNK_COUNT", 2)
    with SimulatedMpsMode():
        yield


def assert_device_matches_cpu(table, population, gpu_device):
    """Assert that `population` gives nearly the same outputs on `gpu_device` as on the CPU.

    NumPy generates the random noise for both devices, so the outputs differ only by rounding errors.
    """
    for compute_output in (
        lambda device: population.sample(20_000, device=device),
        lambda device: population.sample(50, given={"size": "large"}, device=device),
        lambda device: population.restore(table, draws=2, device=device),
        lambda device: population.chances(table[:20], "size", device=device),
    ):
        actual, expected = (compute_output(device).select_dtypes(float) for device in (gpu_device, "cpu"))
        assert np.isclose(actual, expected, rtol=1e-2, equal_nan=True).mean() > 0.99


def test_fit_and_sampling_on_simulated_mps_match_cpu(table, cpu_population, simulated_mps):
    population = Population.fit(table, MODALITIES, embed=4, device="auto")
    assert population.report["held_out_log_probability"] == pytest.approx(
        cpu_population.report["held_out_log_probability"]
    )
    assert_device_matches_cpu(table, population, "mps")


@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (lambda outputs: outputs + torch.zeros(outputs.shape), "two devices"),
        (lambda outputs: outputs.double().float(), "float64"),
        (lambda outputs: outputs.detach().numpy(), "NumPy"),
    ],
)
def test_simulated_mps_detects_injected_fault(
    table, cpu_population, simulated_mps, monkeypatch, inject_fault, message
):
    unpack_mixture = mvae._unpack_mixture
    monkeypatch.setattr(
        mvae, "_unpack_mixture", lambda outputs, axis: unpack_mixture(inject_fault(outputs), axis)
    )
    for run_operation in (
        lambda: Population.fit(table),
        lambda: cpu_population.sample(1),
        lambda: cpu_population.restore(table),
    ):
        with pytest.raises(RuntimeError, match=message):
            run_operation()


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_models_are_portable_between_gpu_and_cpu(table, cpu_population, device, tmp_path):
    if not getattr(torch, device).is_available():
        with pytest.raises(InputError, match="Use 'auto' or 'cpu'"):
            Population.fit(table, MODALITIES, device=device)
        pytest.skip(f"no {device} device")
    Population.fit(table, MODALITIES, embed=4, device=device).save(tmp_path)
    for population in (Population.load(tmp_path), cpu_population):
        assert_device_matches_cpu(table, population, device)
        assert population.sample(50_000, device=device).visits.mean() == pytest.approx(
            table.visits.mean(), rel=0.05
        )
