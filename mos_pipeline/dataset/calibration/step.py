"""The calibration step: its rows, the corpora that can take part, and the verdict on each."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from mos_pipeline.base import engine
from mos_pipeline.base.outcome import Records
from mos_pipeline.base.statistics import Floats, plcc, sums
from mos_pipeline.catalog.names import NO_CONTENT
from mos_pipeline.corpus.shards import Shard, create_shard_rows, upstream_shards
from mos_pipeline.dataset.calibration import CalibrationOutcome
from mos_pipeline.dataset.calibration.estimates import RatedRows, curve
from mos_pipeline.dataset.calibration.lines import (
    MIN_CLIPS,
    CorpusLines,
    HeldOut,
    Trial,
    adopt_lines,
    pooled_changes,
)
from mos_pipeline.dataset.clues import create_name_functions
from mos_pipeline.dataset.examples import common_measurement
from mos_pipeline.readers import cells
from mos_pipeline.store.names import ASSIGNMENTS
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import describe_frame, write_csv

_MOST_ROWS = 5000  # of a corpus, and of the clips that two share; more would not move a line
_MIN_PLCC = 0.5  # with VMAF
_MIN_OVERLAP = 0.15  # of a corpus's clips within the others' range, or of theirs within its own
_SAME_CLIP_VMAF = 0.05  # rows of one name are one clip if their VMAF is this close
_SAME_MODEL_VMAF = 1.0  # past this mean difference on shared clips, the VMAF models differ
_NOTABLE_SHIFT = 5  # points
_ERRORS = ("error_before", "error_after")


def compute(work: Work) -> CalibrationOutcome:
    """Fit and judge the lines, and write `calibration.csv`."""
    shards = upstream_shards(work)
    with engine.connect(work.scratch) as db:
        create_shard_rows(db, shards)
        rows = _rated_rows(db, shards, work.published(ASSIGNMENTS))
        in_order = "SELECT corpus_source FROM shard_rows GROUP BY 1 ORDER BY min(position)"
        labels = [label for (label,) in db.sql(in_order).fetchall()]
    table, outcome = calibrate(rows, labels)
    write_csv(work.stage("calibration.csv"), table)
    return describe_frame(table, outcome)


def calibrate(rows: RatedRows, labels: list[str]) -> tuple[pd.DataFrame, CalibrationOutcome]:
    """A verdict for each of the corpora in `labels`, whether or not it has VMAF."""
    outcome, obstacles = CalibrationOutcome(), _obstacles(rows)
    outcome.warnings += [f"{label} is not calibrated: {why}." for label, why in obstacles.items()]
    rows = rows.only(np.array([label not in obstacles for label in rows.labels], bool))
    judged: Records = []
    if len(rows.labels) < 2:
        reason = "fewer than two corpora have usable rows with vmaf"
        outcome.warnings.append(f"Nothing was calibrated: {reason}.")
        outcome.verdict = f"Use mos: nothing was calibrated, as {reason}."
    else:
        reason = "no rows with vmaf outside the test split"
        before = HeldOut(rows, CorpusLines.identity(len(rows.labels)))
        after, trials = adopt_lines(before)
        judged = _verdicts(trials, before, after)
        _conclude(trials, before, after, outcome)
        _plot(rows, after.lines, outcome)

    unjudged = {"slope": 1.0, "intercept": 0.0, "adopted": False}
    verdicts = {
        label: {"corpus": label, **unjudged, "reason": obstacles.get(label, reason)}
        | dict.fromkeys([*_ERRORS, "judged_by"])
        for label in labels
    }
    table = pd.DataFrame((verdicts | {each["corpus"]: each for each in judged}).values())
    adopted = table[table["adopted"]]
    outcome.maps = {row.corpus: (row.slope, row.intercept) for row in adopted.itertuples()}
    outcome.counters["corpora_calibrated"] = len(adopted)
    shown = ["corpus", *unjudged, "reason", "judged_by", *_ERRORS]
    outcome.tables["verdicts"] = table[shown].to_dict("records")
    outcome.facts["verdict"] = outcome.verdict
    return table, outcome


def _rated_rows(db: engine.Connection, shards: Sequence[Shard], assignments: Path) -> RatedRows:
    """The rows with VMAF outside test, including dedup's losers: corpora share those clips.

    Corpora also share a clip if they give it the same name, and the same VMAF or named content. A
    name alone, such as 001.mp4, is enough to join sources but proves nothing here.
    """
    create_name_functions(db)
    pair = """a.position AS first, b.position AS second, a.name,
              [a.corpus_source, b.corpus_source] AS corpora FROM rated AS a JOIN rated AS b"""
    apart = "a.corpus_source <> b.corpus_source AND a.position < b.position"
    db.execute(f"""
        CREATE TABLE rated AS
        SELECT position, entry, winner, corpus_source, content, vmaf, mos, source_id, is_measured,
               hash(source_id, base(stem(src))) AS name
        FROM shard_rows JOIN {engine.parquet_scan([assignments])} USING (position)
        WHERE NOT is_test AND vmaf IS NOT NULL
        QUALIFY position = min(position) OVER (PARTITION BY corpus_source, winner);

        CREATE TABLE pairs AS
        SELECT first, second FROM (
            SELECT {pair} ON a.winner = b.winner AND {apart}
            UNION SELECT {pair} ON a.name = b.name AND {apart}
            WHERE abs(a.vmaf - b.vmaf) < {_SAME_CLIP_VMAF} OR (
                plain(a.content) = plain(b.content) AND NOT is_number(a.content)
                AND plain(a.content) NOT IN {NO_CONTENT}))
        QUALIFY row_number() OVER (PARTITION BY corpora ORDER BY name, first, second)
            <= {_MOST_ROWS}
    """)
    # VMAF of two models, or taken at two sizes, is two metrics, which no one curve fits.
    measured = db.sql("SELECT DISTINCT entry FROM rated WHERE is_measured ORDER BY 1").fetchall()
    common_measurement([shards[at] for (at,) in measured], ["vmaf"])
    rows = db.sql(f"""
        FROM rated
        QUALIFY position IN (SELECT unnest([first, second]) FROM pairs) OR row_number() OVER (
            PARTITION BY corpus_source ORDER BY name, position) <= {_MOST_ROWS}
        ORDER BY position
    """).to_arrow_table()
    pairs = db.sql("FROM pairs ORDER BY ALL").fetchnumpy()
    corpus, labels = cells.codes(rows["corpus_source"])
    shared = np.searchsorted(rows["position"].to_numpy(), [pairs["first"], pairs["second"]])
    vmaf, mos = rows["vmaf"].to_numpy(), rows["mos"].to_numpy()
    source = cells.sorted_codes(rows["source_id"])
    return RatedRows(labels.to_pylist(), corpus, vmaf, mos, source, shared)


def _obstacles(rows: RatedRows) -> dict[str, str]:
    """Why a corpus's line could not be trusted, for each corpus where that is so."""

    def overlaps(values: Floats, mine: cells.Mask) -> bool:
        sides = (values[mine], values[~mine]), (values[~mine], values[mine])
        return any(np.mean((a >= b.min()) & (a <= b.max())) >= _MIN_OVERLAP for a, b in sides)

    obstacles, gaps = {}, np.abs(np.subtract(*rows.vmaf[rows.shared]))
    for corpus, label in enumerate(rows.labels if len(rows.labels) > 1 else ()):
        mine = rows.corpus == corpus
        gap = gaps[mine[rows.shared].any(axis=0)]
        correlation = np.nan_to_num(plcc(sums(rows.vmaf[mine], rows.mos[mine])))
        if mine.sum() < MIN_CLIPS or np.ptp(rows.source[mine]) == 0:
            obstacles[label] = f"it needs {MIN_CLIPS} clips with vmaf, from two or more contents"
        elif correlation < 0:
            obstacles[label] = "its scores fall as vmaf rises; check higher_is_better"
        elif correlation < _MIN_PLCC:
            obstacles[label] = f"its scores follow vmaf too weakly (PLCC {correlation:.2f})"
        elif len(gap) >= MIN_CLIPS:
            if (mean := gap.mean()) > _SAME_MODEL_VMAF:
                obstacles[label] = f"shared clips differ by {mean:.1f} in vmaf, so models differ"
        elif not (overlaps(rows.vmaf, mine) and overlaps(rows.mos, mine)):
            obstacles[label] = "its range of vmaf or of scores barely overlaps the other corpora's"
    return obstacles


def _verdicts(trials: list[Trial], before: HeldOut, after: HeldOut) -> Records:
    """A row of `calibration.csv` for each corpus. Its errors are those of its deciding trial."""
    verdicts, rows, lines = [], before.rows, after.lines
    for corpus, label in enumerate(rows.labels):
        mine = [trial for trial in trials if trial.corpora[corpus]]
        moving = [trial for trial in mine if trial.is_adopted and trial.moved[corpus]]
        deciding, slope = (moving or mine)[0], lines.slope[-1, corpus]
        error, spread = deciding.error, rows.mos[rows.corpus == corpus].std()
        verdicts.append(
            {"corpus": label, "slope": slope, "intercept": lines.intercept[-1, corpus] + 0.0}
            | {"adopted": bool(moving)}
            | {"reason": "; ".join(_reason(trial, corpus) for trial in moving or mine)}
            | {"error_before": error.before, "error_after": error.after, "judged_by": error.measure}
            | {"bias_before": before.bias(corpus), "bias_after": after.bias(corpus)}
            | {"spread_before": spread, "spread_after": spread * slope}
        )
    return verdicts


def _reason(trial: Trial, corpus: int) -> str:
    if not trial.findings:
        return f"no difference is established by {trial.evidence}"
    if trial.is_adopted and not trial.moved[corpus]:
        return f"by {trial.evidence} it agrees with most corpora, which set the axis"
    return f"by {_finding(trial)}"


def _finding(trial: Trial) -> str:
    loss = f", but with the lines {trial.loss}" if trial.loss else ""
    return f"{trial.evidence}, {' and '.join(trial.findings)}{loss}"


def _conclude(
    trials: list[Trial], before: HeldOut, after: HeldOut, outcome: CalibrationOutcome
) -> None:
    """Say whether to use `mos_calibrated`, and warn of the differences that remain."""
    rows, outcome.use_calibrated = before.rows, any(trial.is_adopted for trial in trials)
    deciding = [t for t in trials if t.findings and t.is_adopted == outcome.use_calibrated]
    findings = " ".join(f"By {_finding(trial)}." for trial in deciding)
    if outcome.use_calibrated:
        outcome.verdict = f"Use mos_calibrated. {findings} Name it as a model's `target`."
        shared = [trial.error for trial in deciding if trial.error not in trial.pooled]
        outcome.tables["held_out"] = [*map(asdict, shared + pooled_changes(before, after))]
    else:
        findings = findings or "No difference between the corpora is established."
        outcome.verdict = f"Use mos, which mos_calibrated equals. {findings}"
    for corpus, label in enumerate(rows.labels):
        if abs(shift := after.misfit[rows.corpus == corpus].mean()) > _NOTABLE_SHIFT:
            outcome.warnings.append(
                f"{label} stays {abs(shift):.1f} points {'above' if shift > 0 else 'below'} the "
                "curve, which its choice of clips may explain. To settle that, have "
                f"{MIN_CLIPS} or more clips of another corpus rated with it."
            )


def _plot(rows: RatedRows, lines: CorpusLines, outcome: CalibrationOutcome) -> None:
    vmaf = np.linspace(rows.vmaf.min(), rows.vmaf.max(), 21)
    outcome.curve = np.c_[vmaf, curve(rows, lines.apply(rows))(vmaf)].tolist()
    scores = pd.DataFrame({"vmaf": rows.vmaf, "mos": rows.mos})
    means = scores.groupby([rows.corpus, rows.vmaf // 10]).mean()
    outcome.points = {
        label: means.loc[corpus].to_numpy().tolist() for corpus, label in enumerate(rows.labels)
    }
