"""The GPU schedules are right on a simulated GPU, with no race, bad access or divergent barrier."""

import numpy as np
import pytest

from onnx_plaidml.compiler.target import gpu_target, modest
from tests.backend import decoders
from tests.conformance import test_backend as conformance
from tests.engines import quantised_models
from tests.engines.gpu import checks, problems
from tests.engines.gpu.problems import PROBLEMS
from tests.fuzz.graph_generator import random_graph
from tests.fuzz.graph_search import BATCH, examine
from tests.ops import test_loops
from tests.support import ints, node_model, parse, random

# The room for rows of an unknown number is too much for the simulator.
SMALL_LOOPS = [name for name in test_loops.GRAPHS if name != "stacks until a condition"]
every_problem = pytest.mark.parametrize("problem", PROBLEMS, ids=lambda p: p.__name__)


def batches(size, quick, slow):
    """Ranges of seeds."""
    return [
        pytest.param(
            range(n * size, (n + 1) * size), id=str(n), marks=[pytest.mark.slow] * (n >= quick)
        )
        for n in range(slow)
    ]


def pytest_generate_tests(metafunc):
    """The plainest conformance case of each operator; by default, of every fourth."""
    if "case" in metafunc.fixturenames:
        cases = conformance.all_cases(metafunc.config)
        failures = conformance.failure_reasons("opencl", cases)
        plainest = conformance.default_cases("opencl", cases, failures)
        chosen = (case for case in cases if case.kind == "node" and case.name in plainest)
        parameters = [
            pytest.param(case, id=case.name, marks=[pytest.mark.slow] * bool(number % 4))
            for number, case in enumerate(chosen)
        ]
        metafunc.parametrize("case", parameters)


@pytest.mark.parametrize(
    "body, complaint",
    [
        ("x[0] = i;", "data race"),
        ("x[i + 1] = i;", "Invalid write"),
        ("if (i) barrier(CLK_LOCAL_MEM_FENCE);", "divergence"),
    ],
)
def test_the_simulator_reports_faults(oclgrind, body, complaint):
    with pytest.raises(AssertionError, match=complaint):
        oclgrind.run(checks.run_faulty_kernel, body)


@every_problem
@pytest.mark.parametrize("seeds", batches(6, 1, 10))
def test_random_shapes_on_random_devices(oclgrind, problem, seeds):
    assert PROBLEMS[problem] in oclgrind.run(checks.check_problem, problem, seeds)


@every_problem
@pytest.mark.parametrize("seeds", batches(2, 1, 15))
def test_the_tuners_candidates(oclgrind, problem, seeds):
    for seed in seeds:
        oclgrind.run(checks.check_candidates, problem, seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL_LOOPS)
def test_loops_whose_kernels_may_be_idle(oclgrind_unoptimised, name):
    model, feeds = test_loops.model_of(test_loops.GRAPHS[name]), test_loops.feeds_of(5, 3)
    assert oclgrind_unoptimised.run(checks.model_schedules, model, [feeds], gpu_target(), 1e-4)


@pytest.mark.parametrize("seeds", batches(10, 2, 40))
def test_random_programs(oclgrind_unoptimised, seeds):
    oclgrind_unoptimised.run(checks.check_random_programs, seeds)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 10 * BATCH, BATCH))
def test_small_random_graphs(oclgrind_unoptimised, first):
    """With the CPU's schedules too, whose stray reads no CPU driver would report."""
    graphs = map(random_graph, range(first, first + BATCH))
    small = [
        g.seed
        for g in graphs
        if all(a.size <= 2500 for x in g.values + g.weights for a in x.arrays)
    ]
    assert not oclgrind_unoptimised.run(examine, small, ["cpu", "gpu"]).faults


@pytest.mark.parametrize("make", quantised_models.MODELS, ids=lambda make: make.__name__)
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_quantised_models(oclgrind_unoptimised, make, seed):
    oclgrind_unoptimised.run(quantised_models.check_on_a_gpu, make, seed)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", decoders.DECODERS)
def test_a_cache_that_is_given_up(oclgrind_unoptimised, name, dtype):
    oclgrind_unoptimised.run(decoders.check_tokens_on_a_gpu, name, dtype)


def test_conformance(oclgrind, case):
    oclgrind.run(checks.check_conformance, case)


def test_changing_sizes_need_no_further_kernels(oclgrind):
    model = parse(
        """g (float[2, N, 12] x) => (float[2, 12, N] turned, float[12] total) {
            q = MatMul(x, w)
            keys = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(q, keys)
            weights = Softmax(scores)
            mixed = MatMul(weights, x)
            y = LayerNormalization(mixed, scale)
            turned = Transpose<perm = [0, 2, 1]>(y)
            total = ReduceMax<axes = [0, 1], keepdims = 0>(y)
        }""",
        w=random(12, 12) / 4,
        scale=random(12),
    )
    feed_sets = [{"x": random(2, length, 12)} for length in (9, 40, 33, 2, 16, 70)]
    used = oclgrind.run(checks.model_schedules, model, feed_sets, gpu_target())
    assert {"product", "rows", "transpose", "reduce"} <= set(used)
    assert used.count("attention") == used.count("rows") == 2  # for the first size, and the rest


def test_counts_from_data_may_be_zero_or_one(oclgrind):
    model = parse(
        """g (float[70, 12] x, bool[70] keep) => (float[N, 12] y, float[12] sum, float[12, 12] g) {
            kept = Compress<axis = 0>(x, keep)
            scores = MatMul(kept, w)
            y = Softmax(scores)
            sum = ReduceSum<keepdims = 0>(y, first)
            g = Gemm<transA = 1>(y, kept)
        }""",
        w=random(12, 12),
        first=ints(0),
    )
    counts = (40, 50, 60, 0, 1, 70, 0)
    feed_sets = [{"x": random(70, 12), "keep": np.arange(70) < count} for count in counts]
    oclgrind.run(checks.model_schedules, model, feed_sets, gpu_target())


@pytest.mark.parametrize("shape", [(1, 1000), (5, 64)])
@pytest.mark.parametrize("operator", ["Softmax", "LayerNormalization", "RMSNormalization"])
def test_a_normalisation_is_one_kernel(oclgrind, operator, shape):
    inputs = [random(*shape), random(shape[1])][: 1 if operator == "Softmax" else 2]
    model, feeds = node_model(operator, inputs, 23)
    assert oclgrind.run(checks.model_schedules, model, [feeds], gpu_target()) == ["rows"]


@pytest.mark.parametrize("terms, launches", [(1024, 1), (16384, 2)])
def test_a_small_result_takes_a_second_launch_only_for_very_many_terms(oclgrind, terms, launches):
    model, feeds = node_model("MatMul", [random(4, terms), random(terms, 8)], 17)
    used = oclgrind.run(checks.model_schedules, model, [feeds], gpu_target())
    assert used[0] == "product" and len(used) == launches


def test_infinities_stay_in_their_own_cells(oclgrind):
    """The zeros that fill a last slab must not meet them."""
    a, b = np.abs(random(5, 19)), np.abs(random(19, 7))
    a[4, 18] = b[18, 6] = np.inf
    model, feeds = node_model("MatMul", [a, b], 17)
    oclgrind.run(checks.model_schedules, model, [feeds], gpu_target())


def test_padding_times_an_infinite_weight_is_nan(oclgrind):
    weights = np.ones((2, 1, 5, 5), np.float32)
    weights[0, 0, 0, 0] = np.inf
    inputs = [np.ones((1, 2, 6, 6), np.float32), weights]
    model, feeds = node_model("Conv", inputs, 17, constants=(1,), group=2, pads=[2] * 4)
    oclgrind.run(checks.model_schedules, model, [feeds], gpu_target())


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 0, 0]])
def test_winograd(oclgrind, side, pads):
    inputs = [random(2, 8, 7, 9), random(6, 8, 3, 3), random(6)]
    model, feeds = node_model("Conv", inputs, 17, constants=(1, 2), pads=pads)
    feed_sets = [feeds, {"x0": random(2, 8, 8, 5)}, {"x0": random(2, 8, 6, 6)}]
    used = oclgrind.run(checks.check_with_choices, model, feed_sets, {"winograd": {"side": side}})
    assert used.count("winograd_in") >= 2


@pytest.mark.parametrize("problem", [problems.convolution, problems.normalisation])
@pytest.mark.parametrize("target", [modest(gpu_target()), gpu_target(1, 1)], ids=["modest", "one"])
def test_the_least_devices(oclgrind, problem, target):
    model, feeds = problem(np.random.default_rng(3))
    oclgrind.run(checks.model_schedules, model, [feeds], target)
