"""Corners of the OpenCL generator, with the CPU's and with the GPU's schedules."""

import concurrent.futures
import re
import sys

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper

from onnx_plaidml import backend, tile
from onnx_plaidml.compiler.ir import values
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.engines.numpy import NumpyEngine
from onnx_plaidml.tile import Aggregate, Index, Program
from tests.engines.gpu.checks import check_model, engine_for, scheduled_for
from tests.support import assert_close, parse, random


@pytest.fixture(params=[cpu_target(8, 2), gpu_target()], ids=["cpu", "gpu"])
def target(request, opencl):
    return request.param


def check_program(target, function, *arrays):
    inputs = tuple(tile.placeholder(f"x{n}", a.shape, a.dtype) for n, a in enumerate(arrays))
    program = Program(inputs, function(*inputs))
    got, want = (e.compile(program).run(arrays, {}) for e in (engine_for(target), NumpyEngine()))
    assert_close(got, want)


def test_16_bit_floats_keep_their_type_through_float32_arithmetic(target):
    def results(x):
        largest = tile.reduce(Aggregate.MAX, x, [0])
        bits = (tile.bitcast(y, np.dtype(np.int16)) for y in (tile.floor(x), abs(x), largest))
        return tile.reduce(Aggregate.MAX, abs(x), [1]), *bits

    check_program(target, results, random(5, 12, dtype=np.float16))


def test_an_operator_may_name_its_indexes_as_the_schedules_do(target):
    def results(x, y):
        row, lane, inside = Index("row", 8), Index("lane", 8), Index("inside", 8)
        term, side, data = Index("term", 8), Index("side", 8), Index("data", 2)
        sums = tile.sum_over((term,), x[term, row])
        return (
            x - tile.along(sums, 0, 2),
            tile.sum_over((lane, row), x[lane, row] * y[row, lane]),
            tile.sum_over((term, side), x[term, inside] * y[inside, side]),
            tile.sum_over((side, term), x[side + data, term + lane]),
        )

    check_program(target, results, random(8, 8), random(8, 8, seed=1))


@pytest.mark.parametrize("rows", [3, 6, 13])
def test_a_product_in_a_loop_that_may_end_early_writes_only_its_rows(opencl, rows):
    model = parse(
        f"""g (float[{rows}, 65] x, int64 last) => (y, all) {{
            y, all = Loop(most, "", x) <body = b (i, bool going, v) => (more, next, each) {{
                next = MatMul(v, w)
                each = Identity(next)
                more = Less(i, last)
            }}>
        }}""",
        w=random(65, 65) / 8,
        most=np.int64(5),
    )
    check_model(model, [{"x": random(rows, 65), "last": np.int64(3)}], gpu_target())


def test_constants_keep_their_digits_whatever_numpy_prints(generating):
    model = parse("g (float[1] x) => (y) { y = Sub(x, c) }", c=np.float32(1.2345678))
    with np.printoptions(legacy="1.13"):
        [y] = backend.run_model(model, [np.float32([1.2345678])], engine=generating)
    assert y == 0


def test_positions_pass_32_bits_in_a_tensor_that_is_never_stored(target):
    x, cells = tile.placeholder("x", [70_000], FLOAT32), random(70_000)
    flat = tile.reshape(tile.broadcast_to(x, (70_000, 70_000)), [70_000**2])
    i, step = Index("i", 5), 1_100_000_003
    cases = {
        tile.narrow(flat, 0, 5, 5, step): cells[(5 + np.arange(5) * step) % 70_000],
        tile.view([i], x[i * 2**32 + 1], fill=7): np.float32([cells[1], 7, 7, 7, 7]),
    }
    for y, want in cases.items():
        assert_close(engine_for(target).compile(Program((x,), (y,))).run([cells], {}), [want], 0)


def test_threads_share_each_interned_value():
    def make(_):
        return [values.literal(n, np.dtype(np.int64)) for n in range(10**9, 10**9 + 5000)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            made = list(pool.map(make, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert all(len(set(same)) == 1 for same in zip(*made, strict=True))


def test_many_pieces_of_a_concat_share_a_kernel(target):
    lines = " ".join(f"v{n} = Add(x, w{n})" for n in range(70))
    pieces = ", ".join(f"v{n}" for n in range(70))
    weights = {f"w{n}": random(4, seed=n) for n in range(70)}
    body = f"{lines} y = Concat<axis=0>({pieces}) z = Neg(v9)"
    model = parse(f"g (float[n,4] x) => (y, z) {{ {body} }}", **weights)
    modules = check_model(model, [[random(n, 4)] for n in (3, 5, 2)], target)
    assert modules[-1].source.count("kernel void") == 2


HOSTILE = [
    '*/ kernel void evil(global int* p) { *p = 1; } /* "\\',
    "\n#include <evil>\n#define float evil",
    "); Evil = X[i] + (",
    "\u202e名前\uff11\x1b[2J evil" + "y" * 5000,
]


@pytest.mark.parametrize("text", HOSTILE, ids=["comment", "directive", "tile", "unicode"])
def test_names_reach_code_only_inside_identifiers(target, text):
    def model_with(name):
        x, w, product, y = (f"{name}{n}" for n in range(4))
        nodes = [
            helper.make_node("MatMul", [x, w], [product], name, doc_string=name),
            helper.make_node("Relu", [product], [y], name),
        ]
        inputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [name, 2])]
        weights = [helper.make_tensor(w, TensorProto.FLOAT, [2, 2], [1, 2, 3, 4])]
        graph = helper.make_graph(nodes, name, inputs, [ValueInfoProto(name=y)], weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])

    def code_of(name):
        with scheduled_for(target) as modules:
            rep = backend.prepare(model_with(name))
            for rows in (2, 3):
                assert rep.run(np.ones((rows, 2), np.float32))[0].tolist() == [[4, 6]] * rows
        names = [launch.name for m in modules for launch in m.launches]
        assert max(map(len, names)) < 64
        return "\n".join([*(module.source for module in modules), rep.tile()])

    def skeleton(code):
        return re.sub(r"\b([a-z]+\d+_|[IO])\w*", "name", code, flags=re.ASCII)

    assert skeleton(code_of(text)) == skeleton(code_of("plain"))
