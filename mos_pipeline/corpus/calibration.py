"""Judging the alignment through VMAF on held-out contents, and adopting it where it helps."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from mos_pipeline.base.outcome import Outcome, Records
from mos_pipeline.base.statistics import MEASURES, Bootstrap, Codes, Floats, plcc, rmse, sums
from mos_pipeline.corpus.calibration_rows import RatedRows
from mos_pipeline.corpus.curve import Alignment, align

MIN_GAIN = 0.05
MIN_CLIPS = 10  # with VMAF in a corpus, and shared between two that are judged together
_MAX_FOLDS = 20
_SAME_VMAF = 1.0  # mean difference on shared clips, past which two corpora used different models
_MIN_OVERLAP = 0.25  # of a corpus's clips, within the VMAF range of the other corpora
COLUMNS = [
    "corpus",
    "slope",
    "intercept",
    "adopted",
    "reason",
    "judged_by",
    "judged_with",
    "clips",
    "error_before",
    "error_after",
    "error_change",
    "error_change_low",
    "error_change_high",
    "bias_before",
    "bias_after",
    "spread_before",
    "spread_after",
]


def calibrate(rows: RatedRows, labels: list[str]) -> tuple[pd.DataFrame, Outcome]:
    """A verdict for each of the corpora in `labels`, whether or not it has VMAF."""
    verdicts: dict[str, dict[str, Any]] = {
        label: {"corpus": label, "slope": 1.0, "intercept": 0.0, "adopted": False}
        | {"reason": "no rows with vmaf outside the test split"}
        for label in labels
    }
    outcome = Outcome()
    if len(rows.labels) < 2:
        reason = "fewer than two corpora have rows with vmaf"
        outcome.warnings.append(f"Nothing was calibrated: {reason}.")
        for verdict in verdicts.values():
            verdict["reason"] = reason
    else:
        trial = _Trial(rows)
        for verdict in trial.verdicts(outcome):
            verdicts[verdict["corpus"]] = verdict
        trial.describe(np.array([verdicts[label]["adopted"] for label in rows.labels]), outcome)

    table = pd.DataFrame(verdicts.values(), columns=COLUMNS).astype({"clips": "Int64"})
    adopted = table[table["adopted"]]
    outcome.counters["corpora_calibrated"] = len(adopted)
    outcome.tables["verdicts"] = table[[*COLUMNS[:5], "error_before", "error_after"]].to_dict(
        "records"
    )
    outcome.data["maps"] = {row.corpus: (row.slope, row.intercept) for row in adopted.itertuples()}
    return table, outcome


class _Trial:
    """The alignment fitted on all rows, and each row's result from a fit without its content."""

    def __init__(self, rows: RatedRows) -> None:
        self.rows, self.corpora = rows, len(rows.labels)
        self.bootstrap = Bootstrap(rows.source)
        self.alignment = self._align(np.ones(len(rows.mos), bool))
        self.calibrated, self.curve = rows.mos.copy(), self.alignment.curve(rows.vmaf)
        folds = self.bootstrap.blocks % _MAX_FOLDS
        for fold in np.unique(folds) if self.bootstrap.size > 1 else ():
            held = folds == fold
            alignment = self._align(~held)
            self.calibrated[held] = alignment.calibrated(rows.mos[held], rows.corpus[held])
            self.curve[held] = alignment.curve(rows.vmaf[held])

    def _align(self, used: np.ndarray) -> Alignment:
        rows = self.rows
        return align(rows.vmaf[used], rows.mos[used], rows.corpus[used], self.corpora)

    def verdicts(self, outcome: Outcome) -> Records:
        rows, (first, second) = self.rows, self.rows.shared
        sharing = np.zeros((self.corpora, self.corpora))
        np.add.at(sharing, (rows.corpus[first], rows.corpus[second]), 1)
        count, group = connected_components(sharing >= MIN_CLIPS, directed=False)
        verdicts = []
        for index in range(count):
            members = np.flatnonzero(group == index)
            inside = (group[rows.corpus[first]] == index) & (group[rows.corpus[second]] == index)
            evidence = self._evidence(members, first[inside], second[inside])
            obstacle = next(filter(None, map(self._obstacle, members.tolist())), None)
            gap = np.abs(rows.vmaf[first[inside]] - rows.vmaf[second[inside]])
            if len(gap) and gap.mean() > _SAME_VMAF:
                obstacle = f"shared clips differ by {gap.mean():.1f} in vmaf, so its models differ"
                outcome.warnings.append(f"{evidence['judged_with']}: {obstacle}. Use one model.")
            change = evidence["error_change"]
            adopted = not obstacle and change <= -MIN_GAIN
            reason = obstacle or (
                f"held-out {evidence['judged_by']} {'falls' if change < 0 else 'rises'} by "
                f"{abs(change):.1%}" + ("" if adopted else f", and must fall by {MIN_GAIN:.0%}")
            )
            for member in members:
                slope, spread = self.alignment.slope[member], rows.mos[rows.corpus == member].std()
                verdicts.append(
                    {"corpus": rows.labels[member], "adopted": bool(adopted), "reason": reason}
                    | {"slope": slope, "intercept": self.alignment.intercept[member]}
                    | {"spread_before": spread, "spread_after": spread * slope}
                    | evidence
                )
        return verdicts

    def _evidence(self, members: Codes, first: Codes, second: Codes) -> dict[str, Any]:
        """Held-out error with the plain map and with calibration."""
        mos, calibrated = self.rows.mos, self.calibrated
        if len(members) > 1:
            at, judged_by = first, "disagreement on shared clips"
            before, after = (mos[first], mos[second]), (calibrated[first], calibrated[second])
        else:
            at, judged_by = np.flatnonzero(self.rows.corpus == members[0]), "RMSE to the curve"
            before, after = (mos[at], self.curve[at]), (calibrated[at], self.curve[at])
        errors = [float(rmse(sums(*pair))) for pair in (before, after)]
        # Only the contents that these rows have are resampled.
        bootstrap = Bootstrap(self.rows.source[at])
        low, high = bootstrap.interval(
            _change(*(rmse(bootstrap.resampled(*pair)) for pair in (before, after)))
        )
        return {
            "judged_by": judged_by,
            "judged_with": " + ".join(self.rows.labels[member] for member in members),
            "clips": len(at),
            "error_before": errors[0],
            "error_after": errors[1],
            "error_change": float(_change(*errors)),
            "error_change_low": low,
            "error_change_high": high,
            "bias_before": np.subtract(*before).mean(),
            "bias_after": np.subtract(*after).mean(),
        }

    def _obstacle(self, corpus: int) -> str | None:
        rows, label = self.rows, self.rows.labels[corpus]
        mine = rows.corpus == corpus
        if mine.sum() < MIN_CLIPS or np.ptp(rows.source[mine]) == 0:
            return f"{label} needs {MIN_CLIPS} clips with vmaf, from two or more contents"
        if not plcc(sums(rows.vmaf[mine], rows.mos[mine])) > 0:
            return f"the scores of {label} do not rise with vmaf"
        vmaf, others = rows.vmaf[mine], rows.vmaf[~mine]
        if np.mean((vmaf >= others.min()) & (vmaf <= others.max())) < _MIN_OVERLAP:
            return f"the vmaf range of {label} barely overlaps that of the other corpora"
        return None

    def describe(self, adopted: np.ndarray, outcome: Outcome) -> None:
        """Add the pooled evidence for what was adopted, and the points to plot."""
        rows = self.rows
        after = np.where(adopted[rows.corpus], self.calibrated, rows.mos)
        pooled: Records = []
        for name, (measure, view) in MEASURES.items():
            pairs = [(view(scores), view(self.curve)) for scores in (rows.mos, after)]
            plain, calibrated = (float(measure(sums(*pair))) for pair in pairs)
            draws = [measure(self.bootstrap.resampled(*pair)) for pair in pairs]
            low, high = self.bootstrap.interval(draws[1] - draws[0])
            pooled.append(
                {"measure": name.upper(), "plain": plain, "calibrated": calibrated}
                | {"change_low": low, "change_high": high}
            )
        outcome.tables["held_out"] = pooled
        final = np.where(
            adopted[rows.corpus], self.alignment.calibrated(rows.mos, rows.corpus), rows.mos
        )
        plain, calibrated = pooled[0]["plain"], pooled[0]["calibrated"]
        size = (
            ", no gain" if calibrated <= plain else ", a modest gain" * (calibrated < plain + 0.05)
        )
        outcome.facts["verdict"] = (
            f"Calibration was adopted for {adopted.sum()} of {self.corpora} corpora with VMAF. "
            f"Held out, PLCC to the common curve goes from {plain:.3f} to {calibrated:.3f}"
            f"{size}. The spread of scores "
            f"goes from {rows.mos.std():.1f} to {final.std():.1f}."
        )
        grid = np.linspace(rows.vmaf.min(), rows.vmaf.max(), 25)
        outcome.data["curve"] = np.c_[grid, self.alignment.curve(grid)].tolist()
        means = (
            pd.DataFrame({"vmaf": rows.vmaf, "mos": rows.mos})
            .groupby([rows.corpus, rows.vmaf // 10])
            .mean()
        )
        outcome.data["points"] = {
            label: means.loc[index].to_numpy().tolist() for index, label in enumerate(rows.labels)
        }


def _change(before: Floats | float, after: Floats | float) -> Floats:
    """Relative change. An error that was as good as zero has not changed."""
    return np.add(after, 1e-3) / (before + 1e-3) - 1
