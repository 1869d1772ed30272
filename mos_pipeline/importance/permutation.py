"""Permutation importance (Breiman 2001): how PLCC changes when columns are shuffled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from mos_pipeline.base.parallel import ordered_map, with_progress
from mos_pipeline.base.statistics import Bootstrap, Codes, Floats, plcc, rmse, sums

Matrix = NDArray[np.floating]
Predict = Callable[[Matrix], Floats]

# Small enough for a model's layers to stay in the processor's cache.
CHUNK_ROWS = 16_384
_FIRST_SEED = 1000


@dataclass(frozen=True)
class Shuffle:
    """Columns that are shuffled together. With `expected`, only their departure from it is."""

    columns: Sequence[int]
    expected: Matrix | None = None


@dataclass(frozen=True)
class Effect:
    """What a shuffle did, with one value for each repeat."""

    plcc: Floats
    rmse: Floats
    interval: tuple[float, float]  # of the drop in PLCC; NaN without a bootstrap


class Experiment:
    def __init__(self, predict: Predict, rows: Matrix, target: Floats) -> None:
        self._predict, self._rows = predict, rows
        # Sums of squares keep their precision when the values are near zero.
        self._origin = target.mean()
        self._target = target - self._origin
        self._chunks = [slice(at, at + CHUNK_ROWS) for at in range(0, len(rows), CHUNK_ROWS)]
        scores = list(ordered_map(lambda chunk: predict(rows[chunk]), self._chunks))
        self.prediction = np.concatenate(scores)
        # Summed chunk by chunk like the shuffles, so that an unused feature drops by exactly 0.
        totals = reduce(np.add, map(self._sums, scores, self._chunks))
        self.plcc, self.rmse = float(plcc(totals)), float(rmse(totals))

    def effects(
        self, shuffles: Sequence[Shuffle], repeats: int, bootstrap: Bootstrap | None = None
    ) -> list[Effect]:
        def order(repeat: int) -> Codes:
            return np.random.default_rng(_FIRST_SEED + repeat).permutation(len(self._rows))

        def run(task: tuple[int, Codes, slice]) -> tuple[int, Floats, Floats | None]:
            repeat, donors, chunk = task
            return repeat, *self._shuffle_chunk(shuffles, donors, chunk, bootstrap)

        tasks = (
            (repeat, donors[chunk], chunk)
            for repeat, donors in enumerate(map(order, range(repeats)))
            for chunk in self._chunks
        )
        totals = np.zeros((len(shuffles), repeats, 6))
        paired = np.zeros((len(shuffles), bootstrap.size**2 if bootstrap else 0, 6))
        for repeat, chunk_totals, chunk_paired in with_progress(
            ordered_map(run, tasks), "chunks shuffled"
        ):
            totals[:, repeat] += chunk_totals
            paired += 0 if chunk_paired is None else chunk_paired
        intervals = (
            self._intervals(paired, bootstrap) if bootstrap else [(np.nan, np.nan)] * len(shuffles)
        )
        # A shuffle that makes the prediction constant leaves no correlation.
        return [
            Effect(np.nan_to_num(plcc(each)), rmse(each), interval)
            for each, interval in zip(totals, intervals, strict=True)
        ]

    def _shuffle_chunk(
        self, shuffles: Sequence[Shuffle], donors: Codes, chunk: slice, bootstrap: Bootstrap | None
    ) -> tuple[Floats, Floats | None]:
        """The sums for each shuffle; and the same by the blocks of a row and of its donor."""
        own, given = self._rows[chunk], self._rows.take(donors, axis=0)
        rows, totals, paired = own.copy(), [], []
        for shuffle in shuffles:
            values = given[:, shuffle.columns]
            if shuffle.expected is not None:
                values = values - shuffle.expected[donors] + shuffle.expected[chunk]
            rows[:, shuffle.columns] = values
            scores = self._predict(rows)
            rows[:, shuffle.columns] = own[:, shuffle.columns]
            if not np.isfinite(scores).all():
                raise FloatingPointError(shuffle.columns[0])
            totals.append(self._sums(scores, chunk))
            if bootstrap:
                pairs = bootstrap.blocks[chunk] * bootstrap.size + bootstrap.blocks[donors]
                paired.append(
                    sums(scores - self._origin, self._target[chunk], pairs, bootstrap.size**2)
                )
        return np.array(totals), np.array(paired) if bootstrap else None

    def _sums(self, scores: Floats, chunk: slice) -> Floats:
        return sums(scores - self._origin, self._target[chunk])

    def _intervals(self, paired: Floats, bootstrap: Bootstrap) -> list[tuple[float, float]]:
        """A shuffled row mixes two contents, so it is weighted by how often both are drawn.

        Weighting by the row's own content alone would hold the donors fixed, and miss their share
        of the uncertainty.
        """
        weights, size = bootstrap.weights, bootstrap.size
        baseline = plcc(bootstrap.resampled(self.prediction - self._origin, self._target))
        unshuffled = sums(self.prediction - self._origin, self._target, bootstrap.blocks, size)
        intervals = []
        for totals in paired:
            by_own = totals.reshape(size, size, 6).sum(axis=1)
            by_donor = (weights @ totals.reshape(size, size * 6)).reshape(-1, size, 6)
            shuffled = plcc(np.einsum("rb,rbs->rs", weights, by_donor))
            has_no_effect = np.allclose(
                by_own / by_own[:, :1], unshuffled / unshuffled[:, :1], 1e-9, 1e-12
            )
            intervals.append(
                (0.0, 0.0) if has_no_effect else bootstrap.interval(baseline - shuffled)
            )
        return intervals
