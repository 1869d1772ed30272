"""Threads for kernels that release the GIL, and progress messages for long loops."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

log = logging.getLogger("mos_pipeline")

# Each worker holds a block of rows, so more of them would cost memory for little gain.
WORKERS = min(os.cpu_count() or 1, 8)
PROGRESS_SECONDS = 5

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


def with_progress(
    items: Iterable[Item], what: str, size: Callable[[Item], int] = lambda _: 1
) -> Iterator[Item]:
    """Pass items through, and log how far they have come every few seconds."""
    done, logged = 0, time.monotonic()
    for item in items:
        yield item
        done += size(item)
        if time.monotonic() - logged > PROGRESS_SECONDS:
            log.info("%s: %s so far", what, f"{done:,}")
            logged = time.monotonic()
