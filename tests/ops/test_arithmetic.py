import operator

import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import assert_close, assert_like_oracle, ints, random, run_node

SHAPES = [((), ()), ((3,), ()), ((2, 1, 4), (3, 1)), ((1,), (2, 3)), ((0, 3), (1, 3))]
SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -2.5, 3, -3, np.inf, -np.inf, np.nan])


def assert_same_floats(got, want):
    """Close in every cell, with the same signs of zero."""
    np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(
    ("name", "opset", "dtype"),
    [
        *((name, 7, "float32") for name in ("Add", "Sub", "Mul", "Div", "Less", "Greater")),
        *((name, 14, "int64") for name in ("Add", "Sub", "Mul", "Equal", "Min", "Max")),
        *((name, 16, "int32") for name in ("LessOrEqual", "GreaterOrEqual")),
        *((name, 7, "bool") for name in ("And", "Or", "Xor", "Equal")),
        *((name, 18, "int16") for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")),
        *((name, 13, "float16") for name in ("Add", "Div", "Sum", "Mean", "Max")),
    ],
)
def test_binary_operators_broadcast(name, opset, dtype):
    for left, right in SHAPES:
        inputs = [random(*left, dtype=dtype), random(*right, dtype=dtype, seed=1)]
        assert_like_oracle(name, inputs, opset)


@pytest.mark.parametrize(
    ("name", "function"), [("Sub", operator.sub), ("Less", operator.lt), ("Pow", operator.pow)]
)
@pytest.mark.parametrize(
    ("axis", "aligned"), [(0, (3, 3, 1, 1)), (1, (3, 3, 1)), (-3, (3, 3, 1)), (None, (3, 3))]
)
def test_old_broadcasting_starts_at_its_axis(name, function, axis, aligned):
    a, b = abs(random(3, 3, 3, 3)), random(3, 3)
    (y,) = run_node(name, [a, b], 6, broadcast=1, axis=axis)
    assert_close(y, function(a, b.reshape(aligned)))


@pytest.mark.parametrize("name", ["Sum", "Mean", "Min", "Max"])
@pytest.mark.parametrize("count", [1, 3, 4])
def test_any_number_of_operands(name, count):
    shapes = [(2, 1, 4), (3, 1), (), (4,)][:count]
    assert_like_oracle(name, [random(*shape) for shape in shapes], 13)


def test_a_float16_mean_does_not_overflow():
    x = np.float16([60000])
    assert_close(run_node("Mean", [x, x, x], 13), [x])


@pytest.mark.parametrize(("fmod", "function"), [(0, np.mod), (1, np.fmod)])
def test_mod_of_special_floats(engine, fmod, function):
    with np.errstate(all="ignore"):
        want = function(SPECIAL[:, None], SPECIAL)
    (y,) = run_node("Mod", [SPECIAL[:, None], SPECIAL], 28, engine=engine, fmod=fmod)
    assert_same_floats(y, want)


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_mod_of_integers(dtype, fmod):
    b = random(9, dtype=dtype)
    assert_like_oracle("Mod", [random(20, 1, dtype=dtype), b[b != 0]], 13, fmod=fmod)


@pytest.mark.parametrize("constants", [[], [1]])
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, 9, -1, -2, -3, 0.5, -0.5, 1.5, np.inf, np.nan])
def test_pow_of_special_floats(exponent, constants):
    exponents = np.full((1, 1), exponent, np.float32)
    with np.errstate(all="ignore"):
        want = np.float_power(SPECIAL, np.full((1, len(SPECIAL)), exponent)).astype(np.float32)
    (y,) = run_node("Pow", [SPECIAL, exponents], 15, constants=constants)
    assert_same_floats(y, want)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
def test_integer_powers_are_exact(engine, dtype):
    bases, exponents = ints(3, -3, 2, 0, 7, -1, -1, 1, 5), [39, 39, 62, 0, 1, 101, -3, -8, -1]
    (y,) = run_node("Pow", [bases, np.array(exponents, dtype)], 15, engine=engine)
    assert_close(y, ints(3**39, -(3**39), 2**62, 1, 7, -1, -1, 1, 0))


def test_integer_roots_round_toward_zero():
    (y,) = run_node("Pow", [ints(16, 15, 999999, 10**12), np.float32(0.5)], 15, constants=[1])
    assert_close(y, ints(4, 3, 999, 10**6))


def test_a_large_odd_exponent_keeps_the_sign():
    (y,) = run_node("Pow", [np.float32([-1, -1, -2, -0.0]), ints(2**40 + 1, 2**40, -3, -1)], 15)
    assert_same_floats(y, np.float32([-1, 1, -0.125, -np.inf]))


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (None, 0), (1, None), (None, None), (3, -3)])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_clip(dtype, low, high):
    bounds = [None if bound is None else np.array(bound, dtype) for bound in (low, high)]
    assert_like_oracle("Clip", [random(4, 5, dtype=dtype) * 3, *bounds], 13)


def test_clip_attributes_keep_nan_and_default_to_the_float_range():
    (y,) = run_node("Clip", [np.float32([np.nan, -5, np.inf])], 6, min=-1.0)
    np.testing.assert_array_equal(y, [np.nan, -1, np.finfo(np.float32).max])
    assert_close(run_node("Clip", [ints(-5, 2**62 + 1)], 6, min=0.0), [ints(0, 2**62 + 1)])


def test_where_broadcasts_three_ways():
    assert_like_oracle("Where", [random(2, 1, 1, dtype=bool), random(3, 1), random(4)], 16)


@pytest.mark.parametrize(
    ("name", "inputs", "opset", "options", "complaint"),
    [
        ("Add", [random(2), random(3)], 14, {}, "do not broadcast"),
        ("Add", [random(2), ints(1, 2)], 14, {}, "one type"),
        ("Add", [random(2, 3), random(2, 3)], 6, {"broadcast": 1, "axis": 1}, "at axis 1"),
        ("Sum", [None, random(2)], 13, {}, "left out"),
        ("Pow", [random(2, dtype=bool), random(2)], 15, {}, "is bool; expected floats or integers"),
        ("Clip", [random(2), random(2)], 13, {}, "expected a scalar"),
        ("BitShift", [ints(1), ints(1)], 28, {"direction": "UP"}, "direction"),
    ],
)
def test_bad_nodes_are_refused(name, inputs, opset, options, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node(name, inputs, opset, **options)
