"""A small layer costs a GPU little more than its launch, so networks must need few."""

import numpy as np
import pytest

from benchmarks.networks import NETWORKS
from onnx_plaidml import graph
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.toolbox.listings import programs_of
from tests.engines.gpu import checks


@pytest.mark.parametrize("name, most", [("resnet50", 60), ("mobilenet_v2", 58)])
def test_a_network_needs_about_one_launch_a_layer(name, most):
    build, shape = NETWORKS[name]
    loaded = graph.load(build())
    feeds = {loaded.inputs[0].name: np.zeros(shape, np.float32)}
    (program,) = programs_of(loaded, NumpyEngine(), feeds)
    assert len(checks.module_for(program, gpu_target()).launches) <= most
