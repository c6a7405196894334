"""Whatever a model's names and strings hold, they stay text."""

import json
import re
import shutil
import subprocess
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper

from onnx_plaidml.cli import main
from onnx_plaidml.toolbox.files import ModelFile
from tests.support import assert_close, parse, random

TEXTS = {
    "terminal": "\x1b]0;title\x07\x9b2J\u202e\r\nFORGED\x00",
    "syntax": '"]; a [label=<b>\\N&lt; */ [/bold] {0}%s\\',
    "bytes": "@@",  # which become two that are not UTF-8
    "long": "模型" * 2000,
}
REPORTS = [
    "inspect m.onnx",
    "inspect m.onnx --nodes --tensors --plan --tile",
    "inspect m.onnx --node 0 --node 2 --tensor 0 --tensor 1 --tensor 2",
    "run m.onnx --random -o results",
    "check m.onnx",
    "compare m.onnx --against numpy --all",
    "bench m.onnx --runs 1",
    "infershape m.onnx -o o.onnx",
    "optimize m.onnx -o o.onnx",
    "strip m.onnx -o o.onnx",
]


def named(text, words=True):
    """A model with `text` in every place that it can be."""
    x, w, s, middle, y, said, size = (f"{text}{n}" for n in range(7))
    function = helper.make_function(
        text, text, ["a"], ["b"], [helper.make_node("Neg", ["a"], ["b"], text)], [], [text]
    )
    nodes = [
        helper.make_node("Add", [x, w], [middle], text, text),
        helper.make_node(text, [middle], [y], f"{text}call", domain=text, **{text: text}),
        helper.make_node("Constant", [], [said], value_string=text),
    ]
    declare = helper.make_tensor_value_info
    outputs = [declare(y, 1, [size]), declare(said, 8, [])][: 1 + words]
    weights = [helper.make_tensor(w, 1, [1], [2]), helper.make_tensor(s, 8, [1], [text])]
    graph = helper.make_graph(nodes, text, [declare(x, 1, [size])], outputs, weights, text)
    imports = [helper.make_opsetid("", 17), helper.make_opsetid(text, 1)]
    model = helper.make_model(
        graph, opset_imports=imports, functions=[function], producer_name=text, doc_string=text
    )
    helper.set_model_props(model, {text: text})
    return model


def save(model):
    Path("m.onnx").write_bytes(model.SerializeToString().replace(b"@@", b"\xff\xfe"))


def assert_plain(output):
    assert output.replace("\n", "").isprintable()
    assert "\nFORGED" not in output


@pytest.fixture(params=TEXTS.values(), ids=TEXTS)
def text(request):
    return request.param


def test_in_reports(cli, text):
    save(named(text))
    for line in REPORTS:
        assert_plain(cli(line))
        assert cli(f"{line} --json")
    spelled = text.replace("@@", "\\xff\\xfe")
    assert cli("inspect m.onnx --json")["metadata"] == {spelled: spelled}


def test_in_errors(cli, text):
    unsupported, undefined, invalid = named(text), named(text), named(text)
    del unsupported.functions[:]
    undefined.graph.node[0].input[0] = text
    invalid.graph.node[0].attribute.append(helper.make_attribute(text, text))
    for model in (unsupported, undefined, invalid):
        save(model)
        for line in ("run m.onnx --random", "check m.onnx", "compare m.onnx"):
            assert_plain(output := cli(line, status=1))
        assert len(output) < 3000


def test_in_a_traceback(cli, text, caplog, monkeypatch):
    def fail(path):
        raise KeyError from RuntimeError(text.replace("\n", ""))

    monkeypatch.setattr(ModelFile, "open", fail)
    monkeypatch.setattr("logging.root.handlers", [])
    caplog.set_level("DEBUG", "onnx_plaidml")  # and back, after the test
    brief, full = (CliRunner().invoke(main, [*v, "check", "m.onnx"]).output for v in ([], ["-vv"]))
    assert "unexpected KeyError" in brief and "Traceback" not in brief
    assert "Traceback" in full
    assert_plain(full)


def test_in_drawings(cli, text):
    save(named(text))
    cli("draw m.onnx -o m.dot")
    assert_plain(Path("m.dot").read_text("utf-8"))
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    drawn = json.loads(subprocess.check_output(["dot", "-Tjson", "m.dot"]))["objects"]
    assert [each["name"] for each in drawn] == ["i0", "o0", "o1", "n0", "n1"]
    cli("draw m.onnx -o m.svg")
    labels = [e.text for e in ElementTree.parse("m.svg").iter() if e.tag.endswith("text")]
    assert text != TEXTS["syntax"] or text in labels


def test_in_kernels_and_traces(cli, text, opencl):
    save(named(text, words=False))
    assert_plain(cli("inspect m.onnx --opencl --device CPU"))
    assert_plain(cli("inspect m.onnx --llvm --device CPU"))
    assert_plain(cli("profile m.onnx --device CPU --runs 1 --trace t.json"))
    assert "Add" in json.loads(Path("t.json").read_bytes())["traceEvents"][0]["args"]["nodes"][0]


def test_in_tile(cli, text, require_engine):
    save(named(text, words=False))
    code = cli("inspect m.onnx --tile --json")["tile"]
    assert re.fullmatch(r"[\w\s(){}\[\],;:=+>.-]*", code, re.ASCII) and code.count(";") == 2
    model = named(text, words=False)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
    save(model)
    require_engine("plaidml")
    assert_plain(cli("convert m.onnx -o m.tile"))
    assert cli("compare m.onnx --device llvm_cpu.0 --against numpy --json")["ok"]


def test_in_text_formats(cli, text):
    save(named(text))
    cli("convert m.onnx -o want.onnx")
    for suffix in ("json", "textproto"):
        cli(f"convert m.onnx -o t.{suffix}")
        cli(f"convert t.{suffix} -o got.onnx")
        assert onnx.load("got.onnx") == onnx.load("want.onnx")


@pytest.mark.parametrize("name", [*TEXTS.values(), 'a", "b', "a) => (b"], ids=range(6))
def test_onnx_text_holds_a_name_exactly_or_is_refused(cli, name):
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    onnx.save(model, "m.onnx")
    result = CliRunner().invoke(main, ["convert", "m.onnx", "-o", "t.onnxtxt"])
    if "cannot hold" not in result.output:
        assert [info["name"] for info in cli("inspect t.onnxtxt --json")["inputs"]] == [name]


def test_every_output_gets_a_portable_file_of_its_own(cli):
    names = ["../up", "..\\UP", "/root", "C:x", ".", "..", "-rf", "a", "A", "a_2", "nul", "CON.x"]
    names += ["COM\xb9", "\xc5", "A\u030a", "\u212b", *TEXTS.values(), TEXTS["long"] + "!"]
    model = parse("g (float[1] x) => () {}")
    for number, name in enumerate(names):
        model.graph.node.append(helper.make_node("Constant", [], [name], value_int=number))
        model.graph.output.add(name=name)
    outputs = cli("run m.onnx --random -o out --json", model)["outputs"]
    paths = [Path(output["file"]) for output in outputs]
    assert [np.load(path) for path in paths] == list(range(len(names)))
    assert set(Path().rglob("*.npy")) == set(paths) == set(Path("out").iterdir())
    assert len({unicodedata.normalize("NFD", p.name).casefold() for p in paths}) == len(names)
    for path in paths:
        assert re.fullmatch(r"\w[\w.-]*", path.name) and len(path.name.encode()) < 128
        assert not re.match(r"(nul|con|com.)\.", path.name, re.IGNORECASE)


def test_paths_may_hold_spaces_and_other_scripts(cli):
    folder = Path("мои модели [1]")
    folder.mkdir()
    w = random(500)
    onnx.save(parse("g () => (float[500] y) { y = Neg(w) }", w=w), folder / "模 型.onnx")
    for words in (
        ["convert", folder / "模 型.onnx", "-o", folder / "é.json"],
        ["run", folder / "é.json", "-o", folder],
    ):
        assert CliRunner().invoke(main, list(map(str, words))).exit_code == 0
    assert_close(np.load(folder / "y.npy"), -w)
