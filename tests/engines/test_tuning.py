"""The tuner. Its clock is replaced by one that the test controls, except where the test says so."""

import dataclasses
import itertools
import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from onnx_plaidml import backend, cli
from onnx_plaidml.compiler.choices import Chooser
from onnx_plaidml.compiler.target import cpu_target, gpu_target
from onnx_plaidml.engines.runtime.tuning.store import VERSION, Record, Store
from onnx_plaidml.engines.runtime.tuning.timing import speedup
from onnx_plaidml.errors import InputError
from tests.engines.gpu import checks
from tests.support import assert_close, parse, random

WEIGHTS, X = random(96, 64), random(96, 96, seed=1)
MODEL = parse("g (float[96, 96] x) => (float[96, 64] y) { y = MatMul(x, w) }", w=WEIGHTS)


@pytest.fixture
def folder(opencl, tmp_path, monkeypatch):
    """An empty store."""
    monkeypatch.setenv("ONNX_PLAIDML_CACHE_DIR", str(tmp_path))
    (tmp_path / "tuning").mkdir()
    return tmp_path / "tuning"


class Rig:
    """Decides how long each trial takes, and how many candidates a problem has."""

    def __init__(self, monkeypatch):
        from onnx_plaidml.engines.runtime.tuning import search

        self.sources, self.times, self.edit = [], [1.0], lambda number, source: source
        rig, alternatives = self, Chooser.alternatives

        class Trial(search.Trial):
            def __init__(self, bench, module):
                self.number = len(rig.sources) - 2  # the plain kernel and the default come first
                rig.sources.append(module.source)
                kernels = {
                    name: rig.edit(self.number, text) for name, text in module.kernels.items()
                }
                super().__init__(bench, dataclasses.replace(module, kernels=kernels))

            def seconds(self):
                return 1.0 if self.number < 0 else rig.times[min(self.number, len(rig.times) - 1)]

        monkeypatch.setattr(search, "Trial", Trial)
        monkeypatch.setattr(Chooser, "alternatives", lambda c: itertools.islice(alternatives(c), 3))

    @property
    def default(self):
        return self.sources[1]

    def candidate(self, number):
        return self.sources[2 + number]


@pytest.fixture
def rig(folder, monkeypatch):
    return Rig(monkeypatch)


def compiled(target, **options):
    """The source that the model runs with, after checking its result."""
    with checks.scheduled_for(target) as modules:
        rep = backend.prepare(MODEL, **options)
        assert_close(rep.run(X)[0], X @ WEIGHTS)
    return modules[-1].source, rep.tuning()


CPU = cpu_target(8, 2)


@pytest.mark.parametrize("target", [CPU, gpu_target(2)], ids=["cpu", "gpu"])
def test_the_winner_is_used_from_then_on(rig, target):
    rig.times = [1.5, 0.5, 0.7]
    source, (result,) = compiled(target, tune=600)
    assert (result.speedup, result.is_finished) == (2, True)
    assert source == compiled(target)[0] == rig.candidate(1) != rig.default
    trials = len(rig.sources)
    assert compiled(target, tune=600) == (source, [result]) and len(rig.sources) == trials


def test_the_default_stays_unless_it_is_clearly_beaten(rig):
    rig.times = [0.99]
    source, (result,) = compiled(CPU, tune=600)
    assert source == rig.default and result.speedup == 1 and result.candidates > 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda source: source.replace(", sum_", ", -sum_"),
        lambda source: source.replace(")\n{\n", ")\n{\nreturn;\n"),
        lambda source: source + "not OpenCL",
        lambda source: source.replace(")\n{", ") __attribute__((reqd_work_group_size(3, 1, 1))) {"),
    ],
    ids=["wrong", "idle", "unbuildable", "unlaunchable"],
)
def test_a_faulty_candidate_is_skipped_however_fast(rig, damage):
    rig.times = [0.1, 0.5, 0.7]
    rig.edit = lambda number, source: damage(source) if number == 0 else source
    assert compiled(CPU, tune=600)[0] == rig.candidate(1)


def test_winners_survive_an_interrupt_and_the_search_resumes(rig, tmp_path):
    def interrupt(number, source):
        if number == 1:
            raise KeyboardInterrupt
        return source

    rig.times, rig.edit = [0.5, 2.0], interrupt
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    with checks.scheduled_for(CPU):
        outcome = CliRunner().invoke(cli.main, ["tune", str(path), "--budget", "600"])
    assert outcome.exit_code == 130 and "winners so far are kept" in outcome.output
    winner, interrupted = rig.candidate(0), rig.candidate(1)
    assert compiled(CPU)[0] == winner
    rig.sources, rig.times, rig.edit = [], [0.5, 2.0], lambda number, source: source
    assert compiled(CPU, tune=600)[0] == winner and interrupted not in rig.sources


def test_the_command_with_the_real_clock(folder, generating):
    onnx.save(MODEL, path := folder / "model.onnx")
    device = backend.prepare(MODEL, engine=generating).device
    words = ["tune", str(path), "--budget", "1", "--device", device]
    outcome = CliRunner().invoke(cli.main, words)
    assert outcome.exit_code == 0 and "float32 96x64 over 96" in outcome.output
    (stored,) = folder.glob("*.json")
    assert json.loads(stored.read_text())["version"] == VERSION
    assert_close(backend.run_model(MODEL, X, engine=generating)[0], X @ WEIGHTS)


def test_the_command_needs_kernels(tmp_path):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    outcome = CliRunner().invoke(cli.main, ["tune", str(path), "--device", "numpy"])
    assert outcome.exit_code == 1 and "no kernels to tune" in outcome.output


@pytest.mark.parametrize("tune", [-1, "soon", float("nan"), float("inf")])
def test_a_bad_budget_is_refused(tune):
    with pytest.raises(InputError, match="tune is a number of seconds"):
        backend.prepare(MODEL, tune=tune)


def test_each_device_and_driver_has_its_own_records(folder):
    Store({"name": "a", "driver": "1"}).write("first", first := Record("x", {"d": {"n": 2}}, 1.5))
    Store({"name": "a", "driver": "1"}).write("second", second := Record("y"))
    assert Store({"name": "a", "driver": "1"}).read() == {"first": first, "second": second}
    assert Store({"name": "a", "driver": "2"}).read() == {}


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace(f'"version": {VERSION}', f'"version": {VERSION + 1}'),
        lambda text: text.replace('"choices": {}', '"choices": {"tiling": 3}'),
    ],
)
def test_a_damaged_or_foreign_file_counts_as_empty(folder, damage):
    store = Store({})
    store.write("key", Record("x"))
    store.path.write_text(damage(store.path.read_text()))
    assert store.read() == {}


def test_a_later_releases_file_is_not_overwritten(folder):
    store = Store({})
    store.path.write_text(later := json.dumps({"version": VERSION + 1}))
    with pytest.warns(UserWarning, match=f"version {VERSION + 1}"):
        store.write("key", record := Record("x"))
    assert (store.path.read_text(), store.read()) == (later, {"key": record})


@dataclasses.dataclass(frozen=True)
class Shape:
    rows: int = 4
    added_later: int = 1


@pytest.mark.parametrize(
    "fields, rows",
    [({"rows": 8}, 8), *(({"rows": n}, 4) for n in (16, 0, "8", 2.0, True)), ({"other": 8}, 4)],
)
def test_a_stored_choice_must_be_valid(fields, rows):
    chosen = Chooser({"shape": fields}).pick("shape", Shape(), lambda s: s.rows <= 8, tuple)
    assert chosen == Shape(rows)


def test_noise_makes_no_winner_and_hides_no_clear_one():
    rng = np.random.default_rng(0)

    def timer(seconds):
        return lambda: seconds * rng.lognormal(0, 0.1) * (5 if rng.random() < 0.05 else 1)

    assert sum(bool(speedup(timer(1), timer(1))) for _ in range(2000)) <= 2
    assert sum(bool(speedup(timer(0.6), timer(1))) for _ in range(100)) >= 90
