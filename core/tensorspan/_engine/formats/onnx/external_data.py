"""The files beside a model that hold its weights. Nothing outside the model's folder is read."""

from __future__ import annotations

import contextlib
import posixpath
import tempfile
from pathlib import Path

from onnx import TensorProto

from tensorspan._engine.formats import disk, limits
from tensorspan._engine.formats.filesystems import locate, located
from tensorspan._engine.formats.onnx.files import read_bytes
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError, FailedPreconditionError

# A remote file system may read these as an escape, a query or a separator, and so leave the folder.
_SPECIAL_IN_AN_ADDRESS = frozenset("%?#\\")


class ExternalData(contextlib.ExitStack):
    """Reads the weights of the model at `path`, which is None for a model given as bytes.

    A remote file is copied to this machine once, and the copy lasts until the `with` block ends.
    """

    def __init__(self, path: str | None) -> None:
        super().__init__()
        self._path = path
        self._local_files: dict[str, Path] = {}
        self.bytes_read: dict[Path, int] = {}

    def read(self, tensor: TensorProto, size: int) -> NDArray:
        """Return the `size` bytes of a tensor whose data is external."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = entries.get("location", "")
        if name not in self._local_files:
            self._local_files[name] = self._local_file(name)
        path = self._local_files[name]
        offset, length = entries.get("offset", "0"), entries.get("length", str(size))
        if not offset.isdecimal() or len(offset) > 20 or length != str(size):
            raise DataLossError(f"'{tensor.name}' has a wrong offset or length in {name}")
        with located(path), path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise DataLossError(f"{name} is a Git LFS pointer; `git lfs pull` gets the weights")
            available = path.stat().st_size
            if int(offset) + size > available:
                raise DataLossError(f"{name} is cut short: it ends before '{tensor.name}' does")
            # Tensors may share bytes, but a small file must not fill the memory that way.
            self.bytes_read[path] = total = self.bytes_read.get(path, 0) + size
            limits.check(total, 2 * available + limits.IMPLIED_BYTES, f"the data read from {name}")
            return read_bytes(file, int(offset), int(offset) + size)

    def _local_file(self, name: str) -> Path:
        if self._path is None:
            raise FailedPreconditionError(
                f"its weights are in the file '{name}'; open the model by its path instead"
            )
        if "\0" in name or Path(name).anchor or ".." in Path(name).parts:
            raise _outside(name)
        model = locate(self._path)
        return _beside(Path(model.path), name) if model.is_local else self._copy(self._path, name)

    def _copy(self, address: str, name: str) -> Path:
        if _SPECIAL_IN_AN_ADDRESS.intersection(name):
            raise _outside(name)
        files, model = locate(address)
        source = posixpath.join(posixpath.dirname(model), Path(name).as_posix())
        copy = Path(self.enter_context(tempfile.TemporaryDirectory()), "copy")
        # The joined address only names the file in errors. The model's file system does the work.
        with located(address, shown_as=disk.join(disk.split(address)[0], name)):
            if files.info(source)["type"] != "file":
                raise FailedPreconditionError(f"'{name}' is not a file")
            files.get_file(source, str(copy))
        return copy


def _beside(model: Path, name: str) -> Path:
    with located(model.parent / name):
        try:
            path = (model.parent / name).resolve(strict=True)
        except RuntimeError:
            raise FailedPreconditionError(f"'{name}' is a loop of links") from None
    # In a download cache, the model and its data are both links into one other folder.
    if not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise _outside(name)
    if not path.is_file():
        raise FailedPreconditionError(f"'{name}' is not a file")
    return path


def _outside(name: str) -> FailedPreconditionError:
    return FailedPreconditionError(f"'{name}' is outside the model's folder")
