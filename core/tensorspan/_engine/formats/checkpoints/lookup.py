"""Finding the checkpoint that a prefix names, where ours and TensorFlow's may share the prefix."""

from __future__ import annotations

import itertools
import os
import re
import warnings

from tensorspan._engine.formats import disk, messages, schema
from tensorspan._engine.formats.checkpoints import bundle, legacy, safetensors_file
from tensorspan._engine.formats.checkpoints.reader import CheckpointReader
from tensorspan._engine.formats.disk import PathLike
from tensorspan.errors import FailedPreconditionError, InvalidValueError, NotFoundError

_PART_OF_CHECKPOINT = re.compile(rf"(\.safetensors|\.index|\.meta|{bundle.SHARD})$")


class NoCheckpointError(NotFoundError, InvalidValueError):
    """TensorFlow raises ValueError for this in some places and NotFoundError in others."""


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    """Return whether there is a checkpoint with this prefix, tensorspan's or TensorFlow's."""
    prefix = os.fspath(checkpoint_prefix)
    return disk.is_file(prefix + safetensors_file.SUFFIX) or tensorflows_file(prefix) is not None


def tensorflows_file(prefix: str) -> str | None:
    """The file that TensorFlow would open first to restore this prefix, if there is one."""
    if disk.is_file(prefix + bundle.SUFFIX):
        return prefix + bundle.SUFFIX
    return prefix if legacy.is_legacy(prefix) else None


def prefix_of(path: PathLike) -> str:
    """The prefix itself, or that of the checkpoint which this file is part of."""
    given = os.fspath(path)
    return given if checkpoint_exists(given) else _PART_OF_CHECKPOINT.sub("", given)


def open_checkpoint(given: PathLike) -> CheckpointReader:
    """Return a reader for a checkpoint, given its prefix or the path of one of its files."""
    prefix = prefix_of(given)
    has_ours, theirs = disk.is_file(prefix + safetensors_file.SUFFIX), tensorflows_file(prefix)
    if has_ours and (theirs is None or _means_ours(os.fspath(given), prefix, theirs)):
        return safetensors_file.SafetensorsReader(prefix)
    if theirs is None:
        raise NoCheckpointError(
            f"there is no checkpoint {given}: found neither {prefix}{safetensors_file.SUFFIX} nor "
            f"{prefix}{bundle.SUFFIX}. For a folder, use ts.train.latest_checkpoint"
        )
    return legacy.LegacyReader(prefix) if theirs == prefix else bundle.BundleReader(prefix)


def _means_ours(given: str, prefix: str, theirs: str) -> bool:
    """Choose between two checkpoints with one prefix: the one that is named, or else the later.

    Copying a folder changes its files' times, so they count only if the `.meta` file, which both
    sides overwrite, has the same last writer. Only TensorFlow puts its version in that file.
    """
    ours, meta_file = prefix + safetensors_file.SUFFIX, f"{prefix}.meta"
    if given not in (prefix, meta_file):
        return given == ours
    if disk.is_file(meta_file):
        meta = messages.parse_model(disk.read_bytes(meta_file), schema.MetaGraphDef, meta_file)
        is_ours = not meta.meta_info_def.tensorflow_version
        later, earlier = (ours, theirs) if is_ours else (theirs, ours)
        if disk.modified(later) >= disk.modified(earlier):
            return is_ours
    raise FailedPreconditionError(
        f"{ours} and TensorFlow's {theirs} share a prefix, and it is unclear which was saved "
        "last. Give the whole name of the file that you mean, or move the other away"
    )


def set_tensorflows_aside(prefix: str) -> None:
    """Give any checkpoint of TensorFlow's another prefix, since it would restore that as ours."""
    if tensorflows_file(prefix) is None:
        return
    folder, name = disk.split(prefix)
    taken = disk.names_in(folder or ".")
    endings = (f".tensorflow-{number}" for number in itertools.count(1))
    aside = prefix + next(x for x in endings if not any(y.startswith(name + x) for y in taken))
    if disk.is_file(f"{prefix}.meta"):
        disk.copy(f"{prefix}.meta", f"{aside}.meta")
    # The index moves first, since that is the file which TensorFlow looks for.
    for path in bundle.files_of(prefix) + [prefix] * legacy.is_legacy(prefix):
        disk.rename(path, aside + path.removeprefix(prefix))
    warnings.warn(
        f"TensorFlow's checkpoint {prefix} has been saved over; it is kept as {aside}", stacklevel=3
    )
