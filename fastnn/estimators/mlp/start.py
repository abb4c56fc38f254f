"""An MLP estimator's first weights."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import RandomState

from fastnn.estimators.mlp.parameters import SCHEDULED_SOLVERS, activation_names, hidden_sizes
from fastnn.model.initialization import mark_as_drawn
from fastnn.model.network import Network
from fastnn.support.arrays import Rows

MAX_SEED = 2**31 - 1


def new_network(mlp: Any, X: Rows, random: RandomState) -> Network:
    """With scikit-learn's draw, unless the model has something that scikit-learn lacks."""
    sizes = [X.shape[1], *hidden_sizes(mlp), mlp.n_outputs_]
    activation = activation_names(mlp.activation)
    options = mlp._loss_options() | {
        "residual": mlp.residual,
        "layer_norm": mlp.layer_norm,
        "dtype": "float32" if X.dtype == np.float32 else "float64",
    }
    has_sines = "sin" in np.ravel(activation).tolist()
    if mlp.residual or mlp.layer_norm or has_sines or mlp.solver in SCHEDULED_SOLVERS:
        return Network(sizes, activation, seed=random.randint(MAX_SEED), **options)
    network = Network(sizes, activation, init="zeros", **options)
    _draw_as_scikit_learn(network, 2 if activation == "sigmoid" else 6, random)
    return network


def _draw_as_scikit_learn(network: Network, factor: int, random: RandomState) -> None:
    """Glorot and Bengio, "Understanding the difficulty of training deep feedforward neural
    networks", 2010.
    """
    layers = zip(network.weights, network.biases, pairwise(network.sizes), strict=True)
    for weights, biases, shape in layers:
        bound = math.sqrt(factor / sum(shape))
        weights[:] = random.uniform(-bound, bound, shape)
        biases[:] = random.uniform(-bound, bound, shape[1])
    mark_as_drawn(network)
