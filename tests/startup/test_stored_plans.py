"""A second start loads what the first one compiled, unless anything at all has changed."""

import gc
import logging
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_plaidml
from onnx_plaidml import InputError, LimitError, Limits, backend, cache, compiler
from onnx_plaidml.compiler.ir import recipes
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.runtime.tuning.store import Record
from onnx_plaidml.plan.lowering import Lowering
from tests.cases.test_cases import FILES, tensors
from tests.faults import child
from tests.startup.models import BIAS, W, assert_right, deeds, layered
from tests.support import assert_close, oracle, parse, random


def test_a_second_start_neither_lowers_folds_generates_nor_packs(generating, told, monkeypatch):
    assert_right(first := backend.prepare(layered(), engine=generating))
    assert deeds(told()) == {"Compiled"}
    placement = first.placement()
    del first
    gc.collect()
    monkeypatch.delattr(Lowering, "add")
    monkeypatch.setattr(compiler, "generate", None)
    monkeypatch.delattr(recipes.Strided, "__call__")
    second = backend.prepare(layered(), engine=generating)
    for batch, n in ((5, 17), (1, 1), (2, 3)):
        assert_right(second, batch, n)
    assert deeds(told()) == {"Loaded"}
    assert second.placement() == placement


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("name", ["w", "bias"])
def test_other_weights_under_one_path_size_and_date_miss(native, told, tmp_path, name, is_external):
    def start(**weights):
        (tmp_path / "data").unlink(missing_ok=True)
        options = {"save_as_external_data": is_external, "location": "data", "size_threshold": 0}
        onnx.save(layered(**weights), tmp_path / "m.onnx", **options)
        for path in tmp_path.glob("[dm]*"):
            os.utime(path, (1e9, 1e9))
        assert_right(backend.prepare(tmp_path / "m.onnx", engine=native), **weights)

    start()
    changed = {"w": W, "bias": BIAS}[name].copy()
    changed.flat[77] += 1
    told()
    start(**{name: changed})
    assert "No stored plan fits: the last one stored differs in its weights" in told()


def _tuned():
    record = Record("a product", {"tiling": {"rows": 2}})
    choice.open_engine(None, "native").store.write("problem", record)
    return {}


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda: {"winograd": False}, "options"),
        (lambda: {"precision": "float32"}, "options"),
        (lambda: {"limits": Limits(folded_terms=10**9)}, "limits"),
        (lambda: {"dimensions": {"batch": 2}}, "inputs"),
        (_tuned, "tuning"),
    ],
    ids=["winograd", "precision", "limits", "dimensions", "tuning"],
)
def test_other_settings_miss_and_say_so(native, told, change, word):
    assert_right(backend.prepare(layered(), engine=native))
    told()
    assert_right(backend.prepare(layered(), engine=native, **change()))
    lines = told()
    assert deeds(lines) == {"Compiled"}
    assert f"No stored plan fits: the last one stored differs in its {word}" in lines


def test_another_attribute_or_engine_misses_but_another_thread_count_hits(native, opencl, told):
    assert_right(backend.prepare(layered(), engine=native, threads=1))
    assert re.fullmatch("No stored plan fits: .* has none for this model", told()[0])
    assert_right(backend.prepare(layered(), engine=native, threads=3))
    assert deeds(told()) == {"Loaded"}
    assert_right(backend.prepare(layered(alpha=0.5), engine=native), alpha=0.5)
    assert "differs in its nodes" in told()[0]
    assert_right(backend.prepare(layered(alpha=0.5), engine=opencl), alpha=0.5)
    assert "differs in its device" in told()[0]


def test_a_stored_plan_keeps_its_guards_and_its_checks(native, told):
    text = """g (float[n] x, int64[1] at) => (head, cell) {
        head = Slice(x, zero, four) cell = Gather(x, at)
    }"""
    model = parse(text, zero=np.int64([0]), four=np.int64([4]))
    backend.prepare(model, engine=native).run([random(9), [2]])
    rep = backend.prepare(model, engine=native)
    for n in (30, 4, 3, 1):
        assert_close(rep.run([x := random(n), [-1]]), [x[:4], x[-1:]])
    assert "Loaded" in deeds(told())
    with pytest.raises(InputError, match="Gather"):
        rep.run([random(30), [30]])


def test_a_stored_plan_keeps_to_the_limits(native, told):
    text = "g (float[n, 1] x, float[1, n] z) => (y) { y = Mul(x, z) }"
    reps = [
        backend.prepare(parse(text), engine=native, limits=Limits(tensor_bytes=4000)) for _ in "ab"
    ]
    for rep in reps:
        rep.run([random(5, 1), random(1, 5)])
    assert deeds(told()) == {"Compiled", "Loaded"}
    with pytest.raises(LimitError, match="Mul"):
        reps[1].run([random(50, 1), random(1, 50)])


def test_a_specialised_plan_is_loaded_only_where_specialising_is_on(native, told):
    backend.prepare(layered(), engine=native).specialise(random(2, 3, 160))
    told()
    assert_right(backend.prepare(layered(), engine=native))
    assert deeds(told()) == {"Loaded"}
    assert_right(backend.prepare(layered(), engine=native, specialise=False))
    assert told()[0] == "No stored plan fits: those that are stored are for other sizes"


def test_a_run_that_takes_over_its_input_has_a_plan_of_its_own(native, told):
    model = parse("g (float[n, 4] a, float[1, 4] b) => (y) { y = Concat<axis = 0>(a, b) }")
    a, b = random(3, 4), random(1, 4)
    for expected in ({"Compiled"}, {"Loaded"}):
        rep = backend.prepare(model, engine=native)
        [y] = rep.run([a, b], on_device=True)
        assert deeds(told()) == expected
        [y] = rep.run([y, b], on_device=True, give_up=["a"])
        assert deeds(told()) == expected
        assert_close(np.asarray(y), np.concatenate([a, b, b]))


@pytest.mark.parametrize(
    "damage", ["cut", *(pytest.param(d, marks=pytest.mark.slow) for d in ("removed", "another's"))]
)
def test_whichever_file_is_damaged_it_costs_only_a_rebuild(native, folder, told, damage):
    model = parse("g (float[n, 160] x) => (y) { u = Neg(w) y = MatMul(x, u) }", w=W)

    def start():
        assert_close(backend.prepare(model, engine=native).run(x := random(3, 160)), [x @ -W])
        gc.collect()
        return told()

    start()
    files, reasons = sorted(folder.rglob("*.*")), set()
    for number, path in enumerate(files):
        data = files[number - 1].read_bytes() if damage == "another's" else path.read_bytes()[:-1]
        path.unlink()
        if damage != "removed":
            path.write_bytes(data)
        reasons.update(line for line in start() if line.startswith("No stored plan"))
        assert deeds(start()) == {"Loaded"}
    assert "No stored plan fits: its entry is missing or damaged" in reasons
    assert "No stored plan fits: a file of its weights is missing or damaged" in reasons


@pytest.mark.parametrize(
    "reader",
    [
        "y = Identity(w)",
        "all = SequenceConstruct(w, x) y = ConcatFromSequence<axis=0>(all)",
    ],
    ids=["output", "host step"],
)
def test_stored_quantised_weights_are_decoded_for_the_host(native, reader):
    codes, x = random(32, 32, dtype=np.int8), random(1, 32)
    text = f"g (float[1,32] x) => (float[?,32] y) {{ w = DequantizeLinear(codes, s) {reader} }}"
    model, w = parse(text, codes=codes, s=np.array(0.5, np.float32)), codes * np.float32(0.5)
    want = np.vstack([w, x]) if "Sequence" in reader else w
    for _ in range(2):
        assert_close(backend.prepare(model, engine=native).run([x])[0], want)


def test_stored_plans_can_be_turned_off(native, told, monkeypatch):
    assert_right(backend.prepare(layered(), engine=native))
    monkeypatch.setenv("ONNX_PLAIDML_STORED_PLANS", "0")
    told()
    assert_right(backend.prepare(layered(), engine=native))
    assert deeds(told()) == {"Compiled"}
    monkeypatch.setenv("ONNX_PLAIDML_STORED_PLANS", "no")
    with pytest.raises(InputError, match="STORED_PLANS is 0 or 1"):
        backend.prepare(layered(), engine=native)


def test_sizes_that_follow_by_no_formula_are_stored(native, told):
    text = 'g (float[1, 1, h, w] x) => (y) { y = Resize<mode = "linear">(x, "", scales) }'
    model = parse(text, scales=np.float32([1, 1, 0.7, 1.3]))
    for sizes in ((21, 34), (30, 9), (10, 100), (21, 34)):
        feeds = {"x": random(1, 1, *sizes)}
        told()
        assert_close(backend.prepare(model, engine=native).run(feeds), oracle(model, feeds))
    assert deeds(told()) == {"Loaded"}


@pytest.mark.slow
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_case_runs_from_its_stored_plan(native, told, path):
    model, inputs, outputs = re.split("# Inputs|# Outputs", path.read_text("utf-8"))
    for _ in range(2):
        told()
        rep = backend.prepare(onnx.parser.parse_model(model), engine=native)
        assert_close(rep.run(dict(tensors(inputs))), [array for _, array in tensors(outputs)])
    assert "Compiled" not in deeds(told()) or "string" in model


def start_and_log(engine, *shapes):
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
    rep = backend.prepare(layered(), engine=engine)
    for batch, n in shapes:
        assert_right(rep, batch, n)
    return rep


def specialise(engine, batch):
    start_and_log(engine, (batch, 3)).specialise(random(batch, 3, 160))


def test_processes_fill_one_cache_at_once(on_cpu, folder):
    for process in [child.start(specialise, on_cpu, batch) for batch in (2, 2, 3)]:
        child.finish(process)
    assert not list(folder.rglob(".draft-*"))
    lines = child.call(start_and_log, on_cpu, (2, 3), (7, 9), (3, 3)).splitlines()
    assert deeds(lines) == {"Loaded"}


def start_from(package, edits_meanwhile=False):
    assert Path(onnx_plaidml.__file__).parent == Path(package)
    if edits_meanwhile:
        os.utime(Path(package, "errors.py"))
    start_and_log("native", (2, 3))


def test_another_version_and_edited_source_miss(native, tmp_path, monkeypatch):
    package = tmp_path / "checkout" / "onnx_plaidml"
    shutil.copytree(Path(onnx_plaidml.__file__).parent, package)
    paths = os.pathsep.join([str(package.parent), str(child.ROOT), *sys.path])

    def start(*arguments):
        return child.call(start_from, str(package), *arguments, PYTHONPATH=paths).splitlines()

    assert_right(backend.prepare(layered(), engine=native))
    assert deeds(start()) == {"Loaded"}  # the same source, in another place
    source = package / "ops/standard/activations.py"
    source.write_text(f"{source.read_text('utf-8')}\n", "utf-8")
    assert "No stored plan fits: the last one stored differs in its version" in start()
    before = sorted(cache.root().rglob("*"))
    lines = start(True)
    assert deeds(lines) == {"Compiled"}
    assert any("source has changed since it was imported" in line for line in lines)
    assert sorted(cache.root().rglob("*")) == before
