"""A clean environment outside the checkout, as a user would have."""

import os
import subprocess
import sys

import pytest

from mos_pipeline_tests.operations.services import module, program
from mos_pipeline_tests.project import MATERIALIZE, ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_runs_on_a_starter_folder(tmp_path, origin):
    module("build")
    tools, folder = tmp_path / "venv" / "bin", tmp_path / "mine"
    own = ("MOS_PIPELINE", "DAGSTER_HOME", "PYTHONPATH", "VIRTUAL_ENV")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(own)}
    environment["PATH"] = f"{tools}{os.pathsep}{environment['PATH']}"

    def run(*command, cwd=tmp_path, code=0):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        requirement = f"{next(tmp_path.glob('*.whl'))}[dg]"
    else:
        program("git")
        requirement = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", tools.parent)
    run(tools / "pip", "install", "--quiet", "--no-compile", requirement)

    assert "mos-pipeline init" in run(tools / "dagster", *MATERIALIZE, "*", code=1)
    run(tools / "mos-pipeline", "init", folder)
    assert "already has" in run(tools / "mos-pipeline", "init", folder, code=1)
    assert "1,950 out" in run(tools / "dagster", *MATERIALIZE, "*", cwd=folder)
    assert "one build" in run(tools / "mos-pipeline", "verify", "data/out", cwd=folder)
    if origin == "wheel":
        (folder / "data/out/summary.json").unlink()
        assert "built   unified_corpus" in run(tools / "dg", "launch", "--assets", "*", cwd=folder)
