"""A fast path is used only if its native spelling is right, and faster, on the device."""

import dataclasses
import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from onnx_plaidml import FallbackWarning, InputError, backend, cli
from onnx_plaidml.compiler import fast_paths as paths
from onnx_plaidml.compiler.ir.kernel import Operation
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines import choice, isolated
from onnx_plaidml.engines.opencl import drivers, makers, trials
from onnx_plaidml.engines.opencl.twins import twin
from tests.engines import misbehaving
from tests.engines.gpu import checks
from tests.support import assert_close, node_model, random

SHUFFLE, UNIT = paths.KHRONOS_SHUFFLE, paths.AMD_FLOAT16


@pytest.fixture(autouse=True)
def unoptimised(monkeypatch):
    """PoCL's optimiser takes long over the barriers of twins."""
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-opt-disable")


def verdict(monkeypatch, path, operation, right, wrong, speedup):
    """With the twin's text, a little changed, in place of the native spelling."""
    portable = twin(path, operation)
    assert right in portable.body
    planted = portable._replace(body=portable.body.replace(right, wrong) + " ")
    monkeypatch.setitem(makers.SPELLINGS, path, {operation: planted})
    monkeypatch.setattr(trials, "speedup", lambda ours, theirs: ours() and theirs() and speedup)
    return checks.engine_for(gpu_target(4, 64)).fault_of(path)


@pytest.mark.slow
def test_a_unit_with_another_layout_is_refused(opencl, monkeypatch):
    rows_of_odd_lanes = "lane / 16 % 2 * 1"
    fault = verdict(monkeypatch, UNIT, Operation.MULTIPLY, rows_of_odd_lanes, "lane % 2", 9)
    assert fault.startswith("beside its portable twin, it gave")


@pytest.mark.parametrize("speedup", [None, 1.5])
def test_a_right_spelling_must_also_be_faster(opencl, monkeypatch, speedup):
    fault = verdict(monkeypatch, SHUFFLE, Operation.SHUFFLE, "^", "^", speedup)
    assert fault == (None if speedup else "it is no faster here than the portable kernels")


@pytest.fixture
def card(opencl, monkeypatch, tmp_path):
    """A function that gives the OpenCL device as a new process finds it, with paths on offer."""
    best = next(candidate for candidate in choice.candidates(opencl) if not candidate.problem())
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("ONNX_PLAIDML_SCHEDULES", "gpu")

    def found(*offered):
        monkeypatch.setattr(makers, "offered", lambda handle: dict.fromkeys(offered))
        candidate = drivers.OpenCLCandidate(best.device, best.handle)
        candidate.trust()
        monkeypatch.setattr(choice, "candidates", lambda engine=None: [candidate])
        return candidate

    return found


def softmax_source(candidate):
    model, feeds = node_model("Softmax", [random(4, 200)], 17)
    want = backend.run_model(model, feeds, engine="opencl")
    with checks.running_on(candidate.open()) as modules:
        assert_close(backend.run_model(model, feeds), want)
    return modules[-1].source


def test_a_wrong_spelling_is_refused_in_another_process_and_only_once(card, monkeypatch, tmp_path):
    if "PoCL" not in card().handle.platform.version:
        pytest.skip("another driver may have these instructions")
    right = makers.SPELLINGS[SHUFFLE][Operation.SHUFFLE].body
    misbehaving.plant(monkeypatch, tmp_path, right, "return word;")
    faults = card(SHUFFLE, UNIT).fast_paths()
    assert faults[SHUFFLE.name].startswith("beside its portable twin, it gave")
    assert faults[UNIT.name].startswith("its trial failed")

    monkeypatch.setattr(isolated, "outcomes", None)
    later = card(SHUFFLE, UNIT)
    assert "shuffle" not in softmax_source(later)
    listing = CliRunner().invoke(cli.main, ["devices"]).output
    assert f"    {SHUFFLE.name}: off, because beside its portable twin" in listing


@pytest.fixture
def passing(card, monkeypatch):
    """The names that are tried. Every trial passes, and the shuffle's spelling is portable."""
    tried, portable = [], twin(SHUFFLE, Operation.SHUFFLE)
    native = portable._replace(body=f"/* native */ {portable.body}")
    monkeypatch.setitem(makers.SPELLINGS, SHUFFLE, {Operation.SHUFFLE: native})

    def outcomes(setup, arguments, names, *_):
        tried.extend(names)
        yield from map(isolated.Outcome, names)

    monkeypatch.setattr(isolated, "outcomes", outcomes)
    return tried


def test_an_earned_path_is_spelled_natively_and_a_useless_one_is_not_tried(card, passing):
    assert "/* native */" in softmax_source(card(SHUFFLE, UNIT))
    assert passing == [SHUFFLE.name]
    [listed] = json.loads(CliRunner().invoke(cli.main, ["devices", "--json"]).output)
    assert listed["fast_paths"] == {SHUFFLE.name: None, UNIT.name: None}


def test_a_variable_turns_them_all_off(card, passing, monkeypatch):
    monkeypatch.setenv("ONNX_PLAIDML_FAST_PATHS", "0")
    candidate = card(SHUFFLE)
    assert "shuffle" not in softmax_source(candidate)
    assert (candidate.fast_paths(), passing) == ({SHUFFLE.name: "ONNX_PLAIDML_FAST_PATHS is 0"}, [])
    monkeypatch.setenv("ONNX_PLAIDML_FAST_PATHS", "off")
    with pytest.raises(InputError, match="is 0 or 1, not 'off'"):
        candidate.fast_paths()


def test_a_kernel_that_the_driver_refuses_is_made_again_without_them(card, passing, monkeypatch):
    broken = twin(SHUFFLE, Operation.SHUFFLE)._replace(body="not OpenCL")
    monkeypatch.setitem(makers.SPELLINGS, SHUFFLE, {Operation.SHUFFLE: broken})
    with pytest.warns(FallbackWarning, match="uses no fast paths"):
        assert "shuffle" not in softmax_source(card(SHUFFLE))


def nvidia(major):
    capability = {"compute_capability_major_nv": major, "compute_capability_minor_nv": 5}
    return SimpleNamespace(extensions="cl_nv_device_attribute_query", **capability)


def amd(name):
    return SimpleNamespace(extensions="cl_khr_fp16 cl_amd_device_attribute_query", name=name)


@pytest.mark.parametrize(
    "handle, units, shuffle",
    [
        (nvidia(9), 4, paths.NVIDIA_SHUFFLE),
        (nvidia(7), 0, paths.NVIDIA_SHUFFLE),
        (amd("gfx1100"), 1, paths.AMD_SHUFFLE),
        (amd("gfx1201"), 0, paths.AMD_SHUFFLE),
        (amd("gfx90a:sramecc+:xnack-"), 0, paths.AMD_SHUFFLE),
        (SimpleNamespace(extensions="cl_khr_subgroup_shuffle"), 0, SHUFFLE),
        (SimpleNamespace(extensions=""), 0, None),
    ],
)
def test_what_is_on_offer(handle, units, shuffle):
    offered = tuple(path for path, lack in makers.offered(handle).items() if not lack)
    target = dataclasses.replace(gpu_target(), fast_paths=offered)
    assert (len(target.matrix_units), target.shuffle) == (units, shuffle)
    assert set(offered) <= makers.SPELLINGS.keys()
