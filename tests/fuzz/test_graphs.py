"""Random graphs give onnxruntime's answers, and the search would notice if they did not."""

import contextlib
import os
import threading

import numpy as np
import pytest
from onnx import helper

from onnx_plaidml import backend
from onnx_plaidml.compiler.ir import values
from onnx_plaidml.compiler.lower import elementary
from onnx_plaidml.compiler.schedules.common import spreading, winograd_transforms
from onnx_plaidml.compiler.schedules.gpu import teams
from onnx_plaidml.engines import numpy as numpy_engine
from onnx_plaidml.engines.numpy import functions
from onnx_plaidml.engines.opencl import printer
from onnx_plaidml.engines.opencl.spelling import Dialect, Speller
from onnx_plaidml.tile import Function
from tests.fuzz.graph_builder import model_of
from tests.fuzz.graph_generator import FIRST_LOOP, FIRST_NETWORK, random_graph
from tests.fuzz.graph_search import BATCH, Findings, Search, examine, main
from tests.fuzz.graph_ways import ENGINES

LOOPS = 1000
SCATTERS_AND_READS = 5902  # in one kernel


@pytest.fixture(scope="module")
def search():
    with contextlib.closing(Search(examine)) as search:
        yield search


def assert_clean(findings):
    assert not findings.faults, "\n".join(findings.faults)


def test_graphs_on_the_interpreter():
    assert_clean(examine(range(60), ["numpy"]))


@pytest.mark.parametrize(
    ("way", "seeds"),
    [
        ("native", range(20)),
        ("native", range(20, 40)),
        ("native", [FIRST_NETWORK + 20]),
        ("native", range(FIRST_LOOP, FIRST_LOOP + 8)),
        ("cpu", range(22, 26)),
        ("cpu", [SCATTERS_AND_READS]),
        ("cpu", [5447]),  # a loop inverts the bits of a maximum
        ("gpu", [*range(22, 27), 32, 35]),
        ("gpu", [FIRST_NETWORK + 20]),
        ("plaidml", [23, 35]),
        ("plaidml", [1072]),  # 36,379 like terms
        ("plaidml", [3412]),  # 28,215, few enough for pieces
    ],
    ids=str,
)
def test_graphs_in_kernels(require_engine, way, seeds):
    require_engine(ENGINES[way])
    findings = examine(seeds, [way])
    assert_clean(findings)
    assert findings.counts["graphs"] == len(seeds)


def test_a_scatter_spelled_for_a_gpu_keeps_its_stores(opencl, monkeypatch):
    monkeypatch.setattr(printer, "Speller", lambda _, rounds: Speller(Dialect.BUILT_INS, rounds))
    findings = examine([SCATTERS_AND_READS], ["cpu"])
    assert_clean(findings)
    assert findings.counts["graphs"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("way", ENGINES)
@pytest.mark.parametrize("first", range(0, FIRST_LOOP + LOOPS, BATCH))
def test_all_graphs(require_engine, search, way, first):
    require_engine(ENGINES[way])
    assert_clean(search.examine(range(first, first + BATCH), ways=[way]))


def test_the_command_takes_the_ways_of_a_device(capsys):
    assert not main(1, None, None, "numpy")
    assert capsys.readouterr().out.startswith("Ways: numpy\n")


def test_graphs_are_varied_and_tolerances_tight():
    graphs = [random_graph(seed) for seed in range(100)]
    outputs = [y for graph in graphs for y in graph.outputs]
    assert len({node.op_type for graph in graphs for node in graph.nodes}) > 70
    assert len({y.dtype for y in outputs}) > 6
    assert sum(y.is_exact for y in outputs) > len(outputs) / 4
    rounded = [y for y in outputs if y.dtype == np.float32 and y.errors[0]]
    assert np.median([y.errors[0] / np.abs(y.arrays[0]).max() for y in rounded]) < 5e-5


def test_most_loops_run_inside_a_segment():
    graphs = [random_graph(seed) for seed in range(FIRST_LOOP, FIRST_LOOP + 15)]
    rep = backend.prepare(model_of(graphs := [g for g in graphs if g.runs == 1]), engine="numpy")
    rep.run({x.name: x.arrays[0] for graph in graphs for x in graph.inputs})
    places = [p for p in rep.placement() if p.operator in ("Loop", "Scan", "If")]
    assert {place.operator for place in places} == {"Loop", "Scan", "If"}
    assert sum(place.where == "device" for place in places) > 0.7 * len(places)


def test_narrow_images_meet_padded_pools_and_depthwise_convolutions():
    nodes = [node for seed in range(3, 200, 20) for node in random_graph(seed).nodes[:2]]
    assert {node.op_type for node in nodes} == {"AveragePool", "Conv", "MaxPool"}
    assert all(any(helper.get_node_attr_value(node, "pads")) for node in nodes)


def is_noticed(way, first=0, complaint=" is off by "):
    batches = (range(low, low + BATCH) for low in range(first, first + 10 * BATCH, BATCH))
    return any(complaint in fault for b in batches for fault in examine(b, [way]).faults)


@pytest.mark.parametrize(
    ("function", "planted"),
    [
        (Function.EXP, lambda x: np.exp(x * 1.0001)),
        pytest.param(Function.RINT, lambda x: np.floor(x + 0.5), marks=pytest.mark.slow),
        (Function.LESS, np.less_equal),
    ],
    ids=["slightly off", "ties rounded up", "equal counts as less"],
)
def test_a_fault_in_the_interpreter_is_noticed(monkeypatch, function, planted):
    monkeypatch.setitem(functions._MEANING, function, planted)
    assert is_noticed("numpy")


def test_an_error_in_only_the_small_values_of_a_softmax_is_noticed(monkeypatch):
    monkeypatch.setitem(functions._MEANING, Function.EXP, lambda x: np.exp(np.maximum(x, -25)))
    assert is_noticed("numpy", complaint=" of a cell")


def test_rounding_each_step_of_a_norm_is_noticed(monkeypatch):
    monkeypatch.setattr(numpy_engine, "in_float32", lambda program: program)
    assert len(examine([15, 35, 55, 75], ["numpy"]).faults) >= 3


def _lose_last_lane(start, count, runs=spreading.narrower_runs):
    return runs(start, count & ~1)


def _pad_with_ones(conditions, inside, outside, guarded=values.guarded):
    return guarded(conditions, inside, values.literal(1, outside.dtype))


def _inexact_plus(a, factor, b, plus=winograd_transforms._plus):
    return plus(a, factor * 1.0002, b)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "first", "module", "name", "planted"),
    [
        ("native", 0, elementary, "_EXP", (1.0, 1.001, *elementary._EXP[2:])),
        ("native", 0, spreading, "narrower_runs", _lose_last_lane),
        ("native", FIRST_NETWORK, winograd_transforms, "_plus", _inexact_plus),
        ("gpu", 20, values, "guarded", _pad_with_ones),
        ("gpu", 20, teams, "across_lanes", lambda _, vector: values.Lanes(vector, (0,))),
    ],
    ids=["exp", "remainder", "winograd", "padding", "lanes"],
)
def test_a_fault_in_kernels_is_noticed(
    require_engine, monkeypatch, way, first, module, name, planted
):
    require_engine(ENGINES[way])
    monkeypatch.setattr(module, name, planted)
    assert is_noticed(way, first)


def _die_on_1_and_hang_on_2(seeds):
    if 1 in seeds:
        os._exit(9)
    if 2 in seeds:
        threading.Event().wait()
    return Findings()


@pytest.mark.slow
def test_a_crash_and_a_hang_are_traced_to_their_seeds():
    with contextlib.closing(Search(_die_on_1_and_hang_on_2)) as search:
        assert search.examine([1, 0]).faults == ["seed 1, the process ended with code 9"]
        search.patience = 0.1
        assert search.examine([2]).faults == ["seed 2, no answer in 0.1 s"]
