"""TensorFlow's names for work with files, by path or by address. Failures raise `ts.errors`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tensorspan._engine.formats import disk
from tensorspan._engine.formats.filesystems import PathLike, is_address, locate, located
from tensorspan.errors import FailedPreconditionError

__all__ = [
    "Copy",
    "DeleteRecursively",
    "Exists",
    "FastGFile",
    "GFile",
    "Glob",
    "IsDirectory",
    "ListDirectory",
    "MakeDirs",
    "MkDir",
    "Open",
    "Remove",
    "Rename",
    "Walk",
]


def GFile(name: PathLike, mode: str = "r") -> IO[Any]:
    """An open file. Text is UTF-8, and line ends are left as they are."""
    text_options = {} if "b" in mode else {"encoding": "utf-8", "newline": "\n"}
    with located(name) as (files, inner):
        file: IO[Any] = files.open(inner, mode, **text_options)
    return file


FastGFile = Open = GFile


def Exists(filename: PathLike) -> bool:
    """Whether there is a file or a folder of this name."""
    return disk.exists(filename)


def IsDirectory(dirname: PathLike) -> bool:
    """Whether there is a folder of this name."""
    return disk.is_folder(dirname)


def Glob(filename: PathLike) -> list[str]:
    """The sorted paths that match a pattern, such as `logs/*.txt`."""
    with located(filename) as (files, inner):
        return sorted(_spelt_like(filename, found) for found in files.glob(inner))


def _spelt_like(given: PathLike, found: str) -> str:
    """A path that a file system has returned, with the scheme and the host of `given` again."""
    if not is_address(given):
        return found
    address = os.fspath(given)
    return address[: address.rfind(locate(address).path.strip("/"))] + found.lstrip("/")


def ListDirectory(dirname: PathLike) -> list[str]:
    """The sorted names of the files and folders in a folder."""
    return disk.names_in(dirname)


def Walk(top: PathLike, in_order: bool = True) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder from `top` down, with the names of its folders and files, as in `os.walk`."""
    with located(top) as (files, inner):
        for folder, folders, names in files.walk(inner, topdown=in_order):
            yield _spelt_like(top, folder), folders, names


def MakeDirs(dirname: PathLike) -> None:
    """Make a folder and any that are missing above it. It may exist already."""
    with located(dirname) as (files, inner):
        files.makedirs(inner, exist_ok=True)


def MkDir(dirname: PathLike) -> None:
    """Make a folder inside one that exists. Remote stores have no empty folders to check for."""
    with located(dirname) as location:
        if location.is_local:
            Path(location.path).mkdir(exist_ok=True)
        else:
            MakeDirs(dirname)


def Remove(filename: PathLike) -> None:
    """Delete a file."""
    disk.remove(filename)


def DeleteRecursively(dirname: PathLike) -> None:
    """Delete a folder with all that is in it."""
    disk.remove_folder(dirname)


def Copy(oldpath: PathLike, newpath: PathLike, overwrite: bool = False) -> None:
    """Copy a file, also from one file system to another."""
    _check_free(newpath, overwrite)
    disk.copy(oldpath, newpath)


def Rename(oldname: PathLike, newname: PathLike, overwrite: bool = False) -> None:
    """Move a file, or a folder within its file system."""
    _check_free(newname, overwrite)
    disk.rename(oldname, newname)


def _check_free(path: PathLike, overwrite: bool) -> None:
    if Exists(path) and not overwrite:
        raise FailedPreconditionError(f"{path} exists already; pass overwrite=True to replace it")
