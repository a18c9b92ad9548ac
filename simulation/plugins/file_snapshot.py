"""File snapshots, which detect that an input file changed while a study was running."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from footfall.core.errors import InputError


class FileSnapshot(NamedTuple):
    """The content hash and metadata of a file at the time when the study was planned."""

    digest: str  # SHA-256, in hexadecimal.
    size_and_mtime: tuple[int, int]  # The size in bytes and the modification time in nanoseconds.

    @classmethod
    def from_path(cls, path: Path) -> FileSnapshot:
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), _get_size_and_mtime(path))


def check_files_unchanged(snapshots: dict[str, FileSnapshot]) -> None:
    """Raise `InputError` if a file was deleted or its content differs from its snapshot.

    `snapshots` maps each file's path to its snapshot. A file is hashed again only if its size or modification time
    changed.
    """
    for file_name, snapshot in snapshots.items():
        path = Path(file_name)
        if not path.is_file() or (
            _get_size_and_mtime(path) != snapshot.size_and_mtime
            and FileSnapshot.from_path(path).digest != snapshot.digest
        ):
            raise make_file_changed_error(file_name)


def make_file_changed_error(file_name: str) -> InputError:
    return InputError(
        f"{file_name} changed while the study was running, and all runs must use the same version. Restore the file "
        "to resume, or set --out to a new directory. If your plug-in writes this file, delete it before you start."
    )


def _get_size_and_mtime(path: Path) -> tuple[int, int]:
    stat_result = path.stat()
    return stat_result.st_size, stat_result.st_mtime_ns
