"""`run_study`, which plans a study, executes it and writes its directory and report."""

from collections.abc import Callable
from pathlib import Path

from footfall.simulation.config.loader import ScenarioFile, dump_scenario
from footfall.simulation.execution.output_directory import resolve_output_directory
from footfall.simulation.planning.planner import make_plan
from footfall.studies.design_planning import plan_designs
from footfall.studies.study import ArmsFailed, Study
from footfall.studies.substudy import Substudy, build_saved_scenario


def run_study(
    scenario_file: ScenarioFile,
    requested_directory: Path | None,
    *,
    jobs: int | None,
    threads: int | None,
    scheduler: str | None,
    progress: Callable[[str, float | None], None],
) -> Study:
    """Run the study of `scenario_file` with any sweep, search or sensitivity analysis, and write the results.

    The output directory is `requested_directory`, or a directory under `results` if that is None. The other parameters
    are those of `footfall.run`. If only some arms fail, the results of the other arms are written and `ArmsFailed` is
    raised.
    """
    main_study = Substudy(scenario_file, *make_plan(scenario_file))
    design_plan = plan_designs(main_study)
    output_directory = resolve_output_directory(requested_directory, scenario_file.name, main_study.plan)

    # These imports are slow, so they follow the validation of the scenario.
    from footfall.studies.design_execution import run_designs
    from footfall.studies.runner import StudyRunner, write_study

    runner = StudyRunner(output_directory, jobs, threads, scheduler, progress)
    runner.allocate_resources([main_study, *design_plan.substudies])
    with runner.open_main_store(main_study):
        result = run_designs(runner, main_study, design_plan)
        progress("Drawing the report", None)
        scenario_yaml = dump_scenario(build_saved_scenario(main_study, design_plan.sweep))
        write_study(output_directory, result, scenario_yaml, draw_report)
        study = Study(output_directory)
    if study.failures:
        raise ArmsFailed(study)
    return study


def draw_report(study_directory: Path) -> None:
    """Write the report of a study that has just run. Tests patch this function to skip the slow rendering."""
    from footfall.analysis.report.writer import write_report

    write_report(study_directory)
