"""Results on PlaidML's devices."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import FallbackWarning, backend, dtypes, tile, zoo
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.engines.plaidml import executable
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER
from onnx_plaidml.engines.plaidml.legalise import legalise, storage
from onnx_plaidml.tile import Function
from onnx_plaidml.tile.specialise import specialise
from tests.engines.random_programs import (
    TYPES,
    assert_engine_agrees,
    assert_same,
    random_case,
    random_product,
    seeds,
)
from tests.support import assert_close, oracle, parse, random

LOOP_ON_CONSTANTS = 907


@pytest.mark.parametrize("seed", [LOOP_ON_CONSTANTS, *seeds(60, 1000)])
def test_legalising_keeps_the_meaning(seed):
    case = random_case(seed)
    for run in case.runs:
        legal = NumpyEngine().compile(legalise(specialise(case.program, run.sizes)))
        results = legal.run(list(map(storage.pack, run.inputs)), {})
        for got, want in zip(results, run.outputs, strict=True):
            assert_same(storage.unpack(got, want.dtype), want)


@pytest.mark.parametrize("seed", seeds(20, 400))
def test_random_programs(llvm_cpu, seed):
    assert_engine_agrees(llvm_cpu, random_case(seed))


@pytest.mark.parametrize("seed", seeds(25, 500))
def test_random_products(llvm_cpu, seed):
    assert_engine_agrees(llvm_cpu, random_product(seed))


def _fits_the_simulator(case):
    """A wide TopK compares each cell with all of its row, which Oclgrind takes ten minutes for."""
    return sum(math.prod(tensor.shape) for tensor in legalise(case.program).tensors) < 2**20


class TestOnOclgrind:
    @pytest.mark.parametrize("seed", seeds(3, 100))
    def test_random_programs(self, oclgrind, seed):
        types = tuple(filter(oclgrind.supports, TYPES))
        cases = (random_case(n, types=types, symbolic=False) for n in itertools.count(seed, 100))
        assert_engine_agrees(oclgrind, next(filter(_fits_the_simulator, cases)))

    def test_a_network(self, oclgrind):
        model = parse(
            """g (float[1, 3, 9, 9] x) => (float[1, 5] y) {
                convolved = Conv <pads = [1, 1, 1, 1]> (x, w)
                positive = Relu (convolved)
                pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (positive)
                flat = Flatten (pooled)
                logits = MatMul (flat, v)
                y = Softmax (logits)
            }""",
            w=random(4, 3, 3, 3),
            v=random(324, 5) / 50,
        )
        feeds = {"x": random(1, 3, 9, 9)}
        rep = backend.prepare(model, oclgrind.device.id)
        assert (rep.engine, rep.device[:7]) == ("plaidml", "opencl_")
        assert_close(rep.run(feeds), oracle(model, feeds))

    def test_float64_runs_on_the_host_and_says_so(self, oclgrind):
        model = parse("g (double[3] x) => (double[3] y) { y = Exp (x) }")
        x = random(3, dtype=np.float64)
        with pytest.warns(FallbackWarning, match="float64"):
            assert_close(backend.run_model(model, [x], oclgrind.device.id), [np.exp(x)], 1e-14)


@pytest.mark.parametrize(
    "name",
    [n if n == "squeezenet" else pytest.param(n, marks=pytest.mark.slow) for n in zoo.NAMES],
)
def test_light_network(llvm_cpu, name):
    model = zoo.light_model(name)
    feeds = {model.graph.input[0].name: random(1, 3, 224, 224)}
    rep = backend.prepare(model, CPU_ID)
    assert_close(rep.run(feeds), oracle(model, feeds), 1e-4)
    assert "host" not in {place.where for place in rep.placement()}


def compiled(engine, build, array):
    x = tile.placeholder("x", array.shape, array.dtype)
    program = tile.Program((x,), (build(x),))
    return engine.compile(program).run([array], {})[0], NumpyEngine().compile(program).run(
        [array], {}
    )[0]


@pytest.mark.parametrize("name", ["erf", "log1p", "expm1", "asinh", "acosh", "atanh", "rint"])
def test_expanded_functions_are_accurate_over_their_whole_range(llvm_cpu, name):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 3000), np.linspace(0, 6, 3001)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    got, want = compiled(llvm_cpu, lambda x: tile.apply(Function(name), x), x)
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("narrow", [dtypes.FLOAT16, dtypes.BFLOAT16])
def test_casts_round_at_and_around_every_tie(llvm_cpu, narrow):
    with np.errstate(all="ignore"):
        values = np.arange(2**16, dtype=np.uint16).view(narrow).astype(np.float32)
        ties = values[:-1] + np.diff(values) / 2
        overflow = np.float32(ml_dtypes.finfo(narrow).max) * (1 + np.arange(80, dtype="f") / 16384)
    x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), overflow])
    got, want = compiled(llvm_cpu, lambda x: tile.cast(tile.cast(x, narrow), x.dtype), x)
    np.testing.assert_array_equal(got, want)


def test_only_the_statement_that_needs_the_host_runs_there(llvm_cpu):
    model = parse("""g (float[4] x) => (float[4] y) {
        a = Exp (x)
        b = Mod <fmod = 1> (a, x)
        y = Neg (b)
    }""")
    feeds = {"x": random(4)}
    rep = backend.prepare(model, CPU_ID)
    assert_close(rep.run(feeds), oracle(model, feeds))
    places = [(place.operator, place.where) for place in rep.placement()]
    assert places == [("Exp", "device"), ("Mod", "host"), ("Neg", "device")]


def test_a_statement_that_outgrows_plaidml_says_so(llvm_cpu):
    text = "g (float[N] x) => (float[2] y, int64[2] i) { y, i = TopK (x, k) }"
    model = parse(text, k=np.array([2]))
    rep = backend.prepare(model, CPU_ID)
    for size in (5, 6):
        assert_close(rep.run(random(size)), oracle(model, {"x": random(size)}))
    assert [place.where for place in rep.placement()] == ["device"]
    with pytest.warns(FallbackWarning, match="TopK"):
        assert_close(rep.run(random(2000)), oracle(model, {"x": random(2000)}))


def test_changing_sizes_keep_a_bounded_number_of_functions(llvm_cpu, monkeypatch):
    monkeypatch.setattr(executable, "_MAX_SIZE_SETS", 2)
    rep = backend.prepare(parse("g (float[N] x) => (float[N] y) { y = Neg (x) }"), CPU_ID)
    rep.run(random(2))
    before = len(WORKER._compile_seconds)
    for size in (*range(3, 10), 3):
        assert_close(rep.run(random(size)), [-random(size)])
    assert len(WORKER._compile_seconds) <= before + 3
