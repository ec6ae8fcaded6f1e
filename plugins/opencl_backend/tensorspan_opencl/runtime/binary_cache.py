"""Built programs on disk.

A program's binary is named for its checksum. Each kernel has a small file, which names a program
that holds the kernel. Files appear by renaming, so processes can share the cache without locks. If
the cache is damaged or cannot be written, the only cost is that kernels are built again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "TENSORSPAN_CACHE_DIR"
_MAX_BYTES = 256 * 2**20
_BLOCK = 4096  # The space that even the smallest file takes on a disk.


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class BinaryCache:
    """The folder for one `identity`: a text that holds all that binaries depend on but source."""

    def __init__(self, identity: str) -> None:
        root = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("tensorspan")
        self._folder = Path(root) / "opencl" / _digest(identity.encode())
        self._is_trimmed = False

    def has_any(self, prefix: str) -> bool:
        """Whether the name of any stored kernel starts with `prefix`."""
        try:
            with os.scandir(self._folder) as entries:
                return any(entry.name.startswith(prefix) for entry in entries)
        except OSError:
            return False

    def find(self, kernel: str) -> str | None:
        """Return the name of a program that holds `kernel`, if there is one."""
        name = self._read(kernel).decode("ascii", "replace")
        return name if name.isalnum() else None

    def load(self, program: str) -> bytes | None:
        """Return a program's binary, unless it is absent or damaged, which can crash a driver."""
        binary = self._read(f"{program}.bin")
        return binary if _digest(binary) == program else None

    def save(self, binary: bytes, kernels: Iterable[str]) -> None:
        """Store a binary that holds these kernels, if the disk allows it."""
        program = _digest(binary)
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._write(f"{program}.bin", binary)
            for kernel in kernels:
                self._write(kernel, program.encode())
            self._trim()

    def _read(self, name: str) -> bytes:
        try:
            return (self._folder / name).read_bytes()
        except OSError:
            return b""

    def _write(self, name: str, data: bytes) -> None:
        descriptor, temporary = tempfile.mkstemp(dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
            Path(temporary).replace(self._folder / name)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def _trim(self) -> None:
        """Delete the oldest files until the rest are within the limit, at the first save only."""
        if self._is_trimmed:
            return
        self._is_trimmed, total = True, 0
        files = [(path, path.stat()) for path in self._folder.iterdir()]
        for path, status in sorted(files, key=lambda file: -file[1].st_mtime):
            total += max(status.st_size, _BLOCK)
            if total > _MAX_BYTES:
                path.unlink(missing_ok=True)
