"""Arithmetic, comparisons and logic on several tensors that broadcast."""

import functools
from collections.abc import Callable, Sequence

from onnx_plaidml import dtypes, tile
from onnx_plaidml.graph import Node
from onnx_plaidml.ops.common.checks import require, require_one_of
from onnx_plaidml.ops.common.powers import power
from onnx_plaidml.ops.common.precision import require_number, rounded_once
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Function, Tensor
from onnx_plaidml.tile.functions import common_type

Formula = Callable[[Tensor, Tensor], Tensor]


def has_no_broadcast_flag(node: Node) -> bool:
    """The first opsets' own form of broadcasting must know which sizes are 1."""
    return "broadcast" not in node.attributes


def _register_binary(name: str, formula: Formula, since: int = 1, any_size: bool = False) -> None:
    def with_broadcast_axis(
        a: Tensor, b: Tensor, *, axis: int | None = None, broadcast: int = 0
    ) -> Tensor:
        return formula(a, _aligned(b, a, axis) if broadcast and axis is not None else b)

    if since < 7:
        operator(name, since, any_size=any_size and has_no_broadcast_flag)(with_broadcast_axis)
    operator(name, max(since, 7), any_size=any_size)(formula)


def _aligned(b: Tensor, a: Tensor, axis: int) -> Tensor:
    """`b`, shaped so that broadcasting pairs its first axis with `axis` of `a`."""
    if b.size == 1:
        return tile.reshape(b, ())
    start = axis + a.rank if axis < 0 else axis
    fits = 0 <= start <= a.rank - b.rank
    require(fits, f"{tile.describe(b.shape)} does not fit {tile.describe(a.shape)} at axis {axis}")
    return tile.reshape(b, (*b.shape, *[1] * (a.rank - start - b.rank)))


def logical(x: Tensor) -> Tensor:
    """Tile would work on the bits of an integer, which is the job of other operators."""
    require(x.dtype == dtypes.BOOL, f"the input is {dtypes.name_of(x.dtype)}; expected bool")
    return x


_register_binary("Add", lambda a, b: a + b, any_size=True)
_register_binary("Sub", lambda a, b: a - b, any_size=True)
_register_binary("Mul", lambda a, b: a * b, any_size=True)
_register_binary("Div", lambda a, b: a / b, any_size=True)
_register_binary("Pow", power, any_size=True)
_register_binary("Equal", lambda a, b: tile.equal(a, b), any_size=True)
_register_binary("Less", lambda a, b: a < b, any_size=True)
_register_binary("Greater", lambda a, b: a > b, any_size=True)
_register_binary("LessOrEqual", lambda a, b: a <= b, since=12, any_size=True)
_register_binary("GreaterOrEqual", lambda a, b: a >= b, since=12, any_size=True)
_register_binary("And", lambda a, b: logical(a) & b, any_size=True)
_register_binary("Or", lambda a, b: logical(a) | b, any_size=True)
_register_binary("Xor", lambda a, b: logical(a) ^ b, any_size=True)
_register_binary("BitwiseAnd", lambda a, b: a & b, since=18)
_register_binary("BitwiseOr", lambda a, b: a | b, since=18)
_register_binary("BitwiseXor", lambda a, b: a ^ b, since=18)


@operator("BitShift", since=11)
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    require_one_of("direction", direction, ("LEFT", "RIGHT"))
    return x << count if direction == "LEFT" else x >> count


@operator("Mod", since=10, any_size=True)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    require_one_of("fmod", fmod, (0, 1))
    remainder = tile.apply(Function.REM, a, b)
    if fmod or a.dtype.kind == "u":
        return remainder
    moved = tile.where((remainder < 0) ^ (b < 0), remainder + b, remainder)
    zero = tile.scalar(0, a.dtype)
    if dtypes.is_float(a.dtype):
        zero = tile.where(b < 0, -0.0, zero)
    return tile.where(tile.equal(remainder, 0), zero, moved)


@operator("Sum", since=1, any_size=True)
def sum_(*terms: Tensor) -> Tensor:
    _require_operands(terms)
    return sum(terms[1:], terms[0])


@operator("Mean", since=1, any_size=True)
def mean(*terms: Tensor) -> Tensor:
    _require_operands(terms)
    return rounded_once(lambda *wide: sum_(*wide) / len(wide))(*terms)


@operator("Min", since=1, any_size=True)
def min_(*terms: Tensor) -> Tensor:
    _require_operands(terms)
    return functools.reduce(tile.minimum, terms)


@operator("Max", since=1, any_size=True)
def max_(*terms: Tensor) -> Tensor:
    _require_operands(terms)
    return functools.reduce(tile.maximum, terms)


def _require_operands(terms: Sequence[Tensor]) -> None:
    require(terms, "it has no inputs")
    common_type([term.dtype for term in terms])


@operator("Where", since=9, any_size=True)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return tile.where(condition, x, y)


@operator("Clip", since=11, any_size=True)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    for name, bound, limit in (("min", low, tile.maximum), ("max", high, tile.minimum)):
        if bound is not None:
            require(bound.size == 1, f"{name} is {tile.describe(bound.shape)}; expected a scalar")
            x = limit(x, tile.reshape(bound, ()))
    return x


@operator("Clip", since=6, any_size=True)
def clip_to_attributes(
    x: Tensor, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Tensor:
    return clip_to_optional_attributes(x, min=min, max=max)


@operator("Clip", since=1, any_size=True)
def clip_to_optional_attributes(
    x: Tensor, *, min: float | None = None, max: float | None = None
) -> Tensor:
    require_number(x)
    return clip(x, _bound(min, x), _bound(max, x))


def _bound(value: float | None, x: Tensor) -> Tensor | None:
    # Exporters clip integers at opsets whose schema has only floats.
    if value is None or not dtypes.lowest(x.dtype) <= value <= dtypes.highest(x.dtype):
        return None
    return tile.scalar(value, x.dtype)
