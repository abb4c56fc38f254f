"""The safetensors file around a saved model: its version and its checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from fastnn.io.files import PathLike, write_atomically
from fastnn.support.arrays import Array

KEY = "fastnn"
VERSION = 1


class ModelFileError(ValueError):
    """The file is not a whole fastnn model that this release can read."""


def _as_json(document: Any) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def _checksum(version: int, model: Any, tensors: dict[str, Array]) -> str:
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.name, list(tensors[name].shape)] for name in names]
    digest = hashlib.sha256(_as_json([version, model, layout]).encode())
    for name in names:
        digest.update(tensors[name].reshape(-1).data)
    return digest.hexdigest()


def write(path: PathLike, model: Any, tensors: dict[str, Array]) -> None:
    document = {"version": VERSION, "sha256": _checksum(VERSION, model, tensors), "model": model}
    write_atomically(path, safetensors.numpy.save(tensors, {KEY: _as_json(document)}))


def read(path: PathLike) -> tuple[Any, dict[str, Array]]:
    Path(path).open("rb").close()  # for the system's own error, which names the path
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if KEY not in (file.metadata() or {}):
                raise ModelFileError(f"{path} is a safetensors file, but not a fastnn model")
            document = json.loads(file.metadata()[KEY])
            if document["version"] > VERSION:
                raise ModelFileError(
                    f"{path} has format version {document['version']}, from a newer fastnn. This "
                    f"one reads up to version {VERSION}: upgrade it."
                )
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        whole = document["sha256"] == _checksum(document["version"], document["model"], tensors)
    except ModelFileError:
        raise
    except Exception as error:
        raise ModelFileError(
            f"{path} is not a fastnn model file, or is truncated or corrupt: {error!r}"
        ) from error
    if not whole:
        raise ModelFileError(f"{path} is corrupt or was altered: its checksum does not match")
    return document["model"], tensors
