"""The versions of Python and of the libraries that results depend on."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from platform import python_version

_REQUIRED_LIBRARIES = (
    "footfall",
    "numpy",
    "numba",
    "scipy",
    "scikit-learn",
    "torch",
    "mesa",
    "simpy",
    "implicit",
    "pandas",
    "holidays",
    "networkx",
    "tzdata",
)
# A mapping from each optional library to the names of the distribution packages that can provide it.
OPTIONAL_LIBRARIES = {"xgboost": ("xgboost", "xgboost-cpu")}


def get_versions(optional_libraries: Iterable[str] = ()) -> dict[str, str]:
    """Return the versions of Python, the required libraries and the installed `optional_libraries`."""
    versions = {"python": python_version()} | {name: _get_version(name) for name in _REQUIRED_LIBRARIES}
    for name in optional_libraries:
        for distribution in OPTIONAL_LIBRARIES[name]:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = _get_version(distribution)
    return versions


def get_release_versions(optional_libraries: Iterable[str] = ()) -> dict[str, str]:
    """Return `get_versions` without Python's patch level and without build suffixes such as +cpu."""
    versions = {name: version.partition("+")[0] for name, version in get_versions(optional_libraries).items()}
    return versions | {"python": versions["python"].rpartition(".")[0]}


@cache
def _get_version(distribution: str) -> str:
    return metadata.version(distribution)
