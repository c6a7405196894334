"""The code for other processors: older x86 runs here, Arm is emulated, and the rest compiles."""

import functools

import ml_dtypes
import numpy as np
import pytest

from benchmarks.networks import NETWORKS
from onnx_plaidml import backend, compiler, graph, tile
from onnx_plaidml.engines.native.printer import LLVMPrinter
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.toolbox.listings import programs_of
from tests.engines.gpu import checks
from tests.engines.native.emulator import EmulatedEngine, needs_emulator
from tests.engines.native.processors import FOREIGN, LINUX_ON_ARM, X86_LEVELS, engine_at
from tests.engines.random_programs import assert_engine_agrees, random_case, seeds
from tests.support import assert_close, parse, random

pytestmark = pytest.mark.usefixtures("native")

NETWORK = parse(
    """g (float[1,16,30,31] x, uint8[9,64] q) => (y, z) {
        a = Conv<pads=[1,1,1,1]>(x, dense)  b = Tanh(a)
        c = Conv<group=24, pads=[1,1,1,1]>(b, depthwise)  d = Erf(c)
        e = Conv(d, pointwise)  f = MaxPool<kernel_shape=[3,3], strides=[2,2]>(e)
        y = Softmax<axis=1>(f)  z = MatMulInteger(q, codes)
    }""",
    dense=random(24, 16, 3, 3) / 12,
    depthwise=random(24, 1, 3, 3) / 3,
    pointwise=random(19, 24, 1, 1) / 5,
    codes=random(64, 37, dtype=np.int8) * np.int8(14),
)
FEEDS = [random(1, 16, 30, 31), random(9, 64, dtype=np.uint8) * np.uint8(28)]


@pytest.mark.parametrize("level", X86_LEVELS)
def test_a_network_on_each_level_of_x86(level):
    expected = backend.run_model(NETWORK, FEEDS, "numpy")
    with checks.running_on(engine_at(level)) as modules:
        assert_close(backend.run_model(NETWORK, FEEDS), expected)
    lanes = {"SSE2": 4, "AVX-512": 16}.get(level, 8)
    assert f"<{lanes} x float>" in modules[0].source


@pytest.mark.parametrize("seed", seeds(6, 150))
@pytest.mark.parametrize("level", ["SSE2", "AVX2"])
def test_random_programs_on_older_x86(level, seed):
    assert_engine_agrees(engine_at(level), random_case(1000 + seed))


@pytest.mark.parametrize("level", ["SSE2", "AVX2"])
@pytest.mark.parametrize("short", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_is_read_and_rounded_to(level, short):
    every = np.arange(2**16, dtype=np.uint16).view(short)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float64)
        ties = (exact[:-1] + exact[1:]) / 2
        doubles = np.concatenate([exact, ties, ties * (1 + 1e-6), ties * (1 - 1e-6), [65520, 1e38]])
        sources = [every, doubles.astype(np.float32)]
        if short is np.float16:  # these would round twice by way of float32
            sources.append(np.concatenate([doubles, ties * (1 + 1e-12), ties * (1 - 1e-12)]))
        targets = [np.float32, short, short]
        for source, target in zip(sources, targets, strict=False):
            x = tile.placeholder("x", source.shape, source.dtype)
            program = tile.Program((x,), (tile.cast(x, np.dtype(target)),))
            (got,) = engine_at(level).compile(program).run([source], {})
            np.testing.assert_array_equal(got.astype(float), source.astype(target).astype(float))


def test_cached_code_is_keyed_by_the_features(tmp_path, monkeypatch):
    from onnx_plaidml.engines.native import jit

    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path))
    for level in ("SSE2", "AVX", "SSE2"):
        jit.Code("define void @nothing() { ret void }", engine_at(level)._processor)
    assert len(list(tmp_path.rglob("*.entry"))) == 2


@functools.cache
def resnet50():
    build, shape = NETWORKS["resnet50"]
    loaded = graph.load(build())
    feeds = {loaded.inputs[0].name: np.zeros(shape, np.float32)}
    (program,) = programs_of(loaded, NumpyEngine(), feeds)
    return program


@pytest.mark.parametrize(
    ("system", "magic"),
    [
        ("Linux on Arm", b"\x7fELF"),
        ("macOS on Arm", b"\xcf\xfa\xed\xfe"),
        ("Windows on x86", b"\x7fELF"),
        pytest.param("macOS on x86", b"\xcf\xfa\xed\xfe", marks=pytest.mark.slow),
        pytest.param("Windows on Arm", b"\x64\xaa", marks=pytest.mark.slow),
    ],
)
def test_resnet50_and_the_pool_compile_for_other_systems(system, magic):
    from onnx_plaidml.engines.native import jit, pool

    processor = FOREIGN[system]
    module = compiler.generate(resnet50(), processor.target, LLVMPrinter(processor))
    code = jit.object_code(module.source, processor)
    assert code.startswith(magic)
    assert all(name.encode() in code for name in module.kernels)
    for is_new_python in (False, True):
        assert b"abandon" in jit.object_code(
            pool.source(processor.is_x86, is_new_python), processor
        )


@needs_emulator
def test_a_network_on_arm(tmp_path):
    feeds = dict(zip("xq", FEEDS, strict=True))
    (program,) = programs_of(graph.load(NETWORK), NumpyEngine(), feeds)
    got = EmulatedEngine(tmp_path).compile(program).run(FEEDS, {})
    assert_close(got, backend.run_model(NETWORK, feeds, "numpy"))


@needs_emulator
@pytest.mark.parametrize("number", seeds(8, 100))
def test_random_programs_on_arm(tmp_path, number):
    def calls_c(case):
        printer = LLVMPrinter(LINUX_ON_ARM)
        return (
            "@onnx_plaidml_" in compiler.generate(case.program, LINUX_ON_ARM.target, printer).header
        )

    cases = (random_case(2000 + 50 * number + attempt) for attempt in range(50))
    assert_engine_agrees(EmulatedEngine(tmp_path), next(c for c in cases if not calls_c(c)))
