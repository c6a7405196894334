"""A model's compilations share their working memory, and keep little that no run needs."""

import concurrent.futures

import pytest

from onnx_plaidml import backend
from onnx_plaidml.engines.runtime import workspace
from tests.support import assert_close, oracle, parse, random

MODEL = parse(
    "g (float[n,8] x) => (y) { a = MatMul(x, w) b = CumSum(a, zero) y = MatMul(b, v) }",
    w=random(8, 256),
    v=random(256, 8) / 999,
    zero=random(dtype="int64") * 0,
)


def held(rep):
    return sum(arena.bytes for arena in rep._runtime.engine._workspace.idle)


def test_smaller_compilations_work_in_the_memory_of_a_larger_one(generating):
    rep = backend.prepare(MODEL, engine=generating, specialise=False)
    rep.specialise(random(4000, 8))
    largest = held(rep)
    assert largest >= 4000 * 256 * 4
    rep.specialise(random(3500, 8))
    for rows in 3000, 4000, 3500, 1:
        assert_close(rep.run(x := random(rows, 8)), oracle(MODEL, {"x": x}), 1e-4)
    assert len(rep._runtime.executables) == 3
    assert held(rep) == largest


def test_compilations_that_run_at_once_have_an_arena_each(native):
    rep = backend.prepare(MODEL, engine="native", specialise=False)
    inputs = [random(rows, 8) for rows in (900, 1000, 1100, 1200)]
    for x in inputs[:2]:
        rep.specialise(x)
    expected = [rep.run(x)[0].tobytes() for x in inputs]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda x: rep.run(x)[0].tobytes(), inputs * 20)) == expected * 20


@pytest.mark.parametrize(("spare", "is_kept"), [(100_000, False), (100_000_000, True)])
def test_memory_that_recent_runs_did_not_need_is_bounded(spare, is_kept, generating, monkeypatch):
    monkeypatch.setattr(workspace, "SPARE_BYTES", spare)
    monkeypatch.setattr(workspace, "RECENT_SECONDS", 0)
    rep = backend.prepare(MODEL, engine=generating, specialise=False)
    rep.specialise(large := random(8, 4000).T)
    (first,) = rep._runtime.executables
    for _ in range(3):
        rep.run(random(2, 8))
    assert (held(rep) > 100_000, first.port_bytes > 100_000) == (is_kept, is_kept)
    assert_close(rep.run(large), oracle(MODEL, {"x": large.copy()}), 1e-4)
