"""Tests that the cache keys of kernels and models, and study fingerprints, change exactly when their inputs change."""

import ast
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from footfall.core import source_hash, torch_runtime, versions
from footfall.simulation.config.loader import load_scenario
from footfall.simulation.planning.planner import make_plan
from footfall.simulation.worlds.source import WorldSource

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("footfall", "agents", "core", "datasets", "models", "simulation", "studies")
# Prints the oracle kernel's cache key and the hash of the packages.
PRINT_KEYS_SCRIPT = """
from pathlib import Path
from numba.core.dispatcher import Dispatcher
from footfall.agents.serving import oracle_ranker
from footfall.core.source_hash import hash_packages
kernel = next(
    member for member in vars(oracle_ranker).values()
    if isinstance(member, Dispatcher) and member.stats.cache_path and member.__module__ == oracle_ranker.__name__
)
print(Path(kernel.stats.cache_path).parent.name, hash_packages("footfall.agents", "footfall.models"))
"""


@pytest.fixture
def checkout(tmp_path):
    """Copy the source tree to a temporary directory, and return that directory."""
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "run.py", tmp_path)
    return tmp_path


def compute_keys(checkout):
    """Return the kernel cache key and the package hash of the source tree `checkout`."""
    return subprocess.check_output([sys.executable, "-c", PRINT_KEYS_SCRIPT], cwd=checkout, text=True).split()


def append_comment(path):
    path.write_bytes(path.read_bytes() + b"# edited\n")


def change_version(monkeypatch, library):
    """Report version 0.0 for every distribution whose name starts with `library`."""
    get_version = versions._get_version
    monkeypatch.setattr(
        versions, "_get_version", lambda name: "0.0" if name.startswith(library) else get_version(name)
    )


def change_device(monkeypatch):
    monkeypatch.setattr(torch_runtime, "select_device", lambda name: torch.device("meta"))


def compute_fingerprint(scenario):
    return make_plan(load_scenario(scenario))[0].fingerprint


def test_keys_depend_on_inlined_code_but_not_on_line_endings(checkout):
    kernel_key, package_hash = compute_keys(checkout)
    for path in checkout.rglob("*.py"):
        path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode())
    assert compute_keys(checkout) == [kernel_key, package_hash]

    # The oracle kernel does not depend on als.py, but it inlines code from top_k.py.
    append_comment(checkout / "models/recommenders/collaborative/als.py")
    unchanged_kernel_key, changed_package_hash = compute_keys(checkout)
    assert unchanged_kernel_key == kernel_key
    assert changed_package_hash != package_hash

    append_comment(checkout / "core/top_k.py")
    assert compute_keys(checkout)[0] != kernel_key


def test_import_scan_finds_every_import_in_syntax_tree():
    paths = [path for package in PACKAGES[1:] for path in (ROOT / package).rglob("*.py")]
    assert len(paths) > 100
    for path in paths:
        expected = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                expected |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                expected |= {alias.name for alias in node.names}
        expected = {name for name in expected if name.startswith("footfall.")}
        assert expected <= set(source_hash._list_imports(path)), path


@pytest.mark.parametrize("world_name", ["grocery", "films"])
def test_cached_world_is_keyed_by_library_versions_and_device(world_name, monkeypatch):
    directories = [WorldSource(world_name).directory]
    change_version(monkeypatch, "torch")
    directories.append(WorldSource(world_name).directory)
    change_device(monkeypatch)
    directories.append(WorldSource(world_name).directory)
    assert len(set(directories)) == 3


@pytest.mark.parametrize("library", ["holidays", "networkx", "xgboost"])
def test_fingerprint_depends_on_library_versions(scenario, monkeypatch, library):
    scenario |= {"recommenders": ["xgboost"], "warmup": {"days": 800}}
    original = compute_fingerprint(scenario)
    change_version(monkeypatch, library)
    assert compute_fingerprint(scenario) != original


def test_fingerprint_depends_on_device_but_not_on_unused_optional_library(scenario, monkeypatch):
    scenario |= {"recommenders": ["popular"]}
    original = compute_fingerprint(scenario)
    change_version(monkeypatch, "xgboost")
    assert compute_fingerprint(scenario) == original
    change_device(monkeypatch)
    assert compute_fingerprint(scenario) != original


@pytest.mark.parametrize("library", ["numba", "mesa"])
def test_requirement_is_limited_to_tested_minor_version(library):
    """Footfall uses the internals of `library`, which may change in any minor release."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    (specifier,) = (
        requirement.specifier for requirement in map(Requirement, dependencies) if requirement.name == library
    )
    installed_version = versions.get_versions()[library]
    major, minor, *_ = installed_version.split(".")
    assert installed_version in specifier
    assert f"{major}.{int(minor) + 1}.0" not in specifier
