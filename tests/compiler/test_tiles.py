"""`cache` with a layout or a scope, the tail strategy "round_up", and `tensorize`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune import te
from autotune.compiler.codegen.pipeline import compile_plan
from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.loopir import Copy, Scope, loads, statements
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule import Schedule
from autotune.compiler.schedule.footprint import storage_bytes
from autotune.compiler.schedule.variants import strided
from autotune.compiler.targets.cuda import CudaTarget
from autotune.compiler.targets.instructions import INSTRUCTIONS, offsets

GPUS = ["cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)]


def matmul(m, k, n, dtype="f32", *, scaled=False):
    """A plain schedule, and a function that checks it against NumPy on a target."""

    @autotune.operator
    def product(a, b):
        if scaled:
            b = te.compute(b.shape, lambda k, j, b=b: b[k, j] * 2, name="scaled")
        r = te.reduce_axis(k)
        return te.compute(
            (m, n), lambda i, j: te.sum(a[i, r].astype("f32") * b[r, j].astype("f32"), axis=r)
        )

    workload = product.workload(f"{dtype}[{m},{k}]", f"{dtype}[{k},{n}]")
    rng, s = np.random.default_rng(0), Schedule(workload.definition)
    a, b = (rng.integers(-3, 4, shape).astype("f4") for shape in ((m, k), (k, n)))

    def check(target):
        kernel = build_kernel(workload, s.plan, find_target(target))
        arrays = (x.astype(DType[dtype].numpy) for x in (a, b))
        assert_array_equal(kernel(*arrays), a @ b * (2 if scaled else 1))

    return s, check


LAYOUTS = {
    "[i1, i0]": (lambda k, j: (j, k), 40 * 9),
    "[i1 // 16, i0, i1 % 16]": (lambda k, j: (j // 16, k, j % 16), 48 * 9),
    "[i0, i1 + 8]": (lambda k, j: (k, j + 8), 48 * 9),
    "[i0 // 4, i1, i0 % 4]": (lambda k, j: (k // 4, j, k % 4), 40 * 12),
    "[i1 // 32, i0 + 1, i1 // 8 % 4, i1 % 8]": (
        lambda k, j: (j // 32, k + 1, j % 32 // 8, j % 8),
        64 * 10,
    ),
}


@pytest.mark.parametrize("text", LAYOUTS)
@pytest.mark.parametrize("lanes", [1, 8])
def test_a_copy_has_the_layout_of_its_index_map_and_is_not_widened(text, lanes):
    (s, check), (layout, elements) = matmul(5, 9, 40, "bf16"), LAYOUTS[text]
    sums, copy = s["sum"], s.cache("b", layout=layout)
    _, lane = sums.split(sums.kept[1], lanes)
    sums.reorder(sums.reduced[0], lane)
    sums.vectorize(lane)
    copy.vectorize(copy.split(copy.kept[1], lanes)[1])
    (held,) = (b for b in lower(s.plan).buffers(Scope.WORKSPACE) if b.name == "b.cache")
    assert (held.dtype, held.length) == (DType.bf16, elements)
    assert storage_bytes(s.plan, copy.nest) == held.nbytes
    assert f"stored as {text}" in str(s)
    check("cpu")


def test_panels_and_padding_are_spellings_of_an_index_map():
    programs = []
    for layout in (None, lambda k, j: (k, j // 16, j % 16 + 4)):
        s, _ = matmul(5, 9, 40)
        copy = s.cache("b", at=s["sum"].kept[0], layout=layout)
        if not layout:
            copy.store_in_panels(16)
            copy.pad(4)
        copy.vectorize(copy.split(copy.kept[1], 16)[1])
        programs.append(lower(s.plan))
    assert programs[0] == programs[1]


def test_a_vector_that_would_cross_panels_is_refused():
    s, _ = matmul(5, 9, 40)
    copy = s.cache("b", layout=lambda k, j: (j // 4, k, j % 4))
    copy.vectorize(copy.split(copy.kept[1], 8)[1])
    with pytest.raises(ScheduleError, match="must lie within one"):
        lower(s.plan)


def tile(stage, **tail):
    """Tiles of 32 x 16 for 16 x 4 threads. Returns the loops over the tiles, and those inside."""
    rows, columns = stage.kept
    i, row, y = stage.split(rows, 2, 16, **tail)
    j, column, x, lane = stage.split(columns, 2, 4, 2, **tail)
    return (i, j), (row, y, column, x, lane)


def give_roles(stage, row, y, column, x, lane):
    stage.unroll(row)
    stage.bind(y, "thread.y")
    stage.unroll(column)
    stage.bind(x, "thread.x")
    stage.vectorize(lane)


def in_blocks(s):
    outer, inner = tile(s.output)
    s.output.reorder(*outer, *inner)
    s.output.bind(block := s.output.fuse(*outer), "block")
    give_roles(s.output, *inner)
    s["sum"].compute_at(s.output, block)


def through_shared_memory(s, sources="ab", slots=1, layout=None):
    """Returns the loop over the 16 terms of one step."""
    in_blocks(s)
    sums = s["sum"]
    outer, inner = tile(sums, tail="round_up")
    step, term = sums.split(sums.reduced[0], 16)
    sums.reorder(*outer, step, term, *inner)
    give_roles(sums, *inner)
    for name in sources:
        s.cache(name, at=step, scope="shared", layout=layout).pipeline(slots)
    return term


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("shape", [(64, 32, 32), (37, 21, 22), (5, 3, 2)])
@pytest.mark.parametrize("slots", [1, 2])
def test_rounded_up_tiles_read_cooperative_copies(target, shape, slots):
    s, check = matmul(*shape)
    through_shared_memory(s, slots=slots)
    assert sum(b.length for b in lower(s.plan).buffers(Scope.SHARED)) <= slots * 16 * (32 + 16)
    check(target)


@pytest.mark.parametrize("target", GPUS)
def test_a_rounded_up_tile_reads_arrays_that_are_not_rounded_up(target):
    s, check = matmul(37, 21, 22)
    through_shared_memory(s, sources="")
    s.cache("a", scope="shared")
    check(target)


def test_the_stages_of_one_pipeline_must_end_up_with_equal_slots():
    s, _ = matmul(32, 64, 16)
    through_shared_memory(s, slots=2)
    s["a.cache"].pipeline(3)
    with pytest.raises(ScheduleError, match="equal `slots`"):
        lower(s.plan)


def test_a_cooperative_copy_of_a_tile_has_wide_coalesced_loads():
    s, _ = matmul(64, 64, 32)
    through_shared_memory(s, slots=2)
    copies = [each for each in statements(lower(s.plan).body) if isinstance(each, Copy)]
    assert copies and {copy.source.alignment for copy in copies} == {4}


@pytest.mark.parametrize("target", GPUS)
def test_a_pipelined_copy_reads_an_earlier_launch(target):
    s, check = matmul(32, 48, 16, scaled=True)
    s["scaled"].bind(s["scaled"].kept[0], "block")
    through_shared_memory(s, ["a", "scaled"], slots=2)
    check(target)


def test_a_rounded_up_tile_must_end_up_split_like_its_reader():
    s, _ = matmul(64, 32, 32)
    in_blocks(s)
    with pytest.raises(ScheduleError, match="would reduce too many"):
        s["sum"].split(s["sum"].reduced[0], 5, tail="round_up")
    s["sum"].in_whole_tiles()
    tile(s["sum"])
    assert s["sum"].nest.rounds_up
    with pytest.raises(ScheduleError, match="must split its axes as its reader does"):
        lower(s.plan)


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("layout", [None, lambda i, j: (i, j + 8), lambda i, j: (j, i)])
def test_a_tensorized_product_matches_numpy(target, dtype, layout):
    s, check = matmul(37, 48, 22, dtype)
    term = through_shared_memory(s, slots=2, layout=layout)
    s["sum"].tensorize(term, f"mma.m16n8k16.{dtype}")
    check(target)


def test_an_instruction_must_fit_the_stage_and_the_target():
    s, _ = matmul(32, 32, 16, "f16")
    term = through_shared_memory(s)
    with pytest.raises(ScheduleError, match=r"that fit 'sum' are: mma\.m16n8k16\.f16$"):
        s["sum"].tensorize(term, "mma.m16n8k16.bf16")
    s["sum"].bind(term, "matrix")
    assert b"mma.sync.aligned.m16n8k16" in compile_plan(s.plan, CudaTarget(80)).code
    with pytest.raises(ScheduleError, match=r"'mma\.m16n8k16\.f16' needs sm_80"):
        compile_plan(s.plan, CudaTarget(75))


@pytest.mark.parametrize("row", INSTRUCTIONS.values(), ids=INSTRUCTIONS)
def test_a_rows_fragments_hold_each_element_once(row):
    extents = dict(zip("mnk", row.shape, strict=True))
    for fragment, axes in ((row.left, "mk"), (row.right, "kn"), (row.sums, "mn")):
        held = zip(*(offsets(fragment.threads + fragment.lanes, a) for a in axes), strict=True)
        assert sorted(held) == [*np.ndindex(*(extents[axis] for axis in axes))]


@pytest.mark.parametrize("layout", [None, lambda i, k: (k, i + 1)])
def test_a_block_copies_its_rows_whatever_the_layout(layout):
    workload = autotune.workload("sum(f32[100,21], axis=1)")
    s, x = Schedule(workload.definition), np.arange(2100, dtype="f4").reshape(100, 21)
    blocks, threads = s.output.split(s.output.kept[0], 32)
    s.output.bind(blocks, "block")
    s.output.bind(threads, "thread.x")
    s["T"].compute_at(s.output, threads)
    copy = s.cache("x", scope="shared", layout=layout)
    with pytest.raises(ScheduleError, match="not yours to schedule"):
        copy.split(copy.kept[0], 2)
    lanes = {load.lanes for load in loads(lower(s.plan).body) if load.buffer.name == "x"}
    assert lanes == {1 if layout else 4}
    assert bool(lower(strided(s.plan, [(32, 1)])).buffers(Scope.SHARED)) == bool(layout)
    assert_array_equal(build_kernel(workload, s.plan, find_target("cuda-sim"))(x), x.sum(1))
