"""onnx's backend test suite. Select with `-k`, as in `-k "native and conv"`.

By default: everything but the real models on numpy, and on native the real models and one case for
each operator. The rest is marked slow.
"""

import fnmatch
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_plaidml import UnsupportedError
from onnx_plaidml.plan import Runtime
from tests.conformance import suite
from tests.conformance.suite import DEVICES

MANIFEST = tomllib.loads(Path(__file__).with_name("expected_failures.toml").read_text("utf-8"))


def release(version):
    return tuple(map(int, version.split(".")[:2]))


# Another release may have changed a case, so that it passes.
SAME_SUITE = release(onnx.__version__) == release(MANIFEST["onnx"])
NEWER_SUITE = release(onnx.__version__) > release(MANIFEST["onnx"])


def all_cases(config):
    return suite.cases(config.cache.mkdir("conformance") if hasattr(config, "cache") else None)


def failure_reasons(engine, cases):
    """For each case that is expected to fail on the engine, why."""
    names = [case.name for case in cases]
    return {
        name: entry["reason"]
        for entry in MANIFEST["failure"]
        if engine in entry.get("engines", DEVICES)
        if "before" not in entry or release(onnx.__version__) < release(entry["before"])
        for pattern in entry["cases"]
        for name in fnmatch.filter(names, pattern)
    }


def default_cases(engine, cases, failures):
    if engine != "native":
        return {case.name for case in cases if engine == "numpy"}
    # The shortest name is an operator's plainest case.
    passing = (case for case in cases if case.operator and case.name not in failures)
    plainest = {c.operator: c.name for c in sorted(passing, key=lambda c: -len(c.name))}
    return {*plainest.values(), *(case.name for case in cases if case.kind == "real")}


def pytest_generate_tests(metafunc):
    if "case" not in metafunc.fixturenames:
        return
    cases = all_cases(metafunc.config)
    parameters = []
    for engine in DEVICES:
        failures = failure_reasons(engine, cases)
        default = default_cases(engine, cases, failures)
        for case in cases:
            if engine == "numpy" and case.kind == "real":
                continue
            marks = [] if case.name in default else [pytest.mark.slow]
            if case.name in failures:
                marks.append(pytest.mark.xfail(reason=failures[case.name], strict=SAME_SUITE))
            elif NEWER_SUITE:
                reason = "the case needs an operator or a version that is newer than this package"
                marks.append(
                    pytest.mark.xfail(reason=reason, raises=UnsupportedError, strict=False)
                )
            name = f"{engine}-{case.kind}-{case.name}"
            parameters.append(pytest.param(engine, case, id=name, marks=marks))
    metafunc.parametrize("engine_name, case", parameters)


@pytest.fixture(scope="module")
def models_folder(tmp_path_factory):
    """Where BackendTest writes the real models' data, which is otherwise the user's home."""
    return tmp_path_factory.mktemp("onnx-models")


def test_onnx(engine_name, case, require_engine, models_folder, monkeypatch, request):
    require_engine(engine_name)
    monkeypatch.setenv("ONNX_MODELS", str(models_folder))
    # An unseeded random operator would now and then pass by luck.
    generator = np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed=None: generator(seed or 0))
    notes = request.node.user_properties
    if case.kind == "node":
        notes.append(("conformance_engine", engine_name))
    executables = []
    compile_program = Runtime.compile

    def compile_and_keep(*args, **kwargs):
        executables.append(compile_program(*args, **kwargs))
        return executables[-1]

    monkeypatch.setattr(Runtime, "compile", compile_and_keep)
    case.run(engine_name, DEVICES[engine_name])
    notes.append(("launched_kernel", any(each.kernel_count for each in executables)))


@pytest.mark.skipif(not SAME_SUITE, reason="the manifest is for another release of onnx")
def test_every_expected_failure_names_a_case(pytestconfig):
    names = [case.name for case in all_cases(pytestconfig)]
    patterns = [pattern for entry in MANIFEST["failure"] for pattern in entry["cases"]]
    assert [pattern for pattern in patterns if not fnmatch.filter(names, pattern)] == []
