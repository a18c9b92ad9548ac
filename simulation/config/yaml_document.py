"""Size-limited reading of YAML text and Python data, with the source location of each value for error messages."""

import math
import os
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from footfall.core.errors import InputError

MAX_DOCUMENT_BYTES = 1_000_000
MAX_NESTING_DEPTH = 20
MAX_DOCUMENT_VALUES = 50_000
TOO_DEEP_MESSAGE = (
    f"is nested more than {MAX_NESTING_DEPTH} levels deep, or contains itself. Flatten the structure."
)
TOO_LARGE_MESSAGE = (
    f"a scenario or world must have at most 1 MB and {MAX_DOCUMENT_VALUES:,} keys and values, with aliases expanded. "
    "In a scenario, move the data to a separate file and give its path; in a world, set items to a count."
)
YAML_TAG_PREFIX = "tag:yaml.org,2002:"

# The mapping keys and list indices on the path from the root of a document to a value.
KeyPath = tuple[str | int, ...]
# A line number in the file, the dotted key of an override, or None if neither applies.
SourceLocation = int | str | None


def format_key_path(path: KeyPath) -> str:
    return ".".join(map(str, path))


def read_document_text(path: Path, label: str) -> str:
    """Read a UTF-8 file of at most `MAX_DOCUMENT_BYTES`. `label` names the file in error messages.

    `FileNotFoundError` propagates, because only the caller can suggest valid alternatives.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise InputError(f"{label}: cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{label}: {TOO_LARGE_MESSAGE}")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{label}, line {line_number}: is not UTF-8 text. Save the file as UTF-8.") from None


class _BoundedComposer(Composer):
    """A YAML composer that stops parsing as soon as the document exceeds the depth or size limit.

    Parsing is the slowest step of loading, so a check after parsing would report the error too late.
    """

    nesting_depth = node_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nesting_depth += 1
        self.node_count += 1
        if self.nesting_depth > MAX_NESTING_DEPTH + 1 or self.node_count > MAX_DOCUMENT_VALUES:
            problem = (
                TOO_LARGE_MESSAGE
                if self.node_count > MAX_DOCUMENT_VALUES
                else f"this value {TOO_DEEP_MESSAGE}"
            )
            raise MarkedYAMLError(problem=problem, problem_mark=self.parser.peek_event().start_mark)
        node = super().compose_node(parent, index)
        self.nesting_depth -= 1
        return node


def _describe_syntax_error(error: Exception, text: str) -> tuple[int, str]:
    """Return the line number and a user-facing message for an `error` that the YAML parser raised on `text`."""
    if isinstance(error, ReaderError):
        line_number = text.count("\n", 0, error.position) + 1
        return line_number, "contains a control character. Remove it, and save the file as UTF-8."
    if not isinstance(error, MarkedYAMLError):
        return 1, "is not valid YAML 1.2. Check any %YAML line, and backslashes in double quotes."
    line_number = error.problem_mark.line + 1
    problem = str(error.problem)
    if type(error) is MarkedYAMLError:  # Raised by _BoundedComposer; the library raises subclasses.
        return line_number, problem
    if "\t" in "".join(text.split("\n")[line_number - 1 : line_number]):
        return line_number, "YAML does not allow a tab here. Use spaces."
    if no_break_space := re.search(r"^[ -]*\xa0|:\xa0", text, re.MULTILINE):
        line_number = text.count("\n", 0, no_break_space.start()) + 1
        return (
            line_number,
            "contains a no-break space, which is common in text pasted from a web page. Use a regular space.",
        )
    if "another document" in problem:
        return line_number, "a second YAML document starts here. Use one document per file."
    if "escape" in problem:
        return (
            line_number,
            "a backslash in double quotes starts an escape sequence. Use single quotes or forward slashes.",
        )
    context_line_number = error.context_mark.line + 1 if error.context_mark else line_number
    context = (
        f" in the value that starts on line {context_line_number}"
        if context_line_number != line_number
        else ""
    )
    hint = "Check the indentation, that brackets and quotes are closed, and that a space follows each colon."
    return line_number, f"not valid YAML{context} ({problem}). {hint}"


class LocatedDocument:
    """A reader that builds new dicts, lists and scalars, and records source locations for error messages.

    `label` names the document in error messages. `is_verbatim` selects the key paths whose YAML scalars are read as
    strings, so that an id such as 007 does not become the integer 7.
    """

    def __init__(self, label: str, is_verbatim: Callable[[KeyPath], bool]) -> None:
        self.label = label
        self.locations: dict[KeyPath, SourceLocation] = {}
        self._is_verbatim = is_verbatim
        self._value_count = self._character_count = 0

    def get_location(self, path: KeyPath) -> SourceLocation:
        """Return the source location of the value at `path`, or else of its nearest ancestor that has a location."""
        while path and path not in self.locations:
            path = path[:-1]
        return self.locations.get(path)

    def make_error(self, path: KeyPath, message: str, location: SourceLocation = None) -> InputError:
        """Return an error of the form "location: key: message". `location` defaults to the location of `path`."""
        location = location or self.get_location(path)
        key = format_key_path(path)
        if isinstance(location, str):
            prefix = f"--set {location}"
            # Omit `key` from the message if it is a prefix of the override's key, which the message already contains.
            key = "" if f"{location}.".startswith(f"{key}.") else key
        else:
            prefix = f"{self.label}, line {location}" if location else self.label
        return InputError(": ".join(text for text in (prefix, key, message) if text))

    def validate[Model: BaseModel](self, model: type[Model], data: Any, examples: Mapping[str, str]) -> Model:
        """Validate `data` against `model`, and raise the first error with its source location.

        `examples` maps each required key to an example value, which is suggested when the key is missing.
        """
        try:
            return model.model_validate(data)
        except ValidationError as validation_error:
            error = validation_error.errors()[0]
        path = error["loc"]
        if error["type"] == "missing":
            raise self.make_error(path, f"is missing. Add it, like '{path[-1]}: {examples[str(path[-1])]}'.")
        cause = error.get("ctx", {}).get("error", error["msg"])
        raise self.make_error((*path, *getattr(cause, "path", ())), str(cause))

    def mark_overridden(self, path: KeyPath, location: SourceLocation) -> None:
        """Record `location`, which identifies an override, as the source of `path` and all its descendants."""
        self.locations = {
            other_path: other_location
            for other_path, other_location in self.locations.items()
            if other_path[: len(path)] != path
        }
        self.locations[path] = location

    def read_yaml(self, text: str, base_path: KeyPath = ()) -> Any:
        """Parse YAML 1.2 `text`, which is either a complete file or the value of an override at `base_path`."""
        yaml = YAML(typ="safe", pure=True)
        yaml.Composer = _BoundedComposer
        yaml.composer.warn_double_anchors = False
        try:
            root = yaml.compose(text)
        except (YAMLError, ValueError, OverflowError, AssertionError) as error:
            line_number, message = _describe_syntax_error(error, text)
            raise self.make_error(base_path, message, None if base_path else line_number) from None

        def record_location(path: KeyPath, node: Node) -> None:
            if not base_path:
                self.locations[path] = node.start_mark.line + 1

        def build_scalar(node: Node, path: KeyPath) -> Any:
            tag = str(node.tag).removeprefix(YAML_TAG_PREFIX)
            if tag in ("str", "value", "merge") or (tag != "null" and self._is_verbatim(path)):
                return node.value
            try:
                value = yaml.constructor.construct_object(node)
            except YAMLError, ValueError, LookupError, OverflowError:
                if tag == "timestamp":
                    message = f"{node.value} is not a valid date. Write the date as YYYY-MM-DD."
                else:
                    message = f"cannot be read as {tag}. If the value is a string, put it in quotes."
                raise self.make_error(path, message) from None
            return self._normalize_scalar(value, path)

        def build_mapping(node: Node, path: KeyPath, depth: int) -> dict[Any, Any]:
            merged_entries: dict[Any, Any] = {}
            explicit_entries: dict[Any, Any] = {}
            # Process merge keys (<<) first, so that explicit keys override the merged values and line numbers.
            for key_node, value_node in sorted(
                node.value, key=lambda pair: pair[0].tag != f"{YAML_TAG_PREFIX}merge"
            ):
                if not isinstance(key_node, ScalarNode):
                    raise self.make_error(path, "a key must be a name, not a list or a mapping.")
                self._enforce_limits(path, depth, key_node.value)
                if key_node.tag == f"{YAML_TAG_PREFIX}merge":
                    for source in reversed(value_node.value if value_node.id == "sequence" else [value_node]):
                        if not isinstance(source, MappingNode):
                            raise self.make_error(path, "<< merges mappings only, like <<: *name.")
                        merged_entries |= build_value(source, path, depth + 1)
                    continue
                key = build_scalar(key_node, path)
                previous_location = self.locations.get((*path, key))
                record_location((*path, key), key_node)
                if key in explicit_entries:
                    detail = (
                        f", also on line {previous_location}" if isinstance(previous_location, int) else ""
                    )
                    raise self.make_error((*path, key), f"duplicate key{detail}. Remove one occurrence.")
                explicit_entries[key] = build_value(value_node, (*path, key), depth + 1)
            return merged_entries | explicit_entries

        def build_value(node: Node, path: KeyPath, depth: int) -> Any:
            self._enforce_limits(path, depth, node.value)
            if isinstance(node, ScalarNode):
                return build_scalar(node, path)
            if node.tag not in (f"{YAML_TAG_PREFIX}map", f"{YAML_TAG_PREFIX}seq"):
                raise self.make_error(path, f"the tag {node.tag} is not supported. Remove it.")
            if isinstance(node, MappingNode):
                return build_mapping(node, path, depth)
            for i, child in enumerate(node.value):
                record_location((*path, i), child)
            return [build_value(child, (*path, i), depth + 1) for i, child in enumerate(node.value)]

        if root is None:
            return None
        record_location(base_path, root)
        return build_value(root, base_path, len(base_path))

    def read_python(
        self, value: Any, format_class: Callable[[type, KeyPath], str], path: KeyPath = ()
    ) -> Any:
        """Copy `value` into types that YAML can represent, so that the saved scenario reproduces the study.

        `format_class(cls, path)` returns the string that replaces a Python class at a key path.
        """

        def read_child(child: Any, *keys: Any) -> Any:
            return self.read_python(child, format_class, (*path, *keys))

        self._enforce_limits(path, len(path), value)
        if isinstance(value, type):
            try:
                return format_class(value, path)
            except InputError as error:
                raise self.make_error(path, str(error)) from None
        if hasattr(value, "tolist"):  # NumPy scalars and arrays
            value = value.tolist()
        if isinstance(value, Mapping):
            if not all(isinstance(key, str | int | float | date) for key in value):
                raise self.make_error(path, "a key must be a name or a number.")
            return {read_child(key): read_child(child, key) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [read_child(child, i) for i, child in enumerate(value)]
        return self._normalize_scalar(os.fspath(value) if isinstance(value, os.PathLike) else value, path)

    def _normalize_scalar(self, value: Any, path: KeyPath) -> Any:
        """Return `value` as a built-in scalar. Reject NaN, NaT, infinities and unsupported types."""
        if isinstance(value, float | datetime) and (value != value or value in (math.inf, -math.inf)):
            raise self.make_error(path, f"must be a finite value, got {value}.")
        if isinstance(value, datetime):  # This includes pandas.Timestamp.
            return datetime.combine(value.date(), value.timetz())
        if value is not None and type(value) not in (str, bool, int, float, date):
            hint = "Use strings, numbers, dates, lists and mappings, or give the path of a file."
            raise self.make_error(path, f"cannot be of type {type(value).__name__}. {hint}")
        return value

    def _enforce_limits(self, path: KeyPath, depth: int, value: Any) -> None:
        """Count `value` towards the document's size, and raise an error if the size or `depth` exceeds its limit.

        The error names only the first 4 keys of `path`, which keeps the message short for a deeply nested value.
        """
        self._value_count += 1
        self._character_count += len(value) if isinstance(value, str) else 0
        if depth > MAX_NESTING_DEPTH:
            raise self.make_error(path[:4], TOO_DEEP_MESSAGE)
        if self._value_count > MAX_DOCUMENT_VALUES or self._character_count > MAX_DOCUMENT_BYTES:
            raise self.make_error(path[:4], TOO_LARGE_MESSAGE)
