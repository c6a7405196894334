"""check, inspect, draw, bench and profile."""

import json
import sys
from pathlib import Path

import numpy as np

from tests.cli.models import branching, classifier
from tests.support import parse, random

FLOPS = 2 * (4 * 4 * 4 * 27 + 64 * 10)
WITH_HOST_STEP = "g (float[n] x) => (y) { a = Relu(x) i = NonZero(a) y = Neg(i) }"


def test_check_lists_every_unsupported_node_in_subgraphs_too(cli):
    model = branching()
    model.graph.node[0].op_type = "Outer"
    model.graph.node[1].attribute[1].g.node[0].op_type = "Inner"
    report = cli("check m.onnx --json", model, status=1)
    assert [entry["operator"] for entry in report["unsupported"]] == ["Outer", "Inner"]
    assert [entry["operator"] for entry in report["host"]] == ["If"]
    assert "cannot run" in cli("check m.onnx", status=1)


def test_check_finds_shapes_that_do_not_fit(cli):
    model = parse("g (float[n, k] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=random(3, 2))
    assert cli("check m.onnx --shape x=5,3 --json", model)["valid"]
    [invalid] = cli("check m.onnx --shape x=5,4 --json", status=1)["invalid"]
    assert invalid["operator"] == "MatMul"


def test_check_tells_a_flaw_from_a_failure(cli):
    report = cli("check m.onnx --json", parse(WITH_HOST_STEP))
    assert (report["can_run"], report["valid"]) == (True, False)
    Path("m.onnx").write_text("<html>")
    assert "web page" in cli("check m.onnx --json", status=1)["checker"]


def test_inspect_counts(cli):
    report = cli("inspect m.onnx --shape image=5,3,8,8 --json", classifier())
    assert (report["flops"], report["parameters"]) == (5 * FLOPS, 8 + 108 + 640 + 10)
    assert (report["opsets"], report["operators"]["Conv"]) == ({"ai.onnx": 17}, 1)
    assert report["inputs"][0]["shape"] == ["batch", 3, 8, 8]
    assert "at least" in cli("inspect m.onnx", parse(WITH_HOST_STEP))


def test_inspect_shows_nodes_and_tensors_by_name_or_index(cli):
    report = cli("inspect m.onnx --node 1 --node convolved --tensor bias --json", classifier())
    assert report["nodes"][0] == report["nodes"][1]
    assert report["nodes"][0]["attributes"] == {"strides": [2, 2]}
    np.testing.assert_array_equal(np.float32(report["tensors"][0]["values"]), random(10))
    assert "did you mean 'features'" in cli("inspect m.onnx --tensor feature", status=1)
    assert "the last is 4" in cli("inspect m.onnx --node 5", status=1)


def test_inspect_computes_a_tensor_and_lists_each_segment(cli):
    np.save("x.npy", np.float32([-1, 2]))
    report = cli("inspect m.onnx --tensor a -i x.npy --plan --tile --json", parse(WITH_HOST_STEP))
    assert report["tensors"][0]["values"] == [0, 2]
    assert [step["where"] for step in report["plan"]] == ["device", "host", "device"]
    assert report["tile"].count("function") == 2


def test_random_sizes_suit_a_decoder_with_a_cache(cli):
    model = parse("""g (float[b, seq] x, float[b, total] mask, float[b, past] cache) => (y) {
        joined = Concat<axis = 1>(cache, x) y = Mul(joined, mask) }""")
    assert cli("run m.onnx --random --shape x=2,3 --json", model)["inputs"]["mask"] == [2, 67]


def test_draw_labels_edges_and_groups_fused_nodes(cli, opencl):
    cli("draw m.onnx -o m.dot", classifier())
    assert 'n2 -> n3 [label=" float32 [batch, 4, 4, 4]"]' in Path("m.dot").read_text()
    cli("draw m.onnx -o m.dot --time --device CPU")
    clusters = [line for line in Path("m.dot").read_text().splitlines() if "cluster" in line]
    assert any("n1; n2;" in line and " ms, " in line for line in clusters)


def test_missing_programs_come_with_their_install_command(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "install" in cli("draw m.onnx -o m.svg", classifier(), status=1)
    for line in ("compare m.onnx", "bench m.onnx --onnxruntime"):
        assert "pip install onnxruntime" in cli(line, status=1)


def test_bench_reports_ordered_percentiles(cli):
    report = cli("bench m.onnx --runs 7 --onnxruntime --json", classifier())
    for column in (report, report["onnxruntime"]):
        times = [column[f"{level}_ms"] for level in ("min", "p50", "p90", "p99", "max")]
        assert column["runs"] == 7 and times == sorted(times) and column["compile_ms"] > 0


def test_profile_accounts_for_the_work_and_writes_a_trace(cli, opencl):
    kernels = cli("profile m.onnx --device CPU --trace t.json --json", classifier())["kernels"]
    assert sum(kernel["flops"] for kernel in kernels) >= FLOPS
    assert {"Conv", "Gemm"} <= {node["operator"] for k in kernels for node in k["nodes"]}
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert {e["name"] for e in events if e["ph"] == "X"} == {k["kernel"] for k in kernels}
    assert "does not time its kernels" in cli("profile m.onnx", status=1)


def test_check_counts_by_operator_and_says_what_is_off_the_standard(cli):
    steps = " ".join(f"n{n + 1} = Unheard(n{n})" for n in range(243))
    model = parse(f"g (float[1, 2] x) => (n243) {{ n0 = Squeeze<axes = [0, -2]>(x) {steps} }}", 11)
    lines = cli("check m.onnx", model, status=1).splitlines()
    assert len(lines) < 9
    assert any("Unheard" in line and "243 nodes, from n1 on" in line for line in lines)
    assert any("Squeeze" in line and "named twice" in line for line in lines)
    assert len(cli("check m.onnx --json", status=1)["unsupported"]) == 243
