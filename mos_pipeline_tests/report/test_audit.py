"""The audit that a run prints."""

import pytest

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.report.audit import audit_text


@pytest.mark.parametrize(
    ("count", "rest"), [(1, []), (8, []), (11, ["3 more warnings are in the report."])]
)
def test_every_warning_is_shown_or_counted(count, rest):
    text = audit_text({"step": Outcome(warnings=[f"w{n}" for n in range(count)])})
    assert text.splitlines() == [f"warning: step: w{n}" for n in range(min(count, 8))] + rest
