"""Reading and writing whole files, by path or by address, with errors of our own."""

from __future__ import annotations

import contextlib
import datetime
import os
import posixpath
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from tensorspan import errors
from tensorspan._engine.formats import limits
from tensorspan._engine.formats.filesystems import Location, is_address, locate, located
from tensorspan._engine.formats.filesystems import PathLike as PathLike


def join(folder: PathLike, name: PathLike) -> str:
    """The path of `name` in `folder`. An address, like an absolute path, ignores the folder."""
    if is_address(name):
        return os.fspath(name)
    return str((posixpath if is_address(folder) else os.path).join(folder, name))


def split(path: PathLike) -> tuple[str, str]:
    """The path's folder and its last name."""
    if not is_address(path):
        return os.path.split(path)
    scheme, _, rest = os.fspath(path).partition("://")
    folder, name = posixpath.split(rest)
    return f"{scheme}://{folder}", name


def absolute(path: PathLike) -> str:
    """A spelling that keeps its meaning when the current folder, or a link to a folder, changes."""
    folder, name = split(path)
    location = locate(join(folder, ""))
    return join(os.path.realpath(location.path), name) if location.is_local else os.fspath(path)


def _type_of(path: PathLike) -> str | None:
    """fsspec's own `isfile` would take a lost connection for a missing file."""
    with located(path) as (files, inner):
        try:
            return str(files.info(inner)["type"])
        except (FileNotFoundError, NotADirectoryError):
            return None


def exists(path: PathLike) -> bool:
    """Whether anything is at `path`."""
    return _type_of(path) is not None


def is_file(path: PathLike) -> bool:
    """Whether a plain file is at `path`."""
    return _type_of(path) == "file"


def is_folder(path: PathLike) -> bool:
    """Whether a folder is at `path`."""
    return _type_of(path) == "directory"


def size_of(path: PathLike) -> int:
    """The size in bytes of a plain file. Anything else is refused: reading a pipe could hang."""
    with located(path) as (files, inner):
        found = files.info(inner)
        if found["type"] != "file":
            raise errors.FailedPreconditionError(f"{path} is not a file")
        return int(found["size"])


def modified(path: PathLike) -> datetime.datetime:
    """When the file was last written."""
    with located(path) as (files, inner):
        when: datetime.datetime = files.modified(inner)
    return when


def names_in(folder: PathLike) -> list[str]:
    """The sorted names of the files and folders in a folder."""
    with located(folder) as (files, inner):
        return sorted(Path(entry).name for entry in files.ls(inner, detail=False))


def read_bytes(path: PathLike) -> bytes:
    """The whole of a file, unless it is above the limit for one."""
    limits.check(size_of(path), limits.FILE_BYTES, f"the size in bytes of {path}")
    with located(path) as (files, inner), files.open(inner, "rb") as file:
        return bytes(file.read())


@contextlib.contextmanager
def local_copy(path: PathLike) -> Iterator[Path]:
    """The file itself if it is on this machine, or else a copy that lasts for the block."""
    location = locate(path)
    if location.is_local:
        yield Path(location.path)
        return
    with tempfile.TemporaryDirectory() as folder:
        with located(path) as (files, inner):
            files.get_file(inner, str(Path(folder, "copy")))
        yield Path(folder, "copy")


@contextlib.contextmanager
def replacing(path: PathLike, like: PathLike | None = None) -> Iterator[Path]:
    """A local file to write, which takes the place of `path` only once it is whole.

    A local file keeps its permissions. A new one gets those of `like`, if that is a local file.
    """
    if not os.fspath(path) or _type_of(path) not in (None, "file"):
        # Renaming would put a plain file where a pipe or a device was.
        raise errors.FailedPreconditionError(f"'{path}' is not a file")
    with located(path) as location:
        if location.is_local:
            models = [locate(x) for x in (path, like) if x is not None and is_file(x)]
            model = next((Path(x.path) for x in models if x.is_local), None)
            with _renamed_into_place(Path(location.path), model) as draft:
                yield draft
        else:
            with tempfile.TemporaryDirectory() as folder:
                draft = Path(folder, f"draft{Path(location.path).suffix}")
                yield draft
                _upload(draft, location)


def _upload(draft: Path, target: Location) -> None:
    """Some file systems show a file while it is being sent, so it is sent under another name."""
    _require_no_pattern(target)
    files, folder = target.files, posixpath.dirname(target.path)
    partial = posixpath.join(folder, _draft_name(draft))
    files.makedirs(folder, exist_ok=True)
    try:
        files.put_file(str(draft), partial)
        files.mv(partial, target.path)
    except BaseException:
        with contextlib.suppress(Exception):
            files.rm_file(partial)
        raise


def _require_no_pattern(location: Location) -> None:
    """fsspec expands patterns when it moves or deletes, and so could reach other files."""
    errors.require(
        location.is_local or not set("*?[") & set(location.path),
        f"{location.path} holds *, ? or [, which a remote file system takes for a pattern",
    )


def _draft_name(path: Path) -> str:
    """A hidden name. It keeps the suffix, by which some writers choose their format."""
    return f".partial-{uuid.uuid4().hex}{path.suffix[:16]}"


@contextlib.contextmanager
def _renamed_into_place(path: Path, model: Path | None) -> Iterator[Path]:
    draft = path.with_name(_draft_name(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.touch(0o600 if model else 0o666)
        usual = draft.stat().st_mode
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if model:
            _copy_permissions(model, draft)
        else:
            draft.chmod(usual)  # safetensors leaves a file that only its owner can read.
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(model: Path, draft: Path) -> None:
    """Give the draft the model's owner, group, mode and access list, as far as we may."""
    old, new = model.stat(), draft.stat()
    with contextlib.suppress(OSError):
        if old.st_gid != new.st_gid:
            os.chown(draft, -1, old.st_gid)
        if old.st_uid != new.st_uid:
            os.chown(draft, old.st_uid, -1)
    shutil.copystat(model, draft)
    os.utime(draft)  # copystat has copied the old file's times too.
    if draft.stat().st_gid != old.st_gid:  # The rights of one group must not pass to another.
        draft.chmod(old.st_mode & ~stat.S_IRWXG)


@contextlib.contextmanager
def filling(folder: PathLike) -> Iterator[str]:
    """Where to write the files of `folder`. If the block fails, what it has added is removed.

    A new local folder is filled under a hidden name, and appears only once it is whole. Any other
    is filled in place, so the caller should write last the file that readers look for.
    """
    location, is_new = locate(folder), not exists(folder)
    is_hidden = is_new and location.is_local
    path = Path(location.path)
    draft = str(path.with_name(_draft_name(path))) if is_hidden else os.fspath(folder)
    before = set() if is_new else set(names_in(folder))
    try:
        yield draft
        if is_hidden:
            with located(folder):
                Path(draft).rename(path)
    except BaseException:
        with contextlib.suppress(errors.Error):
            added = [draft] if is_hidden else [join(draft, x) for x in {*names_in(draft)} - before]
            for entry in added:
                (remove if is_file(entry) else remove_folder)(entry)
        raise


def write_bytes(path: PathLike, data: bytes) -> None:
    """Write a whole file, and any folders that it needs."""
    with replacing(path) as draft:
        draft.write_bytes(data)


def copy(old: PathLike, new: PathLike) -> None:
    """Copy a file, also from one file system to another. A copy of a private file is private."""
    size_of(old)
    with local_copy(old) as source, replacing(new, like=old) as draft:
        shutil.copyfile(source, draft)


def remove(path: PathLike) -> None:
    """Delete a file."""
    with located(path) as (files, inner):
        files.rm_file(inner)


def remove_folder(path: PathLike) -> None:
    """Delete a folder with all that is in it."""
    with located(path) as location:
        _require_no_pattern(location)
        location.files.rm(location.path, recursive=True)


def rename(old: PathLike, new: PathLike) -> None:
    """Move a file, or a folder within its file system."""
    target = locate(new)
    with located(old) as source:
        if source.files == target.files:
            _require_no_pattern(source)
            source.files.mv(source.path, target.path, recursive=True)
        else:
            copy(old, new)
            remove(old)
