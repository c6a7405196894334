import concurrent.futures
import sys
import threading

import numpy as np
import pytest

from onnx_plaidml import InputError, backend
from tests.faults.child import call
from tests.support import assert_close, parse, random


def network(seed=0):
    """Sums, a scatter with collisions, a check and a host step between two segments."""
    return parse(
        """g (float[n, 16] x, int64[n, 16] i) => (y) {
            p = MatMul(x, w)  s = Softmax<axis = 0>(p)
            t = ScatterElements<axis = 1, reduction = "add">(s, i, p)
            keep = Greater(t, s)  at = NonZero(keep)  f = Cast<to = 1>(at)
            m = ReduceSum(f)  y = Add(t, m)
        }""",
        w=random(16, 16, seed=seed),
    )


def feeds(n, seed):
    return [random(n, 16, seed=seed), random(n, 16, dtype=np.int64, seed=seed)]


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        yield threads
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("n", [9, 5000])
def test_runs_are_bit_identical_alone_and_in_threads(engine, pool, n):
    rep = backend.prepare(network(), engine=engine, dimensions={"n": n})

    def run(seed):
        return rep.run(feeds(n, seed % 4))[0].tobytes()

    alone = [run(seed) for seed in range(4)]
    assert len(set(alone)) == 4
    assert [run(seed) for seed in range(8)] == alone * 2
    assert list(pool.map(run, range(48))) == alone * 12


def test_threads_share_models_that_compile_and_fail_meanwhile(engine, pool):
    reps = list(pool.map(lambda seed: backend.prepare(network(seed), engine=engine), range(3)))
    oracles = [backend.prepare(network(seed), engine="numpy") for seed in range(3)]

    def run(job):
        x, i = feeds(2 + job % 7, job)
        if job % 5 == 0:
            with pytest.raises(InputError, match="ScatterElements"):
                reps[job % 3].run([x, i + 99])
        return reps[job % 3].run([x, i])

    for job, got in enumerate(pool.map(run, range(120))):
        assert_close(got, oracles[job % 3].run(feeds(2 + job % 7, job)))


def start_in_threads():
    barrier = threading.Barrier(6)

    def first_use(seed):
        model = parse("g (float[3] x) => (y) { y = Mul(x, w) }", w=random(3, seed=seed))
        barrier.wait()
        rep = backend.prepare(model, engine="opencl")
        assert_close(rep.run(random(3)), [random(3) * random(3, seed=seed)])
        return rep._runtime.engine.driver.context.int_ptr

    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(first_use, range(6)))) == 1


def test_threads_may_be_the_first_to_open_a_device(opencl):
    call(start_in_threads)
