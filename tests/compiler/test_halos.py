"""Stages that are read at several offsets: their bounds, rolling buffers, borders and tails."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, note, settings
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune import te
from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.loopir import Scope, statements
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule import Schedule
from autotune.compiler.schedule.footprint import footprint
from autotune.compiler.schedule.printer import format_plan
from autotune.search_space import users
from autotune.search_space.built_in import SPARE_STACK_BYTES, template_for
from tests.compiler.test_properties import random_workload
from tests.definitions import random_program
from tests.draws import draws
from tests.pipelines import box_blur, random_pipeline, repeated, two_taps
from tests.support import AVX2, AVX512, NEON, run_plan, workload_for

WIDTH = 48  # whole cache lines, so that a buffer's size tells its rows
X = np.random.default_rng(0).integers(-9, 9, (101, WIDTH)).astype(np.float32)


def taps(a, offsets, name):
    """The sum of the rows at these offsets."""
    shape = (a.shape[0] - max(offsets), a.shape[1])
    first, *others = offsets
    return te.compute(
        shape, lambda y, x: sum((a[y + d, x] for d in others), a[y + first, x]), name=name
    )


def numpy_taps(a, offsets):
    return sum(a[d : len(a) - max(offsets) + d] for d in offsets)


def schedule_of(function, *arrays):
    return Schedule(workload_for(function, *arrays).definition)


def rows_held(plan):
    return {buffer.name: buffer.length / WIDTH for buffer in lower(plan).buffers(Scope.LOCAL)}


@pytest.fixture
def s():
    return schedule_of(lambda a: taps(taps(a, (0, 2), "bx"), (0, 1), "by"), X)


def test_a_tile_of_32_rows_with_two_taps_computes_33(s):
    tile, _ = s.output.split(s.output.kept[0], 32)
    s["bx"].compute_at(s.output, tile)
    assert [*s.plan.spans(s["bx"].nest).values()] == [33, WIDTH]
    assert rows_held(s.plan) == {"bx": 33}
    assert_array_equal(run_plan(s.plan, X), numpy_taps(numpy_taps(X, (0, 2)), (0, 1)))


@pytest.mark.parametrize("step", [1, 4])
def test_each_rolling_buffer_of_a_chain_holds_only_its_own_window(step):
    def chain(x):
        return taps(taps(taps(taps(x, (0, 1), "a"), (0, 1, 2), "b"), (0, 4), "c"), (0, 1), "d")

    s = schedule_of(chain, X)
    task, rows, _ = s.output.split(s.output.kept[0], 8, step)
    s.output.parallel(task)
    for name in "cba":
        s[name].compute_at(s.output, rows)
    assert rows_held(s.plan) == {"a": step + 7, "b": step + 5, "c": step + 1}

    s.output.slide(rows)

    assert rows_held(s.plan) == {"a": step + 2, "b": step + 4, "c": step + 1}
    expected = X
    for offsets in ((0, 1), (0, 1, 2), (0, 4), (0, 1)):
        expected = numpy_taps(expected, offsets)
    assert_array_equal(run_plan(s.plan, X), expected)


REFUSALS = [
    ("only a CPU's serial loop over one kept", lambda c, y, x: (c.parallel(y), c.slide(y))),
    ("only a CPU's serial loop over one kept", lambda c, y, x: (c.slide(y), c.parallel(y))),
    ("only a CPU's serial loop over one kept", lambda c, y, x: c.slide(c.fuse(y, x))),
    ("only a CPU's serial loop over one kept", lambda c, y, x: (c.bind(y, "block"), c.slide(x))),
    ("Shape the loops first", lambda c, y, x: (c.slide(y), c.split(y, 2))),
    ("serial loop can be partitioned", lambda c, y, x: (c.vectorize(x), c.partition(x))),
    ("serial loop can be partitioned", lambda c, y, x: (c.bind(y, "block"), c.partition(x))),
    ("Shape the loops first", lambda c, y, x: (c.partition(x), c.split(x, 2))),
    ("tail strategy 'shfit'.*'shift'", lambda c, y, x: c.split(x, 8, tail="shfit")),
    ("tail is for a CPU", lambda c, y, x: (c.bind(y, "block"), c.split(x, 8, tail="shift"))),
]


@pytest.mark.parametrize(("message", "steps"), REFUSALS)
def test_an_illegal_slide_partition_or_tail_is_refused_with_the_reason(s, message, steps):
    with pytest.raises(ScheduleError, match=message):
        steps(s.output, *s.output.kept)


def test_a_reduced_loop_neither_slides_nor_shifts_its_tail():
    t = Schedule(autotune.workload("sum(f32[10,37], axis=1)").definition)["T"]
    with pytest.raises(ScheduleError, match="serial loop over one kept axis"):
        t.slide(t.reduced[0])
    with pytest.raises(ScheduleError, match=r"would reduce some elements twice\. Peel it"):
        t.split(t.reduced[0], 8, tail="shift")
    t.reorder(t.reduced[0], t.kept[0])
    with pytest.raises(ScheduleError, match="would reduce some elements twice"):
        t.split(t.kept[0], 4, tail="shift")


def test_a_stage_that_does_not_move_with_the_loop_cannot_slide():
    def first_row_added(x):
        twice = te.compute(x.shape, lambda i, j: x[i, j] * 2, name="twice")
        return te.compute(x.shape, lambda i, j: twice[i, j] + twice[0, j])

    s = schedule_of(first_row_added, X)
    s["twice"].compute_at(s.output, s.output.kept[0])
    with pytest.raises(ScheduleError, match=r"'twice' cannot slide.*Compute it at an outer loop"):
        s.output.slide(s.output.kept[0])


def test_a_vector_cannot_lie_along_the_axis_that_wraps_around(s):
    rows, lanes = s.output.split(s.output.kept[0], 8)
    s.output.reorder(s.output.kept[-1], lanes)
    s.output.vectorize(lanes)
    s["bx"].compute_at(s.output, rows)
    with pytest.raises(ScheduleError, match=r"wraps around.*Slide along an outer axis"):
        s.output.slide(rows)
        lower(s.plan)


def test_a_top_k_stage_that_a_template_attaches_is_computed_whole_along_its_list(monkeypatch):
    monkeypatch.setattr(users, "TEMPLATES", {})

    @te.template("topk", knobs={"depth": (0, 1)})
    def attached(s, config):
        leaders = s["leaders"]
        leaders.reorder(*leaders.reduced, leaders.kept[-1])
        leaders.vectorize(leaders.kept[-1])
        for nest in reversed(s.plan.nests[:-1]):
            s[nest.name].compute_at(s.output, s.output.kept[config["depth"]])

    x, workload = X[:7].copy(), autotune.workload(f"topk(f32[7,{WIDTH}], k=5)")
    template, order = users.template_of(workload, find_target()), np.argsort(-x, 1, "stable")[:, :5]
    for config in template.space:
        plan = template.plan(config)
        rows, entries = plan["leaders"].stage.kept
        spans = plan.spans(plan["leaders"])
        assert (spans[rows.name], spans[entries.name]) == (1, entries.extent) != (1, 5)
        values, indices = autotune.build(workload, config)(x)
        assert_array_equal(indices, order)
        assert_array_equal(values, np.take_along_axis(x, order, 1))


@settings(max_examples=settings().max_examples // 2)
@given(draws)
def test_a_footprint_bounds_the_stack_that_the_lowered_program_takes(draw):
    workload = draw.pick(
        [
            lambda: random_pipeline(draw, 1_000_000),
            lambda: random_program(draw, 1_000_000).workload(),
            lambda: random_workload(draw, 2**26),
        ]
    )()
    template = template_for(workload.definition, draw.pick([AVX2, AVX512, NEON]))
    note(format_plan(plan := template.plan(draw.config(template.space))))
    taken = sum(buffer.nbytes for buffer in lower(plan).buffers(Scope.LOCAL))
    assert taken <= sum(footprint(plan).stack_bytes.values()) + SPARE_STACK_BYTES // 4


@pytest.mark.parametrize(("step", "count"), [(box_blur, 40), (two_taps, 30)])
def test_a_long_chain_is_right_and_its_code_grows_linearly(step, count):
    def default_plan(steps):
        definition = workload_for(repeated(step, steps), x).definition
        template = template_for(definition, replace(find_target(), threads=2))
        return template.plan(template.space.default)

    x = np.random.default_rng(0).standard_normal((120, 200), np.float32)
    short, long = default_plan(count // 4), default_plan(count)
    short_size, long_size = (len([*statements(lower(plan).body)]) for plan in (short, long))
    assert long_size / count < 2 * short_size / (count // 4)  # 4 times, if it were quadratic
    assert_allclose(run_plan(long, x), repeated(step, count)(x.astype("f8")), atol=1e-5)
