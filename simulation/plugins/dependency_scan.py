"""Static discovery of the files that a plug-in depends on: local modules and data files."""

import ast
import os
import site
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from footfall.core.errors import InputError

MAX_DEPENDENCY_FILES = 2_000


def resolve_file_reference(value: Any, base_directory: Path) -> Path | None:
    """Return the absolute path if `value` is a string that has an extension and names an existing file, else None."""
    if isinstance(value, str) and Path(value).suffix and os.path.isfile(base_directory / value):  # noqa: PTH113
        return (base_directory / value).resolve()
    return None


def find_plugin_dependencies(plugin_path: Path, plugin_source: bytes) -> list[Path]:
    """Return the sorted paths of the files that a plug-in depends on, directly or transitively.

    A module is a dependency if it is imported and is located in the plug-in's directory. A data file is a dependency
    if a string literal contains its path. Such a path may be relative to the directory of the module that contains the
    literal, or to the working directory.
    """
    plugin_directory = plugin_path.parent
    dependencies = dict[Path, None]()
    pending_modules = [(plugin_path, plugin_source)]
    while pending_modules:
        module_path, source = pending_modules.pop()
        tree = ast.parse(source, module_path)
        # Skip the `__main__` block, which does not run in a study and often names output files.
        for statement in tree.body:
            if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
                statement.body = []
        for node in ast.walk(tree):
            for path in _find_referenced_files(node, plugin_directory, module_path.parent):
                if path not in dependencies and path != plugin_path:
                    dependencies[path] = None
                    pending_modules += [(path, path.read_bytes())] if path.suffix == ".py" else []
            if len(dependencies) > MAX_DEPENDENCY_FILES:
                raise InputError(
                    f"{plugin_path.name} depends on more than {MAX_DEPENDENCY_FILES:,} files. "
                    "Install them as a package."
                )
    return sorted(dependencies)


def _find_referenced_files(node: ast.AST, plugin_directory: Path, module_directory: Path) -> Iterator[Path]:
    """Yield the data files that a path literal refers to, or the files in `plugin_directory` that an import loads."""
    if (
        isinstance(node, ast.Constant | ast.BinOp)
        and (literal := _extract_path_literal(node))
        and not literal.endswith(".py")
    ):
        yield from filter(
            None, (resolve_file_reference(literal, directory) for directory in (module_directory, Path()))
        )
    elif (
        isinstance(node, ast.Import | ast.ImportFrom) and str(plugin_directory) not in site.getsitepackages()
    ):
        module_names = (
            [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
        )
        for top_level_name in {name.partition(".")[0] for name in module_names} - {"footfall", ""}:
            yield from filter(
                Path.is_file,
                [
                    plugin_directory / f"{top_level_name}.py",
                    *(plugin_directory / top_level_name).rglob("*.py"),
                ],
            )


def _extract_path_literal(node: ast.AST) -> str:
    """Return the path in a string literal, or in the trailing literals of `root / "data" / "weights.npz"`.

    Return an empty string for any other `node`.
    """
    if (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Div)
        and (right_literal := _extract_path_literal(node.right))
    ):
        return os.path.join(_extract_path_literal(node.left), right_literal)  # noqa: PTH118
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    """Return a copy of `value` with `transform` applied recursively to every string except dict keys."""
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, dict):
        return {key: map_strings(child, transform) for key, child in value.items()}
    if isinstance(value, list | tuple):
        # A named tuple is built from an iterable with `_make`.
        return getattr(value, "_make", type(value))(map_strings(child, transform) for child in value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=map_strings(dict(value), transform))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value,
            **{field.name: map_strings(getattr(value, field.name), transform) for field in fields(value)},
        )
    return value
