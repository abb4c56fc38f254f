"""Scores each iteration on held-out rows, and keeps the best weights."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastnn.model.dataset import as_dataset
from fastnn.model.network import Network
from fastnn.model.passes import require_finite
from fastnn.objectives.memory import BaseObjective
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import is_lazy
from fastnn.support.options import check_count, check_flag, check_number
from fastnn.training.plateau import Plateau

Metric: TypeAlias = Callable[[Array, Array], float]
Split: TypeAlias = tuple[TableLike, TableLike, TableLike]


def hold_out(network: Network, whole: Split, fraction: float, seed: Any) -> tuple[Split, Split]:
    """Split (X, Y, sample_weight) at random into training and validation rows."""
    fraction = check_number("validation", fraction, "(0, 1)")
    if is_lazy(whole[0]) or isinstance(whole[0], np.memmap):
        raise ValueError(
            "a random split would copy data that may not fit in memory: pass "
            "validation=(X[n:], Y[n:]), and train on X[:n], Y[:n]"
        )
    data = as_dataset(network.architecture, network.dtype, *whole)
    require_finite(network, "X", data.X)
    n_rows = data.X.shape[0]
    n_held = math.ceil(fraction * n_rows)
    if n_held >= n_rows:
        raise ValueError(f"validation={fraction} leaves none of the {n_rows} rows to train on")
    held = np.random.default_rng(seed).permutation(n_rows) < n_held

    def part(rows: Array) -> Split:
        return data.X[rows], data.Y[rows], None if data.weights is None else data.weights[rows]

    return part(~held), part(held)


class Validator:
    def __init__(
        self, objective: BaseObjective, metric: Metric | None, maximize: bool, patience: int | None
    ) -> None:
        if metric is not None and not callable(metric):
            raise ValueError(f"metric must be a function of (Y, outputs), got {metric!r}")
        if check_flag("maximize", maximize) and metric is None:
            raise ValueError("maximize=True needs a metric")
        self._objective, self._metric, self._sign = objective, metric, -1 if maximize else 1
        self._patience = None if patience is None else check_count("patience", patience)
        self._plateau = Plateau()
        self.losses: list[float] = []
        self.metrics: list[float] = []
        self.best_iter: int | None = None

    def observe(self, network: Network) -> bool:
        """Score an iteration, and return whether patience has run out."""
        score = self._objective.value(network)
        self.losses.append(score)
        if self._metric is not None:
            outputs, targets = self._objective.outputs_and_targets(network)
            score = float(self._metric(targets, outputs))
            self.metrics.append(score)
        if self._patience is None:
            return False
        if self._plateau.observe(self._sign * score, params=network.params):
            self.best_iter = len(self.losses)
        return len(self.losses) - (self.best_iter or 0) >= self._patience

    def restore_best(self, network: Network) -> None:
        if self._plateau.best_params is not None:
            network.params[:] = self._plateau.best_params
