"""Fetching inner tensors, pickling, logging and the onnxruntime-like session."""

import logging
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_plaidml
from onnx_plaidml import backend
from tests.cli.models import IMAGE, classifier, write_test_folder
from tests.support import assert_close, oracle, parse, random

X = random(2)
CHAIN = """g (float[2] x) => (y, z) {
    a = Add(x, w) b = Identity(a) dead = Abs(b) y = Neg(b) z = Neg(x) }"""


def test_any_tensor_can_be_fetched(engine):
    rep = backend.prepare(parse(CHAIN, w=X * 2), engine=engine)
    names = ["b", "dead", "w", "x", "y", "b"]
    for _ in range(2):
        results = rep.run(X, outputs=names)
        assert_close(results, [3 * X, abs(3 * X), 2 * X, X, -3 * X, 3 * X])
        results["w"][:] = 0
    assert_close(rep.run(X, outputs=["z", "y"]), [-X, -3 * X])
    assert rep._runtime.compilations == 2
    with pytest.raises(onnx_plaidml.InputError, match="did you mean 'dead'"):
        rep.run(X, outputs=["dea"])


def test_a_pickle_chooses_its_device_again(native, monkeypatch):
    monkeypatch.delenv("ONNX_PLAIDML_DEVICE", raising=False)
    rep = backend.prepare(classifier(), dimensions={"batch": 2}, winograd=False)
    results, data = rep.run(IMAGE), pickle.dumps(rep)
    assert not pickle.loads(data)._runtime.engine.target.options.winograd
    monkeypatch.setenv("ONNX_PLAIDML_DEVICE", "numpy")
    copy = pickle.loads(data)
    assert (rep.engine != "numpy", copy.engine, copy.inputs) == (True, "numpy", rep.inputs)
    assert_close(copy.run(IMAGE)[0], pickle.loads(pickle.dumps(results))["scores"])


def test_the_dask_example_runs_on_a_local_cluster(tmp_path):
    pytest.importorskip("distributed")
    write_test_folder(tmp_path)
    rows = random(10, 3, 8, 8)
    np.save(tmp_path / "in.npy", rows)
    script = Path(__file__).parents[2] / "examples" / "dask_batches.py"
    arguments = ["model.onnx", "in.npy", "out.npy", "--batch-size", "2"]
    subprocess.run([sys.executable, script, *arguments], cwd=tmp_path, check=True, timeout=300)
    assert_close([np.load(tmp_path / "out.npy")], oracle(classifier(), {"image": rows}))


def test_devices_and_compilations_are_logged_but_warm_runs_are_not(caplog):
    caplog.set_level(logging.DEBUG, "onnx_plaidml")
    rep = backend.prepare(parse(CHAIN, w=X), engine="numpy")
    assert "Using numpy" in caplog.text and "Compiled" in caplog.text
    caplog.clear()
    rep.run(X)
    assert not caplog.records


def test_a_script_sees_the_same_with_either_import(tmp_path):
    model = parse("""g (float[n, ?, 2] x, seq(int64[1]) s) => (bool[n, ?, 2] y, int64 length) {
        y = IsNaN(x) length = SequenceLength(s) }""")
    model.producer_name, model.model_version, model.doc_string = "maker", 3, "about"
    onnx.helper.set_model_props(model, {"key": "value"})
    onnx.save(model, tmp_path / "m.onnx")
    feeds = {"x": np.float32([[[1, np.nan]]]), "s": [np.int64([1])] * 3}

    def script(ort, **options):
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        settings.add_session_config_entry("session.disable_prepacking", "1")
        providers = ["CPUExecutionProvider"]
        session = ort.InferenceSession(tmp_path / "m.onnx", settings, providers, **options)
        meta = session.get_modelmeta()
        assert session.get_providers()[0] in ort.get_available_providers()
        return [
            [(a.name, a.type, a.shape) for a in session.get_inputs() + session.get_outputs()],
            [meta.producer_name, meta.graph_name, meta.version, meta.description],
            meta.custom_metadata_map,
            [
                [r.tolist() for r in session.run(names, feeds)]
                for names in (None, [], ["length"], ["length", "y"])
            ],
        ]

    assert script(onnx_plaidml, engine="numpy") == script(onnxruntime)
