import numpy as np
import pytest

import onnx_plaidml as ort
from onnx_plaidml.backend import DeviceTensor
from onnx_plaidml.engines import choice
from onnx_plaidml.session.values import contents_of
from tests.support import parse, random

MODEL, X = parse("g (float[3] x) => (float[3] y) { y = Add(x, w) }", w=random(3)), random(3, seed=1)
CUDA = "CUDAExecutionProvider"


@pytest.fixture
def asked(monkeypatch):
    """On a machine that has two GPUs, the devices that are opened."""
    devices, opened = [], choice.open_engine(None, "numpy")
    monkeypatch.delenv("ONNX_PLAIDML_DEVICE", raising=False)
    monkeypatch.setattr(choice, "exists", ("GPU:0", "GPU:1").__contains__)
    monkeypatch.setattr(choice, "open_engine", lambda device, _: devices.append(device) or opened)
    return devices


@pytest.mark.parametrize(
    "providers, options, device",
    [
        (["CPUExecutionProvider"], None, None),
        (["CPUExecutionProvider", CUDA], None, None),
        ([CUDA, "CPUExecutionProvider"], None, "GPU:0"),
        ([(CUDA, {"device_id": 1})], None, "GPU:1"),
        (["OtherProvider", "DmlExecutionProvider"], [{}, {"device_id": "1"}], "GPU:1"),
    ],
)
def test_a_gpu_provider_picks_its_gpu(asked, providers, options, device):
    session = ort.InferenceSession(MODEL, None, providers, options)
    assert asked == [device]
    assert "CPUExecutionProvider" in set(session.get_providers()) & {*ort.get_available_providers()}
    assert session.get_providers()[0] == "PlaidMLExecutionProvider"


def test_a_missing_gpu_is_a_warning_and_providers_may_change(asked):
    with pytest.warns(ort.FallbackWarning, match="GPU 2"):
        session = ort.InferenceSession(MODEL, providers=[(CUDA, {"device_id": 2})])
    session.set_providers([CUDA], [{"device_id": 1}])
    assert asked == [None, "GPU:1"]
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X + random(3))


def test_a_result_stays_on_the_device_for_the_next_run(generating):
    session = ort.InferenceSession(MODEL, engine=generating)
    binding, state = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(X, "cuda")
    binding.bind_output("y", "cuda")
    for _ in range(3):
        binding.bind_input("x", "cuda", 0, np.float32, state.shape(), state.data_ptr())
        session.run_with_iobinding(binding)
        (state,) = binding.get_outputs()
    assert isinstance(contents_of(state), DeviceTensor)
    assert state.device_name() == "cuda"
    np.testing.assert_allclose(state.numpy(), X + 3 * random(3), rtol=1e-6)


def test_what_cannot_be_honoured_is_an_error():
    binding = ort.InferenceSession(MODEL, engine="numpy").io_binding()
    with pytest.raises(ort.UnsupportedError, match="another library's cuda memory"):
        binding.bind_input("x", "cuda", 0, np.float32, [3], 0x7000_0000)
    with pytest.raises(ort.UnsupportedError, match="LoRA"):
        ort.RunOptions().add_active_adapter(object())
    (options := ort.SessionOptions()).add_initializer("w", random(4))
    with pytest.raises(ort.InputError, match=r"float32\[3\] in the model, but float32\[4\]"):
        ort.InferenceSession(MODEL, options, engine="numpy")


def test_options_leave_the_callers_model_alone():
    (options := ort.SessionOptions()).add_initializer("w", X)
    before = MODEL.SerializeToString()
    results = ort.InferenceSession(MODEL, options, engine="numpy").run(None, {"x": X})
    np.testing.assert_array_equal(results[0], 2 * X)
    assert MODEL.SerializeToString() == before


def test_providers_may_come_from_the_options(asked):
    (options := ort.SessionOptions()).add_provider(CUDA, {"device_id": "1"})
    assert options.has_providers()
    ort.InferenceSession(MODEL, options)
    ort.InferenceSession(MODEL, options, ["CPUExecutionProvider"])
    assert asked == ["GPU:1", None]
