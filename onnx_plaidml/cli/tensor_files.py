"""Read inputs from .npy, .npz and .pb files, and write results."""

import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnx_plaidml.dtypes import STRING, Array
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import ValueInfo
from onnx_plaidml.graph.tensors import TensorReader

_LONGEST_STEM = 100
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def read_inputs(arguments: Iterable[str], inputs: Sequence[ValueInfo]) -> dict[str, Array]:
    """Feeds from arguments of the form NAME=FILE, or FILE where the name is evident."""
    feeds: dict[str, Array] = {}
    names = [info.name for info in inputs]
    for argument in arguments:
        name, path = _split(argument, names)
        stored = _read(path)
        if name is not None:
            if name not in stored and len(stored) != 1:
                raise InputError(f"{str(path)!r} has no array {name!r}, only {list(stored)}")
            stored = {name: stored[name] if name in stored else next(iter(stored.values()))}
        elif len(stored) == len(names) == 1:
            stored = {names[0]: next(iter(stored.values()))}
        elif "" in stored:
            raise InputError(f"say which input {str(path)!r} is, as NAME=FILE; there are {names}")
        if twice := feeds.keys() & stored.keys():
            raise InputError(f"input {twice.pop()!r} is given twice")
        feeds |= stored
    return feeds


def _split(argument: str, names: Sequence[str]) -> tuple[str | None, Path]:
    # Names and paths may both hold "=".
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, Path(argument[len(name) + 1 :]).expanduser()
    if "=" not in argument or Path(argument).exists():
        return None, Path(argument)
    name, _, path = argument.partition("=")
    return name, Path(path).expanduser()


def _read(path: Path) -> dict[str, Array]:
    """The arrays in a file by their stored names; "" if one has none."""
    try:
        if path.suffix.lower() == ".pb":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            if not tensor.data_type:
                raise ValueError("it holds no ONNX tensor")
            return {tensor.name: TensorReader(path.parent).dense(tensor)}
        with path.open("rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is not a .npy, .npz or .pb file")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror or error}") from error
    except (ValueError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {str(path)!r}: {error}") from error


def read_message(path: Path, containers: Sequence[str]) -> tuple[str, Any]:
    """The name and value in a .pb file of a test-data set: a tensor, a sequence or an optional."""
    if not containers:
        return next(iter(_read(path).items()))
    try:
        if containers[0] == "sequence":
            sequence = onnx.SequenceProto.FromString(path.read_bytes())
            return sequence.name, onnx.numpy_helper.to_list(sequence)
        optional = onnx.OptionalProto.FromString(path.read_bytes())
        return optional.name, onnx.numpy_helper.to_optional(optional)
    except (ValueError, TypeError, DecodeError) as error:
        raise InputError(f"cannot read {str(path)!r}: {error}") from error


def write_outputs(folder: Path, results: Mapping[str, Any]) -> dict[str, Path]:
    """Write each result as NAME.npy, or as .npz if it is a sequence. Returns where each went."""
    folder.mkdir(parents=True, exist_ok=True)
    paths: dict[str, Path] = {}
    taken: set[str] = set()
    for name, value in results.items():
        stem = _file_stem(name, taken)
        if isinstance(value, list):
            paths[name] = folder / f"{stem}.npz"
            np.savez(paths[name], *map(_storable, value))
        elif value is not None:
            paths[name] = folder / f"{stem}.npy"
            np.save(paths[name], _storable(value))
    return paths


def _file_stem(name: str, taken: set[str]) -> str:
    base = re.sub(r"[^\w.-]", "_", name).encode()[:_LONGEST_STEM].decode(errors="ignore")
    if not base or base[0] in ".-" or _RESERVED_ON_WINDOWS.fullmatch(base):
        base = f"_{base}"
    stem, copies = base, 1
    while stem.casefold() in taken:
        copies += 1
        stem = f"{base}_{copies}"
    taken.add(stem.casefold())
    return stem


def _storable(array: Array) -> Array:
    """The same values in a type that the .npy format can name."""
    if array.dtype == STRING:
        return array.astype(str)
    if array.dtype.isbuiltin == 1:
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
