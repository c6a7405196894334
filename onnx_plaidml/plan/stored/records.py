"""Plans as data: a table of values in JSON, each after those that it holds, and raw arrays.

Dataclasses, named tuples and enumerations are stored by their fields, if their module is on a list.
Reading sets those fields, and calls nothing that the data names.
"""

import dataclasses
import enum
import functools
import importlib
import json
import struct
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml import blobs
from onnx_plaidml.digests import without_repeats
from onnx_plaidml.dtypes import STRING, UINT8, Array
from onnx_plaidml.parallel import in_threads
from onnx_plaidml.tile import integers
from onnx_plaidml.tile.integers import Counter, Index, Operation, Poly, Symbol
from onnx_plaidml.tile.sizes import Dimensions

_ALLOWED_MODULES = tuple(
    f"onnx_plaidml.{name}."
    for name in (
        *("tile", "graph", "ops.registry", "plan"),
        *("compiler.ir", "compiler.fast_paths", "engines.runtime.stored"),
    )
)
_PLAIN = frozenset({str, int, bool, type(None)})
_COLLECTIONS: dict[type, str] = {kind: kind.__name__ for kind in (tuple, list, set, frozenset)}
_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 16


class Unstorable(Exception):
    """A value has no stored form, or the cache has no room for it."""


class Unreadable(Exception):
    """Stored data is not what `dumped` writes, or an array that it refers to is gone."""


def dumped(value: Any, known: Sequence[Any] = ()) -> bytes:
    """The `known` objects are stored as their positions. Large arrays go to the cache, as blobs."""
    writer = _Writer(known)
    root = writer.add(value)
    writer.add_dimensions()
    if not all(in_threads(blobs.store, list(writer.blobs.values()))):
        raise Unstorable("the cache has no room for its weights, or cannot be written")
    parts = root, len(known), list(writer.kinds), list(writer.blobs), writer.rows
    table = json.dumps(parts, separators=(",", ":")).encode()
    return b"".join([_LENGTH.pack(len(table)), table, writer.cells])


def loaded(
    data: bytes, known: Sequence[Any] = (), sound: MutableMapping[str, blobs.Blob] | None = None
) -> Any:
    """`sound` has the blobs that need no checking, and gains those that pass."""
    sound = {} if sound is None else sound
    try:
        end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        root, count, kinds, names, rows = json.loads(data[_LENGTH.size : end])
        if count != len(known):
            raise Unreadable("it is for another graph")
        found = in_threads(lambda name: sound.get(name) or blobs.find(name), names)
        held = {blob.name: blob for blob in found if blob is not None}
        if len(held) < len(names):
            raise Unreadable("a file of its weights is missing or damaged")
        sound.update(held)
        reader = _Reader(memoryview(data)[end:], held)
        makers, values = list(map(reader.maker, kinds)), list(known)
        for row in rows:
            if type(row) is list:
                row = makers[row[0]](*map(values.__getitem__, row[1:]))
            values.append(row)
        return values[root]
    except (ArithmeticError, AttributeError, ImportError, LookupError) as error:
        raise Unreadable(f"it is damaged ({error!r})") from error
    except (RecursionError, TypeError, ValueError, struct.error) as error:
        raise Unreadable(f"it is damaged ({error!r})") from error


class _Writer:
    def __init__(self, known: Sequence[Any]) -> None:
        self.rows: list[Any] = []
        self.kinds: dict[str, int] = {}
        self.blobs: dict[str, blobs.Blob] = {}
        self.cells = bytearray()
        self._first = len(known)
        self._by_id = {id(value): (number, value) for number, value in enumerate(known)}
        """With the value, which keeps its id while it is held."""
        self._by_contents: dict[Any, int] = {}
        self._dimensions: list[Dimensions] = []

    def add(self, root: Any) -> int:
        """The value's number. A program may be far deeper than Python's stack."""
        numbers: list[int] = []
        stack: list[tuple[Any, str, Any, list[int]]] = [(None, "", iter([root]), numbers)]
        while True:
            value, kind, parts, done = stack[-1]
            for part in parts:
                if type(part) in _PLAIN:
                    done.append(self._shared((type(part), part), part))
                elif entry := self._by_id.get(id(part)):
                    done.append(entry[0])
                else:
                    inner_kind, inner = self._taken_apart(part)
                    stack.append((part, inner_kind, iter(inner), []))
                    break
            else:
                stack.pop()
                if not stack:
                    return numbers[0]
                row = (self.kinds.setdefault(kind, len(self.kinds)), *done)
                is_value = isinstance(value, tuple | float | np.dtype | Poly | str)
                number = self._shared(row, row) if is_value else self._append(row)
                self._by_id[id(value)] = number, value
                stack[-1][3].append(number)

    def add_dimensions(self) -> None:
        """They come last, because their conditions hold sizes that refer back to them."""
        while self._dimensions:
            dimensions = self._dimensions.pop()
            parts = self.add(dimensions), self.add(dict(vars(dimensions)))
            self._append((self.kinds.setdefault("state", len(self.kinds)), *parts))

    def _shared(self, contents: Any, row: Any) -> int:
        if (number := self._by_contents.get(contents)) is None:
            number = self._by_contents[contents] = self._append(row)
        return number

    def _append(self, row: Any) -> int:
        self.rows.append(row)
        return self._first + len(self.rows) - 1

    def _taken_apart(self, value: Any) -> tuple[str, Iterable[Any]]:
        kind: Any = type(value)
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind], value
        match value:
            case dict() if kind is dict:
                return "dict", [part for item in value.items() for part in item]
            case np.ndarray():
                return self._array(value)
            case np.generic():
                return "scalar", [np.asarray(value)]
            case np.dtype():
                return "dtype", [value.name]
            case float():
                return "float", [struct.pack("<d", value).hex()]
            case bytes():
                return "bytes", [value.hex()]
            case range():
                return "range", [value.start, value.stop, value.step]
            case Index():
                return "index", [value.name, value.extent]
            case Poly():
                return "sum", value.terms.items()
            case Symbol():
                return "symbol", [value.name, value.judge, value.lowest]
            case Counter():
                return "counter", [value.owner]
            case Dimensions():
                self._dimensions.append(value)
                return "dimensions", []
        name, fields = _description(kind)
        return name, [getattr(value, field) for field in fields]

    def _array(self, array: Array) -> tuple[str, Iterable[Any]]:
        cells = without_repeats(array)
        if array.dtype.hasobject:
            return "texts", [array.shape, cells.shape, *cells.flat]
        if cells.nbytes < blobs.SMALLEST:
            self.cells += bytes(-len(self.cells) % _ALIGNMENT)
            start = len(self.cells)
            self.cells += cells.tobytes()
            return "array", [array.shape, cells.shape, array.dtype, start, cells.nbytes]
        array = np.broadcast_to(blobs.kept(cells), array.shape)
        blob = blobs.blob_of(array)
        assert blob is not None
        self.blobs[blob.name] = blob
        return "view", [array.shape, array.dtype, blob.name, blob.offset_of(array), array.strides]


class _Reader:
    def __init__(self, cells: memoryview, held: Mapping[str, blobs.Blob]) -> None:
        self._cells, self._blobs = np.frombuffer(cells, UINT8), held

    def maker(self, kind: str) -> Callable[..., Any]:
        own: dict[str, Callable[..., Any]] = {"array": self._array, "view": self._view}
        return own.get(kind) or _MAKERS.get(kind) or _maker_of_class(kind)

    def _array(self, shape: Any, stored: Any, dtype: Any, start: int, size: int) -> Array:
        return _spread(self._cells[start : start + size].copy().view(dtype), stored, shape)

    def _view(self, shape: Any, dtype: Any, name: str, offset: int, strides: Any) -> Array:
        if np.dtype(dtype).hasobject:
            raise TypeError("bytes cannot be objects")
        return np.ndarray(shape, dtype, self._blobs[name].cells, offset, strides)


def _spread(cells: Array, stored: Any, shape: Any) -> Array:
    cells = cells.reshape(stored)
    cells.flags.writeable = False
    return cells if stored == shape else np.broadcast_to(cells, shape)


def _sum(*terms: tuple[Any, int]) -> integers.Size:
    return integers.from_terms({tuple(sorted(atoms)): factor for atoms, factor in terms})


def _set_state(dimensions: Dimensions, state: dict[str, Any]) -> None:
    if type(dimensions) is not Dimensions or state.keys() != vars(dimensions).keys():
        raise TypeError("these are not the parts of named dimensions")
    vars(dimensions).update(state)


_MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "texts": lambda shape, stored, *texts: _spread(np.fromiter(texts, STRING), stored, shape),
    "scalar": lambda array: array[()],
    "dtype": np.dtype,
    "float": lambda digits: struct.unpack("<d", bytes.fromhex(digits))[0],
    "bytes": bytes.fromhex,
    "range": range,
    "index": lambda name, extent: Index(name, extent, is_axis=False),
    "sum": _sum,
    "symbol": Symbol,
    "counter": lambda index: index.atom,
    "dimensions": Dimensions,
    "state": _set_state,
}


@functools.cache
def _description(kind: Any) -> tuple[str, tuple[str, ...]]:
    """A class's stored name, which lists its fields, and those."""
    fields: tuple[str, ...] | None = None
    if issubclass(kind, enum.Enum):
        fields = ("name",)
    elif issubclass(kind, Operation):
        fields = "left", "right"
    elif issubclass(kind, tuple):
        fields = getattr(kind, "_fields", None)
    elif dataclasses.is_dataclass(kind):
        fields = tuple(field.name for field in dataclasses.fields(kind))
    if fields is None or not _is_allowed(kind.__module__) or "." in kind.__qualname__:
        raise Unstorable(f"it holds a {kind.__module__}.{kind.__qualname__}, which is not data")
    return " ".join((kind.__module__, kind.__name__, *fields)), fields


def _is_allowed(module: str) -> bool:
    return f"{module}.".startswith(_ALLOWED_MODULES)


def _maker_of_class(stored_name: str) -> Callable[..., Any]:
    module, name, *fields = stored_name.split()
    kind = getattr(importlib.import_module(module), name) if _is_allowed(module) else None
    try:
        if not isinstance(kind, type) or _description(kind)[0] != stored_name:
            raise Unstorable
    except Unstorable:
        raise Unreadable(f"it names {module}.{name}, which is no part of a plan") from None
    if issubclass(kind, enum.Enum):
        return kind.__members__.__getitem__
    if issubclass(kind, Operation | tuple):
        return kind

    def made(*values: Any) -> Any:
        instance: Any = object.__new__(kind)
        for field, value in zip(fields, values, strict=True):
            object.__setattr__(instance, field, value)
        return instance

    return made
