"""Model files: safetensors with JSON metadata, and no pickle. See docs/model-files.md."""

from typing import Any

from fastnn.io.files import PathLike
from fastnn.io.model_files import container, values
from fastnn.io.model_files.container import ModelFileError
from fastnn.model.network import Network
from fastnn.support.arrays import Array

__all__ = ["ModelFileError", "load", "save"]


def save(model: Any, path: PathLike) -> None:
    """Write a network or a fitted estimator, with its optimiser's state, atomically."""
    if values.is_one_of(values.ESTIMATORS, model):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    elif type(model) is not Network:
        raise TypeError(
            f"save takes a Network or one of {', '.join(values.ESTIMATORS)}, then a path; got "
            f"{type(model).__module__}.{type(model).__name__}"
        )
    tensors: dict[str, Array] = {}
    container.write(path, values.encode(model, "model", tensors), tensors)


def load(path: PathLike) -> Any:
    """Read what `save` wrote, in this release or an earlier one."""
    document, tensors = container.read(path)
    try:
        if document["type"] not in ("Network", *values.ESTIMATORS):
            raise ValueError(f"it holds a {document['type']}")
        return values.decode(document, tensors)
    except (ValueError, TypeError, LookupError, AttributeError, MemoryError) as error:
        raise ModelFileError(f"{path} does not describe a valid model: {error!r}") from error
