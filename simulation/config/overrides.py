"""Resolution of dotted override keys, as in `--set population.size=1000`, within unvalidated scenario data."""

from typing import Any

from footfall.simulation.config.scenario import DEFAULT_RECOMMENDERS
from footfall.simulation.config.yaml_document import (
    KeyPath,
    LocatedDocument,
    SourceLocation,
    format_key_path,
)


def resolve_override_path(
    data: dict[str, Any], key: str, document: LocatedDocument, location: SourceLocation
) -> tuple[Any, KeyPath]:
    """Return `(container, path)` for the dotted `key`, so that `container[path[-1]]` is the entry to override.

    Missing containers are created in `data`, and shorthands along the path are expanded. `location` is recorded in
    `document` as the source of the overridden entry and of each created entry.
    """
    tokens = key.split(".")
    if not all(tokens):
        raise document.make_error(
            (), "write the key as names joined by dots, like population.size.", location
        )
    container: Any = data
    path: KeyPath = ()
    for token, next_token in zip(tokens, [*tokens[1:], None], strict=True):
        subscript: str | int = token
        if isinstance(container, list):
            if token not in map(str, range(len(container) + 1)):
                hint = f"Indices start at 0, and index {len(container)} appends an entry."
                raise document.make_error(
                    (), f"{format_key_path(path)} is a list that has no index {token}. {hint}", location
                )
            subscript = int(token)
            is_new = subscript == len(container)
            container.extend([None] * is_new)
        elif isinstance(container, dict):
            subscript = next(
                (existing_key for existing_key in container if str(existing_key) == token), token
            )
            is_new = subscript not in container
            container.setdefault(subscript, None)
        else:
            raise document.make_error(
                (), f"{format_key_path(path)} is a scalar and has no keys. Set the whole value.", location
            )
        path = (*path, subscript)
        if is_new or next_token is None:
            document.mark_overridden(path, location)
        if next_token is not None:
            container[subscript] = expand_shorthand(container[subscript], path)
            container = container[subscript]
    return container, path


def expand_shorthand(value: Any, path: KeyPath) -> Any:
    """Expand an omitted or shorthand `value` at `path` to a list or dict, so that an override can set an entry."""
    if path == ("recommenders",) and value is None:
        return list(DEFAULT_RECOMMENDERS)
    if path == ("sensitivity",) and value is True:
        return {}
    if path in (("shocks",), ("measures",), ("weights",), ("population", "segments")) and value is None:
        return []
    is_name_list = (path[0], *path[2:]) in (("shocks", "categories"), ("weights", "segments"))
    if is_name_list and not isinstance(value, list):
        return [] if value is None else [value]
    is_arm_or_measure = path[0] in ("recommenders", "measures") and len(path) == 2
    if (is_arm_or_measure or path in (("response_part",), ("network",))) and isinstance(value, str):
        return {"kind": value}
    return {} if value is None else value
