"""Profile a model kernel by kernel, against the device's measured peak rate of multiply-adds."""

import re
import statistics
import tempfile

import click
import numpy as np
import pyopencl as cl
import subjects

from onnx_plaidml import backend
from onnx_plaidml.engines.runtime.profile import profile

RUNS = 9
CHAINS, STEPS = 12, 100_000


def peak_rate(engine):
    """Operations per second of independent multiply-adds that touch no memory."""
    target = engine.target
    lanes, group = (target.vector_width, 1) if target.is_cpu else (1, target.group_size)
    kind = f"float{lanes}" if lanes > 1 else "float"
    items = target.cores * group * 16
    sums = [f"s{n}" for n in range(CHAINS)]
    source = f"""kernel void peak(global {kind}* x) {{
        const {kind} a = x[0], b = x[1];
        {kind} {", ".join(f"{s} = x[{n + 2}]" for n, s in enumerate(sums))};
        for (int n = 0; n < {STEPS}; ++n) {{ {" ".join(f"{s} = {s} * a + b;" for s in sums)} }}
        x[{CHAINS + 2} + get_global_id(0)] = {" + ".join(sums)};
    }}"""
    context = engine.driver.context
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    cells = np.full((items + CHAINS + 2, lanes), 0.5, np.float32)
    memory = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=cells)
    kernel = cl.Kernel(cl.Program(context, source).build(), "peak")
    events = [kernel(queue, (items,), (group,), memory) for _ in range(RUNS)]
    queue.finish()
    seconds = min(event.profile.end - event.profile.start for event in events) * 1e-9
    return 2 * items * lanes * CHAINS * STEPS / seconds


@click.command(help=f"{__doc__}\n\n{subjects.HELP}")
@click.argument("model", default="resnet50")
@click.option("--device", default="CPU", show_default=True)
def main(model, device):
    with tempfile.TemporaryDirectory() as folder:
        subject = subjects.subject(model, folder)
        rep = backend.prepare(subject.path, device, engine="opencl", progress=True)
    rep.run(subject.feeds)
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
