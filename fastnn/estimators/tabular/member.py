"""Trains one network of the ensemble."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastnn.backends.interface import Rule, Units
from fastnn.backends.state import OptimizerState
from fastnn.estimators.tabular.recipe import Recipe, Stage
from fastnn.estimators.tabular.task import Task
from fastnn.model.network import Network
from fastnn.model.passes import passes_of
from fastnn.support.arrays import Array, aligned_zeros

MIN_BATCH, MAX_BATCH = 16, 128
MIN_ROUNDS, MAX_ROUND_CELLS = 40, 1 << 19  # the rate changes, and the clock is read, once a round
MIN_STEPS = 100  # for which a network overruns its time, since with fewer it knows little
STEADY_SHARE = 0.3  # of training, after which the rate falls in a line to zero
# Smoothed labels steady the start of training. Kept to the end, they would make small risks large.
SMOOTHED_SHARE = 0.6
RELIANCE_ROWS, RELIANCE_CELLS, RELIANCE_OUTPUTS = 500, 1 << 21, 8


@dataclass
class Job:
    stage: Stage
    fold: int
    n_visits: int  # of rows: the epochs times the rows
    seed: list[int]
    input_scales: Array  # (n_inputs,)


class Member(NamedTuple):
    network: Network  # of the encoding's inputs, unscaled
    n_steps: int


def sizes_of(task: Task, stage: Stage) -> list[int]:
    return [task.encoding.n_inputs, *stage.hidden, task.targets.n_outputs]


def row_flops(task: Task, stage: Stage) -> int:
    """The arithmetic of training on one row."""
    return 6 * sum(n_in * n_out for n_in, n_out in pairwise(sizes_of(task, stage)))


def batch_size(n_rows: int) -> int:
    return min(max(n_rows // 16, MIN_BATCH), MAX_BATCH, n_rows)


def guided_scales(task: Task, guide: Network, fold: int) -> Array:
    """Larger where the guide relies on an input, and on its feature."""
    scales, owners = task.input_scales, task.encoding.input_features
    variances = task.input_variances * scales**2
    of_inputs = _squared_slopes(task, guide, task.split(fold)[0]) / scales**2
    of_features = np.bincount(owners, of_inputs * variances) / (
        np.bincount(owners, variances) + 1e-9
    )
    reliance = np.sqrt(of_inputs * of_features[owners])
    if not 0 < np.sum(reliance * variances) < math.inf:
        return scales
    shares = reliance / reliance.max() + 1e-8
    return np.asarray(scales * np.sqrt(shares * variances.sum() / np.sum(variances * shares)))


def _squared_slopes(task: Task, network: Network, rows: Array) -> Array:
    """(n_inputs,): the outputs' derivatives by each input, squared and summed over some rows."""
    if network.sizes[-1] > RELIANCE_OUTPUTS:  # a few random mixtures stand for all the logits
        mixtures = np.random.default_rng(0).standard_normal((network.sizes[-1], RELIANCE_OUTPUTS))
        *hidden, last = network.weights
        layers = [*hidden, np.einsum("ho,om->hm", last, mixtures).astype(np.float32)]
        biases = [*network.biases[:-1], np.zeros(RELIANCE_OUTPUTS, np.float32)]
        network = Network.from_layers(layers, biases, "silu")
    count = min(RELIANCE_ROWS, max(RELIANCE_CELLS // (network.sizes[0] * network.sizes[-1]), 16))
    chosen = rows[:: math.ceil(len(rows) / count)]
    slopes = network.jacobian(task.encoding.inputs(task.features[chosen]))
    weights = task.weights[chosen].astype(np.float32)
    return np.asarray(np.einsum("r,roi,roi->i", weights, slopes, slopes), np.float64)


def _new_network(task: Task, stage: Stage, random: Any) -> Network:
    targets = task.targets
    network = Network(
        sizes_of(task, stage), "silu", targets.loss, init="zeros", quantile=targets.quantiles or 0.5
    )
    for layer in network.weights[:-1]:  # He et al. (2015)
        layer[:] = (2 * random.random(layer.shape, np.float32) - 1) * math.sqrt(6 / len(layer))
    last = network.weights[-1]  # Glorot and Bengio (2010)
    last[:] = random.uniform(-1, 1, last.shape) * math.sqrt(6 / sum(last.shape))
    network.biases[-1][:] = task.start_logits
    return network


def _rounds(rows: Array, size: int, random: Any) -> Iterator[Array]:
    """Shuffled epochs of these rows, in pieces."""
    while True:
        yield from np.array_split(random.permutation(rows), math.ceil(len(rows) / size))


def _shrink_inputs(first_layer: Array, pull: float) -> None:
    """The group lasso's proximal step (Yuan and Lin, 2006), with a group for each input."""
    sizes = np.sqrt(np.einsum("ij,ij->i", first_layer, first_layer) / first_layer.shape[1])
    first_layer *= np.maximum(1 - pull / (sizes + 1e-9), 0)[:, None]


def train_member(
    task: Task,
    recipe: Recipe,
    job: Job,
    seconds: float,
    last_moment: float,
    after_round: Callable[[float], bool],
) -> Member:
    """`after_round` gets the share of the job just done, and cancels it by returning True."""
    started, stage, random = time.monotonic(), job.stage, np.random.default_rng(job.seed)
    rows, _ = task.split(job.fold)
    scales = job.input_scales * np.where(task.is_ramp, stage.ramp_scale, 1)
    network = _new_network(task, stage, random)
    passes, n_threads = passes_of(network)
    first_layer = network.weights[0]
    rule = Rule(
        "adam",
        batch_size(len(rows)),
        float(task.weights[rows].mean()),
        penalty=0,
        weight_decay=stage.weight_decay,
        momentum=0.9,
        beta2=0.95,
        epsilon=1e-8,
    )
    state = OptimizerState("adam", int(random.integers(2**62)))
    state.velocity, state.variance = (
        aligned_zeros(len(network.params), network.dtype) for _ in "mv"
    )
    units = Units(task.input_means, scales)
    round_size = min(
        max(job.n_visits // MIN_ROUNDS, 2 * rule.batch_size),
        MAX_ROUND_CELLS // (task.encoding.n_features + task.targets.n_outputs) + MAX_BATCH,
    )

    n_visited, done = 0, 0.0  # the share of the schedule, which runs to its end in rows or in time
    for chosen in _rounds(rows, round_size, random):
        rate = stage.learning_rate * min((1 - done) / (1 - STEADY_SHARE), 1)
        rates = np.array([[rate if n_visited else 0, rate]])  # the first round warms up
        smoothing = recipe.label_smoothing * math.sqrt(max(1 - done / SMOOTHED_SHARE, 0))
        data = task.dataset(chosen, units, smoothing)
        seconds_left = max(last_moment - time.monotonic(), 1e-3)
        passes.descend(data, rule, state, None, rates, seconds_left, n_threads)
        if stage.sparsity:
            n_steps = len(chosen) / rule.batch_size
            _shrink_inputs(first_layer, stage.sparsity * rate * n_steps / len(rows) ** 0.5)

        n_visited += len(chosen)
        by_time = min((time.monotonic() - started) / seconds, state.n_steps / MIN_STEPS)
        done, before = min(max(n_visited / job.n_visits, by_time), 1), done
        if after_round(done - before) or done == 1 or time.monotonic() > last_moment:
            break

    # From here on it takes the encoding's inputs as they are.
    first_layer *= scales[:, None]
    network.biases[0][:] -= np.einsum("i,ij->j", task.input_means, first_layer)
    return Member(network.copy(), state.n_steps)
