"""Between an MLP estimator's fitted attributes and its saved state."""

import math
from typing import Any

import numpy as np

from fastnn.model import saved_network
from fastnn.model.network import Network
from fastnn.support.arrays import Array

# For each key of `saved_keys.MLPKeys`, the attribute that it stands for.
ATTRIBUTES = {
    "coefs": "coefs_",
    "intercepts": "intercepts_",
    "gains": "gains_",
    "shifts": "shifts_",
    "residual": "_residual",
    "classes": "classes_",
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "n_layers": "n_layers_",
    "n_outputs": "n_outputs_",
    "output_activation": "out_activation_",
    "n_iter": "n_iter_",
    "n_rows_trained": "t_",
    "loss": "loss_",
    "loss_curve": "loss_curve_",
    "best_loss": "best_loss_",
    "validation_scores": "validation_scores_",
    "best_validation_score": "best_validation_score_",
    "optimizer": "_optimizer_state",
    "n_stalled_epochs": "_no_improvement_count",
    "rate_factor": "_rate_factor",
    "weight_seen": "_weight_seen",
    "split_random_state": "_split_random_state",
    "sparse_labels": "_sparse_labels",
}
# For each key of version 1, today's.
VERSION_1_KEYS = {
    "coefs_": "coefs",
    "intercepts_": "intercepts",
    "classes_": "classes",
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "n_layers_": "n_layers",
    "n_outputs_": "n_outputs",
    "out_activation_": "output_activation",
    "n_iter_": "n_iter",
    "t_": "n_rows_trained",
    "loss_": "loss",
    "loss_curve_": "loss_curve",
    "best_loss_": "best_loss",
    "validation_scores_": "validation_scores",
    "best_validation_score_": "best_validation_score",
    "_optimizer_state": "optimizer",
    "_no_improvement_count": "n_stalled_epochs",
    "_rate_factor": "rate_factor",
    "_weight_seen": "weight_seen",
    "_sparse_labels": "sparse_labels",
}


def state_of(mlp: Any) -> dict[str, Any] | None:
    attributes = vars(mlp)
    state = {key: attributes[name] for key, name in ATTRIBUTES.items() if name in attributes}
    _make_arrays(state)
    if "optimizer" in state:
        state["optimizer"] = saved_network.optimizer_state_of(state["optimizer"])
    return state or None


def _make_arrays(state: dict[str, Any]) -> None:
    """Users may set these attributes by hand, as lists."""
    for key in state.keys() & {"coefs", "intercepts", "gains", "shifts"}:
        state[key] = [np.asarray(tensor) for tensor in state[key]]
    if "classes" in state:
        state["classes"] = np.asarray(state["classes"])


def restore(mlp: Any, state: dict[str, Any]) -> None:
    vars(mlp).update({ATTRIBUTES[key]: value for key, value in state.items()})
    if "optimizer" in state:
        mlp._optimizer_state = saved_network.optimizer_of(state["optimizer"])


def upgraded(old: dict[str, Any], version: int) -> dict[str, Any]:
    state = {VERSION_1_KEYS[key]: value for key, value in old.items()}
    state["residual"] = False
    _make_arrays(state)
    if "optimizer" in state:
        state["optimizer"] = saved_network.upgraded_optimizer(state["optimizer"], version)
    if "weight_seen" in state:  # it held the sum of the weights, not their mean
        total, n_rows = state["weight_seen"]
        state["weight_seen"] = (total / n_rows if n_rows else 0.0), n_rows
    return state


def check(mlp: Any, network: Network) -> None:
    """Raise ValueError unless the attributes that both estimators have suit the network."""
    n_in, n_out = network.sizes[0], network.sizes[-1]
    if getattr(mlp, "n_features_in_", n_in) != n_in or getattr(mlp, "n_outputs_", n_out) != n_out:
        raise ValueError(f"n_features_in_ and n_outputs_ must suit the layers, {network.sizes}")
    if hasattr(mlp, "feature_names_in_"):
        _check_names(mlp.feature_names_in_, n_in)
    mean_weight, n_weighted_rows = mlp._weight_seen
    counts = getattr(mlp, "t_", 0), mlp._no_improvement_count, n_weighted_rows
    if not all(0 <= count < saved_network.MAX_COUNT for count in counts):
        raise ValueError("the counts of rows and epochs must be from 0 to 2**62 - 1")
    if not (0 <= mean_weight < math.inf and 0 <= mlp._rate_factor <= 1):
        raise ValueError("the mean weight or the learning rate's factor is out of range")
    # Weights that were replaced by hand leave a state of another size, which is never resumed.
    optimizer = saved_network.optimizer_state_of(mlp._optimizer_state)
    if optimizer is not None:
        moment = network.params if optimizer["velocity"] is None else optimizer["velocity"]
        saved_network.check_optimizer(optimizer, moment.size, moment.dtype)


def _check_names(names: Array, n_features: int) -> None:
    if names.shape != (n_features,) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"feature_names_in_ must hold {n_features} names")
