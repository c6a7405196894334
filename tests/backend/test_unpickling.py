"""A pickled model that cannot be prepared where it arrives says so when it is used."""

import multiprocessing
import pickle

import numpy as np
import pytest

from onnx_plaidml import DeviceNotFoundError, UnsupportedError, backend, extend
from tests.support import assert_close, node_model, parse

X = np.float32([1, -2, 3])
NEGATION = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")


@pytest.fixture
def pickled(monkeypatch):
    """A model whose pickle asks for the device in the environment, and there is no such one."""
    monkeypatch.setenv("ONNX_PLAIDML_DEVICE", "numpy")
    data = pickle.dumps(backend.prepare(NEGATION))
    monkeypatch.setenv("ONNX_PLAIDML_DEVICE", "GPU:99")
    return data


@pytest.mark.parametrize(
    "use",
    [lambda rep: rep.run(X), lambda rep: rep.device, lambda rep: rep.placement()],
    ids=["run", "device", "placement"],
)
def test_a_missing_device_is_an_error_of_each_use(pickled, use):
    rep = pickle.loads(pickled)
    for _ in range(2):
        with pytest.raises(DeviceNotFoundError, match="99"):
            use(rep)


def test_the_model_is_not_lost(pickled, monkeypatch):
    rep = pickle.loads(pickled)
    passed_on = pickle.dumps(rep)
    monkeypatch.setenv("ONNX_PLAIDML_DEVICE", "numpy")
    assert_close(rep.run(X), [-X])
    assert_close(pickle.loads(passed_on).run(X), [-X])
    assert not hasattr(rep, "_no_such_attribute")


def test_a_pool_reports_an_operator_that_its_worker_lacks():
    extend.operator("Local", 1, domain="test.unpickling")(lambda x: -x)
    rep = backend.prepare(node_model("Local", [X], 1, domain="test.unpickling")[0], engine="numpy")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        task = pool.apply_async(backend.PlaidMLBackendRep.run, (rep, X))
        with pytest.raises(UnsupportedError, match="Local"):
            task.get(120)
