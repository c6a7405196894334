"""Where things that can be rebuilt are kept between processes."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import platformdirs

_VERSION = "v1"


def cache_folder(name: str, version: str = _VERSION) -> Path:
    """A writable folder for one kind of entry; a temporary one if the user's is not writable."""
    root = os.environ.get("ONNX_PLAIDML_CACHE_DIR") or platformdirs.user_cache_dir("onnx-plaidml")
    folder = Path(root, version, name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = _temporary_root() / name
        folder.mkdir(exist_ok=True)
    return folder


@functools.cache
def _temporary_root() -> Path:
    root = tempfile.mkdtemp(prefix="onnx-plaidml-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return Path(root)
