"""Random Tile programs mean the same on every engine."""

import pytest

from onnx_plaidml import tile
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.layout import choose_layouts
from tests.engines.random_programs import TYPES, assert_engine_agrees, random_case, seeds


def test_the_generator_reaches_every_statement_function_and_type():
    cases = [random_case(seed) for seed in range(200)]
    tensors = [tensor for case in cases for tensor in case.program.tensors]
    assert {type(tensor) for tensor in tensors} == {
        *(t.Input, t.Constant, t.Elementwise, t.Contraction, t.View, t.Concat, t.Reshape),
        *(t.Cumulate, t.TopK, t.Gather, t.Scatter, t.Scan, t.Outcome),
    }
    assert {x.function for x in tensors if isinstance(x, t.Elementwise)} == set(tile.Function)
    assert {tensor.dtype for tensor in tensors} == set(TYPES)
    assert sum(len(case.runs) > 1 for case in cases) > 20


@pytest.mark.parametrize("seed", seeds(60, 1000))
def test_choosing_layouts_keeps_the_meaning(seed):
    case = random_case(seed)
    assert_engine_agrees(NumpyEngine(), case._replace(program=choose_layouts(case.program)))


@pytest.mark.parametrize("seed", seeds(20, 600))
def test_native_agrees_with_the_interpreter(native, seed):
    assert_engine_agrees(choice.open_engine(None, native), random_case(seed))


@pytest.mark.parametrize("seed", seeds(10, 300))
def test_opencl_agrees_with_the_interpreter(opencl, seed):
    engine = choice.open_engine(None, opencl)
    types = tuple(filter(engine.supports, TYPES))
    assert_engine_agrees(engine, random_case(seed, types=types))
