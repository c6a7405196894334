"""Storage and arithmetic in 16 bits."""

import dataclasses

import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines import choice
from onnx_plaidml.errors import InputError
from tests.engines.gpu import checks
from tests.support import node_model, parse, random

IN_HALF = dataclasses.replace(gpu_target(), has_half_arithmetic=True)


def two_convolutions(scale=1):
    model = parse(
        """g (float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {
            first = Conv<pads = [1, 1, 1, 1]>(x, w)
            active = Relu(first)
            spread = Conv<pads = [1, 1, 1, 1], group = 8>(active, depthwise)
            second = Conv<pads = [1, 1, 1, 1]>(spread, w)
            y = Add(second, active)
        }""",
        w=random(8, 8, 3, 3) / 8,
        depthwise=random(8, 1, 3, 3) * np.float32(scale),
    )
    return model, [{"x": random(1, 8, 6, 6)}]


def narrow_buffers(model, feed_sets, share, precision):
    """How many float16 buffers hold weights, and how many hold results."""
    (module,) = checks.check_model(model, feed_sets, gpu_target(), share, precision=precision)
    narrow = [buffer for buffer in module.buffers if buffer.dtype == np.float16]
    return sum(bool(b.contents) for b in narrow), sum(not b.contents for b in narrow)


def test_float32_models_are_narrowed_only_on_request(oclgrind):
    assert oclgrind.run(narrow_buffers, *two_convolutions(), 1e-5, None) == (0, 0)
    assert oclgrind.run(narrow_buffers, *two_convolutions(), 3e-3, "float16") == (3, 3)


def test_weights_that_float16_cannot_hold_stay_float32(oclgrind):
    assert oclgrind.run(narrow_buffers, *two_convolutions(1e-6), 3e-3, "float16") == (2, 3)


# Without a step between the softmax and the product, all is one kernel that stores no result.
@pytest.mark.parametrize(("between", "narrow"), [("Tanh", (2, 1)), ("Identity", (1, 0))])
def test_a_mask_keeps_its_range(oclgrind, between, narrow):
    model = parse(
        f"""g (float[4, 16] x, float[4, 16] mask) => (float[4, 16] y) {{
            scores = MatMul(x, w)
            masked = Add(scores, mask)
            shares = Softmax(masked)
            weights = {between}(shares)
            y = MatMul(weights, w)
        }}""",
        w=random(16, 16) / 4,
    )
    mask = np.zeros((4, 16), np.float32)
    mask[0] = mask[1, 5:] = np.finfo(np.float32).min
    feeds = {"x": random(4, 16), "mask": mask}
    assert oclgrind.run(narrow_buffers, model, [feeds], 3e-3, "float16") == narrow


def test_an_unknown_precision_is_refused():
    with pytest.raises(InputError, match="precision is 'float16'"):
        backend.prepare(two_convolutions()[0], precision="half")


class TestArithmetic:
    @pytest.fixture(autouse=True)
    def driver(self, opencl, monkeypatch):
        """PoCL does not offer cl_khr_fp16. Its compiler does the arithmetic, given the names."""
        engine = choice.open_engine(None, opencl)
        if "cl_khr_fp16" in engine._handle.extensions:
            return
        if "PoCL" not in engine._handle.platform.version:
            pytest.skip("the device has no float16 arithmetic")
        steps = ("begin", "end", "enable")  # the first two declare it
        names = "".join(f"#pragma OPENCL EXTENSION cl_khr_fp16 : {step}\n" for step in steps)
        for lanes in (2, 4):
            names += f"typedef half half{lanes} __attribute__((ext_vector_type({lanes})));\n"
            for vector in (f"half{lanes}", f"float{lanes}"):
                names += f"#undef convert_{vector}\n"
                names += f"#define convert_{vector}(x) __builtin_convertvector(x, {vector})\n"
        for kind in ("half", "half2", "half4"):
            operands = f"{kind} a, {kind} b, {kind} c"
            names += (
                f"{kind} __attribute__((overloadable)) mad({operands}) {{ return a * b + c; }}\n"
            )
        build = engine._build
        monkeypatch.setattr(engine, "_build", lambda source: build(names + source))

    @pytest.mark.parametrize(
        "shape, precision", [((40, 96, 72), None), ((3, 1000, 2), None), ((17, 65, 2), "float32")]
    )
    def test_float16_models(self, shape, precision):
        inputs = [random(*shape[:2], dtype=np.float16), random(*shape[1:], dtype=np.float16)]
        model, feeds = node_model("MatMul", inputs, 17)
        (module,) = checks.check_model(model, [feeds], IN_HALF, 3e-3, precision=precision)
        assert ("local half" in module.source) == (precision is None)

    def test_float32_models(self):
        (module,) = checks.check_model(*two_convolutions(), IN_HALF, 5e-3, precision="float16")
        assert "local half" in module.source

    def test_terms_that_overflow_and_cancel(self):
        a, b = np.ones((8, 64), np.float16), np.ones((64, 8), np.float16)
        a[2, :2], b[:2, 3] = (512, -512), 512
        model, feeds = node_model("MatMul", [a, b], 17)
        (module,) = checks.check_model(model, [feeds], IN_HALF)
        assert "local half" in module.source
