"""Threads for kernels that release the GIL, and progress messages for long loops."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

log = logging.getLogger("mos_pipeline")


def _usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such file, or "max"
            words = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names).split()
            quota, period = map(int, words)
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


CORES = _usable_cores()
# Each worker holds a block of rows, so more of them would cost memory for little gain.
WORKERS = min(CORES, 8)
_LINE_SECONDS, _BAR_SECONDS = 5, 0.25

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int = WORKERS
) -> Iterator[Result]:
    """Like `Executor.map`, but never more than `workers` items ahead of its consumer."""
    if isinstance(items, Sized) and len(items) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@dataclass(frozen=True)
class Progress:
    """How far a loop has come. Log records about progress carry one as `progress`."""

    what: str
    done: int
    total: int | None
    seconds: float

    def __str__(self) -> str:
        if not (self.total and self.done):
            return f"{self.what}: {self.done:,} so far"
        left = timedelta(seconds=round(self.seconds * max(self.total / self.done - 1, 0)))
        return f"{self.what}: {self.done:,} of {self.total:,}, about {left} left"


def with_progress(
    items: Iterable[Item],
    what: str,
    size: Callable[[Item], int] = lambda _: 1,
    total: int | None = None,
) -> Iterator[Item]:
    """Pass items through, and log how far they have come: with a `total`, the time left too.

    A line for logs comes every few seconds, and one at debug level, for bars, much more often.
    """
    done = 0
    start = drawn = logged = time.monotonic()
    for item in items:
        yield item
        done, now = done + size(item), time.monotonic()
        if now - drawn > _BAR_SECONDS:
            progress, level = Progress(what, done, total, now - start), logging.DEBUG
            if now - logged > _LINE_SECONDS:
                level, logged = logging.INFO, now
            log.log(level, "%s", progress, extra={"progress": progress})
            drawn = now
