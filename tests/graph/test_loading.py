"""Where a model may come from, and the files that are none."""

import gzip
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnx_plaidml import ModelError, backend, graph
from tests.support import assert_close, parse

X, W = np.float32([-2, 1, 4]), np.float32([3, 5, 7])


def scaling():
    return parse("g (float[3] x) => (float[3] y) { a = Mul(x, w)  y = Add(a, b) }", w=W, b=-W)


def check(source):
    assert_close(backend.run_model(source, [X], engine="numpy"), [X * W - W])


def test_a_model_may_be_a_proto_bytes_or_a_path(tmp_path):
    model, path = scaling(), tmp_path / "mödel"
    path.write_bytes(model.SerializeToString())
    for source in (model, path, str(path), path.read_bytes(), memoryview(path.read_bytes())):
        check(source)
    assert model == scaling()


def checkpoint():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return stream.getvalue()


IMPOSTORS = {
    "is empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "a web page": b"\xef\xbb\xbf\n<!DOCTYPE html>",
    "ZIP archive, such as a PyTorch": checkpoint(),
    "ZIP archive; unpack": b"PK\x03\x04" + bytes(26) + b"m.onnx",
    "a model as JSON": b'{\n  "ir_version": "10",',
    "pickle, such as a PyTorch": pickle.dumps({}, 2),
    "gzip": gzip.compress(b"model", mtime=0),
    "tar archive": tarfile.TarInfo("model.onnx").tobuf(),
    "JSON": b'{"error": "Invalid credentials"}',
    "safetensors": (60).to_bytes(8, "little") + b'{"w":{"dtype":"F32"',
    "GGUF": b"GGUF\x03\0\0\0",
    "Keras": b"\x89HDF\r\n\x1a\n",
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
    "onnxruntime's own": b"\x14\0\0\0ORTM",
    "as text": onnx.printer.to_text(scaling()).encode(),
    "unfinished download": bytes(4096),
}


@pytest.mark.parametrize("complaint", IMPOSTORS)
def test_a_file_that_is_no_model_is_recognised(tmp_path, complaint):
    (tmp_path / "m.onnx").write_bytes(IMPOSTORS[complaint])
    with pytest.raises(ModelError, match=rf"m\.onnx.*{complaint}"):
        check(tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=complaint):
        check(IMPOSTORS[complaint])


def test_a_file_cut_anywhere_is_said_to_be_truncated():
    data = scaling().SerializeToString()
    opsets_start = len(data) - scaling().opset_import[0].ByteSize() - 2
    for length in range(1, opsets_start + 2):
        with pytest.raises(ModelError, match="truncated"):
            check(data[:length])


@pytest.mark.parametrize("start, complaint", [(b"\x08\x0a", "over 2 GiB"), (b"GGUF", "GGUF")])
def test_a_file_too_large_for_protobuf_is_not_read(tmp_path, monkeypatch, start, complaint):
    monkeypatch.setattr(graph.loading, "_MOST_BYTES", 1000)
    (tmp_path / "m.onnx").write_bytes(start + bytes(1000))
    with pytest.raises(ModelError, match=complaint):
        check(tmp_path / "m.onnx")


def test_other_sources_are_refused(tmp_path):
    for source, complaint in [
        (tmp_path / "absent.onnx", r"cannot read.*absent\.onnx"),
        (tmp_path, "is a folder"),
        ("a\0b", "cannot read"),
        (None, "not NoneType"),
        (onnx.ModelProto(), "no graph"),
    ]:
        with pytest.raises(ModelError, match=complaint):
            check(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes in folders")
def test_a_pipe_or_a_device_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.onnx")
    for path in (tmp_path / "pipe.onnx", os.devnull):
        with pytest.raises(ModelError, match="a pipe or a device"):
            check(path)


def weight_of(tensor):
    model = parse("g () => (w) { }")
    model.graph.initializer.append(tensor)
    return graph.load(model).initializers["w"]


@pytest.mark.parametrize("dims", [[7], [1], [-4], [2**40, 2**40]])
@pytest.mark.parametrize("kind", [TensorProto.FLOAT, TensorProto.INT4])
@pytest.mark.parametrize("raw", [False, True])
def test_a_tensor_must_fit_its_shape(dims, kind, raw):
    values = np.arange(4).astype(helper.tensor_dtype_to_np_dtype(kind))
    tensor = helper.make_tensor("w", kind, [4], values)
    tensor = onnx.numpy_helper.from_array(values, "w") if raw else tensor
    assert weight_of(tensor).tolist() == [0, 1, 2, 3]
    tensor.dims[:] = dims
    with pytest.raises(ModelError, match="'w' cannot be read: its shape"):
        weight_of(tensor)


@pytest.mark.parametrize("data", [{"raw_data": b"\0\2"}, {"int32_data": [0, 2]}])
def test_a_true_bool_is_stored_as_one(data):
    tensor = TensorProto(name="w", dims=[2], data_type=TensorProto.BOOL, **data)
    assert weight_of(tensor).tobytes() == b"\0\1"


def test_strings_keep_all_their_bytes():
    strings = [b"end\0", b"\xff"]
    tensor = TensorProto(name="w", dims=[2], data_type=TensorProto.STRING, string_data=strings)
    assert [text.encode(errors="surrogateescape") for text in weight_of(tensor)] == strings


def test_the_calls_of_a_function_share_its_constants():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        g () => (a, b) { a = local.Table()  b = local.Table() }
        <domain: "local", opset_import: ["" : 17]>
        Table () => (t) { t = Constant <value = float[2] {1, 2}> () }
    """)
    first, second = (node.attributes["value"] for node in graph.load(model).nodes)
    assert first is second
