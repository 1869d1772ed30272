"""`report.html`: one page that needs no network and runs no script."""

from collections.abc import Mapping

import jinja2

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.report import charts
from mos_pipeline.report.audit import audit_rows, cell
from mos_pipeline.store.receipts import Receipt
from mos_pipeline.store.seals import fingerprint

_FILES_SHOWN = 12  # for each step; the rest are covered by one digest


def render_page(
    receipts: Mapping[str, Receipt],
    corpora: Mapping[str, str],
    studies: Mapping[str, tuple[str, str]],
) -> str:
    """`corpora` and `studies` give each manifest entry's step names."""
    outcomes: dict[str, Outcome] = {name: receipt.outcome for name, receipt in receipts.items()}
    titles = {step: name for name, step in corpora.items()} | {
        step: name for name, steps in studies.items() for step in steps
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mos_pipeline.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": cell, "data_uri": charts.data_uri}
    unified = outcomes.get("unified_corpus")
    return environment.get_template("page.html.jinja").render(
        steps=outcomes,
        charts=charts,
        unified=unified,
        audit=audit_rows(unified) if unified else [],
        corpora={name: outcomes[step] for name, step in corpora.items()},
        studies={name: [outcomes.get(step) for step in steps] for name, steps in studies.items()},
        warnings=[
            (titles.get(step, step), text)
            for step, done in outcomes.items()
            for text in done.warnings + done.history.warnings
        ],
        inputs=_inputs(receipts, titles),
    )


def _inputs(
    receipts: Mapping[str, Receipt], titles: Mapping[str, str]
) -> list[tuple[str, str, str]]:
    rows = []
    for step, receipt in receipts.items():
        entry = titles.get(step, step)
        files = list(
            {
                name: digest for found in receipt.reads.values() for name, digest in found.items()
            }.items()
        )
        rows += [(entry, name, digest) for name, digest in files[:_FILES_SHOWN]]
        if rest := files[_FILES_SHOWN:]:
            rows.append(
                (entry, f"{len(rest):,} more files, together", f"xxh128:{fingerprint(rest)}")
            )
    return list(dict.fromkeys(rows))
