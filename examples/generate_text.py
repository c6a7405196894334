"""Continue a text, with distilgpt2:  python examples/generate_text.py [PROMPT]"""

import functools
import sys

import models

from onnx_plaidml import backend

prompt = " ".join(sys.argv[1:]) or "The capital of France is the city of"
tokenizer = models.tokenizer_of(models.GPT2)
rep = backend.prepare(models.path_of("distilgpt2_kv"), progress=True)

# Each run's keys and values stay on the device and go straight into the next run.
run = functools.partial(rep.run, on_device=True)
tokens = list(models.greedy_tokens(run, tokenizer.encode(prompt).ids, count=40))
print(prompt + tokenizer.decode(tokens))
