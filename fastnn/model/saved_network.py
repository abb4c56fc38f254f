"""Between a network's parts and its saved state."""

from typing import Any

import numpy as np

from fastnn.backends.state import N_MOMENTS, OptimizerState
from fastnn.model.saved_keys import NetworkKeys, OptimizerKeys
from fastnn.spec.architecture import Architecture
from fastnn.support.arrays import Array, DType, aligned, all_finite
from fastnn.support.declarations import check_declared

MAX_COUNT = 2**62  # of steps or epochs, which the kernels count in 64 bits


def state_of(
    architecture: Architecture, params: Array, optimizer: OptimizerState | None, drawn: bool
) -> NetworkKeys:
    return {
        "sizes": architecture.sizes,
        "activations": architecture.activations,
        "loss": architecture.loss,
        "huber_delta": architecture.huber_delta,
        "quantiles": architecture.quantiles,
        "residual": architecture.residual,
        "layer_norm": architecture.layer_norm,
        "params": params,
        "drawn": drawn,
        "optimizer": optimizer_state_of(optimizer),
    }


def architecture_of(state: NetworkKeys) -> Architecture:
    return Architecture.checked(
        state["sizes"],
        state["activations"],
        state["loss"],
        state["huber_delta"],
        state["quantiles"],
        state["residual"],
        state["layer_norm"],
    )


def upgraded(state: dict[str, Any], version: int) -> dict[str, Any]:
    """Version 1 had plain dense layers only."""
    optimizer = upgraded_optimizer(state["optimizer"], version)
    return state | {"residual": False, "layer_norm": False, "drawn": False, "optimizer": optimizer}


def check(state: NetworkKeys) -> None:
    """Raise ValueError unless a network with this state can predict and go on training."""
    check_declared("network", state, NetworkKeys)
    params, n_params = state["params"], architecture_of(state).n_params
    if params.dtype not in (np.float32, np.float64):
        raise ValueError(f"params must be float32 or float64, not {params.dtype}")
    _check_tensor("params", params, (n_params,), params.dtype)
    check_optimizer(state["optimizer"], n_params, params.dtype)


def optimizer_state_of(optimizer: OptimizerState | None) -> OptimizerKeys | None:
    if optimizer is None:
        return None
    return {
        "solver": optimizer.solver,
        "seed": optimizer.seed,
        "n_steps": optimizer.n_steps,
        "n_epochs": optimizer.n_epochs,
        "velocity": optimizer.velocity,
        "variance": optimizer.variance,
        "split_seed": optimizer.split_seed,
    }


def optimizer_of(state: OptimizerKeys | None) -> OptimizerState | None:
    if state is None:
        return None
    return OptimizerState(
        solver=state["solver"],
        seed=state["seed"],
        n_steps=state["n_steps"],
        n_epochs=state["n_epochs"],
        velocity=None if state["velocity"] is None else aligned(state["velocity"]),
        variance=None if state["variance"] is None else aligned(state["variance"]),
        split_seed=state["split_seed"],
    )


def upgraded_optimizer(state: dict[str, Any] | None, version: int) -> dict[str, Any] | None:
    """Version 1 did not record the validation split."""
    return None if state is None else state | {"split_seed": None}


def check_optimizer(state: OptimizerKeys | None, n_params: int, dtype: DType) -> None:
    if state is None:
        return
    velocity, variance = state["velocity"], state["variance"]
    n_moments = N_MOMENTS.get(state["solver"])
    if n_moments is None:
        raise ValueError(f"no solver that keeps a state is called {state['solver']!r}")
    if (velocity is not None, variance is not None) != (n_moments >= 1, n_moments == 2):
        raise ValueError(f"the state of {state['solver']} must have {n_moments} moment(s)")
    if not 0 <= state["seed"] < 2**64:
        raise ValueError("the optimiser's seed must be from 0 to 2**64 - 1")
    if not 0 <= (state["split_seed"] or 0) < 2**63:
        raise ValueError("the validation split's seed must be from 0 to 2**63 - 1")
    if not (0 <= state["n_steps"] < MAX_COUNT and 0 <= state["n_epochs"] < MAX_COUNT):
        raise ValueError("the optimiser's counts of steps and epochs must be from 0 to 2**62 - 1")
    if velocity is not None:
        _check_tensor("the optimiser's velocity", velocity, (n_params,), dtype)
    if variance is not None:
        _check_tensor("the optimiser's variance", variance, (n_params,), dtype, may_overflow=True)
        if not variance.min() >= 0:
            raise ValueError("the optimiser's variance must not be negative or NaN")


def _check_tensor(
    name: str, tensor: Array, shape: tuple[int, ...], dtype: DType, may_overflow: bool = False
) -> None:
    if (tensor.shape, tensor.dtype) != (shape, dtype):
        raise ValueError(
            f"{name} must be {dtype} of shape {shape}, not {tensor.dtype} of shape {tensor.shape}"
        )
    if not (may_overflow or all_finite(tensor)):
        raise ValueError(f"{name} must not hold NaN or infinity")
