"""Telling a run whose process is gone from one that is merely long.

Dagster's default launcher cannot, and a dead run would hold its place in the queue. So a run holds
a lock in the Dagster home, which the system frees however the process ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

_UNDER_WAY = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


@contextmanager
def alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Show that the run's process lives, for the length of the block."""
    mark = _mark(instance, run_id)
    with FileLock(mark.with_suffix(".lock")):
        mark.touch()
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)


@dg.sensor(
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Fails a run whose process was killed, so that the queue moves on.",
)
def fail_dead_runs(context: dg.SensorEvaluationContext) -> None:
    """Runs that keep their mark elsewhere, as another machine's do, are left alone."""
    for run in context.instance.get_runs(dg.RunsFilter(statuses=_UNDER_WAY)):
        mark = _mark(context.instance, run.run_id)
        if mark.exists():
            with suppress(Timeout), FileLock(mark.with_suffix(".lock"), blocking=False):
                if mark.exists():  # or it has ended in good order just now
                    context.instance.report_run_failed(
                        run, "The run's process was killed. A new run reuses what it finished."
                    )
                    mark.unlink()


def _mark(instance: dg.DagsterInstance, run_id: str) -> Path:
    return Path(instance.storage_directory(), run_id, "alive")
