"""What the solvers with a learning rate share: their optimiser state and their rates."""

from typing import Any

import numpy as np

from fastnn.backends.state import N_MOMENTS, OptimizerState
from fastnn.model.network import Network
from fastnn.schedules import Schedule
from fastnn.solvers.protocol import Budget
from fastnn.support.arrays import Array, aligned_zeros, require_memory
from fastnn.support.options import check_flag, check_number


def new_optimizer(network: Network, solver: str, seed: Any) -> OptimizerState:
    params, n_moments = network.params, N_MOMENTS[solver]
    require_memory((n_moments + 2) * params.nbytes, f"training this network with {solver}")
    state = OptimizerState(solver)
    if n_moments >= 1:
        state.seed = int(np.random.default_rng(seed).integers(2**63))
        state.velocity = aligned_zeros(len(params), params.dtype)
    if n_moments == 2:
        state.variance = aligned_zeros(len(params), params.dtype)
    return state


def starting_optimizer(network: Network, solver: str, resume: bool, seed: Any) -> OptimizerState:
    """A new state, or if resuming a copy of the network's, which a failure must leave intact."""
    state = network.optimizer_state
    if not check_flag("resume", resume) or state is None:
        return new_optimizer(network, solver, seed)
    if state.solver != solver:
        raise ValueError(
            f"cannot resume with {solver}: the network was trained with {state.solver}"
        )
    return state.copy()


def next_rates(learning_rate: float | Schedule, epoch: int, budget: Budget) -> Array:
    """(n_epochs,): the rates for the next step's epochs, of which this one is the first.

    A schedule is asked only for the epoch that is about to run: it may read the clock, or a list.
    """
    if callable(learning_rate):
        return np.array([check_number("the scheduled rate", learning_rate(epoch))])
    rate = check_number("learning_rate", learning_rate, "(0, inf)")
    return np.full(budget.iterations_at_once(), rate)
