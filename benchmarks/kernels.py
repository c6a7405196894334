"""Profile a model kernel by kernel, against the device's measured peak rate of multiply-adds."""

import re
import statistics
import tempfile

import click
import numpy as np
import subjects

from onnx_plaidml import backend
from onnx_plaidml.compiler.assembling import assemble
from onnx_plaidml.compiler.ir.kernel import KernelBuilder
from onnx_plaidml.compiler.ir.values import Buffer, MultiplyAdd, load
from onnx_plaidml.dtypes import FLOAT32
from onnx_plaidml.engines.runtime.profile import profile

RUNS = 9
CHAINS, STEPS = 12, 20_000


def peak_rate(engine):
    """Operations per second of independent multiply-adds that touch no memory."""
    target, k = engine.target, KernelBuilder()
    lanes, items = (target.vector_width, 256) if target.is_cpu else (1, target.threads * 2)
    source, result = Buffer(FLOAT32, (CHAINS + 2) * lanes), Buffer(FLOAT32, items * lanes)
    item = k.parallel("item", items)
    a, b, *sums = (k.variable("sum", load(source, n * lanes, lanes)) for n in range(CHAINS + 2))
    with k.loop("step", STEPS):
        for total in sums:
            k.assign(total, MultiplyAdd(total, a, b))
    k.store(result, item * lanes, sum(sums))
    outputs = {result: (result.size,)}
    module = assemble([k.finish("peak", ())], [source], outputs, target, engine.printer(target))
    executable, cells = engine.load(module), np.full(source.size, 0.5, np.float32)
    runs = [profile([executable], lambda: executable.run([cells], {})) for _ in range(RUNS)]
    return 2 * items * lanes * CHAINS * STEPS / min(launch.seconds for (launch,) in runs)


@click.command(help=f"{__doc__}\n\n{subjects.HELP}")
@click.argument("model", default="resnet50")
@click.option("--device", default="CPU", show_default=True)
def main(model, device):
    with tempfile.TemporaryDirectory() as folder:
        subject = subjects.subject(model, folder)
        rep = backend.prepare(subject.path, device, progress=True)
    rep.specialise(subject.feeds)
    runs = [profile(rep._runtime.executables, lambda: rep.run(subject.feeds)) for _ in range(RUNS)]
    seconds = [statistics.median(k.seconds for k in same) for same in zip(*runs, strict=True)]
    peak = peak_rate(rep._runtime.engine)
    click.echo(
        f"{len(seconds)} launches, {sum(seconds) * 1e3:.2f} ms; peak {peak / 1e9:.0f} GFLOP/s"
    )
    click.echo("      ms  share  GFLOP/s  of peak       MB  kernel and nodes")
    for time, kernel in sorted(zip(seconds, runs[0], strict=True), key=lambda pair: -pair[0]):
        rate = kernel.operations / time
        nodes = ", ".join(f"{node.name!r} ({node.operator})" for node in kernel.origins)
        click.echo(
            f"{time * 1e3:8.3f}{time / sum(seconds):7.1%}{rate / 1e9:9.0f}{rate / peak:9.0%}"
            f"{kernel.bytes / 1e6:9.2f}  {re.match('[a-z_]+[0-9]+', kernel.kernel)[0]}: {nodes}"
        )


if __name__ == "__main__":
    main()
