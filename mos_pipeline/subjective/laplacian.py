"""The pseudo-inverse of a connected graph's Laplacian: its product with a vector, and its diagonal.

Link `i` joins the nodes `ends[0, i]` and `ends[1, i]`, has a positive weight, and is given once.
In a large graph, nodes with few neighbours are eliminated exactly, which takes chains and trees
apart. The core that remains is small, and is inverted, or well connected, and is sampled.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.csgraph import dijkstra, laplacian
from scipy.sparse.linalg import LinearOperator, cg

from mos_pipeline.base.parallel import ordered_map
from mos_pipeline.base.statistics import Codes, Floats, weighted_counts

_SMALL, _INVERTIBLE = 500, 3000  # nodes of a matrix that is inverted at every step, and once
_FEW_NEIGHBOURS = 14  # Eliminating a node links each of its neighbours to all the others.
_LEAST_ELIMINATED = 0.02  # the share of the nodes that is worth a round
_SAMPLES = 96  # of the covariance of a core that is too large to invert
_ROUGH = 1e-3  # the tolerance of a sample, far below the error of sampling


def solve(ends: Codes, weights: Floats, right: Floats) -> Floats:
    """The pseudo-inverse times `right`, whose sum is zero. The result may be off by a constant."""
    if len(right) <= _SMALL:
        return np.linalg.solve(_pinned(ends, weights), right).astype(np.float64)
    return _factorised(_links(ends, weights)).solve(right)


def variances(ends: Codes, weights: Floats) -> Floats:
    """The diagonal of the pseudo-inverse."""
    if (size := int(ends.max()) + 1) <= _SMALL:
        return np.linalg.inv(_pinned(ends, weights)).diagonal() - 1 / size
    factors = _factorised(_links(ends, weights))
    known, sampled = factors.covariance()
    # Centring takes a covariance C to C - 2 C 1 / n + 1' C 1 / n^2 on the diagonal.
    means = factors.solve(np.full(size, 1 / size))
    return known.diagonal() + (sampled**2).sum(axis=1) - 2 * means + means.mean()


def _links(ends: Codes, weights: Floats) -> sparse.csr_array:
    return sparse.csr_array((np.tile(weights, 2), tuple(np.hstack([ends, ends[::-1]]))))


def _pinned(ends: Codes, weights: Floats) -> Floats:
    """The dense Laplacian plus 1/n, whose inverse is the pseudo-inverse plus 1/n."""
    links = np.zeros([ends.max() + 1] * 2)
    links[*ends] = links[*ends[::-1]] = weights
    return np.diag(links.sum(axis=1)) - links + 1 / len(links)


def _factorised(links: sparse.csr_array) -> "_Elimination | _Core":
    """Eliminate the nodes that have fewer neighbours than each of those. Chance breaks ties."""
    cost = np.diff(links.indptr) + np.random.default_rng(0).random(size := links.shape[0])
    rivals = np.minimum.reduceat(cost[links.indices], links.indptr[:-1])
    is_gone = cost < np.minimum(rivals, _FEW_NEIGHBOURS + 1)
    is_worthwhile = size > _SMALL and _LEAST_ELIMINATED * size < is_gone.sum() < size - 1
    return _Elimination(links, is_gone) if is_worthwhile else _Core(links)


class _Elimination:
    """A round of Gaussian elimination, of nodes of which no two are neighbours."""

    def __init__(self, links: sparse.csr_array, is_gone: NDArray[np.bool_]) -> None:
        self.gone, self.kept = np.flatnonzero(is_gone), np.flatnonzero(~is_gone)
        self.order = np.argsort(np.r_[self.gone, self.kept])
        across = links[self.gone][:, self.kept]
        self.degree = across.sum(axis=1)
        self.shares = sparse.diags_array(1 / self.degree) @ across
        added = across.T @ self.shares
        added -= sparse.diags_array(added.diagonal())
        self.rest = _factorised(links[self.kept][:, self.kept] + added)

    def solve(self, right: Floats) -> Floats:
        kept = self.rest.solve(right[self.kept] + right[self.gone] @ self.shares)
        return np.r_[right[self.gone] / self.degree + self.shares @ kept, kept][self.order]

    def covariance(self) -> tuple[sparse.csr_array, Floats]:
        """Takahashi's recurrence, which needs the inverse only between neighbours."""
        known, sampled = self.rest.covariance()
        across = (self.shares @ known).multiply(self.shares.astype(bool))
        own = sparse.diags_array(1 / self.degree + across.multiply(self.shares).sum(axis=1))
        known = sparse.block_array([[own, across], [across.T, known]], format="csr")
        return known[self.order][:, self.order], np.r_[self.shares @ sampled, sampled][self.order]


class _Core:
    """Solved by conjugate gradients. The preconditioner is exact for whole regions of nodes."""

    def __init__(self, links: sparse.csr_array) -> None:
        self.links, self.matrix, self.degree = links, laplacian(links).tocsr(), links.sum(axis=1)
        centres = np.random.default_rng(0).permutation(size := len(self.degree))[:_SMALL]
        *_, nearest = dijkstra(links, True, centres, True, unweighted=True, min_only=True)
        region = np.unique(nearest, return_inverse=True)[1]
        members = sparse.csr_array((np.ones(size), (region, np.arange(size))))
        between = linalg.inv((members @ self.matrix @ members.T).toarray() + 1 / len(centres))
        self.guide = LinearOperator(
            links.shape, lambda x: x / self.degree + (between @ (members @ x))[region], dtype=float
        )

    def solve(self, right: Floats, tolerance: float = 1e-7) -> Floats:
        values = cg(self.matrix, right - right.mean(), M=self.guide, rtol=tolerance, atol=1e-14)[0]
        return values - values.mean()

    def covariance(self) -> tuple[sparse.csr_array, Floats]:
        """K and F, for which the pseudo-inverse is K + F F' on the diagonal and the links."""
        if (size := len(self.degree)) <= _INVERTIBLE:
            inverse = linalg.inv(self.matrix.toarray() + 1 / size, overwrite_a=True) - 1 / size
            pattern = self.links.astype(bool) + sparse.eye_array(size, dtype=bool)
            return pattern.multiply(inverse).tocsr(), np.zeros((size, 0))
        # With L = D - W and S = inv(D) W, inv(L) = inv(D) + S inv(D) + S inv(L) S'. Only the last
        # term is sampled, and of that not the directions of most variance, such as those between
        # loosely tied groups.
        rng, links = np.random.default_rng(0), sparse.triu(self.links, format="coo")

        def noise() -> Floats:
            flows = np.sqrt(links.data) * rng.normal(size=links.nnz)
            return np.subtract(*(weighted_counts(end, flows, size) for end in links.coords))

        def solved(draw: Callable[[], Floats]) -> Floats:
            rights = (draw() for _ in range(_SAMPLES))
            return np.column_stack([*ordered_map(lambda right: self.solve(right, _ROUGH), rights)])

        loose, draws = solved(lambda: rng.normal(size=size)), solved(noise)
        energies, directions = linalg.eigh(loose.T @ (self.matrix @ loose))
        loose = loose @ (directions / np.sqrt(energies))
        draws -= loose @ (loose.T @ (self.matrix @ draws))
        shares = (scaling := sparse.diags_array(1 / self.degree)) @ self.links
        return scaling + shares @ scaling, shares @ np.c_[loose, draws / np.sqrt(_SAMPLES)]
