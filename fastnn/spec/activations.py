"""The activations in numpy. Each takes pre-activations, and returns values and slopes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnn.support.arrays import Array


class Activation(NamedTuple):
    apply: Callable[[Array], tuple[Array, Array]]
    # Deep networks start with weights of variance gain / n_in. No gain means 1.
    gain: float | None = None


def logistic(z: Array) -> Array:
    decay = np.exp(-np.abs(z))
    result: Array = np.where(z > 0, 1, decay) / (1 + decay)
    return result


def identity(z: Array) -> tuple[Array, Array]:
    return z, np.ones((), z.dtype)


def relu(z: Array) -> tuple[Array, Array]:
    return np.maximum(z, 0), z > 0


LEAK = 0.01


def leaky_relu(z: Array) -> tuple[Array, Array]:
    slope = np.where(z > 0, z.dtype.type(1), z.dtype.type(LEAK))
    return z * slope, slope


def sigmoid(z: Array) -> tuple[Array, Array]:
    value = logistic(z)
    return value, value * (1 - value)


def tanh(z: Array) -> tuple[Array, Array]:
    value = np.tanh(z)
    return value, 1 - value * value


SELU_SCALE, SELU_DEPTH = 1.0507009873554805, 1.7580993408473768


def selu(z: Array) -> tuple[Array, Array]:
    below = SELU_DEPTH * np.expm1(np.minimum(z, 0))
    return np.where(z > 0, SELU_SCALE * z, below), np.where(z > 0, SELU_SCALE, below + SELU_DEPTH)


def gelu(z: Array) -> tuple[Array, Array]:
    # numpy has no erfc, and prediction must not load SciPy.
    gate = 0.5 * np.asarray(np.frompyfunc(math.erfc, 1, 1)(z * -math.sqrt(0.5)), z.dtype)
    return z * gate, gate + z * np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def silu(z: Array) -> tuple[Array, Array]:
    gate = logistic(z)
    return z * gate, gate + z * gate * (1 - gate)


def softplus(z: Array) -> tuple[Array, Array]:
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))), logistic(z)


def sin(z: Array) -> tuple[Array, Array]:
    return np.sin(z), np.cos(z)


ACTIVATIONS = {
    "identity": Activation(identity),
    "relu": Activation(relu, gain=2),
    "leaky_relu": Activation(leaky_relu, gain=2),
    "sigmoid": Activation(sigmoid),
    "tanh": Activation(tanh),
    "selu": Activation(selu),
    "gelu": Activation(gelu, gain=2),
    "silu": Activation(silu, gain=2),
    "softplus": Activation(softplus, gain=2),
    "sin": Activation(sin),
}
