"""verify and compare."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_plaidml.engines.numpy import NumpyExecutable
from onnx_plaidml.ops import registry
from onnx_plaidml.toolbox.differences import difference
from tests.cli.models import classifier, of_ml, write_data_set
from tests.support import parse, random


@pytest.fixture
def plant(monkeypatch):
    """Makes an operator's result pass through a function."""

    def planted(operator, fault):
        versions = registry.registered()["", operator]
        for since, sound in list(versions.items()):

            @functools.wraps(sound.function)
            def faulty(*inputs, function=sound.function, **attributes):
                return fault(function(*inputs, **attributes))

            monkeypatch.setitem(versions, since, dataclasses.replace(sound, function=faulty))

    return planted


@pytest.mark.parametrize(
    ("operator", "node"),
    [("Pad", "padded"), ("Conv", "convolved"), ("Relu", "features"), ("Gemm", "scores")],
)
def test_compare_names_the_node_with_a_planted_fault(cli, plant, operator, node):
    assert cli("compare m.onnx --all --json", classifier())["ok"]
    plant(operator, lambda result: result + 0.25)
    found = cli("compare m.onnx --random --json", status=1)["first_divergence"]
    assert (found["node"], found["operator"], found["cause"]) == (node, operator, "node")
    assert found["absolute"] == pytest.approx(0.25, rel=1e-4)


def test_compare_names_a_planted_fault_in_generated_kernels(cli, plant, opencl):
    plant("Relu", lambda result: result * 1.1)
    text = cli("compare m.onnx --device CPU", classifier(), status=1)
    assert "First node that diverges: 'features' (Relu)" in text


def test_compare_traces_a_magnified_error_to_its_source(cli, plant):
    plant("Relu", lambda result: result * 1.0002)
    model = parse(
        "g (float[99] x) => (y) { a = Relu(x) b = Sub(a, x) y = Add(b, small) }",
        small=np.float32(0.01),
    )
    assert cli("compare m.onnx --json", model, status=1)["first_divergence"]["node"] == "a"


def test_compare_tells_when_a_node_only_magnifies_rounding(cli, plant):
    plant("Relu", lambda result: result * 1.0000002)
    model = parse("g (float[99] x) => (y) { a = Relu(x) y = Equal(a, x) }")
    found = cli("compare m.onnx --json", model, status=1)["first_divergence"]
    assert (found["node"], found["cause"]) == ("y", "inputs")


def test_compare_looks_inside_only_when_asked_or_needed(cli, plant):
    plant("Relu", lambda result: result * 2)
    cli("compare m.onnx", parse("g (float[9] x) => (y) { a = Relu(x) y = Sign(a) }"))
    assert cli("compare m.onnx --all --json", status=1)["first_divergence"]["node"] == "a"


def test_compare_finds_a_fault_that_shows_only_in_fused_nodes(cli, monkeypatch):
    sound = NumpyExecutable.run

    def run(self, inputs, sizes):
        inner = (t for t in self.program.tensors if t.operands and t not in self.program.outputs)
        is_fused = any(tensor.origin.op_type == "Exp" for tensor in inner)
        return [result + is_fused for result in sound(self, inputs, sizes)]

    monkeypatch.setattr(NumpyExecutable, "run", run)
    model = parse(
        "g (float[9] x) => (y) { a = Neg(x) b = Exp(a) c = Sin(b) d = Cos(c) y = Neg(d) }"
    )
    found = cli("compare m.onnx --json", model, status=1)["first_divergence"]
    assert (found["node"], found["cause"]) == ("c", "fusion")


def test_compare_reads_external_data(cli, plant, tmp_path):
    (tmp_path / "far").mkdir()
    onnx.save(classifier(), "far/m.onnx", save_as_external_data=True, size_threshold=0)
    plant("Gemm", lambda result: -result)
    assert "'scores' (Gemm)" in cli("compare far/m.onnx", status=1)


def chain(length, **special):
    """Nodes n0, n1 and so on, of which those named have another operator."""
    steps = (f"n{n} = {special.get(f'n{n}', 'Neg')}(n{n - 1})" for n in range(1, length))
    return parse(f"g (float[9] x) => (n{length - 1}) {{ n0 = Neg(x) {' '.join(steps)} }}")


def test_compare_samples_a_large_model_and_says_so(cli, plant):
    plant("Sin", lambda result: result + 0.25)
    text = cli("compare m.onnx", chain(900, n617="Sin", n800="Sin"), status=1)
    assert "First node that diverges: 'n617' (Sin)" in text
    assert "Sampling 900 nodes" in text
    assert int(re.search(r"Fetching (\d+) tensors", text)[1]) < 50


def test_compare_takes_a_range_of_nodes(cli, plant):
    plant("Sin", lambda result: result + 0.25)
    assert "that range agrees" in cli("compare m.onnx --nodes :n3", chain(9, n4="Sin"), status=1)
    assert cli("compare m.onnx --nodes 3:5 --json", status=1)["first_divergence"]["node"] == "n4"
    assert "no node 'n77'" in cli("compare m.onnx --nodes n77:", status=1)
    assert "none of the 9 nodes" in cli("compare m.onnx --nodes 5:3", status=1)


def test_compare_says_that_random_nodes_always_differ(cli):
    assert "always differ" in cli("compare m.onnx", chain(4, n2="RandomNormalLike"), status=1)


def test_nans_are_not_called_identical_and_can_be_traced(cli):
    text = cli("compare m.onnx", chain(500, n301="Sqrt"))
    assert "9 of 9 values are NaN in both" in text
    assert "identical" not in text
    first = cli("nan m.onnx --json", status=1)["first"]
    assert (first["node"], first["outputs"]["n301"]["nans"]) == ("n301", 9)
    assert first["inputs"]["n300"]["greatest"] < 0
    assert "No node in that range" in cli("nan m.onnx --nodes :300")


def test_nan_passes_over_a_mask_only_if_there_is_a_nan_to_find(cli):
    masked = "g (float[3] x) => (y) {{ m = Add(x, mask) e = Exp(m) y = {}(e, e) }}"
    mask = np.float32([0, -np.inf, 0])
    assert "'y' (Div)" in cli("nan m.onnx", parse(masked.format("Div"), mask=mask), status=1)
    assert "'m' (Add)" in cli("nan m.onnx", parse(masked.format("Mul"), mask=mask), status=1)


def test_verify_passes_and_fails_set_by_set(cli):
    model = parse("""g (float[3] x) => (float[3] y, seq(float[3]) s) {
        y = Neg(x) s = SequenceConstruct(x, y) }""")
    x = random(3)
    write_data_set("test_data_set_0", [x], [-x, [x, -x]])
    write_data_set("test_data_set_1", [x], [-x, [x, x]])
    sets = cli("verify . --json", model, status=1)["data_sets"]
    assert [[output["ok"] for output in s["outputs"]] for s in sets] == [
        [True, True],
        [True, False],
    ]
    assert "1 of 1 data set passed" in cli("verify test_data_set_0")
    write_data_set("test_data_set_2", [x], [])
    assert "no output_N.pb" in cli("verify .", status=1)


@pytest.mark.parametrize(
    ("got", "want", "relative"),
    [
        ([1.0, 10.0], [2.0, 10.0], 0.1),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], 0),
        ([np.nan], [1.0], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1.0, -3e38], [2.0, -3e38], 0.5),
        ([2**60 + 1], [2**60], np.inf),
        ([[1.0]], [1.0], np.inf),
        ([1], [1.0], np.inf),
        (1.0, 0.0, 1),
        ([], [], 0),
    ],
)
def test_differences(got, want, relative):
    assert difference(np.array(got), np.array(want)).relative == relative


@pytest.mark.parametrize(("expected", "status"), [(2, 0), (2.5, 1)])
def test_verify_reads_maps(cli, expected, status):
    model = of_ml(
        """g (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 5]>(row) }"""
    )

    def values(*numbers):
        return onnx.numpy_helper.from_list([np.array(n, np.float32) for n in numbers])

    given = onnx.MapProto(string_keys=[b"b", b"a"], values=values(2, 1))
    result = onnx.SequenceProto(map_values=[onnx.MapProto(keys=[3, 5], values=values(1, expected))])
    Path("test_data_set_0").mkdir()
    Path("test_data_set_0/input_0.pb").write_bytes(given.SerializeToString())
    Path("test_data_set_0/output_0.pb").write_bytes(result.SerializeToString())
    [report] = cli("verify . --json", model, status)["data_sets"]
    assert report["outputs"][0]["absolute"] == expected - 2
