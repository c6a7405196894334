"""How long a new process waits for its first results, beside onnxruntime, and its peak memory.

It imports the library, opens the model and runs each set of inputs once. "cold" has an empty cache,
and "warm" the one that earlier processes left; that and onnxruntime are the best of three.
A MODEL may also be a folder with model.onnx and test_data_set_* folders, whose shapes may differ.
"""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import onnx
import subjects

_CHILD = """
import pickle, sys, time
library, model, work = sys.argv[1:]
with open(f"{work}/feeds", "rb") as file:
    sets = pickle.load(file)
start = time.perf_counter()
session = __import__(library).InferenceSession(model)
results = [session.run(None, feeds) for feeds in sets]
seconds, peak = time.perf_counter() - start, float("nan")
if sys.platform == "linux":  # there ru_maxrss would include the parent's
    with open("/proc/self/status") as file:
        peak = next(int(line.split()[1]) * 1024 for line in file if line.startswith("VmHWM"))
elif sys.platform == "darwin":
    import resource
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with open(f"{work}/outcome", "wb") as file:
    pickle.dump((seconds, peak / 1e6, results), file)
"""


class Start(NamedTuple):
    seconds: float
    megabytes: float
    results: list


def started(library, model, work, device):
    caches = ("ONNX_PLAIDML_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")
    variables = os.environ | dict.fromkeys(caches, f"{work}/cache")
    variables |= {"ONNX_PLAIDML_DEVICE": device} if device else {}
    variables.pop("POCL_CACHE_DIR", None)
    subprocess.run([sys.executable, "-c", _CHILD, library, model, work], env=variables, check=True)
    return Start(*pickle.loads(Path(work, "outcome").read_bytes()))


def subject_of(argument, work):
    """Its name, its file and its sets of inputs."""
    if not (folder := Path(argument)).is_dir():
        subject = subjects.subject(argument, work)
        return subject.name, subject.path, [subject.feeds]
    sets = [
        {t.name: onnx.numpy_helper.to_array(t) for t in map(onnx.load_tensor, each.glob("input_*"))}
        for each in sorted(folder.glob("test_data_set_*"))
    ]
    if not sets:
        raise click.BadParameter(f"{argument!r} has no test_data_set_* folder")
    return folder.name, folder / "model.onnx", sets


def race(argument, device):
    with tempfile.TemporaryDirectory() as work:
        name, model, sets = subject_of(argument, work)
        Path(work, "feeds").write_bytes(pickle.dumps(sets))

        def best(library, count):
            starts = (started(library, model, work, device) for _ in range(count))
            return min(starts, key=lambda start: start.seconds)

        cold, warm, peer = best("onnx_plaidml", 1), best("onnx_plaidml", 3), best("onnxruntime", 3)
    for ours in (cold, warm):
        error = max(map(subjects.error_of, ours.results, peer.results))
        if not error <= subjects.TOLERANCE:
            raise click.ClickException(f"a result of {name} is wrong: error {error:.1e}")
    ratios = cold.seconds / peer.seconds, warm.seconds / peer.seconds
    figures = "".join(f"{s.seconds:9.2f} s{s.megabytes:6.0f} MB" for s in (cold, warm, peer))
    click.echo(f"{name:20}{figures}{ratios[0]:7.1f}x{ratios[1]:7.1f}x")
    return ratios


@click.command(help=f"{__doc__}\n\n{subjects.HELP}")
@click.argument("models", nargs=-1)
@click.option("--device", help="Our device. Default: the best one.")
def main(models, device):
    click.echo(f"{'':20}{'cold':>20}{'warm':>20}{'onnxruntime':>20}{'cold':>8}{'warm':>8}")
    ratios = [race(model, device) for model in models or ["resnet50"]]
    cold, warm = map(statistics.geometric_mean, zip(*ratios, strict=True))
    click.echo(f"{'geometric mean':80}{cold:7.1f}x{warm:7.1f}x")


if __name__ == "__main__":
    main()
