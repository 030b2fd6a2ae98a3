"""Which axis of each stage lies in a vector's lanes."""

from autotune.compiler.ir.definition import Axis, Stage
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.transforms.batching import batch_dimensions
from autotune.search_space.analysis.contraction import Contraction, contraction_of
from autotune.search_space.analysis.costs import readers, times_read
from autotune.search_space.analysis.strides import contiguous_axes, load_price
from autotune.search_space.analysis.sweep import sweep_of
from autotune.search_space.defaults.cpu import attention, contractions, stages, sweeps
from autotune.search_space.sketch import Sketch

MAX_TRANSPOSED_ROW = 256  # elements; a longer row fills vectors well enough by itself
MEANING = "the axis in a vector's lanes"


def choose_vector_axes(sketch: Sketch) -> None:
    """The heaviest stages choose first. If one has lanes across rows, its neighbours follow."""
    usual, across = contiguous_axes(sketch.definition, on_gpu=False), dict[str, str]()
    by_weight = sorted(
        sketch.definition.stages, key=lambda s: (not contraction_of(s), -sketch.works[s.name])
    )
    for stage in sketch.open(by_weight):
        own = usual[stage.name]
        if contraction := contraction_of(stage):
            vector, own = _for_contraction(sketch, contraction), stage.kept[-1]
        elif stage.name in across:
            vector = across[stage.name]
        else:
            own, vector = _for_other(sketch, stage, own)
        sketch[stage].vector = vector
        if vector != own.name and stage.name not in across:
            _spread(sketch, stage, vector, across)
    _transpose_inputs(sketch, across)


def _for_contraction(sketch: Sketch, contraction: Contraction) -> str:
    stage, lanes = contraction.stage, sketch.cpu.vector_bytes // contraction.element_bytes
    rows = batch_dimensions(sketch.definition).get(stage.name)
    varying = rows if rows is not None and is_dynamic(stage.shape[rows]) else None
    axes = [
        axis
        for axis in contraction.tile_axes
        if axis in contraction.kept or contraction.extents[axis] >= lanes
    ]
    axes = [a for a in axes if varying is None or a != contraction.kept[varying]] or axes

    def preferred() -> str:
        own = attention.vector_axis(sketch, contraction)
        return own if own in axes else contractions.vector_axis(sketch, contraction, axes)

    return sketch.tune(stage, "vector", axes, preferred, MEANING)


def _for_other(sketch: Sketch, stage: Stage, usual: Axis) -> tuple[Axis, str]:
    """The axis that is contiguous in memory, and the chosen one."""
    if stage.reducer and stage.reducer.wide:
        return usual, usual.name
    sweep = sweep_of(stage)
    own = sweep.contiguous if sweep else usual
    others = [a for a in (*stage.kept[-2:], *stage.reduced[-1:]) if a is not own and a.extent > 1]
    other = next((axis for axis in reversed(others) if axis.reduced != own.reduced), None)
    other = other or (others[-1] if others else None)
    if not other or own.extent > MAX_TRANSPOSED_ROW or not sketch.is_heavy(stage):
        return own, own.name
    alone = sweep and sum(bool(each.reducer) for each in sketch.definition.stages) == 1
    turns = (
        sweeps.turns(sweep, sketch.cpu)
        if sweep and alone
        else stages.turns(sketch, stage, own, other)
    )
    names = [own.name, other.name]
    return own, sketch.choose(stage, "vector", names, other.name if turns else own.name, MEANING)


def _spread(sketch: Sketch, stage: Stage, axis: str, across: dict[str, str]) -> None:
    """Give the same vector axis to the stages that read this one plainly, or that it reads so."""
    waiting, definition = [(stage, axis)], sketch.definition
    across[stage.name] = axis
    while waiting:
        stage, axis = waiting.pop()
        kept = [each.name for each in stage.kept]
        found = [
            (read.source, read.source.kept[read.plain_axes.index(axis)].name)
            for read in stage.reads
            if isinstance(read.source, Stage) and axis in read.plain_axes
        ]
        for reader in readers(definition)[stage.name] if axis in kept else ():
            if reader not in definition.outputs or not contraction_of(stage):
                reads = (read for read in reader.reads if read.source.name == stage.name)
                found += [(reader, own) for r in reads if (own := r.plain_axes[kept.index(axis)])]
        for other, own in found:
            fixed = contraction_of(other) or (other.reducer and other.reducer.wide)
            if not (other.name in across or sketch[other].vector or fixed):
                across[other.name] = own
                waiting.append((other, own))


def _transpose_inputs(sketch: Sketch, across: dict[str, str]) -> None:
    """An input that would be transposed several times is copied, so that it is transposed once."""
    definition = sketch.definition
    for source in (each for each in definition.inputs if times_read(definition)[each.name] > 1):
        dimensions = {
            read.plain_axes.index(across[stage.name])
            for stage in readers(definition)[source.name]
            if stage.name in across and not contraction_of(stage)
            for read in stage.reads
            if read.source == source
            and read.is_plain
            and load_price(read, across[stage.name], {}) > 1
        }
        users = readers(definition)[source.name]
        if len(dimensions) == 1 and all(s.name in across and not contraction_of(s) for s in users):
            copy = sketch.add_copy(source.name)
            sketch[copy].vector = copy.kept[dimensions.pop()].name
