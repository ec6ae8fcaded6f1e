"""TensorFlow's names for work with local files. Failures raise `ts.errors`."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tensorspan.errors import FailedPreconditionError
from tensorspan.formats.disk import PathLike, os_errors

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
    encoding, newline = (None, None) if "b" in mode else ("utf-8", "\n")
    with os_errors(name):
        return Path(name).open(mode, encoding=encoding, newline=newline)


FastGFile = Open = GFile


def Exists(filename: PathLike) -> bool:
    return os.path.exists(filename)  # noqa: PTH110 (to pathlib, "" is the current folder)


def IsDirectory(dirname: PathLike) -> bool:
    return os.path.isdir(dirname)  # noqa: PTH112


def Glob(filename: PathLike) -> list[str]:
    return sorted(glob.glob(os.fspath(filename)))  # noqa: PTH207 (the pattern may be absolute)


def ListDirectory(dirname: PathLike) -> list[str]:
    with os_errors(dirname):
        return sorted(path.name for path in Path(dirname).iterdir())


def Walk(top: PathLike, in_order: bool = True) -> Iterator[tuple[str, list[str], list[str]]]:
    return os.walk(top, topdown=in_order)


def MakeDirs(dirname: PathLike) -> None:
    with os_errors(dirname):
        Path(dirname).mkdir(parents=True, exist_ok=True)


def MkDir(dirname: PathLike) -> None:
    with os_errors(dirname):
        Path(dirname).mkdir(exist_ok=True)


def Remove(filename: PathLike) -> None:
    with os_errors(filename):
        Path(filename).unlink()


def DeleteRecursively(dirname: PathLike) -> None:
    with os_errors(dirname):
        shutil.rmtree(dirname)


def Copy(oldpath: PathLike, newpath: PathLike, overwrite: bool = False) -> None:
    _check_free(newpath, overwrite)
    with os_errors(oldpath):
        shutil.copyfile(oldpath, newpath)


def Rename(oldname: PathLike, newname: PathLike, overwrite: bool = False) -> None:
    _check_free(newname, overwrite)
    with os_errors(oldname):
        Path(oldname).replace(newname)


def _check_free(path: PathLike, overwrite: bool) -> None:
    if Exists(path) and not overwrite:
        raise FailedPreconditionError(f"{path} exists already; pass overwrite=True to replace it")
