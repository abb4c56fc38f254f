"""scikit-learn's conventions that all of our estimators follow."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from fastnn.backends.config import config_context, usable_cores
from fastnn.support.arrays import Array, TableLike
from fastnn.support.options import check_count

UNCHANGED = nullcontext()


def using_jobs(n_jobs: int | None) -> AbstractContextManager[None]:
    """None leaves the thread count as configured; -1 is all cores, -2 all but one."""
    if n_jobs is None:
        return UNCHANGED
    if isinstance(n_jobs, (int, np.integer)) and n_jobs < 0:
        return config_context(n_threads=max(usable_cores() + 1 + int(n_jobs), 1))
    return config_context(n_threads=check_count("n_jobs, unless negative,", n_jobs))


def without_gaps(name: str, targets: TableLike) -> TableLike:
    """Refuse missing targets that scikit-learn's validation would let through.

    Lists and vectors come back as arrays. A frame of mixed or nullable types stays a frame.
    """
    if type(targets) is np.ndarray and targets.dtype.kind in "iufU":
        return targets
    if targets is None or hasattr(targets, "toarray"):
        return targets
    array = targets.to_numpy() if hasattr(targets, "to_numpy") else np.asarray(targets)
    has_gaps = np.ma.isMaskedArray(targets) and np.ma.is_masked(targets)
    if array.dtype.kind in "OUT":  # beside text, numpy would read NaN as the word "nan"
        has_gaps = has_gaps or any(map(_is_gap, np.asarray(targets, object).flat))
    if array.dtype.kind in "mM":
        has_gaps = has_gaps or np.isnat(array).any()
    if has_gaps:
        raise ValueError(f"Input {name} contains NaN or other missing values: drop those rows")
    if array.dtype == bool:
        return array.view(np.uint8) != 0  # sorting would tell one true byte from another
    is_mixed_frame = array.dtype == object and hasattr(targets, "columns")
    return targets if is_mixed_frame else array


def _is_gap(value: object) -> bool:
    if type(value) is str:
        return False
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True


def relative_weights(weights: Array | None) -> Array | None:
    """Scaled so that the largest is 1, and their sums neither overflow nor vanish."""
    return None if weights is None else weights / (weights.max() or 1)


def class_indices(classes: Array, y: Array) -> Array:
    if y.dtype == classes.dtype and y.dtype.kind in "biufU":
        # Comparing bytes takes a third of the time on a small batch.
        indices: Array = classes.searchsorted(y)
        if classes.take(indices, mode="clip").tobytes() == y.tobytes():
            return indices
    try:
        indices = np.minimum(classes.searchsorted(y), len(classes) - 1)
        unknown = classes[indices] != y
    except TypeError:  # text against numbers
        unknown = np.ones(len(y), bool)
    if unknown.any():
        raise ValueError(
            f"`y` has classes not in `self.classes_`: {list(dict.fromkeys(y[unknown].tolist()))}. "
            f"`self.classes_` has {classes}."
        )
    return indices


def with_class_weights(
    class_weight: Any, classes: Array, indices: Array, weights: Array | None
) -> Array | None:
    if class_weight is None:
        return weights
    of_classes = compute_class_weight(
        class_weight, classes=classes, y=classes[indices], sample_weight=relative_weights(weights)
    )
    if not (np.isfinite(of_classes[indices]).all() and (of_classes >= 0).all()):
        raise ValueError(f"class_weight must be finite and not negative, got {of_classes}")
    result: Array = of_classes[indices] * (1 if weights is None else weights)
    return result
