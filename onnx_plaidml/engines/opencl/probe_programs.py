"""Small programs of the kinds that drivers are known to miscompile.

All values are small multiples of a quarter, so every result is exact in any order of summation.
"""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.dtypes import FLOAT32, INT32, INT64, UINT8, Array
from onnx_plaidml.tile import Aggregate, Index, Read, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.program import walk


def sample(name: str) -> tuple[tile.Program, list[Array]]:
    """A program and its inputs."""
    outputs = tuple(BUILDERS[name]())
    inputs = tuple(tensor for tensor in walk(outputs) if isinstance(tensor, t.Input))
    random = np.random.default_rng(0)
    shapes = (tuple(map(int, x.shape)) for x in inputs)
    arrays = [(random.integers(-40, 41, shape) / 4).astype(FLOAT32) for shape in shapes]
    return tile.Program(inputs, outputs), arrays


def _input(*shape: int) -> Tensor:
    return tile.placeholder("x", shape, FLOAT32)


def _windows(
    shape: Sequence[int], window: Sequence[int], strides: Sequence[int]
) -> tuple[list[Index], Read, list[Index]]:
    """The result's axes, a read of images that are padded by half a window, and its offsets."""
    x = _input(*shape)
    axes, offsets = [Index("c", shape[0])], []
    positions: list[tile.Size] = [axes[0]]
    for name, size, extent, stride in zip("yx", shape[1:], window, strides, strict=True):
        padding = extent // 2
        axes.append(Index(name, (size + 2 * padding - extent) // stride + 1))
        offsets.append(Index(f"d{name}", extent))
        positions.append(axes[-1] * stride + (offsets[-1] if extent > 1 else 0) - padding)
    return axes, x[positions], offsets


def _pool(aggregate: Aggregate, *geometry: Sequence[int]) -> Tensor:
    axes, read, _ = _windows(*geometry)
    return tile.contract(aggregate, axes, read)


def _depthwise(*geometry: Sequence[int]) -> Tensor:
    axes, read, offsets = _windows(*geometry)
    cell = [axes[0], *offsets]
    return tile.sum_over(axes, read * _input(*(int(index.extent) for index in cell))[cell])


def _padded_windows() -> list[Tensor]:
    """Guarded loads, of scalars in unrolled loops and of vectors."""
    return [
        _pool(Aggregate.SUM, (8, 13, 5), (3, 3), (2, 2)),
        _pool(Aggregate.MAX, (8, 10, 8), (4, 1), (2, 1)),
        _depthwise((2, 5, 19), (3, 3), (1, 1)),
    ]


def _casts() -> list[Tensor]:
    """In vectors of several widths. Intel's CPU runtime 2025.0 gets float8 to long8 wrong."""
    x = _input(67)
    narrow = tile.cast(tile.cast(x, INT32), UINT8)
    return [tile.cast(_input(8), INT64), tile.cast(x, INT64) + tile.cast(narrow, INT64)]


def _products() -> list[Tensor]:
    """With the schedules for GPUs, both use local memory and barriers."""
    m, k, n = Index("m", 33), Index("k", 20), Index("n", 35)
    product = tile.sum_over((m, n), _input(33, 20)[m, k] * _input(20, 35)[k, n])
    return [product, tile.reduce(Aggregate.SUM, _input(2, 700), [1])]


BUILDERS: dict[str, Callable[[], list[Tensor]]] = {
    "padded windows": _padded_windows,
    "casts": _casts,
    "products and sums": _products,
}
