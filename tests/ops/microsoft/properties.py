"""Seeded random nodes of onnxruntime's operators, held against onnxruntime."""

import functools
import importlib
import itertools
import pkgutil
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_attribute

from onnx_plaidml import backend
from tests import support

DOMAIN = "com.microsoft"
run_node = functools.partial(support.run_node, opset=1, domain=DOMAIN)
_SEEDS = {"numpy": (12, 200), "native": (1, 30), "opencl": (0, 10)}
"""For each engine, how many seeds are quick, and how many there are."""
_RUNS = 3
_PROPERTIES = []


class Draw:
    """A seed fixes a node and its weights. Each run of it has sizes and data of its own."""

    def __init__(self, seed, run=0):
        self._node, self.data = np.random.default_rng(seed), np.random.default_rng([seed, 1, run])
        self.fixed = []
        """The arrays that are the same in each run, and can therefore be initializers."""

    def pick(self, *choices):
        return choices[self._node.integers(len(choices))]

    def flag(self):
        return self.pick(0, 1)

    def maybe(self, value):
        return self.pick(None, value)

    def size(self, low=1, high=5):
        return int(self.data.integers(low, high + 1))

    def floats(self, *shape, dtype=np.float32):
        return self.data.standard_normal(shape).astype(dtype)

    def integers(self, low, high, *shape, dtype=np.int32):
        return np.asarray(self.data.integers(low, np.add(high, 1), shape)).astype(dtype)

    def codes(self, dtype, *shape):
        return self.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)

    def weights(self, *shape, dtype=np.float32):
        return self._fix(self._node.standard_normal(shape) / 2, dtype)

    def scales(self, *shape, dtype=np.float32, around=0.02):
        return self._fix(self._node.uniform(0.5, 2, shape) * around, dtype)

    def fixed_integers(self, low, high, *shape, dtype=np.int32):
        return self._fix(self._node.integers(low, high + 1, shape), dtype)

    def fixed_codes(self, dtype, *shape):
        """Signed ones have seven bits, since onnxruntime's products saturate without VNNI."""
        low, high = (-64, 63) if dtype == np.int8 else (0, np.iinfo(dtype).max)
        return self.fixed_integers(low, high, *shape, dtype=dtype)

    def _fix(self, values, dtype):
        self.fixed.append(np.asarray(values).astype(dtype))
        return self.fixed[-1]


def model_of(op_type, draw, inputs, options):
    while inputs[-1] is None:
        inputs = inputs[:-1]
    fixed = [n for n, x in enumerate(inputs) if any(x is array for array in draw.fixed)]
    options = {
        "opset": 1,
        "domain": DOMAIN,
        "constants": fixed if draw.pick(1, 1, 0) else (),
    } | options
    clashing = options.pop("attributes", {})  # with the names of node_model's own parameters
    model, feeds = support.node_model(op_type, inputs, **options)
    model.graph.node[0].attribute.extend(itertools.starmap(make_attribute, clashing.items()))
    if op_type == "MultiHeadAttention" and len(model.graph.output) == 4:
        model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT  # it is not inferred
    for info in model.graph.input:  # onnxruntime's shape inference needs the sizes of weights
        if int(info.name[1:]) in fixed:
            for dim, size in zip(
                info.type.tensor_type.shape.dim, feeds[info.name].shape, strict=True
            ):
                dim.dim_value = size
    return model, feeds


def all_properties():
    """Each operator of this package's tests, with the function that draws its nodes."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)], f"{__package__}."):
        importlib.import_module(module.name)
    return _PROPERTIES


def examples():
    """A model and its feeds from each property."""
    for (op_type, make), seed in itertools.product(all_properties(), range(2)):
        draw = Draw(seed)
        yield op_type, *model_of(op_type, draw, *make(draw))


def like_onnxruntime(op_type, compare=support.assert_close, oracle=support.oracle):
    """Make a test of a function from a Draw to a node's inputs and options.

    One prepared model serves several runs, so that its sizes become expressions.
    """

    def decorate(make):
        _PROPERTIES.append((op_type, make))

        @pytest.mark.parametrize(("name", "seed"), list(_engines_and_seeds()))
        def test(name, seed, require_engine):
            rep = None
            for run in range(_RUNS):
                draw = Draw(seed, run)
                model, feeds = model_of(op_type, draw, *make(draw))
                rep = rep or backend.prepare(model, engine=require_engine(name))
                compare(list(rep.run(feeds)), oracle(model, feeds))

        return test

    return decorate


def _engines_and_seeds():
    for name, (quick, count) in _SEEDS.items():
        marks = itertools.chain([()] * quick, itertools.repeat(pytest.mark.slow))
        yield from (pytest.param(name, seed, marks=next(marks)) for seed in range(count))


def within(share):
    return functools.partial(support.assert_close, share=share)


def assert_same_codes(got, want, share=0.02):
    """A few codes may be off by one, where the order of the arithmetic tips a rounding."""
    for ours, theirs in zip(got, want, strict=True):
        if theirs.dtype.kind == "f":
            support.assert_close(ours, theirs)
            continue
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        gaps = abs(ours.astype(np.int64) - theirs)
        assert gaps.max(initial=0) <= 1
        assert gaps.sum() <= 1 + share * gaps.size
