"""What can be rebuilt, kept between processes: one file for each entry, and no locks.

No trouble with the disk is an error. An entry that is missing or damaged is simply made again.
"""

import contextlib
import contextvars
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from onnx_plaidml import drafts
from onnx_plaidml.errors import InputError

ENTRY, BLOB = ".entry", ".blob"

_VERSION = "v1"
_FEWEST_DEFAULT_BYTES, _MOST_DEFAULT_BYTES = 2**29, 2**36
_DEFAULT_SHARE_OF_DISK = 0.1
_MOST_FILES = 20_000  # each process that writes lists them once
_DIGEST_BYTES = hashlib.sha256().digest_size
_BLOCK_BYTES = 4096

_room_until_trim: dict[Path, int] = {}
_standing: dict[str, bytes] = {}
_chosen_root = contextvars.ContextVar[Path | None]("root", default=None)
_collected = contextvars.ContextVar[set[Path] | None]("collected", default=None)


def root() -> Path:
    if (given := _chosen_root.get()) is not None:
        return given
    chosen = os.environ.get("ONNX_PLAIDML_CACHE_DIR") or platformdirs.user_cache_dir("onnx-plaidml")
    return Path(os.path.expanduser(chosen))  # noqa: PTH111  (Path's raises if there is no home)


@contextlib.contextmanager
def collecting(folder: Path | None) -> Iterator[set[Path]]:
    """Meanwhile `folder` is this thread's cache, and the set gains the files that it relies on."""
    files: set[Path] = set()
    chosen = _chosen_root.set(folder and folder.expanduser().absolute())
    collected = _collected.set(files)
    try:
        yield files
        for key, data in _standing.copy().items():
            if read(key) is None:
                write(key, data)
    finally:
        _collected.reset(collected)
        _chosen_root.reset(chosen)


def rely_on(path: Path) -> None:
    if (files := _collected.get()) is not None:
        files.add(path)


def note_standing(key: str, data: bytes) -> None:
    """For an entry that a process needs once, so that `collecting` cannot see it being used."""
    _standing[key] = data


def has(key: str) -> bool:
    """Whether there is an entry, sound or not."""
    return os.path.exists(path_of(key))  # noqa: PTH110  (Path's raises without permission)


def read(key: str) -> bytes | None:
    path = path_of(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    data = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != _digest(path, data):
        return None
    note_use(path)
    return data


def write(key: str, data: bytes) -> bool:
    """Whether the entry could be kept."""
    rely_on(path := path_of(key))
    with contextlib.suppress(OSError):
        if make_room(_DIGEST_BYTES + len(data)):
            replace(path, _digest(path, data) + data)
            return True
    return False


def note_use(path: Path) -> None:
    """The files that were used longest ago go first."""
    rely_on(path)
    with contextlib.suppress(OSError):
        os.utime(path)


def make_room(size: int) -> bool:
    """Whether a file of this size may now be added. Raises OSError."""
    folder, size, chosen = root() / _VERSION, _on_disk(size), _chosen_capacity()
    if chosen is not None and size > chosen:
        return False
    # Listing a full cache is slow, so one trim makes room for many entries.
    room = _room_until_trim.get(folder, 0)
    if size > room or not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        capacity = _default_capacity(folder) if chosen is None else chosen
        if size > capacity:
            return False
        room = max(size, capacity // 16)
        _trim(folder, capacity - room)
    _room_until_trim[folder] = room - size
    return True


def replace(path: Path, data: bytes) -> None:
    """Write a file whole, so that a reader never meets half of it, even after a kill."""
    with drafts.replacing(path) as draft:
        draft.write_bytes(data)


def path_of(key: str, suffix: str = ENTRY) -> Path:
    name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40]
    return root() / _VERSION / f"{name}{suffix}"


def _digest(path: Path, data: bytes) -> bytes:
    """A driver may crash on a damaged binary, or on another entry's."""
    return hashlib.sha256(path.name.encode() + data).digest()


def _chosen_capacity() -> int | None:
    text = os.environ.get("ONNX_PLAIDML_CACHE_BYTES", "").strip()
    try:
        return max(int(float(text)), 0) if text else None
    except (ValueError, OverflowError):
        raise InputError(f"ONNX_PLAIDML_CACHE_BYTES must be a number, not {text!r}") from None


def _default_capacity(folder: Path) -> int:
    share = int(shutil.disk_usage(folder).total * _DEFAULT_SHARE_OF_DISK)
    return min(max(share, _FEWEST_DEFAULT_BYTES), _MOST_DEFAULT_BYTES)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _trim(folder: Path, size: int) -> None:
    files = []
    for path in folder.iterdir():
        if path.suffix in (ENTRY, BLOB) or path.name.startswith(drafts.PREFIX):
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = path.stat()
                files.append((status.st_mtime, _on_disk(status.st_size), path))
    total = 0
    for count, (_, taken, path) in enumerate(sorted(files, reverse=True)):
        total += taken
        if total > size or count >= _MOST_FILES:
            with contextlib.suppress(OSError):
                path.unlink()
