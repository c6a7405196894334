"""Find NVIDIA's driver where no `.icd` file names it, as in most containers."""

import contextlib
import ctypes
import os
import re
import sys
import sysconfig
from pathlib import Path

from onnx_plaidml.engines.opencl import loader, workspace

LIBRARY = "libnvidia-opencl.so.1"
_FILENAMES, _VENDORS, _VENDOR_PATH = "OCL_ICD_FILENAMES", "OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"
_USUAL_FOLDER = "/etc/OpenCL/vendors"


def needs_naming() -> bool:
    """Whether the driver is here without an `.icd` file, and the user has not chosen drivers."""
    return _is_installed() and not _chosen_by() and not _is_registered()


def variables() -> dict[str, str]:
    """What makes the loader start this driver beside the others."""
    if not needs_naming():
        return {}
    if _loader_reads(_FILENAMES):
        return {_FILENAMES: LIBRARY}
    # ocl-icd 2.3.1, which most of pyopencl's wheels have, reads only a folder.
    with contextlib.suppress(OSError):
        if (usual := _loader_folder()) and (private := workspace.folder()):
            (folder := private / "vendors").mkdir()
            for entry in usual.glob("*"):
                (folder / entry.name).symlink_to(entry)
            (folder / "onnx-plaidml-nvidia.icd").write_text(f"{LIBRARY}\n")
            return {_VENDORS: str(folder)}
    return {}


def problem(was_named: bool, was_pyopencl_imported: bool) -> str | None:
    """Once the loader has started: what to do if it has left out an installed driver."""
    if not _is_installed() or _is_loaded():
        return None
    naming = [_VENDORS, _FILENAMES] if _loader_reads(_FILENAMES) else [_VENDORS]
    named_by_user = _is_registered() or any(LIBRARY in os.environ.get(n, "") for n in naming)
    if named_by_user or (was_named and not was_pyopencl_imported):
        return f"the OpenCL loader cannot start {LIBRARY}; check that `nvidia-smi` works here"
    if variable := _chosen_by():
        cause = f"{variable} is set, and does not load it"
    elif was_pyopencl_imported:
        cause = "pyopencl had started before onnx_plaidml could name it"
    else:
        cause = "onnx_plaidml found no way to name it to this OpenCL loader"
    if _FILENAMES in naming:
        setting = f"{_FILENAMES}={':'.join(filter(None, [os.environ.get(_FILENAMES), LIBRARY]))}"
    else:
        setting = f"{_VENDORS}={LIBRARY} (which hides other drivers)"
    return (
        f"NVIDIA's driver is installed without an .icd file, and {cause}. Set {setting} before "
        f"Python starts, or write the line {LIBRARY} to {_folder_in_use() / 'nvidia.icd'}"
    )


def _is_installed() -> bool:
    """Loading it would tell too, but would run a driver that the user may have left out."""
    if sys.platform != "linux":
        return False
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    folders += "/usr/lib64", "/usr/lib", f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
    paths = [f"{folder}/{LIBRARY}" for folder in folders if folder]
    known = os.fsdecode(_contents(Path("/etc/ld.so.cache"))).split("\0")
    return any(map(os.path.isfile, [*paths, *(p for p in known if p.endswith(f"/{LIBRARY}"))]))


def _is_loaded() -> bool:
    try:
        return bool(ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD))
    except OSError:
        return False


def _is_registered() -> bool:
    names = (_contents(file) for file in _folder_in_use().glob("*.icd"))
    return any(b"libnvidia-opencl" in name for name in names)


def _chosen_by() -> str | None:
    return next((name for name in (_VENDORS, _VENDOR_PATH, _FILENAMES) if name in os.environ), None)


def _folder_in_use() -> Path:
    chosen = (os.environ.get(name, "") for name in (_VENDORS, _VENDOR_PATH))
    return Path(next(filter(os.path.isdir, chosen), _loader_folder() or _USUAL_FOLDER))


def _loader_reads(variable: str) -> bool:
    return f"{variable}\0".encode() in _loader_contents()


def _loader_folder() -> Path | None:
    """It is compiled in, and conda's and Nix's are not the usual one. Nothing can ask for it."""
    found = re.search(rb"\0(/[^\0]*OpenCL/vendors)/?\0", _loader_contents())
    return Path(os.fsdecode(found[1])) if found else None


def _loader_contents() -> bytes:
    try:
        return _contents(loader.file())
    except OSError:
        return b""


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
