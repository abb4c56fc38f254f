"""scikit-learn's conventions that all of our estimators follow."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from fastnn.backends.config import config_context, usable_cores
from fastnn.solvers.protocol import DivergenceError
from fastnn.support.arrays import Array
from fastnn.support.options import check_count

UNCHANGED = nullcontext()


def using_jobs(n_jobs: int | None) -> AbstractContextManager[None]:
    """None leaves the thread count as configured; -1 is all cores, -2 all but one."""
    if n_jobs is None:
        return UNCHANGED
    if isinstance(n_jobs, (int, np.integer)) and n_jobs < 0:
        return config_context(n_threads=max(usable_cores() + 1 + int(n_jobs), 1))
    return config_context(n_threads=check_count("n_jobs, unless negative,", n_jobs))


@contextmanager
def kept_if_refused(estimator: object) -> Iterator[None]:
    """Validation resets attributes as it goes. Refused input must leave the old model whole."""
    before = vars(estimator).copy()
    try:
        yield
    except DivergenceError:
        raise
    except (ValueError, TypeError, MemoryError):
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def class_indices(classes: Array, y: Array) -> Array:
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
        class_weight, classes=classes, y=classes[indices], sample_weight=weights
    )
    if not (np.isfinite(of_classes[indices]).all() and (of_classes >= 0).all()):
        raise ValueError(f"class_weight must be finite and not negative, got {of_classes}")
    result: Array = of_classes[indices] * (1 if weights is None else weights)
    return result
