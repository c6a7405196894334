"""Built-in domains load when they are needed. Each test has a new interpreter."""

import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import sys
import numpy as np
from onnx_plaidml import backend, extend
from tests.support import run_node

X = np.float32([[1, -2]])

def loaded():
    folders = {name.split(".")[2] for name in sys.modules if name.startswith("onnx_plaidml.ops.")}
    return folders - {"common", "registry"}
"""


def run(code):
    command = [sys.executable, "-c", PRELUDE + code]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr


def test_a_domain_loads_with_its_first_node():
    run("""
extend.operator("Twice", 1, domain="com.example")(lambda x: x + x)
run_node("Twice", [X], 1, domain="com.example")
assert loaded() == set()
run_node("Neg", [X], 17)
assert loaded() == {"standard"}
run_node("Gelu", [X], 1, domain="com.microsoft")
assert loaded() == {"standard", "microsoft"}
""")


@pytest.mark.parametrize(
    ("listing", "keys"),
    [
        ("registered", [("", "Neg"), ("com.microsoft", "Gelu")]),
        ("exceptions", [("", "Dropout")]),
    ],
)
def test_a_listing_is_complete(listing, keys):
    run(f"from onnx_plaidml.ops import registry\nassert registry.{listing}().keys() >= {{*{keys}}}")


def test_the_loader_knows_every_built_in_domain():
    run("""
from onnx_plaidml.ops import registry
from onnx_plaidml.ops.registry import domains
assert {domain for domain, _ in registry.registered()} == domains._PACKAGES.keys()
""")


@pytest.mark.parametrize(
    ("domain", "name"), [("", "Relu"), ("ai.onnx", "Relu"), ("com.microsoft", "Gelu")]
)
def test_a_built_in_cannot_be_taken_before_it_has_loaded(domain, name):
    run(f"""
try:
    extend.operator({name!r}, 1, domain={domain!r})(lambda x: x)
except ValueError as error:
    assert "already registered, by onnx_plaidml.ops" in str(error)
else:
    sys.exit("the duplicate was accepted")
""")


def test_threads_that_come_together_each_see_a_whole_domain():
    run("""
import threading
from concurrent.futures import ThreadPoolExecutor

nodes = [("Relu", 17, ""), ("Tanh", 17, ""), ("Gelu", 1, "com.microsoft"), ("Softmax", 17, "")] * 2
together = threading.Barrier(len(nodes))
sys.setswitchinterval(1e-5)

def first_use(node):
    name, opset, domain = node
    together.wait()
    return run_node(name, [X], opset, domain=domain)[0].shape

with ThreadPoolExecutor(len(nodes)) as pool:
    assert set(pool.map(first_use, nodes)) == {X.shape}
""")
