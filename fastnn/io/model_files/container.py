"""The safetensors file around a saved model: its version and its checksum."""

import hashlib
import json
import math
import os
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors.numpy
import xxhash

from fastnn.io.files import PathLike, replacing
from fastnn.model.saved_keys import VERSION
from fastnn.model.state import newer_version
from fastnn.support.arrays import Array, aligned_zeros

KEY = "fastnn"
# From safetensors' name of a dtype, such as "F32", to numpy's.
DTYPES = {"BOOL": np.dtype(bool)} | {
    f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype
    for dtype in (np.dtype(f"<{code}") for code in "bhiqBHIQefd")
}
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit


class ModelFileError(ValueError):
    """The file is not a whole fastnn model that this release can read."""

    __module__ = "fastnn"


class Contents(NamedTuple):
    version: int
    model: Any  # as JSON holds it
    tensors: dict[str, Array]  # each contiguous and little-endian


def _as_json(document: Any) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def _checksum(contents: Contents) -> tuple[str, str]:
    """Its key in the file, and its value."""
    version, model, tensors = contents
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.name, list(tensors[name].shape)] for name in names]
    # SHA-256 takes longer than the disk does, and a CRC a third of the time of a load.
    key, digest = ("sha256", hashlib.sha256()) if version == 1 else ("xxh3", xxhash.xxh3_64())
    digest.update(_as_json([version, model, layout]).encode())
    for name in names:
        digest.update(tensors[name].reshape(-1).data)
    return key, digest.hexdigest()


def write(path: PathLike, contents: Contents) -> None:
    key, checksum = _checksum(contents)
    document = {"version": contents.version, key: checksum, "model": contents.model}
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(contents.tensors, draft, {KEY: _as_json(document)})
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        with draft.open("rb") as file:
            _header_size(file)  # older releases of safetensors write more than they can read


def read(path: PathLike) -> Contents:
    with open(path, "rb") as file:
        try:
            return _read(file, path)
        except (ModelFileError, OSError):
            raise
        except Exception as error:
            raise ModelFileError(
                f"{path} is not a fastnn model file, or is truncated or corrupt: {error!r}"
            ) from error


def _read(file: BinaryIO, path: PathLike) -> Contents:
    header = json.loads(file.read(_header_size(file)))
    metadata = header.pop("__metadata__", None) or {}
    if KEY not in metadata:
        raise ModelFileError(f"{path} is a safetensors file, but not a fastnn model")
    document = json.loads(metadata[KEY])
    version = document["version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"there is no format version {version!r}")
    if version > VERSION:
        raise ModelFileError(f"{path} {newer_version(version)}")
    contents = Contents(version, document["model"], _read_tensors(file, header))
    key, checksum = _checksum(contents)
    if document.get(key) != checksum:
        raise ModelFileError(f"{path} is corrupt or was altered: its checksum does not match")
    return contents


def _header_size(file: BinaryIO) -> int:
    size = int.from_bytes(file.read(8), "little")
    if size > MAX_HEADER_BYTES:
        raise ValueError(f"a model file's header has at most {MAX_HEADER_BYTES:,} bytes")
    return size


def _read_tensors(file: BinaryIO, header: dict[str, Any]) -> dict[str, Array]:
    """Straight into aligned memory, which a network then keeps.

    safetensors' own reader takes five times as long on a large file, and twice the memory.
    """
    n_bytes = os.fstat(file.fileno()).st_size - file.tell()
    tensors, position = {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, length = DTYPES[entry["dtype"]], math.prod(entry["shape"])
        end = position + length * dtype.itemsize
        if entry["data_offsets"] != [position, end] or not position <= end <= n_bytes:
            raise ValueError(f"the tensor {name} is not where the header says")
        flat = aligned_zeros(length, dtype)
        file.readinto(flat)  # type: ignore[attr-defined]
        tensors[name], position = flat.reshape(entry["shape"]), end
    if position != n_bytes:
        raise ValueError("the file does not end with its last tensor")
    return tensors
