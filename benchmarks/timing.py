"""Running a command for its wall time and peak memory."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

DAGSTER = [Path(sys.executable).with_name("dagster"), "asset", "materialize", "--select", "*", "-m"]
RUN = [Path(sys.executable).with_name("mos-pipeline"), "run"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: list, cwd: Path, **environment: object) -> Cost:
    ignored = ("DAGSTER_HOME", "PYTHONDONTWRITEBYTECODE")
    settings = {key: value for key, value in os.environ.items() if key not in ignored}
    settings |= {key: str(value) for key, value in environment.items()}
    with (cwd / "log").open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=settings, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit((cwd / "log").read_text())
    return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def pipeline(data: Path, out: Path, through_dagster: bool = False) -> Cost:
    command = [*DAGSTER, "mos_pipeline.definitions"] if through_dagster else RUN
    return measure(command, out.parent, MOS_PIPELINE_DATA=data, MOS_PIPELINE_OUT=out)
