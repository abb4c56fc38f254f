"""Assignment to parameters, which must copy into the one flat vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import as_numbers, check_finite


def assign(name: str, targets: Sequence[Array], sources: Sequence[TableLike]) -> None:
    """Copy all of the sources, or none."""
    arrays = [as_numbers(name, source) for source in sources]
    wanted, given = [target.shape for target in targets], [array.shape for array in arrays]
    if given != wanted:
        raise ValueError(f"{name} must have the shapes {wanted}, got {given}")
    for target, array in zip(targets, arrays, strict=True):
        check_finite(name, array, target.dtype)
    # A source may be a view of another target.
    arrays = [
        np.array(array) if any(np.may_share_memory(array, target) for target in targets) else array
        for array in arrays
    ]
    for target, array in zip(targets, arrays, strict=True):
        target[...] = array


class LayerViews(list[Array]):
    """A list of views, in which assigning to an item writes through."""

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            assign("the layers", self[index], value)
        else:
            assign("the layer", [self[index]], [value])
