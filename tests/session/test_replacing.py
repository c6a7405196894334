import enum
import subprocess
import sys
import textwrap
import types

import onnxruntime
import pytest

from onnx_plaidml import SessionOptions, UnsupportedError
from onnx_plaidml.session import machinery

PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, sys

def whose():
    assert importlib.util.find_spec("onnxruntime")
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    import onnxruntime.backend
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    return onnxruntime.InferenceSession.__module__.partition(".")[0]

if __name__ == "__main__":
    {before}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(whose(), pool.apply(whose), *sys.argv[1:])
    sys.exit(3)
"""
EXEC = "-m", "onnx_plaidml.cli", "exec"


def printed(folder, *arguments, before="pass"):
    (folder / "program.py").write_text(PROGRAM.format(before=before))
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_exec_replaces_it_for_a_whole_program(tmp_path, target):
    own = ["-m", "--help", "-v"]
    assert printed(tmp_path, *EXEC, *target, *own) == ["onnx_plaidml", "onnx_plaidml", *own]


def test_the_call_replaces_it_even_after_an_import(tmp_path):
    before = "import onnxruntime, onnx_plaidml; onnx_plaidml.replace_onnxruntime()"
    assert printed(tmp_path, "program.py", before=before) == ["onnx_plaidml"] * 2


def test_nothing_is_replaced_unasked(tmp_path):
    before = "import onnx_plaidml.session.replacing"
    assert printed(tmp_path, "program.py", before=before) == ["onnxruntime"] * 2


def passes(folder, code, *arguments):
    (folder / "program.py").write_text(textwrap.dedent(code))
    command = [sys.executable, *arguments, "program.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "before, arguments", [("pass", EXEC), ("onnx_plaidml.replace_onnxruntime()", ())]
)
def test_it_may_be_imported_lazily(tmp_path, before, arguments):
    code = f"""
        import importlib.util, sys, onnx_plaidml
        {before}
        spec = importlib.util.find_spec("onnxruntime")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        ort = sys.modules["onnxruntime"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(ort)
        assert ort.InferenceSession is onnx_plaidml.InferenceSession
        assert ort.capi.onnxruntime_pybind11_state.InvalidProtobuf"""
    passes(tmp_path, code, *arguments)


@pytest.mark.parametrize("arguments", [EXEC, ()], ids=["ours", "onnxruntime"])
def test_a_program_knows_the_first_provider_in_use(tmp_path, arguments):
    code = """
        import os, onnx.parser, onnxruntime
        os.environ["ONNX_PLAIDML_DEVICE"] = "numpy"
        text = '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Neg(x) }'
        cpu, other = "CPUExecutionProvider", "CoreMLExecutionProvider"
        model = onnx.parser.parse_model(text).SerializeToString()
        session = onnxruntime.InferenceSession(model, providers=[cpu])
        for providers in [other], [(other, {}), cpu], [cpu]:
            assert session.get_providers()[0] == cpu
            session.set_providers(providers)"""
    passes(tmp_path, code, *arguments)


@pytest.mark.parametrize("before", ["pass", "import onnxruntime"])
def test_its_quantisers_work_on_top_of_ours(tmp_path, before):
    code = f"""
        import numpy as np, onnx_plaidml
        {before}
        onnx_plaidml.replace_onnxruntime()
        from onnxruntime.quantization import quantize_static
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        packed, zeros = np.zeros((1, 1, 8), np.uint8), np.zeros(1, np.uint8)
        weights, scales = np.full((16, 1), -4, np.float32), np.zeros(1, np.float32)
        quantize_matmul_4bits(packed, weights, scales, zeros, 16, 1, 16, True)
        assert scales == 0.5
        from onnxruntime.capi.onnxruntime_pybind11_state import InferenceSession
        assert InferenceSession is onnx_plaidml.InferenceSession"""
    passes(tmp_path, code)


def test_its_machinery_is_accepted_or_refused():
    ort = types.SimpleNamespace(**machinery.NAMES)
    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"max_mem": 0}))
    policy = ort.OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE
    SessionOptions().set_provider_selection_policy(policy)
    assert ort.get_ep_devices() == []
    assert not isinstance([], ort.SparseTensor | dict)
    for call in ort.LoraAdapter, ort.SparseTensor.sparse_coo_from_numpy:
        with pytest.raises(UnsupportedError, match=r"has no onnxruntime\.\w+; feed"):
            call()


def test_its_enumerations_have_their_numbers():
    for name, ours in machinery.NAMES.items():
        if isinstance(ours, enum.EnumType):
            theirs = getattr(onnxruntime, name)
            assert all(int(getattr(theirs, key)) == x for key, x in ours.__members__.items())
