import numpy as np
import pytest

from onnx_plaidml import ModelError
from tests.support import assert_close, assert_follows_sizes, node_model, random, run_node


@pytest.mark.parametrize("seed", range(80))
def test_random_equations_match_numpy(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcAB", rng.integers(1, 5, 5), strict=True))
    dots = "..." if seed % 3 == 0 else ""
    terms, operands = [], []
    for n in range(rng.integers(1, 5)):
        labels = rng.choice(list(sizes), rng.integers(0, 4)).tolist()
        at = rng.integers(len(labels) + 1)
        shape = [sizes[label] for label in labels]
        shape[at:at] = [rng.choice([1, 2]), 3] if dots else []
        terms.append("".join([*labels[:at], dots, *labels[at:]]))
        operands.append(random(*shape, dtype=["float64", "int64"][seed % 5 == 0], seed=n))
    equation = " , ".join(terms)
    if seed % 2:
        used = rng.permutation([label for label in sizes if label in equation])
        equation += " -> " + "".join(used[: rng.integers(4)]) + dots
    want = np.asarray(np.einsum(equation, *operands))
    assert_close(run_node("Einsum", operands, 12, equation=equation), [want])


def test_a_chain_avoids_its_outer_product():
    # Multiplying the first two operands first would need 10^12 cells.
    a = np.ones(10**6, np.float64)
    (y,) = run_node("Einsum", [a, a, a, a], 12, equation="i,j,i,j->")
    assert y == 1e12


def test_attention_scores_follow_changing_sizes():
    model, _ = node_model("Einsum", [random(2, 3, 2, 8)] * 2, 12, equation="bqhd,bkhd->bhqk")
    feeds = [{"x0": random(2, n, 2, 8), "x1": random(2, n + 2, 2, 8)} for n in (3, 4, 9, 17)]
    assert_follows_sizes(model, feeds, compilations=2)


@pytest.mark.parametrize(
    ("equation", "complaint"),
    [
        ("ij,jk", "does not have 1 operand"),
        ("ijk", "does not fit"),
        ("...ijk", "does not fit"),
        ("i1", "not a term"),
        ("ii", r"sizes \[2, 3\]"),
        ("ij->ii", "repeats"),
        ("ij->k", "no operand has"),
    ],
)
def test_bad_equations_are_refused(equation, complaint):
    with pytest.raises(ModelError, match=complaint):
        run_node("Einsum", [random(2, 3)], 12, equation=equation)


def test_the_interpreter_keeps_the_digits_of_a_long_product():
    x = np.full((2, 200_000), 0.1, np.float32)
    (y,) = run_node("Einsum", [x, x], 12, equation="ik,ik->i")
    np.testing.assert_allclose(y, 200_000 * float(x[0, 0]) ** 2, rtol=2e-7)
