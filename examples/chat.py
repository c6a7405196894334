"""Chat with SmolLM2-135M-Instruct in 4 bits:  python examples/chat.py [FOLDER]

FOLDER holds a ChatML model's model.onnx and tokenizer.json. Without one, the model is fetched from
Hugging Face and quantised, once. Type a question on each line; Ctrl-D ends the chat.
"""

import sys
from pathlib import Path

import models
import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from onnx_plaidml import backend

LONGEST_ANSWER = 300

folder = Path(sys.argv[1]) if sys.argv[1:] else models.path_of("smol_int4").parent
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
rep = backend.prepare(folder / "model.onnx", progress=True)
cache = models.empty_cache(folder, rep.inputs)


def next_token(ids):
    """The cache stays on the device. Since it is given up, a run only adds its new rows."""
    feeds = models.decoder_feeds(rep.inputs, ids, cache)
    results = rep.run(feeds, on_device=True, give_up=cache)
    cache.update({name: results[models.present_of(name)] for name in cache})
    return int(np.asarray(results["logits"])[0, -1].argmax())


opening = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
print("> ", end="", flush=True)
for question in sys.stdin:
    turn = f"<|im_end|>\n<|im_start|>user\n{question.strip()}<|im_end|>\n<|im_start|>assistant\n"
    ids, stream, opening = tokenizer.encode(opening + turn).ids, DecodeStream(), ""
    for _ in range(LONGEST_ANSWER):
        ids = [next_token(ids)]
        if ids == [tokenizer.token_to_id("<|im_end|>")]:
            break
        print(stream.step(tokenizer, ids[0]) or "", end="", flush=True)
    print("\n> ", end="", flush=True)
print()
