import sys

import numpy as np
import pytest

from onnx_plaidml import ModelError, UnsupportedError, backend
from tests.support import assert_close, assert_like_oracle, node_model, run_node


def texts(*values):
    return np.array(values, object)


def test_concat_broadcasts():
    assert_like_oracle("StringConcat", [texts(["a"], ["ß "]), texts("", "名", "c")], 20)
    (y,) = run_node("StringConcat", [np.array("a", object), np.array("b", object)], 20)
    assert_close(y, np.array("ab", object))


@pytest.mark.parametrize(
    "delimiter", [{}, {"delimiter": ""}, {"delimiter": " "}, {"delimiter": "--"}]
)
@pytest.mark.parametrize("limit", [{}, {"maxsplit": 1}, {"maxsplit": 0}])
def test_split(delimiter, limit):
    x = texts(["  a  b c ", "a--b----c--"], ["名 前", "x"])
    assert_like_oracle("StringSplit", [x], 20, outputs=2, **delimiter, **limit)


@pytest.mark.parametrize(
    "attributes, expected",
    [
        ({"stopwords": ["été"]}, ["Iris", "b"]),
        ({"stopwords": ["été", "b"], "is_case_sensitive": 1}, ["ÉTÉ", "Iris"]),
        ({"stopwords": ["été", "B", "iris"]}, [""]),
        ({"case_change_action": "LOWER"}, ["été", "iris", "b"]),
        ({"case_change_action": "UPPER", "locale": "tr_TR"}, ["ÉTÉ", "IRİS", "B"]),
    ],
)
def test_normalizer(attributes, expected):
    (y,) = run_node("StringNormalizer", [texts(["ÉTÉ", "Iris", "b"])], 10, **attributes)
    assert_close(y, texts(expected))


@pytest.mark.parametrize(
    "pattern", [r"\d+", r"\p{Greek}+", "[[:alpha:]]+", r"\Qa.\E.*", "(?i)É.", "a$\n?", "(a+)+b", ""]
)
def test_patterns_have_the_meaning_of_re2(pattern):
    x = texts("12", "٣", "λογος", "ab", "a.b", "é名", "a\n", "", "a" * 99)
    assert_like_oracle("RegexFullMatch", [x], 20, pattern=pattern)


@pytest.mark.parametrize("seed", range(18))
def test_tf_idf_matches_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 3, (2, 14) if seed % 2 else 14)
    pool = [0, 2, 0, 1, 2, 2, 1, 0, 0, 1, 2, 1, 1, 0]
    options = {"pool_int64s": pool}
    if seed % 4 == 0:
        x, options = x.astype(str).astype(object), {"pool_strings": list(map(str, pool))}
    shortest, longest = sorted(rng.integers(1, 4, 2).tolist())
    options |= {"min_gram_length": shortest, "max_gram_length": longest}
    options |= {"mode": ["TF", "IDF", "TFIDF"][seed % 3], "max_skip_count": int(rng.integers(3))}
    options |= {"ngram_counts": [0, 2, 8], "ngram_indexes": list(range(7))}
    assert_like_oracle("TfIdfVectorizer", [x], 9, weights=rng.random(7).tolist(), **options)


def test_tf_idf_with_a_large_pool_of_far_apart_tokens():
    rng = np.random.default_rng(0)
    tokens = rng.integers(-(2**62), 2**62, 400)
    pairs = tokens[np.stack(np.divmod(rng.permutation(300**2)[:20000], 300), 1)]
    options = {"pool_int64s": [*tokens[:350].tolist(), *pairs.ravel().tolist()], "mode": "TF"}
    options |= {"ngram_counts": [0, 350], "ngram_indexes": rng.permutation(20350).tolist()}
    options |= {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2}
    assert_like_oracle("TfIdfVectorizer", [rng.choice(tokens, (3, 200))], 9, **options)


def test_tf_idf_weights_follow_the_pool_and_not_the_output():
    options = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TFIDF"}
    options |= {"pool_int64s": [7, 8], "ngram_counts": [0], "ngram_indexes": [2, 0]}
    (y,) = run_node("TfIdfVectorizer", [np.int32([7, 7, 8])], 9, weights=[10.0, 3.0], **options)
    assert_close(y, np.float32([3, 0, 20]))


@pytest.mark.parametrize(
    "op_type, x, attributes, complaint",
    [
        ("RegexFullMatch", texts("a"), {"pattern": "(?=a)"}, "not valid RE2"),
        ("StringSplit", np.float32([1]), {}, "cannot be a tensor of numbers"),
        ("StringNormalizer", texts(["a"], ["b"]), {}, r"expected \[C\]"),
        ("StringNormalizer", texts("a"), {"case_change_action": "TITLE"}, "expected one of"),
    ],
)
def test_misuse_is_refused(op_type, x, attributes, complaint):
    with pytest.raises(ModelError, match=f"{op_type}.*{complaint}"):
        run_node(op_type, [x], 20, **attributes)


def test_without_re2_only_its_operator_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    model, _ = node_model("RegexFullMatch", [texts("a")], 20, pattern="a")
    with pytest.raises(UnsupportedError, match=r"RegexFullMatch.*pip install google-re2"):
        backend.prepare(model, engine="numpy")
    assert run_node("StringConcat", [texts("a"), texts("b")], 20)[0].tolist() == ["ab"]
