import functools
import os
import signal

import pytest

from onnx_plaidml.engines import choice
from tests.conformance.summary import pytest_terminal_summary  # noqa: F401

pytest.register_assert_rewrite("tests.support")


def pytest_configure():
    # Tests watch and alter how models compile. Those of stored plans turn them on.
    os.environ["ONNX_PLAIDML_STORED_PLANS"] = "0"
    # A shell starts a background job with Ctrl-C ignored, and some tests press it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@functools.cache
def _works(engine):
    return engine in choice.ENGINES and any(
        not candidate.problem() for candidate in choice.candidates(engine)
    )


def _require(engine):
    if not _works(engine):
        pytest.skip(f"the {engine} engine has no working device here")
    return engine


@pytest.fixture(params=["numpy", "native", pytest.param("opencl", marks=pytest.mark.slow)])
def engine(request):
    """Runs a test on the interpreter and on generated kernels."""
    return _require(request.param)


@pytest.fixture(params=choice.GENERATING)
def generating(request):
    """Runs a test on each engine that generates kernels."""
    return _require(request.param)


@pytest.fixture(params=["native", pytest.param("opencl", marks=pytest.mark.slow)])
def on_cpu(request):
    """Like `generating`, for what the two engines share. The quick suite takes the default one."""
    return _require(request.param)


@pytest.fixture
def native():
    return _require("native")


@pytest.fixture
def opencl():
    return _require("opencl")


@pytest.fixture
def require_engine():
    """A function that skips the test unless the engine with that name works."""
    return _require
