"""How often the 95% interval of a drop covers the truth, on clustered data with a known answer.

Usage: python -m benchmarks.coverage
"""

import numpy as np

from mos_pipeline.base.statistics import Bootstrap
from mos_pipeline.importance.permutation import Experiment, Shuffle

WEIGHTS = np.array([3.0, 2.0, 1.0])
NOISE = 1.0
ROWS_PER_CONTENT = 60


def coverage(contents: int, trials: int) -> np.ndarray:
    """The share of trials covered, for each feature of a linear model.

    Half of the variance of each feature, and of the noise, lies between contents. Shuffling one
    of several independent features removes its share of the covariance, which gives the truth.
    """
    signal = WEIGHTS @ WEIGHTS
    truth = WEIGHTS**2 / np.sqrt(signal * (signal + NOISE**2))
    content = np.arange(contents).repeat(ROWS_PER_CONTENT)
    covered = []
    for trial in range(trials):
        rng = np.random.default_rng(trial)
        draws = rng.normal(size=(contents, 4))[content] + rng.normal(size=(len(content), 4))
        rows, noise = draws[:, :3] / np.sqrt(2), draws[:, 3] / np.sqrt(2)
        experiment = Experiment(lambda rows: rows @ WEIGHTS, rows, rows @ WEIGHTS + NOISE * noise)
        shuffles = [Shuffle([column]) for column in range(3)]
        effects = experiment.effects(shuffles, 5, Bootstrap(content, trial))
        low, high = np.transpose(effects.intervals)
        covered.append((low <= truth) & (truth <= high))
    return np.mean(covered, axis=0)


if __name__ == "__main__":
    for contents in (6, 10, 17, 50, 200):
        shares = coverage(contents, trials=1000)
        print(f"{contents:4} contents: {shares.mean():.1%} covered; by feature {shares}")
