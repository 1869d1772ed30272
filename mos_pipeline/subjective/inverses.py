"""Stand-ins for the pseudo-inverse of a connected graph's Laplacian: exact, rough and sampled."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import dijkstra, laplacian
from scipy.sparse.linalg import LinearOperator, cg

from mos_pipeline.base.statistics import Floats, weighted_counts

_REGIONS = 1000
_SAMPLES = 48


def inverted(weights: sparse.csr_array) -> Floats:
    """The pseudo-inverse plus a constant, as a dense matrix."""
    return linalg.inv(laplacian(weights).toarray() + 1 / weights.shape[0], overwrite_a=True)


def rough_inverse(weights: sparse.csr_array) -> LinearOperator:
    """A preconditioner: each node on its own, plus the exact answer for whole regions of nodes."""
    size, degree = weights.shape[0], weights.sum(axis=1)
    centres = np.random.default_rng(0).permutation(size)[:_REGIONS]
    *_, nearest = dijkstra(
        weights, indices=centres, return_predecessors=True, unweighted=True, min_only=True
    )
    region = np.unique(nearest, return_inverse=True)[1]
    members = sparse.csr_array((np.ones(size), (region, np.arange(size))))
    between = inverted(members @ weights @ members.T)
    return LinearOperator(
        weights.shape, lambda x: x / degree + (between @ (members @ x))[region], dtype=float
    )


def covariance_factor(weights: sparse.csr_array, guide: LinearOperator) -> Floats:
    """A few columns F for which F F' estimates the pseudo-inverse.

    The directions of most variance, such as those between loosely tied groups, are found and
    taken exactly. The rest are random draws.
    """
    rng, matrix, size = np.random.default_rng(0), laplacian(weights).tocsr(), weights.shape[0]
    links = sparse.triu(weights, format="coo")

    def solved(flows: Floats) -> Floats:
        return cg(matrix, flows - flows.mean(), M=guide, rtol=1e-7)[0]

    def draw() -> Floats:
        flows = np.sqrt(links.data) * rng.normal(size=links.nnz)
        leaving, entering = (weighted_counts(end, flows, size) for end in links.coords)
        return solved(leaving - entering)

    loose = np.column_stack([solved(rng.normal(size=size)) for _ in range(_SAMPLES)])
    energies, directions = linalg.eigh(loose.T @ (matrix @ loose))
    loose = loose @ (directions / np.sqrt(energies))
    draws = np.column_stack([draw() for _ in range(_SAMPLES)])
    draws -= loose @ (loose.T @ (matrix @ draws))
    return np.c_[loose, draws / np.sqrt(_SAMPLES)]
