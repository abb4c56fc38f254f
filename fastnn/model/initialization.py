"""Initial weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn.spec.activations import ACTIVATIONS
from fastnn.support.arrays import Array, row_tiles
from fastnn.support.options import check_choice, check_number


def initialize(
    weights: Sequence[Array], activations: Sequence[str], init: str, scale: float | None, seed: Any
) -> None:
    """Draw the weights in place. Without a scale, their variance suits each layer's activation."""
    check_choice("init", init, ("uniform", "normal", "zeros"))
    if scale is not None:
        scale = check_number("init_scale", scale, "(0, inf)")
    if init == "zeros":
        return
    rng = np.random.default_rng(seed)
    for layer, activation in zip(weights, (*activations, "identity"), strict=True):
        (n_in, n_out), gain = layer.shape, ACTIVATIONS[activation].gain
        variance = gain / n_in if gain else 2 / (n_in + n_out)
        spread = scale or math.sqrt(3 * variance if init == "uniform" else variance)
        for rows in row_tiles(n_in, n_out):
            shape = layer[rows].shape
            draws = rng.uniform(-1, 1, shape) if init == "uniform" else rng.standard_normal(shape)
            layer[rows] = spread * draws
