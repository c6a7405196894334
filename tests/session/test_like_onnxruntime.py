"""Each script is run with onnxruntime and with us, and must see the same."""

import copy
import importlib
import json
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_plaidml
from onnx_plaidml.session import failures
from tests.support import assert_close, parse, random

W, X = random(4, 300), random(3, 4)
MODEL = parse("g (float[N, 4] x) => (y, z) { y = MatMul(x, w) z = Shape(y) }", w=W)
BYTES, CPU = MODEL.SerializeToString(), ["CPUExecutionProvider"]
THEIR_ERRORS = vars(importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state"))


def same(script):
    def test(tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        assert_same(script(onnx_plaidml), script(onnxruntime))

    return test


def assert_same(ours, theirs):
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        assert_close(ours, theirs)
    else:
        assert ours == theirs


def raised(ort, name, call):
    with pytest.raises((failures.CLASSES if ort is onnx_plaidml else THEIR_ERRORS)[name]):
        call()
    return name


@same
def test_the_options_have_readable_defaults(ort):
    def values(options, kind):
        names = [n for n in dir(kind) if not n.startswith("_") and not callable(getattr(kind(), n))]
        return {n: getattr(x := getattr(options, n), "name", x) for n in names}

    with pytest.raises(RuntimeError):
        ort.SessionOptions().get_session_config_entry("unset")
    kinds = onnxruntime.SessionOptions, onnxruntime.RunOptions
    return [values(getattr(ort, kind.__name__)(), kind) for kind in kinds]


@same
def test_output_types_and_shapes_are_inferred(ort):
    model = parse(
        "g (float[N, 2] x, float[2] b) => (y, float[?, ?] z) { y = Add(x, b) z = Neg(y) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(random(2), "b"))
    session = ort.InferenceSession(model.SerializeToString(), providers=CPU)
    listed = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(a.name, a.type, a.shape) for a in group] for group in listed]


@same
def test_an_added_initializer_replaces_the_weight(ort):
    options, weights = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(doubled := W * 2)
    options.add_initializer("w", weights)
    options.add_initializer("of_another_model", weights)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = ort.InferenceSession(BYTES, options).run(None, {"x": X})
    np.testing.assert_allclose(results[0], X @ doubled, atol=1e-5)
    return results


@same
def test_external_data_may_be_elsewhere_or_in_memory(ort):
    Path("data").mkdir(exist_ok=True)
    Path("data/w.bin").write_bytes(W.tobytes())
    model = onnx.load_from_string(BYTES)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin", 0, W.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    folder, memory, cells = ort.SessionOptions(), ort.SessionOptions(), (-W).tobytes()
    folder.add_session_config_entry("session.model_external_initializers_file_folder_path", "data")
    memory.add_external_initializers_from_files_in_memory(["w.bin"], [cells], [len(cells)])
    sessions = (ort.InferenceSession(model.SerializeToString(), each) for each in (folder, memory))
    return [session.run(None, {"x": X}) for session in sessions]


@same
def test_free_dimensions_can_be_overridden(ort):
    model, seen = onnx.load_from_string(BYTES), []
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    for how, name in ("name", "N"), ("denotation", "DATA_BATCH"):
        getattr(options := ort.SessionOptions(), f"add_free_dimension_override_by_{how}")(name, 3)
        session = ort.InferenceSession(model.SerializeToString(), options)
        seen.append([a.shape for a in (*session.get_inputs(), *session.get_outputs())])
        raised(ort, "InvalidArgument", lambda s=session: s.run(None, {"x": X[:2]}))
    return seen


@same
def test_the_optimised_model_is_saved(ort):
    model = parse("g (float[N, 4] x) => (float[N, 300] y) { n = Neg(w) y = MatMul(x, n) }", w=W)
    options = ort.SessionOptions()
    options.optimized_model_filepath = f"{ort.__name__}.onnx"
    first = ort.InferenceSession(model.SerializeToString(), options).run(None, {"x": X})
    saved = onnx.load(options.optimized_model_filepath)
    again = onnxruntime.InferenceSession(saved.SerializeToString()).run(None, {"x": X})
    return [node.op_type for node in saved.graph.node], first, again


@same
def test_a_profile_has_runs_and_nodes(ort):
    options = ort.SessionOptions()
    assert not ort.InferenceSession(BYTES, options).end_profiling()
    options.enable_profiling, options.profile_file_prefix = True, "mine"
    session = ort.InferenceSession(BYTES, options)
    for _ in range(3):
        session.run(None, {"x": X})
    events = json.loads(Path(name := session.end_profiling()).read_text())
    kernels = [e for e in events if e["cat"] == "Node" and e["name"].endswith("_kernel_time")]
    runs = [e["ph"] for e in events if e["name"] == "model_run" and e["dur"] > 0]
    return name.startswith("mine_"), runs, "MatMul" in {e["args"]["op_name"] for e in kernels}


@same
def test_a_value_shares_its_array(ort):
    value = ort.OrtValue.ortvalue_from_numpy(array := X.copy())
    value.update_inplace(X + 1)
    blank = ort.OrtValue.ortvalue_from_shape_and_type([2, 0], onnx.TensorProto.INT64)
    getters = "shape", "data_type", "element_type", "device_name", "is_tensor", "has_value"
    session = ort.InferenceSession(BYTES)
    return [
        [array, value.data_ptr() == array.ctypes.data, value.tensor_size_in_bytes()],
        [[getattr(each, getter)() for getter in getters] for each in (value, blank)],
        [result.numpy() for result in session.run_with_ort_values(None, {"x": value})],
        session.run(["y"], {"x": value}),
    ]


@same
def test_a_binding_reads_and_fills_memory_in_place(ort):
    session, x, y = ort.InferenceSession(BYTES), X.copy(), np.zeros((3, 300), np.float32)
    binding, seen = session.io_binding(), []
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        seen += y.copy(), binding.copy_outputs_to_cpu(), binding.get_outputs()[0].numpy().copy()
    binding.bind_cpu_input("x", X[:2].copy())
    with pytest.raises((RuntimeError, onnx_plaidml.InputError)):
        session.run_with_iobinding(binding)
    return seen


@same
def test_an_asynchronous_run_calls_back(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(BYTES, options)

    def callback(results, mine, message):
        answers.put([results, mine, bool(message), threading.current_thread() is caller])

    caller, seen = threading.current_thread(), []
    for x in X, X[:, :2].copy():
        session.run_async(None, {"x": x}, callback, "mine")
        seen.append(answers.get(timeout=60))
    return seen


@same
def test_terminate_ends_an_endless_loop(ort):
    model = parse(
        """g (float[2] x, bool on) => (float[2] y) {
            y = Loop("", on, x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
                d = Identity(c) t = Sin(s) }> }"""
    )
    session, options = ort.InferenceSession(model.SerializeToString()), ort.RunOptions()
    session.run(None, {"x": X[0, :2], "on": np.array(False)}, options)
    threading.Timer(0.3, setattr, [options, "terminate", True]).start()
    feeds = {"x": X[0, :2], "on": np.array(True)}
    raised(ort, "Fail", lambda: session.run(None, feeds, options))
    options.terminate = False
    return session.run(None, feeds | {"on": np.array(False)}, options)


@same
def test_errors_have_the_classes_that_programs_catch(ort):
    session = ort.InferenceSession(BYTES)
    return [
        raised(ort, "NoSuchFile", lambda: ort.InferenceSession("absent.onnx")),
        raised(ort, "InvalidProtobuf", lambda: ort.InferenceSession(b"no model")),
        raised(ort, "InvalidArgument", lambda: session.run(None, {"x": X, "other": X})),
        raised(ort, "InvalidArgument", lambda: session.run(["other"], {"x": X})),
    ]


@same
def test_inputs_may_disagree_on_a_dimension(ort):
    model = parse("g (float[N] a, float[N] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    return ort.InferenceSession(model.SerializeToString()).run(None, {"a": X[0], "b": X[1, :2]})


def test_onnxruntimes_own_objects_are_read():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnx_plaidml.InferenceSession(BYTES, options)
    assert session._rep._request.settings.threads == 1
    binding, y = session.io_binding(), np.zeros((3, 300), np.float32)
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(X))
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(y))
    session.run_with_iobinding(binding, onnxruntime.RunOptions())
    np.testing.assert_allclose(y, X @ W, atol=1e-5)


@same
def test_the_private_attributes_that_packages_read(ort):
    (path := Path("model.onnx")).write_bytes(BYTES)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [ort.InferenceSession(each, options, CPU) for each in (path, str(path), BYTES)]
    return [
        [
            [s._model_path, s._sess_options.intra_op_num_threads, s._model_meta.graph_name],
            [s._providers == s.get_providers(), s._provider_options == s.get_provider_options()],
            [a.name for a in (*s._inputs_meta, *s._outputs_meta)],
        ]
        for s in sessions
    ]


@same
def test_a_subclass_keeps_its_own_members_and_may_be_copied(ort):
    class Mine(ort.InferenceSession):
        def __init__(self, model):
            super().__init__(model, providers=CPU)
            self._run = self._outputs = self._options = self._metadata = None

        def run(self, x):
            return super().run(None, {"x": x})

        def __reduce__(self):
            return Mine, (BYTES,)

    session = copy.deepcopy(Mine(BYTES))
    values = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    about = session.get_outputs()[0].name, session.get_modelmeta().graph_name
    return session.run(X), values[0].numpy(), about


@same
def test_an_input_can_be_printed_hashed_and_its_shape_filled_in(ort):
    session = ort.InferenceSession(BYTES)
    [x] = session.get_inputs()
    x.shape[0] = 1
    return str(x), {x: x.shape}[x], session.get_inputs()[0].shape


@same
def test_feeds_may_be_lists_or_views_and_results_are_the_callers(ort):
    model = parse(
        "g (float[N, 4] x) => (float[N, 4] y, z) { y = Identity(x) z = Identity(w) }", w=W
    )
    session, seen = ort.InferenceSession(model.SerializeToString()), []
    for x in X.tolist(), X[::-1], np.asfortranarray(X), np.broadcast_to(X[0], (2, 4)), X.copy():
        results = session.run(("z", "y"), {"x": x})
        seen.append([result.copy() for result in results])
        for result in results:
            result[...] = 0
        seen.append(np.array(x))
    return seen


@same
def test_a_binding_can_be_cleared(ort):
    session = ort.InferenceSession(BYTES)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    seen = [len(binding.get_outputs())]
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    binding.clear_binding_inputs()
    seen.append(binding.copy_outputs_to_cpu())
    with pytest.raises((RuntimeError, onnx_plaidml.InputError)):
        session.run_with_iobinding(binding)
    return seen


@same
def test_options_keep_their_entries(ort):
    run, options = ort.RunOptions(), ort.SessionOptions()
    run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    with pytest.raises(RuntimeError):
        run.get_run_config_entry("unset")
    seen = [run.get_run_config_entry("memory.enable_memory_arena_shrinkage")]
    seen.append(options.has_providers())
    return seen, ort.InferenceSession(BYTES, options).run(None, {"x": X}, run)


@same
def test_values_are_made_from_a_shape_or_from_bits(ort):
    bits = np.array([0x3F80, 0xC000], np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    model = parse("g (bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")
    session = ort.InferenceSession(model.SerializeToString())
    blank = session.create_ortvalue_from_shape_and_type([2, 3], np.int32, "cpu")
    about = [(each.shape(), each.data_type(), each.device_name()) for each in (value, blank)]
    return about, session.run_with_ort_values(None, {"x": value})[0].numpy()


@same
def test_a_value_says_whether_it_is_a_sequence(ort):
    model = parse(
        "g (float[3, 4] x) => (seq(float) s, y) { s = SequenceConstruct(x, x) y = Neg(x) }"
    )
    feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    values = ort.InferenceSession(model.SerializeToString()).run_with_ort_values(None, feeds)
    getters = "is_tensor", "is_tensor_sequence", "is_sparse_tensor", "data_type"
    return [[getattr(value, getter)() for getter in getters] for value in values]
