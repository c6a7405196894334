"""The worker's life: crashes, threads, forks, Ctrl-C, leaks and exit."""

import concurrent.futures
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

from onnx_plaidml import DeviceError, backend
from onnx_plaidml.engines.plaidml import connection
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER
from onnx_plaidml.engines.plaidml.process import Process
from tests.support import assert_close, parse, random

MODEL = parse("g (float[3] x) => (float[3] y) { y = Mul (x, w) }", w=random(3, seed=1))
X = random(3)
ENDLESS = "O[k : 3] = +(A[i - j] * B[k]), i < 4000000000, j < 4000000000"
PRELUDE = """
import os, sys, threading, time
import numpy as np, onnx
from onnx_plaidml import backend
from onnx_plaidml.engines.plaidml.connection import WORKER
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["" : 17]>
    g (float[2] x) => (float[2] y) { y = Neg (x) }''')
x = np.array([1, 2], np.float32)
"""


def assert_works(rep):
    assert_close(rep.run(X), [X * random(3, seed=1)])


def raw(statement):
    vector = np.dtype(np.float32), (3,)
    code = f"function (A, B) -> (O) {{ {statement}; }}"
    return -1, CPU_ID, code, {}, {"A": vector, "B": vector}, {"O": vector}


def run_script(folder, body):
    """Run a script that has no `__main__` guard, and return what it prints."""
    script = folder / "script.py"
    script.write_text(PRELUDE + textwrap.dedent(body))
    command = [sys.executable, "-W", "error::ResourceWarning", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_crash_is_an_error_and_the_next_call_works(llvm_cpu):
    rep = backend.prepare(MODEL, CPU_ID)
    with pytest.raises(DeviceError, match="process ended"):
        WORKER.call("load", *raw("O = erf(A) + B"))
    assert_works(rep)


def test_a_hang_is_an_error_and_the_next_call_works(llvm_cpu, monkeypatch):
    rep = backend.prepare(MODEL, CPU_ID)
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="no answer came"):
        patch.setenv("ONNX_PLAIDML_TIMEOUT", "0.5")
        WORKER.call("load", *raw(ENDLESS))
    assert_works(rep)


def test_a_worker_that_was_killed_between_calls_is_replaced(llvm_cpu):
    rep = backend.prepare(MODEL, CPU_ID)
    WORKER._process.child.kill()
    WORKER._process.child.wait()
    assert_works(rep)


def test_threads_get_the_same_bits_as_a_lone_run(llvm_cpu):
    text = "g (float[T, 1, 3] x) => (y) { y = GRU <hidden_size = 2> (x, w, r) }"
    recurrent = parse(text, w=random(1, 6, 3), r=random(1, 6, 2))
    summing = parse("g (float[T, 1, 3] x) => (y) { y = ReduceSum (x) }")
    reps = [backend.prepare(model, CPU_ID) for model in (recurrent, summing)]
    jobs = [(rep, random(4, 1, 3, seed=seed)) for seed in range(30) for rep in reps]

    def bits(job):
        return job[0].run(job[1])[0].tobytes()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:  # which also race to compile
        together = list(pool.map(bits, jobs))
    WORKER.stop()
    assert together == list(map(bits, jobs))
    assert len(set(together)) == len(jobs)


@pytest.mark.parametrize("method", ["load", "run"])
def test_ctrl_c_ends_a_call_that_would_never_return(llvm_cpu, monkeypatch, method):
    post = Process.post

    def stall(process, name, *arguments):
        if name == method:
            post(process, "load", *raw(ENDLESS))
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        return post(process, name, *arguments)

    rep = backend.prepare(parse("g (float[n] x) => (y) { y = Neg (x) }"), CPU_ID)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Process, "post", stall)
        rep.run(X + 1)
    assert_close(rep.run(X), [-X])


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal to one process")
def test_the_worker_outlives_the_terminals_ctrl_c(llvm_cpu):
    rep = backend.prepare(MODEL, CPU_ID)
    first = WORKER._process
    first.child.send_signal(signal.SIGINT)
    assert_works(rep)
    assert WORKER._process is first


def test_a_dropped_model_is_freed_without_a_further_call(llvm_cpu):
    rep = backend.prepare(MODEL, CPU_ID)
    key = max(WORKER._compile_seconds)
    WORKER.call("run", key, {})
    del rep
    gc.collect()
    with pytest.raises(DeviceError, match="KeyError"):
        WORKER.call("run", key, {})


def test_a_worker_is_renewed_once_dropped_models_outweigh_the_others(new_worker, monkeypatch):
    monkeypatch.setattr(connection, "_RENEWAL_SECONDS", 0)
    rep = backend.prepare(MODEL, CPU_ID)
    first = WORKER._process
    for size in range(4, 200):
        backend.prepare(parse(f"g (float[{size}] x) => (y) {{ y = Neg (x) }}"), CPU_ID)
        gc.collect()
        if WORKER._process is not first:
            break
    assert first.child.returncode is not None
    assert_works(rep)


@pytest.mark.slow
def test_200_models_leak_nothing_here_or_in_the_worker(new_worker, monkeypatch):
    psutil = pytest.importorskip("psutil")
    monkeypatch.setattr(connection, "_RENEWAL_SECONDS", 1)
    here, usage = psutil.Process(), []
    for size in range(250_000, 250_200):
        model = parse(f"g (float[{size}] x) => (y) {{ y = Mul (x, w) }}", w=random(size))
        backend.run_model(model, random(size), CPU_ID)
        gc.collect()
        family = here.children()
        files = here.num_handles() if sys.platform == "win32" else here.num_fds()
        megabytes = [sum(p.memory_info().rss for p in group) / 1e6 for group in ([here], family)]
        usage.append([*megabytes, files, len(family), threading.active_count()])
    growth = np.max(usage[150:], axis=0) - np.max(usage[:50], axis=0)
    assert (growth <= [10, 20, 0, 0, 0]).all(), growth


@pytest.mark.parametrize("value", ["soon", "0", "nan"])
def test_a_bad_timeout_is_named(llvm_cpu, monkeypatch, value):
    monkeypatch.setenv("ONNX_PLAIDML_TIMEOUT", value)
    with pytest.raises(DeviceError, match="ONNX_PLAIDML_TIMEOUT must be"):
        backend.prepare(MODEL, CPU_ID)


def test_a_script_without_a_guard_never_loads_plaidml_itself(llvm_cpu, tmp_path):
    body = """
        print(*backend.run_model(model, [x], "llvm_cpu.0")[0], "plaidml" in sys.modules)
    """
    assert run_script(tmp_path, body) == ["-1.0", "-2.0", "False"]


def test_the_default_path_starts_no_worker(opencl, tmp_path):
    body = """
        import warnings; warnings.simplefilter("ignore")
        for device in (None, "GPU"):
            backend.prepare(model, device)
        backend.supports_device("CUDA")
        print(WORKER._process)
    """
    assert run_script(tmp_path, body) == ["None"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_gets_a_worker_of_its_own(llvm_cpu, tmp_path):
    body = """
        import warnings; warnings.simplefilter("ignore")
        rep = backend.prepare(model, "llvm_cpu.0")
        first = WORKER._process.child.pid
        if child := os.fork():
            os.waitpid(child, 0)
        print(rep.run(x)[0][1], WORKER._process.child.pid == first, flush=True)
    """
    assert run_script(tmp_path, body) == ["-2.0", "False", "-2.0", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_and_an_exit_amid_another_threads_runs(llvm_cpu, tmp_path):
    body = """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        rep = backend.prepare(model, "llvm_cpu.0")
        first, runs = WORKER._process, threading.Semaphore(0)
        def serve():
            while True:
                assert rep.run(x)[0][1] == -2
                runs.release()
        threading.Thread(target=serve, daemon=True).start()
        for child_runs in (False, False, False, True):
            runs.acquire()
            if not (child := os.fork()):
                sys.exit(int(rep.run(2 * x)[0][1] != -4) if child_runs else 0)
            print(os.waitpid(child, 0)[1], flush=True)
        print(WORKER._process is first)
    """
    assert run_script(tmp_path, body) == ["0", "0", "0", "0", "True"]


@pytest.mark.skipif(sys.platform == "win32", reason="passes a pipe by its number")
def test_a_busy_worker_ends_with_a_parent_that_dies(llvm_cpu, tmp_path):
    # The worker inherits the script's standard output here, which ends only when both have ended.
    body = """
        import functools, subprocess
        subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[os.dup(1)])
        backend.prepare(model, "llvm_cpu.0")
        threading.Timer(0.5, os._exit, [0]).start()
        print("busy", flush=True)
        vector = x.dtype, (2,)
        code = "function (A) -> (O) { O[k : 2] = +(A[i - j]), i < 4000000000, j < 4000000000; }"
        WORKER.call("load", -1, "llvm_cpu.0", code, {}, {"A": vector}, {"O": vector})
        print("finished", flush=True)
    """
    assert run_script(tmp_path, body) == ["busy"]
