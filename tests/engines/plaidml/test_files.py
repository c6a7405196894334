"""Saved files, run by a process that has only PlaidML."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from onnx_plaidml import DeviceError, InputError, UnsupportedError, backend
from onnx_plaidml.cli.convert import convert_to_tile as convert
from onnx_plaidml.engines import plaidml
from onnx_plaidml.engines.plaidml import installation
from onnx_plaidml.engines.plaidml.connection import CPU_ID, WORKER
from onnx_plaidml.engines.plaidml.legalise import storage
from tests.engines.random_programs import assert_same, random_case, seeds
from tests.support import assert_close, oracle, parse, random

pytestmark = pytest.mark.usefixtures("llvm_cpu")

NETWORK = parse(
    """g (float[N, 3, 8, 8] x) => (float[N, 5] y, int64[N] best, float[N, 4, 4, 4] features) {
        convolved = Conv <pads = [1, 1, 1, 1]> (x, w, b)
        smooth = Erf (convolved)
        features = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (smooth)
        flat = Flatten (features)
        logits = MatMul (flat, v)
        y = Softmax (logits)
        best = ArgMax <axis = 1, keepdims = 0> (y)
    }""",
    w=random(4, 3, 3, 3) / 5,
    b=random(4),
    v=random(64, 5) / 4,
)


def run_file(path, inputs, outputs):
    fed, results = path.with_name("inputs.npz"), path.with_name("outputs.npz")
    np.savez(fed, **inputs)
    script = Path(__file__).with_name("run_tile_file.py")
    done = subprocess.run(
        [sys.executable, script, path, fed, results, *outputs],
        env=installation.environment() | {"PLAIDML_DEVICE_IDS": CPU_ID},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    with np.load(results) as arrays:
        return [arrays[name] for name in outputs]


def saved(model, folder, **options):
    backend.prepare(model, engine="numpy").save(folder / "model.tile", **options)
    return folder / "model.tile"


def test_a_file_gives_the_same_numbers_and_refuses_other_shapes(tmp_path):
    path, x = saved(NETWORK, tmp_path, shapes={"x": [2, 3, 8, 8]}), random(2, 3, 8, 8)
    names = ["Oy", "Obest", "Ofeatures"]
    assert_close(run_file(path, {"Ix": x}, names), oracle(NETWORK, {"x": x}))
    with pytest.raises(RuntimeError, match="mismatched tensor sizes"):
        run_file(path, {"Ix": x[:1]}, names)


@pytest.mark.parametrize("seed", seeds(4, 150))
def test_random_programs(tmp_path, seed):
    for attempt in range(1000 * seed, 1000 * seed + 1000):
        program, (run,) = random_case(attempt, symbolic=False)
        inputs = {f"I{n}": storage.pack(array) for n, array in enumerate(run.inputs)}
        outputs = [f"O{n}" for n in range(len(run.outputs))]
        with contextlib.suppress(UnsupportedError):
            plaidml.save(program, list(inputs), outputs, tmp_path / "model.tile")
            break
    results = run_file(tmp_path / "model.tile", inputs, outputs)
    for got, want in zip(results, run.outputs, strict=True):
        assert_same(storage.unpack(got, want.dtype), want)


def test_odd_names_and_outputs_without_a_node(tmp_path):
    model = parse(
        """g (float[2] "a/b:0", float[2] a_b_0, float16 "é", int8[1] unused)
            => (float[2] "0", float[2] a_b_0, float[2] w, float[2] "0", float16 half) {
            "0" = Sub ("a/b:0", a_b_0)
            half = Neg ("é")
        }""",
        w=random(2, seed=2),
    )
    a, b = random(2), random(2, seed=1)
    inputs = {"Ia_b_0_2": a, "Ia_b_0": b, "I_": np.float16(1.5), "Iunused": np.zeros(1, np.int8)}
    results = run_file(saved(model, tmp_path), inputs, ["O0", "Oa_b_0", "Ow", "O0_2", "Ohalf"])
    assert_close(results, [a - b, b, random(2, seed=2), a - b, np.array(-1.5, np.float32)])


def test_a_recurrent_network_is_unrolled(tmp_path):
    text = "g (float[T, 1, 3] x) => (float[T, 1, 1, 2] y) { y = GRU <hidden_size = 2> (x, w, r) }"
    model, x = parse(text, w=random(1, 6, 3), r=random(1, 6, 2)), random(3, 1, 3)
    path = saved(model, tmp_path, shapes={"x": x.shape})
    assert_close(run_file(path, {"Ix": x}, ["Oy"]), oracle(model, {"x": x}))
    with pytest.raises(UnsupportedError, match="GRU"):
        saved(model, tmp_path, shapes={"x": [1000, 1, 3]})


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (
            "[first] a = NonZero (x) [second] y = Unique (a)",
            "first(?s:.*)second",
        ),
        ("[remainder] y = Mod <fmod = 1> (x, x)", "remainder.*Mod|Mod.*remainder"),
        ("sizes = Cast <to = 7> (x) [shaper] y = Expand (x, sizes)", "shaper"),
    ],
)
def test_nodes_that_need_the_host_are_named(tmp_path, body, named):
    (tmp_path / "model.tile").write_text("earlier")
    with pytest.raises(UnsupportedError, match=named):
        saved(parse(f"g (float[2] x) => (y) {{ {body} }}"), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        (None, InputError, "shape of input 'x' open"),
        ({"z": [1]}, InputError, "no input 'z'"),
        ({"x": [1, 3, 8]}, InputError, r"but has \[1, 3, 8\]"),
        ({"x": [1, 4, 8, 8]}, InputError, r"but has \[1, 4, 8, 8\]"),
        ({"x": [0, 3, 8, 8]}, UnsupportedError, "empty"),
    ],
)
def test_shapes_must_fit(tmp_path, shapes, error, message):
    with pytest.raises(error, match=message):
        saved(NETWORK, tmp_path, shapes=shapes)


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    (tmp_path / "model.tile").write_text("earlier")
    monkeypatch.setattr(WORKER, "call", lambda method, path, *_: Path(path).write_text("PK"))
    with pytest.raises(DeviceError, match="could not write"):
        saved(NETWORK, tmp_path, shapes={"x": [1, 3, 8, 8]})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(NETWORK, "net.onnx")
    for arguments, message in [
        (["net.onnx", "net.tile"], "--shape"),
        (["absent.onnx", "net.tile"], "absent.onnx"),
        (["net.onnx", "net.onnx"], "the model itself"),
        (["net.onnx", "absent/net.tile", "--shape", "x=1,3,8,8"], "absent"),
    ]:
        result = CliRunner().invoke(convert, arguments)
        assert isinstance(result.exception, SystemExit) and message in result.output
    result = CliRunner().invoke(convert, ["net.onnx", "net.tile", "--shape", "x=1,3,8,8"])
    assert "Input x is Ix" in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.onnx", "net.tile"]
    x = random(1, 3, 8, 8)
    results = run_file(tmp_path / "net.tile", {"Ix": x}, ["Oy", "Obest", "Ofeatures"])
    assert_close(results, oracle(NETWORK, {"x": x}))
