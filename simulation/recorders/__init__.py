"""Recorders, which observe a running market without modifying it and produce a study's tables and event files.

To add a recorder, create a module in this package with a class that implements the `Recorder` protocol of base.py,
and register the class in `RECORDERS`, which maps each name to "module:class". Recorders are called in the order
of that dictionary.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from footfall.simulation.recorders.base import Recorder

RECORDERS = {
    "metrics": "footfall.simulation.recorders.metrics:MetricRecorder",
    "ab-groups": "footfall.simulation.recorders.ab_groups:AbGroupRecorder",
    "excitation": "footfall.simulation.recorders.excitation:ExcitationRecorder",
    "hourly-counts": "footfall.simulation.recorders.hourly_counts:HourlyCountRecorder",
    "lorenz": "footfall.simulation.recorders.lorenz:LorenzRecorder",
    "word-of-mouth": "footfall.simulation.recorders.word_of_mouth:WordOfMouthRecorder",
    "replay": "footfall.simulation.recorders.replay:ReplayRecorder",
    "events": "footfall.simulation.recorders.events:EventRecorder",
}


def load_recorder_classes() -> list[type[Recorder]]:
    """Import and return the classes in `RECORDERS`."""
    return [resolve_name(class_path) for class_path in RECORDERS.values()]
