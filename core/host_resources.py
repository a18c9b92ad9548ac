"""The CPU count and memory available to this process, including the limits of a container or a batch scheduler."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import loky
import psutil

# One tuple for cgroup v2 and one for cgroup v1. Each contains the name of the limit file, the name of the usage file,
# and the key in memory.stat that reports the reclaimable page cache.
_CGROUP_MEMORY_KEYS = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def get_cpu_count(root: Path = Path("/")) -> int:
    """Return the number of usable CPUs. `root` is the directory that contains proc/ and sys/."""
    limits = [loky.cpu_count()]  # loky accounts for the CPU affinity and the root cgroup.
    for cgroup_directory in _iter_cgroup_directories(root, "cpu"):
        for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(
                    int, " ".join((cgroup_directory / name).read_text() for name in file_names).split()
                )
                limits += [math.ceil(quota / period)] if quota > 0 else []
    return min(limits)


def get_available_memory(root: Path = Path("/")) -> float:
    """Return the available memory in bytes. `root` is the directory that contains proc/ and sys/."""
    available_bytes = [psutil.virtual_memory().available]
    for cgroup_directory in _iter_cgroup_directories(root, "memory"):
        for limit_file, usage_file, reclaimable_key in _CGROUP_MEMORY_KEYS:
            with suppress(OSError, ValueError):
                available_bytes.append(int((cgroup_directory / limit_file).read_text()))
                memory_stats = dict(
                    line.split() for line in (cgroup_directory / "memory.stat").read_text().splitlines()
                )
                available_bytes[-1] -= int((cgroup_directory / usage_file).read_text()) - int(
                    memory_stats.get(reclaimable_key, 0)
                )
    return max(min(available_bytes), 0)


def trim_heap() -> None:
    """Release free heap memory to the operating system, if the C library is glibc.

    glibc retains the memory that NumPy frees. This memory is fragmented, so it cannot be reused for larger arrays or
    for Python objects.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _iter_cgroup_directories(root: Path, controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroups for `controller`, and of all their ancestors."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                cgroup_path = Path(path.lstrip("/"))
                yield from (
                    root / "sys/fs/cgroup" / controllers / ancestor
                    for ancestor in (cgroup_path, *cgroup_path.parents)
                )
