"""Generate text with a chat model, beside onnxruntime.

Each runtime has a process of its own and its default settings, and both are fed the same tokens.
"agree" is how often the best token is that of onnxruntime computing in full precision.
"""

import functools
import importlib
import os
import statistics
import sys
import time
from pathlib import Path

import click
import numpy as np
from processes import in_new_process, peak_megabytes

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import models

NAMES = "smol_int4", "smol_int8", "smol_float32"
QUESTIONS = (
    "What is the capital of France?",
    "Write a haiku about rain, and then explain it.",
    "Explain in a few sentences why the sky is blue by day and red at sunset. " * 8,
)
TOKENS = 48
LEAST_AGREEMENT = 0.96
"""As a share of onnxruntime's own."""


class Decoder:
    """The plain loop that users write, with NumPy arrays."""

    def __init__(self, folder, session):
        self._session, self._inputs = session, session.get_inputs()
        self._outputs = [output.name for output in session.get_outputs()]
        self._empty = models.empty_cache(folder, self._inputs)

    def run(self, feeds):
        return self._session.run(None, feeds)

    def answer(self, prompt, forced=None):
        """The best token at each step, and each step's seconds."""
        places = {name: self._outputs.index(models.present_of(name)) for name in self._empty}
        cache, ids, best, seconds = self._empty, prompt, [], []
        for number in range(TOKENS):
            start = time.perf_counter()
            results = self.run(models.decoder_feeds(self._inputs, ids, cache))
            cache = {name: results[place] for name, place in places.items()}
            best.append(int(np.asarray(results[0])[0, -1].argmax()))
            seconds.append(time.perf_counter() - start)
            ids = [(forced or best)[number]]
        return best, seconds


class GivingUp(Decoder):
    """The cache stays on the device, and each run takes it over."""

    def __init__(self, folder):
        from onnx_plaidml import backend

        rep = backend.prepare(folder / "model.onnx")
        self._inputs, self._outputs = rep.inputs, [output.name for output in rep.outputs]
        self._empty = models.empty_cache(folder, rep.inputs)
        self.run = functools.partial(rep.run, on_device=True, give_up=self._empty)


def exact_answers(folder, prompts):
    import onnx
    import onnxruntime

    model = onnx.load(folder / "model.onnx")
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    decoder = Decoder(folder, onnxruntime.InferenceSession(model.SerializeToString(), options))
    return [decoder.answer(prompt)[0] for prompt in prompts]


def figures(side, folder, prompts, answers):
    """The figures are those of the second round through the prompts."""
    start = time.perf_counter()
    if side == "give_up":
        decoder = GivingUp(folder)
    else:
        session = importlib.import_module(side).InferenceSession(folder / "model.onnx")
        decoder = Decoder(folder, session)
    first = time.perf_counter() - start + decoder.answer(prompts[0], answers[0])[1][0]
    for _ in range(2):
        best, seconds = zip(*map(decoder.answer, prompts, answers), strict=True)
    return {
        "first s": first,
        "token ms": statistics.median(t for times in seconds for t in times[1:]) * 1e3,
        "prompt ms": seconds[-1][0] * 1e3,
        "peak MB": peak_megabytes(),
        "agree": float(np.mean(np.equal(best, answers))),
    }


def race(folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    turns = (f"<|im_start|>user\n{q}<|im_end|>\n<|im_start|>assistant\n" for q in QUESTIONS)
    prompts = [tokenizer.encode(turn).ids for turn in turns]
    answers = in_new_process(exact_answers, folder, prompts)
    theirs = in_new_process(figures, "onnxruntime", folder, prompts, answers)
    click.echo(f"{folder.name:14}" + "".join(f"{title:>18}" for title in theirs))
    click.echo(f"{'onnxruntime':14}" + "".join(f"{figure:18.2f}" for figure in theirs.values()))
    for side in "onnx_plaidml", "give_up":
        ours = in_new_process(figures, side, folder, prompts, answers)
        cells = (f"{ours[title]:.2f} ({ours[title] / theirs[title]:.2f}x)" for title in theirs)
        click.echo(f"{side:14}" + "".join(f"{cell:>18}" for cell in cells))
        if ours["agree"] < LEAST_AGREEMENT * theirs["agree"]:
            raise click.ClickException("too many tokens differ")


@click.command(
    help=f"""{__doc__}
    A MODEL is a folder with model.onnx and tokenizer.json, or one of {", ".join(NAMES)}."""
)
@click.argument("names", metavar="[MODEL]...", nargs=-1)
@click.option("--device", help="Our device.")
def main(names, device):
    if device:
        os.environ["ONNX_PLAIDML_DEVICE"] = device
    for name in names or NAMES:
        if name not in NAMES and not Path(name, "model.onnx").is_file():
            raise click.BadParameter(f"{name!r} is neither a model's folder nor a known model")
        race(models.path_of(name).parent if name in NAMES else Path(name))


if __name__ == "__main__":
    main()
