"""Tile: the tensor language that every operator is lowered to and every engine runs."""

# Each of these two imports its partner last, so it must be loaded first.
from onnx_plaidml.tile import integers, tensors
from onnx_plaidml.tile.algebra import ceil_divide, greatest, least
from onnx_plaidml.tile.build import (
    apply,
    assumed,
    bitcast,
    cast,
    checked,
    concat,
    constant,
    contract,
    cumulate,
    demote,
    full,
    gather,
    iota,
    placeholder,
    reshape,
    scalar,
    scatter,
    size_tensor,
    top_k,
    view,
    zeros,
)
from onnx_plaidml.tile.functions import Aggregate, Function
from onnx_plaidml.tile.idioms import (
    along,
    broadcast_cell,
    broadcast_to,
    ceil,
    clamp,
    equal,
    erf,
    exp,
    floor,
    is_nan,
    log,
    maximum,
    minimum,
    move_axis,
    narrow,
    power,
    reduce,
    rint,
    sqrt,
    sum_over,
    take,
    tanh,
    transpose,
    where,
)
from onnx_plaidml.tile.integers import Index, Shape, Size, product, total
from onnx_plaidml.tile.loops import Trip, repeat, scan
from onnx_plaidml.tile.program import Program
from onnx_plaidml.tile.sizes import broadcast_shape, describe, indexes, is_static, same, same_shape
from onnx_plaidml.tile.tensors import Constant, Input, Operand, Read, Tensor
