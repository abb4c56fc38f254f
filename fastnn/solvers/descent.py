"""What `gd`, `sgd` and `adam` share: their state, their rates and their way of diverging."""

import math
from typing import Any

import numpy as np

from fastnn.backends.state import OptimizerState
from fastnn.model.network import Network
from fastnn.schedules import Schedule
from fastnn.solvers.protocol import diverged
from fastnn.support.arrays import Array, aligned_zeros, require_memory
from fastnn.support.options import check_flag, check_number


def starting_state(
    network: Network, solver: str, resume: bool, n_moments: int, seed: Any
) -> OptimizerState:
    """The state that the network was left with, if resuming, or else a new one."""
    params, state = network.params, network.optimizer_state
    if check_flag("resume", resume) and state is not None:
        if state.solver != solver:
            raise ValueError(
                f"cannot resume with {solver}: the network was trained with {state.solver}"
            )
        return state
    require_memory((n_moments + 2) * params.nbytes, f"training this network with {solver}")
    moments = [aligned_zeros(len(params), params.dtype) for _ in range(n_moments)]
    key = int(np.random.default_rng(seed).integers(2**63)) if n_moments else 0
    return OptimizerState(solver, key, 0, 0, *moments)


def rates_for(learning_rate: float | Schedule, first: int, count: int) -> Array:
    if callable(learning_rate):
        epochs = range(first, first + count)
        return np.array([check_number("the scheduled rate", learning_rate(n)) for n in epochs])
    return np.full(count, check_number("learning_rate", learning_rate, "(0, inf)"))


def raise_if_diverged(network: Network, loss: float) -> None:
    if not math.isfinite(loss):
        network.optimizer_state = None  # its moments may have overflowed
        raise diverged("Lower the learning rate, or scale the inputs and targets to about 1.")
