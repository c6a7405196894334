"""The folder in which PoCL compiles, which belongs to this process alone.

PoCL loads what it finds there unchecked, and aborts if a file is damaged or cannot be written. So
it never sees the shared cache, which may be corrupt, read-only, full or trimmed at any moment.
"""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from onnx_plaidml import cache
from onnx_plaidml.engines.runtime import exiting
from onnx_plaidml.errors import DeviceError

_PREFIX = "onnx-plaidml-kernels-"
_NEEDED_BYTES = 16 * 1024 * 1024
_SECONDS_TO_CLAIM = 60

ADVICE = (
    "The driver has no folder for its programs, as on a read-only root: the temporary folder, "
    "/dev/shm and the cache are all read-only, full or mounted noexec. Set TMPDIR to a folder "
    "that is none of these, as with `docker run --tmpfs /tmp:exec`"
)


@functools.cache
def folder() -> Path | None:
    """None if there is no place for one."""
    places = [Path("/dev/shm"), cache.root()]
    with contextlib.suppress(OSError):
        places.insert(0, Path(tempfile.gettempdir()))
    for place in places:
        with contextlib.suppress(OSError):
            if place == places[-1]:
                place.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(place)
            if _runs_programs(place) and shutil.disk_usage(place).free >= _NEEDED_BYTES:
                made = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place.absolute()))
                _claim(made)
                exiting.at_exit(functools.partial(shutil.rmtree, made, ignore_errors=True))
                return made
    return None


def require_one() -> None:
    """Without ours, PoCL may still have a folder of its own."""
    if own := folder():
        require_usable(own)
        return
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    place = Path(os.environ.get("POCL_CACHE_DIR") or Path(home, "pocl"))
    with contextlib.suppress(OSError):
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=place):
            if _runs_programs(place):
                return
    raise DeviceError(f"PoCL cannot compile. {ADVICE}")


def require_usable(path: Path) -> None:
    """Make the folder again if something has cleaned it away, and check that it has room."""
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        if sys.platform != "win32" and path.lstat().st_uid != os.geteuid():
            raise PermissionError("it belongs to another user")
        if shutil.disk_usage(path).free < _NEEDED_BYTES // 2:
            raise OSError("its disk is full")
    except OSError as error:
        raise DeviceError(f"PoCL cannot compile in {str(path)!r}: {error}") from error


def _runs_programs(place: Path) -> bool:
    return sys.platform != "linux" or not os.statvfs(place).f_flag & os.ST_NOEXEC


def _claim(path: Path) -> int | None:
    """A descriptor that holds the folder's lock until it is closed or the process ends."""
    if sys.platform == "win32":
        return None
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _remove_abandoned(place: Path) -> None:
    """A process that is killed leaves its folder behind."""
    for path in place.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            is_new = time.time() - path.lstat().st_mtime < _SECONDS_TO_CLAIM
            if not is_new and (descriptor := _claim(path)) is not None:
                shutil.rmtree(path, ignore_errors=True)
                os.close(descriptor)
