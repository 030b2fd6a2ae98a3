"""A workload's config: an exact record, else the nearest one refitted, else the default."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain

from autotune.applying.signatures import Signature, target_distance, threads_of
from autotune.compiler.errors import Error
from autotune.compiler.frontend.workload_text import Call, parse_call
from autotune.compiler.ir.dtypes import ArrayType, symbols_of
from autotune.compiler.ir.extents import ROWS, Sizes, Symbol, least, most, substituted
from autotune.compiler.ir.hints import hinted
from autotune.compiler.ir.integers import bucket_of, power_of_two
from autotune.compiler.operators import BUILT_IN
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.schedule.variants import batched
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import COLD_WEIGHTS, CpuTarget
from autotune.compiler.workloads.buckets import (
    agrees,
    bucketed,
    flattened,
    rows_per_row,
    size_count,
)
from autotune.compiler.workloads.signatures import matched, solved
from autotune.compiler.workloads.workload import Workload, call_of, parse_workload
from autotune.db.records import Best
from autotune.search_space.built_in import for_any_rows, shares_rows
from autotune.search_space.knobs import Config, shares_work
from autotune.search_space.space import Space
from autotune.search_space.streaming import streamable
from autotune.search_space.template import RELEASED, Template, files_under
from autotune.search_space.users import template_of

ORIGINS = ("tuned", "borrowed", "default")
LENDERS = 8  # how many of the nearest records are tried, since some may be stale
NEAR = 2.0  # in doublings of a size; a lender beyond this does not pass on how it splits work
# With no record, a batch-invariant config is chosen for at least this many rows and bytes.
INVARIANT_ROWS, INVARIANT_BYTES = 32, 1 << 20

Types = tuple[ArrayType, ...]
# Each item is a view of a call (itself or flattened), a record of it, and the record's types.
Related = list[tuple[Workload, Best, Types]]


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: str
    reason: str
    workload: Workload  # owns the config: the requested one, or one that shares its code
    template: Template
    sizes: tuple[int, ...] = ()  # of the code's symbols; for a range, in terms of the range's own
    most: int | None = None  # the most rows that the code must take, in one order of reduction

    def plan(self) -> Plan:
        plan = self.template.plan(self.config)
        if not self.most:
            return plan
        rows = self.workload.results[0].shape[0]
        return batched(plan, hinted(rows), max(self.most, most(rows)))

    def summary(self) -> dict[str, object]:
        return {"config": self.config, "origin": self.origin, "reason": self.reason}


class Dispatch:
    """Chooses configs from records. One that was timed in another cache state beats none."""

    def __init__(self, records: Iterable[Best], target: Target, cache: str | None = None) -> None:
        self.target, cache = target, cache or target.usual_cache
        self._by_name: dict[str, list[Best]] = defaultdict(list)
        # Tuning goes on under today's key if a workload also has an earlier release's.
        by_age = sorted(records, key=lambda r: (r.key.template, r.key.version) in RELEASED)
        for record in sorted(
            by_age, key=lambda r: (r.key.cache != cache, r.key.cache != target.usual_cache)
        ):
            self._by_name[record.key.workload.partition("(")[0]].append(record)
        self.has_records = bool(by_age)
        self._stored = lru_cache(None)(self._read)
        self._space_of = lru_cache(256)(self._lenders_space)
        self._template = lru_cache(256)(lambda workload: template_of(workload, target))

    @cached_property
    def for_models(self) -> Dispatch:
        """With the same records. Those that were timed with cold weights come first."""
        return Dispatch(chain(*self._by_name.values()), self.target, COLD_WEIGHTS)

    def choose(self, workload: Workload, *, sized: bool = False) -> Choice:
        """Choose a config. Unless `sized`, its code may serve a whole bucket of batch sizes."""
        choice = self._choose(workload, flat := flattened(workload), sized)
        if flat is workload or not (workload.rows and flat.rows):
            return choice
        rows = {flat.rows: workload.rows.extent * rows_per_row(workload)}
        return replace(choice, sizes=substituted(choice.sizes, rows))

    def _choose(self, workload: Workload, flat: Workload, sized: bool) -> Choice:
        views = dict.fromkeys([workload, flat])
        related = [(view, *found) for view in views for found in self._related(view)]
        for view, record, types in sorted(related, key=lambda each: size_count(each[2])):
            is_wider = size_count(types) > size_count(view.signature)
            if not (sized and is_wider) and (choice := self._exact(view, record, types)):
                return choice
        why = self._why_not(workload, related)
        if workload.operator.is_layer and (choice := self._inherited(related, why)):
            return choice
        bucket = None if sized or workload.symbols else bucketed(flat)
        if bucket and shares_rows(self._template(flat)):
            bucket = None
        # The size decides whether stores are non-temporal, so these buckets are narrower.
        if bucket and bucket.rows and streamable(flat.definition):
            high = max(power_of_two(flat.output.shape[0]), 4)
            low = high // 2 + 1 if high > 4 else high // 2
            bucket = bucket.over((low, high))
        return self._inexact(flat, bucket or flat, why)

    def choose_invariant(self, workload: Workload) -> Choice:
        """One config for every batch size: the record that covers the most, if there is one."""
        flat = flattened(workload)
        rows = flat.results[0].shape[0] if flat.output.shape else 0
        row_bytes = flat.inputs[0].dtype.size * max(math.prod(flat.inputs[0].shape[1:]), 1)
        around = max(INVARIANT_ROWS, INVARIANT_BYTES // row_bytes)
        if not (rows and (usual := bucketed(flat, around)) and usual.rows):
            return self.choose(workload)
        family: list[tuple[Symbol, Best, Types]] = []
        for record, call, _ in self._stored(usual.name):
            if _same_options(call, usual.call) and (sizes := solved(usual.signature, call.arrays)):
                own = Symbol(ROWS, least(sizes[usual.rows]), most(sizes[usual.rows]))
                family += [(own, record, call.arrays)] if own.high > 1 else []
        family.sort(key=lambda each: (each[0].low - each[0].high, -each[0].high))
        exact = ((own, self._exact(usual, record, types)) for own, record, types in family)
        held, found = next(((r, c) for r, c in exact if c and self._can_vary(c)), (None, None))
        related = [(view, *each) for view in (flat, usual) for each in self._related(view)]
        related += ((usual, record, types) for _, record, types in family)
        choice = found or self._inexact(usual, usual, self._why_not(workload, related))
        choice = replace(choice, config=for_any_rows(choice.template.space, choice.config))
        if held and rows not in held:
            reason = f"batch_invariant gives every batch the config of {choice.workload.key}"
            choice = replace(choice, origin="borrowed", reason=reason)
        return replace(choice, sizes=(rows,), most=max(bucket_of(most(rows))[1], usual.rows.high))

    def tuned_sizes(self, ranged: Workload) -> Iterator[Sizes]:
        """The sizes at which a model's layer has a record for this machine, for that very shape."""
        # A layer of fixed shape lacks the empty arrays that only give sizes.
        signature = [array for array in ranged.signature if array.elements]
        for record, call, _ in self._stored(ranged.name) if ranged.symbols else ():
            is_ours = record.key.target == self.target.key and not symbols_of(call.arrays)
            if is_ours and (sizes := matched(signature, call.arrays)):
                yield sizes

    def _can_vary(self, choice: Choice) -> bool:
        with suppress(Error):
            return bool(replace(choice, most=2).plan())
        return False

    def _read(self, name: str) -> list[tuple[Best, Call, Signature]]:
        """Parse an operator's records, skipping those that only a later version can read."""
        found = []
        for record in self._by_name.get(name, ()):
            with suppress(Error):
                call = replace(parse_call(call_of(record.key.workload)), name=name)
                along = name in BUILT_IN and BUILT_IN[name].has_axes
                signature = Signature.of(call, has_axes=along and "#" not in record.key.workload)
                found.append((record, call, signature))
        return found

    def _related(self, view: Workload) -> Iterator[tuple[Best, Types]]:
        """The records of this call, or of ranges that hold it, on any machine."""
        own = view.call
        for record, call, _ in self._stored(view.name):
            # A layer's shapes are written into its definition, so only its own ranges can be tried.
            is_range = symbols_of(call.arrays) and not view.operator.is_layer
            if call.arrays == own.arrays and _same_options(call, own):
                yield record, view.signature
            elif is_range and matched(call.arrays, own.arrays) and _same_options(call, own):
                yield record, call.arrays

    def _exact(self, view: Workload, record: Best, types: Types) -> Choice | None:
        if record.key.target != self.target.key:
            return None
        try:
            stored = _with_types(view, types)
        except Error:
            return None
        template = self._template(stored)
        differs = not view.symbols and not agrees(stored, view)
        if differs or _staleness(record, stored, template):
            return None
        trials = f"the best of {record.trials} trials" if record.trials else "from a log"
        of_range = f" of {stored.key}" if stored is not view else ""
        reason = f"{trials}{of_range}, {record.key.cache} cache"
        config = template.space.check(record.config)
        return Choice(config, "tuned", reason, stored, template, _sizes(stored, view))

    def _inherited(self, related: Related, why: str) -> Choice | None:
        """Borrow from a layer of the same name and types, such as its own earlier version."""
        for view, record, _ in related:
            key, template = record.key, self._template(view)
            if key.target == self.target.key and files_under(template, key.template, key.version):
                config = template.space.adopt(record.config)
                reason = f"{why}; it borrows from {key.workload}"
                return Choice(config, "borrowed", reason, view, template, _sizes(view, view))
        return None

    def _why_not(self, workload: Workload, related: Related) -> str:
        ours = self.target.key
        for view, record, types in (each for each in related if each[1].key.target == ours):
            with suppress(Error):
                stored = _with_types(view, types)
                if stale := _staleness(record, stored, self._template(stored)):
                    return stale
        theirs = [record.key.target for _, record, _ in related if record.key.target != ours]
        if not theirs:
            return f"never tuned: {workload.call} has no record"
        nearest = min(theirs, key=lambda target: target_distance(target, ours) or 3)
        kind = "thread count" if target_distance(nearest, ours) == 1 else "machine"
        return f"other {kind}: it was tuned for {nearest}, and this is {ours}"

    def _inexact(self, asked: Workload, built: Workload, why: str) -> Choice:
        """Borrow the nearest record for `asked`, or take the default. The code is for `built`."""
        template, sizes = self._template(built), _sizes(built, asked)
        own = Signature.of(asked.call, has_axes=asked.operator.has_axes)
        lenders = [
            (target_gap, own.distance(signature), place, record)
            for place, (record, _, signature) in enumerate(self._stored(asked.name))
            if signature.kind == own.kind
            and files_under(template, record.key.template, record.key.version)
            and (target_gap := target_distance(record.key.target, self.target.key)) is not None
        ]
        for target_gap, distance, _, record in sorted(lenders)[:LENDERS]:
            if (space := self._space_of(record.key.workload, record.key.target)) is None:
                continue
            default, config = space.default, record.config
            if space.contains(config):
                config = space.check(config)
            else:  # it is stale, or for other vectors: it lends the knobs that still exist
                config = {name: value for name, value in config.items() if name in default}
            # What tuning changed carries over. The rest is what this shape would choose itself.
            is_near = distance <= NEAR and not target_gap
            changes = {
                name: value
                for name, value in config.items()
                if value != default.get(name) and (is_near or not shares_work(name))
            }
            lender = record.key.workload
            if target_gap:
                lender += f" on {record.key.target}"
            reason = f"{why}; it borrows from {lender}"
            return Choice(template.space.adopt(changes), "borrowed", reason, built, template, sizes)
        return Choice(template.space.default, "default", why, built, template, sizes)

    def _lenders_space(self, key: str, target: str) -> Space | None:
        """The space of a stored workload, or None if its definition has changed."""
        resolved, threads = self.target, threads_of(target)
        if threads and isinstance(resolved, CpuTarget):
            resolved = replace(resolved, threads=threads)
        with suppress(Error):
            if (workload := parse_workload(call_of(key))).key == key:
                return template_of(workload, resolved).space
        return None


def _staleness(record: Best, workload: Workload, template: Template) -> str | None:
    key = record.key
    if key.workload.partition("#")[2] != (workload.digest or ""):
        return "stale record: its definition has changed since it was tuned"
    if not files_under(template, key.template, key.version):
        return (
            f"stale template: it was tuned with version {key.version} of {key.template!r}, and "
            f"this is version {template.version} of {template.name!r}"
        )
    if not template.space.contains(record.config):
        return "stale config: the stored one is not in the workload's space"
    return None


def _same_options(one: Call, other: Call) -> bool:
    texts = (str(replace(each, arrays=())).lower() for each in (one, other))
    return len({*texts}) == 1 and one.constants == other.constants


def _with_types(view: Workload, types: Types) -> Workload:
    return view if types == view.signature else view.with_inputs(types)


def _sizes(built: Workload, asked: Workload) -> tuple[int, ...]:
    return tuple((solved(built.signature, asked.signature) or {}).values())
