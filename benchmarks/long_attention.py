"""Peak memory of a whole process that runs attention on a long sequence, in each spelling.

Its scores alone would take 2.1 GB at the default size. Some rows are checked against NumPy.
"""

import time

import click
import numpy as np
import onnx
from processes import in_new_process, peak_megabytes

HEADS, WIDTH = 8, 64
_BY_HEAD = " ".join(
    f"{x}4 = Reshape({x}, split) {x}t = Transpose<perm = [0, 2, 1, 3]>({x}4)" for x in "qkv"
)
SPELLINGS = {
    "MatMul": f"""{_BY_HEAD} keys = Transpose<perm = [0, 1, 3, 2]>(kt) products = MatMul(qt, keys)
        scores = Mul(products, scale) weights = Softmax(scores) mixed = MatMul(weights, vt)
        by_token = Transpose<perm = [0, 2, 1, 3]>(mixed) y = Reshape(by_token, joined)""",
    "Attention": f"y = Attention<q_num_heads = {HEADS}, kv_num_heads = {HEADS}>(q, k, v)",
    "MultiHeadAttention": f"y = com.microsoft.MultiHeadAttention<num_heads = {HEADS}>(q, k, v)",
    "GroupQueryAttention": f"""y, keys, values = com.microsoft.GroupQueryAttention
        <num_heads = {HEADS}, kv_num_heads = {HEADS}>(q, k, v, "", "", last, total)""",
}


def model_of(spelling, tokens):
    inputs = ", ".join(f"float[1, tokens, {HEADS * WIDTH}] {name}" for name in "qkv")
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]> g ({inputs}) => (y)
        <int64[4] split = {{0, 0, {HEADS}, {WIDTH}}}, int64[3] joined = {{0, 0, -1}},
        float scale = {{{WIDTH**-0.5}}},
        int32[1] last = {{{tokens - 1}}}, int32 total = {{{tokens}}}>
        {{ {SPELLINGS[spelling]} }}"""
    )


def expected_row(q, k, v, row, seen):
    q, k, v = (x.reshape(-1, HEADS, WIDTH) for x in (q, k, v))
    weights = np.exp(np.einsum("hc,jhc->jh", q[row], k[:seen]) / np.sqrt(WIDTH))
    return np.einsum("jh,jhc->hc", weights / weights.sum(0), v[:seen]).ravel()


def measure(spelling, tokens, device):
    from onnx_plaidml import backend

    feeds = np.random.default_rng(0).standard_normal((3, 1, tokens, HEADS * WIDTH), np.float32)
    rep = backend.prepare(model_of(spelling, tokens), device, specialise=False)
    rep.run(list(feeds))
    start = time.perf_counter()
    [y] = rep.run(list(feeds))
    seconds, megabytes = time.perf_counter() - start, peak_megabytes()
    for row in 0, tokens // 2, tokens - 1:
        seen = row + 1 if spelling == "GroupQueryAttention" else tokens  # it is causal
        np.testing.assert_allclose(y[0, row], expected_row(*feeds, row, seen), rtol=0, atol=1e-4)
    return seconds, megabytes


@click.command(help=__doc__)
@click.option("--tokens", default=8192, show_default=True)
@click.option("--limit", default=600, show_default=True, help="Fail above so many megabytes.")
@click.option("--device", default="CPU", show_default=True, help="Our device.")
def main(tokens, limit, device):
    peaks = []
    for spelling in SPELLINGS:
        seconds, megabytes = in_new_process(measure, spelling, tokens, device)
        click.echo(f"{spelling:20}{seconds:7.2f} s{megabytes:7.0f} MB")
        peaks.append(megabytes)
    if max(peaks) > limit:
        raise click.ClickException(f"a process took over {limit} MB")


if __name__ == "__main__":
    main()
