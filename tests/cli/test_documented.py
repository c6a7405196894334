"""The examples in docs/commands.md, through the installed script, and those in Python."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import onnx_plaidml
from onnx_plaidml import backend
from onnx_plaidml.cli import main
from onnx_plaidml.compiler.schedules import cpu
from onnx_plaidml.engines import choice
from tests.cli.models import write_test_folder
from tests.engines.gpu.checks import running_on, schedules_in
from tests.support import assert_close, node_model, random

DOCS = Path(__file__).parents[2] / "docs"
COMMANDS = main.list_commands(None)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def succeed(arguments, folder):
    result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_of_a_command_run(command, tmp_path, cli, opencl, require_engine, monkeypatch):
    monkeypatch.delenv("ONNX_PLAIDML_STORED_PLANS")
    monkeypatch.delenv("ONNX_PLAIDML_DEVICE")
    if command == "tune":
        monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path / "cache"))
    write_test_folder(tmp_path)
    (tmp_path / "script.py").write_text("import onnxruntime; print(onnxruntime.get_build_info())")
    before = (tmp_path / "model.onnx").read_bytes()
    lines = "".join(blocks("commands.md", "sh")).splitlines()
    first, *others = [words[1:] for words in map(shlex.split, lines) if words[1] == command]
    if command == "draw" and not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    script = shutil.which("onnx-plaidml", path=sysconfig.get_path("scripts"))
    assert succeed([script, *first], tmp_path).stdout
    for words in others:  # in this process, which saves starting one for each
        if "model.tile" in words:
            require_engine("plaidml")
        assert cli(" ".join(words))
    for words in (first, *others):
        assert "-o" not in words or (tmp_path / words[words.index("-o") + 1]).exists()
    assert (tmp_path / "model.onnx").read_bytes() == before
    assert f"Examples:\n    onnx-plaidml {command}" in cli(f"{command} --help")


def test_the_examples_of_the_api_run(tmp_path):
    write_test_folder(tmp_path)
    succeed([sys.executable, "-c", "\n".join(blocks("api.md", "python"))], tmp_path)


def test_the_example_schedule_is_right(generating, monkeypatch):
    example = {}
    exec(blocks("schedules.md", "python")[0], example)
    usual = cpu.schedule
    monkeypatch.setattr(
        cpu,
        "schedule",
        lambda stage, target: (
            [example["schedule"](stage)] if example["suits"](stage) else usual(stage, target)
        ),
    )
    model, feeds = node_model("Add", [random(300, 1001), random(1001)], 17)
    with running_on(choice.open_engine("CPU", generating)) as modules:
        assert_close(backend.run_model(model, feeds), [feeds["x0"] + feeds["x1"]])
    assert schedules_in(modules) == ["runs"]


def test_the_api_page_names_all_that_is_public():
    page = "".join((DOCS / name).read_text("utf-8") for name in ("api.md", "onnxruntime.md"))
    members = [name for name in vars(backend.PlaidMLBackendRep) if not name.startswith("_")]
    options = inspect.signature(backend.prepare).parameters.keys() - {"kwargs"}
    names = [*onnx_plaidml.__all__, *backend.__all__, *members, *options]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []


def test_help_and_the_bare_import_load_nothing_heavy(tmp_path):
    code = """if True:
        import sys
        from onnx_plaidml.cli import main
        main(["--help"], standalone_mode=False)
        assert not {"numpy", "onnx", "pyopencl"} & sys.modules.keys()"""
    listing = succeed([sys.executable, "-c", code], tmp_path).stdout
    assert all(f"  {command} " in listing for command in COMMANDS)
