"""Finds the values of a number at which the target jumps, as a tree on that column alone would."""

import heapq

import numpy as np

from fastnn.support.arrays import Array

MAX_ROWS, MAX_CANDIDATES = 50_000, 255
MIN_ROWS = 8  # on each side of a cut
MIN_GAIN = 10  # in squares of a target of unit variance; noise gives about 1 for each candidate


def find_cuts(x: Array, targets: Array, count: int) -> list[float]:
    """The neighbouring values on both sides of up to `count` cuts, the best first."""
    step = len(x) // MAX_ROWS + 1
    order = step * np.argsort(x[::step])
    x = x[order]
    candidates = np.flatnonzero(x[1:] > x[:-1]) + 1
    if len(candidates) > MAX_CANDIDATES:
        ranks = np.arange(1, MAX_CANDIDATES + 1) * len(x) // (MAX_CANDIDATES + 1)
        candidates = np.unique(candidates.take(np.searchsorted(candidates, ranks), mode="clip"))
    edges = np.concatenate([[0], candidates, [len(x)]])
    sums = np.zeros((len(edges), targets.shape[1]))
    np.cumsum(np.add.reduceat(targets[order], edges[:-1]), axis=0, out=sums[1:])
    splits: list[tuple[float, int, int, int]] = []

    def offer_best_split(first: int, last: int) -> None:
        if last - first > 1:
            below, n_rows = edges[first + 1 : last] - edges[first], edges[last] - edges[first]
            mean = (sums[last] - sums[first]) / n_rows
            excess = sums[first + 1 : last] - sums[first] - below[:, None] * mean
            gains = np.einsum("ij,ij->i", excess, excess) * n_rows / (below * (n_rows - below))
            gains[np.minimum(below, n_rows - below) < MIN_ROWS] = 0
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
