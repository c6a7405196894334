"""The native engine asks nothing of the machine but memory."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from onnx_plaidml import Error, backend
from tests.faults import child
from tests.faults.child import call, cap, linux_only, posix_only
from tests.support import assert_close, parse, random

pytestmark = pytest.mark.usefixtures("native")

W = random(64, 64)
MODEL = parse("g (float[n, 64] x) => (y) { p = MatMul(x, w) y = Sin(p) }", w=W)


def check(rep, rows):
    x = random(rows, 64)
    assert_close(rep.run(x), [np.sin(x @ W)], 1e-4)


def run_by_default():
    rep = backend.prepare(MODEL)
    for rows in (2, 3, 5000):
        check(rep, rows)
    print(rep.device)


@pytest.fixture
def cold(tmp_path):
    """Variables for a process with an empty cache."""
    if backend.supports_device("GPU"):
        pytest.skip("the default device is a GPU")
    return {"ONNX_PLAIDML_CACHE_DIR": tmp_path / "cache", "ONNX_PLAIDML_DEVICE": ""}


def test_it_is_the_default_with_no_driver_and_no_program_on_the_path(cold, tmp_path):
    assert call(run_by_default, **cold, OCL_ICD_VENDORS=tmp_path, PATH=tmp_path) == "native.0"


def ignore_children():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    run_by_default()


@posix_only
def test_sigchld_may_be_ignored(cold):
    assert call(ignore_children, **cold) == "native.0"


def run_out_of_files():
    import resource

    rep = backend.prepare(MODEL)
    check(rep, 2)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # every write fails, as on a full disk
    check(rep, 3)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.suppress(OSError):
        while True:
            os.open(os.devnull, os.O_RDONLY)
    for rows in (1, 100_000):
        check(rep, rows)


@posix_only
def test_it_compiles_with_a_full_disk_and_no_descriptors_left(cold):
    call(run_out_of_files, **cold)


@linux_only
def test_a_read_only_root_whose_writable_folders_cannot_run_programs(cold, tmp_path):
    def confined(*command):
        mounts = ["--ro-bind", "/", "/", "--proc", "/proc"]
        return subprocess.run(["bwrap", *mounts, *command], capture_output=True, text=True)

    if not shutil.which("bwrap") or confined("true").returncode:
        pytest.skip("needs bubblewrap, and leave to use it")
    script = "from tests.faults.test_native import *; run_by_default()"
    variables = {**cold, "TMPDIR": tmp_path, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["env", *(f"{name}={value}" for name, value in variables.items())]
    done = confined(*command, sys.executable, "-c", script)
    assert (done.returncode, done.stdout) == (0, "native.0\n"), done.stderr


def compile_with_little_memory():
    import resource

    outcomes = set()
    for megabytes in (0, 2, 10, 30, 55, 70, 120):
        model = parse("g (float[n, 64] x) => (y) { p = MatMul(x, w) y = Softmax(p) }", w=W)
        rep, x = backend.prepare(model, "CPU"), random(200 + megabytes, 64)
        cap(megabytes << 20)
        try:
            outcomes.add(type(rep.run(x)).__name__)
        except Error as error:
            outcomes.add("memory" if "memory" in str(error) else repr(error))
        resource.setrlimit(resource.RLIMIT_AS, (resource.getrlimit(resource.RLIMIT_AS)[1],) * 2)
        assert_close(rep.run(x), backend.run_model(model, x, "numpy"))
    print(*sorted(outcomes))


@linux_only
def test_running_out_of_memory_in_the_compiler_is_our_error(cold):
    assert call(compile_with_little_memory, **cold) == "Outputs memory"


def one_endless_kernel(threads):
    """At 200,000 rows it would take minutes."""
    model = parse(
        """g (float[n, 1] x) => (y) {
            t = Transpose(x)  all = Mul(x, t)  s = Sin(all)  y = ReduceSum<keepdims=0>(s, across)
        }""",
        across=np.int64([1]),
    )
    rep, x = backend.prepare(model, "CPU", threads=threads), random(300, 1)
    for rows in (200, 300):
        expected = rep.run(x[:rows])
    variant = rep._plan.steps[0].variant_for([x])[0]
    (name,) = variant.executable.module.examples
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            print("started", flush=True)
            variant.executable.run([np.ones((200_000, 1), "f")], {name: 200_000})
        assert_close(rep.run(x), expected, 0)


@posix_only
@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_long_kernel_and_the_next_run_works(threads):
    process = child.start(one_endless_kernel, threads)
    for _ in range(2):
        assert process.stdout.readline() == "started\n"
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
    process.wait(60)
    child.finish(process)
