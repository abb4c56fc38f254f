"""SOAP: Adam in the eigenbasis of each layer's gradient statistics.

Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", 2024. A layer's weights, with its
biases as one more row, have a gradient G. The bases are the eigenvectors of the running means of
G @ G.T and G.T @ G. In them the parameters are nearly decoupled, which is what Adam needs.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.state import OptimizerState
from fastnn.model.algebra import RightFactor, inverse_cholesky, matmul
from fastnn.objectives.rows import penalties
from fastnn.schedules import Schedule
from fastnn.solvers.annealing import Annealing
from fastnn.solvers.descent import next_rates
from fastnn.solvers.protocol import Solver, State, Status, Step, diverged
from fastnn.solvers.rules import LEAST_EPSILON
from fastnn.spec.layers import Dense
from fastnn.support.arrays import Array, aligned_zeros, require_memory
from fastnn.support.options import check_count, check_flag, check_number

EPOCHS, MIN_STEPS = 100, 1500  # the run's length if none is given: whichever is longer
MAX_BASIS = 1024  # a longer side of a layer is left unrotated, since a basis costs its cube
GATHER_EVERY, REFRESH_EVERY = 5, 25  # steps between additions to the statistics, and new bases
MEMORY = 0.88  # of the statistics, from one addition to the next
RIDGE = 1e-4  # of the statistics' trace. It keeps the iteration's factor positive definite


class Basis:
    """The eigenvectors of one side of a layer, followed by orthogonal iteration as they drift."""

    def __init__(self, size: int, like: Array) -> None:
        self.statistics = np.zeros((size, size))
        self.vectors = np.eye(size)  # in the columns
        self.rotate = RightFactor(self.vectors.astype(like.dtype))
        self.rotate_back = RightFactor(self.vectors.astype(like.dtype))

    def gather(self, gradient: Array) -> None:
        """`gradient` is (size, any)."""
        self.statistics *= MEMORY
        self.statistics += matmul(gradient, gradient.T)

    def refresh(self) -> Array:
        """Move the basis on. Returns old.T @ new, which takes coordinates to the new one."""
        old, trace = self.vectors, np.trace(self.statistics)
        if not 0 < trace < math.inf:
            return np.eye(len(old))
        stretched = matmul(self.statistics / trace, old) + RIDGE * old
        lengths = np.sqrt(np.einsum("ij,ij->j", stretched, stretched))
        stretched = (stretched / lengths)[:, np.argsort(-lengths)]
        try:  # a QR factorisation, through Cholesky's
            self.vectors = matmul(stretched, inverse_cholesky(matmul(stretched.T, stretched)).T)
        except np.linalg.LinAlgError:
            return np.eye(len(old))
        self.rotate.matrix[:] = self.vectors
        self.rotate_back.matrix[:] = self.vectors.T
        return matmul(old.T, self.vectors)


class RotatedLayer:
    """One dense layer's two bases. Rotated matrices are held transposed, as (n_out, n_in + 1)."""

    def __init__(self, layer: Dense, params: Array) -> None:
        self.span = slice(layer.weights.span.start, layer.biases.span.stop)
        self.shape = layer.n_in + 1, layer.n_out
        self.of_inputs, self.of_outputs = (
            Basis(size, params) if 1 < size <= MAX_BASIS else None for size in self.shape
        )

    def rotate(self, source: Array, target: Array) -> None:
        """Both are flat, (n_params,)."""
        matrix = source[self.span].reshape(self.shape)
        if self.of_outputs:
            matrix = self.of_outputs.rotate(matrix)
        matrix = self.of_inputs.rotate(matrix.T) if self.of_inputs else matrix.T
        target[self.span] = matrix.ravel()

    def rotate_back(self, flat: Array) -> None:
        matrix = self._rotated(flat)
        if self.of_inputs:
            matrix = self.of_inputs.rotate_back(matrix)
        matrix = self.of_outputs.rotate_back(matrix.T) if self.of_outputs else matrix.T
        flat[self.span] = matrix.ravel()

    def gather(self, gradient: Array) -> None:
        matrix = gradient[self.span].reshape(self.shape).astype(np.float64)
        if self.of_inputs:
            self.of_inputs.gather(matrix)
        if self.of_outputs:
            self.of_outputs.gather(matrix.T)

    def refresh(self, velocity: Array, variance: Array) -> None:
        """Move the bases on, and Adam's moments with them."""
        velocity, variance = self._rotated(velocity), self._rotated(variance)
        for basis, mean, square in (
            (self.of_inputs, velocity, variance),
            (self.of_outputs, velocity.T, variance.T),
        ):
            if basis:
                change = basis.refresh().astype(mean.dtype)
                mean[:] = matmul(mean, change)
                square[:] = matmul(square, change * change)

    def _rotated(self, flat: Array) -> Array:
        return flat[self.span].reshape(self.shape[::-1])


@dataclass
class SoapState(State):
    """`params` is the network's own vector, and `loss` the last epoch's running mean."""

    layers: list[RotatedLayer]  # other parameters, such as gains, get plain Adam
    velocity: Array  # (n_params,): Adam's first moment, in the rotated coordinates
    variance: Array  # (n_params,): its second
    gradient: Array  # (n_params,)
    decays: Array  # (n_params,): 1 where weight decay acts
    shuffling: OptimizerState  # only its seed and its count of steps are used
    annealing: Annealing


@dataclass(kw_only=True)
class Soap(Solver[SoapState]):
    """A number given as `learning_rate` is the schedule's peak. A function is the schedule."""

    learning_rate: float | Schedule = 0.02
    batch_size: int = 256
    shuffle: bool = True
    beta1: float = 0.9
    beta2: float = 0.92
    epsilon: float = 1e-12
    weight_decay: float = 0.0

    unit_tolerance = 1.25

    def __post_init__(self) -> None:
        if not callable(self.learning_rate):
            self.learning_rate = check_number("learning_rate", self.learning_rate, "(0, inf)")
        self.batch_size = min(check_count("batch_size", self.batch_size), self.objective.n_rows)
        self.shuffle = check_flag("shuffle", self.shuffle)
        self.beta1 = check_number("beta1", self.beta1, "[0, 1)")
        self.beta2 = check_number("beta2", self.beta2, "[0, 1)")
        self.epsilon = max(check_number("epsilon", self.epsilon, "(0, inf)"), LEAST_EPSILON)
        self.weight_decay = check_number("weight_decay", self.weight_decay)

    def init(self) -> SoapState:
        network, frozen = self.objective.network, self.objective.frozen
        params, architecture = network.params, network.architecture
        require_memory(8 * params.nbytes, "training this network with soap")
        layers = [
            RotatedLayer(layer, params)
            for layer in architecture.layers
            if isinstance(layer, Dense) and layer.number not in frozen
        ]
        steps_per_epoch = math.ceil(self.objective.n_rows / self.batch_size)
        own_epochs = max(EPOCHS, MIN_STEPS // steps_per_epoch)
        return SoapState(
            params,
            math.nan,
            layers,
            velocity=aligned_zeros(len(params), params.dtype),
            variance=aligned_zeros(len(params), params.dtype),
            gradient=aligned_zeros(len(params), params.dtype),
            decays=(penalties(network, None) * self.objective.trainable()).astype(params.dtype),
            shuffling=OptimizerState("soap", int(np.random.default_rng(self.seed).integers(2**63))),
            annealing=Annealing(self.budget, own_epochs, steps_per_epoch),
        )

    def step(self, state: SoapState) -> Step[SoapState]:
        """One epoch."""
        objective, annealing = self.objective, state.annealing
        rule = Rule("plain", self.batch_size, 1.0, 0.0, shuffle=self.shuffle)
        rate = float(next_rates(self.learning_rate, self.budget.n_iter, self.budget)[0])
        total, n_done, status = 0.0, 0, None
        for batch in objective.batches(rule, state.shuffling):
            size = len(batch.Y)
            middle = (n_done + size / 2) / objective.n_rows
            share = 1 if callable(self.learning_rate) else annealing.share(middle)
            total += size * self._update(state, batch, share * rate)
            n_done += size
            if self.budget.seconds_left() <= 0:
                status = Status.MAX_SECONDS
                break
        if not np.isfinite(state.params).all():
            raise diverged()
        state.loss = total / n_done
        self.budget.n_evals += 1
        return Step(state, [state.loss], status or annealing.status_after(1))

    def _update(self, state: SoapState, batch: Dataset, rate: float) -> float:
        """One step. Returns the batch's objective from before it."""
        gradient, velocity, variance = state.gradient, state.velocity, state.variance
        loss = self.objective.batch_value(self.objective.network, batch, gradient)
        if not math.isfinite(loss):
            raise diverged()
        count = state.shuffling.n_steps = state.shuffling.n_steps + 1
        starting = count <= REFRESH_EVERY // 2  # the first bases are far off, so they move often
        with np.errstate(all="ignore"):
            for layer in state.layers:
                # In a basis made from this very gradient, much of it would be rounding error.
                if (starting and count % 2) or count % REFRESH_EVERY == 1:
                    layer.refresh(velocity, variance)
                if starting or count % GATHER_EVERY == 0:
                    layer.gather(gradient)
                layer.rotate(gradient, gradient)
            velocity += (1 - self.beta1) * (gradient - velocity)
            variance += (1 - self.beta2) * (gradient * gradient - variance)
            change = velocity / (np.sqrt(variance) + self.epsilon)
            for layer in state.layers:
                layer.rotate_back(change)
            change *= rate * math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)
            if self.weight_decay:
                change += rate * self.weight_decay * state.decays * state.params
            state.params -= change
        return loss
