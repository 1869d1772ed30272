"""`report`: one page about all the other steps."""

from mos_pipeline.manifest import Manifest
from mos_pipeline.report.changes import ReportOutcome
from mos_pipeline.report.page import render_page
from mos_pipeline.steps.names import step_name
from mos_pipeline.store.step import Work


def compute(work: Work, manifest: Manifest) -> ReportOutcome:
    """Draw the page from what the steps published."""
    page = render_page(manifest, work.upstream, work.last)
    work.stage("report.html").write_text(page, encoding="utf-8")
    shards = {name: work.upstream[step_name("shard", name)] for name in manifest.corpora}
    return ReportOutcome(rows=1, corpora={name: each.outcome.rows for name, each in shards.items()})
