import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_plaidml
from onnx_plaidml import backend
from tests.ops.versions import needs_all_opsets
from tests.support import assert_close, assert_like_oracle, ints, parse, random, run_node

ORDINARY = [np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "f2", "f4", "f8")]
ORDINARY += [np.dtype(code) for code in ("u1", "u2", "u4", "u8")]
FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
KNOWN = {helper.tensor_dtype_to_np_dtype(kind).name for kind in helper.get_all_tensor_dtypes()}
NARROW_FLOATS = FLOAT8 + sorted(KNOWN & {"float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"})
NARROW_INTEGERS = sorted(KNOWN & {"int4", "uint4", "int2", "uint2"})
E8M0 = "float8_e8m0fnu"


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def cast(x, dtype, opset=28, **options):
    return run_node("Cast", [x], opset, to=code(dtype), **options)[0]


def all_values(name):
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(name).bits
    return np.arange(2**bits, dtype=np.uint8).view(name)


def around_every_tie(name, dtype):
    """Each value, each midpoint, the neighbours of both, and the extremes."""
    values = all_values(name).astype(np.float64)
    values = np.unique(abs(values[np.isfinite(values)]))
    values = np.append(values, 2 * values[-1] - values[-2])
    with np.errstate(over="ignore"):
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1e30, 1e-40]]).astype(
            dtype
        )
        near = [np.nextafter(points, dtype(limit)) for limit in (0, np.inf)]
    points = np.concatenate([points, *near, np.array([np.inf, np.nan], dtype)])
    return np.concatenate([points, -points])


def assert_same_bits(got, want):
    assert got.dtype == want.dtype
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("source", ORDINARY, ids=str)
def test_ordinary_types_match_onnxruntime(source):
    x = np.array([0, 1, 2.75, 100.5, 127]).astype(source)
    for target in ORDINARY:
        assert_like_oracle("Cast", [x], 13, to=code(target))


def test_integers_wrap_and_floats_truncate(engine):
    assert_close(cast(ints(200, -129, 2**40 + 5), np.int8, engine=engine), np.int8([-56, 127, 5]))
    x = np.float32([-1.9, 1.9, -0.0, 2**40])
    assert_close(cast(x, np.int64, engine=engine), ints(-1, 1, 0, 2**40))


def test_the_first_version_names_its_type():
    assert_close(run_node("Cast", [ints(3)], 1, to="FLOAT")[0], np.float32([3]))
    with pytest.raises(onnx_plaidml.ModelError, match="'REAL' is not the name"):
        run_node("Cast", [ints(3)], 1, to="REAL")


@pytest.mark.parametrize("name", [*NARROW_FLOATS, E8M0, *NARROW_INTEGERS])
def test_every_narrow_value_decodes(name):
    x = all_values(name)
    assert_same_bits(cast(x, np.float32), x.astype(np.float32))
    assert_same_bits(cast(x, bool), x.astype(np.float32) != 0)


@pytest.mark.parametrize("source", [np.float16, np.float32])
@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_narrow_floats_round_to_even(name, source):
    x = around_every_tie(name, source)
    assert_same_bits(cast(x, name, saturate=0), x.astype(name))
    largest = float(ml_dtypes.finfo(name).max)
    assert_same_bits(cast(x, name), np.clip(x, -largest, largest).astype(name))


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2"])
def test_narrow_floats_on_each_engine(engine, name):
    x = around_every_tie(name, np.float32)
    y = cast(x, name, saturate=0, engine=engine)
    assert_same_bits(y, x.astype(name))
    assert_same_bits(cast(y, np.float32, engine=engine), y.astype(np.float32))


def test_float64_is_rounded_once():
    x = np.array([1.0625, 1.0625 + 1e-12, 1.1875 - 1e-12, 1e300, 1e-300])
    assert cast(x, "float8_e4m3fn").tolist() == [1, 1.125, 1.125, 448, 0]


@pytest.mark.parametrize(("opset", "expected"), [(19, np.nan), (23, np.nan), (24, 240)])
def test_infinity_saturates_to_fnuz_only_from_opset_24(opset, expected):
    x, want = np.float32([np.inf, 1e9]), np.array([expected, 240], "float8_e4m3fnuz")
    assert_same_bits(cast(x, want.dtype, opset), want)
    assert_same_bits(run_node("CastLike", [x, want], opset)[0], want)


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
@needs_all_opsets
def test_e8m0_round_modes(mode, source):
    x = around_every_tie(E8M0, source)
    x = x[(x >= 0) & np.isfinite(x)]
    assert_same_bits(cast(x, E8M0, round_mode=mode), numpy_helper.to_float8e8m0(x, True, mode))


def test_e8m0_special_values(engine):
    x = np.float32([0, np.nan, np.inf, 2e38, 1e-40, 3])
    saturated = cast(x, E8M0, engine=engine)
    assert saturated.view(np.uint8).tolist() == [0, 255, 254, 254, 0, 129]
    strict = cast(x, E8M0, saturate=0, round_mode="nearest", engine=engine)
    assert strict.view(np.uint8).tolist() == [255, 255, 255, 255, 255, 129]


@pytest.mark.parametrize("name", NARROW_INTEGERS)
def test_narrow_integers_wrap_and_truncate(name):
    whole = np.arange(-40, 40)
    assert_close(cast(whole, name), whole.astype(name))
    values = all_values(name).astype(np.float32)
    assert_close(cast(values + np.sign(values) / 2, name), all_values(name))


def test_signed_narrow_integers_extend_their_sign(engine):
    x = all_values("int4")
    assert_close(cast(x, np.int32, engine=engine), x.astype(np.int32))


@needs_all_opsets
@pytest.mark.parametrize("short", [np.float16, ml_dtypes.bfloat16])
def test_bit_cast_keeps_the_bits_of_short_floats(generating, short):
    model = parse(
        f"""g ({np.dtype(short).name}[65536] x, uint16[65536] whole) => (bits, again) {{
            bits = BitCast <to = 4> (x)
            real = BitCast <to = {code(short)}> (whole)
            again = BitCast <to = 4> (real)
        }}""",
        opset=26,
    )
    whole = np.arange(2**16, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        quiet = np.where(np.isnan(whole.view(short)), whole | short("nan").view(np.uint16), whole)
    bits, again = backend.run_model(model, [quiet.view(short), whole], engine=generating)
    np.testing.assert_array_equal(bits, quiet)
    np.testing.assert_array_equal(again, whole)


def test_bit_cast_keeps_bits_and_checks_widths():
    x = random(3, 4)
    assert_close(run_node("BitCast", [x], 26, to=TensorProto.INT32)[0], x.view(np.int32))
    nibbles = all_values("int4")
    assert_close(run_node("BitCast", [nibbles], 26, to=TensorProto.UINT4)[0], all_values("uint4"))
    with pytest.raises(onnx_plaidml.ModelError, match="int4 and uint8 differ in width"):
        run_node("BitCast", [nibbles], 26, to=TensorProto.UINT8)


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (
            ["3.14", "-0", "1000", "0.00001", "INF", "-INF", "NaN"],
            np.float32([3.14, -0.0, 1e3, 1e-5, np.inf, -np.inf, np.nan]),
        ),
        (["-9007199254740993", "7"], ints(-(2**53) - 1, 7)),
        (["18446744073709551615"], np.uint64([2**64 - 1])),
        (["1", "0"], np.array([True, False])),
        (["1.5", "-448"], np.array([1.5, -448], "float8_e4m3fn")),
        (["-8", "7"], np.array([-8, 7], "int4")),
    ],
)
def test_numbers_and_strings_convert_both_ways(texts, numbers):
    texts = np.array(texts, object)
    assert_close(cast(numbers, object), texts)
    assert cast(texts, numbers.dtype).tobytes() == numbers.tobytes()
    assert_close(run_node("CastLike", [numbers, texts], 21)[0], texts)


def test_other_spellings_of_numbers():
    texts = np.array([["1E8", "+inf"], ["nan", "1e-5"]], object)
    assert_like_oracle("Cast", [texts], 13, to=TensorProto.DOUBLE)
    assert_close(cast(np.array("100.5", object), np.int32), np.array(100, np.int32))


def test_text_that_is_no_number_names_the_node():
    with pytest.raises(onnx_plaidml.InputError, match=r"'subject' \(Cast.*'Hello' is not a number"):
        cast(np.array(["Hello"], object), np.float32)


def test_arithmetic_between_text_casts_stays_on_the_device():
    model = parse("""g (string[2] x) => (string[2] y) {
        a = Cast<to=1>(x)
        b = Mul(a, a)
        y = Cast<to=8>(b)
    }""")
    rep = backend.prepare(model, engine="numpy")
    assert rep.run([np.array(["1.5", "3"], object)])[0].tolist() == ["2.25", "9"]
    places = {node.name: place for node, place in rep._runtime.placement.items()}
    assert places == {"a": "host", "b": "device", "y": "host"}
