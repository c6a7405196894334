"""The pool of threads: how many there are, what they do when idle, and that nobody can tell."""

import concurrent.futures
import multiprocessing
import os
import threading
import time

import numpy as np
import psutil
import pytest

from onnx_plaidml import InputError, backend
from onnx_plaidml.engines.native import machine
from tests.engines.gpu import checks
from tests.faults.child import call, linux_only, posix_only
from tests.support import assert_close, parse, random

pytestmark = pytest.mark.usefixtures("native")

MODEL = parse(
    """g (float[n, 64] x) => (y) {
        p = MatMul(x, w)  s = Softmax(p)  m = ReduceSum<keepdims=0>(s, down)  y = Add(s, m)
    }""",
    w=random(64, 256),
    down=np.int64([0]),
)
X = random(3000, 64)


def test_kernels_and_results_do_not_depend_on_the_thread_count():
    def run(threads):
        rep = backend.prepare(MODEL, engine="native", threads=threads, specialise=False)
        results = {rep.run(X)[0].tobytes() for _ in range(20)}
        (executable,) = rep._runtime.executables
        return executable.module.source, *results

    assert len({run(threads) for threads in (1, 2, 3, 17)}) == 1
    assert_close(backend.run_model(MODEL, X, "native.0"), backend.run_model(MODEL, X, "numpy"))


def threads_started(*counts):
    """For each model, prints how many helpers there are after its run."""
    before = psutil.Process().num_threads()
    for threads in counts:
        backend.prepare(MODEL, "CPU", threads=threads).run(X)
        print(psutil.Process().num_threads() - before)


def test_models_share_one_pool_that_grows_as_they_ask():
    helpers = call(threads_started, 1, None, 2, 5, 0, ONNX_PLAIDML_THREADS=3)
    assert helpers.split() == ["0", "2", "2", "4", "4"]


def pinned_to_one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threads_started(None)


@linux_only
def test_the_default_follows_the_affinity():
    assert call(pinned_to_one_core, ONNX_PLAIDML_THREADS="") == "0"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/a/b", {"a/cpu.max": "50000 100000\n", "a/b/cpu.max": "max 100000\n"}, 1),
        ("0::/outside/the/container", {"cpu.max": "400000 100000\n"}, 4),
        ("4:memory:/\n2:cpu,cpuacct:/job", {"cpu,cpuacct/job/cpu.cfs_quota_us": "200000\n"}, 2),
        ("2:cpu,cpuacct:/job", {"cpu,cpuacct/job/cpu.cfs_quota_us": "-1\n"}, 16),
    ],
)
def test_the_default_follows_the_control_groups(tmp_path, monkeypatch, groups, files, cores):
    files = files | {"cpu,cpuacct/job/cpu.cfs_period_us": "100000\n"}
    for name, text in (files | {"../../../proc/self/cgroup": f"{groups}\n"}).items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert machine.usable_cores(tmp_path) == cores


@pytest.mark.parametrize("threads", [-1, 1.5, "2", True])
def test_a_bad_count_is_refused(threads):
    with pytest.raises(InputError, match="threads is a whole number"):
        backend.prepare(MODEL, threads=threads)


def test_a_bad_variable_is_refused(monkeypatch):
    monkeypatch.setenv("ONNX_PLAIDML_THREADS", "many")
    with pytest.raises(InputError, match=r"ONNX_PLAIDML_THREADS.*'many'"):
        backend.prepare(MODEL, engine="native")


def helpers_sleep_and_wake():
    def seconds_of_helpers():
        return {t.id: t.user_time + t.system_time for t in process.threads() if t.id not in others}

    process = psutil.Process()
    others = {thread.id for thread in process.threads()}
    rep = backend.prepare(MODEL, "CPU", threads=3)
    for _ in range(2):
        before = seconds_of_helpers()
        while any(now == before.get(n, 0) for n, now in seconds_of_helpers().items()) or not before:
            rep.run(X)
            before = before or seconds_of_helpers()
        assert len(before) == 2
        while {psutil.Process(n).status() for n in before} != {psutil.STATUS_SLEEPING}:
            time.sleep(0.01)


@linux_only
def test_idle_helpers_sleep_and_work_again():
    call(helpers_sleep_and_wake)


def test_more_callers_than_teams():
    reps = [backend.prepare(MODEL, engine="native", threads=1 + n % 4) for n in range(4)]
    for rep in reps:
        rep.specialise(X)
    (executable,) = reps[0]._runtime.executables
    engines = [rep._runtime.engine for rep in reps]
    callers = [engines[n % 4].load(executable.module) for n in range(100)]
    expected, start = reps[0].run(X)[0], threading.Barrier(len(callers))

    def run(caller):
        start.wait()
        return all(np.array_equal(caller.run([X], {})[0], expected) for _ in range(3))

    with concurrent.futures.ThreadPoolExecutor(len(callers)) as threads:
        assert all(threads.map(run, callers))


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_a_loop_of_large_launches_runs_each_trip(steps):
    model = parse(
        "g (float[t, 400, 200] x) => (y) { y = RNN<hidden_size=200>(x, w, r) }",
        w=random(1, 200, 200) / 15,
        r=random(1, 200, 200, seed=1) / 15,
    )
    inputs = [random(n, 400, 200) for n in (steps, steps + 3, steps + 1, steps + 1)]
    with checks.running_on(backend.prepare(MODEL, "CPU")._runtime.engine) as modules:
        rep = backend.prepare(model)
        results = [rep.run(x) for x in inputs]
    assert modules[-1].counters
    assert_close(results, [backend.run_model(model, x, "numpy") for x in inputs])


def in_a_worker(rep):
    before = psutil.Process().num_threads()
    return rep.run(X)[0], rep.engine, psutil.Process().num_threads() - before


def map_over_forked_workers():
    rep = backend.prepare(MODEL, threads=2)
    expected = rep.run(X)[0]
    with multiprocessing.get_context("fork").Pool(1) as workers:
        result, engine, helpers = workers.apply(in_a_worker, [rep])
    assert_close(result, expected, 0)
    print(engine, helpers)


@posix_only
def test_a_forked_worker_starts_helpers_of_its_own():
    if backend.supports_device("GPU"):
        pytest.skip("the default device is a GPU")
    assert call(map_over_forked_workers, ONNX_PLAIDML_DEVICE="") == "native 1"
