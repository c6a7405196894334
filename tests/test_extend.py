import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnx_plaidml
from onnx_plaidml import backend, extend
from tests.support import assert_close, node_model, parse, run_node

X = np.float32([1, -2, 3])


@extend.operator("Negate", since=1, domain="test.choice")
def negate(x, on_host=None):
    return -x


def _flag_may_be_set(node):
    return len(node.inputs) > 1 and node.fixed_scalars.get(1, True)


@extend.host_step("Negate", since=2, domain="test.choice", when=_flag_may_be_set)
def negate_on_host(x, on_host):
    return -x


@pytest.mark.parametrize(
    "opset, flag, constants, where",
    [
        (2, None, (), "device"),
        (2, False, [1], "device"),
        (2, True, [1], "host"),
        (2, False, (), "host"),
        (1, True, [1], "device"),
    ],
)
def test_a_node_chooses_between_device_and_host(opset, flag, constants, where):
    model, feeds = node_model("Negate", [X, flag], opset, domain="test.choice", constants=constants)
    rep = backend.prepare(model, engine="numpy")
    assert_close(rep.run(feeds), [-X])
    assert [place.where for place in rep.placement()] == [where]


def test_a_version_cannot_be_taken_by_another_function():
    with pytest.raises(ValueError, match=r"already registered, by .*matmul"):
        extend.operator("MatMul", since=1)(negate)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a package with one plug-in module visible."""

    def install(domain, source):
        module = domain.replace(".", "_")
        (tmp_path / f"{module}.py").write_text(source)
        info = tmp_path / "my_ops-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-ops\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[onnx_plaidml.operators]\n{domain} = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_an_entry_point_supplies_operators(install):
    install(
        "test.working",
        "from onnx_plaidml.extend import operator\n"
        "operator('Twice', since=1, domain='test.working')(lambda x: x + x)\n",
    )
    assert_close(run_node("Twice", [X], 1, domain="test.working"), [2 * X])


def test_a_broken_plug_in_is_named_and_harms_no_other_model(install):
    install("test.broken", "import a_module_that_is_missing\n")
    message = r"Twice.*'test_broken' of the package 'my-ops' failed.*a_module_that_is_missing"
    with pytest.raises(onnx_plaidml.UnsupportedError, match=message):
        run_node("Twice", [X], 1, domain="test.broken")
    model = parse("g (float[3] x) => (float y) { y = MatMul(x, x) }")
    assert backend.run_model(model, [X], engine="numpy")[0] == 14


def test_the_example_in_the_docs_prints_what_they_say(engine):
    root = Path(__file__).parents[1]
    page = (root / "docs" / "extending.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    code = code.replace("backend.prepare(model)", f"backend.prepare(model, engine={engine!r})")
    (expected,) = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)
    assert printed == expected
