"""Shapes as a model declares them: a size may be a name or unknown, and so may the rank."""

import math
import numbers
from collections.abc import Sequence
from typing import TypeGuard

from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import ValueInfo

_NO_NAMES = ("", "?", "*", "-1", "none", "unk", "unknown", "dynamic")
"""What converters call any size that varies."""


def binds(size: int | str | None) -> TypeGuard[str]:
    """Whether all the axes that are declared with this have one size."""
    return isinstance(size, str) and size.lower() not in _NO_NAMES


def is_size(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0


def require_shape(info: ValueInfo, shape: Sequence[int]) -> None:
    if info.shape is None or info.shape == shape:
        return
    if info.shape == () and math.prod(shape) == 1:  # programs feed a scalar as a vector of one
        return
    pairs = zip(info.shape, shape, strict=False)
    if len(shape) != len(info.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        expected = ["?" if size is None else size for size in info.shape]
        raise InputError(f"input {info.name!r} must have shape {expected}, but has {list(shape)}")


def fixed_sizes(shape: Sequence[int | str | None] | None) -> list[int] | None:
    """The shape, if all its sizes are known."""
    sizes = [size for size in shape or () if isinstance(size, int)]
    return sizes if shape is not None and len(sizes) == len(shape) else None
