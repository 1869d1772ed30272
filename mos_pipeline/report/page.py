"""`report.html`: one page that needs no network and runs no script."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import jinja2
import yaml
from markupsafe import Markup, escape

from mos_pipeline import __version__
from mos_pipeline.base.errors import some
from mos_pipeline.base.outcome import History, Outcome
from mos_pipeline.manifest import Manifest
from mos_pipeline.report.audit import audit_rows, cell
from mos_pipeline.report.changes import changes
from mos_pipeline.report.images import add_pictures, scatter
from mos_pipeline.store.names import UNIFIED
from mos_pipeline.store.seals import fingerprint
from mos_pipeline.store.step import Work

_FILES_SHOWN = 12  # for each glob; more get one digest together


def compute(work: Work, manifest: Manifest, entries: dict[str, str]) -> Outcome:
    """Draw the page and say what changed. `entries` has the manifest's name for each step."""
    steps = {step: receipt.outcome for step, receipt in work.upstream.items()}
    titles = {step: step.replace("_", " ") for step in steps}
    each = defaultdict[str, dict[str, Outcome]](dict)
    for step, name in entries.items():
        kind = step.partition("_")[0]
        each[kind][name], titles[step] = steps[step], name if kind == "shard" else f"{kind} {name}"

    worst = [clip for outcome in steps.values() for clip in outcome.tables.get("worst", ())]
    if worst and "video_path" in steps[UNIFIED].columns:
        add_pictures(work, worst)
    last = work.last if work.last and work.last.upstream else None
    changed = changes(work, last.upstream, titles) if last else []
    settings = manifest.model_dump(mode="json", exclude_unset=True)
    page = _template().render(
        manifest=manifest,
        settings=yaml.dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True),
        version=__version__,
        now=datetime.now(UTC),
        before=last and datetime.fromtimestamp(last.built_at, UTC),
        steps=steps,
        each=each,
        audit=audit_rows(steps[UNIFIED]) if UNIFIED in steps else [],
        changes=changed,
        warnings=[
            (titles[step], text)
            for step, done in work.upstream.items()
            for text in done.outcome.warnings
            + done.outcome.history.warnings * (not last or done.built_at > last.built_at)
        ],
        inputs=_inputs(work),
    )
    work.stage("report.html").write_text(page, encoding="utf-8")
    history = History(counters={"changes": len(changed)})
    return Outcome(rows=1, tables={"changes": changed}, history=history)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),  # compiling takes most of this step
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": cell, "prose": _prose, "some": some}
    environment.filters["counted"] = lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}"
    environment.globals |= {"scatter": scatter, "zip": zip}
    return environment.get_template("page.jinja")


def _prose(text: str) -> Markup:
    """A message, in which the names of keys stand between backticks."""
    return Markup(re.sub(r"`([\w .:=-]+)`", r"<code>\1</code>", str(escape(text))))


def _inputs(work: Work) -> dict[str, str]:
    """Each file with its digest, and each folder of videos with none."""
    inputs: dict[str, str] = {}
    for receipt in work.upstream.values():
        for pattern, found in receipt.reads.items():
            together = {f"{pattern} ({len(found):,} files)": f"xxh128:{fingerprint(found)}"}
            inputs |= together if len(found) > _FILES_SHOWN else found
        inputs |= dict.fromkeys(receipt.listings, "")
    return inputs
