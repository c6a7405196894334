"""Programs that PlaidML gets wrong or dies of when they are written in the obvious way."""

import numpy as np
import pytest

from onnx_plaidml import DeviceError, ModelError, backend, dtypes, tile
from onnx_plaidml.engines.numpy import Interpreter, NumpyEngine
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER
from onnx_plaidml.tile import Aggregate, Function, Index
from tests.engines.random_programs import Case, Run, assert_engine_agrees
from tests.support import assert_close, parse, random

NAN, INF, LARGEST = np.nan, np.inf, np.finfo(np.float32).max
DEFECTS = {}


def floats(*values):
    return np.array(values, np.float32)


def whole(*shape):
    """Small integers, whose sums are exact."""
    return random(*shape, dtype=np.int32).astype(np.float32)


def defect(*arrays):
    """Register a function from tensors like `arrays` to a list of outputs."""

    def register(build):
        DEFECTS[build.__name__] = build, arrays

    return register


def case_of(build, arrays):
    inputs = tuple(tile.placeholder("x", array.shape, array.dtype) for array in arrays)
    program = tile.Program(inputs, tuple(build(*inputs)))
    return Case(program, [Run({}, list(arrays), Interpreter({}).run(program, arrays))])


def matrix_product(a, b):
    m, k, n = Index("m", a.shape[0]), Index("k", a.shape[1]), Index("n", b.shape[1])
    return tile.sum_over((m, n), a[m, k] * b[k, n])


def padded_convolution(x, w):
    y, r = Index("y", x.shape[0]), Index("r", 3)
    c, f = Index("c", w.shape[1]), Index("f", w.shape[2])
    return tile.sum_over((y, f), x[y + r - 1, c] * w[r, c, f])


SPECIAL = floats(-INF, -2.5, -1, -0.5, -1e-6, -0.0, 0, 1e-6, 0.5, 1, 1.5, 2.5, 1e20, INF, NAN)
SIGNED = np.array([-(2**31), -7, -1, 0, 5, 2**31 - 1], np.int32)


@defect(floats(1, 2, 3))
def literals_are_regrouped_wrongly(a):
    return [(1.0 - a) + 2.0]


@defect(floats(1, INF, NAN), SIGNED)
def literals_fold_a_tensor_away(a, b):
    return [a * 0.0, tile.full(a.shape, 1.5, a.dtype), tile.cast(b, a.dtype) + 0.0]


@defect(SIGNED, SIGNED[::-1].copy(), SIGNED.astype(np.int8), SIGNED.astype(np.int64))
def bits_lose_their_sign_in_a_cast(a, b, narrow, wide):
    largest = tile.reduce(Aggregate.MAX, tile.minimum(a, -3), [0])
    halved = tile.apply(Function.SHIFT_RIGHT, a, abs(b))
    bits = a ^ b, a | b, ~narrow, tile.reshape(wide & (wide - 1), (2, 3)), largest, halved
    return [*(tile.cast(x, dtypes.FLOAT32) for x in bits), tile.cast(~b, dtypes.INT64)]


@defect(whole(4, 4))
def one_tensor_twice_in_a_product(a):
    return [matrix_product(a, a), matrix_product(a + a, a + a)]


@defect(whole(6, 4), whole(3, 4, 4), np.array([5, 0, 2]))
def padded_convolution_beside_a_gather_and_a_reshape(x, w, rows):
    y = padded_convolution(x, w)
    return [tile.take(x, rows, 0), tile.take(y, rows, 0), tile.reshape(y, [24])]


@defect(floats(0, 0.5, 2, NAN), np.array([0, 2, 256, -1], np.int32))
def casts_to_bool_and_inequality_with_nan(a, b):
    a_bool, b_bool = tile.cast(a, dtypes.BOOL), tile.cast(b, dtypes.BOOL)
    return [a_bool, tile.where(b_bool, a, 7), ~tile.equal(a, a)]


@defect(np.array([9, 200, 5], np.uint8), np.array([2**63 + 1, 2**64 - 1], np.uint64))
def unsigned_minimum(a, b):
    return [tile.reduce(kind, x, [0]) for x in (a, b) for kind in (Aggregate.MIN, Aggregate.MAX)]


@defect(floats([-INF, -INF], [-LARGEST, -LARGEST], [-INF, -LARGEST], [NAN, 1], [1, NAN], [INF, 1]))
def extremes_of_infinities_and_nan(a):
    return [tile.reduce(Aggregate.MAX, a, [1]), tile.reduce(Aggregate.MIN, -a, [1])]


@defect(floats([-3, -1, -1], [-5, NAN, -7]))
def position_of_a_negative_maximum(a):
    return [tile.top_k(a, 1), tile.top_k(a, 1, largest=False), tile.top_k(a, 2)]


@defect(floats(1, 2, 3), np.array([-1, 3, 2**32, 1, -(2**40)]))
def gather_out_of_range(a, positions):
    return [tile.take(a, positions, 0)]


@defect(floats(1, 2, 3), np.array([2]))
def gather_of_one_element(a, position):
    return [tile.take(a, position, 0)]


@defect(floats(-1, -2))
def cells_that_no_term_reaches(a):
    y, r = Index("y", 6), Index("r", 2)
    return [tile.contract(kind, [y], a[y + r - 3]) for kind in Aggregate]


@defect(floats(1, 2), np.array(3, np.float32))
def a_default_that_is_computed(a, fill):
    y = Index("y", 5)
    return [tile.view([y], a[y - 1], fill), tile.concat([-a, a, -a], 0)]


@defect(floats(1, 2))
def every_read_out_of_range(a):
    y, r = Index("y", 3), Index("r", 2)
    return [tile.sum_over([y], a[y + r + 5]), tile.view([y], a[y - 9], 4)]


@defect(floats(1, 2, 3, 4))
def an_index_that_no_size_bounds(a):
    y, r, s = Index("y", 2), Index("r", 2), Index("s", 2)
    return [tile.sum_over([y], a[y + r - s + 1])]


@defect(SPECIAL)
def functions_that_plaidml_lacks(a):
    names = "erf", "log1p", "expm1", "asinh", "acosh", "atanh", "rint"
    return [tile.is_nan(a), *(tile.apply(Function(name), a) for name in names)]


@defect(floats(-0.0, 0, -2))
def absolute_value_of_negative_zero(a):
    return [1 / abs(a)]


@defect(np.array([[True, False], [False, False]]), np.array([True, False]))
def logic_and_reductions_on_bool(a, b):
    reduced = [tile.reduce(kind, a, [1]) for kind in (Aggregate.MAX, Aggregate.MIN)]
    return [a & b, a | b, a ^ b, ~a, a < b, *reduced]


@defect(floats(1 / 3, 2049, 2051, 65519, 65520, 3e-8, -1e-7, NAN), np.array([1, -3], np.float16))
def float16(a, b):
    rounded = tile.cast(tile.cast(a, dtypes.FLOAT16), dtypes.FLOAT32)
    return [rounded, tile.exp(b), tile.reduce(Aggregate.MAX, b, [0])]


@defect(SIGNED)
def bit_operations_with_constants(a):
    return [a & 1, ~a, a << 32, a >> 40]


@defect(SIGNED.reshape(6, 1), np.array([0, -1, 2], np.int32))
def integer_division_that_traps(a, b):
    return [a / b, tile.apply(Function.REM, a, b)]


@defect(floats([3], [4]))
def positions_along_an_axis_of_size_one(a):
    return [tile.top_k(a, 1)]


@defect(floats(1, 2, 3), np.array([1, 1, 0]))
def several_writers_of_one_cell(a, positions):
    i = Index("i", 3)
    return [tile.scatter(a, [positions[i]], a[i]), tile.broadcast_to(a, [2, 3])]


@defect(whole(37, 8), whole(8, 8), whole(8, 67))
def products_of_a_large_prime_size(a, b, c):
    return [matrix_product(a, b) + 1, matrix_product(b, c) + 1]


@defect(whole(15, 7, 47), np.array([14, 0, 3]))
def a_sum_of_a_large_prime_size_beside_a_gather_and_a_reshape(a, rows):
    twice = a + a
    sums = [tile.reduce(Aggregate.SUM, x, [1]) for x in (a, twice)]
    return [*sums, tile.take(a, rows, 0), tile.reshape(twice, [twice.size]) + 1]


@pytest.mark.parametrize("name", DEFECTS)
def test_on_the_cpu(llvm_cpu, name):
    executable = assert_engine_agrees(llvm_cpu, case_of(*DEFECTS[name]))
    assert not executable.host_origins


class TestOnOclgrind:
    @pytest.mark.parametrize("name", DEFECTS)
    def test_defect(self, oclgrind, name):
        executable = assert_engine_agrees(oclgrind, case_of(*DEFECTS[name]))
        assert not executable.host_origins


def test_a_divisor_that_is_guarded_in_an_earlier_function(llvm_cpu):
    def build(a, b):
        return [tile.scan(2, a, lambda step, state: state + state) / b]

    assert_engine_agrees(llvm_cpu, case_of(build, [SIGNED // 8, SIGNED]))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_running_sum_beside_a_sum(llvm_cpu, dtype):
    name = {np.float32: "float", np.int32: "int32"}[dtype]
    model = parse(
        f"""g ({name}[15, 7, 47] x) => ({name}[] running, {name}[] total) {{
            running = CumSum (x, axis)
            total = ReduceSum (x, axes)
        }}""",
        axis=np.array(1),
        axes=np.array([1]),
    )
    x = whole(15, 7, 47).astype(dtype)
    want = [x.cumsum(1, dtype), x.sum(1, dtype, keepdims=True)]
    assert_close(backend.run_model(model, [x], CPU_ID), want, share=0)


def test_a_long_sum_is_accurate(llvm_cpu):
    x = np.full(1_000_003, 0.1, np.float32)
    case = case_of(lambda a: [tile.reduce(Aggregate.SUM, a, [0])], [x])
    (total,) = llvm_cpu.compile(case.program).run([x], {})
    np.testing.assert_allclose(total, 100_000.3, rtol=1e-4)


@pytest.mark.parametrize("terms", [20_001, 100_003], ids=["in pieces", "in blocks"])
@pytest.mark.parametrize("engine_name", ["plaidml", "numpy"])
def test_a_long_product_is_accurate(llvm_cpu, engine_name, terms):
    x = np.full((3, terms), 0.1, np.float32)
    row, term = tile.indexes("i", x.shape)
    case = case_of(lambda a, b: [tile.sum_over([row], a[row, term] * b[row, term])], [x, x])
    engine = llvm_cpu if engine_name == "plaidml" else NumpyEngine()
    (total,) = engine.compile(case.program).run([x, x], {})
    np.testing.assert_allclose(total, terms * float(x[0, 0]) ** 2, rtol=2e-5)


def test_results_are_new_arrays_of_every_width(llvm_cpu):
    arrays = [np.array([1, 2], dtype) for dtype in (np.int8, np.uint16, np.float32)]
    executable = llvm_cpu.compile(case_of(lambda *xs: [x + x for x in xs], arrays).program)
    first = executable.run(arrays, {})
    executable.run([array * 3 for array in arrays], {})
    assert_close(first, [array * 2 for array in arrays])


def test_empty_tensors_and_integer_powers_never_reach_plaidml(llvm_cpu):
    model = parse("""g (float[2, N] x, int32[2] a) => (float[2] sum, float[2, N] y, int32[2] p) {
        axes = Constant <value_ints = [1]> ()
        sum = ReduceSum <keepdims = 0> (x, axes)
        y = Relu (x)
        p = Pow (a, a)
    }""")
    empty, a = np.zeros((2, 0), np.float32), np.array([2, 3], np.int32)
    assert_close(backend.run_model(model, [empty, a], CPU_ID), [floats(0, 0), empty, a**a])


def test_a_reshape_to_a_larger_size_is_refused(llvm_cpu):
    model = parse("g (float[2] x) => (float[N] y) { y = Reshape (x, size) }", size=np.array([9]))
    with pytest.raises(ModelError, match="Reshape"):
        backend.prepare(model, CPU_ID)


def test_a_syntax_error_is_reported_as_one(llvm_cpu):
    with pytest.raises(DeviceError, match="syntax error"):
        WORKER.call("load", -1, CPU_ID, "function (A) -> (O) { O = ; }", {}, {}, {})
