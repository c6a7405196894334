"""Checks of the GPU schedules. They run on the default OpenCL device of the calling process."""

import contextlib
import copy
import dataclasses
import itertools
from unittest import mock

import numpy as np

from onnx_plaidml import backend, compiler
from onnx_plaidml.compiler import schedules
from onnx_plaidml.compiler.choices import Chooser
from onnx_plaidml.compiler.ir.expressions import evaluator
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines import choice
from onnx_plaidml.engines.opencl.printer import printer_for
from onnx_plaidml.plan.runtime import specialising_now
from onnx_plaidml.tile.specialise import specialise
from tests.engines.gpu.problems import random_target
from tests.engines.random_programs import TYPES, Case, assert_engine_agrees, random_case
from tests.support import assert_close


def module_for(program, target):
    """In OpenCL C. This needs no device."""
    return compiler.generate(program, target, printer_for(target))


def engine_for(target, engine="opencl"):
    return retargeted(choice.open_engine(None, engine), target)


def retargeted(opened, target):
    opened = copy.copy(opened)
    opened.target = target
    return opened


@contextlib.contextmanager
def scheduled_for(target, engine="opencl"):
    """Makes `prepare` use a target, and collects the modules that are generated."""
    with running_on(engine_for(target, engine)) as modules:
        yield modules


@contextlib.contextmanager
def running_on(engine):
    """A model's first shapes are specialised, and later ones get the open kernels."""
    modules, original = [], compiler.generate

    def generate(*arguments):
        modules.append(original(*arguments))
        return modules[-1]

    with (
        mock.patch.object(choice, "open_engine", return_value=engine),
        mock.patch.object(compiler, "generate", generate),
        specialising_now(),
    ):
        yield modules


def schedules_in(modules):
    return [launch.schedule for module in modules for launch in module.launches]


def check_model(model, feed_sets, target, share=1e-5, **options):
    """The model gives what the interpreter gives. Returns the modules."""
    expected = [backend.run_model(model, feeds, "numpy") for feeds in feed_sets]
    with scheduled_for(target) as modules:
        rep = backend.prepare(model, **options)
        for feeds, want in zip(feed_sets, expected, strict=True):
            assert_close(rep.run(feeds), want, share)
    return modules


def model_schedules(model, feed_sets, target, share=1e-5):
    return schedules_in(check_model(model, feed_sets, target, share))


def check_problem(problem, seeds):
    """Returns the schedules that were used."""
    used = set()
    for rng in map(np.random.default_rng, seeds):
        target, (model, feeds) = random_target(rng), problem(rng)
        used.update(model_schedules(model, [feeds], target))
    return used


def random_choices(rng, steps, keep=None):
    """Meanwhile, each problem is scheduled after a random walk through the tuner's choices.

    A decision with the field `keep` stays as it is.
    """
    kernels_for = schedules.kernels_for

    def wander(problem, target, *more):
        chooser = Chooser({})
        for _ in range(steps):
            kernels = kernels_for(problem, dataclasses.replace(target, chooser=chooser), *more)
            others = [c for c in chooser.alternatives() if all(keep not in f for f in c.values())]
            if not others:
                break
            chooser = Chooser(others[rng.integers(len(others))])
        return kernels

    return mock.patch.object(schedules, "kernels_for", wander)


def check_candidates(problem, seed):
    """Like `check_problem`, with choices that the tuner could make."""
    rng = np.random.default_rng(seed)
    target, (model, feeds) = random_target(rng), problem(rng)
    with random_choices(rng, 5):
        return model_schedules(model, [feeds], target, share=1e-4)


def check_with_choices(model, feed_sets, choices):
    class Everywhere(dict):
        __bool__ = __contains__ = lambda *_: True
        __missing__ = lambda *_: choices  # noqa: E731

    def generate(program, target, printer):
        return original(program, dataclasses.replace(target, tuned=Everywhere()), printer)

    original = compiler.generate
    with mock.patch.object(compiler, "generate", generate):
        return model_schedules(model, feed_sets, gpu_target(), share=1e-4)


def check_random_programs(seeds):
    for seed in seeds:
        opened = engine_for(random_target(np.random.default_rng(seed)))
        case = random_case(seed, types=tuple(filter(opened.supports, TYPES)))
        first, *later = case.runs
        guards = module_for(case.program, opened.target).guards
        served = [run for run in later if all(g.holds(evaluator(run.sizes)) for g in guards)]
        assert_engine_agrees(opened, Case(case.program, [first, *served]))
        # A scatter may outgrow the schedule that works in turn. A plan then compiles again too.
        for run in (run for run in later if not any(run is each for each in served)):
            assert_engine_agrees(opened, Case(specialise(case.program, run.sizes), [run]))


def check_conformance(case):
    case.run("opencl", None)


def run_faulty_kernel(body):
    import pyopencl as cl

    devices = itertools.chain(*(platform.get_devices() for platform in cl.get_platforms()))
    context = cl.Context([next(d for d in devices if "Oclgrind" in d.name)])
    source = f"kernel void faulty(global int* x) {{ int i = get_local_id(0); {body} }}"
    kernel = cl.Kernel(cl.Program(context, source).build(cache_dir=False), "faulty")
    queue, memory = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 16)
    kernel(queue, (4,), (4,), memory).wait()
