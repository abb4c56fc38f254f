"""Takes rows out of a dataset, for the loops that run in Python."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.randomness import shuffled_rows
from fastnn.backends.state import OptimizerState
from fastnn.model.dataset import total_weight
from fastnn.support.arrays import Array, DType, Rows
from fastnn.support.inputs import as_rows


def take(data: Dataset, rows: Array | slice) -> Dataset:
    Y = data.Y[rows]
    weights = None if data.weights is None else data.weights[rows]
    total = total_weight(weights, len(Y))
    return replace(data, X=data.X[rows], Y=Y, weights=weights, total_weight=total)


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    first = parts[0]
    if isinstance(first.X, np.ndarray):
        X = np.concatenate([part.X for part in parts])
    else:
        from scipy.sparse import vstack

        X = vstack([part.X for part in parts], format="csr")
    return replace(
        first,
        X=X,
        Y=np.concatenate([part.Y for part in parts]),
        weights=None if first.weights is None else np.concatenate([p.weights for p in parts]),
        total_weight=sum(part.total_weight for part in parts),
    )


def epoch_order(n_rows: int, rule: Rule, state: OptimizerState) -> Array | None:
    """The order in which the backend would take the rows, or None for the order that they have."""
    if rule.shuffle and rule.batch_size < n_rows:
        return shuffled_rows(n_rows, state.seed, state.n_steps)
    return None


def batches(data: Dataset, size: int, order: Array | None) -> Iterator[Dataset]:
    for first in range(0, len(data.Y), size):
        rows = slice(first, first + size)
        yield take(data, rows if order is None else order[rows])


def inputs_in_units(data: Dataset, dtype: DType) -> Rows:
    """X as the backend would read it. This copies, so it is for a batch or a sample."""
    if data.units is None:
        return data.X
    shift, scale = data.units.input_shift, data.units.input_scale
    if isinstance(data.X, np.ndarray):
        return ((data.X - shift) * scale).astype(dtype)
    from scipy.sparse import csr_array

    shifts = csr_array(np.ones((len(data.Y), 1))) @ csr_array(shift[None, :])  # few are not zero
    shifted = csr_array(data.X, dtype=np.float64) - shifts
    shifted.data *= scale[shifted.indices]
    return as_rows(shifted, len(shift), dtype)
