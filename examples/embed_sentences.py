"""Rank sentences by meaning, with MiniLM:  python examples/embed_sentences.py [QUERY TEXT...]"""

import sys

import models
import numpy as np

from onnx_plaidml import backend

query, *sentences = sys.argv[1:] or [
    "Where does the cat sleep?",
    "Interest rates rose again in the third quarter.",
    "The kitten naps on a warm windowsill.",
    "Dogs need a walk every day.",
]

tokenizer = models.tokenizer_of(models.MINILM)
tokenizer.no_padding()
tokenizer.enable_truncation(256)
rep = backend.prepare(models.path_of("minilm"), progress=True)


def embed(sentence):
    """From the second length on, one set of kernels serves every length."""
    ids = np.array([tokenizer.encode(sentence).ids])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    vector = rep.run(feeds)["last_hidden_state"][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


wanted = embed(query)
print(query)
for similarity, sentence in sorted(((embed(s) @ wanted, s) for s in sentences), reverse=True):
    print(f"{similarity:6.2f}  {sentence}")
