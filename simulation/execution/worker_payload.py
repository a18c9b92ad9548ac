"""`WorkerPayload`, which transfers a study to a worker that has no access to the client's file system."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from footfall.core.errors import InputError
from footfall.models.world.world import World
from footfall.simulation.planning.fingerprint import get_code_versions
from footfall.simulation.planning.plan import Plan
from footfall.simulation.plugins.dependency_scan import map_strings
from footfall.simulation.plugins.file_snapshot import check_files_unchanged

MAX_PAYLOAD_BYTES = 2 * 2**30  # limit on the total size of the files that plug-ins depend on


@dataclass(frozen=True, eq=False)
class WorkerPayload:
    """The world, the plan and the plug-in files of a study, with the client's code versions."""

    world: World
    plan: Plan
    file_contents: dict[str, bytes]  # The keys are absolute paths on the client.
    working_directory: str  # on the client
    versions: dict[str, str]

    @classmethod
    def pack(cls, world: World, plan: Plan) -> WorkerPayload:
        """Read the files that `plan` references, and return the payload. This method runs on the client."""
        if sum(snapshot.size_and_mtime[0] for snapshot in plan.file_snapshots.values()) > MAX_PAYLOAD_BYTES:
            raise InputError(
                f"The plug-in files exceed the limit of {MAX_PAYLOAD_BYTES >> 30} GB for transfer to a cluster."
            )
        file_contents = {path: Path(path).read_bytes() for path in plan.file_snapshots} | plan.plugin_sources
        check_files_unchanged(plan.file_snapshots)
        return cls(
            world, plan, file_contents, str(Path.cwd()), get_code_versions(plan.scenario, plan.plugin_sources)
        )

    def unpack(self, root: Path) -> tuple[Plan, Path]:
        """Write the files under `root`, preserving the client's directory structure. This method runs on a worker.

        Return the plan with its paths rebased to `root`, and the rebased working directory. Raise `InputError` if the
        worker's code versions differ from the client's.
        """
        worker_versions = get_code_versions(self.plan.scenario, self.plan.plugin_sources)
        if mismatched_names := [
            name
            for name in self.versions | worker_versions
            if self.versions.get(name) != worker_versions.get(name)
        ]:
            raise InputError(
                f"A worker has a different version of {', '.join(mismatched_names)}, which would change the results. "
                "Install the same versions on all workers."
            )
        rebased_paths = {path: str(_rebase_path(root, path)) for path in self.file_contents}
        for path, content in self.file_contents.items():
            Path(rebased_paths[path]).parent.mkdir(parents=True, exist_ok=True)
            Path(rebased_paths[path]).write_bytes(content)
        working_directory = _rebase_path(root, self.working_directory)
        working_directory.mkdir(parents=True, exist_ok=True)

        def rebase_reference(text: str) -> str:
            """If `text` is "path" or "path:Class" for a transferred file, replace the path with the worker's path."""
            file_path, _, class_name = text.rpartition(":")
            if file_path in rebased_paths:
                return f"{rebased_paths[file_path]}:{class_name}"
            return rebased_paths.get(text, text)

        plugin_sources = {rebased_paths[path]: source for path, source in self.plan.plugin_sources.items()}
        plan = replace(self.plan, file_snapshots={}, plugin_sources=plugin_sources)
        return map_strings(plan, rebase_reference), working_directory


def _rebase_path(root: Path, path: str) -> Path:
    """Return the absolute `path`, without its drive letter, as a path under `root`."""
    return root / os.path.splitdrive(path)[1].lstrip("/\\")
