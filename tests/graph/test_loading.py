import gzip
import pickle

import numpy as np
import onnx
import pytest

from onnx_plaidml import ModelError, backend
from tests.support import assert_close, parse

X, W = np.float32([-2, 1, 4]), np.float32([3, 5, 7])


def scaling():
    return parse("g (float[3] x) => (float[3] y) { a = Mul(x, w)  y = Add(a, b) }", w=W, b=-W)


def check(source, **options):
    assert_close(backend.run_model(source, [X], engine="numpy", **options), [X * W - W])


@pytest.fixture
def external(tmp_path):
    """The path of a model whose weights are in weights.bin beside it."""
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(scaling(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def with_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        if entry.key == key:
            entry.value = value
    path.write_bytes(model.SerializeToString())
    return path


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("symbolic links cannot be made here")


def test_a_model_may_be_a_proto_bytes_or_a_path(tmp_path):
    model, path = scaling(), tmp_path / "mödel"
    path.write_bytes(model.SerializeToString())
    for source in (model, path, str(path), path.read_bytes(), memoryview(path.read_bytes())):
        check(source)
    assert model == scaling()


def test_external_data_is_found_beside_the_model(external, monkeypatch):
    check(external)
    monkeypatch.chdir(external.parent)
    check(external.name)


def test_a_proto_with_external_data_needs_its_folder(external):
    model = onnx.load(external, load_external_data=False)
    with pytest.raises(ModelError, match="external_data_dir"):
        check(model)
    check(model, external_data_dir=external.parent)
    assert model == onnx.load(external, load_external_data=False)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_must_be_inside_the_models_folder(external, tmp_path, how):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(W.tobytes())
    if how == "link":
        link(external.with_name("link.bin"), outside)
    location = {"relative": "../outside.bin", "absolute": str(outside), "link": "link.bin"}[how]
    with pytest.raises(ModelError, match="outside the model's folder"):
        check(with_entry(external, "location", location))


def test_a_model_and_its_data_may_both_be_links_into_one_folder(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file in external.parent.iterdir():
        link(tmp_path / "snapshot" / file.name, file)
    check(tmp_path / "snapshot" / external.name)


@pytest.mark.parametrize(
    "key, value, complaint",
    [
        ("location", "absent.bin", "is missing"),
        ("location", "a\0b", "tensor 'w'"),
        ("offset", "20", "too short"),
        ("offset", "-4", "too short"),
        ("length", "8", "cannot be read"),
        ("length", "many", "cannot be read"),
    ],
)
def test_bad_external_data_is_refused(external, key, value, complaint):
    with pytest.raises(ModelError, match=complaint):
        check(with_entry(external, key, value))


@pytest.mark.parametrize(
    "data, complaint",
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"PK\x03\x04", "ZIP"),
        (pickle.dumps({}), "pickle"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (scaling().SerializeToString()[:40], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_recognised(tmp_path, data, complaint):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=rf"m\.onnx.*{complaint}"):
        check(tmp_path / "m.onnx")


def test_other_sources_are_refused(tmp_path):
    for source in (tmp_path / "absent.onnx", tmp_path, "a\0b", None, onnx.ModelProto()):
        with pytest.raises(ModelError):
            check(source)


@pytest.mark.parametrize("dims", [[4], [-1], [2**40, 2**40]])
def test_a_tensor_must_fit_its_shape(dims):
    model = scaling()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ModelError, match="'w' cannot be read"):
        check(model)
