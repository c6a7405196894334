import pytest

from onnx_plaidml import InferenceSession, LimitError, Limits
from tests.support import parse, random

MODEL = parse("g (float[1000] x) => (y) { y = Neg(x) }")


def test_limits_come_from_the_keyword_or_the_environment(monkeypatch):
    def run(**options):
        return InferenceSession(MODEL, engine="numpy", **options).run(None, {"x": random(1000)})

    with pytest.raises(LimitError, match="tensor_bytes"):
        run(limits=Limits(tensor_bytes=100))
    monkeypatch.setenv("ONNX_PLAIDML_LIMITS", "tensor_bytes=100")
    with pytest.raises(LimitError, match="tensor_bytes"):
        run()
    assert (run(limits=Limits())[0] == -random(1000)).all()


def test_metadata_is_text_even_if_it_is_not_utf8():
    model = parse("g (float[1] x) => (y) { y = Neg(x) }")
    model.metadata_props.add(key="author", value="caf@")
    session = InferenceSession(model.SerializeToString().replace(b"@", b"\xe9"), engine="numpy")
    assert session.get_modelmeta().custom_metadata_map == {"author": "caf\\xe9"}
