"""Parsing and validation of a declared world's YAML file. `builder.py` builds the world itself."""

from pathlib import Path

from footfall.simulation.config.validators import FieldError
from footfall.simulation.config.yaml_document import KeyPath, LocatedDocument, read_document_text
from footfall.simulation.worlds.declared.rate_solver import build_log_summary, solve_rates
from footfall.simulation.worlds.declared.schema import WorldSpec

REQUIRED_KEY_EXAMPLES = {
    "categories": "{food: 4, toys: 0.5}",
    "visits": "0.5",
    "id": "milk",
    "after": "food",
    "then": "toys",
}


class DeclaredWorldFile:
    """A validated world file with its `text`, parsed `spec`, solved `rates` and expected `log_summary`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_document_text(path, str(path))
        document = LocatedDocument(str(path), _is_verbatim_path)
        data = document.read_yaml(self.text)
        if not isinstance(data, dict) or "world" in data:
            problem = "the file is empty" if data is None else "the file does not declare a world"
            raise document.make_error((), f"{problem}. The shortest world is 'categories: {{food: 4}}'.")
        self.spec = document.validate(WorldSpec, data, REQUIRED_KEY_EXAMPLES)
        try:
            self.rates = solve_rates(self.spec)
        except FieldError as error:
            raise document.make_error(error.path, str(error)) from None
        self.log_summary = build_log_summary(self.spec, self.rates)


def _is_verbatim_path(path: KeyPath) -> bool:
    """Return whether the value or keys at `path` are read as strings, so that the id 007 does not become 7."""
    match path:
        case ("categories" | "segments",) | ("excitation", _, "after" | "then"):
            return True
        case ("segments", _, "leanings" | "attributes") | ("segments", _, "attributes", _):
            return True
        case ("categories", _, "items", _, "id") | ("categories", _, "items", _, "tags", _):
            return True
    return False
