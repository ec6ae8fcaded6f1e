"""Finding checkpoints, by their prefix or through the file in a folder that lists them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from google.protobuf import text_format

from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidValueError, NotFoundError
from tensorspan.formats import disk, messages, schema
from tensorspan.formats.checkpoints import bundle, legacy, own
from tensorspan.formats.checkpoints.reader import CheckpointReader
from tensorspan.formats.disk import PathLike
from tensorspan.formats.schema import Proto

LIST_NAME = "checkpoint"
_PART_OF_CHECKPOINT = re.compile(r"\.(safetensors|index|meta|data-\d+-of-\d+)$")


class NoCheckpointError(NotFoundError, InvalidValueError):
    """TensorFlow raises ValueError for this in some places and NotFoundError in others."""


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    return _reader_for(os.fspath(checkpoint_prefix)) is not None


def _reader_for(prefix: str) -> Callable[[str], CheckpointReader] | None:
    """Where there are several checkpoints with one prefix, ours goes before TensorFlow's."""
    with disk.os_errors(prefix):
        if Path(prefix + own.SUFFIX).is_file():
            return own.SafetensorsReader
        if Path(prefix + bundle.SUFFIX).is_file():
            return bundle.BundleReader
        return legacy.LegacyReader if legacy.is_legacy(prefix) else None


def prefix_of(path: PathLike) -> str:
    """The prefix itself, or that of the checkpoint which this file is part of."""
    given = os.fspath(path)
    return given if checkpoint_exists(given) else _PART_OF_CHECKPOINT.sub("", given)


def open_checkpoint(given: PathLike) -> CheckpointReader:
    prefix = prefix_of(given)
    if (reader := _reader_for(prefix)) is None:
        raise NoCheckpointError(
            f"there is no checkpoint {given}: found neither {prefix}{own.SUFFIX} nor "
            f"{prefix}{bundle.SUFFIX}. For a folder, use ts.train.latest_checkpoint"
        )
    return reader(prefix)


def meant_by(path: PathLike) -> str:
    """`prefix_of`, which also takes a folder for its latest checkpoint."""
    return latest_checkpoint(path) or prefix_of(path)


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """A reader for a checkpoint, or for the latest one in a folder."""
    return open_checkpoint(meant_by(ckpt_dir_or_file))


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> NDArray:
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> Proto | None:
    """The folder's `model_checkpoint_path` and `all_model_checkpoint_paths`, if it lists any."""
    folder = os.fspath(checkpoint_dir)
    path = Path(folder, latest_filename or LIST_NAME)
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    text = messages.decode_text(disk.read_bytes(path), str(path))
    state = messages.parse_text(text, schema.CheckpointState, str(path))
    if not state.model_checkpoint_path:
        return None

    def inside(listed: str) -> str:
        """TensorFlow lists absolute paths, which go stale or could lead anywhere."""
        return os.path.join(folder, _last_part(listed))  # noqa: PTH118

    state.model_checkpoint_path = inside(state.model_checkpoint_path)
    state.all_model_checkpoint_paths[:] = list(map(inside, state.all_model_checkpoint_paths))
    return state


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was last saved in a folder."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    prefix = state and state.model_checkpoint_path
    return prefix if prefix and checkpoint_exists(prefix) else None


def update_checkpoint_state(
    save_dir: PathLike,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    latest_filename: str | None = None,
) -> None:
    """List a folder's checkpoints, the latest last."""
    latest = _last_part(model_checkpoint_path) or "."
    names = [_last_part(prefix) or "." for prefix in all_model_checkpoint_paths or ()]
    state = schema.CheckpointState(
        model_checkpoint_path=latest,
        all_model_checkpoint_paths=[*(name for name in names if name != latest), latest],
    )
    text = text_format.MessageToString(state, as_utf8=True)
    disk.write_bytes(Path(save_dir, latest_filename or LIST_NAME), text.encode())


def _last_part(prefix: str) -> str:
    """What a prefix adds to its folder. That may be nothing, which a list spells as "."."""
    name = re.split(r"[/\\]", prefix)[-1]
    return "" if name == "." else name
