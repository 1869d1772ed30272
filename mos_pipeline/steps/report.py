"""`report`: one page about all the other steps."""

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.manifest import Manifest
from mos_pipeline.report.page import render_page
from mos_pipeline.steps.names import step_name
from mos_pipeline.store.step import Work


def compute(work: Work, manifest: Manifest) -> Outcome:
    """Draw the page from what the steps published."""
    page = render_page(
        work.upstream,
        {name: step_name("shard", name) for name in manifest.corpora},
        {
            name: (step_name("importance", name), step_name("subsets", name))
            for name in manifest.studies
        },
    )
    work.stage("report.html").write_text(page, encoding="utf-8")
    return Outcome(rows=1)
