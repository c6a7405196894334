"""Checks on attributes and inputs that many operators share."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from onnx_plaidml import dtypes
from onnx_plaidml.errors import ModelError
from onnx_plaidml.tile import Shape, Size, Tensor, broadcast_shape, cast, describe, same_shape

T = TypeVar("T")


def require(condition: object, complaint: str) -> None:
    """Refuse the node unless `condition` holds. The plan adds which node it is."""
    if not condition:
        raise ModelError(complaint)


def require_one_of(attribute: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"{attribute} is {value!r}; expected one of {list(choices)}")


def require_rank(name: str, tensor: Tensor, rank: int) -> None:
    require(tensor.rank == rank, f"{name} has rank {tensor.rank}; expected {rank}")


def require_channels(x: Tensor) -> None:
    require(x.rank >= 2, f"the input has rank {x.rank}; expected a batch and a channel axis")


def require_shape(name: str, tensor: Tensor, shape: Sequence[Size]) -> None:
    fits = same_shape(tensor.shape, shape)
    require(fits, f"{name} has shape {describe(tensor.shape)}; expected {describe(shape)}")


def require_broadcast(name: str, tensor: Tensor, shape: Shape) -> None:
    """Refuse a tensor that broadcasting cannot stretch to `shape`."""
    fits = same_shape(broadcast_shape(shape, tensor.shape), shape)
    require(fits, f"{name} {describe(tensor.shape)} does not broadcast to {describe(shape)}")


def only(name: str, values: Sequence[T]) -> T:
    """The one value of an input that must be a scalar."""
    require(len(values) == 1, f"{name} has {len(values)} values; expected one")
    return values[0]


def as_indices(name: str, tensor: Tensor) -> Tensor:
    """Integers as int32 or int64, since a narrower type cannot be compared with a size."""
    fits = dtypes.is_integer(tensor.dtype) and tensor.dtype != dtypes.UINT64
    require(fits, f"{name} must be integers such as int64, not {dtypes.name_of(tensor.dtype)}")
    return tensor if tensor.dtype == dtypes.INT32 else cast(tensor, dtypes.INT64)


def axis_of(axis: Size, rank: int) -> int:
    """An axis counted from the front."""
    axis = int(axis)
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[Size], rank: int) -> tuple[int, ...]:
    result = tuple(axis_of(axis, rank) for axis in axes)
    require(len(set(result)) == len(result), f"axes {list(result)} name an axis twice")
    return result
