"""Loading and instantiation of the classes that a scenario names.

A *kind* is either the name of a built-in recommender or a reference to a plug-in class, "file.py:ClassName".
"""

import hashlib
import importlib
import inspect
import sys
from annotationlib import Format
from collections.abc import Container, Mapping
from copy import deepcopy
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any

from footfall.core.errors import PLUGIN_MODULE_PREFIX, InputError, format_suggestion, wrap_plugin_error
from footfall.models.recommenders import RECOMMENDERS
from footfall.simulation.config.scenario import Arm
from footfall.simulation.plugins.dependency_scan import find_plugin_dependencies

if TYPE_CHECKING:
    from footfall.models.recommenders.base import Recommender

# The plug-in directories that were appended to `sys.path`, most recently used first.
_plugin_directories: list[str] = []
# Maps the top-level name of each local module or package that a plug-in imports to its files, as {path: content}.
_imported_sources: dict[str, dict[Path, bytes]] = {}


def resolve_kind(kind: str, base_directory: Path, plugin_sources: Container[str] = ()) -> str:
    """Validate and return `kind`. If it refers to a plug-in, resolve its file path relative to `base_directory`.

    A file whose path is in `plugin_sources` does not have to exist on this machine.
    """
    file_name, _, class_name = kind.rpartition(":")
    if not file_name:
        if kind not in RECOMMENDERS:
            hint = 'Specify a custom recommender like "my_file.py:MyClass".'
            raise InputError(
                f"there is no recommender '{kind}'. {format_suggestion(kind, RECOMMENDERS)} {hint}"
            )
        return kind
    path = (base_directory / Path(file_name).expanduser()).resolve()
    if str(path) not in plugin_sources and not path.is_file():
        raise InputError(
            f"there is no file {path}. Give an absolute path, or a path relative to {base_directory}."
        )
    return f"{path}:{class_name}"


def load_class(kind: str, base_class: type, plugin_sources: dict[str, bytes]) -> Any:
    """Return the class that `kind` refers to. A plug-in must be a concrete subclass of `base_class`.

    `kind` is a result of `resolve_kind`. `plugin_sources` maps the path of each plug-in file to its content, so that
    editing a file does not affect a running study. This function adds the file to `plugin_sources` on first use.
    """
    if kind in RECOMMENDERS:
        return resolve_name(RECOMMENDERS[kind])
    file_name, _, class_name = kind.rpartition(":")
    classes = {
        name: value
        for name, value in vars(_load_plugin_module(Path(file_name), plugin_sources)).items()
        if inspect.isclass(value)
    }
    if class_name not in classes:
        subclass_names = [
            name
            for name, value in classes.items()
            if issubclass(value, base_class) and value is not base_class
        ]
        suggestion = format_suggestion(class_name, subclass_names) if subclass_names else ""
        raise InputError(f"{file_name} has no class {class_name}. {suggestion}".strip())
    if not issubclass(classes[class_name], base_class):
        raise InputError(
            f"{class_name} must be a subclass: write 'class {class_name}(footfall.{base_class.__name__}):'."
        )
    if abstract_methods := getattr(classes[class_name], "__abstractmethods__", None):
        raise InputError(f"{class_name} must define the method {', '.join(sorted(abstract_methods))}.")
    return classes[class_name]


def create_instance(cls: Any, params: Mapping[str, Any]) -> Any:
    """Call `cls` with a deep copy of `params` as keyword arguments. Convert any failure to an `InputError`."""
    try:
        return cls(**deepcopy(dict(params)))
    except (Exception, SystemExit) as error:
        raise wrap_plugin_error(f"{cls.__name__}", error) from error


def make_recommender(arm: Arm, plugin_sources: dict[str, bytes]) -> Recommender:
    """Create the recommender of `arm`, including its postprocessing. `arm.kind` must already be resolved.

    The caller must set the recommender's `shop` attribute and then call `fit`.
    """
    from footfall.models.recommenders.base import Recommender

    cls = load_class(arm.kind, Recommender, plugin_sources)
    for name in arm.params:
        check_parameter_name(cls, name)
    try:
        return wrap_recommender(create_instance(cls, arm.params), arm, plugin_sources)
    except InputError as error:
        from footfall.agents.recommender import RecommenderError

        raise RecommenderError(f"The recommender '{arm.name}': {error}") from error


def wrap_recommender(recommender: Recommender, arm: Arm, plugin_sources: dict[str, bytes]) -> Recommender:
    """Return `recommender` with the postprocessing that `arm` configures.

    If `recommender` is a `Policy`, also load the recommenders among which the policy chooses (its options).
    """
    if hasattr(recommender, "_load_options"):  # Only a `Policy` has this method.
        recommender._load_options(plugin_sources)
    if not (arm.explore or arm.diversify or arm.exclude_owned):
        return recommender
    from footfall.agents.serving.postprocessing import PostprocessedRecommender

    return PostprocessedRecommender(recommender, arm.explore, arm.diversify, arm.exclude_owned)


def check_parameter_name(cls: Any, name: str) -> None:
    """Raise `InputError` unless the constructor of `cls` has a parameter `name` or accepts `**kwargs`."""
    # An annotation may name a class that is imported only under TYPE_CHECKING.
    parameters = inspect.signature(cls, annotation_format=Format.FORWARDREF).parameters
    if name not in parameters and not any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    ):
        hint = (
            format_suggestion(name, parameters) if parameters else "It takes no parameters. Remove this key."
        )
        raise InputError(f"{cls.__name__} has no such parameter. {hint}")


def _load_plugin_module(path: Path, plugin_sources: dict[str, bytes]) -> ModuleType:
    """Return the module for the plug-in file `path`, executing each version of the file only once.

    The module's name contains a hash of the file's path, its source and the sources of the local modules that it
    imports. The module therefore cannot shadow another module.
    """
    try:
        if str(path) not in plugin_sources:
            plugin_sources[str(path)] = path.read_bytes()
        source = plugin_sources[str(path)]
        dependency_sources = {
            dependency: dependency.read_bytes()
            for dependency in find_plugin_dependencies(path, source)
            if dependency.suffix == ".py"
        }
        digest = hashlib.sha256(b"".join([bytes(path), source, *dependency_sources.values()])).hexdigest()
        module_name = PLUGIN_MODULE_PREFIX + digest[:16]
        if module_name not in sys.modules:
            _make_importable(path.parent, dependency_sources)
            module = sys.modules[module_name] = ModuleType(module_name)
            module.__file__ = str(path)
            # Prepend the file's directory to `sys.path`, as Python does for a script, while the module executes.
            sys.path.insert(0, str(path.parent))
            try:
                exec(compile(source, path, "exec"), vars(module))
            except BaseException:
                del sys.modules[module_name]
                raise
            finally:
                sys.path.remove(str(path.parent))
    except (Exception, SystemExit) as error:
        raise wrap_plugin_error(f"Loading {path.name}", error) from error
    return sys.modules[module_name]


def _make_importable(directory: Path, dependency_sources: dict[Path, bytes]) -> None:
    """Add `directory` to `sys.path`, and evict stale versions of `dependency_sources` from `sys.modules`.

    `dependency_sources` maps the path of each local module that a plug-in imports to its source. A cached module is
    stale if its files changed, or if it was loaded from another plug-in's directory under the same name.
    """
    if str(directory) not in sys.path or str(directory) in _plugin_directories:
        _plugin_directories[:] = dict.fromkeys([str(directory), *_plugin_directories])
        sys.path[:] = [
            *(entry for entry in sys.path if entry not in _plugin_directories),
            *_plugin_directories,
        ]
    sources_by_module: dict[str, dict[Path, bytes]] = {}
    for path, source in dependency_sources.items():
        top_level_name = path.relative_to(directory).parts[0].removesuffix(".py")
        sources_by_module.setdefault(top_level_name, {})[path] = source
    for top_level_name, sources in sources_by_module.items():
        if _imported_sources.setdefault(top_level_name, sources) != sources:
            _imported_sources[top_level_name] = sources
            for name in [name for name in sys.modules if name.partition(".")[0] == top_level_name]:
                del sys.modules[name]
    importlib.invalidate_caches()
