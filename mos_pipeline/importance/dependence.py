"""How features depend on each other: what the rest predict of one, and which go together."""

from collections.abc import Sequence

import numpy as np

from mos_pipeline.base.statistics import Floats, Matrix
from mos_pipeline.importance.permutation import CHUNK_ROWS

STRONG_CORRELATION = 0.9
_FIT_ROWS = 50_000
_ROWS_PER_TERM = 20
_MAX_KNOTS = 4


class Predictor:
    """Predicts features from the others, by an additive piecewise-linear regression."""

    def __init__(self, rows: Matrix) -> None:
        self._rows = rows
        sample = rows[:_FIT_ROWS].astype(np.float64)  # rows arrive in random order
        features = rows.shape[1]
        knots = int(np.clip(len(sample) // (_ROWS_PER_TERM * features) - 1, 0, _MAX_KNOTS))
        self._mean, self._std = sample.mean(axis=0), sample.std(axis=0)
        self._std[self._std == 0] = 1
        standard = (sample - self._mean) / self._std
        self._knots = np.quantile(standard, np.linspace(0, 1, knots + 2)[1:-1], axis=0)
        self._owner = np.tile(np.arange(features), knots + 1)
        terms = self._terms(sample)
        self._centre = terms.mean(axis=0)
        self._gram = (terms - self._centre).T @ (terms - self._centre) / len(terms)

    def expected(self, sets: Sequence[Sequence[int]]) -> list[Matrix]:
        """For each set of columns, their values as predicted from all the other columns."""
        weights = np.hstack([self._weights(columns) for columns in sets])
        targets = np.concatenate(sets)
        predicted = np.empty((len(self._rows), len(targets)), self._rows.dtype)
        for at in range(0, len(self._rows), CHUNK_ROWS):
            terms = self._terms(self._rows[at : at + CHUNK_ROWS]) - self._centre
            predicted[at : at + CHUNK_ROWS] = (
                terms @ weights * self._std[targets] + self._mean[targets]
            )
        return np.split(predicted, np.cumsum([len(columns) for columns in sets])[:-1], axis=1)

    def _terms(self, rows: Matrix) -> Floats:
        standard = (rows - self._mean) / self._std
        return np.hstack([standard, *(np.maximum(standard - knot, 0) for knot in self._knots)])

    def _weights(self, columns: Sequence[int]) -> Floats:
        others = np.flatnonzero(~np.isin(self._owner, columns))
        # The ridge is only there to make duplicated terms solvable.
        gram = self._gram[np.ix_(others, others)] + 1e-10 * np.eye(len(others))
        weights = np.zeros((len(self._owner), len(columns)))
        weights[others] = np.linalg.solve(gram, self._gram[others][:, columns])
        return weights


def correlated_groups(rows: Matrix) -> list[list[int]]:
    """Groups in which every two features are strongly correlated."""
    from scipy.cluster.hierarchy import fcluster, linkage

    sample = rows[:_FIT_ROWS].astype(np.float64)
    varying = np.flatnonzero(np.ptp(sample, axis=0) > 0)
    if len(varying) < 2:
        return []
    distance = 1 - np.abs(np.corrcoef(sample[:, varying].T))[np.triu_indices(len(varying), 1)]
    labels = fcluster(linkage(distance.clip(0), "complete"), 1 - STRONG_CORRELATION, "distance")
    groups = (varying[labels == label].tolist() for label in np.unique(labels))
    return sorted(group for group in groups if len(group) > 1)
