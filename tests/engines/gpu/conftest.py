import pytest

from tests.engines.gpu.simulator import Simulator, find_driver


@pytest.fixture(scope="session")
def oclgrind(tmp_path_factory):
    if find_driver() is None:
        pytest.skip("Oclgrind is not installed")
    simulator = Simulator(tmp_path_factory.mktemp("oclgrind"))
    yield simulator
    simulator.close()
