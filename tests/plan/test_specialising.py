"""Hot shapes get kernels of their own, in the background, and that harms nothing."""

import logging
import os
import pickle
import signal
import sys
import threading
import time

import pytest

from onnx_plaidml import InputError, backend, background
from onnx_plaidml.plan import family, heat
from onnx_plaidml.plan.generalising import VariantMaker
from tests.faults.child import call, posix_only
from tests.plan.test_variants import attention, step, variants_of
from tests.support import assert_close, oracle, parse, random

MODEL = parse("g (float[n,24] x) => (y) { p = MatMul(x, w) y = Softmax(p) }", w=random(24, 48))


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(heat, "HOT_SECONDS", 0)
    yield
    background.wait()


def serving(rep, feeds):
    [only] = rep._plan.steps
    return only.variant_for([feeds[name] for name in only.inputs])[0].blueprint


def warm(rep, feeds):
    results = [rep.run(feeds) for _ in range(heat.FEWEST_RUNS)]
    background.wait()
    return results


def test_a_hot_shape_is_swapped_in_and_others_stay_open(generating, caplog):
    caplog.set_level(logging.INFO, "onnx_plaidml")
    rep, feeds = backend.prepare(MODEL, engine=generating), {"x": random(5, 24)}
    switch = sys.getswitchinterval()
    for result in (*warm(rep, feeds), rep.run(feeds)):
        assert_close(result, oracle(MODEL, feeds))
    assert serving(rep, feeds).pattern == (5, 24)
    assert not serving(rep, {"x": random(6, 24)}).is_specialised
    assert rep._runtime.compilations <= 1
    assert sum(message.startswith("Compiled") for message in caplog.messages) <= 1
    assert sys.getswitchinterval() == switch


def test_decoding_fixes_the_one_token_and_leaves_the_cache_open(native):
    rep = backend.prepare(attention(), engine="native")
    for past in range(2 * heat.FEWEST_RUNS):
        rep.run(step(1, past))
    background.wait()
    for feeds in step(1, 500), step(1, 0):
        assert serving(rep, feeds).is_specialised
        assert_close(rep.run(feeds), oracle(attention(), feeds))
    assert not serving(rep, step(2, 5)).is_specialised
    for _ in range(10):
        warm(rep, feeds := step(1, 9))
    assert not serving(rep, feeds).fixable


def test_shapes_that_never_recur_are_not_specialised(native):
    rep = backend.prepare(MODEL, engine="native")
    for rows in range(200, 0, -1):
        rep.run(random(rows, 24))
    background.wait()
    assert len(variants_of(rep)) == 1


def test_kernels_are_scheduled_again_for_sizes_that_have_grown(native):
    rep = backend.prepare(MODEL, engine="native")
    for rows in 2, *range(900, 900 + 8 * heat.FEWEST_RUNS):
        rep.run(random(rows, 24))
        background.wait()
    feeds = {"x": random(1234, 24)}
    assert serving(rep, feeds).dimensions.examples["N0"] >= 900
    assert len(variants_of(rep)) == 2
    assert_close(rep.run(feeds), oracle(MODEL, feeds))


def test_without_specialising_a_repeated_run_keeps_its_bits(native):
    original = backend.prepare(MODEL, engine="native", specialise=False)
    for rep in original, pickle.loads(pickle.dumps(original)):
        feeds = {"x": random(5, 24)}
        assert len({y.tobytes() for _ in range(3) for (y,) in warm(rep, feeds)}) == 1
        assert not serving(rep, feeds).is_specialised
    with pytest.raises(InputError, match="specialise is True or False"):
        backend.prepare(MODEL, specialise="never")


def test_shapes_can_be_specialised_at_once_and_are_bounded():
    rep = backend.prepare(MODEL, engine="numpy")
    rep.run(random(50, 24))
    for rows in range(1, 2 * family.MAX_SPECIALISED):
        feeds = {"x": random(rows, 24)}
        rep.specialise(feeds)
        assert serving(rep, feeds).pattern == (rows, 24)
    assert len(variants_of(rep)) == 1 + family.MAX_SPECIALISED


def test_a_failure_in_the_background_leaves_the_shape_served(native, monkeypatch, caplog):
    def fail(*_):
        raise MemoryError("no room")

    caplog.set_level(logging.INFO, "onnx_plaidml")
    rep, feeds = backend.prepare(MODEL, engine="native"), {"x": random(11, 24)}
    (before,) = rep.run(feeds)
    monkeypatch.setattr(VariantMaker, "make", fail)
    warm(rep, feeds)
    assert any("specialising failed: no room" in message for message in caplog.messages)
    assert_close(rep.run(feeds)[0], before, 0)


def begin_endless_specialising():
    """Gives a model whose specialising is under way, and spends its time holding a lock."""
    heat.HOT_SECONDS = 0
    rep, begun, lock = backend.prepare(MODEL, engine="native"), threading.Event(), threading.Lock()
    rep.run(random(13, 24))
    make = VariantMaker.make

    def endless(*_):
        VariantMaker.make = make
        begun.set()
        while True:
            with lock:
                time.sleep(0.01)
            background.checkpoint()

    VariantMaker.make = endless
    while not begun.is_set():
        rep.run(random(13, 24))
    return rep, lock


def exit_while_specialising():
    begin_endless_specialising()
    print("done")


def fork_while_specialising():
    rep, lock = begin_endless_specialising()
    feeds, switch = {"x": random(13, 24)}, 0.005
    if not (child := os.fork()):
        is_clean = not lock.locked() and sys.getswitchinterval() == pytest.approx(switch)
        warm(rep, feeds), warm(rep, feeds)
        os._exit(0 if is_clean and serving(rep, feeds).is_specialised else 1)
    print(os.waitpid(child, 0)[1])


def interrupt_while_specialising():
    rep, _ = begin_endless_specialising()
    (before,) = rep.run(x := random(13, 24))
    try:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            rep.run(x)
    except KeyboardInterrupt:
        assert_close(rep.run(x)[0], before, 0)
        print("done")


@posix_only
@pytest.mark.parametrize(
    ("function", "printed"),
    [
        (exit_while_specialising, "done"),
        (fork_while_specialising, "0"),
        (interrupt_while_specialising, "done"),
    ],
)
def test_the_process_is_not_held_up(native, function, printed):
    assert call(function) == printed
