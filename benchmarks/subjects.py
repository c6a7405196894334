"""The models that a benchmark's arguments name, their inputs, and the runtimes that compete."""

import os
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import onnx
from networks import NETWORKS

HELP = f"""\
Each MODEL is an .onnx file or one of: {", ".join(NETWORKS)}; or light_NAME for a network of the
onnx package, such as light_vgg19. Add @1x3x256x256 to set the shape of its inputs."""
TOLERANCE = 1e-3
"""How far a result may be from onnxruntime's, as a share of its largest value."""


@dataclass
class Subject:
    name: str
    path: Path
    feeds: dict


def subject(argument, folder):
    """`folder` receives the file of a model that is built here."""
    from onnx_plaidml import zoo

    name, _, sizes = argument.partition("@")
    shape = [int(size) for size in sizes.split("x")] if sizes else None
    path = Path(folder, "model.onnx")
    if name in NETWORKS:
        build, usual_shape = NETWORKS[name]
        onnx.save(build(), path)
        shape = shape or usual_shape
    elif name.removeprefix("light_") in zoo.NAMES and name.startswith("light_"):
        onnx.save(zoo.light_model(name.removeprefix("light_")), path)
    elif Path(name).is_file():
        path = Path(name)
        name = path.resolve().parent.name if path.stem == "model" else path.stem
    else:
        raise click.BadParameter(f"{name!r} is neither a file nor a known network")
    return Subject(f"{name}@{sizes}" if sizes else name, path, _feeds(path, shape))


def _feeds(path, shape):
    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    random, feeds = np.random.default_rng(0), {}
    for info in (info for info in graph.input if info.name not in weights):
        tensor = info.type.tensor_type
        declared = [d.dim_value or (224 if n else 1) for n, d in enumerate(tensor.shape.dim)]
        sizes = shape or declared
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype.kind == "f":
            feeds[info.name] = random.standard_normal(sizes).astype(dtype)
        else:  # valid as a token, a token type and a mask
            feeds[info.name] = (random.random(sizes) < 0.9).astype(dtype)
    return feeds


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def open_runtime(name, path, device="CPU", hot=None):
    """A function from feeds to a list of outputs. Ours is specialised for the feeds in `hot`."""
    if name == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda feeds: session.run(None, feeds)
    if name == "openvino":
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cores()}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda feeds: list(request.infer(feeds).values())
    from onnx_plaidml import backend

    chosen = "llvm_cpu.0" if name == "plaidml" else device
    rep = backend.prepare(path, chosen, specialise=name != "open")
    if hot is not None and name != "open":
        rep.specialise(hot)
    return rep.run


def error_of(results, expected):
    """The largest difference, as a share of the largest expected value. NaN if one has NaN."""
    shares = [
        np.abs(np.subtract(got, want, dtype=np.float64)).max() / (np.abs(want).max() or 1)
        if got.shape == want.shape
        else np.inf
        for got, want in zip(results, expected, strict=True)
    ]
    return float(np.max(shares))
