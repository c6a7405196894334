"""Bad files, and outputs that cannot be written, give one message."""

import errno
import io
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper

from onnx_plaidml.cli.convert import convert_to_tile
from onnx_plaidml.toolbox.files import ModelFile
from tests.cli.models import classifier, write_data_set
from tests.support import parse, random

WRITERS = [
    *(f"{name} m.onnx -o OUT.onnx" for name in ("infershape", "optimize", "strip", "convert")),
    "extract m.onnx --outputs scores -o OUT.onnx",
    "convert m.onnx -o OUT.json",
    "draw m.onnx -o OUT.dot",
    "run m.onnx --random -o OUT",
]
READERS = [
    *(f"{name} m.onnx" for name in ("check", "inspect", "compare", "bench", "profile", "tune")),
    "verify .",
    "convert m.onnx -o OUT.tile",
]
NEGATE = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and limits")


def external(tensor, location):
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=location)


def with_matrix_in(location):
    model = classifier()
    external(model.graph.initializer[2], location)
    return model.SerializeToString()


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def zipped(name, data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, data)
    return file.getvalue()


def npy(header):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header


def script(line, **options):
    command = [sys.executable, "-m", "onnx_plaidml.cli", *line.split()]
    options.setdefault("env", os.environ | {"PYTHONUNBUFFERED": ""})
    return subprocess.run(command, stderr=subprocess.PIPE, timeout=300, **options)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (classifier().SerializeToString()[:999], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html>", "web page"),
        (zipped("archive/data.pkl", ""), "PyTorch"),
        (with_matrix_in("absent.bin"), "missing"),
        (with_matrix_in("short.bin"), "matrix"),
        (with_matrix_in("../outside.bin"), "outside"),
    ],
    ids=range(8),
)
def test_every_command_names_what_is_wrong_with_a_model(cli, monkeypatch, data, cause):
    Path("outside.bin").write_bytes(random(64, 10).tobytes())
    Path("folder").mkdir()
    monkeypatch.chdir("folder")
    Path("m.onnx").write_bytes(data)
    Path("short.bin").write_bytes(bytes(8))
    write_data_set("test_data_set_0", [], [random(1)])
    before = files()
    for line in WRITERS + READERS:
        [message] = cli(line, status=1).splitlines()
        assert cause in message, line
    assert cause in CliRunner().invoke(convert_to_tile, ["m.onnx", "m.tile"]).output
    assert files() == before


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [("a = Neg(scores) scores = Neg(a)", "cycle"), ("scores = Neg(nowhere)", "nowhere")],
)
def test_commands_that_read_the_graph_name_its_fault(cli, nodes, cause):
    model = parse(f"g (float[2] x) => (float[2] scores) {{ {nodes} }}")
    write_data_set("test_data_set_0", [], [random(1)])
    for line in WRITERS + READERS:
        if not line.startswith("convert") or "tile" in line:  # so that it can be mended as text
            assert cause in cli(line, model, status=1), line


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("x.npy", b""),
        ("x.npy", npy(b"{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}")),
        ("x.npy", npy(b"{'descr': '<f4', 'fortran_order': False, 'shape': (%d,)}" % 2**60)),
        ("x.npy", npy(b"{'descr': '|O', 'fortran_order': False, 'shape': (2,)}")),
        ("x.npy", npy(b"{'descr': (")),
        ("x.npz", zipped("x.npy", "1, 2")[:-9]),
        ("x.npz", zipped("archive/data.pkl", "")),
        ("x.pb", b"1, 2"),
        ("x.pb", onnx.TensorProto(data_type=1, dims=[2], raw_data=b"123").SerializeToString()),
    ],
    ids=range(9),
)
def test_a_bad_input_file_is_named(cli, name, data):
    Path(name).write_bytes(data)
    assert f"cannot read '{name}'" in cli(f"run m.onnx -i {name}", NEGATE, status=1)


def test_a_data_set_reads_external_data_only_from_its_own_folder(cli):
    Path("secret.bin").write_bytes(random(2).tobytes())
    write_data_set("test_data_set_0", [random(2)], [])
    sequence = numpy_helper.from_list([random(2)])
    external(sequence.tensor_values[0], "secret.bin")
    Path("test_data_set_0/output_0.pb").write_bytes(sequence.SerializeToString())
    model = parse("g (float[2] x) => (seq(float[2]) s) { s = SequenceConstruct(x) }")
    assert "missing" in cli("verify .", model, status=1)
    Path("secret.bin").rename("test_data_set_0/secret.bin")
    assert "PASS" in cli("verify .")


def test_a_result_never_replaces_an_input(cli):
    np.save("y.npy", random(2))
    onnx.save(NEGATE, "m.onnx")
    before = files()
    for line in ("run m.onnx -i y.npy -o .", "profile m.onnx -i x=y.npy --trace y.npy"):
        assert "is an input" in cli(line, status=1)
    assert files() == before


def test_external_data_is_protected_however_its_path_is_spelled(cli):
    Path("sub").mkdir()
    Path("sub/w").write_bytes(random(64, 10).tobytes())
    Path("m.onnx").write_bytes(with_matrix_in("sub\\w"))
    assert "model itself" in cli("strip m.onnx -o sub/w", status=1)


@pytest.mark.parametrize("line", WRITERS)
def test_a_failed_write_names_the_file_and_leaves_the_earlier_one(cli, monkeypatch, line):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert "cannot write 'm.onnx" in cli(line.replace("OUT", "m.onnx/OUT"), classifier(), status=1)
    cli(line)
    before = files()
    monkeypatch.setattr(Path, "write_bytes", full)
    monkeypatch.setattr(np, "save", full)
    message = cli(line, status=1)
    assert "cannot write 'OUT" in message and "No space left" in message
    assert files() == before


@posix_only
def test_a_special_file_is_not_replaced(cli):
    os.mkfifo("pipe")
    assert "not a regular file" in cli("strip m.onnx -o pipe", NEGATE, status=1)
    assert Path("pipe").is_fifo()


@posix_only
def test_a_closed_pipe_is_quiet_and_a_full_one_is_a_message(cli):
    import resource

    onnx.save(NEGATE, "m.onnx")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        done = script("inspect m.onnx", stdout=pipe)
    assert (done.returncode, done.stderr) == (1, b"")
    with Path("report").open("wb") as file:
        done = script(
            "--help",
            stdout=file,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)),
        )
    assert (done.returncode, done.stderr) == (
        1,
        b"Error: cannot print the report: File too large\n",
    )


def test_a_console_without_utf8_shows_escapes(cli):
    onnx.save(parse('g (float[2] x) => ("é模") { "é模" = Neg(x) }'), "m.onnx")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = script("run m.onnx --random -o out", stdout=subprocess.PIPE, env=environment)
    assert b"\xe9\\u6a21: float32" in done.stdout


def test_ctrl_c_ends_a_command_and_leaves_no_draft(cli, monkeypatch):
    monkeypatch.setattr(ModelFile, "_move", lambda *_: signal.raise_signal(signal.SIGINT))
    onnx.save(classifier(), "m.onnx", save_as_external_data=True)
    before = files()
    assert cli("strip m.onnx -o o.onnx", status=130) == "Interrupted.\n"
    assert files() == before


@pytest.mark.parametrize("suffix", ["json", "onnxtxt", "textproto"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_models_may_be_saved_on_windows(cli, suffix, encoding):
    cli(f"convert m.onnx -o t.{suffix}", NEGATE)
    path = Path(f"t.{suffix}")
    path.write_text(path.read_text(), encoding, newline="\r\n")
    cli(f"convert {path} -o o.onnx")
    assert onnx.load("o.onnx").graph.node[0].op_type == "Neg"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", ""),
        ("t.json", "[1]"),
        ("t.json", "[" * 100_000),
        ("t.textproto", "graph { node { attribute { " + "g { node { attribute {" * 9999),
        ("t.onnxtxt", "<ir_version: 99999999999999999999999> g () => () {}"),
        ("t.onnxtxt", "g (" + "seq(" * 200_000),
        ("t.onnxtxt", "g () => () {" + "y = If() <a = g () => () {" * 50_000),
    ],
    ids=range(7),
)
def test_a_bad_text_model_is_named(cli, name, text):
    Path(name).write_text(text)
    assert f"'{name}' is not a model" in cli(f"inspect {name}", status=1)


def test_commands_keep_to_the_limits(cli, monkeypatch):
    model = parse(
        "g (float[n] x) => (y) { c = ConstantOfShape(s) d = CumSum(c, a) y = Add(x, d) }",
        s=np.int64([1000]),
        a=np.int64(0),
    )
    monkeypatch.setenv("ONNX_PLAIDML_LIMITS", "folded_bytes=100")
    for line in ("run m.onnx --random", "check m.onnx", "compare m.onnx", "inspect m.onnx --tile"):
        assert "folded_bytes" in cli(line, model, status=1)
    assert cli("optimize m.onnx -o o.onnx --json")["nodes_after"] > 1
    monkeypatch.setenv("ONNX_PLAIDML_LIMITS", "tensor_bytes=1e6")
    message = cli("run m.onnx --random --shape x=1000000", status=1)
    assert "input 'x'" in message and "tensor_bytes" in message


def test_inputs_must_agree_on_a_dimension_unless_that_is_turned_off(cli):
    model = parse("g (float[n] a, float[n] b) => (y) { y = Concat<axis = 0>(a, b) }")
    for command in ("run", "compare --against numpy"):
        line = f"{command} m.onnx --random --shape a=2 --shape b=3"
        assert "--no-check-dimensions" in cli(line, model, status=1)
        cli(f"{line} --no-check-dimensions")


@pytest.mark.parametrize("option", ["--tolerance nan", f"--shape x={10**19}"])
def test_numbers_out_of_range_are_wrong_usage(cli, option):
    assert "Invalid value" in cli(f"compare m.onnx {option}", NEGATE, status=2)
