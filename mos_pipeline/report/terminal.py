"""A run as the terminal shows it: a line a step, progress on long work, and then the audit."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.parallel import Progress, log
from mos_pipeline.report.audit import audit_text
from mos_pipeline.store.build import Built

if TYPE_CHECKING:
    from mos_pipeline.report.bars import Bars


def step_line(name: str, built: Built) -> str:
    """Whether a step was built, and in how long, or reused."""
    return f"reused  {name}" if built.reused else f"built   {name} ({built.seconds:,.1f} s)"


@contextmanager
def listening(handler: logging.Handler) -> Iterator[None]:
    """Send the pipeline's log to a handler for the length of the block."""
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.flush()
        log.setLevel(level)


class Terminal(logging.Handler):
    """Prints steps as they finish. Progress is bars on a terminal, and plain lines elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self.built: dict[str, Built] = {}
        self.refused: dict[str, Refusal] = {}
        self._bars: Bars | None = None

    def emit(self, record: logging.LogRecord) -> None:
        """Show a record of the pipeline's log."""
        progress: Progress | None = getattr(record, "progress", None)
        if progress and sys.stdout.isatty():
            from mos_pipeline.report.bars import Bars

            self._bars = self._bars or Bars()
            self._bars.show(progress)
        elif record.levelno >= logging.INFO:
            self.say(f"        {record.getMessage()}")

    def finished(self, name: str, result: Built | Refusal) -> None:
        """Print a step's line."""
        if isinstance(result, Refusal):
            self.refused[name] = result
            self.say(f"refused {name}")
        else:
            self.built[name] = result
            self.say(step_line(name, result))

    def conclude(self, out: Path) -> None:
        """Print the audit, or else the refusals, which go to standard error."""
        if self.refused:
            print(f"\n{refusals_text(self.refused.items())}", file=sys.stderr)
        elif self.built:
            audit = audit_text({name: built.outcome for name, built in self.built.items()})
            reused = sum(built.reused for built in self.built.values())
            total = f"{len(self.built) - reused} built and {reused} reused, in {out}"
            self.say("\n" + f"{audit}\n{total}".lstrip())

    def say(self, text: str) -> None:
        """Print in place of the bars, which come back with the next progress."""
        self.acquire()
        try:
            self.flush()
            print(text, flush=True)
        finally:
            self.release()

    def flush(self) -> None:
        """Take the bars off the screen."""
        if self._bars:
            self._bars.stop()
        self._bars = None


def refusals_text(refusals: Iterable[tuple[str, Refusal]]) -> str:
    """Each refused step with its cause, and what that means for the outputs."""
    causes = (f"Refused {name}: {refusal}\n" for name, refusal in refusals)
    return "".join(causes) + "What was refused, and all that depends on it, is as it was."
