"""Settings for a process that does nothing but one run. Only the command line may use them."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def tuned_memory() -> Iterator[None]:
    """Keep the garbage collector from scanning the libraries' objects often, or at exit."""
    if sys.platform == "linux":  # Arrow's usual allocator takes huge pages, which are slow to clear
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # or its idle threads spin for 0.1 s
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.freeze()


def go_without_pandas() -> None:
    """Make pandas look absent, which saves a third of a second.

    Where it is installed, Arrow loads it merely to ask whether a value is one of its types.
    """

    class Absent:
        def find_spec(self, name: str, *_: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError("This run was planned without pandas.", name=name)

    sys.meta_path.insert(0, Absent())
