"""Writes files so that a kill or a full disk leaves the old one whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write. If the block ends well, the draft takes the place of `path` in one step."""
    target = Path(path).resolve()  # a link keeps pointing to the new file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it exists, and is not a regular file")
    draft = target.with_name(f".fastnn-{secrets.token_hex(8)}.tmp")
    try:
        old_mode = target.stat().st_mode if target.exists() else None
        draft.touch(0o666 if old_mode is None else 0o600, exist_ok=False)
        new_mode = draft.stat().st_mode  # what the umask leaves; a writer may replace the draft
        yield draft
        with draft.open("rb+") as file:
            draft.chmod(old_mode or new_mode)
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: PathLike, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)
