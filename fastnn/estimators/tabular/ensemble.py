"""Plans the ensemble, and trains its networks side by side."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace

# Unlike the pool in concurrent.futures, this one works after the main thread has ended.
from multiprocessing.pool import AsyncResult, ThreadPool

from fastnn.backends.config import config_context, get_config
from fastnn.estimators.tabular.blend import calibrated
from fastnn.estimators.tabular.budget import Budget
from fastnn.estimators.tabular.distillation import distilled
from fastnn.estimators.tabular.member import (
    MAX_BATCH,
    MIN_STEPS,
    Job,
    Member,
    batch_size,
    guided_scales,
    row_flops,
    train_member,
)
from fastnn.estimators.tabular.recipe import Recipe, Stage
from fastnn.estimators.tabular.task import Task
from fastnn.model.network import Network

USUAL_ROWS, USUAL_FEATURES = 5000, 16  # the table that `Recipe.flops` is for
MANY_ROWS, LEAST_EPOCH_SHARE = 30_000, 1 / 6  # past so many, `min_epochs` falls towards this share
FLOPS = 6e10  # a second, on one thread; a guess that the clock corrects
TRAINING_SHARE = 0.9  # of the time left after preparing; the blend takes the rest
WORTHWHILE_VISITS = 400 * MAX_BATCH  # short of which fewer networks do better in the same time
FEWEST_STEPS = 20  # short of which a network is not trained at all


def planned_visits(task: Task, recipe: Recipe, stage: Stage) -> float:
    """The rows that a network trains on, over all epochs.

    Rows, features and outputs each buy arithmetic by their square root.
    """
    n_rows = len(task.folds)
    size = n_rows / USUAL_ROWS * max(task.encoding.n_features / USUAL_FEATURES, 1)
    size *= max(task.targets.n_outputs - 1, 1)
    epochs = stage.share * recipe.flops * size**0.5 / (n_rows * row_flops(task, stage))
    least = recipe.min_epochs * min(max((MANY_ROWS / n_rows) ** 0.5, LEAST_EPOCH_SHARE), 1)
    return task.n_trained_rows * min(max(epochs, least), stage.max_epochs)


def _fold_flops(task: Task, recipe: Recipe) -> float:
    return sum(planned_visits(task, recipe, s) * row_flops(task, s) for s in recipe.stages)


def _affordable_share(task: Task, recipe: Recipe, flops: float) -> float:
    return min(flops / (_fold_flops(task, recipe) * recipe.n_trained_folds), 1)


def _within(task: Task, recipe: Recipe, flops: float, n_threads: int) -> Recipe:
    """Where time is short: first fewer folds, and then only the sparsest network."""
    fewer = replace(recipe, n_trained_folds=min(n_threads, recipe.n_trained_folds))
    for candidate in (recipe, fewer):
        share = _affordable_share(task, candidate, flops)
        visits = min(planned_visits(task, candidate, stage) for stage in candidate.stages)
        if share > 0.5 or share * visits > max(WORTHWHILE_VISITS, 2 * len(task.folds)):
            return candidate
    sparsest = max(recipe.stages, key=lambda stage: stage.sparsity)
    return replace(fewer, stages=(replace(sparsest, share=1, guided=False),))


def _train_folds(
    task: Task, recipe: Recipe, seed: int, budget: Budget, report: Callable[[float], None]
) -> list[list[Network]]:
    """For each fold, a network for each stage that there was time for."""
    config, cancelled = get_config(), threading.Event()
    seconds = max(TRAINING_SHARE * budget.seconds_left(), 1e-3)
    deadline, flops = time.monotonic() + seconds, seconds * config["n_threads"] * FLOPS
    recipe = _within(task, recipe, flops, config["n_threads"])
    # The clock ends a network's training. This only keeps its rounds short enough for that.
    affordable = _affordable_share(task, recipe, 3 * flops)
    fewest_visits = MIN_STEPS * batch_size(task.n_trained_rows)

    # Stage by stage, so that a guide always starts before those that wait for it.
    n_folds = recipe.n_trained_folds
    queue = [(stage, fold) for stage in recipe.stages for fold in range(n_folds)]
    n_workers = min(config["n_threads"], max(len(queue) - n_folds, n_folds))
    results: list[AsyncResult[Member | None]] = []

    def train(place: int) -> Member | None:
        stage, fold = queue[place]
        guide = results[fold].get() if stage.guided else None
        if place >= n_folds and (time.monotonic() > deadline or cancelled.is_set()):
            return None

        def after_round(share: float) -> bool:
            report(share * stage.share / n_folds)
            return cancelled.is_set()

        planned = planned_visits(task, recipe, stage)
        n_visits = math.ceil(max(affordable * planned, min(planned, fewest_visits)))
        turns = queue[place::n_workers]  # this worker's, from now on
        if place < n_folds and len(turns) == 1:  # the others are waiting for it
            turns = queue[place::n_folds][:2]
        time_share = stage.share / sum(turn.share for turn, _ in turns)
        seconds = max(time_share * (deadline - time.monotonic()), 1e-3)
        n_busy = min(n_workers, n_folds) if place < n_folds else n_workers
        with config_context(**config | {"n_threads": config["n_threads"] // n_busy}):
            scales = guided_scales(task, guide.network, fold) if guide else task.input_scales
            job = Job(stage, fold, n_visits, [seed, place], scales)
            return train_member(task, recipe, job, seconds, budget.last_moment, after_round)

    with ThreadPool(n_workers) as pool:
        try:
            for place in range(len(queue)):
                results.append(pool.apply_async(train, (place,)))
            members = [result.get() for result in results]
        finally:
            cancelled.set()  # after Ctrl-C the others stop too

    enough_steps = FEWEST_STEPS if time.monotonic() > budget.last_moment else 0
    networks = [m.network if m and m.n_steps >= enough_steps else None for m in members]
    stages = [networks[first : first + n_folds] for first in range(0, len(queue), n_folds)]
    complete = [stage for stage in stages if None not in stage]
    if not complete:
        raise budget.exhausted()
    return [list(fold) for fold in zip(*complete, strict=True)]


def train_ensemble(
    task: Task, recipe: Recipe, seed: int, budget: Budget, report: Callable[[float], None]
) -> list[list[Network]]:
    """For each fold, networks whose logits sum to its prediction."""
    recipe, started = recipe.for_rows(len(task.folds)), time.monotonic()
    folds = _train_folds(task, recipe, seed, budget, report)
    folds, held_out_loss = calibrated(task, folds, recipe.calibrates, budget.seconds_left())
    if budget.seconds_left() > time.monotonic() - started:
        flops = _fold_flops(task, recipe)
        if student := distilled(task, recipe, folds, held_out_loss, flops, seed, budget):
            return [[student]]
    return folds
