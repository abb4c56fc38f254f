"""Fits the encoding: each number's scale and knots, and how large each input starts out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnn.estimators.tabular.cuts import Step, find_cuts, find_steps
from fastnn.estimators.tabular.reading.number_format import HUGE
from fastnn.estimators.tabular.recipe import Recipe
from fastnn.estimators.tabular.statistics import sorted_quantiles
from fastnn.estimators.tabular.vocabulary import Evidence, Settled
from fastnn.spec.encoding import Encoding
from fastnn.support.arrays import Array

# The sizes of the kinds of input, which set how fast each is learnt.
VALUE_SCALE, RAMP_SCALE, FLAG_SCALE = 3.0, 2.0, 0.8
BEND = 1 / 3  # a value approaches three interquartile ranges, but never reaches them
RAMP_BUDGET = 400  # which a wide table's numbers share
MAX_ROWS = 50_000  # that knots are fitted to
QUARTILES = np.linspace(0, 1, 5)
MIN_TAIL_ROWS = 5


class Feature(NamedTuple):
    """One feature's entries of the encoding, and a scale for each of its inputs."""

    scales: Array
    is_number: bool = False
    n_flags: int = 0
    median: float = 0.0
    spread: float = 1.0
    bend: float = 0.0
    flags_gaps: bool = False
    knots: Array = np.empty(0)


def as_encoding(features: list[Feature]) -> Encoding:
    return Encoding(
        is_number=np.array([feature.is_number for feature in features], bool),
        n_flags=np.array([feature.n_flags for feature in features], np.int64),
        medians=np.array([feature.median for feature in features], np.float64),
        spreads=np.array([feature.spread for feature in features], np.float64),
        bends=np.array([feature.bend for feature in features], np.float64),
        flags_gaps=np.array([feature.flags_gaps for feature in features], bool),
        n_knots=np.array([len(feature.knots) for feature in features], np.int64),
        knots=np.concatenate([feature.knots for feature in features], dtype=np.float64),
    )


def category_feature(n_flags: int) -> Feature:
    return Feature(np.full(n_flags, FLAG_SCALE), n_flags=n_flags)


MEAN_FEATURE = Feature(np.ones(1), is_number=True)


def fit_encoding(
    columns: list[Settled],
    features: Array,
    evidence: Evidence,
    recipe: Recipe,
    check_time: Callable[[], None],
) -> tuple[Encoding, Array]:
    """The encoding of these features, and a scale for each input."""
    n_numbers = sum(settled.column.n_numbers for settled in columns)
    n_quantiles = min(max(RAMP_BUDGET // max(n_numbers, 1), 1), recipe.n_quantiles)
    has_ramps = n_numbers <= RAMP_BUDGET
    n_cuts = min(RAMP_BUDGET // max(n_numbers, 1), recipe.n_cuts)
    n_leaves = recipe.n_leaves if has_ramps else 0
    steps = find_steps(features, evidence.guide, evidence.weights, n_leaves)
    fitted: list[Feature] = []
    for settled in columns:
        check_time()
        for _ in range(settled.column.n_numbers):
            x, own_steps = features[:, len(fitted)], steps.get(len(fitted), [])
            fitted.append(_fit_number(x, evidence, n_quantiles, n_cuts, own_steps, recipe))
        if settled.column.labels:
            fitted.append(category_feature(settled.n_flags))
            fitted += [MEAN_FEATURE] * settled.column.means.shape[1]
    fitted = fitted or [MEAN_FEATURE]
    return as_encoding(fitted), np.concatenate([feature.scales for feature in fitted])


def _fit_number(
    x: Array, evidence: Evidence, n_quantiles: int, n_cuts: int, steps: list[Step], recipe: Recipe
) -> Feature:
    rows = np.flatnonzero(~np.isnan(x))
    has_gaps = len(rows) < len(x)
    scales = [VALUE_SCALE] + [FLAG_SCALE] * has_gaps
    if not len(rows):
        return Feature(np.array(scales), True, flags_gaps=True)
    if len(rows) > MAX_ROWS:  # the ends stay, so that the knots span all of training
        ends = rows[[x[rows].argmin(), x[rows].argmax()]]
        rows = np.append(rows[:: len(rows) // MAX_ROWS + 1], ends)
    rows = rows[np.argsort(x[rows])]
    x, weights = x[rows], evidence.weights[rows]

    low, lower, median, upper, high = sorted_quantiles(x, weights, QUARTILES).tolist()
    spread = upper - lower or (high - low) / 2 or 1.0
    without_ramps = Feature(np.array(scales), True, 0, median, spread, BEND, has_gaps)
    if n_quantiles == 1 and not n_cuts:
        return without_ramps

    guide = evidence.guide[rows]
    quantiles = sorted_quantiles(x, weights, np.linspace(0, 1, n_quantiles + 1))
    cuts = find_cuts(x, guide, weights, n_cuts) if n_cuts else []
    knots = np.unique([*quantiles, *cuts, *(side for step in steps for side in step[:2])])
    knots = knots[np.diff(knots, prepend=-np.inf) > 1 / HUGE]
    if len(knots) < 3:  # the value says as much
        return without_ramps

    heights = np.full(len(knots) - 1, RAMP_SCALE / (len(knots) - 1) ** 0.5)
    for step in steps:
        ramp = min(int(np.searchsorted(knots, step.below)), len(heights) - 1)
        heights[ramp] = max(heights[ramp], recipe.step_scale * min(step.size, 2))
    if recipe.tail_scale:
        for ramp in np.flatnonzero(np.diff(knots) > spread).tolist():
            rise = _rise(x, guide, weights, knots[ramp], knots[ramp + 1])
            heights[ramp] = max(heights[ramp], recipe.tail_scale * rise)
    return without_ramps._replace(scales=np.append(scales, heights), knots=knots)


def _rise(x: Array, guide: Array, weights: Array, start: float, end: float) -> float:
    """How far the target surely rises or falls along a ramp.

    In a long tail that can be tens of standard deviations, which a ramp of the usual height could
    only reach through weights too large to learn.
    """
    rows = slice(np.searchsorted(x, start), np.searchsorted(x, end, "right"))
    guide, weights = guide[rows], weights[rows]
    if len(weights) < MIN_TAIL_ROWS:
        return 0.0
    along = (x[rows] - start) / (end - start)
    along -= np.average(along, weights=weights)
    guide = guide - np.average(guide, axis=0, weights=weights)
    leverage = np.einsum("r,r,r->", weights, along, along) + 1e-12
    slopes = np.einsum("r,r,rg->g", weights, along, guide) / leverage
    noise = np.average(np.square(guide - along[:, None] * slopes).sum(axis=1), weights=weights)
    return float(np.sqrt(np.square(slopes).sum()) - 3 * np.sqrt(noise / leverage))
