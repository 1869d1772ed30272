"""Progress bars, apart from `terminal` so that a run with no long work does not load rich."""

from typing import TextIO

from rich import progress as rich
from rich.console import Console
from rich.table import Column

from mos_pipeline.base.parallel import Progress


class Bars:
    """A bar for each loop that is under way."""

    def __init__(self, screen: TextIO) -> None:
        words = rich.TextColumn("{task.description}", markup=False, table_column=Column())
        self._display = rich.Progress(
            rich.BarColumn(24),
            words,
            console=Console(file=screen),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._tasks: dict[str, rich.TaskID] = {}
        self._display.start()
        self._display.console.show_cursor()  # or a killed run would leave the shell without one

    def show(self, progress: Progress) -> None:
        """Move a loop's bar, which pulses if the loop's length is not known."""
        if progress.what not in self._tasks:
            self._tasks[progress.what] = self._display.add_task(str(progress), total=progress.total)
        self._display.update(
            self._tasks[progress.what],
            description=str(progress),
            completed=progress.done,
            total=progress.total,
        )

    def stop(self) -> None:
        """Erase the bars."""
        self._display.stop()
