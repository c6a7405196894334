"""On a GPU, neither a work item nor a launch gets work without bound."""

from unittest import mock

import numpy as np
import pytest

from onnx_plaidml import backend, compiler, tile
from onnx_plaidml.compiler.ir.expressions import evaluator
from onnx_plaidml.compiler.ir.kernel import Branch, Loop
from onnx_plaidml.compiler.ir.module import Repetition
from onnx_plaidml.compiler.schedules.gpu import bounding
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.engines.opencl.printer import printer_for
from onnx_plaidml.tile.algebra import bounds
from onnx_plaidml.tile.sizes import present
from tests.engines.gpu import checks, problems
from tests.engines.gpu.test_oclgrind import batches
from tests.support import ints, node_model, parse, random

MILLION = 1_000_000
FEW_THOUSAND = 3000


def trips(statements):
    """How often one work item can come to the end of an innermost loop."""
    count = 0
    for statement in statements:
        if isinstance(statement, Loop):
            count += present(bounds(statement.count)[1]) * max(1, trips(statement.body))
        elif isinstance(statement, Branch):
            count += max(trips(statement.body), trips(statement.otherwise))
    return count


def most_trips(program, target):
    printer = printer_for(target)
    with mock.patch.object(printer, "print", wraps=printer.print) as printing:
        compiler.generate(program, target, printer)
    return max(trips(call.args[0].body) for call in printing.call_args_list)


def most_trips_of_each_compilation(model, feed_sets):
    counts = []

    class Generating(NumpyEngine):
        def compile(self, program, progress=None):
            counts.append(most_trips(program, gpu_target()))
            return super().compile(program)

    with checks.running_on(Generating()):
        rep = backend.prepare(model)
        for feeds in feed_sets:
            rep.run(feeds)
    return counts


def _scatter(reduction, dtype=np.float32):
    def inputs(x):
        return [np.zeros(3, dtype), np.zeros(x.size, np.int64), x.astype(dtype)]

    return "ScatterElements", inputs, {"reduction": reduction}


def _unpool_inputs(x):
    return [x.reshape(1, 1, -1), np.zeros((1, 1, x.size), np.int64)]


_TOP = {"outputs": 2, "constants": (1,)}
NODES = {
    "top 10": ("TopK", lambda x: [x, ints(10)], _TOP),
    "top all": ("TopK", lambda x: [x, ints(x.size)], {"outputs": 2}),
    "position": ("ArgMax", lambda x: [x], {}),
    "softmax": ("Softmax", lambda x: [x], {}),
    "running sum": ("CumSum", lambda x: [x, np.int64(0)], {"constants": (1,)}),
    "columns": ("CumProd", lambda x: [x.reshape(-1, 4), np.int64(0)], {"constants": (1,)}),
    "scatter": _scatter("none"),
    "scattered sum": _scatter("add"),
    "scattered count": _scatter("add", np.int32),
    "unpooling": ("MaxUnpool", _unpool_inputs, {"kernel_shape": [2]}),
}


@pytest.mark.parametrize("name", NODES)
def test_a_million_values_are_shared_out(name):
    """Also where kernels for open sizes were first made for short rows."""
    operator, inputs, options = NODES[name]
    cases = [
        node_model(operator, inputs(np.zeros(count, np.float32)), 26, **options)
        for count in (12, 20, MILLION)
    ]
    counts = most_trips_of_each_compilation(cases[0][0], [feeds for _, feeds in cases])
    assert len(counts) == 3 and counts[-1] <= FEW_THOUSAND
    (fixed,) = most_trips_of_each_compilation(cases[-1][0], [cases[-1][1]])
    assert fixed <= FEW_THOUSAND


def test_more_terms_than_an_index_counts_are_shared_out():
    x = tile.placeholder("x", [2**16], np.dtype(np.float32))
    cells = tile.along(x, 0, 2) * tile.along(x, 1, 2)
    total = tile.sum_over((), cells[tile.indexes("i", cells.shape)])
    assert most_trips(tile.Program((x,), (total,)), gpu_target()) <= 2**32 // gpu_target().threads


def test_a_huge_product_takes_several_launches():
    a, b = (tile.placeholder(name, [16384] * 2, np.dtype(np.float32)) for name in "ab")
    i, j, n = tile.indexes("i", [16384] * 3)
    program = tile.Program((a, b), (tile.sum_over((i, j), a[i, n] * b[n, j]),))
    (step,) = checks.module_for(program, gpu_target()).steps
    assert isinstance(step, Repetition)
    assert evaluator({})(step.trips) >= 32
    assert [launch.schedule for launch in step.body] == ["product"]


@pytest.mark.slow
def test_parts_and_slices_on_a_real_driver(opencl):
    model = parse(
        "g (int32[A, 1] a, int32[B] b) => (y) { both = Mul(a, b) y = ReduceSum(both) }", opset=18
    )
    with checks.scheduled_for(gpu_target(cores=1)) as modules:
        rep = backend.prepare(model)
        for rows, columns in [(20_001, 15_003), (20_500, 14_000), (3, 5)]:
            a, b = (random(n, dtype=np.int32) for n in (rows, columns))
            assert rep.run({"a": a[:, None], "b": b})[0].item() == a.sum() * b.sum()
    assert [type(module.steps[0]) for module in modules] == [Repetition] * 2


def check_with_low_limits(problem, seeds):
    """Whether some kernel was launched in slices."""
    steps = []
    for rng in map(np.random.default_rng, seeds):
        model, feeds = problem(rng)
        # Oclgrind goes through all memory after each launch, so a large input gets longer ones.
        scale = 1 + max(feed.size for feed in feeds.values()) // 4096
        limits = {
            "_MOST_TERMS": 20,
            "_TERMS_IN_A_PART": 12,
            "_MULTIPLICATIONS_PER_CORE": 128 * scale**2,
            "_TERMS_PER_CORE": 32 * scale**2,
        }
        with mock.patch.multiple(bounding, **limits):
            steps += checks.check_model(model, [feeds], gpu_target(1, 16))[0].steps
    return any(isinstance(step, Repetition) for step in steps)


@pytest.mark.parametrize(
    "problem",
    [problems.deep_product, problems.convolution, problems.reduction, problems.normalisation],
    ids=lambda p: p.__name__,
)
@pytest.mark.parametrize("seeds", batches(3, 1, 6))
def test_parts_and_slices_give_the_whole_result(oclgrind, problem, seeds):
    """A simulator cannot reach the real limits."""
    assert oclgrind.run(check_with_low_limits, problem, seeds)
