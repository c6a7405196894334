import pytest

from tests.engines.gpu.simulator import Simulator, find_driver


@pytest.fixture(scope="session")
def oclgrind(tmp_path_factory):
    yield from _simulator(tmp_path_factory, "")


@pytest.fixture(scope="session")
def oclgrind_unoptimised(tmp_path_factory):
    """For arbitrary programs, in which LLVM finds uses for instructions that Oclgrind lacks."""
    yield from _simulator(tmp_path_factory, "-cl-opt-disable")


def _simulator(tmp_path_factory, build_options):
    if find_driver() is None:
        pytest.skip("Oclgrind is not installed")
    simulator = Simulator(tmp_path_factory.mktemp("oclgrind"), build_options)
    yield simulator
    simulator.close()
