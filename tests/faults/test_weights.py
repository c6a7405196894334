"""Large weights are mapped from files of our own, whatever happens to the model's and to those."""

import gc
import io
import os
import pickle
import shutil
import tempfile

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest

from onnx_plaidml import ModelError, backend, blobs, cache, graph
from onnx_plaidml.graph.wire import Outline
from tests.faults.child import posix_only
from tests.support import assert_close, parse, random

W, V = random(200, 128), random(128, 200, seed=1)
TEXT = "g (float[n, 200] x) => (y) { p = MatMul(x, w) u = Neg(v) y = MatMul(p, u) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    gc.collect()  # an earlier test's blobs would be found again
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path / "cache"))
    return cache.root()


def saved(tmp_path, is_external=False, w=W):
    path = tmp_path / "model.onnx"
    (tmp_path / "data").unlink(missing_ok=True)
    onnx.save(parse(TEXT, w=w, v=V), path, save_as_external_data=is_external, location="data")
    return path


def assert_right(rep, rows=3):
    x = random(rows, 200)
    assert_close(rep.run(x), [x @ W @ -V])
    assert_close(rep.run(x, outputs=["p", "u"]), [x @ W, -V])


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("fate", ["overwritten", "cut", "deleted"])
def test_the_models_files_may_change_after_prepare(tmp_path, engine, is_external, fate):
    rep = backend.prepare(saved(tmp_path, is_external), engine=engine)
    for path in filter(os.path.isfile, tmp_path.iterdir()):
        if fate == "deleted":
            path.unlink()
        else:
            path.write_bytes(bytes(path.stat().st_size if fate == "overwritten" else 0))
    assert_right(rep)


@pytest.mark.parametrize("form", ["path", "external", "bytes", "proto"])
def test_large_tensors_are_mapped_however_the_model_comes(tmp_path, folder, form):
    path = saved(tmp_path, form == "external")
    source = {"bytes": path.read_bytes(), "proto": onnx.load(path)}.get(form, path)
    weights = graph.load(source).initializers
    assert all(blobs.blob_of(array).file for array in weights.values())
    assert not weights["w"].flags.writeable
    np.testing.assert_array_equal(weights["w"], W)
    assert len(list(folder.rglob("*.blob"))) == 2


def test_folded_and_packed_weights_are_mapped_and_shared(tmp_path, on_cpu):
    def held(rep):
        rep.run(random(3, 200))
        executables = rep._runtime.executables
        return {id(w): w for e in executables for w in e._weights if w.cells.size >= W.nbytes}

    first, second = (backend.prepare(saved(tmp_path), engine=on_cpu) for _ in range(2))
    assert held(first).keys() == held(second).keys()
    assert [bool(blobs.blob_of(w.cells).file) for w in held(first).values()] == [True, True]
    assert blobs.blob_of(first._plan.steps[0]._maker.constants["u"]).file


def test_an_unpickled_model_maps_its_weights_too(tmp_path, native):
    rep = pickle.loads(pickle.dumps(backend.prepare(saved(tmp_path), engine=native)))
    assert blobs.blob_of(rep._graph.initializers["w"])
    assert_right(rep)


def test_only_the_unpacked_form_of_a_narrow_tensor_is_kept(folder):
    w = (random(600, 256, dtype=np.int8) % 8).astype(ml_dtypes.int4)
    model = parse("g () => (y) { y = Identity(w) }", 21, w=w)
    np.testing.assert_array_equal(graph.load(model.SerializeToString()).initializers["w"], w)
    assert len(list(folder.rglob("*.blob"))) == 1


def test_a_view_keeps_its_form_when_it_is_set_aside():
    owner = np.asfortranarray(random(300, 100))
    for view in (owner, owner.T[::-1, 5:], np.broadcast_to(owner[7], (10**9, 100))):
        moved = blobs.set_aside(view)
        assert blobs.blob_of(moved)
        assert (moved.shape, moved.strides) == (view.shape, view.strides)
        np.testing.assert_array_equal(moved[:300], view[:300])


def test_an_outline_lacks_only_the_large_tensors_wherever_they_are(tmp_path):
    model = parse("g (bool c) => (y) { y = If(c) <then_branch = t () => (a) { a = Identity(w) }> }")
    tensor = onnx.numpy_helper.from_array
    branch = model.graph.node[0].attribute[0].g
    branch.initializer.extend([tensor(W, "w"), tensor(W[:2], "small")])
    branch.node.append(onnx.helper.make_node("Constant", [], ["k"], value=tensor(V)))
    model.doc_string = "long " * 20_000
    data = model.SerializeToString()
    outline = Outline(io.BytesIO(data), len(data))
    parsed = onnx.ModelProto.FromString(outline.data)
    branch = parsed.graph.node[0].attribute[0].g
    assert outline.range_of(branch.initializer[1].raw_data) is None
    for large in (branch.initializer[0], branch.node[1].attribute[0].t):
        offset, size = outline.range_of(large.raw_data)
        large.raw_data = data[offset : offset + size]
    assert parsed == model


@pytest.mark.parametrize("kept", [100, 70_000, 150_000])
def test_a_large_model_that_is_cut_is_refused(tmp_path, kept):
    with pytest.raises(ModelError, match="truncated"):
        backend.prepare(saved(tmp_path).read_bytes()[:kept])


def test_bytes_that_change_while_they_are_copied_are_refused(folder):
    versions = iter([W, V])
    with pytest.raises(ModelError, match="changed while"):
        blobs.copied(lambda: [next(versions).data], W.nbytes)
    assert not [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's"])
@pytest.mark.parametrize("is_held", [False, pytest.param(True, marks=posix_only)])
def test_a_damaged_file_is_made_again(tmp_path, folder, native, damage, is_held):
    rep = backend.prepare(saved(tmp_path), engine=native)
    assert_right(rep)
    if not is_held:
        del rep
        gc.collect()
    contents = {path: path.read_bytes() for path in folder.rglob("*.blob")}
    for number, (path, data) in enumerate(contents.items()):
        other = list(contents.values())[number - 1]
        forms = {"empty": b"", "cut": data[:5000], "flipped": b"A" + data[1:]}
        path.chmod(0o600)
        path.write_bytes(forms.get(damage, other))
    assert_right(backend.prepare(saved(tmp_path), engine=native))


@posix_only
@pytest.mark.parametrize("is_cut", [False, True])
def test_nothing_is_compiled_from_a_file_that_was_overwritten_in_use(
    tmp_path, folder, native, is_cut
):
    rep = backend.prepare(saved(tmp_path), engine=native)
    for path in folder.rglob("*.blob"):
        assert not path.stat().st_mode & 0o222
        path.chmod(0o600)
        path.write_bytes(bytes(0 if is_cut else path.stat().st_size))
        os.utime(path, (1e9, 1e9))  # clocks are coarse
    with pytest.raises(ModelError, match="overwritten while in use; prepare the model again"):
        rep.run(random(3, 200))
    assert_right(backend.prepare(saved(tmp_path), engine=native))


def test_the_cache_may_be_deleted_under_a_model(tmp_path, folder, native):
    rep = backend.prepare(saved(tmp_path), engine=native)
    shutil.rmtree(folder, ignore_errors=True)
    assert_right(rep)


@pytest.mark.parametrize("has_temporary_folder", [True, False])
def test_no_cache_is_needed_and_no_disk(tmp_path, native, monkeypatch, has_temporary_folder):
    path = saved(tmp_path)
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(path / "folder"))
    if not has_temporary_folder:
        monkeypatch.setattr(tempfile, "tempdir", str(path / "folder"))
    rep = backend.prepare(path, engine=native)
    assert bool(blobs.blob_of(rep._graph.initializers["w"]).file) == has_temporary_folder
    assert_right(rep)


def test_the_bound_of_the_cache_covers_weights(tmp_path, folder, native, monkeypatch):
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_BYTES", "250000")
    assert_right(backend.prepare(saved(tmp_path), engine=native))
    assert 0 < sum(path.stat().st_size for path in folder.rglob("*.*")) <= 250_000


@posix_only
def test_mappings_hold_no_descriptors():
    before = psutil.Process().num_fds()
    held = [blobs.kept(W + number) for number in range(20)]
    assert psutil.Process().num_fds() <= before
    assert len({blobs.blob_of(array).name for array in held}) == 20
