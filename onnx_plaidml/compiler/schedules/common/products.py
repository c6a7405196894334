"""Recognise the stages that are matrix-shaped contractions, convolution included."""

from dataclasses import dataclass

from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.compiler.ir.constants import constant_cells, is_constant
from onnx_plaidml.compiler.ir.decodings import bytes_in, reads_codes
from onnx_plaidml.compiler.ir.stages import Reduction, Stage
from onnx_plaidml.compiler.ir.values import Value
from onnx_plaidml.tile import Index, Size, product
from onnx_plaidml.tile.algebra import coefficient
from onnx_plaidml.tile.sizes import estimate


@dataclass(frozen=True)
class Product:
    """`result[batch, rows, column] += data[batch, rows] * weights[batch, column]`."""

    stage: Stage
    batch: tuple[Index, ...]
    rows: tuple[Index, ...]
    column: Index
    depth: tuple[Index, ...]
    data: Value
    weights: Value

    @property
    def reduction(self) -> Reduction:
        assert self.stage.reduction
        return self.stage.reduction

    @property
    def row_count(self) -> Size:
        return product(axis.extent for axis in self.rows)

    @property
    def depth_count(self) -> Size:
        return product(axis.extent for axis in self.depth)

    @property
    def shape(self) -> str:
        """Batch, rows, columns and depth, as a decision's name has them."""
        groups = (self.batch, self.rows, (self.column,), self.depth)
        return "x".join(str(estimate(product(axis.extent for axis in axes))) for axes in groups)

    @property
    def has_constant_weights(self) -> bool:
        return constant_cells(self.weights, (*self.batch, *self.depth, self.column)) is not None


def recognise(stage: Stage) -> Product | None:
    if not stage.reduction or len(stage.reduction.factors) != 2 or not stage.axes:
        return None
    *outer, column = stage.axes
    data, weights = sorted(stage.reduction.factors, key=lambda factor: column in factor.indexes)
    if column in data.indexes or column not in weights.indexes or not stage.reduction.axes:
        return None
    rows = tuple(axis for axis in outer if axis not in weights.indexes)
    if not rows and not _is_known(weights):
        return None  # each weight is used once, so packing it in every run would not pay
    batch = tuple(axis for axis in outer if axis in weights.indexes)
    depth = sorted(stage.reduction.axes, key=lambda axis: -_stride(data, axis))
    return Product(stage, batch, rows, column, tuple(depth), data, weights)


def _is_known(weights: Value) -> bool:
    """A plain read of a constant, or a decoding of one."""
    is_read = isinstance(weights, v.Load) or reads_codes(weights) or bytes_in(weights)
    return bool(is_read) and is_constant(weights)


def _stride(factor: Value, axis: Index) -> float:
    factor = bytes_in(factor) or factor
    inside = factor.inside if isinstance(factor, v.Guarded) else factor
    step = coefficient(inside.address, axis) if isinstance(inside, v.Load) else None
    return float("inf") if step is None else abs(estimate(step))
