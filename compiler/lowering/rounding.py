"""The tail strategy "round_up": lengthens a stage's axes to whole tiles.

The stages inside it grow with it. No extra point is ever read.
"""

from autotune.compiler.schedule.plan import Plan
from autotune.compiler.transforms.padding import padded


def round_up_tails(plan: Plan) -> Plan:
    longer: dict[str, dict[str, int]] = {}
    for nest in reversed(plan.nests):
        if nest.rounds_up:
            spans = plan.spans(nest)
            extra = {axis: -axis.extent % spans[axis.name] for axis in nest.stage.kept}
            longer[nest.name] = {axis.name: axis.extent + n for axis, n in extra.items() if n}
        elif nest.at and (outer := longer.get(nest.at[0])):
            pairs = plan.axis_map(nest).items()
            longer[nest.name] = {own: outer[theirs] for own, theirs in pairs if theirs in outer}
    if not any(longer.values()):
        return plan
    return plan.with_definition(padded(plan.definition, longer))
