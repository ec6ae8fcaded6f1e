"""The file named `checkpoint`, which lists the checkpoints in a folder and in those below it."""

from __future__ import annotations

import os
import posixpath
import re
import warnings
from collections.abc import Sequence
from pathlib import PurePath

from google.protobuf import text_format

from tensorspan._engine.formats import disk, messages, schema
from tensorspan._engine.formats.checkpoints.lookup import checkpoint_exists, open_checkpoint
from tensorspan._engine.formats.checkpoints.reader import CheckpointReader
from tensorspan._engine.formats.disk import PathLike
from tensorspan._engine.formats.filesystems import is_address, locate
from tensorspan._engine.formats.schema import Proto
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidValueError

LIST_NAME = "checkpoint"
# How far below a folder that has moved we look for the checkpoint that an absolute path names.
_MOST_SUBFOLDERS = 8


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> Proto | None:
    """Return a folder's list of checkpoints, or None if it has none.

    `model_checkpoint_path` is the latest one, and `all_model_checkpoint_paths` has them all.
    """
    folder = os.fspath(checkpoint_dir)
    path = disk.join(folder, latest_filename or LIST_NAME)
    if not disk.is_file(path):
        return None
    text = messages.decode_text(disk.read_bytes(path), path)
    state = messages.parse_text(text, schema.CheckpointState, path)
    if not state.model_checkpoint_path:
        return None
    latest = _listed_prefix(folder, state.model_checkpoint_path)
    if latest is None:
        warnings.warn(
            f"{path} names {state.model_checkpoint_path!r:.200}, which is outside its folder and "
            "is not followed; restore that checkpoint by its own path",
            stacklevel=2,
        )
        return None
    others = [_listed_prefix(folder, listed) for listed in state.all_model_checkpoint_paths]
    state.model_checkpoint_path = latest
    state.all_model_checkpoint_paths[:] = [prefix for prefix in others if prefix is not None]
    return state


def _listed_prefix(folder: str, listed: str) -> str | None:
    """The prefix that an entry of the list stands for, unless it leads out of the folder."""
    if "\0" in listed:
        return None
    listed = listed.replace("\\", "/")
    if not is_address(listed) and not re.match(r"([a-zA-Z]:)?/", listed):
        # "." is the prefix that adds nothing to its folder.
        name = _name_below(folder, disk.join(folder, re.sub(r"(^|/)\.$", r"\1", listed)))
        return None if name is None else disk.join(folder, name)

    # TensorFlow lists absolute paths. They go stale when the folder moves, and could lead anywhere,
    # so only their last names count.
    for home in (folder, disk.absolute(disk.join(folder, ""))):
        start = disk.join(home, "")
        if start and listed.startswith(start) and not is_address(listed[len(start) :]):
            return _listed_prefix(folder, listed[len(start) :].lstrip("/"))
    *parents, name = listed.split("/")
    parents = [x for x in parents[-_MOST_SUBFOLDERS:] if x.strip(".") and not x.endswith(":")]
    tails = [disk.join(folder, "/".join([*parents[i:], name])) for i in range(len(parents) + 1)]
    return next(filter(checkpoint_exists, tails), tails[-1])


def is_below(folder: str, prefix: str) -> bool:
    """Whether the folder's list can name this prefix."""
    return _name_below(folder, prefix) is not None


def _name_below(folder: str, prefix: str) -> str | None:
    """What the prefix adds to the folder, or None if it is not below that folder."""
    parent, name = disk.split(prefix)
    outer, inner = locate(disk.join(folder, "")), locate(disk.join(parent, ""))
    if outer.files != inner.files:
        return None
    # A subfolder may be a link, and so may the way to the folder.
    for spelt in (os.path.abspath, os.path.realpath) if outer.is_local else (posixpath.normpath,):
        top, below = PurePath(spelt(outer.path or ".")), PurePath(spelt(inner.path or "."))
        if below.is_relative_to(top):
            return "/".join([*below.relative_to(top).parts, name])
    return None


def update_checkpoint_state(
    save_dir: PathLike,
    model_checkpoint_path: PathLike,
    all_model_checkpoint_paths: Sequence[PathLike] | None = None,
    latest_filename: str | None = None,
) -> None:
    """Write a folder's list of checkpoints, with `model_checkpoint_path` as the latest."""
    folder = os.fspath(save_dir)
    latest = _entry_for(folder, os.fspath(model_checkpoint_path))
    names = [_entry_for(folder, os.fspath(prefix)) for prefix in all_model_checkpoint_paths or ()]
    state = schema.CheckpointState(
        model_checkpoint_path=latest,
        all_model_checkpoint_paths=[*(name for name in names if name != latest), latest],
    )
    text = text_format.MessageToString(state, as_utf8=True)
    disk.write_bytes(disk.join(folder, latest_filename or LIST_NAME), text.encode())


def _entry_for(folder: str, prefix: str) -> str:
    """How the list spells a prefix, which may be given from the current folder or from `folder`."""
    name, from_folder = _name_below(folder, prefix), disk.join(folder, prefix)
    if name is None and (not disk.split(prefix)[0] or checkpoint_exists(from_folder)):
        name = _name_below(folder, from_folder)
    if name is None:
        raise InvalidValueError(
            f"a folder lists only the checkpoints below it, and {prefix} is not below {folder}"
        )
    return name or "."


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """Return the prefix of the checkpoint that was last saved in a folder, or None."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    prefix = state and state.model_checkpoint_path
    return prefix if prefix and checkpoint_exists(prefix) else None


def meant_by(path: PathLike) -> str:
    """The latest checkpoint if `path` is a folder that lists one, or else the path itself."""
    return latest_checkpoint(path) or os.fspath(path)


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """Return a reader for a checkpoint, or for the latest one in a folder."""
    return open_checkpoint(meant_by(ckpt_dir_or_file))


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """Return the name and the shape of each tensor in a checkpoint, sorted by name."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> NDArray:
    """Return the value of the tensor `name` in a checkpoint."""
    reader = load_checkpoint(ckpt_dir_or_file)
    return reader.get_tensor(name if reader.has_tensor(name) else name.removesuffix(":0"))
