"""Trains the folds side by side, and folds the blend into their networks."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from fastnn.backends.config import config_context, settings
from fastnn.estimators.tabular.blend import blend
from fastnn.estimators.tabular.recipe import Recipe
from fastnn.estimators.tabular.stages import FEWEST_EPOCHS, Task, train_fold
from fastnn.model.network import Network
from fastnn.support.arrays import Array
from fastnn.support.blas import one_blas_thread

MODEST_FLOPS = 5e10  # a second, on one thread
ALWAYS_AFFORDABLE_ROWS = 5000


def affordable_rows(recipe: Recipe, n_inputs: int, seconds: float) -> float:
    """In a short time, a few epochs on a sample beat preparing all rows and training on none."""
    layers = (layer for stage in recipe.stages for layer in pairwise((n_inputs, *stage.hidden)))
    row_flops = 6 * sum(map(math.prod, layers)) * FEWEST_EPOCHS * recipe.n_trained_folds
    return max(seconds * settings()[1] * MODEST_FLOPS / row_flops, ALWAYS_AFFORDABLE_ROWS)


def _train_folds(task: Task, held: list[Array], seed: int, seconds: float) -> list[list[Network]]:
    backend, n_threads = settings()
    n_workers = min(n_threads, len(held))
    seconds /= math.ceil(len(held) / n_workers)

    def train(fold: int) -> list[Network]:
        with config_context(backend=backend, n_threads=n_threads // n_workers):
            return train_fold(task, held[fold], seed + fold, seconds)

    pool = ThreadPoolExecutor(n_workers)
    try:
        return list(pool.map(train, range(len(held))))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for an epoch's end


def train_ensemble(task: Task, folds: Array, seed: int, seconds: float) -> list[list[Network]]:
    """For each fold, networks whose logits sum to its prediction."""
    held = [folds == fold for fold in range(task.recipe.n_trained_folds)]
    ensemble = _train_folds(task, held, seed, seconds)
    n_stages, rows = len(ensemble[0]), np.concatenate([np.flatnonzero(mask) for mask in held])
    shares, shift = np.full(n_stages, 1 / n_stages), np.zeros(1)
    if len(rows) and task.recipe.calibrates:
        logits = [
            [network.predict(task.inputs[mask], logits=True) for network in networks]
            for networks, mask in zip(ensemble, held, strict=True)
        ]
        weights = np.ones(len(rows)) if task.weights is None else task.weights[rows]
        with one_blas_thread:
            shares, shift = blend(
                ensemble[0][0], np.concatenate(logits, axis=1, dtype=float), task.Y[rows], weights
            )
    for networks in ensemble:
        for network, share in zip(networks, shares, strict=True):
            network.weights[-1][:] *= share
            network.biases[-1][:] = share * network.biases[-1] + shift / n_stages
    return ensemble
