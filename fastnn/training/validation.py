"""Scores each iteration on held-out rows, and keeps the best weights."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from fastnn.model.dataset import as_dataset
from fastnn.model.network import Network
from fastnn.model.passes import require_finite
from fastnn.objectives.base import BaseObjective
from fastnn.objectives.batches import take
from fastnn.objectives.twin import Twin
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import is_lazy
from fastnn.support.options import check_count, check_flag, check_number
from fastnn.training.checkpoint import Checkpoint
from fastnn.training.plateau import Plateau

Metric: TypeAlias = Callable[[Array, Array], float]
Split: TypeAlias = tuple[TableLike, TableLike, TableLike]  # X, Y and sample_weight


def seed_of_split(network: Network, seed: Any, resume: object) -> int:
    """A network that goes on training holds out the rows that it held out before."""
    earlier = network.optimizer_state.split_seed if network.optimizer_state else None
    if earlier is not None and (resume or seed is None):
        return earlier
    if isinstance(seed, Integral) and 0 <= int(seed) < 2**63:
        return int(seed)
    return int(np.random.default_rng(seed).integers(2**63))


def hold_out(
    network: Network, whole: Split, fraction: float, seed: int, own_loss: bool
) -> tuple[Split, Split]:
    """Split the rows at random, into those for training and those for validation."""
    fraction = check_number("validation", fraction, "(0, 1)")
    if is_lazy(whole[0]) or isinstance(whole[0], np.memmap):
        raise ValueError(
            "a random split would copy data that may not fit in memory: pass "
            "validation=(X[n:], Y[n:]), and train on X[:n], Y[:n]"
        )
    data = as_dataset(network.architecture, network.dtype, *whole, own_loss=own_loss)
    require_finite(network, "X", data.X)
    n_rows = data.X.shape[0]
    n_held = math.ceil(fraction * n_rows)
    if n_held >= n_rows:
        raise ValueError(f"validation={fraction} leaves none of the {n_rows} rows to train on")
    is_held = np.random.default_rng(seed).permutation(n_rows) < n_held
    kept, held = take(data, ~is_held), take(data, is_held)
    return (kept.X, kept.Y, kept.weights), (held.X, held.Y, held.weights)


class Validator:
    def __init__(
        self,
        objective: BaseObjective,
        twin: Twin | None,
        metric: Metric | None,
        maximize: bool,
        patience: int | None,
        split_seed: int | None,
    ) -> None:
        if metric is not None and not callable(metric):
            raise ValueError(f"metric must be a function of (Y, outputs), got {metric!r}")
        if check_flag("maximize", maximize) and metric is None:
            raise ValueError("maximize=True needs a metric")
        self._objective, self._metric, self._sign = objective, metric, -1 if maximize else 1
        self._patience = None if patience is None else check_count("patience", patience)
        # In the user's units, the loss might be out of the network's range.
        self._restated = twin.restate(objective) if twin else objective
        self._loss_scale = twin.loss_scale if twin else 1.0
        self._plateau = Plateau()
        self.split_seed = split_seed  # None if the user gave the rows
        self.losses: list[float] = []
        self.metrics: list[float] = []
        self.best: Checkpoint | None = None  # kept only with a patience
        self.best_iter: int | None = None

    def observe(self, network: Network) -> bool:
        """Score an iteration, and return whether patience has run out."""
        score = self._loss_scale * self._restated.value(self._restated.network)
        self.losses.append(score)
        if self._metric is not None:
            outputs, targets = self._objective.outputs_and_targets(network)
            score = float(self._metric(targets, outputs))
            self.metrics.append(score)
        if self._patience is None:
            return False
        if self._plateau.observe(self._sign * score):
            self.best, self.best_iter = Checkpoint.of(network), len(self.losses)
        return len(self.losses) - (self.best_iter or 0) >= self._patience
