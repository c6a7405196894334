"""Helpers for building small models and comparing results."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_plaidml import backend


def random(*shape, dtype=np.float32, seed=0):
    """Seeded values: normal for floats, small for integers."""
    rng = np.random.default_rng([seed, *shape])
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(0 if dtype.kind == "u" else -9, 10, shape)).astype(dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def parse(text, opset=17, **weights):
    """A model from the ONNX text of its graph, with `weights` as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def node_model(op_type, inputs, opset, *, constants=(), outputs=1, domain="", **attributes):
    """A one-node model whose sizes are all open, and its feeds.

    An input of None is left out. Those at the positions in `constants` become initializers.
    """
    names = ["" if value is None else f"x{n}" for n, value in enumerate(inputs)]
    arrays = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    weights = {names[n]: arrays[names[n]] for n in constants if names[n]}
    feeds = {name: array for name, array in arrays.items() if name not in weights}
    results = [f"y{n}" for n in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, "subject", domain=domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
            )
            for name, array in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    imports = [helper.make_opsetid(*entry) for entry in ({"": 17} | {domain: opset}).items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def run_node(op_type, inputs, opset, *, engine="numpy", **options):
    """Our outputs for one node. Takes the options of `node_model`."""
    model, feeds = node_model(op_type, inputs, opset, **options)
    return backend.run_model(model, feeds, engine=engine)


def oracle(model, feeds):
    """onnxruntime's outputs, with its optimisations off."""
    import onnxruntime  # a forked child that has it loaded hangs at exit

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_close(got, want, share=1e-5):
    """Equal shapes, types and integers; floats within `share` of the largest expected value."""
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_close(*pair, share)
        return
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if "float" not in want.dtype.name:
        np.testing.assert_array_equal(got, want)
        return
    share = max(share, {"float16": 2e-3, "bfloat16": 2e-2}.get(want.dtype.name, 0))
    got, want = got.astype(np.float64), want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=share * largest)


def assert_like_oracle(op_type, inputs, opset, *, engine="numpy", share=1e-5, **options):
    """One node gives what onnxruntime gives."""
    model, feeds = node_model(op_type, inputs, opset, **options)
    assert_close(backend.run_model(model, feeds, engine=engine), oracle(model, feeds), share)


def assert_follows_sizes(model, feed_sets, *, engine="numpy", share=1e-5, compilations=None):
    """One prepared model is right on each of the feeds, with at most so many compilations."""
    rep = backend.prepare(model, engine=engine)
    for feeds in feed_sets:
        assert_close(rep.run(feeds), oracle(model, feeds), share)
    if compilations is not None:
        assert rep._runtime.compilations <= compilations
