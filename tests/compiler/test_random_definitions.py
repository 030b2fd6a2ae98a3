"""Random definitions with random configs against the evaluator, and the evaluator against NumPy."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, note, settings

from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.loopir import Scope, loads
from autotune.compiler.lowering import lower
from autotune.compiler.reference import evaluate as evaluation
from autotune.compiler.reference import storing
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule import Schedule
from autotune.compiler.schedule.footprint import footprint
from autotune.compiler.schedule.printer import format_plan
from autotune.search_space.built_in import template_for
from tests.compiler.test_properties import run_schedules
from tests.definitions import random_program
from tests.draws import draws
from tests.pipelines import random_pipeline
from tests.support import AVX2, AVX512, NEON, checker_if_possible, is_simulated

fewer = settings(max_examples=settings().max_examples // 3)


def assert_right(workload, plan, target):
    note(format_plan(plan))
    assume(checker := checker_if_possible(workload))
    assert checker.fault(build_kernel(workload, plan, target)) is None


@pytest.mark.parametrize("target", ["cpu", "cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)])
@fewer
@given(draws)
def test_every_config_of_a_definition_matches_the_evaluator(target, draw):
    workload = random_program(draw, 1000 if is_simulated(target) else 40_000).workload()
    machine = designed_for = find_target(target)
    if target == "cpu":
        designed_for = replace(draw.pick([machine, machine, AVX512, NEON]), threads=3)
    template = template_for(workload.definition, designed_for)
    assert template.space.contains(template.space.default)
    assert_right(workload, template.plan(draw.config(template.space)), machine)


@fewer
@given(draws)
def test_every_config_of_a_pipeline_is_right_in_the_simulator(draw):
    workload, machine = random_pipeline(draw, 1000), find_target("cuda-sim")
    template = template_for(workload.definition, machine)
    assert template.space.contains(template.space.default)
    assert_right(workload, template.plan(draw.config(template.space)), machine)


@given(draws)
def test_the_footprint_bounds_the_shared_memory_of_each_launch(draw):
    workload = random_program(draw, draw.pick([2000, 1 << 20])).workload()
    template = template_for(workload.definition, find_target("cuda-sim"))
    plan = template.plan(draw.config(template.space))
    note(format_plan(plan))
    predicted = footprint(plan).shared_bytes
    for root, launch in zip(plan.roots, lower(plan).launches, strict=True):
        shared = {x.buffer for x in loads(launch.body) if x.buffer.scope is Scope.SHARED}
        assert sum(b.nbytes for b in shared) <= sum(predicted[n.name] for n in plan.phase(root))


@fewer
@given(draws)
def test_every_config_of_a_pipeline_matches_the_evaluator(draw):
    workload, machine = random_pipeline(draw, 20_000), find_target()
    designed_for = replace(draw.pick([machine, AVX2, AVX512, NEON]), threads=3)
    template = template_for(workload.definition, designed_for)
    assert template.space.contains(template.space.default)
    assert_right(workload, template.plan(draw.config(template.space)), machine)


def check_a_schedule(draw, attempt):
    workload = random_program(draw, 1000).workload()
    s = Schedule(workload.definition)
    for name in [nest.name for nest in s.plan.nests if draw.chance(0.6)]:
        if any(nest.name == name for nest in s.plan.nests):  # inlining drops unread stages
            attempt(s[name].inline)
    if draw.chance(0.5):
        attempt(s.cache, draw.pick(s.output.nest.stage.sources))
    for stage in [s[nest.name] for nest in reversed(s.plan.nests)]:
        for _ in draw.repeat(0, 2):
            attempt(stage.split, draw.pick(stage.nest.loops), draw.pick([1, 2, 3, 4, 8]))
        attempt(stage.reorder, draw.pick(stage.nest.loops), draw.pick(stage.nest.loops))
        for consumer in (s[draw.pick(s.plan.nests).name], s.output)[: draw.integer(0, 2)]:
            loops = consumer.nest.loops
            attempt(stage.compute_at, consumer, draw.pick([loops[0], *loops]))
        if draw.chance(0.6):
            attempt(stage.parallel, stage.nest.loops[0])
        if draw.chance(0.6):
            attempt(stage.vectorize, stage.nest.loops[-1])
        if draw.chance(0.8):  # few stages can be
            attempt(stage.store_in_output)
    assert_right(workload, s.plan, find_target())


def test_every_schedule_of_a_definition_that_the_primitives_accept_is_right():
    attempts = run_schedules(check_a_schedule, fewer.max_examples)
    primitives = "inline cache split reorder compute_at parallel vectorize store_in_output"
    attempts.assert_enough_accepted(primitives, per_schedule=3)


def check_a_schedule_with_halos(draw, attempt):
    workload = random_pipeline(draw, 3000)
    s = Schedule(workload.definition)

    def shift(stage, loop, factor):  # counted apart from other splits
        stage.split(loop, factor, tail="shift")

    def slide(loop):  # only lowering refuses a vector along the axis that wraps around
        before = s.plan
        s.output.slide(loop)
        try:
            lower(s.plan)
        except ScheduleError as error:
            assert "a rolling buffer wraps around" in str(error)
            s.plan = before
            raise

    for name in [nest.name for nest in s.plan.nests if draw.chance(0.3)]:
        if any(nest.name == name for nest in s.plan.nests):
            attempt(s[name].inline)
    holder = None
    for stage in [s[nest.name] for nest in reversed(s.plan.nests)]:
        if draw.chance(0.6):
            attempt(stage.split, stage.kept[0], draw.pick([1, 2, 3, 8]))
        if draw.chance(0.6):
            attempt(shift, stage, stage.kept[-1], draw.pick([2, 4, 8]))
        elif draw.chance(0.6):
            attempt(stage.split, stage.kept[-1], draw.pick([2, 4, 8]))
        if stage.reduced and draw.chance(0.5):
            attempt(stage.reorder, stage.reduced[-1], stage.kept[-1])
        if draw.chance(0.7):
            attempt(stage.vectorize, stage.nest.loops[-1])
        if draw.chance(0.5):
            attempt(stage.partition, draw.pick(stage.kept[-2:]))
        holder = holder or draw.pick(s.output.kept[:3])
        if draw.chance(0.9):
            attempt(stage.compute_at, s.output, holder)
    if s.plan.attached(holder) and draw.chance(0.8):
        attempt(slide, holder)
    if draw.chance(0.5):
        attempt(s.output.parallel, s.output.kept[0])
    assert_right(workload, s.plan, find_target())


def test_every_schedule_of_a_pipeline_that_the_primitives_accept_is_right():
    attempts = run_schedules(check_a_schedule_with_halos, settings().max_examples)
    primitives = "inline split shift reorder vectorize partition compute_at slide parallel"
    attempts.assert_enough_accepted(primitives, per_schedule=6)


@given(draws)
def test_the_evaluator_matches_numpy_whatever_its_chunks(draw):
    program = random_program(draw, 2000)
    arrays = [draw.rng.standard_normal(t.shape).astype(t.dtype.numpy) for t in program.types]
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(evaluation, "BOX", draw.pick([1 << 16, 100]))
        patch.setattr(storing, "TABLE", draw.pick([1 << 18, 40]))
        note(f"BOX = {evaluation.BOX}, TABLE = {storing.TABLE}")
        found = evaluation.evaluate(program.workload().computation.formula, arrays, [0.75])
        truth = program.run(np, [array.astype("f8") for array in arrays], 0.75)
    for estimate, expected in zip(
        found, truth if isinstance(truth, tuple) else [truth], strict=True
    ):
        assert estimate.value.shape == np.shape(expected)
        margin = np.nan_to_num(estimate.error, nan=np.inf) + 1e-6 * (1 + abs(expected))
        assert (abs(estimate.value - expected) <= margin).all()
