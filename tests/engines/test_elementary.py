import math

import numpy as np
import pytest

from onnx_plaidml import backend, tile
from onnx_plaidml.engines import choice
from onnx_plaidml.tile import Function as F
from tests.support import parse

EXACT = {"Abs": np.abs, "Round": np.rint, "Floor": np.floor, "Ceil": np.ceil}
CLOSE = {"Exp": np.exp, "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}


@pytest.fixture(scope="module")
def arguments():
    special = [0.0, 0.5, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 88.72, 88.73, 2400, 3e38, np.inf, np.nan]
    values = [*special, *np.linspace(0, 12, 20001), *np.geomspace(1e-30, 200, 20000)]
    return np.float32([*values, *np.negative(values)])


def test_functions_are_accurate_and_keep_special_values(generating, arguments):
    names = [*EXACT, *CLOSE]
    body = " ".join(f"{name.lower()} = {name}(x)" for name in names)
    model = parse(f"g (float[n] x) => ({', '.join(names).lower()}) {{ {body} }}")
    results = dict(zip(names, backend.run_model(model, arguments, engine=generating), strict=True))
    for name, function in (EXACT | CLOSE).items():
        with np.errstate(over="ignore"):
            want = function(arguments.astype(np.float64)).astype(np.float32)
        # A GPU's own erf may be 16 units in the last place off, and it may flush denormals.
        tolerance = 0 if name in EXACT else 2e-6
        np.testing.assert_allclose(results[name], want, tolerance, 1.2e-38, err_msg=name)
        is_number = ~np.isnan(want)
        assert (np.signbit(results[name]) == np.signbit(want))[is_number].all(), name
    for name in ("Tanh", "Erf"):
        assert (np.abs(results[name][np.abs(arguments) > 11]) == 1).all()


def natively(function, *arrays):
    inputs = tuple(tile.placeholder(f"x{n}", a.shape, a.dtype) for n, a in enumerate(arrays))
    program = tile.Program(inputs, (tile.apply(function, *inputs),))
    return choice.open_engine(None, "native").compile(program).run(arrays, {})[0]


def assert_nearest(got, want, tolerance):
    want = want.astype(np.float32)
    np.testing.assert_allclose(got, want, tolerance, 2e-45)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.parametrize(
    "function", [F.LOG, F.LOG1P, F.EXPM1, F.SIN, F.COS, F.TAN, F.ATAN, F.ASIN, F.ACOS]
)
def test_the_native_vector_forms_hold_over_all_of_float32(native, arguments, function):
    near_zeros = np.float32(np.arange(1, 700_000, 7) * np.pi / 2)
    sweep = np.arange(0, 2**32, 4099, dtype=np.uint32).view(np.float32)
    x = np.concatenate([arguments, near_zeros, sweep])
    with np.errstate(all="ignore"):
        assert_nearest(natively(function, x), getattr(np, function.value)(x.astype(float)), 2e-7)


@pytest.mark.parametrize("function", [F.EXP, F.TANH])
def test_the_native_vector_forms_of_doubles(native, arguments, function):
    x = np.concatenate([arguments, np.linspace(-760, 760, 99991), [1e-310, -1e-310]]) * 1.0000001
    with np.errstate(all="ignore"):
        got, want = natively(function, x), getattr(np, function.value)(x)
    np.testing.assert_allclose(got, want, 1e-15, 1e-323)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_native_powers_are_rounded_once(native, arguments):
    rng = np.random.default_rng(0)
    plain = np.float32([0, -0.0, 1, -1, 2, 3, -3, 0.5, 10, 16, 1e-40, np.inf, -np.inf, np.nan])
    x, y = (a.ravel() for a in np.meshgrid(plain, plain))
    with np.errstate(all="ignore"):
        assert_nearest(natively(F.POW, x, y), np.float_power(x, y), 0)
        y = rng.normal(0, 4, arguments.size).astype(np.float32)
        assert_nearest(natively(F.POW, arguments, y), np.float_power(arguments, y), 1.2e-7)
