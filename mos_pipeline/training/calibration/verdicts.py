"""Which corpora can be calibrated through VMAF, and for which that is adopted."""

import numpy as np
import pandas as pd

from mos_pipeline.base.outcome import Records
from mos_pipeline.base.statistics import plcc, sums
from mos_pipeline.training.calibration.curve import STIFF, SUPPLE, Axis, consensus
from mos_pipeline.training.calibration.outcome import CalibrationOutcome
from mos_pipeline.training.calibration.rows import RatedRows
from mos_pipeline.training.calibration.trial import MIN_GAIN, MIN_SHARED, Trial

MIN_CLIPS = 10
_MIN_PLCC = 0.5  # with VMAF; inverting a weaker line would mostly enlarge noise
_MIN_OVERLAP = 0.25  # of a corpus's clips, within the VMAF range of the other corpora
_SAME_VMAF = 1.0  # mean difference on shared clips, past which two corpora used different models
_CLEARLY_LOWER = 0.98
_NOTABLE_SHIFT = 5  # points
_NOTABLE_SPREAD_CHANGE = 0.1
_SHOWN = ["corpus", "slope", "intercept", "adopted", "reason", "error_before", "error_after"]


def calibrate(rows: RatedRows, labels: list[str]) -> tuple[pd.DataFrame, CalibrationOutcome]:
    """A verdict for each of the corpora in `labels`, whether or not it has VMAF."""
    outcome, obstacles = CalibrationOutcome(), _obstacles(rows)
    outcome.warnings += [f"{label} is not calibrated: {why}." for label, why in obstacles.items()]
    usable = rows.without(obstacles)
    judged: Records = []
    if len(usable.labels) < 2:
        reason = "fewer than two corpora have usable rows with vmaf"
        outcome.warnings.append(f"Nothing was calibrated: {reason}.")
    else:
        reason = "no rows with vmaf outside the test split"
        trial = _settled_trial(usable)
        judged = _verdicts(trial, outcome)
        _describe(trial, outcome)

    verdicts = {
        label: dict(
            zip(
                _SHOWN,
                (label, 1.0, 0.0, False, obstacles.get(label, reason), None, None),
                strict=True,
            )
        )
        for label in labels
    }
    table = pd.DataFrame((verdicts | {each["corpus"]: each for each in judged}).values())
    adopted = table[table["adopted"]]
    outcome.counters["corpora_calibrated"] = len(adopted)
    outcome.tables["verdicts"] = table[_SHOWN].to_dict("records")
    outcome.maps = {row.corpus: (row.slope, row.intercept) for row in adopted.itertuples()}
    return table, outcome


def _obstacles(rows: RatedRows) -> dict[str, str]:
    """Why a corpus's line could not be trusted, for each corpus where that is so."""
    obstacles, (first, second) = {}, rows.shared
    gaps = np.abs(rows.vmaf[first] - rows.vmaf[second])
    for corpus, label in enumerate(rows.labels if len(rows.labels) > 1 else ()):
        mine = rows.corpus == corpus
        vmaf, others, gap = rows.vmaf[mine], rows.vmaf[~mine], gaps[mine[first] | mine[second]]
        correlation = np.nan_to_num(plcc(sums(vmaf, rows.mos[mine])))
        if len(vmaf) < MIN_CLIPS or np.ptp(rows.source[mine]) == 0:
            obstacles[label] = f"it needs {MIN_CLIPS} clips with vmaf, from two or more contents"
        elif correlation < 0:
            obstacles[label] = "its scores fall as vmaf rises; check higher_is_better"
        elif correlation < _MIN_PLCC:
            obstacles[label] = f"its scores follow vmaf too weakly (PLCC {correlation:.2f})"
        elif np.mean((vmaf >= others.min()) & (vmaf <= others.max())) < _MIN_OVERLAP and (
            np.mean((others >= vmaf.min()) & (others <= vmaf.max())) < _MIN_OVERLAP
        ):
            obstacles[label] = "its vmaf range barely overlaps that of the other corpora"
        elif len(gap) >= MIN_SHARED and gap.mean() > _SAME_VMAF:
            obstacles[label] = f"shared clips differ by {gap.mean():.1f} in vmaf, so models differ"
    return obstacles


def _settled_trial(rows: RatedRows) -> Trial:
    """Choose the curve, and then the corpora that define the axis."""
    # A stiff curve leaves its misfit to the lines of narrow corpora, so it must clearly be better.
    everyone = np.ones(len(rows.labels), bool)
    stiff, supple = (Trial(rows, Axis(everyone, everyone), bend) for bend in (STIFF, SUPPLE))
    trial = stiff if stiff.error < _CLEARLY_LOWER * supple.error else supple
    if (agreeing := consensus(rows.means(), trial.bend)) is not None:
        return Trial(rows, Axis(agreeing, agreeing), trial.bend)
    if not 0 < trial.helps.mean() <= 0.5:
        return trial
    # Half or more stay as they are. Unless they set the level, the rest move only part way to them.
    staying = ~trial.helps
    trial = Trial(rows, Axis(everyone, staying), trial.bend)
    trial.helps &= ~staying
    return trial


def _verdicts(trial: Trial, outcome: CalibrationOutcome) -> Records:
    verdicts, rows = [], trial.rows
    for corpus, (label, evidence) in enumerate(zip(rows.labels, trial.evidence, strict=True)):
        slope, intercept = trial.alignment.slope[corpus], trial.alignment.intercept[corpus]
        mos, change, adopted = (
            rows.mos[rows.corpus == corpus],
            evidence["error_change"],
            trial.helps[corpus],
        )
        verb = "falls" if change < 0 else "rises"
        reason = f"held-out {evidence['judged_by']} {verb} by {abs(change):.1%}"
        if not adopted:
            reason += (
                f", and must fall by {MIN_GAIN:.0%}"
                if change > -MIN_GAIN
                else ", but it sets the level"
            )
            if abs(shift := (slope - 1) * mos.mean() + intercept) > _NOTABLE_SHIFT:
                outcome.warnings.append(
                    f"{label} lies {abs(shift):.1f} points from the curve, but stays: {reason}."
                )
        verdicts.append(
            {"corpus": label, "slope": slope, "intercept": intercept, "adopted": bool(adopted)}
            | {"reason": reason, **evidence}
            | {"spread_before": mos.std(), "spread_after": mos.std() * slope}
        )
    return verdicts


def _describe(trial: Trial, outcome: CalibrationOutcome) -> None:
    """Add the pooled evidence for what was adopted, and the points to plot."""
    rows, alignment = trial.rows, trial.alignment
    outcome.tables["held_out"] = trial.pooled(trial.helps)
    plain, calibrated = (outcome.tables["held_out"][0][key] for key in ("plain", "calibrated"))
    sizes = ["a loss", "no real change", "a modest gain", "a clear gain"]
    size = sizes[np.searchsorted([-0.003, 0.003, 0.05], np.nan_to_num(calibrated - plain))]
    final = np.where(
        trial.helps[rows.corpus], alignment.calibrated(rows.mos, rows.corpus), rows.mos
    )
    spread = f"The spread of scores goes from {rows.mos.std():.1f} to {final.std():.1f}."
    outcome.facts["verdict"] = (
        f"Calibration was adopted for {trial.helps.sum()} of {len(rows.labels)} corpora, each on "
        f"its own evidence. Over all held-out rows, PLCC to the curve goes from {plain:.3f} to "
        f"{calibrated:.3f}: {size}. {spread}"
    )
    if abs(final.std() / rows.mos.std() - 1) > _NOTABLE_SPREAD_CHANGE:
        outcome.warnings.append(f"{spread} Look at the plot before using mos_calibrated.")
    outcome.curve = np.c_[alignment.knots, alignment.heights].tolist()
    scores = pd.DataFrame({"vmaf": rows.vmaf, "mos": rows.mos})
    means = scores.groupby([rows.corpus, rows.vmaf // 10]).mean()
    outcome.points = {
        label: means.loc[corpus].to_numpy().tolist() for corpus, label in enumerate(rows.labels)
    }
