import errno
import os
import shutil
import time
from pathlib import Path

import pytest

from onnx_plaidml import DeviceError, InputError, backend, cache
from onnx_plaidml.engines.opencl import workspace
from tests.faults import child
from tests.faults.child import call, posix_only
from tests.support import assert_close, parse, random


def run_a_model(size=8, engine="opencl"):
    """Prints how many entries had to be made."""
    written, write = [], cache.write
    cache.write = lambda *entry: written.append(write(*entry))
    w, x = random(size, size), random(3, size)
    model = parse("g (float[n, k] x) => (y) { p = MatMul(x, w) y = MatMul(p, w) }", w=w)
    assert_close(backend.run_model(model, x, engine=engine), [x @ w @ w])
    print(len(written))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path / "cache of 模型"))
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    return cache.root()


def entries(folder):
    return sorted(folder.rglob("*.entry"))


def test_processes_fill_one_cache_together_and_a_later_one_builds_nothing(generating, folder):
    for process in [child.start(run_a_model, 8, generating) for _ in range(3)]:
        child.finish(process)
    assert entries(folder)
    assert call(run_a_model, 8, generating) == "0"


def test_a_corrupt_cache_is_rebuilt(generating, folder):
    made = call(run_a_model, 8, generating)
    for path in entries(folder):
        data = bytearray(path.read_bytes())
        data[len(data) // 2 :] = bytes(len(data) - len(data) // 2)
        path.write_bytes(data)
    assert [call(run_a_model, 8, generating) for _ in range(2)] == [made, "0"]


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's", "a folder"])
def test_a_damaged_entry_is_never_returned(folder, damage):
    cache.write("other", b"other data")
    [other] = entries(folder)
    cache.write("key", b"some data")
    [path] = set(entries(folder)) - {other}
    assert cache.read("key") == b"some data"
    data = path.read_bytes()
    path.unlink()
    if damage == "a folder":
        path.mkdir()
    else:
        forms = {"empty": b"", "cut": data[:-1], "flipped": data[:-1] + b"A"}
        path.write_bytes(forms.get(damage, other.read_bytes()))
    assert cache.read("key") is None
    cache.write("key", b"some data")
    assert cache.read("key") == (None if damage == "a folder" else b"some data")
    assert not list(folder.rglob(".draft-*"))


def run_with_failing_writes(code, size):
    """Permissions would not stop root, and a test cannot fill a disk."""
    write = Path.write_bytes

    def write_elsewhere(path, data):
        if path.is_relative_to(cache.root()):
            raise OSError(code, os.strerror(code))
        return write(path, data)

    Path.write_bytes = write_elsewhere
    run_a_model(size)


@pytest.mark.parametrize("code", [errno.EROFS, pytest.param(errno.ENOSPC, marks=pytest.mark.slow)])
def test_a_cache_that_is_read_only_or_full_is_still_read(opencl, folder, code):
    call(run_a_model)
    before = entries(folder)
    assert call(run_with_failing_writes, code, 8) == "0"
    call(run_with_failing_writes, code, 9)
    assert sorted(path for path in folder.rglob("*") if path.is_file()) == before


def test_neither_a_cache_folder_nor_a_home_is_needed(opencl, tmp_path):
    (tmp_path / "file").touch()
    nowhere = tmp_path / "file" / "folder"
    call(run_a_model, ONNX_PLAIDML_CACHE_DIR=nowhere, HOME=nowhere, XDG_CACHE_HOME=nowhere)


def compile_for_ever():
    for size in range(8, 1000):
        run_a_model(size)


@posix_only
def test_a_kill_costs_only_a_rebuild_and_its_leavings_are_removed(opencl, folder, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    process = child.start(compile_for_ever, TMPDIR=temporary, PYTHONUNBUFFERED=1)
    assert process.stdout.readline()
    time.sleep(0.2)
    [left] = temporary.iterdir()
    os.utime(left, (0, 0))
    workspace._remove_abandoned(temporary)
    assert left.exists()
    process.kill()
    process.communicate()
    os.utime(left, (0, 0))
    call(run_a_model, 9, TMPDIR=temporary)
    assert not list(temporary.iterdir())


def lose_all_folders_meanwhile():
    rep = backend.prepare(parse("g (float[n] x) => (y) { y = Neg(x) }"), engine="opencl")
    for size in (3, 4, 2**23):  # PoCL compiles again for a large launch
        assert_close(rep.run(random(size)), [-random(size)])
        for folder in (cache.root(), workspace.folder()):
            shutil.rmtree(folder, ignore_errors=True)


@posix_only
def test_the_cache_may_be_deleted_under_a_running_process(opencl, folder):
    call(lose_all_folders_meanwhile, ONNX_PLAIDML_SCHEDULES="gpu")


def test_the_cache_is_bounded_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_BYTES", "2e5")
    cache.write("used", bytes(8000))
    [used] = entries(folder)
    strangers = [used.with_name("notes.txt"), folder / "tuning.json"]
    draft = used.with_name(".draft-of-a-killed-process")
    for path in (*strangers, draft):
        path.write_bytes(bytes(100))
    for number in range(100):
        for path in used.parent.iterdir():  # clocks are too coarse to order them
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
        assert cache.read("used")
        cache.write(str(number), bytes(8000))
        assert sum(path.stat().st_size for path in entries(folder)) <= 200_000
    cache.write("too large", bytes(300_000))
    assert [bool(cache.read(key)) for key in ("0", "99", "too large")] == [False, True, False]
    assert [path.exists() for path in (*strangers, draft)] == [True, True, False]
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_BYTES", "plenty")
    with pytest.raises(InputError, match="CACHE_BYTES must be a number"):
        cache.write("key", b"")


def test_a_full_disk_is_an_error_before_the_driver_can_abort(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(DeviceError, match="disk is full"):
        workspace.require_usable(tmp_path)


def test_tuning_results_that_cannot_be_saved_still_serve_this_process(folder):
    from onnx_plaidml.engines.runtime.tuning.store import Record, Store

    folder.touch()
    with pytest.warns(UserWarning, match="cannot be saved"):
        Store({"name": "card"}).write("problem", Record("a product", speedup=2))
    assert Store({"name": "card"}).read()["problem"].speedup == 2
