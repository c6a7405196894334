"""Turn whatever a caller has for an input into an array of the type that the model declares."""

from typing import Any

import numpy as np

from onnx_plaidml.dtypes import BOOL, STRING, Array, DType
from onnx_plaidml.errors import InputError

_TEXT_KINDS = "SUT"


def as_array(name: str, value: Any, wanted: DType | None) -> Array:
    """Only floats are rounded. Any other conversion that would change a value is an error."""
    array = value if type(value) is np.ndarray else _from_any(name, value)
    is_text = array.dtype.kind in _TEXT_KINDS
    if wanted is None:
        wanted = STRING if is_text else array.dtype.newbyteorder("=")
    if wanted == STRING:
        return _as_strings(name, array)
    if array.dtype == wanted:
        return array
    if array.dtype.hasobject and not is_text:  # as from a table of mixed columns
        array = _from_any(name, array.tolist()).reshape(array.shape)
    if not array.size:
        return np.empty(array.shape, wanted)
    if not _is_convertible(array.dtype, wanted):
        raise InputError(f"input {name!r} must be {wanted.name}, but is {_kind_of(array)}")
    with np.errstate(all="ignore"):
        converted = array.astype(wanted)
    if not _is_inexact(wanted) and (changed := converted != array).any():
        raise InputError(
            f"input {name!r} must be {wanted.name}, but is {array.dtype.name} "
            f"and holds {array[changed].flat[0]}, which does not fit"
        )
    return converted


def _from_any(name: str, value: Any) -> Array:
    if value is None:
        raise InputError(f"input {name!r} is None, but must be a tensor")
    if np.ma.is_masked(value):
        raise InputError(f"input {name!r} has masked cells, but a tensor needs all; use `filled`")
    try:
        if hasattr(value, "detach"):
            value = _from_pytorch(value)
        elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            value = np.from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"input {name!r} is not a tensor on the CPU: {error}") from error


def _from_pytorch(tensor: Any) -> Any:
    """PyTorch hands over neither a tensor that tracks gradients nor a type that NumPy lacks."""
    tensor = tensor.detach()
    type_name = str(getattr(tensor, "dtype", "")).removeprefix("torch.")
    if type_name.startswith(("bfloat16", "float8")) and hasattr(tensor, "float"):
        return np.asarray(tensor.float()).astype(type_name)
    return tensor


def _as_strings(name: str, array: Array) -> Array:
    for item in array.flat:
        if not isinstance(item, str | bytes):
            raise InputError(f"input {name!r} must be text, but holds {type(item).__name__}")
    texts = (
        t.decode(errors="surrogateescape") if isinstance(t, bytes) else str(t) for t in array.flat
    )
    return np.fromiter(texts, STRING, array.size).reshape(array.shape)


def _kind_of(array: Array) -> str:
    if array.dtype.kind in _TEXT_KINDS:
        return "text"
    if array.dtype.hasobject:
        return " and ".join(sorted({type(item).__name__ for item in array.flat})) + " objects"
    return array.dtype.name


def _is_inexact(dtype: DType) -> bool:
    """By name, because NumPy does not class the types of ml_dtypes."""
    return "float" in dtype.name or dtype.kind == "c"


def _is_convertible(source: DType, target: DType) -> bool:
    if source.kind == "c":
        return target.kind == "c"
    if _is_inexact(source):
        return _is_inexact(target)
    return source == BOOL or "int" in source.name
