"""The losses in numpy.

Each takes logits, targets and one parameter for each output, and returns every output's loss and
its derivative by the logit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnn.spec.activations import logistic
from fastnn.support.arrays import Array


class Link(NamedTuple):
    """An output activation."""

    name: str
    apply: Callable[[Array], Array]
    # From outputs (rows, n_out, 1) and derivatives of the logits (rows, n_out, k), the outputs'.
    chain: Callable[[Array, Array], Array]


def softmax(z: Array) -> Array:
    shares = np.exp(z - z.max(axis=1, keepdims=True))
    result: Array = shares / shares.sum(axis=1, keepdims=True)
    return result


IDENTITY = Link("identity", lambda z: z, lambda _, slopes: slopes)
EXP = Link("exp", np.exp, lambda mean, slopes: mean * slopes)
SIGMOID = Link("sigmoid", logistic, lambda p, slopes: p * (1 - p) * slopes)
SOFTMAX = Link("softmax", softmax, lambda p, slopes: p * (slopes - (p * slopes).sum(1)[:, None]))


class Loss(NamedTuple):
    apply: Callable[[Array, Array, Array], tuple[Array, Array]]
    link: Link = IDENTITY
    lowest_target: float = -math.inf
    highest_target: float = math.inf

    @property
    def classifies(self) -> bool:
        return self.link in (SIGMOID, SOFTMAX)


def squared_error(z: Array, y: Array, _: Array) -> tuple[Array, Array]:
    residual = z - y
    return 0.5 * residual * residual, residual


def absolute_error(z: Array, y: Array, _: Array) -> tuple[Array, Array]:
    return np.abs(z - y), np.sign(z - y)


def huber(z: Array, y: Array, delta: Array) -> tuple[Array, Array]:
    clipped = np.clip(z - y, -delta, delta)
    return clipped * (z - y - 0.5 * clipped), clipped


def quantile(z: Array, y: Array, level: Array) -> tuple[Array, Array]:
    slope: Array = (z > y) - level
    return slope * (z - y), slope


def poisson(z: Array, y: Array, _: Array) -> tuple[Array, Array]:
    excess = np.exp(z) - y
    return y * (np.log(np.maximum(y, 1e-30)) - z) + excess, excess


def binary_cross_entropy(z: Array, y: Array, _: Array) -> tuple[Array, Array]:
    return np.maximum(z, 0) - y * z + np.log1p(np.exp(-np.abs(z))), logistic(z) - y


def cross_entropy(z: Array, y: Array, _: Array) -> tuple[Array, Array]:
    lowered = z - z.max(axis=1, keepdims=True)
    shares = np.exp(lowered)
    total = shares.sum(axis=1, keepdims=True)
    return y * (np.log(total) - lowered), shares * (y.sum(axis=1, keepdims=True) / total) - y


LOSSES = {
    "squared_error": Loss(squared_error),
    "absolute_error": Loss(absolute_error),
    "huber": Loss(huber),
    "quantile": Loss(quantile),
    "poisson": Loss(poisson, EXP, 0),
    "binary_cross_entropy": Loss(binary_cross_entropy, SIGMOID, 0, 1),
    "cross_entropy": Loss(cross_entropy, SOFTMAX, 0, 1),
}
