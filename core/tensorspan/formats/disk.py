"""Reading and writing whole files, with errors of our own."""

from __future__ import annotations

import contextlib
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from tensorspan import errors
from tensorspan.formats import limits

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def os_errors(path: PathLike) -> Iterator[None]:
    """Turn the system's complaints about `path` into ours."""
    try:
        yield
    except FileNotFoundError:
        raise errors.NotFoundError(f"{path}: no such file or folder") from None
    except OSError as error:
        raise errors.FailedPreconditionError(f"{path}: {error.strerror or error}") from None


def read_bytes(path: Path) -> bytes:
    with os_errors(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise errors.FailedPreconditionError(f"{path} is not a file")
        limits.check(status.st_size, limits.FILE_BYTES, f"the size in bytes of {path}")
        return path.read_bytes()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole and on the disk."""
    with os_errors(path):
        # Renaming would put a plain file where a pipe or a device was.
        if path.exists() and not path.is_file():
            raise errors.FailedPreconditionError(f"{path} is not a file")
        draft = path.with_name(f".{uuid.uuid4().hex}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch()
            usual = draft.stat().st_mode
            yield draft
            draft.chmod(usual)  # safetensors leaves a file that only its owner can read.
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
