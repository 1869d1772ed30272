import importlib.metadata
import json
import shutil
import subprocess
import sys

import pytest

from mos_pipeline.store import versions
from mos_pipeline_tests.operations.services import module
from mos_pipeline_tests.project import ROOT, clips

PRINT_VERSIONS = """
import json, pathlib, sys
from mos_pipeline.manifest import load_manifest
from mos_pipeline.steps.plan import plan
steps = plan(load_manifest(pathlib.Path(sys.argv[1])))
print(json.dumps({name: step.code_version for name, step in steps.items()}))
"""


@pytest.mark.parametrize(
    ("edited", "changed", "unchanged"),
    [
        ("report/page.css", {"report"}, {"shard_lsvq", "unified_corpus", "training_set"}),
        ("corpus/unify.py", {"unified_corpus"}, {"shard_lsvq", "source_splits"}),
        ("readers/cells.py", {"shard_lsvq"}, set()),
    ],
)
def test_an_edit_changes_the_version_of_the_steps_that_use_it(project, edited, changed, unchanged):
    project.shards({"lsvq": clips(1)}, splits={})
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "mos_pipeline", project.root / "mos_pipeline", ignore=ignored)

    def listed():
        command = [sys.executable, "-c", PRINT_VERSIONS, project.data]
        return json.loads(subprocess.check_output(command, cwd=project.root)).items()

    before = listed()
    with (package / edited).open("a") as file:
        file.write("\n# edited\n")
    differ = {name for name, _ in before - listed()}
    assert changed <= differ
    assert not unchanged & differ


def test_a_new_version_rebuilds_its_step_and_the_same_data_rebuilds_no_other(project, monkeypatch):
    project.shards({"lsvq": clips(3)}).run()
    project.shards({"lsvq": clips(4)}).run()  # so that the shard has history to lose
    monkeypatch.setattr(
        "mos_pipeline.store.step.code_version",
        lambda name: "newer" if name.endswith(".shard_step") else versions.code_version(name),
    )
    assert project.run().rebuilt == {"shard_lsvq", "report"}


def test_a_library_is_known_by_its_release_whatever_its_distribution_is_called():
    for library, distribution in (("numpy", "numpy"), ("sklearn", "scikit-learn")):
        release = importlib.metadata.version(distribution)
        assert any(f"-{release}." in name for name in versions._release(library))
    assert "sklearn" not in versions.uses("mos_pipeline.corpus.shard_step")[1]


@pytest.mark.slow
def test_the_imports_found_are_those_that_the_import_linter_finds():
    graph = module("grimp").build_graph("mos_pipeline", cache_dir=None)
    for name in graph.modules:
        theirs = {versions._file_of(each) for each in {name, *graph.find_upstream_modules(name)}}
        assert {file for file in versions.uses(name)[0] if file.suffix == ".py"} == theirs, name


def test_only_votes_and_pairs_bring_pandas_into_a_shard():
    """`mos-pipeline run` hides pandas from a run that is planned without it."""
    files = (
        file for file in versions.uses("mos_pipeline.corpus.shard_step")[0] if file.suffix == ".py"
    )
    named = {file.stem for file in files if "\nimport pandas" in file.read_text()}
    assert named == {"votes", "pairs", "copies"}  # which only those two import
    assert not any(
        "to_pandas" in file.read_text()
        for file in (ROOT / "mos_pipeline").rglob("*.py")
        if "import pandas" not in file.read_text()
    )
