"""The GPU schedules on the default OpenCL device, whatever it is, and what they ask of a device."""

import dataclasses

import numpy as np
import pytest

from onnx_plaidml import backend, dtypes, tile, zoo
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines import choice
from onnx_plaidml.errors import FallbackWarning
from tests.engines.gpu import checks, problems
from tests.support import assert_close, node_model, oracle, parse, random

pytestmark = pytest.mark.usefixtures("opencl")


@pytest.fixture
def cl():
    return pytest.importorskip("pyopencl")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("problem", problems.PROBLEMS, ids=lambda problem: problem.__name__)
def test_random_shapes(problem, seed):
    model, feeds = problem(np.random.default_rng(seed))
    if choice.open_engine(None, "opencl").supports(next(iter(feeds.values())).dtype):
        checks.check_model(model, [feeds], gpu_target())
    else:
        pytest.skip("the device lacks the type")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "shufflenet", "squeezenet"])
def test_whole_networks(name):
    model = zoo.light_model(name)
    feeds = {model.graph.input[0].name: random(1, 3, 224, 224)}
    with checks.scheduled_for(gpu_target()):
        assert_close(backend.run_model(model, feeds), oracle(model, feeds), 1e-3)


def test_a_variable_forces_the_schedules(monkeypatch):
    from onnx_plaidml.engines.opencl.engine import target_for

    handle = choice.open_engine(None, "opencl")._handle  # first, since the engine is kept
    monkeypatch.setenv("ONNX_PLAIDML_SCHEDULES", "gpu")
    assert not target_for(handle).is_cpu


def test_a_warm_run_only_moves_its_inputs_and_outputs(cl, monkeypatch):
    model = parse(
        """g (float[9, 32] a, float[9, 32] b) => (float[9, 32] y, float[9, 32] z) {
            product = MatMul(a, w)
            y = Softmax(product)
            mixed = MatMul(y, w)
            z = Add(mixed, b)
        }""",
        w=random(32, 32),
    )
    feeds, calls = [random(9, 32), random(9, 32, seed=1)], []

    def watch(name, label):
        original = getattr(cl, name)

        def spy(*arguments, **options):
            calls.append(label(*arguments, **options))
            return original(*arguments, **options)

        monkeypatch.setattr(cl, name, spy)

    def transfer(queue, destination, source, is_blocking=True):
        return "wait" if is_blocking else "up" if isinstance(source, np.ndarray) else "down"

    with checks.scheduled_for(gpu_target()):
        rep = backend.prepare(model)
    rep.run(feeds)
    watch("enqueue_copy", transfer)
    watch("Buffer", lambda *_, **__: "allocate")
    rep.run(feeds)
    assert calls == ["up"] * 2 + ["down"] * 2


def test_a_driver_that_refuses_large_groups_gets_small_ones(cl, monkeypatch):
    launch = cl.enqueue_nd_range_kernel

    def refuse_large(queue, kernel, items, group):
        return launch(queue, kernel, items, group if group[0] <= 32 else (2**20,))

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", refuse_large)
    model, feeds = node_model("MatMul", [random(64, 16), random(16, 64)], 17)
    with pytest.warns(FallbackWarning, match="small work-groups"):
        checks.check_model(model, [feeds], gpu_target())


def test_a_product_before_a_sum_of_two_is_still_tiled():
    model = parse(
        """g (float[16, 8] x) => (float[16, 16] y) {
            first = MatMul(x, w)
            second = MatMul(x, u)
            y = Add(first, second)
        }""",
        w=random(8, 16),
        u=random(8, 16, seed=1),
    )
    assert checks.model_schedules(model, [{"x": random(16, 8)}], gpu_target()) == ["product"] * 2


def matrix_product(rows, depth, columns):
    a = tile.placeholder("a", [rows, depth], dtypes.FLOAT32)
    b = tile.placeholder("b", [depth, columns], dtypes.FLOAT32)
    m, k, n = tile.Index("m", rows), tile.Index("k", depth), tile.Index("n", columns)
    return tile.Program((a, b), (tile.sum_over((m, n), a[m, k] * b[k, n]),))


@pytest.mark.parametrize("rows, is_long", [(2**20, False), (2**26, True)])
def test_only_huge_tensors_get_64_bit_indexes(rows, is_long):
    (launch,) = checks.module_for(matrix_product(rows, 64, 64), gpu_target()).launches
    assert launch.has_long_indexes == is_long


def test_partial_sums_stay_within_the_largest_allocation():
    program = matrix_product(32, 16384, 64)
    roomy, tight = (dataclasses.replace(gpu_target(), largest_buffer=n) for n in (2**20, 2**13))
    assert [len(checks.module_for(program, target).steps) for target in (roomy, tight)] == [2, 1]
