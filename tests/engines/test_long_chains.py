"""The work of preparing a graph is in proportion to its nodes, and no depth is too much."""

import cProfile
from unittest import mock

import pytest

from benchmarks.long_chains import KINDS, case, run
from onnx_plaidml import backend, tile
from onnx_plaidml.compiler.lower.elementary import FORMS
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.engines.numpy import NumpyEngine
from tests.engines.gpu.checks import module_for


def calls_to_prepare(kind, count, target):
    """Function calls from the model to its OpenCL source."""
    model, profile = case(kind, count)[0], cProfile.Profile()
    compile_program = NumpyEngine.compile

    def generate_too(engine, program, progress=None):
        module_for(program, target)
        return compile_program(engine, program, progress)

    with mock.patch.object(NumpyEngine, "compile", generate_too):
        profile.runcall(backend.prepare, model, engine="numpy")
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("target", "count"),
    [
        pytest.param(gpu_target(), 48, id="gpu"),
        pytest.param(cpu_target(8, 2), 240, id="cpu", marks=pytest.mark.slow),
    ],
)
def test_work_grows_linearly(kind, target, count):
    short, long = (calls_to_prepare(kind, n, target) for n in (count, 4 * count))
    assert 2 * short < long < 4.6 * short


def test_a_chain_deeper_than_the_recursion_limit(engine):
    run(*case("residual", 1500), engine, named=False)


@pytest.mark.parametrize("function", sorted(FORMS, key=str))
def test_a_chain_of_polynomials_leaves_room_on_the_stack(function):
    y = x = tile.placeholder("x", [40], FLOAT32)
    for _ in range(60):
        y = tile.apply(function, y)

    def from_depth(frames):
        return from_depth(frames - 1) if frames else module_for(program, cpu_target(8, 2))

    program = tile.Program((x,), (y,))
    assert from_depth(300).steps


@pytest.mark.slow
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_chain(engine, kind, named):
    run(*case(kind, 2000, named), engine, named)
