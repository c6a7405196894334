"""16-bit floats keep float32's range and digits until they must be rounded, on every engine."""

import contextlib
import re

import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from tests.engines.gpu import checks
from tests.support import ints, parse, random

WAYS = {
    "numpy": ("numpy", None),
    "native": ("native", None),
    "cpu": ("opencl", cpu_target(8, 2)),
    "gpu": ("opencl", gpu_target()),
    "plaidml": ("plaidml", None),
}
HALF, BRAIN = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
SLOW_BRAIN = pytest.param(BRAIN, marks=pytest.mark.slow)


@pytest.fixture(params=WAYS)
def run(request, require_engine):
    """Runs nodes on `x`. The weights get its type."""
    engine, target = WAYS[request.param]
    require_engine(engine)

    def run(body, x, outputs="y", **weights):
        with checks.scheduled_for(target) if target else contextlib.nullcontext():
            return backend.run_model(model_of(body, x, outputs, **weights), x, "CPU", engine=engine)

    return run


def model_of(body, x, outputs="y", **weights):
    weights = {k: np.asarray(w, x.dtype) for k, w in weights.items()}
    text = f"g ({x.dtype.name}{list(x.shape)} x) => ({outputs}) {{ {body} }}"
    return parse(text, 23, last=ints(-1), axis=np.int64(-1), **weights)


def assert_rounded_once(got, want):
    """Cell by cell, within little more than half of the last place."""
    tolerance = 0.52 * float(ml_dtypes.finfo(got.dtype).eps)
    np.testing.assert_allclose(got.astype(np.float64), want, tolerance, 1e-6)


def large(dtype):
    """Its squares, their means and their sums all pass 65504."""
    return (random(3, 40) * 900).astype(dtype)


def side_by_side(bodies):
    """One model, since each costs a compilation. Names of one letter but `x` get a number."""
    body = " ".join(re.sub(r"\b([a-wyz])\b", rf"\g<1>{n}", each) for n, each in enumerate(bodies))
    return body, ", ".join(f"y{n}" for n in range(len(bodies)))


MEAN_SQUARES = (
    "s = Pow(x, two)  v = ReduceMean(s, last)",
    "s = Pow(x, twos)  v = ReduceMean(s, last)",
    "s = Mul(x, x)  v = ReduceMean(s, last)",
    "t = ReduceSumSquare(x, last)  v = Div(t, count)",
    "l = ReduceL2(x, last)  t = Mul(l, l)  v = Div(t, count)",
    't = Einsum <equation = "IJ,IJ->I"> (x, x)  u = Unsqueeze(t, last)  v = Div(u, count)',
    "s = Mul(x, x)  c = Concat <axis = 1> (s, s)  v = ReduceMean(c, last)",
    "s = Mul(x, x)  c = CumSum(s, axis)  t = ReduceMax(c, last)  v = Div(t, count)",
    "s = Mul(x, x)  u = Sum(s, s, s)  t = ReduceMean(u, last)  v = Div(t, three)",
)
BY_PRODUCTS = (
    "s = Mul(x, x)  t = MatMul(s, ones)  v = Div(t, count)",
    "s = Pow(x, two)  t = Gemm(s, ones)  v = Div(t, count)",
    "s = ReduceSumSquare(x, last)  t = MatMul(s, row)  m = ReduceMax(t, last)  v = Div(m, count)",
)


@pytest.mark.parametrize("dtype", [HALF, SLOW_BRAIN], ids=str)
@pytest.mark.parametrize("ways", [MEAN_SQUARES, BY_PRODUCTS], ids=["formulas", "products"])
def test_rms_norms_in_steps(run, ways, dtype):
    x = large(dtype)
    body, outputs = side_by_side([f"{way}  r = Sqrt(v)  y = Div(x, r)" for way in ways])
    numbers = {"two": 2, "twos": [2] * 40, "three": 3, "count": 40}
    real = x.astype(np.float64)
    for y in run(body, x, outputs, **numbers, ones=np.ones((40, 1)), row=np.ones((1, 8))):
        assert_rounded_once(y, real / np.sqrt((real**2).mean(1, keepdims=True)))


def test_a_result_that_is_also_returned_keeps_its_range_for_other_readers(run):
    x = large(HALF)
    body = """s = Mul(x, x)  c = Concat <axis = 0> (s, x)  v = ReduceMean(s, last)  y = Sqrt(v)
        f = Cast <to = 1> (v)"""
    s, c, v, y, f = run(body, x, "s, c, v, y, f")
    squares = x.astype(np.float64) ** 2
    assert np.isinf(v).all() and (np.isinf(s) == (squares > 65520)).all() and (c[:3] == s).all()
    assert_rounded_once(y, np.sqrt(squares.mean(1, keepdims=True)))
    np.testing.assert_allclose(f, squares.mean(1, keepdims=True), 1e-6)


@pytest.mark.parametrize("dtype", [HALF, SLOW_BRAIN], ids=str)
@pytest.mark.parametrize(
    ("steps", "step"),
    [
        (100, "h{1} = Add(h{0}, small)"),
        (12, "d{0} = MatMul(h{0}, zeros)  h{1} = Sum(h{0}, d{0}, small)"),
        (12, "d{0} = MatMul(h{0}, zeros)  e{0} = Add(d{0}, small)  h{1} = Add(h{0}, e{0})"),
    ],
    ids=["over several kernels", "by Sum", "residual stream"],
)
def test_a_running_sum_does_not_drift(run, steps, step, dtype):
    """Each step is a quarter of the last place, so any rounding on the way would lose it."""
    x, small = np.ones((4, 16), dtype), float(ml_dtypes.finfo(dtype).eps) / 4
    body = " ".join(["h0 = Identity(x)", *(step.format(n, n + 1) for n in range(steps))])
    (y,) = run(body, x, f"h{steps}", small=small, zeros=np.zeros((16, 16)))
    assert (y.astype(np.float64) == 1 + steps * small).all()


def test_casts_comparisons_and_roundings_see_rounded_values(run):
    x = np.float16([[2047, 2048, 1024]] * 2)
    # The sum is also read by formulas, so it is stored with all of its digits.
    body = """s = Add(x, bit)  t = Transpose(s)  u = Sub(s, x)
        equal = Equal(t, rounded)  floor = Floor(s)  whole = Cast <to = 6> (s)
        wide = Cast <to = 1> (s)  back = Cast <to = 10> (wide)  step = Sub(back, x)
        _, best = TopK(s, two)"""
    rounded = (x + np.float16(0.75)).T
    outputs = "u, equal, floor, whole, step, best"
    body = "two = Constant <value_ints = [2]> ()  " + body
    u, equal, floor, whole, step, best = run(body, x, outputs, bit=0.75, rounded=rounded)
    assert (u == 0.75).all() and equal.all()
    assert floor[0].tolist() == whole[0].tolist() == [2048, 2048, 1025]
    assert step[0].tolist() == [1, 0, 1] and best[0].tolist() == [0, 1]


def test_statistics_of_weights_are_folded_in_float32():
    x, w = np.ones((3, 40), HALF), large(HALF)
    body = "s = Mul(w, w)  t = Transpose(s)  u = Transpose(t)  v = ReduceMean(u, last)  r = Sqrt(v)"
    rep = backend.prepare(model_of(f"{body}  y = Mul(x, r)", x, w=w), engine="numpy")
    assert [place.where for place in rep.placement()].count("folded") == 5
    want = np.sqrt((w.astype(np.float64) ** 2).mean(1, keepdims=True))
    assert_rounded_once(rep.run(x)[0], want * x)


def test_a_gpu_still_stores_the_operands_of_products_in_16_bits(opencl):
    x = random(8, 16, dtype=HALF)
    body = """a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  d = Add(b, c)
        n = LayerNormalization(d, gain, gain)  e = MatMul(n, w)  y = Add(n, e)"""
    model = model_of(body, x, w=random(16, 16) / 4, gain=random(16))
    (module,) = checks.check_model(model, [{"x": x}], gpu_target())
    products = [launch for launch in module.launches if launch.multiplications]
    assert len(products) == 3
    # Only the sum that the statistics are taken of is float32.
    wide = [n for launch in products for n in launch.buffers if module.buffers[n].dtype != HALF]
    assert len(wide) == 1
