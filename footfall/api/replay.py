"""`replay_gif`, which renders the shopper activity that a study recorded as an animated GIF."""

from collections.abc import Sequence
from pathlib import Path

from footfall.core.errors import InputError, format_suggestion
from footfall.core.filesystem import atomic_directory_write
from footfall.simulation.results.file_names import REPLAY_GIF_FILE
from footfall.studies.study import Study


def replay_gif(folder: str | Path, arms: str | Sequence[str] = ()) -> Path:
    """Write `replay.gif` to the study directory `folder`, and return the file's path.

    `arms` names one or two arms to show. The default is the baseline and the last of the other arms.
    """
    from footfall.analysis.report.replay.gif import write_gif
    from footfall.analysis.report.replay.recording import ReplayRecording, select_default_arms

    study = Study(Path(folder).expanduser())
    study_arms = study.summary["recommenders"]
    selected_arms = (
        [arms]
        if isinstance(arms, str)
        else list(arms) or select_default_arms(study_arms, study.summary["baseline"])
    )
    if len(selected_arms) > 2:
        raise InputError(f"arms must name one or two arms, got {len(selected_arms)}.")
    for arm in selected_arms:
        if arm not in study_arms:
            raise InputError(f"This study has no arm '{arm}'. {format_suggestion(arm, study_arms)}")
    if (recording := ReplayRecording.load(study.folder)) is None:
        raise InputError(
            f"{folder} contains no replay. Replays are not recorded for real customers. "
            "Run the study again, without population.source: observed."
        )
    with atomic_directory_write(study.folder, marker_name=REPLAY_GIF_FILE) as staging_directory:
        write_gif(recording, study.summary, selected_arms, staging_directory / REPLAY_GIF_FILE)
    return study.folder / REPLAY_GIF_FILE
