"""Large arrays as mappings of files that are named by their contents and never changed.

Such an array takes memory only while it is read, and all who hold the same bytes share one copy,
in other processes too. A model's own file is not mapped, since its owner may overwrite it.

The file is in the cache. Failing that it has no name, and with no disk at all it is plain memory.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import mmap
import os
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from onnx_plaidml import cache, drafts, mappings
from onnx_plaidml.dtypes import UINT8, Array
from onnx_plaidml.errors import ModelError
from onnx_plaidml.locks import new_lock

SMALLEST = 64 * 1024
"""Fewer bytes are not worth a file."""
Pieces: TypeAlias = Callable[[], Iterable[Any]]
"""Gives some bytes as a series of buffers, as often as it is asked."""

_TRAILER_BYTES = 128
_PIECE_BYTES = 8 * 1024 * 1024
_RESIDENT_BYTES = 16 * 1024 * 1024
_SPARE_DISK_BYTES = 256 * 1024 * 1024


class Blob(mmap.mmap):
    """Some bytes, and then a trailer with their name and checksum."""

    name: str
    start: int
    file: tuple[int, int] | None = None
    """The device and the inode. None for plain memory."""
    stamp: tuple[int, int] | None = None
    """The file's size and date when it was last known to be sound."""

    @property
    def cells(self) -> Array:
        cells: Array = np.ndarray(len(self) - _TRAILER_BYTES, UINT8, self)
        cells.flags.writeable = False
        return cells

    def offset_of(self, array: Array) -> int:
        return int(array.ctypes.data) - self.start

    def pieces(self) -> Iterator[Array]:
        cells = self.cells
        for start in range(0, cells.size, _PIECE_BYTES):
            yield cells[start : start + _PIECE_BYTES]
            self.rest()

    def rest(self) -> None:
        if self.file:
            mappings.drop_pages(self)


_lock = new_lock()
_live = weakref.WeakValueDictionary[str, Blob]()
_read: dict[str, None] = {}
"""The names that `reading` has been told of, the latest last."""
_resident: dict[str, int] = {}


def kept(array: Array, is_cached: bool = True) -> Array:
    """An equal array, in a blob if it is large. Without `is_cached` the file has no name."""
    if array.nbytes < SMALLEST or array.dtype.hasobject or blob_of(array):
        return array
    cells = np.ascontiguousarray(array).reshape(-1).view(UINT8)
    blob = _holding(_name_of([cells]), cells.size, lambda: [cells], is_cached)
    return blob.cells.view(array.dtype).reshape(array.shape)


def set_aside(array: Array) -> Array:
    """The same view, with the memory under it moved to a file without a name if it is large."""
    owner: Any = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    if not isinstance(owner, np.ndarray) or owner.nbytes < SMALLEST or owner.dtype.hasobject:
        return array
    cells = kept(owner.ravel("K").view(UINT8), is_cached=False)
    offset = array.ctypes.data - owner.ctypes.data
    return np.ndarray(array.shape, array.dtype, cells, offset, array.strides)


def copied(pieces: Pieces, size: int) -> Array:
    """The `size` bytes of something that may change meanwhile, such as a part of a file."""
    name = _name_of(pieces())
    return _holding(name, size, functools.partial(_checked, pieces, name), is_cached=True).cells


def find(name: str) -> Blob | None:
    """From the cache, if it is there and undamaged, or else from this process."""
    path = _path(name)
    if (blob := _verified(path, name)) is not None:
        cache.note_use(path)
        blob = _registered(blob)
        blob.stamp = _stamp_of(path)
        return blob
    with _lock:
        live = _live.get(name)
        if live is not None and live.file and live.file == _file_at(path):
            del _live[name]  # its file has been overwritten, so nothing new may be built on it
            return None
        return live


def store(blob: Blob) -> bool:
    """See that the cache has the blob, and say whether it does."""
    cache.rely_on(path := _path(blob.name))
    if (blob.file and blob.file == _file_at(path)) or _verified(path, blob.name):
        return True
    with contextlib.suppress(OSError, ModelError):
        pieces = functools.partial(_checked, blob.pieces, blob.name)
        return _write_to_cache(blob.name, len(blob) - _TRAILER_BYTES, pieces)
    return False


def is_intact(array: Any) -> bool:
    """Whether nobody has written to the file under an array. Deleting or replacing it is fine."""
    if (blob := blob_of(array)) is None:
        return True
    path = _path(blob.name)
    if not blob.file or blob.file != _file_at(path) or blob.stamp == (stamp := _stamp_of(path)):
        return True
    if _verified(path, blob.name) is None:
        return False
    blob.stamp = stamp
    return True


def blob_of(array: Any) -> Blob | None:
    while array is not None and not isinstance(array, Blob):
        array = getattr(array, "base", None)
    return array


def reading(array: Array) -> None:
    """Say that an array is about to be read. Those that were read before it leave memory."""
    if (blob := blob_of(array)) is not None:
        with _lock:
            _read[blob.name] = None
            _resident.pop(blob.name, None)
            while _resident and sum(_resident.values()) + len(blob) > _RESIDENT_BYTES:
                _rest(oldest := next(iter(_resident)))
                del _resident[oldest]
            _resident[blob.name] = len(blob)


def finish_reading() -> None:
    """Take all that `reading` has been told of out of memory."""
    with _lock:
        for name in _read:
            _rest(name)
        _read.clear()
        _resident.clear()


def _rest(name: str) -> None:
    if (blob := _live.get(name)) is not None:
        blob.rest()


def _holding(name: str, size: int, pieces: Pieces, is_cached: bool) -> Blob:
    if (found := find(name)) is not None:
        if is_cached:
            store(found)
        return found
    with contextlib.suppress(OSError):
        if is_cached and _write_to_cache(name, size, pieces):
            with _path(name).open("rb") as file:
                return _registered(_mapped(file, name))
    for folder in (cache.root(), None):
        with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
            if _has_room(folder or tempfile.gettempdir(), size):
                _write(file, name, pieces)
                return _registered(_mapped(file, name))
    try:
        blob = Blob(-1, size + _TRAILER_BYTES, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"{size:,} bytes of weights do not fit") from error
    blob.name, blob.start = name, mappings.address_of(blob)
    for piece in pieces():
        blob.write(piece)
    return _registered(blob)


def _write_to_cache(name: str, size: int, pieces: Pieces) -> bool:
    cache.rely_on(path := _path(name))
    if not (cache.make_room(size + _TRAILER_BYTES) and _has_room(path.parent, size)):
        return False
    with drafts.replacing(path) as draft, draft.open("wb") as file:
        _write(file, name, pieces)
        if sys.platform != "win32":  # there it could not be removed
            # A `cp` over the cache would cut it short under the processes that have it mapped.
            with contextlib.suppress(OSError):
                draft.chmod(draft.stat().st_mode & 0o444)
    return True


def _has_room(folder: Path | str, size: int) -> bool:
    return shutil.disk_usage(folder).free >= size + _SPARE_DISK_BYTES


def _write(file: IO[bytes], name: str, pieces: Pieces) -> None:
    checksum = 0
    for piece in pieces():
        file.write(piece)
        checksum = zlib.crc32(piece, checksum)
    file.write(_trailer(name, checksum))
    file.flush()


def _mapped(file: IO[bytes], name: str) -> Blob:
    status = os.fstat(file.fileno())
    if status.st_size < _TRAILER_BYTES:
        raise OSError("it is too short")
    blob = mappings.mapped(Blob, file.fileno(), status.st_size)
    blob.name, blob.start = name, mappings.address_of(blob)
    blob.file = status.st_dev, status.st_ino
    blob.stamp = status.st_size, status.st_mtime_ns
    return blob


def _verified(path: Path, name: str) -> Blob | None:
    try:
        with path.open("rb") as file:
            blob = _mapped(file, name)
    except OSError:
        return None
    checksum = 0
    for piece in blob.pieces():
        checksum = zlib.crc32(piece.data, checksum)
    return blob if blob[-_TRAILER_BYTES:] == _trailer(name, checksum) else None


def _trailer(name: str, checksum: int) -> bytes:
    return f"{name} {checksum}".encode().ljust(_TRAILER_BYTES)


def _registered(blob: Blob) -> Blob:
    """The blob, or an earlier one with its bytes."""
    with _lock:
        return _live.setdefault(blob.name, blob)


def _name_of(pieces: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _checked(pieces: Pieces, name: str) -> Iterator[Any]:
    digest = hashlib.sha256()
    for piece in pieces():
        digest.update(piece)
        yield piece
    if digest.hexdigest() != name:
        raise ModelError("it changed while it was being read")


def _stamp_of(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _path(name: str) -> Path:
    return cache.path_of(name, cache.BLOB)


def _file_at(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
