"""How a case and its inputs are described."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx


@dataclass(frozen=True)
class Data:
    shape: tuple
    make: Callable
    """From a generator and the shape."""
    is_weight: bool = False


@dataclass(frozen=True)
class Case:
    operator: str
    inputs: tuple
    """Data, None for one left out, or else a weight's value."""
    attributes: dict
    outputs: int
    opset: int


def case(operator, *inputs, outputs=1, opset=21, **attributes):
    if operator.endswith("QLinearSoftmax"):  # it has an attribute of that name
        attributes["opset"] = opset
    return Case(operator, inputs, attributes, outputs, opset)


def real(*shape, dtype=np.float32, scale=1.0):
    return Data(shape, lambda g, s: (g.standard_normal(s, np.float32) * scale).astype(dtype))


def between(low, high, *shape):
    return Data(shape, lambda g, s: g.random(s, np.float32) * (high - low) + low)


def whole(high, *shape, dtype=np.int64, low=0):
    return Data(shape, lambda g, s: g.integers(low, high, s).astype(dtype))


def flags(*shape, share=0.5):
    return Data(shape, lambda g, s: g.random(s) < share)


def weight(*shape, dtype=np.float32):
    return fixed(real(*shape, dtype=dtype, scale=0.05))


def fixed(data):
    return replace(data, is_weight=True)


def distinct(high, count):
    return Data((count, 1), lambda g, s: g.permutation(high)[:count].reshape(s))


def boxes(*shape, side, least, most, first_column=False):
    def make(g, s):
        corner = g.random((*s[:-1], 2), np.float32) * (side - most)
        sizes = least + g.random(corner.shape, np.float32) * (most - least)
        return np.concatenate([corner[..., : int(first_column)] * 0, corner, corner + sizes], -1)

    return Data((*shape, 4 + first_column), make)


def with_one_large_box(data, side):
    def make(g, s):
        array = data.make(g, s)
        array[0, -4:] = 0, 0, side - 1, side - 1
        return array

    return replace(data, make=make)


def words(*shape, each=1):
    def make(g, s):
        numbers = g.integers(0, 5000, (int(np.prod(s)), each)).tolist()
        texts = [" ".join(f"Word{number}" for number in row) for row in numbers]
        return np.array(texts, object).reshape(s)

    return Data(shape, make)


def pieces(count, *shape):
    return Data((count, *shape), lambda g, s: list(g.standard_normal(s, np.float32)))


def picture_file(kind, *shape):
    def make(g, s):
        from PIL import Image

        file = io.BytesIO()
        Image.fromarray(g.integers(0, 9, (*s, 3)).cumsum(1).astype(np.uint8)).save(file, kind)
        return np.frombuffer(file.getvalue(), np.uint8)

    return Data(shape, make)


def graph(text):
    return onnx.parser.parse_graph(text)


F32, U8, I8, I32 = np.float32, np.uint8, np.int8, np.int32
