"""The cases of onnx's backend test suite, each run by itself through `BackendTest`."""

import functools
import os
import pickle
import unittest
import warnings
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test
from onnx.backend.test import runner

from onnx_plaidml import backend

DEVICES = {"numpy": None, "native": None, "opencl": None, "plaidml": "llvm_cpu.0"}
"""The device on which each engine is tested; None is its best one."""


class Case(NamedTuple):
    name: str
    kind: str
    """'node', 'simple' or 'real'."""
    operator: str | None
    """What a node case is about; None for an expanded function."""
    pickled: bytes

    def run(self, engine, device):
        """Raise unless the results are right."""
        case = pickle.loads(self.pickled)

        def load_this_case(kind):
            return [case] if kind == self.kind else []

        with mock.patch.object(runner, "load_model_tests", load_this_case):
            tests = _StrictBackendTest(_Backend(engine, device)).tests
        name = f"test_{self.name}_cpu"
        try:
            getattr(tests(name), name)()
        except unittest.SkipTest as skip:
            raise AssertionError(f"BackendTest skipped the case: {skip}") from None


class _Backend(NamedTuple):
    """Ours on one engine. It lacks `is_compatible`, with which a refusal would count as a skip."""

    engine: str
    device: str | None

    def supports_device(self, device):
        return device == "CPU"

    def prepare(self, model, device):
        return backend.prepare(model, self.device, engine=self.engine)


class _StrictBackendTest(onnx.backend.test.BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, *args, **kwargs):
        """Also compares the lengths of sequences and the shapes of their tensors."""
        assert len(outputs) == len(ref_outputs)
        for want, got in zip(ref_outputs, outputs, strict=True):
            if isinstance(want, list):
                assert isinstance(got, list)
                cls.assert_similar_outputs(want, got, *args, **kwargs)
            else:
                super().assert_similar_outputs([want], [got], *args, **kwargs)


@functools.cache
def cases(cache_folder=None):
    """All cases. onnx takes seconds to build them, so they are kept in `cache_folder`."""
    if cache_folder is None:
        return _build()
    versions = (f"{module.__name__}-{module.__version__}" for module in (onnx, np, ml_dtypes))
    path = cache_folder / f"{'-'.join(versions)}.pickle"
    try:
        source, stored = pickle.loads(path.read_bytes())
        if source == onnx.__file__:  # cases on disk are known by their paths
            return stored
    except (OSError, EOFError, TypeError, ValueError, pickle.UnpicklingError):
        pass
    built = _build()
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_bytes(pickle.dumps((onnx.__file__, built)))
    try:
        draft.replace(path)
    except PermissionError:  # on Windows, while another worker reads it
        draft.unlink()
    return built


def _build():
    with warnings.catch_warnings(action="ignore"):
        found = {kind: runner.load_model_tests(kind=kind) for kind in ("node", "simple", "real")}
    return [
        Case(case.name.removeprefix("test_"), kind, _operator(kind, case), pickle.dumps(case))
        for kind, group in found.items()
        for case in sorted(group, key=lambda case: case.name)
        if not (case.url or "").startswith("http")
    ]


def _operator(kind, case):
    if kind != "node" or "_expanded" in case.name:
        return None
    model = case.model or onnx.load(f"{case.model_dir}/model.onnx")
    return model.graph.node[0].op_type
