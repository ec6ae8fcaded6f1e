"""The file system that a path or an address such as `gs://bucket/model` belongs to.

Addresses go through fsspec, which is optional. Paths stay strings until their file system is
known, because `pathlib` merges the two slashes of an address and so makes a local path of it.
"""

from __future__ import annotations

import contextlib
import datetime
import glob
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

from tensorspan import errors

PathLike: TypeAlias = str | os.PathLike[str]

# A single letter before the colon is a Windows drive. fsspec chains schemes with "::".
_SCHEME = r"[a-zA-Z][\w+.-]+(::[\w+.-]+)*:"


class LocalFiles:
    """This machine's files, with the names and meanings of the fsspec methods that we use."""

    def info(self, path: str) -> dict[str, Any]:
        """The size and the type of what is at `path`."""
        try:
            status = os.stat(path)  # noqa: PTH116 (to pathlib, "" is the current folder)
        except ValueError:  # No file can have this name.
            raise FileNotFoundError(path) from None
        types = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}
        return {"size": status.st_size, "type": types.get(stat.S_IFMT(status.st_mode), "other")}

    def modified(self, path: str) -> datetime.datetime:
        """When the file was last written."""
        return datetime.datetime.fromtimestamp(Path(path).stat().st_mtime, datetime.UTC)

    def open(self, path: str, mode: str, **text_options: Any) -> IO[Any]:
        """The file, opened as by Python's `open`."""
        return Path(path).open(mode, **text_options)

    def ls(self, path: str, detail: bool) -> list[str]:
        """The paths of the things in a folder."""
        return [str(entry) for entry in Path(path).iterdir()]

    def makedirs(self, path: str, exist_ok: bool) -> None:
        """Make a folder, and any that are missing above it."""
        Path(path).mkdir(parents=True, exist_ok=exist_ok)

    def mv(self, old: str, new: str, recursive: bool) -> None:
        """Rename a file or a folder."""
        Path(old).replace(new)

    def rm(self, path: str, recursive: bool) -> None:
        """Delete a folder with all that is in it."""
        shutil.rmtree(path)

    glob = staticmethod(glob.glob)
    rm_file = staticmethod(os.unlink)
    walk = staticmethod(os.walk)


_LOCAL = LocalFiles()


class Location(NamedTuple):
    """A file system, and a path as that file system spells it."""

    files: Any
    path: str

    @property
    def is_local(self) -> bool:
        """Whether `path` is an ordinary path on this machine."""
        return self.files is _LOCAL


def is_address(path: PathLike) -> bool:
    """Whether the path starts with a scheme, such as `gs://`."""
    return re.match(f"{_SCHEME}//", os.fspath(path)) is not None


def locate(path: PathLike) -> Location:
    """Find the file system of a path or an address, or raise an error that says why none serves."""
    given = os.fspath(path)
    if not is_address(given):
        errors.require(
            not re.match(f"{_SCHEME}/", given),
            f"{given} looks like an address whose two slashes pathlib has merged. Pass an address "
            f"as a string, or write ./{given} for a local folder of that name",
        )
        return Location(_LOCAL, given)
    try:
        import fsspec
    except ImportError:
        raise errors.UnavailableError(
            f"{given} is an address, which needs fsspec; run: pip install fsspec"
        ) from None
    try:
        files, inner = fsspec.url_to_fs(given)
    except Exception as error:  # The scheme is unknown, or its driver is missing or cannot start.
        raise errors.UnavailableError(f"cannot use the address {given}: {error}") from None
    if isinstance(files, fsspec.get_filesystem_class("file")):
        return Location(_LOCAL, inner)
    return Location(files, inner)


@contextlib.contextmanager
def located(path: PathLike, shown_as: str | None = None) -> Iterator[Location]:
    """`locate` the path, and turn its file system's complaints inside the block into our errors."""
    location, path = locate(path), shown_as or path
    try:
        yield location
    except errors.Error:
        raise
    except FileNotFoundError:
        raise errors.NotFoundError(f"{path}: no such file or folder") from None
    except OSError as error:
        raise errors.FailedPreconditionError(f"{path}: {error.strerror or error}") from None
    except Exception as error:
        if location.is_local:
            raise
        # Each driver has its own classes for a lost connection or missing credentials.
        raise errors.UnavailableError(f"{path}: {type(error).__name__}: {error}") from error
