"""Plans the ensemble, trains its networks side by side, and blends them."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.pool import (
    ThreadPool,
)  # unlike concurrent.futures, it outlives the main thread

from fastnn.backends.config import config_context, get_config
from fastnn.estimators.tabular.blend import calibrated
from fastnn.estimators.tabular.budget import Budget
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
MANY_ROWS, LEAST_EPOCH_SHARE = 30_000, 0.25  # past so many, `min_epochs` falls towards this share
FLOPS = 6e10  # a second, on one thread; a guess that the clock corrects
TRAINING_SHARE = 0.9  # of the time left after preparing; the blend takes the rest
WORTHWHILE_VISITS = 400 * MAX_BATCH  # short of which fewer networks do better in the same time
FEWEST_STEPS = 20  # short of which a network is not trained at all


def planned_visits(task: Task, recipe: Recipe, stage: Stage) -> float:
    """The rows that a network trains on, over all epochs.

    Rows, features and outputs each buy arithmetic by their square root.
    """
    n_rows = len(task.split(0)[0])
    size = len(task.folds) / USUAL_ROWS * max(task.encoding.n_features / USUAL_FEATURES, 1)
    size *= max(task.targets.n_outputs - 1, 1)
    epochs = stage.share * recipe.flops * size**0.5 / (len(task.folds) * row_flops(task, stage))
    least = recipe.min_epochs * min(max((MANY_ROWS / len(task.folds)) ** 0.5, LEAST_EPOCH_SHARE), 1)
    return n_rows * min(max(epochs, least), stage.max_epochs)


def _affordable_share(task: Task, recipe: Recipe, flops: float) -> float:
    of_fold = sum(planned_visits(task, recipe, s) * row_flops(task, s) for s in recipe.stages)
    return min(flops / (of_fold * recipe.n_trained_folds), 1)


def _within(task: Task, recipe: Recipe, flops: float, n_threads: int) -> Recipe:
    """Where time is short: first fewer folds, and then only the smallest network."""
    fewer = replace(recipe, n_trained_folds=min(n_threads, recipe.n_trained_folds))
    smallest = min(recipe.stages, key=lambda stage: row_flops(task, stage))
    for candidate in (recipe, fewer):
        share = _affordable_share(task, candidate, flops)
        visits = min(planned_visits(task, candidate, stage) for stage in candidate.stages)
        if share > 0.5 or share * visits > max(WORTHWHILE_VISITS, 2 * len(task.folds)):
            return candidate
    return replace(fewer, stages=(replace(smallest, share=1, guide=None),))


def _waves(stages: tuple[Stage, ...]) -> list[list[int]]:
    """The stages' numbers, in sets that can train at once because their guides are done."""
    depths: list[int] = []
    for stage in stages:
        depths.append(0 if stage.guide is None else depths[stage.guide] + 1)
    return [[n for n in range(len(stages)) if depths[n] == d] for d in range(max(depths) + 1)]


def _run_jobs(
    task: Task,
    recipe: Recipe,
    jobs: list[Job],
    deadline: float,
    budget: Budget,
    report: Callable[[float], None],
) -> list[Member]:
    config, cancelled = get_config(), threading.Event()
    n_workers = min(config["n_threads"], len(jobs))
    config["n_threads"] //= n_workers

    def run(number: int) -> Member:
        job = jobs[number]

        def after_round(share: float) -> bool:
            report(share * job.stage.share / recipe.n_trained_folds)
            return cancelled.is_set()

        # This worker's turn, and those that are still to come.
        turns = jobs[number - number % n_workers :: n_workers]
        share = turns[0].stage.share / sum(turn.stage.share for turn in turns)
        seconds = max(share * (deadline - time.monotonic()), 1e-3)
        with config_context(**config):
            return train_member(task, recipe, job, seconds, budget.last_moment, after_round)

    with ThreadPool(n_workers) as pool:
        try:
            return pool.map(run, range(len(jobs)), chunksize=1)
        finally:
            cancelled.set()  # after Ctrl-C the others stop too


def train_ensemble(
    task: Task, recipe: Recipe, seed: int, budget: Budget, report: Callable[[float], None]
) -> list[list[Network]]:
    """For each fold, networks whose logits sum to its prediction."""
    n_threads = get_config()["n_threads"]
    seconds = max(TRAINING_SHARE * budget.seconds_left(), 1e-3)
    deadline, flops = time.monotonic() + seconds, seconds * n_threads * FLOPS
    recipe = _within(task, recipe.for_rows(len(task.folds)), flops, n_threads)
    # The clock ends a network's training. This only keeps its rounds short enough for that.
    share = _affordable_share(task, recipe, 3 * flops)
    folds, batch = range(recipe.n_trained_folds), batch_size(len(task.split(0)[0]))

    trained: dict[int, list[Network]] = {}  # by stage, one for each fold
    for wave in _waves(recipe.stages):
        if trained and time.monotonic() > deadline:
            break
        jobs = []
        scales = {None: [task.input_scales] * len(folds)} | {
            guide: [guided_scales(task, trained[guide][fold], fold) for fold in folds]
            for guide in {recipe.stages[number].guide for number in wave}
            if guide is not None
        }
        for number in wave:
            stage = recipe.stages[number]
            planned = planned_visits(task, recipe, stage)
            n_visits = math.ceil(max(share * planned, min(planned, MIN_STEPS * batch)))
            for fold in folds:
                jobs.append(
                    Job(stage, fold, n_visits, [seed, fold, number], scales[stage.guide][fold])
                )
        shares_left = sum(s.share for n, s in enumerate(recipe.stages) if n not in trained)
        wave_share = sum(recipe.stages[number].share for number in wave) / shares_left
        wave_end = time.monotonic() + wave_share * (deadline - time.monotonic())
        members = _run_jobs(task, recipe, jobs, wave_end, budget, report)
        if time.monotonic() > budget.last_moment and min(m.n_steps for m in members) < FEWEST_STEPS:
            break
        for place, number in enumerate(wave):
            trained[number] = [m.network for m in members[place * len(folds) :][: len(folds)]]
    if not trained:
        raise budget.exhausted()

    ensemble = [list(networks) for networks in zip(*trained.values(), strict=True)]
    return calibrated(task, ensemble, recipe.calibrates, budget.seconds_left())
