"""Results do not depend on the freedom in rounding that OpenCL gives a driver."""

import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from onnx_plaidml.engines.opencl import rounding
from onnx_plaidml.engines.opencl.printer import OpenCLPrinter
from onnx_plaidml.engines.opencl.spelling import Dialect, Speller
from tests.engines.gpu import checks
from tests.support import assert_close, node_model, parse, random

pytestmark = pytest.mark.usefixtures("opencl")
targets = pytest.mark.parametrize("target", [cpu_target(8, 2), gpu_target()], ids=["cpu", "gpu"])


class Inexact(Speller):
    """As on Mali and Adreno."""

    def quotient(self, a, b):
        return f"({a} * (1.0f / {b}))"

    def root(self, a):
        return f"(sqrt({a}) * 0.9999998f)"


class Fusing(Speller):
    """As on NVIDIA, whose compiler by default fuses across statements."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.definitions = {"default": "#pragma clang fp contract(fast)"} | self.definitions


def run(model, feeds, target, speller, rounds_correctly=True):
    dialect = Dialect.OPERATORS if target.is_cpu else Dialect.BUILT_INS
    engine = checks.engine_for(target)
    engine.printer = lambda _: OpenCLPrinter(speller(dialect, rounds_correctly), not target.is_cpu)
    with checks.running_on(engine):
        return backend.run_model(model, feeds)


def bits(array):
    return np.where(np.isnan(array), -1, array.view(np.int32))


def is_tiny(array):
    return (array != 0) & (np.abs(array) < 2.0**-125)


@targets
def test_division_and_square_root_are_refined_to_the_last_bit(target):
    rng = np.random.default_rng(0)
    special = np.float32([0, 1, 3, 2**-126, 2**100, 1 - 2**-24, 2 - 2**-23, np.inf, np.nan])
    pairs = np.meshgrid(*[np.concatenate([special, -special])] * 2)
    any_bits = rng.integers(0, 2**32, (2, 200_003), np.uint32).view(np.float32)
    divisors = rng.integers(1, 4096, 10_000)
    exact = np.float32([divisors * rng.integers(1, 4096, 10_000), divisors])
    a, b = np.concatenate([np.reshape(pairs, (2, -1)), any_bits, exact], axis=1)
    with np.errstate(all="ignore"):
        # Subnormal numbers and overflow are left to the driver.
        usual = ~(is_tiny(a) | is_tiny(b) | is_tiny(1 / b) | is_tiny(a / np.float64(b)))
        a, b = a[usual], b[usual]
        expected = a / b, np.sqrt(a)
    n = a.size
    model = parse(f"g (float[{n}] a, float[{n}] b) => (q, r) {{ q = Div(a, b) r = Sqrt(a) }}")
    rough, refined = (run(model, [a, b], target, Inexact, claim) for claim in (True, False))
    for before, after, want in zip(rough, refined, expected, strict=True):
        assert (bits(before) != bits(want)).mean() > 0.1
        np.testing.assert_array_equal(bits(after), bits(want))


def assert_needs_refining_and_gets_it(model, feeds):
    expected = backend.run_model(model, feeds, "numpy")
    for got, want in zip(run(model, feeds, gpu_target(), Inexact), expected, strict=True):
        assert np.abs(got - want).max() > 0.01
    assert_close(run(model, feeds, gpu_target(), Inexact, rounds_correctly=False), expected)


def test_an_inexact_division_moves_no_whole_number():
    model = parse(
        """g (float[199] a, float[199] b) => (floored, whole) {
            q = Div(a, b)  floored = Floor(q)  whole = Cast<to = 6>(q)
        }"""
    )
    b = np.arange(1, 200, dtype=np.float32)
    assert_needs_refining_and_gets_it(model, [b * (b % 5 + 1), b])


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["RoiAlign", "MaxRoiPool"])
def test_an_inexact_division_moves_no_region(operator):
    x = random(1, 1, 64, 64)
    rois = np.float32([[0, 0, 0, side, side] for side in (20, 21, 41, 42, 48, 49)])
    if operator == "RoiAlign":
        inputs = [x, rois[:, 1:], np.zeros(6, np.int64)]
        case = node_model(operator, inputs, 17, output_height=7, output_width=7)
    else:
        case = node_model(operator, [x, rois], 17, pooled_shape=[7, 7])
    assert_needs_refining_and_gets_it(*case)


def require_pocl_with_fma():
    import pyopencl as cl

    handle = checks.engine_for(gpu_target())._handle
    if (
        "PoCL" not in handle.platform.version
        or not handle.single_fp_config & cl.device_fp_config.FMA
    ):
        pytest.skip("needs clang's pragmas, and a processor that fuses")


def test_a_compiler_that_fuses_by_default_leaves_a_difference_of_equal_squares_zero(monkeypatch):
    require_pocl_with_fma()
    model = parse(
        """g (float[999] a, float[999] b) => (y) {
            p = Mul(a, a)  q = Mul(b, b)  d = Sub(p, q)  y = Sqrt(d)
        }"""
    )
    feeds = [random(999)] * 2
    assert not run(model, feeds, gpu_target(), Fusing)[0].any()
    monkeypatch.setattr(rounding, "NO_CONTRACTION", "")
    assert np.isnan(run(model, feeds, gpu_target(), Fusing)[0]).any()


def test_products_on_a_cpu_are_still_fused():
    require_pocl_with_fma()
    model = parse("g (float[8, 2] a, float[2, 16] b) => (y) { y = MatMul(a, b) }")
    x = 1 + 2.0**-12  # the last bit of its square is lost unless the square is fused
    feeds = [np.tile(np.float32([-1, x]), (8, 1)), np.tile(np.float32([[1], [x]]), (1, 16))]
    assert (run(model, feeds, cpu_target(8, 2), Speller)[0] == x * x - 1).all()
