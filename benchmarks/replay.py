"""CPU time for recording and rendering the replay, and the size of its HTML.

python benchmarks/replay.py SCENARIO [KEY=VALUE ...]
"""

import sys
import tempfile
from time import process_time
from unittest.mock import patch

import footfall
from footfall.analysis.report.replay.html import render_replay_section
from footfall.simulation.recorders.replay import ReplayRecorder


def measure_replay(scenario, overrides):
    """Run one replicate of `scenario` with `overrides`, and print the costs of its replay."""
    recorder_call_seconds = []

    def add_timer(method):
        def call_with_timer(*arguments):
            start_time = process_time()
            result = method(*arguments)
            recorder_call_seconds.append(process_time() - start_time)
            return result

        return call_with_timer

    timed_methods = {
        name: add_timer(getattr(ReplayRecorder, name)) for name in ("__init__", "on_day_end", "get_tables")
    }
    with tempfile.TemporaryDirectory() as directory, patch.multiple(ReplayRecorder, **timed_methods):
        # Skip the full report, because only its replay section is measured.
        with patch("footfall.studies.pipeline.draw_report"):
            study = footfall.run(scenario, directory, set=[*overrides, "replicates=1"], jobs=1, threads=1)
        start_time = process_time()
        html_byte_count = len(render_replay_section(study.folder, study.summary).encode())
        render_seconds = process_time() - start_time
        arm_count = len(study.summary["recommenders"])
    print(
        f"recording {sum(recorder_call_seconds) / arm_count:.2f} s per arm, rendering {render_seconds:.2f} s, "
        f"{html_byte_count / 1e6:.2f} MB"
    )


if __name__ == "__main__":
    measure_replay(sys.argv[1], sys.argv[2:])
