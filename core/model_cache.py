"""Directories of the models that Footfall fits on first use: bundled worlds, declared worlds and item generators."""

import hashlib
import json
from pathlib import Path

from footfall.core.filesystem import get_cache_directory
from footfall.core.source_hash import hash_modules
from footfall.core.versions import get_release_versions


class ModelCacheEntry:
    """A model's location in the cache, keyed by its inputs, source code, library versions and device."""

    def __init__(self, label: str, inputs: bytes, module_names: tuple[str, ...]) -> None:
        """Derive the cache key from `inputs` and the source code of `module_names`, the modules that fit the model.

        The key also covers the Footfall modules that these modules import. `label` is the prefix of the directory
        name.
        """
        environment = json.dumps([hash_modules(*module_names), get_release_versions()])
        key = hashlib.sha256(environment.encode() + inputs).hexdigest()[:16]
        self._root = get_cache_directory() / "models" / f"{label}-{key}"

    def get_directory(self) -> Path:
        """Return the directory for this machine's default device. This imports torch."""
        return self._root / get_default_device_name()

    def find_on_any_device(self, file_name: str) -> Path | None:
        """Return a directory of this entry that contains `file_name`, or None if there is none.

        The directories of all devices are searched, so torch does not need to be imported.
        """
        return next((path.parent for path in self._root.glob(f"*/{file_name}")), None)


def get_default_device_name() -> str:
    from footfall.core.torch_runtime import select_device

    return select_device("auto").type
