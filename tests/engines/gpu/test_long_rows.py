"""Top-k, running aggregates and scatters spread over a GPU, and give the interpreter's results."""

import dataclasses

import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler.target import gpu_target
from tests.engines.gpu import checks, long_rows
from tests.engines.gpu.long_rows import exact_schedules
from tests.engines.gpu.test_oclgrind import batches
from tests.support import ints, node_model, parse, random

PROBLEMS = {
    long_rows.top_k: {"sort"},
    long_rows.extreme_position: {"rows", "reduce"},
    long_rows.running: {"running"},
    long_rows.scatter_elements: {"atomics", "claims", "sort"},
    long_rows.scatter_nd: {"atomics", "claims", "sort"},
    long_rows.cache_update: {"claims"},
    long_rows.unpooling: {"claims"},
}
"""With the schedules that each is for."""
TINY = gpu_target(cores=1, max_group_size=2)
"""Its tiles hold 32 entries and its chunks 64 terms, so that short rows need every step."""

every_problem = pytest.mark.parametrize("problem", PROBLEMS, ids=lambda p: p.__name__)


def whole(*shape, seed=0):
    return random(*shape, dtype=np.int32, seed=seed).astype(np.float32)


def scatter(count, reduction, slots=7, dtype=np.float32):
    indices = np.random.default_rng(count).integers(0, slots, count)
    inputs = [whole(slots).astype(dtype), indices, whole(count).astype(dtype)]
    return node_model("ScatterElements", inputs, 18, reduction=reduction)


def top_k(x, count):
    return node_model("TopK", [x, ints(count)], 11, constants=(1,), outputs=2)


def running(x, operator="CumSum", axis=0):
    return node_model(operator, [x, np.int64(axis)], 26, constants=(1,))


@every_problem
@pytest.mark.parametrize("seeds", batches(1, 1, 60))
def test_random_shapes_on_random_devices(request, problem, seeds):
    # In some running sums, LLVM finds a saturating addition.
    simulator = "oclgrind_unoptimised" if problem is long_rows.running else "oclgrind"
    used = request.getfixturevalue(simulator).run(long_rows.check_seeds, problem, seeds)
    assert used & PROBLEMS[problem] and not used & {"ordered", "ranking"}


@pytest.mark.slow
@every_problem
@pytest.mark.parametrize("seed", range(6))
def test_long_rows_on_a_real_driver(opencl, problem, seed):
    used = long_rows.check_seeds(problem, [seed], 100_003 * (1 + seed))
    assert used & PROBLEMS[problem]


@pytest.mark.parametrize(
    "case, wanted",
    [
        (top_k(whole(2, 16), 3), ["ranking"]),
        (top_k(whole(2, 32), 3), ["sort"]),
        (top_k(whole(2, 290), 3), ["sort", "sort"]),
        (top_k(whole(290), 4), ["sort", "sort", "sort"]),
        (top_k(whole(2, 131), 41), ["sort", "merge"]),
        (top_k(whole(2, 70), 70), ["sort", "merge"]),
        (running(whole(32, 2)), ["ordered"]),
        (running(whole(64)), ["running"]),
        (running(whole(70, 3)), ["totals", "running", "running"]),
        (running(whole(4200)), ["totals", "totals", "running", "running", "running"]),
        (scatter(64, "add"), ["ordered"]),
        (scatter(65, "none"), ["claims", "scatter"]),
        (scatter(65, "min", dtype=np.int32), ["atomics"]),
        (scatter(150, "add", slots=1), ["sort", "merge", "totals", "running", "running"]),
        (scatter(150, "max", slots=40), ["sort", "merge", "totals", "running", "running"]),
    ],
    ids=lambda value: (
        "-".join(value) if isinstance(value, list) else value[0].graph.node[0].op_type
    ),
)
def test_longer_rows_take_more_steps(oclgrind, case, wanted):
    model, feeds = case
    (used,) = oclgrind.run(exact_schedules, model, [feeds], TINY)
    assert [name for name in used if name not in ("map", "reduce", "window", "rows")] == wanted


def test_the_last_update_stays_where_claims_do_not_fit(oclgrind):
    model, feeds = scatter(100, "none", slots=2000, dtype=np.int8)
    feeds["x1"] %= 30
    target = dataclasses.replace(TINY, largest_buffer=4096)
    (used,) = oclgrind.run(exact_schedules, model, [feeds], target)
    assert used[1:4] == ["sort", "merge", "scatter"]


@pytest.mark.parametrize("threads", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_changing_sizes_need_new_kernels_only_when_they_grow(oclgrind, threads):
    model = parse(
        """g (float[2, N] x, int64[2, N] at) => (top, best, sorted, order, sums, added, last) {
            top, best = TopK(x, two)
            length = Shape<start = 1>(x)
            sorted, order = TopK<largest = 0>(x, length)
            sums = CumSum<exclusive = 1>(x, one)
            added = ScatterElements<axis = 1, reduction = "add">(x, at, x)
            last = ScatterElements<axis = 1>(x, at, x)
        }""",
        opset=18,
        two=ints(2),
        one=np.array(1),
    )
    lengths = (140, 150, 2, 3, 16, 17, 32, 33, 64, 65, 129, 200)
    feed_sets = [
        {"x": whole(2, n), "at": np.random.default_rng(n).integers(0, min(n, 9), (2, n))}
        for n in lengths
    ]
    _, general = oclgrind.run(exact_schedules, model, feed_sets, gpu_target(1, threads))
    assert {"sort", "merge", "running", "claims"} <= set(general)


def test_counts_from_data_may_be_zero_or_one(oclgrind):
    model = parse(
        """g (float[90] x, int64[90] at, bool[90] keep) => (added, last, top, best, sums) {
            values = Compress<axis = 0>(x, keep)
            places = Compress<axis = 0>(at, keep)
            added = ScatterElements<reduction = "add">(x, places, values)
            last = ScatterElements(x, places, values)
            again = Compress<axis = 0>(added, keep)
            length = Shape(again)
            count = Min(length, five)
            top, best = TopK(again, count)
            sums = CumSum(again, zero)
        }""",
        opset=18,
        five=ints(5),
        zero=np.array(0),
    )
    feeds = {"x": whole(90), "at": np.arange(90) % 11}
    feed_sets = [feeds | {"keep": np.arange(90) < count} for count in (80, 0, 1, 2, 33, 90, 0)]
    first, *_ = oclgrind.run(exact_schedules, model, feed_sets, TINY)
    assert {"merge", "claims"} <= set(first)


def results_of(case, target):
    model, feeds = case
    with checks.scheduled_for(target) as modules:
        rep = backend.prepare(model)
        runs = [rep.run(feeds)[0] for _ in range(2)]
    assert "totals" in checks.schedules_in(modules)
    assert runs[0].tobytes() == runs[1].tobytes()
    return runs[0]


def test_running_sums_are_rounded_once(oclgrind):
    """Plain sums of stretches would lose the small terms beside a pair of large ones."""
    x = np.abs(random(500))
    x[31::32], x[32::32] = 1e5, -1e5
    got = oclgrind.run(results_of, running(x), TINY)
    np.testing.assert_array_max_ulp(got, np.cumsum(x, dtype=np.float64).astype(np.float32), 1)


def test_scattered_sums_are_rounded_once(oclgrind):
    model, feeds = scatter(200, "add", slots=3)
    feeds["x2"] = random(200) * 100
    want = feeds["x0"] + np.bincount(feeds["x1"], feeds["x2"])
    got = oclgrind.run(results_of, (model, feeds), TINY)
    np.testing.assert_array_equal(got, want.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stretch_of_a_product_does_not_overflow(oclgrind, dtype):
    limits, x = np.finfo(dtype), np.ones((70, 5), dtype)
    large = 2.0 ** (limits.maxexp - 2)
    x[40:42] = large
    x[:2] = [[1 / large, 0, limits.smallest_subnormal, 1, 1 / large], [1, 1, 1, -1, np.nan]]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            oclgrind.run(results_of, running(x, "CumProd"), TINY), np.cumprod(x, 0)
        )


def test_infinities_and_nan_reach_only_the_later_sums(oclgrind):
    x = whole(100, 3)
    x[40], x[70] = [np.inf, np.inf, np.nan], [1, -np.inf, 1]
    model, feeds = running(x)
    oclgrind.run(exact_schedules, model, [feeds], TINY)
