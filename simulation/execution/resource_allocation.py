"""Selection of a study's process and thread counts, with a check that the study fits in the available memory."""

from typing import NamedTuple

from footfall.core.arguments import check_scalar
from footfall.core.errors import InputError
from footfall.core.host_resources import get_available_memory, get_cpu_count
from footfall.datasets.logs.summary import LogSummary
from footfall.simulation.config.loader import ScenarioFile
from footfall.simulation.execution.memory_estimate import (
    BYTES_PER_GIB,
    estimate_daily_counts,
    estimate_memory_bytes,
)
from footfall.simulation.planning.plan import Plan

# A study with fewer visits runs in the main process by default, because starting workers would take longer.
_MIN_VISITS_FOR_WORKERS = 1_000_000


class ResourceAllocation(NamedTuple):
    """The local processes and threads, or the Dask cluster, on which a study runs."""

    job_count: int  # number of processes
    thread_count: int  # per process
    scheduler_address: str | None = None  # If set, the Dask cluster is used and the two counts are ignored.


def allocate_resources(
    scenario_file: ScenarioFile,
    plan: Plan,
    log_summary: LogSummary,
    job_count: int | None,
    thread_count: int | None,
    scheduler_address: str | None = None,
    run_count: int | None = None,
) -> ResourceAllocation:
    """Validate the requested resources, and return the allocation for `run_count` runs (default: all runs).

    A `job_count` or `thread_count` of None selects the maximum that the CPU count and the memory allow, except that a
    small study gets one job. Raise `InputError` if the study does not fit in the available memory.
    """
    for flag, value in (("--jobs", job_count), ("--threads", thread_count)):
        if value is not None:
            check_scalar(flag, value, 1, 1024, integer=True)
    if scheduler_address is not None and (job_count or thread_count or not scheduler_address):
        raise InputError(
            "--scheduler requires an address and cannot be combined with --jobs or --threads, "
            "because the cluster's workers determine both."
        )
    scenario = plan.scenario
    available_bytes = get_available_memory()
    run_count = max(scenario.replicates * len(scenario.recommenders) if run_count is None else run_count, 1)
    shared_bytes, bytes_per_job = estimate_memory_bytes(plan, log_summary)
    bytes_per_job *= not scheduler_address  # Jobs on a cluster use no local memory.
    if shared_bytes + bytes_per_job > available_bytes:
        raise scenario_file.make_error(
            ("population", "size"),
            f"this study needs about {_format_gigabytes(shared_bytes + bytes_per_job)} of memory, but only "
            f"{_format_gigabytes(available_bytes)} is available. "
            "Lower population.size, or reduce the recommenders' windows, the shocks, days or replicates.",
        )
    if scheduler_address:
        return ResourceAllocation(1, 1, scheduler_address)
    max_job_count = int((available_bytes - shared_bytes) // bytes_per_job)
    if job_count is None:
        visit_count = (
            run_count
            * (1 + len(plan.counterfactuals))
            * estimate_daily_counts(plan, log_summary)[0]
            * scenario.days
        )
        is_batch_stepping = scenario.stepping == "batch" and not scenario.population.shopper
        # A visit is assumed to take 30 times as long with process stepping as with batch stepping.
        job_count = (
            min(get_cpu_count(), max_job_count)
            if visit_count * (1 if is_batch_stepping else 30) > _MIN_VISITS_FOR_WORKERS
            else 1
        )
    job_count = min(job_count, run_count)
    if job_count > max_job_count:
        raise InputError(
            f"{job_count} jobs need about {_format_gigabytes(shared_bytes + job_count * bytes_per_job)} of memory, "
            f"but only {_format_gigabytes(available_bytes)} is available. Use --jobs {max_job_count}."
        )
    return ResourceAllocation(job_count, thread_count or max(1, get_cpu_count() // job_count))


def _format_gigabytes(byte_count: float) -> str:
    return f"{byte_count / BYTES_PER_GIB:,.1f} GB"
