"""File system utilities: the cache directory's location, output directory checks and atomic directory writes."""

import json
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from platformdirs import user_cache_path

from footfall.core.errors import InputError

_STAGING_PREFIX = ".footfall-partial-"
_IGNORED_PREFIXES = (_STAGING_PREFIX, ".DS_Store", "Thumbs.db")


def get_cache_directory() -> Path:
    """Return the cache directory, which contains only reproducible files such as fitted worlds and compiled kernels."""
    return Path(os.environ.get("FOOTFALL_CACHE") or user_cache_path("footfall")).absolute()


def list_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without staging directories and file manager metadata.

    A directory that does not exist has no entries.
    """
    if not directory.exists():
        return []
    return sorted(path for path in directory.iterdir() if not path.name.startswith(_IGNORED_PREFIXES))


def check_output_directory(
    directory: Path, manifest_name: str, format_id: str, replaceable_patterns: Sequence[str]
) -> None:
    """Raise `InputError` unless `directory` is absent, is empty or contains only a replaceable earlier result.

    An earlier result is recognised by the JSON file `manifest_name`, whose "format" value must equal `format_id`.
    Only entries that match one of the glob patterns in `replaceable_patterns` count as files of that result.
    """
    try:
        entries = list_entries(directory)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        ) from error
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((directory / manifest_name).read_text("utf-8"))["format"] == format_id:
            entries = [entry for entry in entries if not any(map(entry.match, replaceable_patterns))]
    if entries:
        raise InputError(
            f"{directory} already contains {entries[0].name}. Set --out to a new or empty directory."
        )


@contextmanager
def atomic_directory_write(directory: Path, marker_name: str) -> Iterator[Path]:
    """Yield a staging directory whose entries are moved into `directory` if the `with` block succeeds.

    The entry named `marker_name` is moved last, so its presence marks a complete result. Staging inside `directory`
    keeps the moves on one file system, even if `directory` is a mount point or the working directory.
    """
    is_new_directory = not directory.exists()
    host_prefix = f"{_STAGING_PREFIX}{socket.gethostname()}-"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # Remove the staging directories that were left by terminated processes on this host.
        for existing_staging_directory in directory.glob(f"{host_prefix}*"):
            owner_pid = existing_staging_directory.name.removeprefix(host_prefix).partition("-")[0]
            if owner_pid.isdigit() and not psutil.pid_exists(int(owner_pid)):
                shutil.rmtree(existing_staging_directory, ignore_errors=True)
        staging_directory = Path(tempfile.mkdtemp(prefix=f"{host_prefix}{os.getpid()}-", dir=directory))
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        ) from error
    try:
        yield staging_directory
        # A result with several entries is incomplete while it is being replaced, so remove its marker first.
        if len(list(staging_directory.iterdir())) > 1:
            (directory / marker_name).unlink(missing_ok=True)
        for entry in sorted(staging_directory.iterdir(), key=lambda path: path.name == marker_name):
            target = directory / entry.name
            if target.is_dir():
                target.rename(staging_directory / f"{entry.name}.replaced")
            entry.replace(target)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        if is_new_directory:
            with suppress(OSError):  # rmdir fails unless the directory is empty.
                directory.rmdir()
