"""Dropout: the identity in inference, and a random host step in training."""

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.dtypes import Array
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import require
from onnx_plaidml.ops.common.host_values import one_real, one_value
from onnx_plaidml.ops.registry import host_step, operator
from onnx_plaidml.ops.registry.streams import RandomStream
from onnx_plaidml.tile import Tensor


@operator("Dropout", since=12, shapes=["ratio", "training_mode"])
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    return dropout_without_training(x)


@operator("Dropout", since=10)
def dropout_without_training(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, tile.full(x.shape, True, dtypes.BOOL)


@operator("Dropout", since=1)
def dropout_with_float_mask(
    x: Tensor, *, is_test: int = 0, ratio: float = 0.5
) -> tuple[Tensor, Tensor]:
    return x, tile.full(x.shape, 1, x.dtype)


def _may_train(node: Node) -> bool:
    """Whether a run can have training mode and a ratio other than 0."""
    has_mode = len(node.inputs) > 2 and bool(node.inputs[2])
    return has_mode and all(bool(node.fixed_scalars.get(position, 1)) for position in (1, 2))


@host_step("Dropout", since=12, random=True, when=_may_train)
def random_dropout(
    x: Array,
    ratio: Array | None = None,
    training_mode: Array | None = None,
    *,
    seed: int | None = None,
    stream: RandomStream,
) -> tuple[Array, Array]:
    if training_mode is None or not one_value("training_mode", training_mode):
        return x, np.ones(x.shape, bool)
    return _dropped(x, 0.5 if ratio is None else one_real("ratio", ratio), stream(seed))


# Exporters left is_test out of models for inference, so only a written 0 asks for training.
@host_step("Dropout", since=1, random=True, when=lambda node: node.attributes.get("is_test") == 0)
def random_dropout_with_float_mask(
    x: Array, *, is_test: int = 0, ratio: float = 0.5, stream: RandomStream
) -> tuple[Array, Array]:
    y, mask = _dropped(x, ratio, stream(None))
    return y, mask.astype(x.dtype)


def _dropped(x: Array, ratio: float, generator: np.random.Generator) -> tuple[Array, Array]:
    require(0 <= ratio < 1, f"the ratio is {ratio}; expected at least 0 and less than 1")
    require("float" in x.dtype.name, f"the input is {dtypes.name_of(x.dtype)}; expected floats")
    mask = np.asarray(generator.random(x.shape) >= ratio)
    return np.asarray(x.astype(np.float64) * mask / (1 - ratio)).astype(x.dtype), mask
