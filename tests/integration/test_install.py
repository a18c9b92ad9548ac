"""Tests of the installed wheel and of `make run`.

The installed package must work in a user's project that has modules with conflicting names, such as `models.py`.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from numba.core.caching import UserProvidedCacheLocator

from footfall.core.filesystem import get_cache_directory

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ["agents", "analysis", "core", "datasets", "models", "scenarios", "simulation", "studies"]


def list_files(directory):
    """Return the relative paths of all files under `directory`, except hidden files and bytecode."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path for path in paths if not any(name.startswith((".", "__pycache__")) for name in path.parts)}


def select_ignored_names(directory, names):
    """Return the `names` that `shutil.copytree` skips: hidden files, build output and the top-level `results`."""
    top_level_patterns = ["results"] if Path(directory) == ROOT else []  # simulation/results is a package
    return shutil.ignore_patterns(".*", "build", "*.egg-info", *top_level_patterns)(directory, names)


def copy_kernel_cache(installed_directory, cache_directory):
    """Copy the checkout's compiled kernels to `cache_directory`, for the package in `installed_directory`.

    Numba derives the name of each cache subdirectory from the source path, so the copies must be renamed. Numba
    still compiles any kernel that is missing or stale.
    """
    get_cache_subpath = UserProvidedCacheLocator.get_suitable_cache_subpath
    for installed_file in installed_directory.rglob("__init__.py"):
        checkout_file = ROOT / installed_file.relative_to(installed_directory)
        for source in get_cache_directory().glob(f"kernels/*/{get_cache_subpath(checkout_file)}"):
            destination = cache_directory / "kernels" / source.parent.name / get_cache_subpath(installed_file)
            shutil.copytree(source, destination, ignore=shutil.ignore_patterns("*tmp*"))


def test_installed_wheel_runs_outside_checkout(tmp_path, world_directory):
    source_directory = tmp_path / "source"
    site_directory = tmp_path / "site"
    shutil.copytree(ROOT, source_directory, ignore=select_ignored_names)
    pip_install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip_install, "--target", site_directory, source_directory], check=True)
    shutil.rmtree(source_directory)
    assert {path.name.partition("-")[0] for path in site_directory.iterdir()} == {"bin", "footfall"}
    # The expected files include the templates and scenarios.
    subpackage_files = {Path(package, path) for package in PACKAGES for path in list_files(ROOT / package)}
    assert list_files(site_directory / "footfall") == subpackage_files | list_files(ROOT / "footfall")

    copy_kernel_cache(site_directory / "footfall", tmp_path / "cache")
    working_directory = tmp_path / "project"
    working_directory.mkdir()
    for name in ("models", "agents", "datasets"):
        (working_directory / f"{name}.py").write_text("raise SystemExit('imported a module of the user')")
    for name in ("distributed", "gymnasium", "xgboost"):  # A default run needs no optional dependency.
        (working_directory / f"{name}.py").write_text("raise ImportError")
    overrides = [f"world={world_directory}", "days=2", "replicates=1", "recommenders=[none, popular]"]
    overrides.append("shocks=[{preset: recession}]")  # The preset is read from package data.
    # -S disables the path hook of the editable install; PYTHONPATH still provides the dependencies.
    command = [sys.executable, "-S", site_directory / "bin" / "footfall", "run"]
    command += [f"--set={override}" for override in overrides]
    python_path = os.pathsep.join(
        map(str, [working_directory, site_directory, sysconfig.get_path("purelib")])
    )
    environment = os.environ | {"PYTHONPATH": python_path, "FOOTFALL_CACHE": str(tmp_path / "cache")}
    subprocess.run(command, cwd=working_directory, env=environment, check=True)
    assert "<svg" in (working_directory / "results" / "default" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    # `config` is the content of the existing pyvenv.cfg. The required Python version is in .python-version.
    ("config", "is_replaced"),
    [("version = 3.15.1", True), ("version = 3.14.8", False), ("version_info = 3.14", False)],
)
def test_make_run_installs_no_extras_and_replaces_venv_of_other_python_version(tmp_path, config, is_replaced):
    for name in ("Makefile", "pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "pyvenv.cfg").write_text(f"{config}\n")
    commands = subprocess.check_output(["make", "--dry-run", "run"], cwd=tmp_path, text=True)
    assert ("uv venv" in commands) == is_replaced
    assert "--editable .\n" in commands
