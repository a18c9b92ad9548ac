"""Terminal output that the commands share: the progress bar and borderless tables."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text


@contextmanager
def show_progress(initial_stage: str) -> Iterator[Callable[[str, float | None], None]]:
    """Show a progress bar on stderr, and yield a callback that updates the bar.

    The callback takes the name of a stage and the completed fraction of that stage, or None if the fraction is unknown.
    If stderr is not a terminal, no bar is shown, and the name of each stage except `initial_stage` is printed instead.
    """
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress_bar:
        task_by_stage = {initial_stage: progress_bar.add_task(initial_stage, total=None)}

        def report_progress(stage: str, fraction: float | None) -> None:
            if stage not in task_by_stage:
                progress_bar.update(list(task_by_stage.values())[-1], visible=False)
                task_by_stage[stage] = progress_bar.add_task(stage, total=None)
                if not console.is_terminal:
                    console.print(stage)
            if fraction is not None:
                progress_bar.update(task_by_stage[stage], total=1, completed=fraction)

        yield report_progress


def print_rows(rows: Iterable[Iterable[str]], *headers: str) -> None:
    """Print `rows` as a table, without interpreting Rich markup in the cells.

    With `headers`, all columns except the first are treated as numeric and are right-aligned.
    """
    table = Table(
        *(Column(Text(header)) for header in headers), box=None, show_header=bool(headers), pad_edge=False
    )
    for row in rows:
        table.add_row(*map(Text, row))
    for index, column in enumerate(table.columns):
        column.justify = "right" if headers and index else "left"
        column.overflow = "fold"
    Console().print(table, "")
