"""The names of the scenarios that are bundled with the package."""

from importlib.resources import files

SHIPPED_SCENARIO_NAMES = sorted(
    resource.name.removesuffix(".yaml")
    for resource in files("footfall.scenarios").iterdir()
    if resource.name.endswith(".yaml")
)
