"""Large copies go through pinned memory, here on a device that is told to act as a card."""

import concurrent.futures
import gc
import os
import signal
import sys
import threading

import numpy as np
import pytest

from onnx_plaidml import DeviceError, backend
from onnx_plaidml.engines import choice
from tests.engines.gpu import checks
from tests.faults.child import call, posix_only
from tests.support import parse

cl = pytest.importorskip("pyopencl")

from onnx_plaidml.engines.opencl import pinned  # noqa: E402
from onnx_plaidml.engines.opencl.engine import OpenCLEngine  # noqa: E402

MODEL = "g (float[n] a, float[n] b) => (sum, gap) { sum = Add(a, b)  gap = Sub(a, b) }"
PIECE = pinned.PIECE_BYTES // 4
RING = PIECE * pinned.PIECES


class Card:
    """The model on a device of its own, and what is asked of the driver meanwhile."""

    def __init__(self, monkeypatch):
        self.mappings, self.copies, self.before_copy = [], [], lambda: None
        enqueue_copy, enqueue_map_buffer = cl.enqueue_copy, cl.enqueue_map_buffer

        def copy(queue, target, source, **options):
            self.before_copy()
            address = (target if isinstance(target, np.ndarray) else source).ctypes.data
            self.copies.append(any(address in mapping for mapping in self.mappings))
            return enqueue_copy(queue, target, source, **options)

        def map_buffer(queue, memory, *arguments):
            assert memory.flags & cl.mem_flags.ALLOC_HOST_PTR
            cells, event = enqueue_map_buffer(queue, memory, *arguments)
            self.mappings.append(range(cells.ctypes.data, cells.ctypes.data + cells.nbytes))
            return cells, event

        usual = choice.open_engine(None, "opencl")
        monkeypatch.setenv("ONNX_PLAIDML_SCHEDULES", "gpu")
        monkeypatch.setattr(cl, "enqueue_copy", copy)
        monkeypatch.setattr(cl, "enqueue_map_buffer", map_buffer)
        self._engine = OpenCLEngine(usual.device, usual._handle)
        self.rep = self.prepare()

    def prepare(self):
        with checks.running_on(self._engine):
            rep = backend.prepare(parse(MODEL))
        for cells in (5, 6, 7):
            check(rep, cells)
        self.copies.clear()
        return rep


@pytest.fixture
def card(opencl, monkeypatch):
    return Card(monkeypatch)


def check(rep, cells, seed=0, **options):
    """No two cells are equal, so a piece in the wrong place shows."""
    a, b = np.arange(cells, dtype=np.float32), np.arange(2 * cells, dtype=np.float32)[::-2] + seed
    for got, want in zip(rep.run([a, b], **options), [a + b, a - b], strict=True):
        assert np.array_equal(got, want)


def test_small_copies_pin_nothing(card):
    check(card.rep, pinned.SMALLEST_COPY // 4 - 1)
    assert (card.mappings, card.copies) == ([], [False] * 4)


@pytest.mark.parametrize("on_device", [False, True])
def test_copies_of_any_size_go_through_the_same_few_pieces(card, on_device):
    for seed, cells in enumerate([pinned.SMALLEST_COPY // 4, PIECE, PIECE + 1, RING + 3]):
        card.copies.clear()
        check(card.rep, cells, seed, on_device=on_device)
        assert card.copies == [True] * 4 * -(-cells // PIECE)
    check(card.prepare(), PIECE)
    assert len(card.mappings) == 1


def test_threads_beyond_the_bound_copy_without_it(card):
    threads = pinned.MOST_RINGS + 2
    reps, meeting = [card.prepare() for _ in range(threads)], threading.Barrier(threads)
    card.before_copy = lambda: meeting.wait(60)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        list(pool.map(check, reps, [PIECE] * threads, range(threads)))
    assert len(card.mappings) == pinned.MOST_RINGS
    assert card.copies.count(True) >= 4 * pinned.MOST_RINGS and False in card.copies


@pytest.mark.parametrize("failure", [KeyboardInterrupt, cl.RuntimeError])
def test_runs_that_are_cut_short_do_not_use_it_up(card, failure):
    for spared in range(8):

        def fail(spared=spared):
            if len(card.copies) == spared:
                raise failure("lost")

        card.before_copy = fail
        card.copies.clear()
        with pytest.raises((KeyboardInterrupt, DeviceError), match="lost"):
            check(card.rep, PIECE + 1, spared)
    gc.collect()
    card.before_copy = card.copies.clear
    check(card.rep, PIECE + 1)
    assert card.copies == [True]


def test_a_driver_that_pins_nothing_is_asked_once(card, monkeypatch):
    asked = []

    def refuse(*_):
        asked.append(True)
        raise cl.RuntimeError("MAP_FAILURE")

    monkeypatch.setattr(cl, "enqueue_map_buffer", refuse)
    check(card.rep, PIECE + 1)
    assert (asked, card.copies) == ([True], [False] * 4)


def fork_and_exit():
    rep = backend.prepare(parse(MODEL), engine="opencl")
    check(rep, PIECE)
    if not (child := os.fork()):
        signal.alarm(60)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    check(rep, PIECE, 1)


@posix_only
@pytest.mark.slow
def test_a_process_and_its_forked_child_exit_cleanly(opencl):
    call(fork_and_exit, ONNX_PLAIDML_SCHEDULES="gpu")
