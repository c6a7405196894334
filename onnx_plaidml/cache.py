"""What can be rebuilt, kept between processes: one file for each entry, and no locks.

No trouble with the disk is an error. An entry that is missing or damaged is simply made again.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from onnx_plaidml import drafts
from onnx_plaidml.errors import InputError

_VERSION = "v1"
_DEFAULT_BYTES = 2**29
_DIGEST_BYTES = hashlib.sha256().digest_size
_BLOCK_BYTES = 4096

_room_until_trim: dict[Path, int] = {}


def root() -> Path:
    chosen = os.environ.get("ONNX_PLAIDML_CACHE_DIR") or platformdirs.user_cache_dir("onnx-plaidml")
    return Path(os.path.expanduser(chosen))  # noqa: PTH111  (Path's raises if there is no home)


def read(key: str) -> bytes | None:
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    data = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != _digest(path, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries used longest ago go first
    return data


def write(key: str, data: bytes) -> None:
    path, capacity = _path(key), _capacity()
    size = _on_disk(_DIGEST_BYTES + len(data))
    with contextlib.suppress(OSError):
        # Listing a full cache is slow, so one trim makes room for many entries.
        room = _room_until_trim.get(path.parent, 0)
        if size > room:
            room = max(size, capacity // 16) if size <= capacity else 0
            path.parent.mkdir(parents=True, exist_ok=True)
            _trim(path.parent, capacity - room)
        if size <= room:
            _room_until_trim[path.parent] = room - size
            replace(path, _digest(path, data) + data)


def replace(path: Path, data: bytes) -> None:
    """Write a file whole, so that a reader never meets half of it, even after a kill."""
    with drafts.replacing(path) as draft:
        draft.write_bytes(data)


def _path(key: str) -> Path:
    name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40]
    return root() / _VERSION / f"{name}.entry"


def _digest(path: Path, data: bytes) -> bytes:
    """A driver may crash on a damaged binary, or on another entry's."""
    return hashlib.sha256(path.name.encode() + data).digest()


def _capacity() -> int:
    text = os.environ.get("ONNX_PLAIDML_CACHE_BYTES", "").strip()
    try:
        return max(int(float(text)), 0) if text else _DEFAULT_BYTES
    except (ValueError, OverflowError):
        raise InputError(f"ONNX_PLAIDML_CACHE_BYTES must be a number, not {text!r}") from None


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _trim(folder: Path, size: int) -> None:
    files = []
    for path in folder.iterdir():
        if path.suffix == ".entry" or path.name.startswith(drafts.PREFIX):
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = path.stat()
                files.append((status.st_mtime, _on_disk(status.st_size), path))
    total = 0
    for _, taken, path in sorted(files, reverse=True):
        total += taken
        if total > size:
            with contextlib.suppress(OSError):
                path.unlink()
