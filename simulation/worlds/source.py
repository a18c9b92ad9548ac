"""Lookup of a world by a bundled world's name, by the path of a directory, or by the path of a YAML file.

A *fitted* world is estimated from a purchase log. A *declared* world is built from the rates in a YAML file. A world
that this module fits or builds is saved to the model cache.
"""

from functools import cached_property
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from footfall.core.errors import InputError, format_suggestion
from footfall.core.filesystem import list_entries
from footfall.core.model_cache import ModelCacheEntry
from footfall.datasets.logs.summary import LogSummary
from footfall.models.timing.options import TIMING_PRESETS
from footfall.models.world.manifest import MANIFEST_FILE, read_log_summary

if TYPE_CHECKING:
    from footfall.datasets.logs.log import PurchaseLog
    from footfall.models.world.world import World
    from footfall.simulation.worlds.declared.loader import DeclaredWorldFile

# Maps the name of each bundled fitted world to the function that reads its purchase log.
FITTED_WORLDS = {"grocery": "footfall.datasets.grocery:read_grocery"}
# Maps the name of each bundled declared world to its YAML file.
DECLARED_WORLDS = {
    path.stem: path for path in sorted(Path(str(files("footfall.scenarios") / "worlds")).glob("*.yaml"))
}


class WorldSource:
    """A lazy reference to a world. `log_summary` is available without fitting, building or loading the world."""

    def __init__(self, name: str, base_directory: Path = Path(), timing_preset: str = "default") -> None:
        """Resolve `name`, which is a bundled world's name or a path relative to `base_directory`.

        `timing_preset` selects the timing model with which a world in `FITTED_WORLDS` is fitted.
        """
        self._timing_preset = timing_preset
        self._declared_file: DeclaredWorldFile | None = None
        self._cache_entry: ModelCacheEntry | None = None
        if name in FITTED_WORLDS:
            self.name = name
            module_names = (FITTED_WORLDS[name].partition(":")[0], "footfall.models.world.world")
            self._cache_entry = ModelCacheEntry(name, timing_preset.encode(), module_names)
            return
        path = DECLARED_WORLDS.get(name) or (base_directory / Path(name).expanduser()).resolve()
        self.name = name if name in DECLARED_WORLDS else str(path)
        if path.is_dir():
            return
        if path.suffix.lower() in (".yaml", ".yml") and path.exists():
            from footfall.simulation.worlds.declared import loader

            self._declared_file = loader.DeclaredWorldFile(path)
            module_names = (loader.__name__, "footfall.simulation.worlds.declared.builder")
            self._cache_entry = ModelCacheEntry("declared", self._declared_file.text.encode(), module_names)
        else:
            sibling_files = [
                str(Path(name).with_name(file.name)) for file in sorted(path.parent.glob("*.y*ml"))
            ]
            raise InputError(
                f"'{name}' is not a bundled world, a world directory or a declared world's .yaml file. "
                + format_suggestion(
                    name, [*FITTED_WORLDS, *DECLARED_WORLDS, *(sibling_files if path.suffix else [])]
                )
            )

    @cached_property
    def directory(self) -> Path:
        """The directory of the saved world. For a bundled or declared world, this directory is in the cache."""
        return self._cache_entry.get_directory() if self._cache_entry else Path(self.name)

    @property
    def needs_fit(self) -> bool:
        """Whether `load` must first fit or build the world, because the cache does not contain it."""
        return self._cache_entry is not None and not (self.directory / MANIFEST_FILE).exists()

    @property
    def files(self) -> list[Path]:
        """The files whose content identifies the world; empty for `FITTED_WORLDS`, which depend only on the code."""
        if self._declared_file:
            return [self._declared_file.path]
        return (
            []
            if self.name in FITTED_WORLDS
            else [path for path in list_entries(self.directory) if path.is_file()]
        )

    @cached_property
    def log_summary(self) -> LogSummary:
        if self._declared_file:
            return self._declared_file.log_summary
        directory = (
            self._cache_entry.find_on_any_device(MANIFEST_FILE) if self._cache_entry else self.directory
        )
        return read_log_summary(directory) if directory else self._log.log_summary

    def load(self) -> World:
        """Load the world. If `needs_fit` is true, first fit or build the world and save it to the cache."""
        from footfall.models.world.world import World

        if self.needs_fit and self._declared_file:
            from footfall.simulation.worlds.declared.builder import build_world

            build_world(self._declared_file.spec, self._declared_file.rates).save(self.directory)
        elif self.needs_fit:
            World.fit(self._log, TIMING_PRESETS[self._timing_preset]).save(self.directory)
            del self._log
        return World.load(self.directory)

    @cached_property
    def _log(self) -> PurchaseLog:
        return resolve_name(FITTED_WORLDS[self.name])()
