"""Each CPU schedule is right on odd sizes and every vector width, and is used where it pays."""

import numpy as np
import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler.schedules.cpu import serial
from onnx_plaidml.compiler.target import cpu_target
from tests.engines.gpu import checks
from tests.support import assert_close, oracle, parse, random


@pytest.fixture
def run(on_cpu, monkeypatch):
    """Checks a model against onnxruntime; gives the schedules of its last compilation."""

    def check(model, *inputs, width=8, share=2e-5, expected=None, gathers=False, **options):
        if not gathers:  # these models are small enough to become one serial kernel
            monkeypatch.setattr(serial, "gather_small", lambda steps, *_: steps)
        with checks.scheduled_for(cpu_target(width, 2), on_cpu) as modules:
            rep = backend.prepare(model, **options)
            for x in inputs:
                assert_close(rep.run(x), expected or oracle(model, {"x": x}), share)
        return checks.schedules_in(modules[-1:])

    return check


def network(body, rank=4, opset=17, **weights):
    sizes = ",".join("?" * rank)
    return parse(f"g (float[{sizes}] x) => (y) {{ {body} }}", opset, **weights)


def filters(*shape):
    return random(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


@pytest.mark.parametrize(
    ("shape", "features", "pads", "width", "schedule"),
    [
        ((1, 16, 45, 50), 24, [1, 1, 1, 1], 8, "winograd"),
        ((3, 35, 31, 29), 19, [0, 2, 1, 0], 4, "winograd"),
        ((1, 64, 13, 14), 72, [1, 1, 1, 1], 16, "winograd_in"),
        ((1, 128, 7, 7), 130, [1, 1, 1, 1], 8, "winograd_in"),
    ],
)
def test_winograd(run, shape, features, pads, width, schedule):
    model = network(
        f"c = Conv<pads={pads}>(x, w, b) y = Relu(c)",
        w=filters(features, shape[1], 3, 3),
        b=random(features),
    )
    assert schedule in run(model, random(*shape), width=width)


def test_winograd_follows_changing_sizes(run):
    model = network("y = Conv<pads=[1,1,1,1]>(x, w)", w=filters(32, 32, 3, 3))
    shapes = [(2, 32, 9, 9), (3, 32, 41, 30), (2, 32, 2, 3), (2, 32, 17, 64)]
    assert "winograd" in run(model, *(random(*shape) for shape in shapes))


def test_without_winograd_a_nan_stays_in_its_windows(run):
    model = network("y = Conv<pads=[1,1,1,1]>(x, w)", w=filters(32, 32, 3, 3))
    x = random(1, 32, 40, 40)
    x[0, 3, 20, 21] = np.nan
    assert not any(name.startswith("winograd") for name in run(model, x, winograd=False))


@pytest.mark.parametrize("seed", range(6))
def test_products_with_ragged_edges(run, seed):
    rng = np.random.default_rng(seed)
    group, channels, features = int(rng.integers(1, 3)), rng.integers(1, 20), rng.integers(2, 50)
    pads, strides = rng.integers(0, 3, 4).tolist(), rng.integers(1, 3, 2).tolist()
    model = network(
        f"c = Conv<pads={pads}, strides={strides}, group={group}>(x, w) "
        f"y = {'Sigmoid' if seed % 2 else 'Relu'}(c)",
        w=filters(group * features, channels, 2, 4),
    )
    x = random(2, group * channels, *rng.integers(5, 12, 2))
    assert "product" in run(model, x, width=[4, 8, 16][seed % 3])


def test_a_product_of_two_inputs_follows_changing_sizes(run):
    model = network("t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)", rank=3)
    shapes = [(2, 9, 5), (3, 37, 12), (2, 2, 3), (4, 16, 7)]
    assert "product" in run(model, *(random(*shape) for shape in shapes))


def test_an_inverted_residual_block_is_fused_but_not_across_its_window(run):
    model = network(
        """
        a = Conv(x, expand) b = Relu(a)
        c = Conv<group=48, pads=[1,1,1,1]>(b, depthwise) d = Relu(c)
        e = Conv(d, project) f = Conv(e, again) g = Relu(f)
        h = Conv<group=48, pads=[1,1,1,1], strides=[2,2]>(g, depthwise)
        y = GlobalAveragePool(h)
        """,
        expand=filters(48, 8, 1, 1),
        depthwise=filters(48, 1, 3, 3),
        project=filters(12, 48, 1, 1),
        again=filters(48, 12, 1, 1),
    )
    assert run(model, random(1, 8, 19, 23)) == ["strips", "strips", "reduce", "reduce"]


@pytest.mark.parametrize("body", ["y = Softmax(x)", "y = LayerNormalization(x, s, s)"])
def test_softmax_and_layer_normalisation_are_one_kernel(run, body):
    model = network(body, rank=3, s=random(43))
    shapes = [(2, 17, 43), (3, 9, 43), (2, 2, 43)]
    assert run(model, *(random(*shape) for shape in shapes)) == ["strips"]


def test_transposes_around_convolutions_cost_nothing(run):
    model = network(
        """
        a = Transpose<perm=[0,3,1,2]>(x) b = Conv<pads=[1,1,0,0]>(a, w)
        c = Transpose<perm=[0,2,3,1]>(b) d = Add(c, bias) e = Relu(d)
        f = Transpose<perm=[0,3,1,2]>(e) g = Conv<pads=[1,1,0,0]>(f, w)
        y = Transpose<perm=[0,2,3,1]>(g)
        """,
        w=filters(16, 16, 2, 2),
        bias=random(16),
    )
    assert run(model, random(1, 9, 10, 16)) == ["product", "product"]


def test_concat_and_pad_need_no_kernel(run):
    model = network(
        """
        a = Conv<strides=[2,2]>(x, w) b = Conv<strides=[2,2]>(x, u) c = Concat<axis=1>(a, b)
        d = Pad(c, pads) e = Conv(d, last) y = Transpose<perm=[0,2,3,1]>(e)
        """,
        w=filters(9, 8, 1, 1),
        u=filters(12, 8, 1, 1),
        pads=np.int64([0, 0, 1, 0, 0, 0, 0, 2]),
        last=filters(8, 21, 2, 2),
    )
    assert run(model, random(1, 8, 9, 10)) == [
        "map",
        *["product"] * 3,
    ]  # the map is the input's layout


def test_a_long_sum_keeps_its_digits(on_cpu):
    model = network("y = ReduceSum<keepdims=0>(x)", rank=1)
    (total,) = backend.run_model(model, np.full(4_000_001, 0.1, np.float32), engine=on_cpu)
    assert total == pytest.approx(400_000.1, rel=2e-5)


def test_a_long_chain_is_cut_into_kernels(run):
    body = " ".join(f"v{n + 1} = {'Add' if n % 2 else 'Mul'}(v{n}, x)" for n in range(300))
    model = network(f"v0 = Neg(x) {body} y = Neg(v300)", rank=2)
    assert len(run(model, np.clip(random(3, 21), -0.9, 0.9))) < 12


def test_small_steps_share_a_kernel(run):
    model = network(
        """
        a = GlobalAveragePool(x) b = Conv(a, down) c = Relu(b)
        d = Conv(c, up) e = Sigmoid(d) y = Mul(x, e)
        """,
        down=filters(5, 20, 1, 1),
        up=filters(20, 5, 1, 1),
    )
    assert run(model, random(1, 20, 6, 7), gathers=True) == ["serial"]


def test_a_small_recurrent_network_with_an_open_batch_does_too(run):
    weights = {"w": random(1, 24, 5), "r": random(1, 24, 6)}
    model = network("y = LSTM<hidden_size=6>(x, w, r)", rank=3, **weights)
    inputs = [random(*shape, 5) for shape in ((3, 2), (9, 1), (4, 37))]
    assert "serial" in run(model, *inputs, gathers=True)


def test_a_small_recurrent_network_loops_inside_one_kernel(run):
    model = network(
        "y = LSTM<hidden_size=12>(x, w, r)", rank=3, w=filters(1, 48, 7), r=filters(1, 48, 12)
    )
    assert run(model, random(30, 1, 7), gathers=True) == ["serial"]


@pytest.mark.parametrize(("channels", "window", "width"), [(139, 5, 8), (22, 3, 4), (75, 7, 16)])
def test_depthwise_with_ragged_channels(run, channels, window, width):
    model = network(
        f"y = Conv<group={channels}, pads=[2,1,0,3], strides=[1,2]>(x, w)",
        w=filters(channels, 1, window, window),
    )
    run(model, random(2, channels, 9, 10), random(3, channels, 12, 7), width=width)


def test_groups_of_channels_inside_the_rows(run):
    model = network("y = Conv<group=5, pads=[1,1,1,1]>(x, w)", w=filters(35, 6, 3, 3))
    assert "product" in run(model, random(1, 30, 31, 29))


@pytest.mark.parametrize(("depth", "width"), [(64, 8), (30, 4), (33, 8), (6, 16)])
def test_quantised_products_are_exact_at_the_ends_of_the_range(on_cpu, run, depth, width):
    rng = np.random.default_rng(depth)
    weights = rng.choice(np.int8([-128, 127, -1, 3]), (depth, 37))
    model = parse(
        "g (uint8[?,?] x) => (y) { y = MatMulInteger(x, w, zero_x, zero_w) }",
        w=weights,
        zero_x=np.uint8(255),
        zero_w=np.int8(127),
    )
    x = rng.choice(np.uint8([0, 255, 1, 200]), (11, depth))
    exact = (x.astype(np.int32) - 255) @ (weights.astype(np.int32) - 127)
    run(model, x, width=width, expected=[exact])


def test_a_float16_network_still_rounds_where_it_casts(run):
    model = network(
        "h = Cast<to=10>(x) p = MatMul(h, w) y = Cast<to=1>(p)", rank=2, w=np.eye(9, dtype="f2")
    )
    x = random(5, 9)
    run(model, x, share=0, expected=[x.astype(np.float16).astype(np.float32)])


def test_a_stored_float16_result_keeps_its_digits_between_formulas(on_cpu):
    model = parse(
        "g (float16[3, 40] x) => (y, m) "
        "{ p = Add(x, c) m = ReduceMean<axes=[1]>(p) y = Sub(p, c) }",
        c=np.float16(2048),
    )
    x = random(3, 40, dtype=np.float16)
    assert_close(backend.run_model(model, x, engine=on_cpu)["y"], x)
