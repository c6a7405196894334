import numpy as np
import pytest

from onnx_plaidml import Error, backend
from tests.support import assert_close, assert_like_oracle, ints, node_model, random, run_node


@pytest.mark.parametrize("left", [(4,), (3, 4), (2, 1, 3, 4), (0, 4)])
@pytest.mark.parametrize("right", [(4,), (4, 5), (3, 4, 1)])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_matmul_is_numpys(left, right, dtype):
    a, b = random(*left, dtype=dtype), random(*right, dtype=dtype, seed=1)
    assert_close(run_node("MatMul", [a, b], 13), [np.asarray(a @ b)])


def test_an_empty_inner_axis_gives_zeros():
    assert_close(run_node("MatMul", [random(2, 0), random(0, 3)], 13), [np.zeros((2, 3), "f")])


@pytest.mark.parametrize("transA", [0, 1])
@pytest.mark.parametrize("transB", [0, 1])
@pytest.mark.parametrize("c", [None, (), (5,), (3, 1), (3, 5)])
def test_gemm(transA, transB, c):
    a, b = random(3, 4), random(4, 5)
    inputs = [a.T if transA else a, b.T if transB else b, None if c is None else random(*c)]
    assert_like_oracle("Gemm", inputs, 13, alpha=0.5, beta=-2.0, transA=transA, transB=transB)


def test_gemm_keeps_leading_axes():
    a, b, c = random(2, 4, 3), random(4, 5), random(5)
    assert_close(run_node("Gemm", [a, b, c], 29, transA=1), [a.swapaxes(1, 2) @ b + c])


def test_gemm_ignores_c_when_beta_is_zero():
    a, b = random(3, 4), random(4, 5)
    assert_close(run_node("Gemm", [a, b, np.float32([np.nan])], 6, beta=0.0, broadcast=1), [a @ b])


@pytest.mark.parametrize(
    ("x", "alpha", "want"),
    [
        (np.float16(512), 1 / 64, 4096),
        (np.int64(2**30 + 1), -1.0, -((2**30 + 1) ** 2)),
        (np.int32(3), 0.5, 4),
    ],
)
def test_gemm_scales_without_losing_range_or_digits(x, alpha, want):
    a = np.full((1, 1), x)
    assert_close(run_node("Gemm", [a, a], 13, alpha=alpha), [np.full_like(a, want)])


def grouped_inputs(rows, selections, groups, spread):
    choices = np.random.default_rng(rows).integers(groups - spread, groups, (rows, selections))
    x, weights, bias = random(rows, 4), random(groups, 4, 3), random(groups, 3)
    want = np.einsum("mk,mskn->msn", x, weights[choices]) + bias[choices]
    return [x, weights, choices, bias], want


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 7, 40])
@pytest.mark.parametrize(("selections", "groups", "spread"), [(1, 1, 1), (2, 5, 5), (3, 6, 2)])
def test_grouped_products(rows, selections, groups, spread):
    (x, weights, choices, bias), want = grouped_inputs(rows, selections, groups, spread)
    assert_close(run_node("GroupedMatMul", [x, weights, choices, bias], 29), [want])
    inputs = [x, weights.swapaxes(1, 2), choices.astype(np.int32), bias]
    assert_close(run_node("GroupedMatMul", inputs, 29, transB=1), [want])


def test_grouped_products_follow_changing_sizes(engine):
    model, _ = node_model("GroupedMatMul", grouped_inputs(5, 2, 4, 4)[0], 29, constants=[1, 3])
    rep = backend.prepare(model, engine=engine)
    for rows in (5, 7, 12, 33):
        (x, _, choices, _), want = grouped_inputs(rows, 2, 4, 4)
        assert_close(rep.run([x, choices]), [want])
    assert rep._runtime.compilations <= 2


@pytest.mark.parametrize(
    ("name", "inputs", "complaint"),
    [
        ("MatMul", [random(2, 3), random(4, 2)], "do not multiply"),
        ("MatMul", [random(), random(2)], "scalar"),
        ("Gemm", [random(1, 3), random(3, 2), random(4, 2)], "does not broadcast"),
        ("GroupedMatMul", [random(1, 3), random(2, 3, 4), ints(-1)[None]], "out of range"),
    ],
)
def test_bad_nodes_are_refused(name, inputs, complaint):
    with pytest.raises(Error, match=complaint):
        run_node(name, inputs, 29)
