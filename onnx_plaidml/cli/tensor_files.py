"""Read inputs from .npy, .npz and .pb files, and ONNX test-data sets."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_plaidml.cli.reporting import counted
from onnx_plaidml.dtypes import Array
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import ValueInfo
from onnx_plaidml.graph.scopes import text
from onnx_plaidml.graph.tensors import TensorReader

_MESSAGES: dict[str, Any] = {"sequence": onnx.SequenceProto, "optional": onnx.OptionalProto}
_FIELDS = ("tensor_value", "sequence_value", "map_value", "optional_value")
"""What an optional may hold. A sequence's fields have these names in the plural."""


def read_inputs(arguments: Iterable[str], inputs: Sequence[ValueInfo]) -> dict[str, Array]:
    """Feeds from arguments of the form NAME=FILE, or FILE where the name is evident."""
    feeds: dict[str, Array] = {}
    names = [info.name for info in inputs]
    for argument in arguments:
        name, path = _split(argument, names)
        stored = _read(path, [name] if name is not None else names)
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


def input_paths(arguments: Iterable[str], inputs: Sequence[ValueInfo]) -> list[Path]:
    return [_split(argument, [info.name for info in inputs])[1] for argument in arguments]


def _split(argument: str, names: Sequence[str]) -> tuple[str | None, Path]:
    # Names and paths may both hold "=".
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, _expanded(argument[len(name) + 1 :])
    if "=" not in argument or Path(argument).exists():
        return None, Path(argument)
    name, _, path = argument.partition("=")
    return name, _expanded(path)


def _expanded(path: str) -> Path:
    """A shell leaves the ~ in NAME=~/FILE."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path's own raises for an unknown user)


def _read(path: Path, wanted: Sequence[str] = ()) -> dict[str, Array]:
    """The arrays in a file by their stored names; "" if one has none.

    If an archive has all that are `wanted`, whatever else it holds is not read.
    """
    with _reading(path):
        if path.suffix.lower() == ".pb":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            if not tensor.data_type:
                raise ValueError("it holds no ONNX tensor")
            return {text(tensor.name): TensorReader(path.parent).dense(tensor)}
        with path.open("rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is not a .npy, .npz or .pb file")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"": loaded}
            names = wanted if wanted and set(wanted) <= set(loaded) else loaded
            arrays = {name: loaded[name] for name in names}
        if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError("it is a ZIP archive, but not one of NumPy arrays")
        return arrays


def numbered(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.glob(pattern), key=lambda p: list(map(int, re.findall(r"\d+", p.name))))


def read_data_set(folder: Path, role: str, infos: Sequence[ValueInfo]) -> dict[str, Any]:
    """The values in ROLE_N.pb, by their own names if those are the model's, or else by N."""
    stored = []
    for path in numbered(folder, f"{role}_[0-9]*.pb"):
        number = int(re.findall(r"\d+", path.name)[0])
        if number >= len(infos):
            raise InputError(
                f"{str(path)!r} is one too many; the model has {counted(len(infos), role)}"
            )
        stored.append((infos[number].name, *_read_message(path, infos[number].containers)))
    names = {name for _, name, _ in stored}
    by_name = len(names) == len(stored) and names <= {info.name for info in infos}
    return {name if by_name else declared: value for declared, name, value in stored}


def _read_message(path: Path, containers: Sequence[str]) -> tuple[str, Any]:
    if not containers:
        return next(iter(_read(path).items()))
    kind = _MESSAGES.get(containers[0], onnx.MapProto)
    with _reading(path):
        message = kind.FromString(path.read_bytes())
        return message.name, _unpacked(message, TensorReader(path.parent))


def _unpacked(message: Any, reader: TensorReader) -> Any:
    """onnx's own helpers would look for external data in the current folder."""
    if isinstance(message, onnx.TensorProto):
        return reader.dense(message)
    if isinstance(message, onnx.SequenceProto):
        items = (item for field in _FIELDS for item in getattr(message, f"{field}s"))
        return [_unpacked(item, reader) for item in items]
    if isinstance(message, onnx.MapProto):
        keys = [*message.keys, *map(text, message.string_keys)]
        values = (array.item() for array in _unpacked(message.values, reader))
        return dict(zip(keys, values, strict=True))
    fields = filter(message.HasField, _FIELDS)
    return next((_unpacked(getattr(message, field), reader) for field in fields), None)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy passes on those of zipfile, zlib, tokenize and ast
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {str(path)!r}: {reason}") from error
