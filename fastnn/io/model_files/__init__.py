"""Model files: safetensors with JSON metadata, and no pickle. See docs/model-files.md."""

from typing import Any

from fastnn.io.files import PathLike
from fastnn.io.model_files import container
from fastnn.io.model_files.container import Contents, ModelFileError
from fastnn.io.model_files.values import decode, encode
from fastnn.model.saved_keys import MODEL_TYPES, VERSION
from fastnn.model.state import Saved, class_named
from fastnn.support.arrays import Array

__all__ = ["ModelFileError", "load", "save"]


def save(model: Any, path: PathLike) -> None:
    """Write a network or a fitted estimator, with its optimiser's state, atomically."""
    name = type(model).__name__
    if name not in MODEL_TYPES or type(model) is not class_named(name):
        hint = ". A subclass may hold anything: pickle it" if isinstance(model, Saved) else ""
        raise TypeError(
            f"save takes one of {', '.join(MODEL_TYPES)}, then a path; got "
            f"{type(model).__module__}.{name}{hint}"
        )
    if hasattr(model, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    tensors: dict[str, Array] = {}
    record = encode(model._state(), "model", tensors)
    contents = Contents(VERSION, record | {"type": name}, tensors)
    try:
        _model_of(contents)  # so that nothing is written which `load` would refuse
    except Exception as error:
        raise ValueError(f"cannot save this {name}, as it would not load: {error}") from error
    container.write(path, contents)


def load(path: PathLike) -> Any:
    """Read what `save` wrote, in this release or an earlier one."""
    contents = container.read(path)
    try:
        return _model_of(contents)
    except ImportError:
        raise
    except Exception as error:  # an edited file can make any step fail, in any way
        raise ModelFileError(f"{path} does not describe a valid model: {error!r}") from error


def _model_of(contents: Contents) -> Any:
    name = contents.model["type"]
    if name not in MODEL_TYPES:
        raise ValueError(f"it holds a {name}")
    model_class = class_named(name)
    state = decode(contents.model | {"type": "record"}, dict(contents.tensors))
    if contents.version < VERSION:
        state = model_class._upgraded(state, contents.version)
    return model_class._from_file(state)
