import re

import numpy as np
import pytest

from onnx_plaidml import UnsupportedError, backend
from onnx_plaidml.tile.text import identifiers, program_text
from tests.engines.random_programs import random_case
from tests.support import parse, random


def text_of(graph, shapes=None, **weights):
    return backend.prepare(parse(graph, **weights), engine="numpy").tile(shapes)


def test_a_model_reads_like_its_formulas():
    graph = """g (float[N, 4] x) => (float[N, 3] y) {
        product = MatMul (x, w)
        y = Mul (product, half)
    }"""
    weights = {"w": random(4, 3), "half": np.array(0.5, np.float32)}
    assert text_of(graph, **weights).splitlines() == [
        "function (",
        "  Ix[N0, D4],",
        "  W0",
        ") -> (Oy) {",
        "  MatMul0[m0, n0 : N0, 3] = +(Ix[m0, k] * W0[k, n0]);",
        "  Oy = MatMul0 * 0.5;",
        "}",
    ]
    assert "[m0, n0 : 7, 3]" in text_of(graph, {"x": [7, 4]}, **weights)


def test_a_window_is_bounded():
    graph = "g (float[1, 1, 5] x) => (y) { y = MaxPool <kernel_shape = [3], pads = [1, 1]> (x) }"
    assert "= >(Ix[0, 0, r0 + y0 - 1]), r0 < 3;" in text_of(graph)


def test_a_model_with_host_steps_is_not_one_function():
    with pytest.raises(UnsupportedError, match="NonZero"):
        text_of("g (float[2] x) => (y) { y = NonZero (x) }")


def test_any_names_become_distinct_identifiers():
    names = ["a.b", "a_b", "a_b_2", "a b", "", "); O = 1", "名"]
    expected = ["Ia_b_3", "Ia_b", "Ia_b_2", "Ia_b_4", "I", "I___O___1", "I_"]
    assert identifiers("I", names) == expected


@pytest.mark.parametrize("seed", range(30))
def test_every_statement_is_defined_once(seed):
    program = random_case(seed).program
    text = program_text(program, literals=True)
    defined = re.findall(r"^  ([A-Z]\w*)(?:\[.*?\])? = ", text.code, re.MULTILINE)
    assert len(set(defined)) == len(defined) >= sum(bool(t.operands) for t in program.tensors)
    assert set(text.outputs) <= set(defined)
