"""numpy's `.npy` and `.npz` files. Nothing is pickled or unpickled."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Mapping

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats import disk
from tensorspan._engine.formats.filesystems import located
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError, ResourceExhaustedError

_DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_arrays(path: disk.PathLike) -> dict[str, NDArray]:
    """An `.npz` file's arrays by name. The one array of an `.npy` file has the name ""."""
    with located(path) as (files, inner), files.open(inner, "rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            found = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            # numpy saves bfloat16 as pairs of raw bytes.
            return {
                name: x.view(dtypes.bfloat16.numpy) if getattr(x, "dtype", None) == "V2" else x
                for name, x in found.items()
            }
        except _DAMAGE as error:
            cause = "it holds no plain arrays" if "pickle" in str(error) else error
            raise DataLossError(f"cannot read {path} as .npy or .npz: {cause}") from None
        except MemoryError as error:
            raise ResourceExhaustedError(f"cannot read {path}: {error}") from None


def write_arrays(path: disk.PathLike, arrays: Mapping[str, NDArray]) -> None:
    """As `numpy.savez`, which cannot store an array named "file" and would pickle strings.

    The format has no name for bfloat16 or a storage type, so those are written as float32 or int8,
    which hold their values exactly.
    """
    with disk.replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _in_a_dtype_of_numpy(array), allow_pickle=False)


def _in_a_dtype_of_numpy(array: NDArray) -> NDArray:
    if array.dtype == object:
        return array.astype(bytes)
    if dtypes.is_bfloat16(array.dtype) or dtypes.is_storage(array.dtype):
        is_whole = dtypes.as_dtype(array.dtype) in dtypes.STORAGE_INTEGERS
        return array.astype(np.int8 if is_whole else np.float32)
    return array
