"""Each column's share of a model's outputs, by integrated gradients.

Sundararajan, Taly and Yan, "Axiomatic Attribution for Deep Networks", 2017.

The path runs in a straight line from the mean of the training rows' encoded inputs to a row's own.
An input's share is how far it moves, times the output's mean derivative by it along that line.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander

from fastnn.estimators.tabular.model import TabularModel
from fastnn.model.network import Network
from fastnn.spec.activations import ACTIVATIONS
from fastnn.support.arrays import Array, require_memory, row_tiles

N_POINTS = 6  # on the path, at which the networks run
N_LINK_POINTS = 32  # at which the link does
# Importances are means over many rows, so a rough integral does.
N_IMPORTANCE_POINTS = 2
MIN_IMPORTANCE_ROWS, MAX_IMPORTANCE_ROWS = 32, 1000
MIN_TILE_ROWS = 32


class _Quadrature(NamedTuple):
    """Gauss-Legendre points on the path, which runs from 0 to 1.

    Logits change slowly along it, but a probability can jump. So the networks run at a few points,
    and their logits are interpolated to many for the link.
    """

    points: Array  # (n_points,)
    interpolation: Array  # (n_link_points, n_points): Lagrange's polynomials
    link_weights: Array  # (n_link_points,)

    @classmethod
    def of(cls, n_points: int, n_link_points: int) -> Self:
        nodes, (link_nodes, weights) = leggauss(n_points)[0], leggauss(n_link_points)
        to_coefficients = np.linalg.inv(legvander(nodes, n_points - 1))
        interpolation = legvander(link_nodes, n_points - 1) @ to_coefficients
        return cls(((nodes + 1) / 2).astype(np.float32), interpolation, weights / 2)


class _Member(NamedTuple):
    """A network without its first layer, whose sums are linear along the path."""

    units: slice  # where its first layer lies among those of all the networks
    rest: Network


def _product_by(matrix: Array) -> Network:
    return Network.from_layers([matrix], [np.zeros(matrix.shape[1])])


class _Ensemble:
    """The model's networks, with all their first layers side by side as one."""

    def __init__(self, model: TabularModel) -> None:
        networks = [network for networks in model.folds for network in networks]
        self.model = model
        weights = np.hstack([network.weights[0] for network in networks])  # (n_inputs, n_units)
        biases = np.concatenate([network.biases[0] for network in networks])
        self.to_units, self.to_inputs = _product_by(weights), _product_by(weights.T)
        self.baseline = model.input_means.astype(np.float32)  # (n_inputs,)
        self.baseline_sums = self.to_units.predict(self.baseline[None])[0] + biases  # (n_units,)
        self.activation = ACTIVATIONS[networks[0].activations[0]]
        self.folds: list[list[_Member]] = []
        start = 0
        for fold in model.folds:
            self.folds.append([])
            for network in fold:
                units = slice(start, start := start + network.sizes[1])
                rest = Network.from_layers(
                    network.weights[1:], network.biases[1:], network.activations[1:]
                )
                self.folds[-1].append(_Member(units, rest))

    def fold_logits(self, fold: list[_Member], hidden: list[Array]) -> Array:
        """(n_rows, n_outputs), from the first layer's values in each of the fold's networks."""
        logits = [member.rest.predict(values) for member, values in zip(fold, hidden, strict=True)]
        return np.asarray(np.sum(logits, axis=0, dtype=np.float64))

    def baseline_outputs(self) -> Array:
        """(n_outputs,)"""
        values = self.activation.apply(self.baseline_sums[None])[0]
        logits = [
            self.fold_logits(fold, [values[:, member.units] for member in fold])
            for fold in self.folds
        ]
        return np.asarray(self.model.link.apply(np.vstack(logits)).mean(axis=0))

    def shares(self, features: Array, chosen: Array, n_points: int) -> Array:
        """(n_rows, n_columns, n_chosen). `chosen`, (n_rows, n_chosen), numbers the outputs."""
        model = self.model
        shares = np.empty((len(features), len(model.schema.columns), chosen.shape[1]))
        is_linear = model.link.name == "identity"
        path = _Quadrature.of(n_points, n_points if is_linear else N_LINK_POINTS)
        row_size = max(n_points, chosen.shape[1]) * max(self.to_units.sizes) // 8
        for rows in row_tiles(len(features), row_size, MIN_TILE_ROWS):
            moves = np.subtract(model.encoding.inputs(features[rows]), self.baseline, order="C")
            for place, by_sums in enumerate(self._mean_derivatives(moves, chosen[rows], path)):
                by_inputs = self.to_inputs.predict(by_sums)
                shares[rows, :, place] = self._column_totals(by_inputs * moves)
        return shares

    def _mean_derivatives(self, moves: Array, chosen: Array, path: _Quadrature) -> Array:
        """(n_chosen, n_rows, n_units): by the first layers' sums, averaged along the path."""
        sum_moves, n_points = self.to_units.predict(moves), len(path.points)
        result = np.empty((chosen.shape[1], *sum_moves.shape), np.float32)
        for fold in self.folds:
            hidden, slopes = [], []  # each (n_points * n_rows, its units)
            for units, _ in fold:
                sums = self.baseline_sums[units] + path.points[:, None, None] * sum_moves[:, units]
                values, slope = self.activation.apply(sums.reshape(-1, sums.shape[2]))
                hidden.append(values)
                slopes.append(slope)
            logits = self.fold_logits(fold, hidden)
            for place, d_logits in enumerate(self._link_derivatives(logits, chosen, path)):
                for (units, rest), values, slope in zip(fold, hidden, slopes, strict=True):
                    d_sums = rest.vjp(values, d_logits)[1]
                    d_sums *= slope
                    d_sums.reshape(n_points, len(moves), -1).sum(0, out=result[place, :, units])
        return result

    def _link_derivatives(self, logits: Array, chosen: Array, path: _Quadrature) -> Iterator[Array]:
        """For each chosen output in turn, its derivatives by the logits, weighted for the integral.

        They are (n_points * n_rows, n_outputs), as the logits are.
        """
        link, n_outputs, n_link_points = self.model.link, logits.shape[1], len(path.link_weights)
        by_point = logits.reshape(len(path.points), -1)
        fine_logits = np.einsum("lp,pv->lv", path.interpolation, by_point).reshape(-1, n_outputs)
        outputs = link.apply(fine_logits.astype(np.float32))[:, :, None]
        to_points = path.interpolation * path.link_weights[:, None] / len(self.folds)
        for numbers in chosen.T:
            picked = np.zeros_like(outputs)
            picked[np.arange(len(outputs)), np.tile(numbers, n_link_points)] = 1
            # Every link's Jacobian is symmetric, so its chain rule also runs backwards.
            slopes = link.chain(outputs, picked).reshape(n_link_points, -1)
            yield np.einsum("lp,lv->pv", to_points.astype(np.float32), slopes).reshape(logits.shape)

    def _column_totals(self, by_input: Array) -> Array:
        """From (n_rows, n_inputs) to (n_rows, n_columns)."""
        schema = self.model.schema
        owners = schema.feature_columns[self.model.encoding.input_features]
        used, starts = np.unique(owners, return_index=True)
        totals = np.zeros((len(by_input), len(schema.columns)))
        totals[:, used] = np.add.reduceat(by_input, starts, axis=1)
        return totals


class Attribution(NamedTuple):
    shares: Array  # (n_rows, n_columns, n_outputs): they add up to outputs - baseline
    baseline: Array  # (n_outputs,)
    outputs: Array  # (n_rows, n_outputs)


def attribute(model: TabularModel, features: Array) -> Attribution:
    n_rows, n_outputs = len(features), model.n_outputs
    require_memory(24 * n_rows * len(model.schema.columns) * n_outputs, "this explanation")
    ensemble = _Ensemble(model)
    sums_to_one = model.link.name == "softmax"
    chosen = np.broadcast_to(np.arange(n_outputs - sums_to_one), (n_rows, n_outputs - sums_to_one))
    shares = ensemble.shares(features, chosen, N_POINTS)
    if sums_to_one:  # the last class gains what the others lose
        shares = np.dstack([shares, -shares.sum(axis=2)])
    baseline, outputs = ensemble.baseline_outputs(), model.outputs(features)

    # The quadrature's error is dealt out by the sizes of the shares, so that they add up exactly.
    errors = outputs - baseline - shares.sum(axis=1)
    sizes = np.abs(shares)
    totals = sizes.sum(axis=1)
    shares += sizes * (errors / np.where(totals > 0, totals, np.inf))[:, None]
    return Attribution(shares, baseline, outputs)


def importances(
    model: TabularModel, features: Array, weights: Array, classes: Array | None, flops: float
) -> Array:
    """(n_columns,): the mean size of each column's share, as parts of 1.

    It is over as many of these rows as `flops` pay for. A row stands for one output: its class, or
    else each of them in turn.
    """
    ensemble = _Ensemble(model)
    n_other_params = sum(len(member.rest.params) for fold in ensemble.folds for member in fold)
    row_flops = 4 * len(ensemble.to_units.params) + 8 * N_IMPORTANCE_POINTS * n_other_params
    n_rows = int(np.clip(flops / row_flops, MIN_IMPORTANCE_ROWS, MAX_IMPORTANCE_ROWS))
    # Evenly spaced by weight, so that a heavy row counts as often as its copies would.
    cumulative = np.cumsum(weights, dtype=np.float64)
    drawn = np.searchsorted(cumulative, (np.arange(n_rows) + 0.5) / n_rows * cumulative[-1])
    rows, counts = np.unique(drawn, return_counts=True)
    chosen = np.arange(len(rows)) % model.n_outputs if classes is None else classes[rows]
    shares = ensemble.shares(features[rows], chosen[:, None], N_IMPORTANCE_POINTS)[:, :, 0]
    sizes = np.average(np.abs(shares), axis=0, weights=counts)
    return np.asarray(sizes / (sizes.sum() or 1))
