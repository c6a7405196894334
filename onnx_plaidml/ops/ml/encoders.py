"""Operators that look categories up. Numbers do so on the device, and strings on the host."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import FLOAT32, INT32, INT64, STRING, Array
from onnx_plaidml.graph import Node
from onnx_plaidml.limits import require_room
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.common.host_values import require_data
from onnx_plaidml.ops.ml.shared import DOMAIN, with_attributes_of
from onnx_plaidml.ops.registry import host_step, register
from onnx_plaidml.tile import Tensor

_KINDS = {"strings": STRING, "int64s": INT64, "floats": FLOAT32}
_UNKNOWN = "a value is not among the categories, and zeros is 0"


def _mapped_on_host(x: Array, keys: Sequence[Any], values: Sequence[Any], default: Any) -> list:
    """Of repeated keys the last counts, and NaN matches NaN."""
    require(len(keys) == len(values), f"it has {len(keys)} keys but {len(values)} values")
    known, items = dict(zip(keys, values, strict=True)), x.ravel().tolist()
    if x.dtype.kind == "f":
        for_nan = [default, *(value for key, value in known.items() if key != key)][-1]
        return [known.get(item, default) if item == item else for_nan for item in items]
    return list(map(known.get, items, itertools.repeat(default)))


def _both_ways(
    x: Array, texts: Sequence[str], numbers: Sequence[int], unused: str, unknown: int
) -> Array:
    if x.dtype == STRING:
        return np.array(_mapped_on_host(x, texts, numbers, unknown), INT64).reshape(x.shape)
    return np.array(_mapped_on_host(x, numbers, texts, unused), STRING).reshape(x.shape)


@host_step("CategoryMapper", 1, domain=DOMAIN)
def category_mapper(
    x: Array,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Array:
    return _both_ways(x, cats_strings, cats_int64s, default_string, default_int64)


@host_step("LabelEncoder", 1, domain=DOMAIN)
def label_encoder_1(
    x: Array,
    *,
    classes_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Array:
    numbers = range(len(classes_strings))
    return _both_ways(x, classes_strings, numbers, default_string, default_int64)


def _encoding(
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
) -> tuple[Array, Array]:
    """The keys, and their values with the default after them."""

    def chosen(name: str, tensor: Array | None, *lists: Sequence[Any]) -> Array:
        given = [np.array(x, kind) for x, kind in zip(lists, _KINDS.values(), strict=True) if x]
        given += [] if tensor is None else [tensor.ravel()]
        require(len(given) == 1, f"exactly one of the {name}_* attributes must be set")
        return given[0]

    keys = chosen("keys", keys_tensor, keys_strings, keys_int64s, keys_floats)
    values = chosen("values", values_tensor, values_strings, values_int64s, values_floats)
    require(len(keys) == len(values), f"it has {len(keys)} keys but {len(values)} values")
    default: Any = default_float if dtypes.is_float(values.dtype) else default_int64
    if default_tensor is not None:
        fits = default_tensor.size == 1 and default_tensor.dtype == values.dtype
        require(fits, "default_tensor must be one value of the values' type")
        default = default_tensor.item()
    elif values.dtype == STRING:
        default = default_string
    return keys, np.append(values, np.array([default]).astype(values.dtype))


def _has_text(node: Node) -> bool:
    return bool(node.text_inputs) or any(
        value.dtype == STRING if isinstance(value, np.ndarray) else name.endswith("strings")
        for name, value in node.attributes.items()
        if not name.startswith("default")
    )


@register("LabelEncoder", 2, domain=DOMAIN, any_size=True)
@with_attributes_of(_encoding)
def label_encoder(x: Tensor, **attributes: Any) -> Tensor:
    keys, values = _encoding(**attributes)
    return tile.take(tile.constant(values), _positions(x, keys), 0)


@host_step("LabelEncoder", 2, domain=DOMAIN, when=_has_text)
@with_attributes_of(_encoding)
def label_encoder_with_text(x: Array, **attributes: Any) -> Array:
    keys, values = _encoding(**attributes)
    require((x.dtype == STRING) == (keys.dtype == STRING), "X and the keys differ in type")
    return values[_mapped_on_host(x, keys.tolist(), range(len(keys)), len(keys))].reshape(x.shape)


def _positions(x: Tensor, keys: Array) -> Tensor:
    """By bisection: the last position of each value among the keys, or else their count."""
    is_alike = dtypes.is_float(x.dtype) == dtypes.is_float(keys.dtype)
    require(is_alike, f"X is {dtypes.name_of(x.dtype)}, but the keys are {keys.dtype.name}")
    x = tile.cast(x, np.promote_types(x.dtype, keys.dtype))
    distinct, from_end = np.unique(keys[::-1].astype(x.dtype), return_index=True)  # NaN comes last
    ordered, places = tile.constant(distinct), (len(keys) - 1 - from_end).astype(INT32)
    low = tile.zeros(x.shape, INT32)
    for bit in reversed(range((len(distinct) - 1).bit_length())):
        low = tile.where(tile.take(ordered, low + (1 << bit), 0) <= x, low + (1 << bit), low)
    found = tile.take(tile.constant(places), low, 0)
    found = tile.where(tile.equal(tile.take(ordered, low, 0), x), found, len(keys))
    has_nan = len(distinct) and distinct[-1] != distinct[-1]
    return tile.where(tile.is_nan(x), int(places[-1]), found) if has_nan else found


@register("OneHotEncoder", 1, domain=DOMAIN, any_size=True)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    require(cats_int64s, "numbers need cats_int64s")
    places, count = _positions(tile.cast(x, INT64), np.array(cats_int64s, INT64)), len(cats_int64s)
    places = places if zeros else tile.checked(places, tile.equal(places, count), _UNKNOWN)
    is_hot = tile.equal(tile.reshape(places, (*x.shape, 1)), tile.iota(count, INT32))
    return tile.cast(is_hot, FLOAT32)


@host_step("OneHotEncoder", 1, domain=DOMAIN, when=_has_text)
def one_hot_encoder_of_text(
    x: Array, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Array:
    require(x.dtype == STRING and cats_strings, "cats_strings go with a tensor of strings")
    count = len(cats_strings)
    require_room((*x.shape, count), FLOAT32)
    places = np.array(_mapped_on_host(x, cats_strings, range(count), count), INT64)
    require_data(zeros or (places < count).all(), _UNKNOWN)
    return (places.reshape(*x.shape, 1) == np.arange(count)).astype(FLOAT32)
