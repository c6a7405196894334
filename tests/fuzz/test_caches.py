"""Random graphs whose first input is a cache that is given up, and so has spare rows."""

import numpy as np
import pytest
from onnx import ValueInfoProto, helper

from onnx_plaidml import backend
from tests.fuzz import graph_ways
from tests.fuzz.graph_builder import model_of
from tests.fuzz.graph_generator import random_graph
from tests.fuzz.graph_search import mismatch


def with_cache(graph, axis, reads_past):
    """The model with a Concat as its last output. The graph reads its first piece, or all of it."""
    model, name = model_of([graph]), graph.inputs[0].name
    declared = model_of([graph]).graph.input[0].type.tensor_type
    shape = [
        None if n == axis else d.dim_param or d.dim_value for n, d in enumerate(declared.shape.dim)
    ]
    past, present = (name, "present") if reads_past else ("past", name)
    del model.graph.input[0]
    model.graph.input.extend(
        helper.make_tensor_value_info(each, declared.elem_type, shape) for each in (past, "rows")
    )
    model.graph.node.insert(0, helper.make_node("Concat", [past, "rows"], [present], axis=axis))
    model.graph.output.append(ValueInfoProto(name=present))
    return model, past


@pytest.mark.parametrize(
    ("way", "seed"),
    [
        pytest.param(way, seed, marks=[pytest.mark.slow] * (way != "native" or seed >= 6))
        for way, count in (("native", 400), ("gpu", 60))
        for seed in range(count)
    ],
)
def test_a_graph_reads_a_cache_like_any_other_tensor(way, seed, require_engine):
    require_engine(graph_ways.ENGINES[way])
    graph, rng = random_graph(seed), np.random.default_rng(seed)
    first, *others = graph.inputs
    axis, reads_past = int(rng.integers(first.rank)), seed % 3 == 0
    model, past = with_cache(graph, axis, reads_past)
    with graph_ways.configured(way, None, seed):
        rep = backend.prepare(model)
        for run, whole in enumerate(first.arrays):
            pieces = np.split(whole, [rng.integers(whole.shape[axis] + 1)], axis)
            pieces = [whole, pieces[1]] if reads_past else pieces
            feeds = {past: pieces[0], "rows": pieces[1]} | {x.name: x.arrays[run] for x in others}
            *results, present = map(np.asarray, rep.run(feeds, on_device=True, give_up=[past]))
            np.testing.assert_array_equal(present, np.concatenate(pieces, axis))
            for got, want in zip(results, graph.outputs, strict=True):
                assert mismatch(got, want, run) is None
