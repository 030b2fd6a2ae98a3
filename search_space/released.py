"""Upgrading a config that an earlier release stored, or that names stages since renamed.

Those releases had a template for reductions, one for contractions and one for the rest. In each,
all stages shared one set of sizes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.definition import Definition, Stage
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.transforms.attention import attention_in
from autotune.search_space.analysis.contraction import Contraction, contraction_of
from autotune.search_space.analysis.sweep import Sweep, sweep_of
from autotune.search_space.defaults.cpu import stages
from autotune.search_space.defaults.cpu.contractions import spread
from autotune.search_space.knobs import powers, stage_of
from autotune.search_space.rules.cpu.cache import NARROW
from autotune.search_space.rules.cpu.unpack import UNPACK
from autotune.search_space.rules.dot_products import DOT, NONE
from autotune.search_space.rules.gpu.place import TILED
from autotune.search_space.rules.tile_keys import KEYS
from autotune.search_space.sketch import Sizes, Sketch, StageConfig
from autotune.search_space.space import Given, Space

STAGES = "stages"  # the knob that lists a user's stages, so that a config outlives their names
MAX_ROUNDS = 6  # one for each rule that depends on the last

_SIZES = """lanes rows chains streams block strip passes parts prefetch unroll depth slots
block_rows block_columns kept_threads reduced_threads row_threads column_threads"""
_KNOBS: dict[str, type | tuple[str, ...]] = {
    **dict.fromkeys(_SIZES.split(), int),
    **dict.fromkeys(["parallel", "bypass", "staged", "tensor_cores"], bool),
    **dict.fromkeys(["copy0", "copy1", "copy2"], ("whole", "local", "none")),
    "vector": ("kept", "reduced", "contiguous", "rows", "last", "other"),
    "keep": ("none", "cache", "output", "registers", "shared"),
    "order": ("rows", "columns"),
}
# Today's decisions that an old knob made for every stage, under another name.
_RENAMED = {"non_temporal": "bypass", "terms": "unroll", "unroll": "chains"}
_RENAMED |= {"row_threads": "kept_threads", "column_threads": "reduced_threads"}
_RENAMED |= {"outer_unroll": "depth", "row_unroll": "rows"}
_PLAIN_TERMS = {f".{DOT}": NONE, f".{UNPACK}": False}

Old = Mapping[str, Any]
Knobs = dict[str, object]  # a value of None leaves a knob to its default


def upgrade(definition: Definition, config: Given, space: Space) -> Given:
    """The config in today's knobs. An earlier one may be partial, or mixed with today's."""
    config = _with_whole_rows(definition, _renamed(definition, config), space)
    config = _with_plain_terms(_with_untiled_products(definition, config, space), space)
    if not (old := {name: value for name, value in config.items() if name in _KNOBS}):
        return config
    for name, value in old.items():
        kind = _KNOBS[name]
        if not (value in kind if isinstance(kind, tuple) else type(value) is kind):
            raise InvalidValueError(f"{name} cannot be {value!r}.")
    if old.get("lanes", 1) not in powers(1, 64):
        raise InvalidValueError(f"lanes is {old['lanes']}, not a power of two up to 64.")
    default, kept = space.default, {n: v for n, v in config.items() if n not in old}
    edits = {n: v for n, v in kept.items() if v != default.get(n) and n != "online"}
    found = space.outcome(kept)
    for _ in range(MAX_ROUNDS if not found.fault else 0):  # a size's meaning depends on the others
        following = space.outcome(kept | _translated(found.result.sketch, old) | edits)
        if following.fault or following.config == found.config:
            break
        found = following
    unknown = {n: v for n, v in edits.items() if n not in found.config and n not in default}
    return (default if found.fault else found.config) | unknown


def _with_plain_terms(config: Given, space: Space) -> Given:
    """A config from before terms were grouped or unpacked goes without, unless it suits both."""
    if not config.keys() - {STAGES} or any(name.endswith((*_PLAIN_TERMS,)) for name in config):
        return config
    usual = {name: own for name, own in space.default.items() if name.endswith((*_PLAIN_TERMS,))}
    if not usual:
        return config
    ways = (usual, {name: _PLAIN_TERMS[name[name.rindex(".") :]] for name in usual})
    earlier = {**ways[1], **config}
    if config.keys() & _KNOBS:
        return earlier
    today, then = (space.outcome({**way, **config}) for way in ways)
    fits = not today.fault and config.items() <= (today.config | today.fixed).items()
    is_whole = all(name in earlier or name.endswith(NARROW) for name in then.config)
    return earlier if is_whole and not fits else config


def _with_untiled_products(definition: Definition, config: Given, space: Space) -> Given:
    """A range's config from before a GPU tiled its products has knobs that no tiled config has."""
    if not (definition.symbols and config.keys() - {STAGES}):
        return config
    usual = space.default_given({KEYS: 0}).config if config.get(KEYS) == 0 else space.default
    untiled = {name: False for name in usual if name.endswith(TILED) and name not in config}
    if not untiled or config.keys() <= usual.keys():
        return config
    return {**untiled, **config}


def _with_whole_rows(definition: Definition, config: Given, space: Space) -> Given:
    """A config from before keys were tiled has knobs that no tiled config has."""
    if KEYS in config or not config.keys() - {STAGES} or not attention_in(definition):
        return config
    if not space.default.get(KEYS):
        return config
    tiled = {*map(stage_of, space.default)} | {stage.name for stage in definition.outputs}
    known = {stage.name for stage in definition.stages} - tiled
    if any(name in _KNOBS or stage_of(name) in known for name in config):
        return {KEYS: 0, **config}
    today = space.outcome({KEYS: space.default[KEYS], **config})
    lacking = config.keys() - today.config.keys() - today.fixed.keys()
    is_earlier = any(
        stage_of(name) == stage.name for name in lacking for stage in definition.outputs
    )
    return {KEYS: 0, **config} if is_earlier else config


def _renamed(definition: Definition, config: Given) -> Given:
    then, now = str(config.get(STAGES, "")).split(","), [stage.name for stage in definition.stages]
    if STAGES not in config or then == now or len(then) != len(now):
        return config
    names = dict(zip(then, now, strict=True))
    moved = {names.get(s := stage_of(n), s) + n.removeprefix(s): v for n, v in config.items()}
    return moved | {STAGES: ",".join(now)}


def _translated(sketch: Sketch, old: Old) -> Knobs:
    """What the old knobs ask of this sketch's stages."""
    found, keep, results = Knobs(), old.get("keep"), sketch.definition.output.points
    real = [stage for stage in sketch.definition.stages if "." not in stage.name]
    # A GPU's defaults for these may not fit the old block, so they are set before they appear.
    kinds = ["registers", *(f"keep{n}" for n in range(len(sketch.definition.inputs)))]
    early = [f"{stage}.{knob}" for stage in sketch.stages for knob in kinds if sketch.on_gpu]
    for name in (*sketch.decisions.config, *early):
        knob = name.rpartition(".")[2]
        found[name] = old.get(_RENAMED.get(knob, knob), old.get(knob))
        if keep and knob in ("in_output", "registers"):
            found[name] = keep in ("output", "registers")
        elif knob == "inline" and sketch.on_gpu and keep and old.get("parts", 1) > 1:
            held = sketch.stages.get(stage_of(name))  # storing a per-row value would take a launch
            found[name] = keep == "none" or not held or held.points < results
        elif keep == "none" and knob == "inline" and not any(map(sketch.has_halos, sketch.roots)):
            found[name] = True  # but rolling buffers beat the inlining that halos once needed
        elif keep and sketch.on_gpu and knob.startswith("keep"):
            found[name] = keep != "none"
    for stage in real:
        own, contraction, sweep = sketch[stage], contraction_of(stage), sweep_of(stage)
        knobs = Knobs()
        if sketch.on_gpu:
            knobs = {} if own.closed or own.rounds_up else _on_gpu(sketch, stage, old)
        elif contraction and (keep or real[2:]):  # those sizes were for a plainer loop nest
            found = {name: v for name, v in found.items() if stage_of(name) != stage.name}
        elif contraction:
            knobs = _contraction(sketch, contraction, old, found)
        elif sweep and not (keep or real[2:]):
            knobs = _sweep(sketch, sweep, old, found)
        elif keep or real[2:] or sketch.is_heavy(stage):
            knobs = _any_stage(sketch, stage, old)
        found |= {f"{stage.name}.{knob}": value for knob, value in knobs.items()}
    return {name: value for name, value in found.items() if value is not None}


def _on_gpu(sketch: Sketch, stage: Stage, old: Old) -> Knobs:
    if not stage.reducer:
        # Parts put per-row stages at the root. A launch of one stage had all threads along rows.
        split = old.get("parts", 1) > 1 and stage.points < sketch.definition.output.points
        threads = old.get("row_threads", 0) * old.get("column_threads", 1)
        alone = {"row_threads": threads} if threads and not sketch.children(stage) else {}
        return {"at": "root" if split else None, **alone}
    terms = math.prod(sketch[stage].tile(axis.name) for axis in stage.reduced)
    knobs: Knobs = {"depth": (old["block"] * terms or stage.points) if "block" in old else None}
    return knobs | ({"at": "root" if old["parts"] > 1 else "step"} if "parts" in old else {})


def _sweep(sketch: Sketch, sweep: Sweep, old: Old, others: Knobs) -> Knobs:
    own, i, k = sketch[sweep.stage], sweep.rows.name, sweep.columns.name
    knobs: Knobs = {"at": "task", "vector": {"kept": i, "reduced": k}.get(old.get("vector", ""))}
    knobs |= {f"unroll.{i}": old.get("rows"), f"unroll.{k}": old.get("chains")}
    if "block" in old:
        knobs["depth"] = (old["block"] or ceil_div(sweep.columns.extent, own.tile(k))) * own.tile(k)
    if "strip" in old:
        others |= _tasks(own, {axis.name: 1 for axis in sweep.stage.kept} | {i: old["strip"]})
    return knobs


def _contraction(sketch: Sketch, contraction: Contraction, old: Old, others: Knobs) -> Knobs:
    own, vectors = sketch[contraction.stage], [*contraction.tile_axes]
    axes, other = contraction.tile_axes[own.vector], vectors[1 if len(vectors) == 3 else 0]
    ways = {"last": vectors[0], "other": other, "reduced": vectors[-1]}
    knobs: Knobs = {"vector": ways.get(old.get("vector", ""))}
    knobs |= {f"unroll.{axes.rows}": old.get("rows"), f"unroll.{axes.columns}": old.get("chains")}
    if "depth" in old:
        terms = old["depth"] * own.width(contraction.reduced[-1])
        knobs |= {"at": "task" if terms else "step", "depth": terms or contraction.depth}
    tiles = {axis: ceil_div(contraction.extents[axis], own.tile(axis)) for axis in contraction.kept}
    rows, columns = contraction.tile_sides(axes)
    for side, knob in ((rows, "block_rows"), (columns, "block_columns")):
        others |= _tasks(own, spread(tiles, side, max(old[knob], 1))) if knob in old else {}
    return knobs


def _tasks(own: StageConfig, tiles: Sizes) -> Knobs:
    """The knobs that give the consumer's tasks so many of this stage's tiles."""
    axes, consumer = (own.place.axes, own.place.consumer) if own.place else ({}, "")
    return {f"{consumer}.task.{axes[a]}": n * own.tile(a) for a, n in tiles.items() if a in axes}


def _any_stage(sketch: Sketch, stage: Stage, old: Old) -> Knobs:
    own, name = sketch[stage], f"{stage.name}.vector"
    knobs: Knobs = {f"unroll.{own.vector}": old.get("chains")}
    for knob in (knob for knob in sketch.decisions.knobs if knob.name == name and "vector" in old):
        knobs["vector"] = knob.values[-1 if old["vector"] == "rows" else 0]
    others = [axis for axis in stage.kept if axis.name != own.vector and axis.extent > 1]
    along_kept = stage.reducer and not stage.axis(own.vector).reduced
    if not stages.transposed(sketch, stage):
        for axis in stage.reduced[-1:] if along_kept else others[-1:]:
            knobs[f"unroll.{axis.name}"] = old.get("rows")
    knobs["depth"] = old.get("rows") if along_kept and not own.two_pass else None
    if stage.reducer and old.get("parts", 1) > 1:
        alone = sum(bool(each.reducer) for each in sketch.definition.stages) == 1
        is_pointwise = alone and math.prod(stage.shape) >= sketch.definition.output.points
        knobs |= {"at": "task" if is_pointwise else "root", "within": "task"}
    return knobs
