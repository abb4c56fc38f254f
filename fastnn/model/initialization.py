"""Initial parameters, and the record that a network still holds them.

A wide start keeps signals alive through many layers (He, Zhang, Ren and Sun, "Delving Deep into
Rectifiers", 2015). A narrow one, such as PyTorch's, begins nearer to a linear model, and ends with
less test error. So shallow networks start narrow, and deeper ones ever nearer to the wide start.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_intdigest

from fastnn.spec.activations import ACTIVATIONS
from fastnn.spec.architecture import Architecture
from fastnn.spec.layers import Residual
from fastnn.support.arrays import Array
from fastnn.support.options import check_choice, check_number

if TYPE_CHECKING:
    from fastnn.model.network import Network

NARROW_GAIN = 1 / 3  # a gain is the weights' variance times the layer's inputs
DRAWS_AT_ONCE = 1 << 14  # they stay in cache
SHALLOW = 2  # hidden layers, up to which the start is wholly narrow
# Sitzmann, Martel, Bergman, Lindell and Wetzstein, "Implicit Neural Representations with Periodic
# Activation Functions" (SIREN), 2020. Their factor inside each sine is here a part of the weights.
SIREN_FREQUENCY = 30
SIREN_GAIN = 2


def initialize(network: "Network", init: str, scale: float | None, seed: Any) -> None:
    """Draw the parameters of a network that is all zeros."""
    check_choice("init", init, ("uniform", "normal", "zeros"))
    if scale is not None:
        scale = check_number("init_scale", scale, "(0, inf)")
    architecture = network.architecture
    for gains in architecture.views("gains", network.params):
        gains[:] = 1
    if init == "zeros":
        return
    rng = np.random.default_rng(seed)
    for number, (weights, biases) in enumerate(zip(network.weights, network.biases, strict=True)):
        if scale is not None:  # as in textbooks, whose biases start at zero
            _draw(weights, init, scale, rng)
            continue
        weights_variance, biases_variance = _variances(architecture, number)
        for values, variance in (weights, weights_variance), (biases, biases_variance):
            _draw(values, init, math.sqrt(3 * variance if init == "uniform" else variance), rng)
    mark_as_drawn(network)


def _draw(values: Array, init: str, spread: float, rng: np.random.Generator) -> None:
    """`spread` is the uniform's bound, or the normal's deviation."""
    flat = values.reshape(-1)
    buffer = np.empty(min(len(flat), DRAWS_AT_ONCE))  # float64, so that a seed suits either dtype
    for first in range(0, len(flat), DRAWS_AT_ONCE):
        part = flat[first : first + DRAWS_AT_ONCE]
        draws = buffer[: len(part)]
        if init == "uniform":
            rng.random(out=draws)
            draws -= 0.5
            np.multiply(draws, 2 * spread, out=part)
        else:
            rng.standard_normal(out=draws)
            np.multiply(draws, spread, out=part)


def _variances(architecture: Architecture, number: int) -> tuple[float, float]:
    """Of the weights and of the biases of one dense layer."""
    n_in, activations = architecture.sizes[number], architecture.activations
    branches = [layer.number for layer in architecture.layers if isinstance(layer, Residual)]
    narrow = NARROW_GAIN / n_in
    if number == len(activations):
        if activations[-1:] == ("sin",):
            return SIREN_GAIN / SIREN_FREQUENCY**2 / n_in, narrow
        # Each branch adds to what the last layer reads.
        return narrow / (1 + len(branches)), narrow
    if activations[number] == "sin":
        if number == 0:
            return (SIREN_FREQUENCY / n_in) ** 2 / 3, SIREN_FREQUENCY**2 * narrow
        return SIREN_GAIN / n_in, SIREN_FREQUENCY**2 * narrow
    if number in branches:
        # However many branches there are, together they add about as much as one would.
        share = 1 if architecture.layer_norm else 1 / len(branches)
        return share * narrow, share * narrow
    if activations[number] == "selu":  # its layers normalise themselves only at this gain
        return 1 / n_in, 0
    wide_gain = ACTIVATIONS[activations[number]].gain or 1
    depth = len(activations) - len(branches)
    narrowness = min(SHALLOW / depth, 1) ** 2
    gain: float = NARROW_GAIN**narrowness * wide_gain ** (1 - narrowness)
    return gain / n_in, narrow


def mark_as_drawn(network: "Network") -> None:
    """Record that the parameters are a random draw, which a solver may fit to the data's units."""
    network._draw = float(network.params[-1]), xxh3_64_intdigest(network.params.data)


def is_drawn(network: "Network") -> bool:
    """Whether they still are. They can be written through any view, so only their bits can tell."""
    if network._draw is None:
        return False
    last_bias, checksum = network._draw
    # Training moves the last bias, which spares most networks the checksum.
    return (
        float(network.params[-1]) == last_bias
        and xxh3_64_intdigest(network.params.data) == checksum
    )
