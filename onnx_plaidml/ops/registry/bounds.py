"""Refuse shapes that take no memory, but that no operator could work through."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from onnx_plaidml.dtypes import DType
from onnx_plaidml.errors import LimitError
from onnx_plaidml.limits import require_room
from onnx_plaidml.tile import Size, Tensor, describe
from onnx_plaidml.tile.sizes import present

MOST_AXES = 32
"""Parts of NumPy take no more, and a lowering may double them."""


def require_workable(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, Tensor | np.ndarray):
            require_few_axes(len(value.shape))
            if 0 in value.shape:
                require_bounded("an empty tensor", value.shape, value.dtype)


def require_few_axes(rank: int) -> None:
    if rank > MOST_AXES:
        raise LimitError(f"a tensor has {rank} axes, but at most {MOST_AXES} are possible")


def require_bounded(what: str, shape: Sequence[Size], dtype: DType) -> None:
    """Hold a shape that may never be stored, or is empty, to the limit on tensors."""
    try:
        require_room([present(size) or 1 for size in shape], dtype)
    except LimitError as error:
        raise LimitError(f"{what} of shape {describe(shape)} is too long: {error}") from None
