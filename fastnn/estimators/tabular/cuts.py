"""Finds the values of a number at which the target jumps."""

import heapq
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from fastnn.support.arrays import Array

MAX_CANDIDATES = 255
MIN_ROWS = 8  # on each side of a cut
MIN_GAIN = 10  # in squares of a target of unit variance; noise gives about 1 for each candidate
TREE_ROWS, TREE_CELLS = 6000, 200_000
NEIGHBOURS = 12  # on each side of a split, which show whether the target jumps there
MIN_JUMP = 4.0  # standard errors


class Step(NamedTuple):
    """A jump of the target between two neighbouring values of a feature."""

    below: float
    above: float
    size: float  # in the target's standard deviations


def find_cuts(x: Array, guide: Array, weights: Array, count: int) -> list[float]:
    """The neighbouring values on both sides of up to `count` cuts, the best first.

    They are the splits of a tree on this column alone. The rows come in the order of x.
    """
    candidates = np.flatnonzero(x[1:] > x[:-1]) + 1
    if len(candidates) > MAX_CANDIDATES:
        ranks = np.arange(1, MAX_CANDIDATES + 1) * len(x) // (MAX_CANDIDATES + 1)
        candidates = np.unique(candidates.take(np.searchsorted(candidates, ranks), mode="clip"))
    edges = np.concatenate([[0], candidates, [len(x)]])
    totals, sums = np.zeros(len(edges)), np.zeros((len(edges), guide.shape[1]))  # up to each edge
    np.cumsum(np.add.reduceat(weights, edges[:-1]), out=totals[1:])
    np.cumsum(np.add.reduceat(weights[:, None] * guide, edges[:-1]), axis=0, out=sums[1:])
    splits: list[tuple[float, int, int, int]] = []

    def offer_best_split(first: int, last: int) -> None:
        total = totals[last] - totals[first]
        if last - first < 2 or total < 2 * MIN_ROWS:
            return
        below = totals[first + 1 : last] - totals[first]
        mean = (sums[last] - sums[first]) / total
        excess = sums[first + 1 : last] - sums[first] - below[:, None] * mean
        gains = np.einsum("ij,ij->i", excess, excess) * total / (below * (total - below) + 1e-9)
        gains[np.minimum(below, total - below) < MIN_ROWS] = 0
        if gains[best := int(gains.argmax())] > MIN_GAIN:
            heapq.heappush(splits, (-gains[best], first, first + 1 + best, last))

    offer_best_split(0, len(edges) - 1)
    sides: list[float] = []
    while splits and len(sides) < 2 * count:
        _, first, cut, last = heapq.heappop(splits)
        sides += [x[edges[cut] - 1], x[edges[cut]]]
        offer_best_split(first, cut)
        offer_best_split(cut, last)
    return sides


def find_steps(
    features: Array, guide: Array, weights: Array, n_leaves: int
) -> dict[int, list[Step]]:
    """By feature, the thresholds of rules such as "x > 3 and y < 2", from a small tree.

    A tree splits smooth slopes too. A split is a step only if the target jumps right at it.
    """
    n_rows = min(TREE_ROWS, TREE_CELLS // features.shape[1])
    if min(n_rows, len(features)) < 20 * NEIGHBOURS or n_leaves < 2:
        return {}
    rows = slice(None, None, -(-len(features) // n_rows))
    features, guide, weights = features[rows], guide[rows], weights[rows]
    # The tree works in float32, which would merge close values. Ranks keep them apart.
    values, ranks = zip(*(np.unique(x, return_inverse=True) for x in features.T), strict=True)
    ranked = np.column_stack(ranks).astype(np.float32)
    tree = DecisionTreeRegressor(max_leaf_nodes=n_leaves, min_samples_leaf=5, random_state=0)
    paths = tree.fit(ranked, guide, weights).decision_path(ranked).tocsc()

    steps: dict[int, list[Step]] = {}
    for node in np.flatnonzero(tree.tree_.feature >= 0).tolist():
        feature, threshold = int(tree.tree_.feature[node]), tree.tree_.threshold[node]
        inside = paths.indices[paths.indptr[node] : paths.indptr[node + 1]]
        inside = inside[np.argsort(ranked[inside, feature], kind="stable")]
        split = np.searchsorted(ranked[inside, feature], threshold)
        left = guide[inside[max(split - NEIGHBOURS, 0) : split]]
        right = guide[inside[split : split + NEIGHBOURS]]
        jump = np.square(left.mean(axis=0) - right.mean(axis=0)).sum()
        error = sum(side.var(axis=0).sum() / (len(side) - 1) for side in (left, right))
        below, above = values[feature][int(threshold) : int(threshold) + 2]
        if jump > MIN_JUMP**2 * error and not np.isnan(above):
            steps.setdefault(feature, []).append(Step(below, above, float(np.sqrt(jump))))
    return steps
