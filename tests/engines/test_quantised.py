"""Quantised weights stay small, and integers are multiplied as integers, with the same results."""

import contextlib
import functools

import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import backend, compiler, graph
from onnx_plaidml.compiler.fast_paths import NVIDIA_INT8
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from onnx_plaidml.digests import digest
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.native.printer import LLVMPrinter
from onnx_plaidml.engines.native.processor import Processor
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.toolbox.listings import programs_of
from tests.engines import quantised_models as models
from tests.engines.gpu import checks
from tests.engines.gpu.problems import with_fast_paths
from tests.engines.native import processors
from tests.engines.native.emulator import EmulatedEngine, needs_emulator
from tests.engines.quantised_models import MODELS, codes, model_of, normal
from tests.support import assert_close, node_model, oracle, parse

every_model = pytest.mark.parametrize("make", MODELS, ids=lambda make: make.__name__)
WITH_UNIT = with_fast_paths(gpu_target(), NVIDIA_INT8)
both_devices = pytest.mark.parametrize("target", [cpu_target(16, 2), WITH_UNIT], ids=["cpu", "gpu"])
RNG = np.random.default_rng(0)


def seeds(quick, slow, first=0):
    return [pytest.param(first + n, marks=[pytest.mark.slow] * (n >= quick)) for n in range(slow)]


class DecodingInterpreter(NumpyEngine):
    """It gets the programs that the engines with a compiler get."""

    decodes_weights = True


def program_of(model, feeds):
    (program,) = programs_of(graph.load(model), DecodingInterpreter(), feeds)
    return program


def check(make, seed, engine):
    """Every fourth seed also wanders through the tuner's choices."""
    rng = np.random.default_rng(seed)
    model, feeds = make(rng)
    expected = backend.run_model(model, feeds, "numpy")
    wandering = checks.random_choices(rng, 3) if seed % 4 == 3 else contextlib.nullcontext()
    with checks.running_on(engine), wandering:
        assert_close(backend.run_model(model, feeds), expected, 2e-5)


@every_model
@pytest.mark.parametrize("seed", seeds(4, 100))
def test_on_this_processor(native, make, seed):
    check(make, seed, choice.open_engine(None, "native"))


@every_model
@pytest.mark.parametrize("seed", seeds(1, 20, first=100))
@pytest.mark.parametrize("level", processors.X86_LEVELS)
def test_on_each_level_of_x86(native, make, level, seed):
    check(make, seed + 20 * [*processors.X86_LEVELS].index(level), processors.engine_at(level))


@every_model
@pytest.mark.parametrize("seed", seeds(0, 10, first=200))
def test_with_the_cpu_schedules_on_opencl(opencl, make, seed):
    check(make, seed, checks.engine_for(cpu_target(4 << seed % 3, 2)))


@every_model
@pytest.mark.parametrize("seed", seeds(1, 16, first=300))
def test_with_the_gpu_schedules(opencl, make, seed):
    models.check_on_a_gpu(make, seed)


def test_work_groups_keep_their_own_scratch(opencl):
    for _ in range(15):  # a race shows in some runs only
        models.check_on_a_gpu(models.integer_convolution, 300)


@needs_emulator
@every_model
@pytest.mark.parametrize("seed", seeds(1, 10, first=400))
def test_on_arm(native, tmp_path, make, seed):
    model, feeds = make(np.random.default_rng(seed))
    processor = processors.LINUX_ON_ARM if seed % 3 == 2 else processors.ARM_WITH_DOT_PRODUCTS
    program = program_of(model, feeds)
    inputs = [feeds[tensor.name] for tensor in program.inputs]
    got = EmulatedEngine(tmp_path, processor).compile(program).run(inputs, {})
    assert_close(got[:1], backend.run_model(model, feeds, "numpy"), 2e-5)


def matrix_product(weights, rows=12):
    return node_model(
        "MatMulInteger", [codes(RNG, (rows, 64), np.uint8), weights], 17, constants=[1]
    )


def in_blocks(a, bits=4, level=4):
    k, rng = a.shape[-1], np.random.default_rng(1)
    inputs = [a, codes(rng, (256, k // 32, 4 * bits), np.uint8), normal(rng, 256, k // 32)]
    attributes = {"K": k, "N": 256, "bits": bits, "block_size": 32, "accuracy_level": level}
    options = {"constants": (1, 2), "domain": "com.microsoft"}
    return node_model("MatMulNBits", inputs, 1, **options, **attributes)


def qdq(operator, image, filters, kind=np.int8):
    body = f"""q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        w = DequantizeLinear(c, s)  p = {operator}(d, w)  y = QuantizeLinear(p, s, z)"""
    constants = {"s": np.float32(0.01), "z": np.uint8(7), "c": codes(RNG, filters, kind)}
    return model_of(body, {"x": normal(RNG, *image)}, **constants)


FULL_RANGE = np.resize(np.int8([-128, 127, 3]), (64, 64))
INTEGER_FORMS = {
    "MatMulInteger": lambda: matrix_product(FULL_RANGE),
    "MatMulNBits": lambda: in_blocks(normal(RNG, 12, 64)),
    "QDQ MatMul": lambda: qdq("MatMul", (12, 64), (64, 64)),
    "QDQ MatMul of int4": lambda: qdq("MatMul", (12, 64), (64, 64), ml_dtypes.int4),
    "QDQ Conv": lambda: qdq("Conv<pads = [1, 1, 1, 1]>", (1, 16, 9, 9), (32, 16, 3, 3)),
    "QDQ first Conv": lambda: qdq("Conv<pads = [3, 3, 3, 3]>", (1, 3, 9, 9), (32, 3, 7, 7)),
}


def x86(features):
    return Processor("x86_64-unknown-linux-gnu", "x86-64", features)


def source_for(processor, model, feeds):
    from onnx_plaidml.engines.native import jit

    module = compiler.generate(program_of(model, feeds), processor.target, LLVMPrinter(processor))
    assert jit.object_code(module.source, processor)
    return module.source


@pytest.mark.parametrize("form", INTEGER_FORMS)
@pytest.mark.parametrize(
    "processor, instruction",
    [
        (x86(processors.VNNI["AVX-512 VNNI"]), "vpdpbusd.512"),
        (x86(processors.VNNI["AVX-VNNI"]), "vpdpbusd.256"),
        (processors.ARM_WITH_DOT_PRODUCTS, "neon.sdot"),
    ],
)
def test_dot_products_are_used(native, form, processor, instruction):
    assert instruction in source_for(processor, *INTEGER_FORMS[form]())


@pytest.mark.parametrize("shift, is_used", [(0, False), (1, True)])
def test_avx2_adds_in_16_bits_only_what_cannot_saturate(native, shift, is_used):
    source = source_for(x86(processors.X86_LEVELS["AVX2"]), *matrix_product(FULL_RANGE >> shift))
    assert ("pmadd.ub.sw" in source) == is_used


def test_layers_of_one_shape_each_get_an_instruction_that_suits_them(native):
    text = "g (uint8[40, 256] x) => (y, z) { y = MatMulInteger(x, v)  z = MatMulInteger(x, w) }"
    w, x = np.full((256, 4096), 127, np.int8), np.full((40, 256), 255, np.uint8)
    with checks.running_on(processors.engine_at("AVX2")):
        got = backend.run_model(parse(text, v=w >> 1, w=w), [x])
    assert_close(got, [np.full((40, 4096), 256 * 255 * n, np.int32) for n in (63, 127)])


@pytest.mark.parametrize("form", [form for form in INTEGER_FORMS if form != "MatMulNBits"])
def test_a_gpus_integer_unit_is_used(form):
    module = checks.module_for(program_of(*INTEGER_FORMS[form]()), WITH_UNIT)
    assert "matrices" in checks.schedules_in([module])


@both_devices
def test_dynamic_quantisation_stores_its_codes_once(target):
    def launches(count):
        layers = (
            f"""p{n} = MatMulInteger(q, w{n}, z)  f{n} = Cast<to = 1>(p{n})
                s{n} = Mul(s, scales)  y{n} = Mul(f{n}, s{n})"""
            for n in range(count)
        )
        results = ", ".join(f"y{n}" for n in range(count))
        body = f"q, s, z = DynamicQuantizeLinear(x)  {' '.join(layers)}"
        weights = {f"w{n}": codes(RNG, (256, 256), np.int8) for n in range(count)}
        text = f"g (float[128, 256] x) => ({results}) {{ {body} }}"
        model = parse(text, scales=normal(RNG, 256), **weights)
        return checks.module_for(program_of(model, {"x": normal(RNG, 128, 256)}), target).launches

    assert len(launches(3)) <= len(launches(1)) + 2


def decoded(kind, reader, rows, **attributes):
    constants = {"c": codes(np.random.default_rng(2), (256, 256), kind)}
    constants["s"] = np.ones((8, 256) if attributes else (256,), np.float32)
    x = np.arange(rows) if "Gather" in reader else normal(RNG, rows, 256)
    body = f"w = DequantizeLinear{models.spelt(attributes or {'axis': 1})}(c, s)  y = {reader}"
    return model_of(body, {"x": x}, **constants)


def with_levels(rows):
    inputs = [normal(RNG, rows, 256), np.arange(2**15).astype(np.uint8), np.ones(1024, np.float32)]
    attributes = {"K": 256, "N": 256, "block_size": 64, "quant_type": 1}
    options = {"constants": (1, 2), "domain": "com.microsoft"}
    return node_model("MatMulBnb4", inputs, 1, **options, **attributes)


BY_BLOCK = {"axis": 0, "block_size": 32}
SQUARE_WEIGHTS = {
    "int8": (8, functools.partial(decoded, np.int8, "MatMul(x, w)")),
    "int4": (4, functools.partial(decoded, ml_dtypes.int4, "MatMul(x, w)", **BY_BLOCK)),
    "transposed": (8, functools.partial(decoded, np.uint8, "Gemm<transB = 1>(x, w)", **BY_BLOCK)),
    "float8": (8, functools.partial(decoded, ml_dtypes.float8_e4m3fn, "MatMul(x, w)")),
    "float4": (4, functools.partial(decoded, ml_dtypes.float4_e2m1fn, "MatMul(x, w)", **BY_BLOCK)),
    "embedding": (8, functools.partial(decoded, np.int8, "Gather(w, x)")),
    "MatMulNBits": (4, lambda rows: in_blocks(normal(RNG, rows, 256), level=0)),
    "rounded MatMulNBits": (4, lambda rows: in_blocks(normal(RNG, rows, 256))),
    "MatMulBnb4": (4, with_levels),
    "MatMulInteger": (8, lambda rows: matrix_product(np.tile(FULL_RANGE, 16), rows)),
}


@both_devices
@pytest.mark.parametrize("form", SQUARE_WEIGHTS)
def test_weights_stay_small_and_serve_any_number_of_rows(target, form):
    bits, make = SQUARE_WEIGHTS[form]
    recipes = {}
    for rows in (1, 5, 70):
        buffers = checks.module_for(program_of(*make(rows)), target).buffers
        recipes |= {digest(b.contents): b.bytes for b in buffers if b.contents}
    assert 0 <= sum(recipes.values()) - 256 * 256 * bits // 8 <= 9000


def test_a_loops_body_decodes_its_weights_too():
    text = "w = DequantizeLinear(c, s)  y = LSTM<hidden_size = 64>(x, w, w)"
    constants = {"c": codes(RNG, (1, 256, 64), np.int8), "s": np.float32(0.01)}
    program = program_of(*model_of(text, {"x": normal(RNG, 9, 2, 64)}, **constants))
    buffers = checks.module_for(program, cpu_target(16, 2)).buffers
    assert max(b.bytes for b in buffers if b.contents) == 256 * 64


@pytest.mark.parametrize("form", ["int4", "rounded MatMulNBits", "MatMulInteger"])
def test_open_rows_may_be_few(native, form):
    model, feeds = SQUARE_WEIGHTS[form][1](20)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    ((name, x),), rep = feeds.items(), backend.prepare(model, engine="native", specialise=False)
    (whole,) = rep.run(feeds)
    for rows in (1, 2, 7):
        assert_close(rep.run({name: x[:rows]}), [whole[:rows]])
    assert_close([whole], oracle(model, feeds), 2e-2 if "rounded" in form else 1e-5)
    assert rep._runtime.compilations == 1


@pytest.mark.parametrize("bits", [4, 8])
def test_data_is_rounded_only_where_the_model_allows_it(native, bits):
    a = normal(RNG, 9, 512)
    (exact,) = backend.run_model(*in_blocks(a, bits), "numpy")
    for level, least, most in ((0, 0, 1e-5), (3, 0, 1e-5), (4, 1e-4, 1e-2)):
        (got,) = backend.run_model(*in_blocks(a, bits, level), engine="native")
        assert least <= np.abs(got - exact).max() / np.abs(exact).max() <= most


def test_rounding_keeps_rows_apart_and_hides_no_nan(native):
    a = normal(RNG, 6, 64) * np.float32([[1], [1], [1], [0], [1e-30], [1e30]])
    a[0, 5], a[1, 40] = np.nan, -np.inf
    (got,) = backend.run_model(*in_blocks(a), engine="native")
    (exact,) = backend.run_model(*in_blocks(a), "numpy")
    assert not np.isfinite(got[:2]).any()
    assert_close([*got[2:]], [*exact[2:]], 2e-2)


def test_a_long_sum_of_floats_does_not_wrap(native):
    body = "d = DequantizeLinear(x, s)  w = DequantizeLinear(c, s)  y = MatMul(d, w)"
    x, c = (np.full(shape, 255, np.uint8) for shape in ((2, 40_000), (40_000, 3)))
    got = backend.run_model(*model_of(body, {"x": x}, c=c, s=np.float32(1)), engine="native")
    assert_close(got, [np.full((2, 3), 40_000 * 255.0**2, np.float32)])


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("shape", [(), (4, 1)])
def test_a_far_offset_from_bytes_does_not_wrap_a_sum_of_floats(native, shape, is_constant):
    body = """i = Cast<to = 6>(x)  j = Sub(i, z)  d = Cast<to = 1>(j)
        w = DequantizeLinear(c, s)  y = MatMul(d, w)"""
    feeds = {"x": np.full((4, 64), 8, np.uint8)}
    constants = {"c": np.full((64, 32), 100, np.int8), "s": np.float32(1)}
    (constants if is_constant else feeds)["z"] = np.full(shape, 8 - 2**20, np.int32)
    got = backend.run_model(*model_of(body, feeds, **constants), engine="native")
    assert_close(got, [np.full((4, 32), 64 * 100 * 2**20, np.float32)])


def test_a_zero_point_that_a_run_computes_still_gives_an_integer_product():
    body = """q, s, z = DynamicQuantizeLinear(x)  d = DequantizeLinear(q, s, z)
        w = DequantizeLinear(c, t)  y = MatMul(d, w)"""
    model = model_of(body, {"x": normal(RNG, 12, 64)}, c=FULL_RANGE, t=np.float32(1))
    assert "matrices" in checks.schedules_in([checks.module_for(program_of(*model), WITH_UNIT)])


@pytest.mark.parametrize(
    "use",
    [
        "y = Identity(w)",
        "y = Add(x, w)",
        "p = MatMul(w, w)  y = MatMul(x, p)",
        "p = Concat<axis = 0>(x, w)  y = MatMul(p, w)",
        "p = NonZero(w)  y = Cast<to = 1>(p)",
        "p = SequenceConstruct(x, w)  y = ConcatFromSequence<axis = 0>(p)",
        "p = NonZero(x)  q = Transpose(p)  r = GatherND(w, q)  y = Neg(r)",
        """y = If(flag) <then_branch = a () => (float p) { p = MatMul(x, w) },
            else_branch = b () => (float q) { q = Identity(w) }>""",
        """other = Not(flag)  y = If(other) <then_branch = a () => (float p) { p = Unique(x) },
            else_branch = b () => (float q) { q = Identity(w) }>""",
        """y = Loop(three, flag, x) <body = b (int64 n, bool go, float[32, 32] h) => (bool on, float
            p) { on = Identity(go)  p = MatMul(h, w) }>""",
    ],
)
def test_any_reader_gets_unfolded_weights(native, use):
    text = f"g (float[32, 32] x, bool flag) => (y) {{ w = DequantizeLinear(c, s)  {use} }}"
    model = parse(text, c=codes(RNG, (32, 32), np.int8), s=np.float32(0.01), three=np.int64(3))
    feeds = {"x": normal(RNG, 32, 32), "flag": np.array(True)}
    expected = backend.run_model(model, feeds, "numpy")
    assert_close(backend.run_model(model, feeds, engine="native"), expected)
