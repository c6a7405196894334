"""Find the installed PlaidML, without loading it."""

import importlib.metadata
import importlib.util
import os
import platform
from pathlib import Path

_FILES = {
    "libplaidml.so": "PLAIDML_NATIVE_PATH",
    "libplaidml.dylib": "PLAIDML_NATIVE_PATH",
    "plaidml.dll": "PLAIDML_NATIVE_PATH",
    "config.json": "PLAIDML_DEFAULT_CONFIG",
    "experimental.json": "PLAIDML_EXPERIMENTAL_CONFIG",
}
_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
"""PlaidML allocates its intermediates in each run, so glibc should keep them, in large pages."""


def problem() -> str | None:
    """Why PlaidML cannot be loaded, if that is known beforehand."""
    if importlib.util.find_spec("plaidml") is not None:
        return None
    if platform.machine().lower() in ("x86_64", "amd64"):
        return "the plaidml package is not installed (pip install plaidml==0.7.0)"
    return f"the plaidml package exists only for x86-64, and this machine is {platform.machine()}"


def environment() -> dict[str, str]:
    """This process's variables, and where PlaidML's files are unless the user has said so.

    PlaidML looks for them only under `sys.prefix`, which is wrong after `pip install --user`.
    """
    try:
        files = importlib.metadata.files("plaidml") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    paths = (Path(str(file.locate())).resolve() for file in files if file.name in _FILES)
    found = {_FILES[path.name]: str(path) for path in paths if path.is_file()}
    return {**_ALLOCATOR, **found, **os.environ}
