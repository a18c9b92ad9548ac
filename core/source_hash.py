"""Hashes of Footfall's source code, for cache keys. The hashes do not depend on line endings."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import footfall

# Imports are found with a regular expression, because parsing every module with `ast` would add about 0.3 seconds to
# the start-up time.
_IMPORT_STATEMENT = re.compile(r"^ *from (footfall[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def hash_modules(*module_names: str) -> str:
    """Return a hash of the named modules and of every Footfall module that they import, directly or transitively."""
    return _hash_files(find_dependencies(module_names).values())


@cache
def hash_packages(*package_names: str) -> str:
    """Return a hash of every Python file in the named packages."""
    directories = [path.parent for path in map(_find_source_file, package_names) if path]
    return _hash_files(path for directory in directories for path in directory.rglob("*.py"))


def find_dependencies(module_names: Iterable[str]) -> dict[str, Path]:
    """Return a mapping from module name to source file, for `module_names` and their transitive Footfall imports."""
    paths: dict[str, Path] = {}
    pending_names = list(module_names)
    while pending_names:
        name = pending_names.pop()
        if name not in paths and (path := _find_source_file(name)):
            paths[name] = path
            pending_names += _list_imports(path)
    return paths


@cache
def _list_imports(path: Path) -> list[str]:
    """Return the names of the Footfall modules that the file at `path` may import.

    `from a import b` contributes both `a` and `a.b`, because `b` may be a submodule.
    """
    names = []
    for module, members in _IMPORT_STATEMENT.findall(_read_source(path)):
        names += [module, *(f"{module}.{member}" for member in re.findall(r"\w+", members))]
    return names


@cache
def _find_source_file(module_name: str) -> Path | None:
    """Return the file of a Footfall module without importing it, or None if there is no such module."""
    package, *submodule_names = module_name.split(".")
    for root in footfall.__path__ if package == "footfall" else ():
        module_path = Path(root, *submodule_names)
        for path in (module_path / "__init__.py", module_path.with_suffix(".py")):
            if path.is_file():
                return path
    return None


@cache
def _read_source(path: Path) -> str:
    return path.read_text("utf-8")  # Universal newline mode converts CRLF to LF.


def _hash_files(paths: Iterable[Path]) -> str:
    sources = sorted(map(_read_source, paths))
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()[:16]
