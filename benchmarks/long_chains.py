"""CPU time of `prepare` and the first run, for graphs of 2,000 and of 20,000 nodes.

Each is measured in a new process with empty caches. A ratio near 10 means linear growth.
"""

import concurrent.futures
import itertools
import multiprocessing
import os
import tempfile

import click
import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from onnx_plaidml import backend

ROWS, COLUMNS = 6, 10


class Chain:
    """A graph being built, beside the array that NumPy computes for each of its values."""

    def __init__(self):
        self._rng = np.random.default_rng(0)
        self.nodes, self.weights = [], []
        self.arrays = {"x": self.random(ROWS, COLUMNS)}

    def random(self, *shape):
        return self._rng.standard_normal(shape, np.float32)

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(array, name := f"w{len(self.weights)}"))
        self.arrays[name] = array
        return name

    def add(self, operator, function, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        self.arrays[name] = function(*(self.arrays[x] for x in inputs))
        return name

    def offset(self, x):
        return self.add("Add", np.add, x, self.weight(self.random(COLUMNS) / 10))

    def relu(self, x):
        return self.add("Relu", lambda a: np.maximum(a, 0), x)

    def model(self, outputs, named):
        shape = ["rows" if named else ROWS, COLUMNS]
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        results = [ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "chain", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def repeated(layer):
    def build(chain, count):
        x = "x"
        while len(chain.nodes) < count:
            x = layer(chain, x)
        return [x]

    return build


def elementwise(chain, x):
    return chain.add("Neg", np.negative, chain.add("Sin", np.sin, x))


def scramble(chain, x):
    turned = chain.add("Transpose", np.transpose, x)
    return chain.add("Reshape", np.reshape, turned, chain.weight(np.int64([-1, COLUMNS])))


def residual(chain, x):
    return chain.add("Sub", np.subtract, x, chain.add("Sin", np.sin, x))


def dense(chain, x):
    weights = np.eye(COLUMNS, dtype=np.float32)[::-1] + chain.random(COLUMNS, COLUMNS) / 1000
    return chain.relu(chain.add("MatMul", np.matmul, x, chain.weight(weights)))


def outputs(chain, count):
    return [chain.offset("x") for _ in range(count)]


def concat(chain, count):
    pieces = outputs(chain, count - 1)
    return [chain.add("Concat", lambda *arrays: np.concatenate(arrays), *pieces, axis=0)]


def total(chain, count):
    return [chain.add("Sum", lambda *arrays: sum(arrays), *outputs(chain, count - 1))]


KINDS = {
    "elementwise": repeated(elementwise),
    "weights": repeated(Chain.offset),
    "views": repeated(scramble),
    "mixed": repeated(lambda chain, x: chain.add("Neg", np.negative, scramble(chain, x))),
    "residual": repeated(residual),
    "dense": repeated(dense),
    "concat": concat,
    "sum": total,
    "outputs": outputs,
}


def case(kind, count, named=False):
    """A model of about `count` nodes, its input and its outputs."""
    chain = Chain()
    names = KINDS[kind](chain, count)
    return chain.model(names, named), chain.arrays["x"], [chain.arrays[name] for name in names]


def run(model, x, expected, engine, named):
    """With a named dimension, another size comes first, so that `x` meets general kernels."""
    rep = backend.prepare(model, engine=engine)
    if named:
        rep.run(x[:4])
    for got, want in zip(rep.run(x), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-3 * np.abs(want).max())


def seconds(kind, count, engine, named, cache):
    os.environ.update(ONNX_PLAIDML_CACHE_DIR=cache, POCL_CACHE_DIR=cache)
    run(*case("elementwise", 2), engine, False)  # loads the driver
    subject = case(kind, count, named)
    start = sum(os.times()[:4])  # with children, since PoCL runs a linker
    run(*subject, engine, named)
    return sum(os.times()[:4]) - start


def in_new_process(*arguments):
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        concurrent.futures.ProcessPoolExecutor(1, context) as pool,
    ):
        return pool.submit(seconds, *arguments, cache).result()


@click.command(help=__doc__)
@click.argument("kinds", nargs=-1, type=click.Choice(list(KINDS)))
@click.option("--engine", "engines", multiple=True, default=["native", "numpy"], show_default=True)
@click.option("--nodes", default=2000, show_default=True, help="In the shorter graph.")
@click.option("--named", is_flag=True, help="Name a dimension, and run two sizes.")
def main(kinds, engines, nodes, named):
    click.echo(f"{'':20}{nodes:10}{10 * nodes:10}{'ratio':>8}")
    for engine, kind in itertools.product(engines, kinds or KINDS):
        short, long = (in_new_process(kind, n, engine, named) for n in (nodes, 10 * nodes))
        click.echo(f"{engine:8}{kind:12}{short:8.2f} s{long:8.2f} s{long / max(short, 0.01):8.1f}")


if __name__ == "__main__":
    main()
