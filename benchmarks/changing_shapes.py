"""Measure models whose sizes change on every call, beside onnxruntime on the same cores.

The models are those of examples/models.py, which fetches or exports each when first needed.
"""

import gc
import json
import statistics
import sys
import time
from pathlib import Path

import click
import numpy as np
import psutil
import subjects
from speed import ROUNDS, SETTLING_SECONDS

from onnx_plaidml import backend, background

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import models

PROMPT = [464, 3139, 286, 4881, 318, 262, 1748, 286]  # "The capital of France is the city of"


class Contest:
    """One model in both runtimes."""

    def __init__(self, name, device):
        self.name, path = name, models.path_of(name)
        self._rep = backend.prepare(path, device)
        self.ours, self.theirs = self._rep.run, subjects.open_runtime("onnxruntime", path)

    @property
    def builds(self):
        return self._rep._runtime.compilations

    def check(self, results, expected):
        pairs = [pair for pair in zip(results, expected, strict=True) if any(map(np.size, pair))]
        error = subjects.error_of(*zip(*pairs, strict=True)) if pairs else 0
        if not error <= subjects.TOLERANCE:
            raise click.ClickException(f"{self.name} is wrong: error {error:.1e}")


def timed(function, arguments):
    """The results of calls one after another, and the seconds that each took."""
    background.wait()
    time.sleep(SETTLING_SECONDS)
    results, seconds = [], []
    for argument in arguments:
        start = time.perf_counter()
        results.append(function(argument))
        seconds.append(time.perf_counter() - start)
    return results, np.array(seconds)


def lengths(device):
    """MiniLM on 40 new lengths from 11 to 250, after three others."""
    contest, rng = Contest("minilm", device), np.random.default_rng(0)
    for length in (8, 9, 10):
        contest.ours(models.random_sentences(rng, 1, length))
    builds = contest.builds
    chosen = rng.choice(np.arange(11, 251), 40, replace=False)
    feeds = [models.random_sentences(rng, 1, length) for length in chosen]
    results, seconds = timed(contest.ours, [each for each in feeds for _ in range(2)])
    expected, their_seconds = timed(contest.theirs, feeds)
    for pair in zip(results[::2], expected, strict=True):
        contest.check(*pair)
    new, repeated = seconds[::2], seconds[1::2]
    return {
        "builds": contest.builds - builds,
        "extra ms for a new length (median)": np.median(new - repeated) * 1e3,
        "ms for all": new.sum() * 1e3,
        "ratio": new.sum() / their_seconds.sum(),
    }


def generation(device):
    """distilgpt2 on 64 greedy tokens, after a warm-up of 4."""
    contest = Contest("distilgpt2_kv", device)
    runs = {
        "onnxruntime": contest.theirs,
        "arrays": contest.ours,
        "device": lambda feeds: contest.ours(feeds, on_device=True),
    }
    for run in runs.values():
        list(models.greedy_tokens(run, PROMPT, 4))
    builds, texts, times = contest.builds, set(), {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            [tokens], [seconds] = timed(tuple, [models.greedy_tokens(run, PROMPT, 64)])
            texts.add(tokens)
            times[name].append(seconds)
    if len(texts) > 1:
        raise click.ClickException("distilgpt2 gave other tokens than onnxruntime")
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    return {
        "builds": contest.builds - builds,
        "ms for a token": medians["arrays"] / 64 * 1e3,
        "ratio": medians["arrays"] / medians["onnxruntime"],
        "ratio with device tensors": medians["device"] / medians["onnxruntime"],
    }


def detection(device):
    """Mask R-CNN on 20 pictures of 192x256, after five others."""
    contest, rng = Contest("maskrcnn_opset11", device), np.random.default_rng(0)
    feeds = [{"images": models.random_picture(rng, 192, 256)} for _ in range(25)]
    for faint in feeds[7::6]:
        faint["images"] = faint["images"] * 0.02 + 0.49
    for run in (contest.ours, contest.theirs):
        timed(run, feeds[:5])
    builds = contest.builds
    results, seconds = timed(contest.ours, feeds[5:])
    expected, their_seconds = timed(contest.theirs, feeds[5:])
    for pair in zip(results, expected, strict=True):
        contest.check(*pair)
    return {
        "builds": contest.builds - builds,
        "detection counts": sorted({len(boxes) for boxes, *_ in results}),
        "ms for a picture": seconds.mean() * 1e3,
        "ratio": seconds.sum() / their_seconds.sum(),
    }


def memory(device):
    """MiniLM on 2,000 random lengths from 2 to 250, after 100 others."""
    contest, rng = Contest("minilm", device), np.random.default_rng(0)

    def megabytes_after(runs):
        for length in rng.integers(2, 251, runs):
            results = contest.ours(feeds := models.random_sentences(rng, 1, length))
        contest.check(results, contest.theirs(feeds))
        gc.collect()
        return psutil.Process().memory_info().rss / 2**20

    contest.theirs(models.random_sentences(rng, 1, 250))  # its own memory stops growing here
    before = megabytes_after(100)
    return {"MiB before": before, "MiB gained": megabytes_after(2000) - before}


MEASURES = {measure.__name__: measure for measure in (lengths, generation, detection, memory)}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MEASURES)))
@click.option("--device", default="CPU", show_default=True, help="Our device.")
@click.option("--json", "report", type=click.Path(path_type=Path), help="Write the figures here.")
def main(names, device, report):
    click.echo(f"On {subjects.cores()} cores; ratio = our time / onnxruntime's")
    figures = {}
    for name in names or MEASURES:
        click.echo(MEASURES[name].__doc__)
        figures[name] = MEASURES[name](device)
        for label, value in figures[name].items():
            click.echo(f"  {label:38}{f'{value:.2f}' if isinstance(value, float) else value}")
    if report:
        report.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
