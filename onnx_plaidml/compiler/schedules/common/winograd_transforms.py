"""The one-dimensional transforms of Winograd's F(2, 3) and F(4, 3).

They evaluate polynomials at 0, 1, -1 (and 2, -2) and infinity, and interpolate the product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_plaidml.compiler.ir.values import MultiplyAdd, Value, literal
from onnx_plaidml.dtypes import FLOAT32

Values = Sequence[Value]


@dataclass(frozen=True)
class Transform:
    outputs: int
    input: Callable[[Values], Values]
    output: Callable[[Values], Values]
    filter: tuple[tuple[float, float, float], ...]

    @property
    def inputs(self) -> int:
        return self.outputs + 2


def _plus(a: Value, factor: float, b: Value) -> Value:
    return MultiplyAdd(literal(factor, FLOAT32), b, a)


def _input4(d: Values) -> Values:
    even1, odd1 = _plus(d[4], -4, d[2]), _plus(d[3], -4, d[1])
    even2, odd2 = d[4] - d[2], d[3] - d[1]
    return [
        _plus(even2, 4, d[0] - d[2]),
        even1 + odd1,
        even1 - odd1,
        _plus(even2, 2, odd2),
        _plus(even2, -2, odd2),
        _plus(d[5] - d[3], -4, odd2),
    ]


def _output4(m: Values) -> Values:
    even1, odd1, even2, odd2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even1 + even2,
        _plus(odd1, 2, odd2),
        _plus(even1, 4, even2),
        _plus(odd1, 8, odd2) + m[5],
    ]


TRANSFORMS = (
    Transform(
        2,
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] + m[3]],
        ((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
    ),
    Transform(
        4,
        _input4,
        _output4,
        (
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ),
    ),
)
