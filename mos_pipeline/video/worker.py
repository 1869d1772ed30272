"""The processes that measure, so that a crash in a decoder or in libvmaf ends nothing else.

They are plain subprocesses, because `multiprocessing` is barred in daemonic processes such as
Celery's. Each reads ladders from its input, writes results to its output, and ends with its input.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory, mkdtemp
from threading import Lock, Thread

from mos_pipeline.video.ladder import Ladder, Logged, Unmeasured, measure_ladder

Answer = tuple[int, Logged | Unmeasured]


def measured_apart(ladders: list[Ladder], processes: int, scratch: Path | None) -> Iterator[Answer]:
    """Yield every encode's result as it comes. However the iteration ends, the processes end."""
    with TemporaryDirectory(dir=scratch) as folder, ThreadPoolExecutor(processes) as threads:
        crew = _Crew(ladders, Path(folder).absolute())
        try:
            for _ in ladders[:processes]:
                threads.submit(crew.work)
            for _ in range(sum(len(ladder.encodes) for ladder in ladders)):
                answer = crew.answers.get()
                if isinstance(answer, BaseException):
                    raise answer
                yield answer
        finally:
            crew.stop()


class _Crew:
    """The ladders still to do, and the processes at work on them, each fed by one thread."""

    def __init__(self, ladders: Iterable[Ladder], folder: Path) -> None:
        self.answers: SimpleQueue[Answer | BaseException] = SimpleQueue()
        self._waiting = deque(ladders)
        self._folder = folder
        self._processes: list[subprocess.Popen[bytes]] = []
        self._stopped = False
        self._lock = Lock()

    def work(self) -> None:
        """Keep one process busy until nothing waits, and replace it if it dies."""
        try:
            while self._waiting:
                folder = Path(mkdtemp(dir=self._folder))
                with self._lock:
                    if self._stopped:
                        return
                    self._processes.append(process := _start(folder))
                with suppress(BrokenPipeError), process:
                    self._feed(process, folder)
        except BaseException as error:  # noqa: BLE001 - raised again by the thread that waits.
            self.answers.put(error)

    def stop(self) -> None:
        """End every process, and start no more."""
        with self._lock:
            self._stopped = True
            for process in self._processes:
                process.kill()

    def _feed(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        assert process.stdin and process.stdout
        for earlier, ladder in enumerate(iter(self._next, None)):
            owed = dict(ladder.encodes)
            try:
                pickle.dump(ladder, process.stdin)
                process.stdin.flush()
                while owed:
                    index, result = pickle.load(process.stdout)
                    del owed[index]
                    self.answers.put((index, result))
            except (EOFError, OSError, pickle.UnpicklingError):
                if len(ladder.encodes) == 1 and not earlier:
                    self.answers.put((next(iter(owed)), _crashed(process.wait(), folder)))
                else:  # Alone in a new process, an encode shows whether it was the cause.
                    self._waiting.extendleft(replace(ladder, encodes={i: owed[i]}) for i in owed)
                return

    def _next(self) -> Ladder | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting else None


def _start(folder: Path) -> subprocess.Popen[bytes]:
    # The cores are already shared out, and the parent's import path is the one that works.
    settings = {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    with (folder / "messages").open("wb") as messages:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=messages,
            env=os.environ | settings,
        )


def _crashed(status: int, folder: Path) -> Unmeasured:
    said = (folder / "messages").read_text(errors="replace").splitlines()
    reason = signal.strsignal(-status) if status < 0 else "".join(said[-1:]) or status
    return Unmeasured(
        f"The measuring process ended on this clip ({reason}). Run again with more memory free; "
        "if it happens again, convert both files to y4m.",
        lasting=False,
    )


def _serve(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not land among the answers.
    ladders: SimpleQueue[Ladder] = SimpleQueue()
    Thread(target=_listen, args=[ladders], daemon=True).start()
    gc.freeze()  # Each log costs a collection, which need not visit the modules.
    while True:
        for answer in measure_ladder(ladders.get(), folder):
            pickle.dump(answer, answers)
            answers.flush()
        gc.collect()  # Only a collection frees filter graphs.


def _listen(ladders: SimpleQueue[Ladder]) -> None:
    """Pass requests on, and end the process, even in mid-clip, when the parent has gone."""
    try:
        with os.fdopen(os.dup(0), "rb") as requests:
            while True:
                ladders.put(pickle.load(requests))
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
