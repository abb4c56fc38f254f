"""Trains the networks of one fold, one after the other."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnn import schedules
from fastnn.estimators.tabular.recipe import Recipe, Stage
from fastnn.model.network import Network
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import TILE_ELEMENTS, Array
from fastnn.training.result import Progress
from fastnn.training.train import train

RELEVANCE_ROWS = 500
MANY_ROWS, FEWEST_EPOCHS = 30_000, 3  # past the first, the least epochs fall towards the second


@dataclass
class Task:
    """What all the folds share."""

    inputs: Array  # centred
    groups: Array  # each input's column
    Y: Array
    weights: Array | None
    n_outputs: int
    loss_options: dict[str, Any]
    recipe: Recipe
    after_epoch: Callable[[float], bool]  # gets the share of a fold just done; True cancels

    def __post_init__(self) -> None:
        self.variances = np.einsum("ij,ij->j", self.inputs, self.inputs) / len(self.inputs)

    def part(self, rows: Array, scales: Array) -> tuple[Array, Array, Array | None]:
        inputs = self.inputs[rows]
        inputs *= scales
        return inputs, self.Y[rows], None if self.weights is None else self.weights[rows]

    def n_epochs(self, stage: Stage, network: Network) -> int:
        """Rows, columns and outputs each buy arithmetic by their square root."""
        n_rows, recipe = len(self.inputs), self.recipe
        size = n_rows / 5000 * max((self.groups[-1] + 1) / 16, 1) * max(self.n_outputs - 1, 1)
        affordable = stage.share * recipe.flops * size**0.5 / (6 * n_rows * len(network.params))
        least = max(recipe.min_epochs * min(MANY_ROWS / n_rows, 1) ** 0.5, FEWEST_EPOCHS)
        return int(min(max(affordable, least), stage.max_epochs))


def _relevance(task: Task, network: Network, rows: Array) -> Array:
    """A scale for each input: how much the network relies on it, and on its column."""
    count = min(RELEVANCE_ROWS, max(8 * TILE_ELEMENTS // (len(task.groups) * task.n_outputs), 16))
    slopes = network.jacobian(task.inputs[rows[:: math.ceil(len(rows) / count)]])
    of_inputs, variances = np.einsum("ijk,ijk->k", slopes, slopes).astype(float), task.variances
    of_columns = np.bincount(task.groups, of_inputs * variances) / (
        np.bincount(task.groups, variances) + 1e-9
    )
    reliance = np.sqrt(of_inputs * of_columns[task.groups])
    if not 0 < np.sum(reliance * variances) < math.inf:
        return np.ones(len(reliance), np.float32)
    scales = reliance / reliance.max() + 1e-8
    return np.asarray(np.sqrt(scales * variances.sum() / np.sum(variances * scales)), np.float32)


def _train_stage(
    task: Task, stage: Stage, held: Array, scales: Array, seed: Any, seconds: float
) -> Network:
    n_rows, recipe, started = len(held), task.recipe, time.monotonic()
    sizes = [len(scales), *stage.hidden, task.n_outputs]
    network = Network(sizes, "silu", seed=seed, **task.loss_options)
    first_layer, n_epochs = network.weights[0], task.n_epochs(stage, network)
    batch_size, cosine = (
        min(max(n_rows // 16, 16), 128),
        schedules.cosine(stage.learning_rate, 1000),
    )
    rate = 0.0

    def next_rate(epoch: int) -> float:
        """The schedule runs to its end, in epochs or in time."""
        nonlocal rate
        done = max(epoch / n_epochs, min((time.monotonic() - started) / seconds, 0.95))
        rate = cosine(round(1000 * done)) / (2 if epoch == 0 else 1)
        return rate

    def after_epoch(_: Progress) -> bool:
        if stage.sparsity:  # the group lasso's step
            sizes = np.sqrt(np.einsum("ij,ij->i", first_layer, first_layer) / stage.hidden[0])
            pull = stage.sparsity * rate * n_rows**0.5 / batch_size
            first_layer[:] *= np.maximum(1 - pull / (sizes + 1e-9), 0)[:, None]
        return task.after_epoch(stage.share / n_epochs)

    validates = stage.keeps_best_epoch and held.any()
    X, Y, weights = task.part(~held, scales)
    train(
        network,
        X,
        Y,
        "adam",
        sample_weight=weights,
        label_smoothing=recipe.label_smoothing if LOSSES[network.loss].classifies else 0,
        max_iter=n_epochs,
        max_seconds=seconds,
        validation=task.part(held, scales) if validates else None,
        patience=n_epochs if validates else None,
        callback=after_epoch,
        seed=seed,
        learning_rate=next_rate,
        batch_size=batch_size,
        beta2=0.95,
        dropout=stage.dropout,
        weight_decay=recipe.weight_decay,
    )
    first_layer *= scales[:, None]  # it now takes the inputs as they are
    return network.copy()


def train_fold(task: Task, held: Array, seed: int, seconds: float) -> list[Network]:
    """A network for each stage, trained on the rows that are not `held`."""
    networks: list[Network] = []
    scales = np.ones(len(task.groups), np.float32)
    for number, stage in enumerate(task.recipe.stages):
        if networks and task.recipe.reweights_inputs:
            scales = _relevance(task, networks[-1], np.flatnonzero(~held))
        networks.append(
            _train_stage(task, stage, held, scales, [seed, number], seconds * stage.share)
        )
    return networks
