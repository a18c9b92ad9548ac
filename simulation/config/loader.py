"""Loading of scenarios from YAML files and Python mappings, with `--set` overrides, and serialisation to YAML."""

import inspect
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from footfall.core.errors import InputError, format_suggestion
from footfall.simulation.config.designs import DESIGN_KEYS, KeyOverrides
from footfall.simulation.config.overrides import resolve_override_path
from footfall.simulation.config.scenario import Arm, Scenario
from footfall.simulation.config.yaml_document import (
    MAX_DOCUMENT_BYTES,
    KeyPath,
    LocatedDocument,
    format_key_path,
    read_document_text,
)

# Dotted keys whose values are names or ids, and are therefore read as strings even if they look like numbers.
VERBATIM_KEY_PATTERN = re.compile(
    r"baseline|search\.arm|verdict\.(against|arms|metrics)(\.\d+)?|(recommenders|shocks|population\.segments)\.\d+\.name"
    r"|recommenders\.\d+\.(switch\.(before|after)|split\.(control|treatment))"
    r"|(shocks|weights)\.\d+\.(categories|items|segments|mapping\..+)(\.\d+)?"
)
# Dotted keys whose value may be a Python class.
CLASS_KEY_PATTERN = re.compile(r"population\.shopper|((recommenders|measures)\.\d+|response_part)(\.kind)?")
# An example value for each required key. The error message for a missing key suggests this value.
REQUIRED_KEY_EXAMPLES = {
    "world": "grocery",
    "start": "2018-05-01",
    "days": "14",
    "kind": "my_file.py:MyClass",
    "arm": "als",
    "settings": "{params.factors: [16, 64]}",
}


@dataclass(frozen=True)
class ScenarioFile:
    """A validated scenario with its source locations, so that errors from later checks can also name a line."""

    scenario: Scenario
    name: str
    directory: Path  # The directory against which relative paths in the file are resolved.
    _document: LocatedDocument
    _working_directory: Path  # The directory against which relative paths in overrides are resolved.
    raw_data: dict[str, Any]  # The parsed file with overrides applied, without defaults.

    def apply_overrides(self, overrides: KeyOverrides, *design_path: str) -> ScenarioFile:
        """Return a copy without the `DESIGN_KEYS` sections and with `overrides` applied, as by `--set`.

        `design_path` is the key path of the section that defines the overrides, such as "sweep". An error in an
        override is reported at the line of that override's key in this section.
        """
        data = deepcopy({key: value for key, value in self.raw_data.items() if key not in DESIGN_KEYS})
        document = _create_document(self._document.label)
        document.locations = dict(self._document.locations)
        for key, value in overrides.items():
            container, path = resolve_override_path(
                data, key, document, self._document.get_location((*design_path, key))
            )
            container[path[-1]] = deepcopy(value)
        scenario = document.validate(Scenario, data, REQUIRED_KEY_EXAMPLES)
        return replace(self, scenario=scenario, _document=document, raw_data=data)

    def get_base_directory(self, *path: str | int) -> Path:
        """Return the base directory for a relative file name that is stored at the scenario key `path`."""
        return (
            self._working_directory if isinstance(self._document.get_location(path), str) else self.directory
        )

    def make_error(self, path: KeyPath, message: str) -> InputError:
        """Return an error for the value at `path`. The error names the file and line, or the `--set` key."""
        return self._document.make_error(path, message)


def load_scenario(
    source: str | Path | Mapping[str, Any] | None, overrides: Sequence[str] | Mapping[str, Any] = ()
) -> ScenarioFile:
    """Load and validate a scenario.

    `source` is the path of a YAML file, the name of a bundled scenario (None means "default") or a mapping.
    `overrides` is a sequence of "dotted.key=YAML value" strings, or a mapping of dotted keys to Python values.
    """
    if isinstance(source, Mapping):
        name = "scenario"
        directory = Path.cwd()
        document = _create_document("scenario")
        data = document.read_python(source, _format_class_reference)
    else:
        label, directory, text = _read_scenario_source(source)
        name = Path(label).stem
        document = _create_document(label)
        data = document.read_yaml(text)
        if not isinstance(data, dict):
            problem = (
                "the file is empty" if data is None else "a scenario must be a mapping of 'key: value' lines"
            )
            raise document.make_error((), f"{problem}. The shortest scenario is 'world: grocery'.")

    if isinstance(overrides, Mapping):
        for key, value in overrides.items():
            container, path = resolve_override_path(data, str(key), document, str(key))
            container[path[-1]] = document.read_python(value, _format_class_reference, path)
    else:
        for override in [overrides] if isinstance(overrides, str) else overrides:
            key, _, text = (token.strip() for token in override.partition("="))
            if not key or not text:
                raise InputError(f"--set {override}: write KEY=VALUE, like --set population.size=1000.")
            container, path = resolve_override_path(data, key, document, key)
            container[path[-1]] = document.read_yaml(text, path)
    return ScenarioFile(
        document.validate(Scenario, data, REQUIRED_KEY_EXAMPLES), name, directory, document, Path.cwd(), data
    )


def load_arm(source: str | Mapping[str, Any]) -> Arm:
    """Validate `source` and return it as an `Arm`. Experiments (switches and A/B splits) are rejected.

    `source` has the format of an entry of a scenario's `recommenders` list: a recommender kind or a mapping.
    """
    document = _create_document("recommender")
    data = document.read_python(
        source, lambda cls, path: _format_class_reference(cls, ("recommenders", 0, *path))
    )
    arm = document.validate(Arm, data, REQUIRED_KEY_EXAMPLES)
    if arm.experiment:
        raise document.make_error(
            (), f"a {arm.kind} can run only in a scenario. Pass its component arms instead."
        )
    return arm


def dump_scenario(scenario: Scenario | dict[str, Any]) -> str:
    """Serialise `scenario` to YAML that loads back to an equal scenario.

    If `scenario` is a `Scenario` object, the output also contains the keys that have their default values.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.width = MAX_DOCUMENT_BYTES  # Disable line folding, which does not always round-trip.
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    stream = io.StringIO()
    yaml.dump(scenario if isinstance(scenario, dict) else scenario.model_dump(by_alias=True), stream)
    return stream.getvalue()


def _create_document(label: str) -> LocatedDocument:
    return LocatedDocument(label, lambda path: bool(VERBATIM_KEY_PATTERN.fullmatch(_get_target_key(path))))


def _get_target_key(path: KeyPath) -> str:
    """Return the dotted scenario key that the value at `path` sets. In a sweep or search, this is the varied key."""
    if path[:2] == ("search", "settings"):
        return f"recommenders.0.{_get_target_key(('sweep', *path[2:]))}"
    if path[:1] != ("sweep",):
        return format_key_path(path)
    # The first integer in the path is an index into the sweep's list of values or points, so it is removed. For
    # example, ("sweep", "slate", 1) and ("sweep", 1, "slate") both set the key "slate".
    index = next((i for i, element in enumerate(path) if isinstance(element, int)), None)
    return "" if index is None else format_key_path(path[1:index] + path[index + 1 :])


def _read_scenario_source(source: str | Path | None) -> tuple[str, Path, str]:
    """Read a scenario file, and return `(label for error messages, base directory of relative paths, text)`."""
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(
            f"scenario must be a file path, a bundled scenario's name or a mapping, got {type(source).__name__}."
        )
    label = "default" if source is None else os.fspath(source)
    bundled_files = {
        file.name[:-5]: file for file in files("footfall.scenarios").iterdir() if file.name.endswith(".yaml")
    }
    path = Path(os.path.expanduser(label))  # noqa: PTH111 (Path.expanduser raises on an unknown ~name)
    if label in bundled_files and (source is None or not path.is_file()):
        return bundled_files[label].name, Path.cwd(), bundled_files[label].read_text(encoding="utf-8-sig")
    if os.path.isdir(path):  # noqa: PTH112 (a name that is too long must not raise)
        raise InputError(f"{path}: is a directory. Specify a scenario file, like {path / 'scenario.yaml'}.")
    try:
        text = read_document_text(path, label)
    except FileNotFoundError:
        choices = [*sorted(bundled_files), *map(str, sorted(path.parent.glob("*.y*ml")))]
        raise InputError(
            f"{label}: no such file or bundled scenario. {format_suggestion(label, choices)}"
        ) from None
    return label, path.parent.resolve(), text


def _format_class_reference(cls: type, path: KeyPath) -> str:
    """Return the "file.py:ClassName" reference from which workers and saved scenarios load `cls`."""
    if not CLASS_KEY_PATTERN.fullmatch(_get_target_key(path)):
        raise InputError(
            "a class is allowed only as the kind of a recommender or measure, as population.shopper "
            "or as response_part."
        )
    try:
        source_file = inspect.getsourcefile(cls)
    except TypeError, OSError:
        source_file = None
    if (
        not source_file
        or not Path(source_file).is_file()
        or cls.__module__ == "__main__"
        or "." in cls.__qualname__
    ):
        raise InputError(
            f"the class {cls.__name__} cannot be reloaded from a file. Define it at the top level "
            "of a .py file other than the running script or notebook, and import it from there."
        )
    return f"{Path(source_file).resolve()}:{cls.__name__}"


@contextmanager
def locate_errors(scenario_file: ScenarioFile, *path: str | int) -> Iterator[None]:
    """Prefix any `InputError` that the block raises with the scenario key `path` and its source location."""
    try:
        yield
    except InputError as error:
        raise scenario_file.make_error(path, str(error)) from error
