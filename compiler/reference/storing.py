"""Which stages the evaluator stores as tables, and for how long.

Every other stage is computed again for each box that reads it.
"""

from collections import Counter, defaultdict

from autotune.compiler.ir.accesses import accesses, elements, is_view, points, source_of
from autotune.compiler.ir.formula import STAGES, Formula, Term, walk

TABLE = 1 << 18  # a stage with up to this many results is always worth storing
# A larger stage is stored if it would be computed more often than this. One that dwarfs the
# arguments, such as a matrix of distances, has to save much more.
FEW_REPEATS, MANY_REPEATS = 2, 32
MAX_GROWTH = 4  # a stage dwarfs the arguments if it has this many times the largest one's elements
MAX_TABLE = 1 << 26  # elements of such a stage; with their error bounds, 1 GiB
MAX_NESTED = 128  # stages computed inside each other, at four of Python's frames each
MAX_BOX_RANK = 32  # NumPy's limit for broadcasting; each nested reduction adds its axes to a box
ELEMENT_BYTES = 16  # an f64 value and its error bound


class Storing:
    def __init__(self, formula: Formula) -> None:
        terms = walk(formula.outputs)
        self._accesses = {term: accesses(term) for term in terms if term.op in STAGES}
        self._largest = max(map(elements, (*formula.inputs, *formula.outputs)))
        self._outputs = set(formula.outputs)
        readers = Counter(t.args[0] for t in terms if t.op in ("read", "fetch"))
        self.reread = {array for array, count in readers.items() if count > 1}
        self.stored = self._stored()  # producers first
        self.freed_after = self._freed_after()

    @property
    def peak_bytes(self) -> int:
        """The most memory that the tables take at once, leaving out the outputs'."""
        live = peak = 0
        for stage in self.stored:
            live += 0 if stage in self._outputs else elements(stage)
            peak = max(peak, live)
            live -= sum(map(elements, self.freed_after[stage]))
        return peak * ELEMENT_BYTES

    def _stored(self) -> list[Term]:
        repeats, nested, ranks = defaultdict[Term, float](float), Counter[Term](), Counter[Term]()
        found = []
        for stage, own in reversed(self._accesses.items()):
            reduced = 0 if stage.op == "compute" else len(stage.binds)
            too_deep = nested[stage] >= MAX_NESTED or ranks[stage] + reduced > MAX_BOX_RANK
            if too_deep or self._is_worth_storing(stage, repeats[stage]):
                found.append(stage)
                repeats[stage], nested[stage] = 1, 0
                ranks[stage] = len(stage.axes) if reduced else len(stage.binds)
            for access in own:
                source = source_of(access)
                # NumPy broadcasts along the axes that an access lacks, so they repeat nothing.
                overlap = max(points(access.axes) / max(elements(source), 1), 1)
                repeats[source] += repeats[stage] * overlap
                nested[source] = max(nested[source], nested[stage] + (2 if reduced else 1))
                ranks[source] = max(ranks[source], ranks[stage] + reduced)
        return found[::-1]

    def _is_worth_storing(self, stage: Term, repeats: float) -> bool:
        if stage in self._outputs or stage.op in ("scan", "scatter"):
            return True
        if is_view(stage):
            return False
        size = elements(stage)
        if size <= MAX_GROWTH * self._largest:
            return size <= TABLE or repeats > FEW_REPEATS
        return size <= TABLE or (size <= MAX_TABLE and repeats > MANY_REPEATS)

    def _freed_after(self) -> dict[Term, list[Term]]:
        """For each table, those that it is the last to read."""
        turns = {stage: turn for turn, stage in enumerate(self.stored)}
        last_read = Counter[Term]()
        for stage, own in reversed(self._accesses.items()):
            # Finding a contraction's factors copies the reductions in them, which have no table.
            is_done = stage in turns and stage.op in ("compute", "scan", "scatter")
            turn = turns[stage] if is_done else last_read[stage]
            for source in map(source_of, own):
                last_read[source] = max(last_read[source], turn)
        freed: dict[Term, list[Term]] = {stage: [] for stage in self.stored}
        for stage in (stage for stage in self.stored if stage not in self._outputs):
            freed[self.stored[last_read[stage]]].append(stage)
        return freed
