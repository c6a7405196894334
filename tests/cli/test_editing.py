"""infershape, extract, optimize, strip and convert."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnx_plaidml import backend
from onnx_plaidml.toolbox import files
from tests.cli.models import IMAGE, branching, classifier, of_ml
from tests.support import assert_close, ints, oracle, parse, random

WRITERS = ["infershape", "optimize", "strip", "convert", "extract --outputs scores"]


def written(path="o.onnx"):
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def shapes(model):
    infos = (*model.graph.value_info, *model.graph.output)
    return {i.name: [d.dim_value for d in i.type.tensor_type.shape.dim] for i in infos}


def weights(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def operators(graph):
    return [node.op_type for node in graph.node]


@pytest.mark.parametrize("command", WRITERS)
def test_external_data_is_carried_and_never_overwritten(cli, command):
    onnx.save(classifier(), "m.onnx", save_as_external_data=True, location="w.onnx.data")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for target in ("m.onnx", "w.onnx"):
        assert "model itself" in cli(f"{command} m.onnx -o {target}", status=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    for _ in range(2):
        cli(f"{command} m.onnx -o new/o.onnx")
    assert Path("new/o.onnx.data").stat().st_size == 64 * 10 * 4
    expected = random(64, 10) * (command != "strip")
    assert_close(weights(written("new/o.onnx"))["matrix"], expected, 0)


@pytest.mark.parametrize("command", WRITERS)
def test_weights_that_outgrow_protobuf_become_external(cli, command, monkeypatch):
    monkeypatch.setitem(files._MOST_INLINE_BYTES, "protobuf", 2000)
    cli(f"{command} m.onnx -o o.onnx", classifier())
    assert Path("o.onnx").stat().st_size < 2000
    assert_close(weights(written())["matrix"], random(64, 10) * (command != "strip"), 0)


def test_infershape_resolves_computed_shapes_and_changes_fixed_sizes(cli):
    model = parse(
        """g (float[1, 6] x) => (float[2, 3] y) {
            s = Shape(x) m = Mul(s, up) d = Div(m, down) y = Reshape(x, d) }""",
        up=ints(2, 1),
        down=ints(1, 2),
    )
    cli("infershape m.onnx -o o.onnx --shape x=4,6", model)
    assert shapes(written())["y"] == [8, 3]
    assert "does not work" in cli("infershape m.onnx -o o.onnx --shape x=4,5", status=1)


def test_infershape_passes_a_size_on_by_its_name_but_not_by_a_placeholder(cli):
    model = parse("g (float[n, unk] x, float[n, unk] z) => (y, w) { y = Relu(x) w = Relu(z) }")
    cli("infershape m.onnx -o o.onnx --shape x=2,7", model)
    dimensions = written().graph.input[1].type.tensor_type.shape.dim
    assert [d.dim_param or d.dim_value for d in dimensions] == [2, "unk"]


def test_infershape_goes_on_from_an_inner_shape(cli):
    model = parse("g (float[2] x) => (y) { a = mine.Op(x) b = Transpose(a) y = Relu(b) }")
    model.opset_import.add(domain="mine", version=1)
    cli("infershape m.onnx -o o.onnx --shape a=3,5", model)
    assert shapes(written())["y"] == [5, 3]
    assert "does not fit" in cli("infershape m.onnx -o o.onnx --shape a=3,5 --shape y=1", status=1)


@pytest.mark.parametrize("node", ["y = ai.onnx.ml.LabelEncoder(x)", "y = RegexFullMatch(x)"])
def test_infershape_passes_over_a_node_without_its_input(cli, node):
    model = parse(f"g (string[2] x) => (y, z) {{ {node} z = Shape(x) }}", 20)
    model.opset_import.add(domain="ai.onnx.ml", version=4)
    model.graph.node[0].input[0] = ""
    report = cli("infershape m.onnx -o o.onnx --json", model)
    assert [output["type"] for output in report["outputs"]] == ["?", "int64 [1]"]
    assert onnx.load("o.onnx").graph.node == model.graph.node


def test_extracted_parts_make_up_the_whole(cli):
    cli("extract m.onnx --outputs features padded -o a.onnx", classifier())
    cli("extract m.onnx --inputs features --outputs flat,scores -o b.onnx")
    assert list(weights(written("b.onnx"))) == ["matrix", "bias"]
    features, _ = oracle(written("a.onnx"), {"image": IMAGE})
    _, scores = oracle(written("b.onnx"), {"features": features})
    assert_close([scores], oracle(classifier(), {"image": IMAGE}))
    assert "no tensor 'x'" in cli("extract m.onnx --outputs x -o c.onnx", status=1)


def test_extract_follows_what_subgraphs_read(cli):
    cli("extract m.onnx --inputs a --outputs y -o o.onnx", branching())
    feeds = {"a": np.float32([1, 2]), "flag": np.array(True)}
    assert oracle(written(), feeds)[0].tolist() == [8, 36]


def test_extract_can_feed_one_of_a_nodes_results(cli):
    model = parse("g (float[2] x) => (float[1] y) { a, b = Split(x) y = Sub(a, b) }")
    cli("extract m.onnx --inputs a --outputs y -o o.onnx", model)
    assert oracle(written(), {"a": np.float32([10]), "x": np.float32([1, 2])})[0] == 8


def test_optimize_folds_and_prunes_in_subgraphs(cli):
    cli("optimize m.onnx -o o.onnx", branching())
    model = written()
    assert [operators(a.g) for a in model.graph.node[1].attribute] == [["Mul"], ["Constant"]]
    assert not model.graph.initializer
    for flag in (True, False):
        feeds = {"x": random(2), "flag": np.array(flag)}
        assert_close(oracle(model, feeds), oracle(branching(), feeds))


def test_optimize_keeps_what_is_not_constant_or_would_grow(cli):
    model = parse(
        """g (float[n] x, float[2] default) => (int64[1] s, float[2] d, float[2] r, float[?] z) {
            s = Shape(x) d = Neg(default) r = RandomUniform<shape = [2]>()
            z = ConstantOfShape(large) }""",
        default=random(2),
        large=ints(100_000),
    )
    cli("optimize m.onnx -o o.onnx", model)
    assert operators(written().graph) == operators(model.graph)
    cli("optimize m.onnx -o o.onnx --shape x=7")
    assert weights(written())["s"] == 7


def test_optimize_does_not_turn_an_optional_into_a_tensor(cli):
    model = parse(
        """g () => (optional(float[2]) a, optional(float[2]) b) {
            o = Optional(w) a = Identity(o)
            b = If(yes) <then_branch = t () => (optional(float[2]) p) { p = Optional(w) },
                         else_branch = e () => (optional(float[2]) q) { q = Optional(w) }> }""",
        w=np.float32([1, 2]),
        yes=np.array(True),
    )
    cli("optimize m.onnx -o o.onnx", model)
    assert [each.tolist() for each in oracle(written(), {})] == [[1, 2], [1, 2]]


@pytest.mark.parametrize("opset", [9, 17])
def test_optimize_folds_the_weights_of_old_models(cli, opset):
    text = "g (float[2] x, float[2] w) => (float[2] y) { v = Neg(w) y = Add(x, v) }"
    model = parse(text, opset, w=random(2))
    model.ir_version = 3
    cli("optimize m.onnx -o o.onnx", model)
    assert operators(written().graph) == ["Add"]
    assert not backend.run_model("o.onnx", [random(2)])[0].any()


@pytest.mark.parametrize("option", ["", "--random"])
def test_strip_replaces_weights_and_leaves_a_model_that_runs(cli, option):
    model = parse(
        """g (float[1, 2, 3, 3] x) => (float[1, 2, 6, 6] y) {
            secret = Constant<value = float[2] {7, 8}>()
            listed = Constant<value_floats = [7.0, 8.0]>()
            a = BatchNormalization(x, secret, listed, b, variance)
            y = Resize(a, , scales) }""",
        b=random(2),
        variance=np.float32([3, 5]),
        scales=np.float32([1, 1, 2, 2]),
    )
    cli(f"strip m.onnx -o o.onnx {option}", model)
    cli(f"strip m.onnx -o again.onnx {option}")
    assert written() == written("again.onnx")
    names = ["secret", "listed", "b", "variance", "y"]
    old, new = (
        backend.prepare(m).run(random(1, 2, 3, 3), outputs=names) for m in (model, written())
    )
    for before, after in zip(old, new, strict=True):
        assert before.shape == after.shape and np.isfinite(after).all()
        assert (before != after).all() and after.any() == bool(option)


@pytest.mark.parametrize("option", ["", "--random"])
def test_strip_replaces_what_ml_operators_have_learnt_and_keeps_their_settings(cli, option):
    model = of_ml(
        """g (float[3, 2] x) => (float[3, 1] line, float[3, 1] svm, float[3, 1] tree) {
            line = ai.onnx.ml.LinearRegressor<coefficients = [7.0, 8.0]>(x)
            svm = ai.onnx.ml.SVMRegressor<
                support_vectors = [7.0, 8.0, 9.0, 6.0], coefficients = [7.0, 8.0], rho = [0.5],
                n_supports = 2, kernel_type = "RBF", kernel_params = [0.5, 0.0, 3.0]>(x)
            tree = ai.onnx.ml.TreeEnsemble<
                n_targets = 1, tree_roots = [0], nodes_featureids = [0, 1],
                nodes_modes = uint8[2] {1, 6}, membership_values = float[3] {1, 2, nan},
                nodes_splits = float[2] {7, 8}, leaf_weights = float[3] {7, 8, 9},
                nodes_truenodeids = [1, 0], nodes_trueleafs = [0, 1], leaf_targetids = [0, 0, 0],
                nodes_falsenodeids = [2, 1], nodes_falseleafs = [1, 1]>(x) }"""
    )
    report = cli(f"strip m.onnx -o o.onnx --json {option}", model)
    old, new = ([a for n in m.graph.node for a in n.attribute] for m in (model, written()))
    changed = [a.name for a, b in zip(old, new, strict=True) if str(a) != str(b)]
    assert changed == [
        *("coefficients", "support_vectors", "coefficients", "nodes_splits", "leaf_weights")
    ]
    assert report["replaced_values"] == 13
    assert not cli("nan o.onnx --json")["first"]


@pytest.mark.parametrize("suffix", ["json", "onnxtxt", "textproto"])
@pytest.mark.parametrize("cells", [3, 1_100_000])
def test_convert_there_and_back_is_exact(cli, suffix, cells):
    arrays = {"w": random(cells), "h": random(3, dtype=np.float16), "i": ints(2**62 + 1)}
    model = parse("g (float[1] x) => (float[?] y) { y = Add(x, w) }", **arrays)
    cli(f"convert m.onnx -o t.{suffix}", model)
    cli(f"convert t.{suffix} -o o.onnx")
    assert {k: v.tobytes() for k, v in weights(written()).items()} == {
        name: array.tobytes() for name, array in arrays.items()
    }


@pytest.mark.parametrize("name", ["t.json", "t.onnxtxt", "t.textproto"])
def test_convert_explains_bad_text(cli, name):
    Path(name).write_text("{ nonsense")
    assert "is not a model" in cli(f"convert {name} -o o.onnx", status=1)
