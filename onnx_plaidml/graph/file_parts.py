"""Read a range of a file that several threads share."""

import threading
from collections.abc import Iterator
from typing import IO

import numpy as np

from onnx_plaidml import blobs
from onnx_plaidml.dtypes import UINT8, Array
from onnx_plaidml.errors import ModelError

_PIECE_BYTES = 1024 * 1024


class SharedFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()

    def part(self, offset: int, size: int, is_kept: bool) -> Array:
        """If `is_kept`, large bytes go to a blob, and are never all in memory."""
        if is_kept and size >= blobs.SMALLEST:
            return blobs.copied(lambda: self._pieces(offset, size), size)
        return self._filled(np.empty(size, UINT8), offset)

    def _pieces(self, offset: int, size: int) -> Iterator[Array]:
        buffer = np.empty(min(size, _PIECE_BYTES), UINT8)
        for start in range(0, size, _PIECE_BYTES):
            yield self._filled(buffer[: size - start], offset + start)

    def _filled(self, cells: Array, offset: int) -> Array:
        try:
            with self._lock:
                self._file.seek(offset)
                count = self._file.readinto(cells.data)  # type: ignore[attr-defined]
        except OSError as error:
            raise ModelError(f"its file cannot be read: {error.strerror}") from error
        if count != cells.size:
            raise ModelError("its file was cut short while it was being read")
        return cells
