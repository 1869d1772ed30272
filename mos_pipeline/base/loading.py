"""Starting up quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def permanent_objects() -> Iterator[None]:
    """Keep the garbage collector away from all that exists by the end of the block.

    Dagster and the data libraries load half a million objects that live until exit. Scanning them
    again and again would take a fifth of a small run.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
