"""Sizes that a model leaves open need one compilation, and no stream of shapes needs many."""

import threading

import numpy as np
import pytest

from onnx_plaidml import ModelError, backend
from onnx_plaidml.extend import operator, tile
from onnx_plaidml.plan.runtime import Runtime
from tests.plan.test_variants import attention, step
from tests.support import assert_close, assert_follows_sizes, ints, oracle, parse, random


def assert_compiles(count, model, feed_sets, engine="numpy", **options):
    """At most so often; the plaidml engine takes no size of 0 or 1 as an argument."""
    most = None if engine == "plaidml" else count
    assert_follows_sizes(model, feed_sets, engine=engine, compilations=most, **options)


def test_an_encoder_serves_any_batch_and_length_after_one_token(engine):
    text = """g (int64[batch,length] ids, float[batch,length] mask) => (y) {
        x = Gather(table, ids)
        shape = Shape<end = 2>(x)  by_head = Concat<axis = 0>(shape, heads)
        h = Reshape(x, by_head)
        q = Transpose<perm = [0,2,1,3]>(h)  k = Transpose<perm = [0,2,3,1]>(h)
        scores = MatMul(q, k)  wide = Unsqueeze(mask, middle)  masked = Add(scores, wide)
        shares = Softmax(masked)  mixed = MatMul(shares, q)
        rows = Transpose<perm = [0,2,1,3]>(mixed)
        whole = Shape(x)  joined = Reshape(rows, whole)
        z = MatMul(joined, w)  y = ReduceL1<axes = [1]>(z) }"""
    weights = {"table": random(9, 16), "w": random(16, 24)}
    model = parse(text, heads=ints(2, -1), middle=ints(1, 2), **weights)
    feed_sets = [
        {"ids": abs(random(*shape, dtype=np.int64)) % 9, "mask": random(*shape)}
        for shape in ((1, 1), (2, 2), (8, 1), (1, 37), (3, 16), (2, 8))
    ]
    assert_compiles(1, model, feed_sets, engine)


def test_a_cache_may_be_empty_after_it_was_not(engine):
    assert_compiles(1, attention(), [step(3, 4), step(4, 0), step(1, 7), step(1, 0, 2)], engine)


def test_images_of_any_size_compile_once(engine):
    text = """g (float[batch,3,height,width] x) => (y) {
        a = Conv<pads = [1,1,1,1], strides = [2,2]>(x, w)  b = Relu(a)
        c = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1], strides = [2,2]>(b)
        d = InstanceNormalization(c, ones, ones)  y = CumSum(d, two) }"""
    model = parse(text, w=random(8, 3, 3, 3), ones=np.ones(8, np.float32), two=np.array(2))
    shapes = (1, 3, 16, 16), (2, 3, 9, 30), (1, 3, 1, 13), (3, 3, 21, 4)
    assert_compiles(1, model, [{"x": random(*shape)} for shape in shapes], engine, share=1e-4)


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("y = Add(a, b)", 3),
        ("y = Squeeze(a)", 2),
        ('y = Einsum<equation = "ij,ij->j">(a, b)', 3),
        ("s = Shape(b) y = Expand(a, s)", 3),
    ],
)
def test_a_size_of_1_compiles_where_it_changes_the_meaning(body, count):
    model = parse(f"g (float[n,4] a, float[m,4] b) => (y) {{ {body} }}")
    rows = (1, 3), (1, 5), (1, 1), (3, 3), (4, 4), (4, 1), (2, 1)
    assert_compiles(count, model, [{"a": random(n, 4), "b": random(m, 4)} for n, m in rows])


def test_only_the_size_that_must_be_1_is_fixed():
    model = parse("g (float[batch,n,4] a) => (y) { y = Add(a, rows) }", rows=random(5, 4))
    assert_compiles(1, model, [{"a": random(batch, 1, 4)} for batch in (1, 2, 7)])


@operator("DropOnes", since=1, domain="test.open_sizes")
def drop_ones(x):
    return tile.reshape(x, [size for size in x.shape if size != 1])


def test_a_plug_in_without_the_trait_sees_plain_ones():
    model = parse("g (float[n,m] x) => (y) { y = test.open_sizes.DropOnes(x) }")
    model.opset_import.add(domain="test.open_sizes", version=1)
    rep = backend.prepare(model, engine="numpy")
    for shape in (3, 4), (1, 4), (5, 1), (1, 1), (2, 2):
        assert_close(rep.run(x := random(*shape))[0], x.squeeze())


def test_sizes_that_disagree_are_refused_with_their_values():
    rep = backend.prepare(parse("g (float[n] a, float[m] b) => (y) { y = Add(a, b) }"), "numpy")
    with pytest.raises(ModelError, match=r"shapes \[2\] and \[3\] do not broadcast"):
        rep.run([random(2), random(3)])


def test_a_length_is_followed_through_a_host_step():
    text = """g (float[batch,length] x) => (y) {
        twice = Concat<axis = 1>(x, x)  noise = RandomNormalLike<scale = 0.0>(twice)
        y = Add(noise, twice) }"""
    rep = backend.prepare(parse(text), engine="numpy")
    for shape in (1, 5), (2, 9), (1, 1):
        assert_close(rep.run(x := random(*shape))[0], np.hstack([x, x]))
    assert rep._runtime.compilations == 2


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_scales_that_follow_from_sizes_settle(mode, engine):
    text = f"""g (float[1,2,h,w] x) => (y) {{
        a = MaxPool<kernel_shape = [1,1], strides = [3,3]>(x)
        sx = Shape(x)  sa = Shape(a)  fx = Cast<to = 1>(sx)  fa = Cast<to = 1>(sa)
        scales = Div(fx, fa)  y = Upsample<mode = "{mode}">(a, scales) }}"""
    heights = range(41, 120 if engine == "numpy" else 47)
    feed_sets = [{"x": random(1, 2, height, 5 + height % 7)} for height in heights]
    assert_compiles(4, parse(text, 9), feed_sets, engine)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_scales_that_are_fed_settle(mode):
    model = parse(f'g (float[1,2,9,7] x, float[4] s) => (y) {{ y = Resize<mode="{mode}">(x,,s) }}')
    pairs = np.random.default_rng(0).uniform(0.3, 3, (40, 2))
    feed_sets = [{"x": random(1, 2, 9, 7), "s": np.float32([1, 1, *pair])} for pair in pairs]
    assert_compiles(3, model, feed_sets, share=1e-4)
    rep = backend.prepare(model, engine="numpy")
    rep.run(feed_sets[0]), rep.run(feed_sets[1])
    with pytest.raises(ModelError, match="expected a positive number"):
        rep.run(feed_sets[0] | {"s": np.float32([1, 1, -2, np.nan])})


@pytest.mark.parametrize(("shortest", "is_declared", "count"), [(1, 1, 1), (0, 1, 2), (0, 0, 8)])
def test_many_ragged_inputs_settle(shortest, is_declared, count):
    lists = range(20)
    inputs = ",".join(f"int64[n{n}] x{n}" for n in lists)
    sums = " ".join(f"g{n} = Gather(table, x{n}) r{n} = ReduceSum(g{n}, zero)" for n in lists)
    text = f"g ({inputs}) => (y) {{ {sums} y = Sum({','.join(f'r{n}' for n in lists)}) }}"
    model, rng = parse(text, table=random(9, 4), zero=ints(0)), np.random.default_rng(0)
    for info in () if is_declared else model.graph.input:
        info.type.tensor_type.ClearField("shape")
    rep = backend.prepare(model, engine="numpy")
    for _ in range(40):
        feeds = {f"x{n}": rng.integers(0, 9, rng.integers(shortest, 9)) for n in lists}
        expected = sum(random(9, 4)[ids].sum(0, keepdims=True) for ids in feeds.values())
        assert_close(rep.run(feeds)[0], expected)
    assert rep._runtime.compilations <= count


def test_a_compilation_holds_up_no_shape_that_is_served(monkeypatch):
    model = parse("g (float[n,4] a, float[m,4] b) => (y) { y = Add(a, b) }")
    rep, compile_program = backend.prepare(model, engine="numpy"), Runtime.compile
    rep.run([random(2, 4), random(2, 4)])
    begun, served, in_time = threading.Event(), threading.Event(), []

    def compile_slowly(*call):
        begun.set()
        in_time.append(served.wait(60))
        return compile_program(*call)

    monkeypatch.setattr(Runtime, "compile", compile_slowly)
    others = [threading.Thread(target=rep.run, args=([random(1, 4), random(5, 4)],)) for _ in "ab"]
    for other in others:
        other.start()
    begun.wait()
    feeds = {"a": random(7, 4), "b": random(7, 4)}
    assert_close(rep.run(feeds), oracle(model, feeds))
    served.set()
    for other in others:
        other.join()
    assert in_time == [True]
