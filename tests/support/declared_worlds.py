"""Helpers for tests of worlds that are declared in YAML."""

from footfall.simulation.worlds.source import WorldSource

TWO_CATEGORY_YAML = "categories: {food: 4, toys: 1}\n"


def write_declared_world(directory, yaml_text):
    """Write `yaml_text` to `shop.yaml` in `directory` and return its `WorldSource`, which validates the file."""
    (directory / "shop.yaml").write_text(yaml_text)
    return WorldSource("shop.yaml", directory)
