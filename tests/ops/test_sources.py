import numpy as np
import pytest
from onnx import helper, numpy_helper

from onnx_plaidml import ModelError
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    ints,
    parse,
    random,
    run_node,
)

SPARSE = helper.make_sparse_tensor(
    numpy_helper.from_array(np.float32([5, 6])), numpy_helper.from_array(ints(1, 2)), [2, 2]
)


@pytest.mark.parametrize(
    ("attribute", "value", "want"),
    [
        ("value", numpy_helper.from_array(np.uint8([[1, 2]])), np.uint8([[1, 2]])),
        ("sparse_value", SPARSE, np.float32([[0, 5], [6, 0]])),
        ("value_float", 0.0, np.array(0, np.float32)),
        ("value_floats", [1.5, 2.0], np.float32([1.5, 2])),
        ("value_int", 2**62 + 1, np.array(2**62 + 1)),
        ("value_ints", [0, -1], ints(0, -1)),
        ("value_string", "", np.array("", object)),
        ("value_strings", ["a", "é"], np.array(["a", "é"], object)),
    ],
)
def test_constant_in_every_form(attribute, value, want):
    assert_close(run_node("Constant", [], 13, **{attribute: value}), [want])


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize("value", [None, np.array([True]), ints(2**62 + 1), np.float16([-0.5])])
def test_constant_of_shape(shape, value):
    attributes = {} if value is None else {"value": numpy_helper.from_array(value)}
    assert_like_oracle("ConstantOfShape", [ints(*shape)], 9, **attributes)


@pytest.mark.parametrize(
    "bounds", [{}, {"start": -9, "end": -1}, {"start": 2, "end": 1}, {"end": 9}]
)
def test_shape(bounds):
    assert_like_oracle("Shape", [random(2, 0, 4)], 15, **bounds)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("bounds", [(0, 5, 1), (9, -4, -3), (3, 3, 1), (5, 0, 2), (-3e4, 3e4, 7e3)])
def test_range(bounds, dtype):
    assert_like_oracle("Range", list(np.array(bounds, dtype)), 11)


@pytest.mark.parametrize("bounds", [(0, 0.3, 0.1), (0.1, 1, 0.3), (1, -1, -0.4), (0.5, 0, 1)])
def test_range_of_fractions(bounds):
    assert_like_oracle("Range", list(np.float32(bounds)), 11)


def test_range_is_exact_beyond_the_digits_of_a_double():
    first = 2**60 + 1
    assert_close(run_node("Range", list(ints(first, first + 4, 2)), 11), [ints(first, first + 2)])


def test_range_between_sizes_needs_no_compilation():
    model = parse(
        """g (float[N] past, float[M] x) => (int64[K] y) {
            start = Size(past) count = Size(x) end = Add(start, count) y = Range(start, end, one)
        }""",
        one=np.array(1),
    )
    feeds = [{"past": random(n), "x": random(m)} for n, m in [(2, 3), (5, 4), (9, 7), (3, 20)]]
    assert_follows_sizes(model, feeds, compilations=2)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "complaint"),
    [
        ("Constant", [], {"value_int": 1, "value_float": 1.0}, "exactly one"),
        ("ConstantOfShape", [ints(2, -1)], {}, "negative"),
        ("Range", list(ints(0, 5, 0)), {}, "delta is 0"),
        ("Range", list(np.float32([0, np.inf, 1])), {}, "no finite length"),
        ("Range", [np.int32(0), *ints(5, 1)], {}, "one type"),
    ],
)
def test_bad_nodes_are_refused(operator, inputs, attributes, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node(operator, inputs, 13, **attributes)
