import numpy as np
import pytest

from onnx_plaidml import InputError, backend
from tests.backend.decoders import DECODERS, check_tokens, check_tokens_on_a_gpu, decoder
from tests.support import assert_close, ints, node_model, oracle, parse, random

APPEND = """g ({0}[b,2,old,c] cache, {0}[b,2,new,c] rows) => (longer) {{
    longer = Concat<axis = 2>(cache, rows) }}"""


def appender(engine, dtype="float"):
    return backend.prepare(parse(APPEND.format(dtype)), engine=engine)


def append(rep, cache, rows):
    return rep.run([cache, rows], on_device=True, give_up=["cache"])[0]


def on_device(array, engine):
    text = f"g ({array.dtype.name.replace('32', '')}[] x) => (y) {{ y = Neg(x) }}"
    return backend.prepare(parse(text), engine=engine).run([-array], on_device=True)[0]


@pytest.mark.parametrize("dtype", ["float16", pytest.param("float", marks=pytest.mark.slow)])
def test_a_cache_grows_where_it_is_and_moves_when_it_is_full(generating, dtype):
    rep = appender(generating, dtype)
    rows = random(3, 2, 600, 5, dtype=np.float32 if dtype == "float" else dtype)
    cache, memories = rows[:, :, :3], []
    for end in range(6, 600, 3):
        cache = append(rep, cache, rows[:, :, end - 3 : end])
        memories.append(cache.memory)
        if end % 64 < 3:
            assert_close(np.asarray(cache), rows[:, :, :end])
    assert len(set(map(id, memories))) == 3
    assert {executable.kernel_count for executable in rep._runtime.executables} == {1}


def test_a_tensor_that_was_given_up_cannot_be_used_again(engine):
    rep, rows = appender(engine), random(1, 2, 2, 4)
    first = append(rep, rows, rows)
    second = append(rep, first, rows)
    assert (first.shape, repr(first)[-9:]) == ((1, 2, 4, 4), "given up>")
    for use in np.asarray, lambda x: append(rep, x, rows), lambda x: rep.run([rows, x]):
        with pytest.raises(InputError, match="was given up"):
            use(first)
    assert_close(np.asarray(second), np.tile(rows, (3, 1)))


def test_a_refused_run_takes_nothing(engine):
    rep, rows = appender(engine), random(1, 2, 2, 4)
    cache = append(rep, rows, rows)
    with pytest.raises(InputError, match="are one tensor"):
        append(rep, cache, cache)
    with pytest.raises(InputError, match="give_up names 'past'"):
        rep.run([cache, rows], give_up=["cache", "past"])
    with pytest.raises(InputError, match="give_up must be the names"):
        rep.run([cache, rows], give_up=[cache])
    with pytest.raises(InputError, match="must have shape"):
        append(rep, cache, rows[0])
    assert_close(np.asarray(cache), np.tile(rows, (2, 1)))


def test_a_cache_that_is_kept_can_be_continued_in_several_ways(engine):
    rep, rows = appender(engine), random(3, 2, 2, 2, 4)
    stem = append(rep, *rows[:2])
    branches = [rep.run([stem, new], on_device=True)[0] for new in rows]
    branches = [append(rep, branch, rows[0]) for branch in branches]
    for branch, new in zip(branches, rows, strict=True):
        assert_close(np.asarray(branch), np.concatenate([*rows[:2], new, rows[0]], 2))
    assert_close(rep.run([stem, rows[2]], give_up="cache")[0], np.concatenate(rows, 2))


def test_a_cache_can_go_on_along_another_axis(engine):
    rows = random(2, 2, 3, 4)
    other = backend.prepare(parse(APPEND.format("float").replace("= 2", "= 3")), engine=engine)
    cache = append(appender(engine), rows, rows)
    taller = np.tile(rows, (2, 1))
    assert_close(np.asarray(append(other, cache, taller)), np.tile(taller, 2))


BODIES = {
    "alone": "y = ScatterND(x, at, row)  z = Neg(row)",
    "read afterwards": "y = ScatterND(x, at, row)  z = Sub(x, y)",
    "its own update": "r = Slice(x, zero, one)  y = ScatterND(x, at, r)  z = Neg(r)",
    "updated twice": "y = ScatterND(x, at, row)  r = Neg(row)  z = ScatterND(x, at, r)",
    "appended to twice": "y = Concat<axis = 0>(x, row) r = Neg(row) z = Concat<axis = 0>(x, r)",
    "appended to itself": "y = Concat<axis = 0>(x, row, x)  z = Neg(y)",
    "grown, then updated": "c = Concat<axis = 0>(x, row) y = ScatterND(c, at, row) z = Neg(y)",
    "grown and read": "c = Concat<axis = 0>(x, row) y = ScatterND(c, at, row) z = Sub(c, y)",
    "returned": "y = ScatterND(x, at, row)  z = Identity(x)",
    "returned by a cast": "y = ScatterND(x, at, row)  z = Cast<to = 1>(x)",
    "read by a later step": """y = ScatterND(x, at, row)  n = NonZero(y)
        s = Cast<to = 1>(n)  t = ReduceMax(s)  z = Mul(x, t)""",
    "passed on by an earlier step": """z = Cast<to = 1>(x)  n = NonZero(z)
        s = Cast<to = 1>(n)  t = ReduceMax(s)  r = Mul(row, t)  y = ScatterND(x, at, r)""",
}


@pytest.mark.parametrize("name", BODIES)
def test_no_other_reader_sees_an_input_change(name, engine):
    text = f"g (float[n,3] x, int64[1,1] at, float[1,3] row) => (y, z) {{ {BODIES[name]} }}"
    model = parse(text, zero=ints(0), one=ints(1))
    rep, x, earlier = backend.prepare(model, engine=engine), on_device(random(4, 3), engine), []
    for step in range(3):
        feeds = {"x": np.asarray(x), "at": ints(step + 1)[None], "row": random(1, 3, seed=step)}
        memory = getattr(x, "memory", None)
        x, z = results = rep.run(feeds | {"x": x}, on_device=True, give_up=["x"])
        assert_close(list(map(np.asarray, results)), want := oracle(model, feeds))
        earlier.append((z, want[1]))
        assert name != "alone" or getattr(x, "memory", None) is memory
    for z, want in earlier:
        assert_close(np.asarray(z), want)


def test_a_branch_takes_over_a_cache_as_in_a_merged_decoder(on_cpu):
    text = """g (bool later, float[2,old,3] x, float[2,1,3] row) => (y) { y = If(later) <
        then_branch = t () => (longer) { longer = Concat<axis = 1>(x, row) },
        else_branch = e () => (first) { first = Neg(row) }> }"""
    rep, rows = backend.prepare(parse(text), engine=on_cpu), random(2, 5, 3)
    x, memories = rows[:, :0], []
    for n in range(5):
        row = rows[:, n : n + 1] * (1 if n else -1)
        [x] = rep.run([np.array(n > 0), x, row], on_device=True, give_up=["x"])
        memories.append(x.memory)
    assert_close(np.asarray(x), rows)
    assert len(set(map(id, memories[1:]))) == 1


def test_an_array_that_is_given_up_stays_as_it_is(engine):
    cache, update = random(2, 2, 3000, 4), random(2, 2, 1, 4)
    model, feeds = node_model("TensorScatter", [cache.copy(), update, ints(5, 0)], 24)
    results = backend.prepare(model, engine=engine).run(feeds, on_device=True, give_up=["x0"])
    assert_close(feeds["x0"], cache)
    cache[0, :, 5], cache[1, :, 0] = update[:, :, 0]
    assert_close(np.asarray(results[0]), cache)


def test_a_result_that_follows_from_sizes_can_be_given_up_each_time(engine):
    text = "g (float[n] x, int64[1] last) => (size) { size = Shape(x) }"
    rep, size = backend.prepare(parse(text), engine=engine), ints(0)
    for length in (2, 3, 3, 3):
        [size] = rep.run([random(length), size], on_device=True, give_up=["last"])
        assert_close(np.asarray(size), ints(length))


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", DECODERS)
def test_a_token_leaves_a_decoders_cache_where_it_is(name, dtype, on_cpu):
    check_tokens(name, dtype, on_cpu)


def test_the_gpus_schedules_leave_a_cache_where_it_is(opencl):
    check_tokens_on_a_gpu("GroupQueryAttention", np.float16)


def test_a_cache_that_stacks_keys_and_values_stays_where_it_is(on_cpu):
    inputs = [random(2, 1, 8), random(8, 48), random(48), None, random(2, 2, 2, 3, 8)]
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 2, "constants": [1, 2]}
    model, feeds = node_model("Attention", inputs, 1, domain="com.microsoft", **options)
    rep, past, memories = backend.prepare(model, engine=on_cpu), feeds["x4"], []
    for _ in range(3):
        want = oracle(model, feeds | {"x4": np.asarray(past)})
        _, past = results = rep.run(feeds | {"x4": past}, on_device=True, give_up=["x4"])
        assert_close(list(map(np.asarray, results)), want)
        memories.append(past.memory)
    assert memories[0] is memories[2]


def test_a_fixed_cache_of_ragged_sequences_may_start_as_anything(engine):
    model = decoder("GroupQueryAttention", np.float32)
    rep, ends = backend.prepare(model, engine=engine), np.int32([6, 2])
    k, v = random(2, 2, 2, 12, 16)
    k[0, :, 6:] = k[1, :, 2:] = v[0, :, 6:] = v[1, :, 2:] = np.nan
    for step in range(3):
        ends += 1
        feeds = {"x": random(2, 1, 32, seed=step), "last": ends - 1, "total": np.array(ends[0])}
        want = oracle(model, feeds | {"k": np.asarray(k), "v": np.asarray(v)})
        y, k, v = rep.run(feeds | {"k": k, "v": v}, on_device=True, give_up=["k", "v"])
        assert_close(np.asarray(y), want[0], 2e-5)
        for cache, expected in zip((k, v), want[1:], strict=True):
            assert_close(np.nan_to_num(np.asarray(cache)), expected)


def test_each_of_many_caches_is_checked(engine):
    names = [f"c{n}" for n in range(6)]
    inputs = ", ".join(f"float[2,old] {name}" for name in names)
    text = f"g ({inputs}, float[old] row) => (y) {{ y = Sum({', '.join(names)}, row) }}"
    rep, x = backend.prepare(parse(text), engine=engine), random(2, 3)
    feeds = dict.fromkeys(names, x) | {"row": x[0]}
    assert_close(rep.run(feeds | {"c3": x.astype(float), "c4": x.tolist()}), [6 * x + x[0]])
    gone = on_device(x, engine)
    rep.run(feeds | {"c0": gone}, give_up=["c0"])
    for changes, complaint in [
        ({"c3": random(3, 3)}, "'c3' must have shape"),
        ({"c3": random(2, 4)}, "but 4 in input 'c3'"),
        ({"c3": gone}, "'c3': the tensor was given up"),
        ({"row": random(4)}, "but 4 in input 'row'"),
        (dict.fromkeys(names, random(3, 3)), "'c0' must have shape"),
        (dict.fromkeys(names, x.astype(str)), "'c0' must be float32"),
    ]:
        with pytest.raises(InputError, match=complaint):
            rep.run(feeds | changes)


def test_each_trip_of_a_loop_on_the_host_sees_the_same_input(engine):
    text = """g (float[4,3] x, float[1,3] row, int64 trips) => (y) {
        last, y = Loop(trips, , start) <body = b (int64 i, bool go, at) => (on, next, copy) {
            on = Identity(go)  found = NonZero(row)  least = ReduceMin(found)  up = Add(at, step)
            next = Add(up, least)  copy = ScatterND(x, at, row) } > }"""
    model = parse(text, start=ints(0)[None], step=ints(1)[None])
    feeds = {"x": random(4, 3), "row": random(1, 3), "trips": np.array(3)}
    given = feeds | {"x": on_device(feeds["x"], engine)}
    [y] = backend.prepare(model, engine=engine).run(given, on_device=True, give_up=["x"])
    assert_close([np.asarray(y)], oracle(model, feeds))
