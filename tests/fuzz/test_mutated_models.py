"""A damaged model gives a result or one of our errors: no other exception, crash or hang.

`python -m tests.fuzz.mutation_search SEED` replays one of them.
"""

import numpy as np
import onnx
import pytest

from onnx_plaidml.ops import registry
from tests.fuzz import mutation_runner
from tests.fuzz.mutation_originals import families
from tests.fuzz.mutation_search import search
from tests.support import parse

BATCH = 2000


@pytest.fixture(scope="module")
def originals(request):
    cache = getattr(request.config, "cache", None)
    return families(cache and cache.mkdir("conformance"))


def check(seeds, originals, compare_every=0):
    counts, faults = search(seeds, originals, compare_every)
    print(dict(counts))
    assert not faults, "\n".join(faults)
    return counts


def test_mutants_give_a_result_or_our_error(originals):
    counts = check(range(1500), originals)
    assert min(counts["numpy", "result"], counts["numpy", "refused"]) > 400


def test_generated_kernels_agree_on_mutants(originals, native):
    assert check(range(1500, 1650), originals, compare_every=3)["native", "result"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 20_000, BATCH))
def test_twenty_thousand_mutants(originals, native, first):
    assert check(range(first, first + BATCH), originals, compare_every=4)["native", "result"] > 50


def test_every_operator_that_onnx_knows_has_an_original(originals):
    graphs = [original.model.graph for family in originals for original in family]
    reached = {(node.domain, node.op_type) for graph in graphs for node in graph.node}
    known = {
        (domain, name)
        for domain, name in registry.registered()
        if domain == "com.microsoft" or onnx.defs.has(name, domain)
    }
    assert known <= reached


def test_the_runner_tells_a_hang_from_an_endless_loop(monkeypatch):
    text = """g (float x) => (y) {
        y = Loop("", "", x) <body = b (i, bool going, v) => (going, w) { w = Neg(v) }>
    }"""
    endless = parse(text).SerializeToString(), {"x": np.float32(1)}
    with mutation_runner.Runner("numpy") as runner:
        assert runner.run(*endless).kind == "endless"
        monkeypatch.setattr(mutation_runner, "SECONDS", 0.1)
        assert runner.run(*endless).kind == "hang"
