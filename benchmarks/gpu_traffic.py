"""Count the bytes of global memory that a product and a convolution load for each multiply-add.

The kernels run on Oclgrind, which counts every instruction, so this needs no GPU. It fails if ours
load more than a quarter of a byte; with no reuse at all they would load 8.
"""

import concurrent.futures
import ctypes
import json
import multiprocessing
import os
import re
import shutil
import tempfile
from pathlib import Path

import click
import numpy as np
from onnx import TensorProto, helper, numpy_helper

LIMIT = 0.25
CHANNELS = 64
PLAIDML_SETTINGS = {
    "threads": 256,
    "vec_size": 1,
    "mem_width": 64,
    "max_mem": 15360,
    "max_regs": 32768,
    "goal_groups": 16,
    "goal_flops_per_byte": 46,
    "stripe_config": "nvidia",
}
"""What PlaidML knows about the device, as it would for an NVIDIA card."""


def operands(problem, size):
    """Channels last."""
    shapes = [(size, size)] * 2
    if problem == "convolution":
        shapes = [(1, size, size, CHANNELS), (3, 3, CHANNELS, CHANNELS)]
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def expected_result(problem, a, b):
    if problem == "product":
        return a @ b
    padded = np.pad(a, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.einsum("nyxcrs,rscf->nyxf", windows, b, optimize=True)


def ours(problem, a, b):
    """A function that runs the problem. The convolution's changes of layout count too."""
    from onnx_plaidml import backend

    feeds, weights, node = {"a": a, "b": b}, [], helper.make_node("MatMul", ["a", "b"], ["y"])
    if problem == "convolution":
        feeds = {"a": a.transpose(0, 3, 1, 2)}
        weights = [numpy_helper.from_array(b.transpose(3, 2, 0, 1), "b")]
        node = helper.make_node("Conv", ["a", "b"], ["y"], pads=[1] * 4)
    inputs = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape) for n, x in feeds.items()
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    model = helper.make_model(helper.make_graph([node], problem, inputs, [output], weights))
    rep = backend.prepare(model, "cl:oclgrind-simulator.0")
    return lambda: np.moveaxis(rep.run(feeds)[0], 1, -1)


def plaidml_itself(problem, a, b):
    import plaidml

    code = "function (A[M, K], B[K, N]) -> (O) { O[m, n : M, N] = +(A[m, k] * B[k, n]); }"
    if problem == "convolution":
        code = """function (A[N, Y, X, C], B[R, S, C, F]) -> (O) {
            O[n, y, x, f : N, Y, X, F] = +(A[n, y + r - 1, x + s - 1, c] * B[r, s, c, f]); }"""
    context = plaidml.Context()
    device = plaidml.Device(
        context, next(d for d in plaidml.devices(context, limit=99) if b"oclgrind" in d.id)
    )
    tensors = [
        plaidml.Tensor(device, plaidml.Shape(context, plaidml.DType.FLOAT32, *x.shape))
        for x in (a, b, a)
    ]
    for tensor, array in zip(tensors, (a, b), strict=False):
        with tensor.mmap_discard(context) as view:
            view.copy_from_ndarray(array)
            view.writeback()

    def run():
        inputs = {"A": tensors[0], "B": tensors[1]}
        plaidml.run(context, plaidml.Function(code), inputs, {"O": tensors[2]})
        return tensors[2].as_ndarray(context).copy()

    return run


def count_in_child(generator, problem, size, environment, folder):
    """Oclgrind prints its counts to standard output."""
    os.environ.update(environment)
    a, b = operands(problem, size)
    with Path(folder, "counts").open("w+") as counts:
        os.dup2(counts.fileno(), 1)
        run = generator(problem, a, b)
        ctypes.CDLL(None).fflush(None)
        start = os.fstat(counts.fileno()).st_size  # compiling launches a work-group of each kernel
        result = run()
        ctypes.CDLL(None).fflush(None)
        counts.seek(start)
        loaded = bytes_loaded(counts.read())
    want = expected_result(problem, a, b)
    np.testing.assert_allclose(result, want, rtol=0, atol=1e-4 * np.abs(want).max())
    return loaded / (want.size * (b.size // b.shape[-1]))


def bytes_loaded(counts):
    """Oclgrind gives the bytes of plain loads, and only the calls of the vload functions."""
    counts = counts.replace(",", "")
    plain = re.findall(r"load (?:global|constant) \((\d+) bytes\)", counts)
    vectors = re.findall(r"(\d+) - call _Z\d+vload(\d+)\w*AS[12]", counts)
    if not plain and not vectors:
        raise RuntimeError("Oclgrind counted no loads")
    return sum(map(int, plain)) + sum(int(calls) * int(lanes) * 4 for calls, lanes in vectors)


def bytes_per_multiply_add(generator, problem, size, cores):
    program = shutil.which("oclgrind")
    drivers = program and Path(program).resolve().parents[1].glob("lib*/**/liboclgrind-rt-icd.so")
    if not (driver := next(drivers or iter(()), None)):
        raise click.ClickException("Oclgrind is not installed")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "oclgrind.icd").write_text(f"{driver}\n")
        environment = {
            "OCL_ICD_VENDORS": folder,
            "ONNX_PLAIDML_CACHE_DIR": folder,
            "OCLGRIND_INST_COUNTS": "1",
            "OCLGRIND_COMPUTE_UNITS": str(cores),
        }
        if generator is plaidml_itself:
            environment |= plaidml_environment(Path(folder, "plaidml.json"))
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            return pool.submit(
                count_in_child, generator, problem, size, environment, folder
            ).result()


def plaidml_environment(path):
    device = {"sel": {"name_regex": ".*Oclgrind.*"}, "settings": PLAIDML_SETTINGS}
    kind = "type.vertex.ai/vertexai.tile.local_machine.proto.Platform"
    path.write_text(json.dumps({"platform": {"@type": kind, "hardware_configs": [device]}}))
    return {
        "PLAIDML_CONFIG_FILE": str(path),
        "PLAIDML_DEVICE_IDS": "opencl_oclgrind_oclgrind_simulator.0",
        "OPENCL_BUILD_THREADS": "1",
        "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable",  # optimised, its kernels stop Oclgrind
    }


@click.command(help=__doc__)
@click.option("--size", default=256, show_default=True, help="Each side of the product.")
@click.option("--pixels", default=16, show_default=True, help="Each side of the image.")
@click.option("--cores", default=32, show_default=True, help="Compute units that Oclgrind reports.")
@click.option("--plaidml", is_flag=True, help="Count PlaidML's own kernels too, in some minutes.")
def main(size, pixels, cores, plaidml):
    titles = {
        ("product", size): f"{size}x{size}x{size} product",
        ("convolution", pixels): f"3x3 convolution, {CHANNELS} channels, {pixels}x{pixels}",
    }
    generators = [ours, plaidml_itself] if plaidml else [ours]
    click.echo(f"{'Bytes for each multiply-add':40}{'onnx-plaidml':>14}{'PlaidML' * plaidml:>14}")
    worst = 0
    for problem, title in titles.items():
        figures = [bytes_per_multiply_add(each, *problem, cores) for each in generators]
        click.echo(f"{title:40}" + "".join(f"{figure:14.3f}" for figure in figures))
        worst = max(worst, figures[0])
    if worst > LIMIT:
        raise click.ClickException(f"a kernel loads more than {LIMIT} bytes for each multiply-add")


if __name__ == "__main__":
    main()
