"""What would make PoCL abort or hang while it compiles is an error, and the next run works."""

import contextlib
import mmap
import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import pytest

from onnx_plaidml import DeviceError, backend
from onnx_plaidml.engines import choice
from tests.faults.child import call, cap, linux_only
from tests.support import assert_close, parse, random


@contextlib.contextmanager
def children_ignored():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    yield "SIGCHLD"
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


@contextlib.contextmanager
def limit_restored(name):
    import resource

    limit = resource.getrlimit(getattr(resource, name))
    yield lambda most: resource.setrlimit(getattr(resource, name), (most, limit[1]))
    resource.setrlimit(getattr(resource, name), limit)


@contextlib.contextmanager
def no_descriptors():
    with limit_restored("RLIMIT_NOFILE") as set_limit:
        os.close(first_free := os.open(os.devnull, os.O_RDONLY))
        set_limit(first_free + 1)
        yield "more files"


@contextlib.contextmanager
def little_memory():
    with limit_restored("RLIMIT_AS"):
        cap(80 * 2**20)
        yield "MB of memory"


@contextlib.contextmanager
def no_mappings():
    mappings = []
    with contextlib.suppress(OSError):
        while True:
            mappings.append(mmap.mmap(-1, 1))
    del mappings[-16:]
    yield "no memory mappings"
    mappings.clear()


@contextlib.contextmanager
def full_disk():
    with mock.patch.object(shutil, "disk_usage", return_value=mock.Mock(free=1000)):
        yield "disk is full"


def compile_in_want(device):
    next(c for c in choice.candidates("opencl") if c.device.id == device).trust()  # saves time
    model = parse("g (float[n] x) => (y) { y = Neg(x) }")
    rep = backend.prepare(model, device)
    shortages = [children_ignored, no_descriptors, little_memory, full_disk]
    if int(Path("/proc/sys/vm/max_map_count").read_text()) < 2**17:  # some systems allow billions
        shortages.append(no_mappings)
    for sizes in [(40, 44, 48), (2**20,)]:  # a first build, then a first large launch
        x = random(sizes[0])
        for shortage in shortages:
            with shortage() as words, pytest.raises(DeviceError, match=words):
                rep.run(x)
        for size in sizes:
            assert_close(rep.run(random(size)), [-random(size)])
    with no_descriptors():  # nothing is left to compile
        assert_close(rep.run(x), [-x])


@linux_only
def test_a_shortage_is_an_error(opencl):
    engine = choice.open_engine(None, opencl)
    if "PoCL" not in engine.driver.identity["platform"]:
        pytest.skip("other drivers report these themselves")
    # The GPU's schedules make a large launch of a small tensor.
    call(compile_in_want, engine.device.id, ONNX_PLAIDML_SCHEDULES="gpu")
