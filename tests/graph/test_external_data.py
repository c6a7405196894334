"""Weights in files beside the model."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_plaidml import InferenceSession, LimitError, Limits, ModelError, backend, graph
from tests.support import assert_close, parse, random

X, W = np.float32([-2, 1, 4]), np.float32([3, 5, 7])
OUTSIDE = "outside the model's folder"


def external_tensor(array, name="w", **entries):
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=kind, data_location=1)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def scaling(location="w.bin", **entries):
    model = parse("g (float[3] x) => (float[3] y) { y = Mul(x, w) }")
    model.graph.initializer.append(external_tensor(W, location=location, **entries))
    return model


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    is_model = isinstance(contents, onnx.ModelProto)
    path.write_bytes(contents.SerializeToString() if is_model else bytes(contents))
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(os.path.relpath(target, path.parent), target.is_dir())
    except OSError:
        pytest.skip("symbolic links cannot be made here")
    return path


def check(source, **options):
    assert_close(backend.run_model(source, [X], engine="numpy", **options), [X * W])


@pytest.fixture
def folder(tmp_path):
    """A model's folder with w.bin. A file with the same contents lies outside it."""
    write(tmp_path / "outside.bin", W)
    return write(tmp_path / "my модель 模型" / "w.bin", W).parent


def test_what_onnx_saves_is_found_beside_the_model(folder, monkeypatch):
    model = parse("g (float[3] x) => (float[3] y) { y = Mul(x, w) }", first=-W, w=W)
    monkeypatch.chdir(folder)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    check("m.onnx")
    check(folder / "m.onnx")
    check(onnx.load("m.onnx"))


@pytest.mark.parametrize("location", ["весы 1/重.bin", "./весы 1/重.bin", "весы 1\\重.bin"])
def test_data_may_be_in_a_subfolder_and_amid_other_bytes(folder, location):
    write(folder / "весы 1" / "重.bin", b"x" + W.tobytes() + b"more")
    check(write(folder / "a b.onnx", scaling(location, offset=1)))


def test_a_proto_or_bytes_need_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    model = scaling()
    for source in (model, model.SerializeToString()):
        with pytest.raises(ModelError, match="external_data_dir"):
            check(source)
        check(source, external_data_dir=folder)
    assert model == scaling()


@pytest.mark.parametrize("kind", sorted(helper.get_all_tensor_dtypes() - {onnx.TensorProto.STRING}))
def test_every_type_may_be_external(folder, kind):
    array = np.float32([1, 1, 0, 1, 0]).astype(helper.tensor_dtype_to_np_dtype(kind))
    write(folder / "w.bin", numpy_helper.from_array(array).raw_data)
    model = scaling()
    model.graph.initializer[0].CopyFrom(external_tensor(array, location="w.bin"))
    got = graph.load(model, folder).initializers["w"]
    assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, (5,), array.tobytes())


@pytest.mark.parametrize(
    "entries, complaint",
    [
        ({"location": "absent.bin"}, r"absent\.bin' is missing"),
        ({"location": ""}, "names no file"),
        ({"location": "."}, "not a regular file"),
        ({"location": "a\0b"}, "invalid name"),
        ({"location": "a" * 9999}, "cannot open|missing"),
        ({"location": "pointer.bin"}, "Git LFS pointer"),
        ({"offset": 4}, "too short: it has 12 bytes, but needs 16"),
        ({"offset": 2**63}, "too short"),
        ({"offset": -4}, "offset.*'-4'"),
        ({"length": 8}, "needs 12 bytes, but its external data has 8"),
        ({"length": "many"}, "length.*'many'"),
    ],
    ids=range(11),
)
def test_bad_external_data_is_refused(folder, entries, complaint):
    write(folder / "pointer.bin", b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match=f"tensor 'w'.*({complaint})"):
        check(scaling(**entries), external_data_dir=folder)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes in folders")
def test_a_pipe_is_refused_without_waiting(folder):
    os.mkfifo(folder / "pipe")
    with pytest.raises(ModelError, match="not a regular file"):
        check(scaling("pipe"), external_data_dir=folder)


def test_a_loop_of_links_is_refused(folder):
    link(folder / "loop", folder / "loop")
    with pytest.raises(ModelError, match=r"cannot open|missing"):
        check(scaling("loop"), external_data_dir=folder)


def test_data_past_the_limit_is_not_read(folder):
    with pytest.raises(LimitError, match=r"tensor 'w'.*tensor_bytes"):
        check(scaling(), external_data_dir=folder, limits=Limits(tensor_bytes=8))


@pytest.mark.parametrize(
    "location",
    [
        "../outside.bin",
        "sub/../../outside.bin",
        "{above}/outside.bin",
        "..\\outside.bin",
        "sub\\..\\..\\outside.bin",
        "\\outside.bin",
        "C:\\outside.bin",
        "C:outside.bin",
        "\\\\?\\C:\\outside.bin",
    ],
)
def test_a_location_cannot_leave_the_folder(folder, location):
    model = scaling(location.format(above=folder.parent))
    with pytest.raises(ModelError, match=OUTSIDE):
        check(write(folder / "m.onnx", model))
    for source in (model, model.SerializeToString()):
        with pytest.raises(ModelError, match=OUTSIDE):
            check(source, external_data_dir=folder)


def test_a_link_may_stay_in_the_folder_but_not_leave_it(folder):
    link(folder / "inner", folder / "w.bin")
    check(scaling("inner"), external_data_dir=link(folder.parent / "alias", folder))
    link(folder / "file", folder.parent / "outside.bin")
    link(folder / "above", folder.parent)
    link(folder / "chain", folder / "file")
    link(folder / "twin", write(folder.with_name(f"{folder.name}2") / "w.bin", W))
    for location in ("file", "above/outside.bin", "chain", "twin"):
        with pytest.raises(ModelError, match=OUTSIDE):
            check(write(folder / "m.onnx", scaling(location)))


@pytest.mark.parametrize("place", ["attribute", "subgraph", "function", "sparse"])
def test_every_tensor_is_held_to_the_folder(folder, place):
    def model_with(location):
        model, tensor = scaling(), external_tensor(W, location=location)
        del model.graph.initializer[:]
        node = helper.make_node("Constant", [], ["w"], value=tensor)
        if place == "subgraph":
            body = helper.make_graph([], "b", [], [onnx.ValueInfoProto(name="w")], [tensor])
            node = helper.make_node("If", ["yes"], ["w"], then_branch=body, else_branch=body)
            model.graph.initializer.append(numpy_helper.from_array(np.array(True), "yes"))
        elif place == "function":
            imports = model.opset_import
            model.functions.append(helper.make_function("local", "F", [], ["w"], [node], imports))
            node = helper.make_node("F", [], ["w"], domain="local")
        elif place == "sparse":
            sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(3)), [3])
            node = helper.make_node("Constant", [], ["w"], sparse_value=sparse)
        model.graph.node.append(node)
        return write(folder / "m.onnx", model)

    check(model_with("w.bin"))
    with pytest.raises(ModelError, match=OUTSIDE):
        check(model_with("../outside.bin"))


def test_a_linked_model_reaches_only_the_file_that_it_would_where_it_really_is(folder, tmp_path):
    path = link(tmp_path / "links" / "m.onnx", write(folder / "m.onnx", scaling()))
    link(path.with_name("w.bin"), folder / "w.bin")
    check(path)
    path.with_name("w.bin").unlink()
    link(path.with_name("w.bin"), write(folder / "other.bin", W))
    with pytest.raises(ModelError, match=OUTSIDE):
        check(path)


@pytest.mark.parametrize("subfolder", ["", "onnx"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_the_links_of_the_hugging_face_cache_work(tmp_path, subfolder, is_shared):
    repository = tmp_path / "hub" / "models--owner--name"
    snapshot = repository / "snapshots" / ("1" * 40) / subfolder
    for name, digest, contents in [("m.onnx", "a" * 64, scaling()), ("w.bin", "b" * 64, W)]:
        blob = repository / "blobs" / digest
        if is_shared:
            link(blob, write(tmp_path / "hub" / "blobs" / digest[:2] / digest, contents))
        else:
            write(blob, contents)
        link(snapshot / name, blob)
    check(snapshot / "m.onnx")
    check(scaling(), external_data_dir=snapshot)
    assert_close(InferenceSession(snapshot / "m.onnx", engine="numpy").run(None, {"x": X}), [X * W])

    others = ["token", "hub/blobs/notes", "hub/models--owner--other/blobs/cc"]
    for number, other in enumerate(others):
        link(repository / "blobs" / str(number), write(tmp_path / other, W))
        link(snapshot / str(number), repository / "blobs" / str(number))
        with pytest.raises(ModelError, match=OUTSIDE):
            check(scaling(str(number)), external_data_dir=snapshot)


def test_data_is_read_straight_into_its_array(folder):
    weights, model = np.zeros(2**20, np.float32), scaling()
    write(folder / "w.bin", weights)
    model.graph.initializer[0].dims[:] = weights.shape
    tracemalloc.start()
    try:
        graph.load(model, folder)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * weights.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("pieces", [1, 3], ids=["one tensor", "several"])
@pytest.mark.parametrize("in_memory", [False, True], ids=["path", "proto"])
def test_a_model_over_two_gigabytes(folder, on_cpu, pieces, in_memory):
    """Rows of the weights are looked up, and all of them are multiplied."""
    rows, width = 540_000 // pieces, 1024
    nodes = [f"g{n} = Gather(w{n}, ids)  p{n} = MatMul(w{n}, x)" for n in range(pieces)]
    results = ", ".join(f"g{n}, p{n}" for n in range(pieces))
    model = parse(f"g (int64[3] ids, float[{width}, 2] x) => ({results}) {{ {' '.join(nodes)} }}")
    ids, x, block = np.array([0, rows // 2, rows - 1]), random(width, 2), random(1000, width)
    expected = []
    with (folder / "w.bin").open("wb") as file:
        for n in range(pieces):
            factors = random(rows // 1000, 1, 1, seed=n)
            weights = (factors * block).reshape(rows, width)
            tensor = external_tensor(
                weights, f"w{n}", location="w.bin", offset=file.tell(), length=weights.nbytes
            )
            model.graph.initializer.append(tensor)
            weights.tofile(file)
            expected += weights[ids], weights @ x
            del weights
        assert file.tell() > 2**31
    path = write(folder / "m.onnx", model)
    rep = backend.prepare(onnx.load(path) if in_memory else path, engine=on_cpu)
    (folder / "w.bin").unlink()
    assert_close(rep.run([ids, x]), expected)
