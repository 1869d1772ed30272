import os
from pathlib import Path

import pytest
from hypothesis import settings

from mos_pipeline_tests.operations.services import lacking
from mos_pipeline_tests.project import ROOT, Project

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def public_data():
    """Published labels, models and results, whose terms keep them out of this repository."""
    folder = Path(os.environ.get("MOS_PIPELINE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        lacking("the public test data is absent; set MOS_PIPELINE_TEST_DATA to its folder")
    return folder.resolve()
