"""Time every operator beside onnxruntime, at realistic shapes and at ten times their size.

A line is a cliff if onnxruntime takes over 0.2 ms and we take over three times as long, or if ten
times the work takes us over 30 times as long while onnxruntime's time grows less.
"""

import json
import math
import re
import time
from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime
import subjects
from onnx import helper, numpy_helper
from operator_cases import FAMILIES
from operator_cases.data import Data

from onnx_plaidml import backend

NOTICEABLE_SECONDS = 0.2e-3
MOST_RATIO = 3
MOST_GROWTH = 30
"""Ten times the size may also leave a cache."""
RANDOM = re.compile("Random|Bernoulli|Multinomial")


def model_and_feeds(case):
    rng, feeds, weights, names = np.random.default_rng(0), {}, [], []
    for number, given in enumerate(case.inputs):
        names.append("" if given is None else f"x{number}")
        value = given.make(rng, given.shape) if isinstance(given, Data) else given
        if isinstance(given, Data) and not given.is_weight:
            feeds[names[-1]] = value if isinstance(value, list | dict) else np.asarray(value)
        elif given is not None:
            weights.append(numpy_helper.from_array(np.asarray(value), names[-1]))
    outputs = [f"y{number}" for number in range(case.outputs)]
    domain, _, operator = case.operator.rpartition(".")
    node = helper.make_node(operator, names, outputs, domain=domain, **case.attributes)
    read = {name for a in node.attribute for inner in a.g.node for name in inner.input}
    node.input[:] = [name for name in names if name not in read]
    inputs = [declared(name, value) for name, value in feeds.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    versions = {domain: 1} | {"": case.opset}
    if domain == "ai.onnx.ml" and case.opset < 7:
        versions = {domain: case.opset, "": 21}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    graph = helper.make_graph([node], "case", inputs, results, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def declared(name, value):
    if isinstance(value, dict):
        number = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
        return helper.make_value_info(
            name, helper.make_map_type_proto(onnx.TensorProto.INT64, number)
        )
    first = value[0] if isinstance(value, list) else value
    make = helper.make_tensor_value_info
    if isinstance(value, list):
        make = helper.make_tensor_sequence_value_info
    return make(name, helper.np_dtype_to_tensor_dtype(first.dtype), first.shape)


def label(case):
    shapes = ("x".join(map(str, x.shape)) for x in case.inputs if isinstance(x, Data))
    settings = (f"{k}={v}" for k, v in case.attributes.items() if len(str(v)) < 16)
    return f"{case.operator} {' '.join([*shapes, *settings])}".replace(", ", ",")


def best_seconds(run, seconds, clock):
    """The least time, since other work on the machine only ever adds to it."""
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = clock()
        run()
        times.append(clock() - start)
        if times[-1] > 10 * seconds + 0.5:
            break
    return min(times)


def their_session(model, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def agrees(got, want):
    if isinstance(want, dict):
        return got == want
    if isinstance(want, list):
        return len(got) == len(want) and all(map(agrees, got, want))
    if got.shape != want.shape or want.dtype.kind == "O":
        return got.shape == want.shape
    step = int(want.dtype in (np.int8, np.uint8))  # a quantised result may round the other way
    got, want = got.astype(np.float64), want.astype(np.float64)
    allowed = subjects.TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=0) + step
    return np.allclose(got, want, 0, allowed, equal_nan=True)


def measure(case, device, threads, seconds):
    """With one thread, time is the processor's, so a busy machine matters less."""
    clock = time.process_time if threads == 1 else time.perf_counter
    model, feeds = model_and_feeds(case)
    rep = backend.prepare(model, device, threads=threads)
    rep.specialise(feeds)
    got = rep.run(feeds)
    row = {"case": label(case), "ours": best_seconds(lambda: rep.run(feeds), seconds, clock)}
    try:
        session = their_session(model, threads)
        want = session.run(None, feeds)
    except Exception:  # onnxruntime lacks the operator, and its errors have no base class
        return row | {"theirs": math.nan, "agrees": True}
    row["theirs"] = best_seconds(lambda: session.run(None, feeds), seconds, clock)
    return row | {"agrees": bool(RANDOM.match(case.operator) or agrees(list(got), want))}


def complaints(small, large):
    for row in (small, large):
        if row["theirs"] > NOTICEABLE_SECONDS and row["ours"] > MOST_RATIO * row["theirs"]:
            yield "slow"
        if not row["agrees"]:
            yield "differs"
    growth, theirs = (large[name] / small[name] for name in ("ours", "theirs"))
    if growth > MOST_GROWTH and not growth < 2 * theirs:
        yield "grows"


@click.command(help=__doc__)
@click.argument("pattern", default="")
@click.option("--device", default="CPU", show_default=True, help="Our device.")
@click.option("--threads", default=subjects.cores(), help="For both runtimes.")
@click.option("--seconds", default=0.05, show_default=True, help="For each line and runtime.")
@click.option("--json", "report", type=click.Path(path_type=Path), help="Write the figures here.")
def main(pattern, device, threads, seconds, report):
    click.echo(f"{'':70}{'ms':>8}{'ratio':>7}{'ms, 10x':>9}{'ratio':>7}")
    rows, cliffs = [], 0
    for family in FAMILIES:
        for cases in zip(family(1), family(10), strict=True):
            if not re.search(pattern, f"{label(cases[0])} {family.__name__}"):
                continue
            rows += (pair := [measure(case, device, threads, seconds) for case in cases])
            figures = (f"{r['ours'] * 1e3:8.2f}{r['ours'] / r['theirs']:7.1f}" for r in pair)
            found = dict.fromkeys(complaints(*pair))
            cliffs += bool(found)
            click.echo(f"{pair[0]['case'][:69]:70}{' '.join(figures)}  {' '.join(found)}")
    ratios = [row["ours"] / row["theirs"] for row in rows if row["theirs"] > NOTICEABLE_SECONDS]
    mean = np.exp(np.mean(np.log(ratios or [1])))
    click.echo(
        f"{cliffs} cliffs in {len(rows) // 2} lines. Geometric mean of the ratios: {mean:.2f}"
    )
    if report:
        report.write_text(json.dumps(rows, indent=2))
    raise SystemExit(bool(cliffs))


if __name__ == "__main__":
    main()
