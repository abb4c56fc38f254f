"""Replaces the ensemble by one small network, where that predicts as well (Hinton et al., 2015).

The student learns the ensemble's logits, so small probabilities stay small. It does so on the
training rows and on many more that are made by swapping features between them.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastnn.estimators.tabular.blend import mean_loss
from fastnn.estimators.tabular.budget import Budget
from fastnn.estimators.tabular.folds import NO_FOLD
from fastnn.estimators.tabular.member import Job, guided_scales, row_flops, train_member
from fastnn.estimators.tabular.recipe import Recipe
from fastnn.estimators.tabular.targets import Targets
from fastnn.estimators.tabular.task import Task
from fastnn.model.ensemble import PackedEnsemble
from fastnn.model.network import Network
from fastnn.support.arrays import Array

SWAPPED_SHARE = 0.15  # of a made-up row's features
MADE_UP_ROWS, MIN_MADE_UP_ROWS = 2, 6000  # for each training row, and in all
MAX_CELLS = 1 << 22  # the student's rows, times their features and outputs
MIN_ROWS = 500  # with fewer, too few can be kept back to check the student
CHECKED_SHARE, MAX_CHECKED_ROWS = 0.1, 20_000
# Of the loss of a constant. What is left below that lies in too few rows to check.
MIN_UNEXPLAINED = 0.03
TINY = 1e-12


def _logits_of(outputs: Array, link: str) -> Array:
    if link == "identity":
        return outputs
    logits = np.log(outputs + TINY)
    if link == "sigmoid":
        logits -= np.log(1 - outputs + TINY)
    if link == "softmax":
        logits -= logits.mean(axis=1, keepdims=True)
    return np.asarray(logits)


def _lessons(task: Task, rows: Array, random: Any) -> tuple[Array, Array]:
    """The features and the weights of these rows, then of made-up ones."""
    n_made_up = max(MADE_UP_ROWS * len(rows), MIN_MADE_UP_ROWS)
    sources = np.append(rows, random.choice(rows, n_made_up))
    features = task.features[sources]
    swapped = random.random((n_made_up, features.shape[1]), np.float32) < SWAPPED_SHARE
    made_up, columns = np.nonzero(swapped)
    donors = random.integers(len(task.folds), size=n_made_up)[made_up]
    features[len(rows) + made_up, columns] = task.features[donors, columns]
    return features, task.weights[sources]


def distilled(
    task: Task,
    recipe: Recipe,
    folds: list[list[Network]],
    held_out_loss: float,
    fold_flops: float,
    seed: int,
    budget: Budget,
) -> Network | None:
    """None where the ensemble must stay."""
    like, stage, targets = folds[0][0], recipe.student, task.targets
    row_cells = (1 + MADE_UP_ROWS) * (task.encoding.n_features + targets.n_outputs)
    n_rows = min(len(task.folds), MAX_CELLS // row_cells)
    if stage is None or targets.quantiles or n_rows < MIN_ROWS or math.isnan(held_out_loss):
        return None
    random = np.random.default_rng(seed)
    shuffled = random.permutation(len(task.folds))
    n_checked = min(int(CHECKED_SHARE * len(shuffled)), MAX_CHECKED_ROWS)
    checked, taught = shuffled[:n_checked], shuffled[n_checked:][:n_rows]
    weights = task.weights[checked]
    constant = np.tile(task.start_logits, (n_checked, 1))
    if held_out_loss <= MIN_UNEXPLAINED * mean_loss(like, constant, targets.Y[checked], weights):
        return None

    teacher, link = PackedEnsemble(task.encoding, folds), targets.link.name
    features, lesson_weights = _lessons(task, taught, random)
    logits = _logits_of(teacher.predict(features), link)
    means = logits.mean(axis=0)
    spread = np.std(logits - means) or 1.0
    lessons = replace(
        task,
        features=features,
        targets=Targets(
            ((logits - means) / spread).astype(np.float32), len(means), "squared_error"
        ),
        weights=lesson_weights,
        folds=np.full(len(features), NO_FOLD),
    )
    n_visits = math.ceil(stage.share * fold_flops / row_flops(task, stage))
    job = Job(stage, 0, n_visits, [seed], guided_scales(task, folds[0][-1], 0))
    seconds = max(budget.seconds_left(), 1e-3)
    trained = train_member(lessons, recipe, job, seconds, budget.last_moment, lambda _: False)
    student = Network(trained.network.sizes, "silu", targets.loss, init="zeros")
    student.params[:] = trained.network.params
    student.weights[-1][:] *= spread
    student.biases[-1][:] = spread * student.biases[-1] + means

    # If the ensemble were the truth, this is how much more loss the student would have.
    truth = teacher.predict(task.features[checked])
    learnt = PackedEnsemble(task.encoding, [[student]]).predict(task.features[checked])
    least, actual = (mean_loss(like, _logits_of(p, link), truth, weights) for p in (truth, learnt))
    return student if actual - least <= recipe.student_tolerance * held_out_loss else None
