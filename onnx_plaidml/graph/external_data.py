"""Find and read a tensor's external data, inside the model's folder only."""

import re
from pathlib import Path, PureWindowsPath

import onnx

from onnx_plaidml.dtypes import Array
from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph.file_parts import SharedFile
from onnx_plaidml.graph.scopes import text

_SHARED_BLOB = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{62}")


def read_external(
    tensor: onnx.TensorProto,
    size: int,
    folder: Path | None,
    real_folder: Path | None,
    is_kept: bool,
) -> Array:
    """The tensor's `size` bytes. If the model's file is a link, it really is in `real_folder`."""
    entries = {entry.key: text(entry.value) for entry in tensor.external_data}
    if not (location := entries.get("location")):
        raise ModelError("it is marked as external, but names no file")
    if folder is None:
        raise ModelError(
            f"it is in the external file {location!r}; give the model's path, "
            "or the folder as external_data_dir"
        )
    offset, length = _count(entries, "offset"), _count(entries, "length")
    if length not in (0, size):
        raise ModelError(f"its shape needs {size:,} bytes, but its external data has {length:,}")
    try:
        path = _located(location, folder, real_folder)
        shown = f"its external data file {str(folder / location)!r}"
        if not path.exists():
            raise ModelError(f"{shown} is missing")
        if not path.is_file():
            raise ModelError(f"{shown} is not a regular file")
        with path.open("rb") as file:
            if file.peek().startswith(b"version https://git-lfs"):
                raise ModelError(f"{shown} is a Git LFS pointer; fetch it with `git lfs pull`")
            if offset + size <= (available := path.stat().st_size):
                return SharedFile(file).part(offset, size, is_kept)
    except (OSError, RuntimeError, UnicodeError) as error:  # RuntimeError: a loop of links
        reason = getattr(error, "strerror", error)
        raise ModelError(f"cannot open its external data file {location!r}: {reason}") from error
    raise ModelError(
        f"{shown} is too short: it has {available:,} bytes, but needs {offset + size:,}. "
        "Was its download cut off?"
    )


def _count(entries: dict[str, str], key: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", written := entries.get(key, "0")):
        raise ModelError(f"the {key} of its external data is {written!r}; expected a whole number")
    return int(written)


def _located(location: str, folder: Path, real_folder: Path | None) -> Path:
    """The file itself, behind all links."""
    if "\0" in location:
        raise ModelError(f"its external data file has the invalid name {location!r}")
    # Windows has the most ways to spell a path, and a model means the same on every system.
    written = PureWindowsPath(location)
    if not written.anchor and ".." not in written.parts:
        folder = folder.resolve()
        path = folder.joinpath(*written.parts).resolve()
        is_beside_real_model = real_folder and path == real_folder.joinpath(*written.parts)
        if path.is_relative_to(folder) or is_beside_real_model or _is_hub_blob(path, folder):
            return path
    raise ModelError(f"its external data file {location!r} is outside the model's folder")


def _is_hub_blob(path: Path, folder: Path) -> bool:
    """Whether `folder` is in a snapshot of the Hugging Face cache, and `path` in its stores.

    A file in CACHE/REPOSITORY/snapshots links to CACHE/REPOSITORY/blobs/NAME, and that may be a
    link into the store that all repositories share, CACHE/blobs/XX/HASH.
    """
    for repository in (above.parent for above in folder.parents if above.name == "snapshots"):
        shared = repository.parent / "blobs"
        if path.parent == repository / "blobs" or (
            path.is_relative_to(shared)
            and _SHARED_BLOB.fullmatch(path.relative_to(shared).as_posix())
        ):
            return True
    return False
