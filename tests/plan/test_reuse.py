"""A compilation that is reused for other sizes is never wrong for them."""

import numpy as np
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as oracle_errors

from onnx_plaidml import Error, backend
from onnx_plaidml.engines.numpy import NumpyEngine
from tests.plan.random_graphs import RandomGraph
from tests.support import assert_close, oracle

REFUSALS = (oracle_errors.Fail, oracle_errors.InvalidArgument, oracle_errors.RuntimeException)


def outcome(function, *arguments, failures=Error):
    try:
        return function(*arguments)
    except failures:
        return None


def assert_reuse_is_right(seed, engine, monkeypatch, steps=5, runs=12):
    """Each run equals one compiled for it alone, and onnxruntime's if both accept the inputs."""
    graph = RandomGraph(seed, steps)
    model = graph.model()
    rep = backend.prepare(model, engine=engine)
    for _ in range(runs):
        feeds = graph.feeds()
        got = outcome(rep.run, feeds)
        with monkeypatch.context() as patch:
            patch.setattr(NumpyEngine, "takes_small_sizes", False)
            alone = outcome(backend.run_model, model, feeds, "numpy")
        assert (got is None) == (alone is None)
        if got is not None:
            assert_close(got, alone)
            want = outcome(oracle, model, feeds, failures=REFUSALS)
            # onnxruntime gives some empty results other shapes than the specification does.
            if want is not None and all(map(np.size, want)):
                assert_close(got, want)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_on_changing_sizes(seed, monkeypatch):
    assert_reuse_is_right(seed, "numpy", monkeypatch)


def test_empty_pieces_that_disagree_give_the_first_ones_shape(monkeypatch):
    assert_reuse_is_right(1045, "numpy", monkeypatch, steps=6)


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_in_kernels(seed, on_cpu, monkeypatch):
    assert_reuse_is_right(seed, on_cpu, monkeypatch, steps=3, runs=6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 200))
def test_many_random_graphs(seed, engine, monkeypatch):
    assert_reuse_is_right(seed, engine, monkeypatch)
