"""Checks on attributes and inputs that many operators share."""

from collections.abc import Collection, Iterable, Sequence

from onnx_plaidml.errors import ModelError
from onnx_plaidml.tile import Shape, Size, Tensor, broadcast_shape, describe, same_shape


def require(condition: object, complaint: str) -> None:
    """Refuse the node unless `condition` holds. The plan adds which node it is."""
    if not condition:
        raise ModelError(complaint)


def require_one_of(attribute: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"{attribute} is {value!r}; expected one of {list(choices)}")


def require_rank(name: str, tensor: Tensor, rank: int) -> None:
    require(tensor.rank == rank, f"{name} has rank {tensor.rank}; expected {rank}")


def require_shape(name: str, tensor: Tensor, shape: Sequence[Size]) -> None:
    fits = same_shape(tensor.shape, shape)
    require(fits, f"{name} has shape {describe(tensor.shape)}; expected {describe(shape)}")


def require_broadcast(name: str, tensor: Tensor, shape: Shape) -> None:
    """Refuse a tensor that broadcasting cannot stretch to `shape`."""
    fits = same_shape(broadcast_shape(shape, tensor.shape), shape)
    require(fits, f"{name} {describe(tensor.shape)} does not broadcast to {describe(shape)}")


def axis_of(axis: Size, rank: int) -> int:
    """An axis counted from the front."""
    axis = int(axis)
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[Size], rank: int) -> tuple[int, ...]:
    result = tuple(axis_of(axis, rank) for axis in axes)
    require(len(set(result)) == len(result), f"axes {list(result)} name an axis twice")
    return result
