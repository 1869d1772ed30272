"""Judging an alignment through VMAF on held-out contents."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from mos_pipeline.base.outcome import Records
from mos_pipeline.base.statistics import MEASURES, Bootstrap, Codes, Floats, rmse, sums
from mos_pipeline.readers.cells import Mask
from mos_pipeline.training.calibration.curve import Axis, align
from mos_pipeline.training.calibration.rows import RatedRows

MIN_GAIN = 0.05
MIN_SHARED = 10  # clips, for two corpora to be judged together
_MAX_FOLDS = 20


class Trial:
    """The alignment fitted on all rows, and each row's result from a fit without its content."""

    def __init__(self, rows: RatedRows, axis: Axis, bend: float) -> None:
        self.rows, self._bootstrap = rows, Bootstrap(rows.source)
        self.alignment = align(rows.means(), axis, bend)
        self._calibrated, self._curve, self._slope = np.empty((3, len(rows.mos)))
        folds = self._bootstrap.blocks % _MAX_FOLDS
        for fold in np.unique(folds):
            held = folds == fold
            alignment = align(rows.means(~held), axis, bend)
            self._calibrated[held] = alignment.calibrated(rows.mos[held], rows.corpus[held])
            self._curve[held] = alignment.curve(rows.vmaf[held])
            self._slope[held] = alignment.slope[rows.corpus[held]]
        # In each corpus's own points, so that narrowing its scores gains nothing.
        self._misfit = (self._calibrated - self._curve) / self._slope
        self.bend, self.error = bend, np.sqrt(np.mean(self._misfit**2))
        self.evidence = self._evidence_by_corpus()
        self.helps = np.array([each["error_change"] <= -MIN_GAIN for each in self.evidence])

    def pooled(self, adopted: Mask) -> Records:
        """How all scores agree with the curve, before and after the adopted lines."""
        after = np.where(adopted[self.rows.corpus], self._calibrated, self.rows.mos)
        records: Records = []
        for name, (measure, view) in MEASURES.items():
            curve = view(self._curve)
            pairs = [(view(scores), curve) for scores in (self.rows.mos, after)]
            plain, calibrated = (float(measure(sums(*pair))) for pair in pairs)
            draws = [measure(self._bootstrap.resampled(*pair)) for pair in pairs]
            low, high = self._bootstrap.interval(draws[1] - draws[0])
            records.append(
                {"measure": name.upper(), "plain": plain, "calibrated": calibrated}
                | {"change_low": low, "change_high": high}
            )
        return records

    def _evidence_by_corpus(self) -> Records:
        rows, (first, second) = self.rows, self.rows.shared
        sharing = np.zeros((len(rows.labels),) * 2)
        np.add.at(sharing, (rows.corpus[first], rows.corpus[second]), 1)
        count, group = connected_components(sharing >= MIN_SHARED, directed=False)
        evidence = []
        for index in range(count):
            inside = (group[rows.corpus[first]] == index) & (group[rows.corpus[second]] == index)
            evidence.append(
                self._evidence(np.flatnonzero(group == index), first[inside], second[inside])
            )
        return [evidence[index] for index in group]

    def _evidence(self, members: Codes, first: Codes, second: Codes) -> dict[str, Any]:
        """Held-out errors with the plain map and with calibration."""
        mos, calibrated = self.rows.mos, self._calibrated
        if len(members) > 1:
            at, judged_by = first, "disagreement on shared clips"
            before, after = mos[first] - mos[second], calibrated[first] - calibrated[second]
        else:
            at, judged_by = np.flatnonzero(self.rows.corpus == members[0]), "RMSE to the curve"
            before, after = (
                mos[at] - self._curve[at],
                self._misfit[at],
            )
        zero, bootstrap = np.zeros(len(at)), Bootstrap(self.rows.source[at])
        errors = [rmse(sums(each, zero)) for each in (before, after)]
        draws = [rmse(bootstrap.resampled(each, zero)) for each in (before, after)]
        low, high = bootstrap.interval(_change(*draws))
        return {
            "judged_by": judged_by,
            "judged_with": " + ".join(self.rows.labels[member] for member in members),
            "clips": len(at),
            "error_before": float(errors[0]),
            "error_after": float(errors[1]),
            "error_change": float(_change(*errors)),
            "error_change_low": low,
            "error_change_high": high,
            "bias_before": before.mean(),
            "bias_after": after.mean(),
        }


def _change(before: Floats, after: Floats) -> Floats:
    """Relative change, in which errors far below any rating's precision count as equal."""
    return np.maximum(after, 0.5) / np.maximum(before, 0.5) - 1
