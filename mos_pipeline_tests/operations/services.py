"""Starting real programs on loopback for the length of a test."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest


def lacking(reason):
    """Skip on a bare machine. In CI, everything must be there."""
    (pytest.fail if os.environ.get("MOS_PIPELINE_TEST_ALL") else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not on PATH; .ci/run installs it")


def module(name):
    if not importlib.util.find_spec(name.partition(".")[0]):
        lacking(f"{name} is not installed; .ci/run installs it")
    return importlib.import_module(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.25)
    return result


@contextmanager
def running(command, log, port=None, **options):
    """Run a program, and kill it and its children on leaving. Its log is shown on failure."""
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        if port:
            wait_for(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None
        yield process
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)
            process.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.name, log.read_text()[-3000:], sep="\n")
