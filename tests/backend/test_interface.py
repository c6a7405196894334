import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import onnx_plaidml
from onnx_plaidml import backend
from tests.support import assert_close, parse, random

WEIGHTS = np.float32([1, 2, 3])


@pytest.fixture
def model():
    return parse(
        "g (float[3] w, float[n, 3] x, float[n, 3] z) => (float[n, 3] sum, float[n, 3] scaled)"
        "{ sum = Add(x, z) scaled = Mul(x, w) }",
        w=WEIGHTS,
    )


def test_importing_opens_no_device():
    code = (
        "import sys, onnx_plaidml.backend; sys.exit(bool({'pyopencl', 'plaidml'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_model_is_a_proto_a_path_or_bytes_and_stays_unchanged(model, tmp_path):
    data, x = model.SerializeToString(), random(2, 3)
    path = tmp_path / "a modèle.onnx"
    path.write_bytes(data)
    for source in (model, path, str(path), data):
        assert_close(backend.run_model(source, [x, x], engine="numpy"), [x + x, x * WEIGHTS])
    assert model.SerializeToString() == data


def test_changing_the_proto_afterwards_changes_nothing(model):
    rep, x = backend.prepare(model, engine="numpy"), random(2, 3)
    model.graph.initializer[0].raw_data = bytes(12)
    assert_close(rep.run([x, x])["scaled"], x * WEIGHTS)


def test_inputs_by_position_or_name_and_outputs_likewise(model, engine):
    rep, x, z = backend.prepare(model, engine=engine), random(2, 3), random(2, 3, seed=1)
    for inputs in ([x, z], (x, z), {"z": z, "x": x}):
        outputs = rep.run(inputs)
        assert isinstance(outputs, tuple)
        assert outputs["sum"] is outputs[0]
        assert_close(outputs, [x + z, x * WEIGHTS])
    assert_close(pickle.loads(pickle.dumps(outputs))["scaled"], x * WEIGHTS)
    with pytest.raises(KeyError, match="scaled"):
        outputs["other"]


def test_one_array_is_one_input():
    model = parse("g (float[2, 2] x) => (y) { y = Neg(x) }")
    assert_close(backend.run_model(model, random(2, 2), engine="numpy"), [-random(2, 2)])


def test_the_signature_leaves_out_weights(model):
    rep = backend.prepare(model, engine="numpy")
    assert [(i.name, i.dtype, i.shape) for i in rep.inputs] == [
        ("x", np.float32, ("n", 3)),
        ("z", np.float32, ("n", 3)),
    ]
    assert [info.name for info in rep.outputs] == ["sum", "scaled"]


def test_an_initializer_is_overridden_for_that_run_only(model, engine):
    rep, x = backend.prepare(model, engine=engine), random(2, 3)
    for weights in (np.float32([5, 6, 7]), np.float32([0, -1, 2])):
        assert_close(rep.run({"x": x, "z": x, "w": weights})["scaled"], x * weights)
        assert_close(rep.run([x, x])["scaled"], x * WEIGHTS)


@pytest.mark.parametrize("rows", [2, 100_000])
def test_results_belong_to_the_caller(engine, rows):
    model = parse("g (float[n, 3] x) => (y, y, x, w) { y = Relu(x) }", w=WEIGHTS)
    rep, x = backend.prepare(model, engine=engine), random(rows, 3)
    first = rep.run(x)
    rep.run(-x)
    assert_close(first, [np.maximum(x, 0), np.maximum(x, 0), x, WEIGHTS])
    for number, array in enumerate(first):
        array[...] = number
    assert [np.unique(array).tolist() for array in first] == [[0], [1], [2], [3]]
    assert_close(rep.run(x)[2:], [random(rows, 3), WEIGHTS])


def test_every_unsupported_node_is_listed_by_prepare():
    model = parse("g (float[2] x) => (y) { a = Frob(x) b = Relu(a) y = Twiddle(b) }", opset=13)
    with pytest.raises(NotImplementedError) as caught:
        backend.prepare(model)
    assert isinstance(caught.value, onnx_plaidml.Error)
    assert "'a' (Frob, opset 13)" in str(caught.value)
    assert "'y' (Twiddle, opset 13)" in str(caught.value)
    assert "Relu" not in str(caught.value)
    assert not backend.is_compatible(model)


@pytest.mark.parametrize("opset", [9, 10, 11, onnx.defs.onnx_opset_version(), 99])
def test_run_model_on_the_gpu_at_any_opset(opset, recwarn):
    model = parse(
        "g (float[2, 3] x) => (y) { r = Reshape(x, s) y = Relu(r) }", opset, s=np.int64([-1])
    )
    assert backend.is_compatible(model)
    (y,) = backend.run_model(model, [random(2, 3)], device="GPU")
    assert_close(y, np.maximum(random(2, 3), 0).ravel())


def test_run_node_takes_an_opset_and_inputs_left_out():
    x = np.float32([-2, 0.5, 2])
    newest = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_close(backend.run_node(newest, [x, np.float32(1)])["y"], np.float32([-2, 0.5, 1]))
    old = helper.make_node("Clip", ["x"], ["y"], min=0.0)
    assert_close(backend.run_node(old, [x], opset_version=6)[0], np.float32([0, 0.5, 2]))


def test_an_unknown_option_is_not_ignored_silently(model):
    with pytest.warns(UserWarning, match="engnie"):
        backend.prepare(model, engine="numpy", engnie="opencl")
