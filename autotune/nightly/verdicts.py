"""Whether an incumbent has become slower, or only the machine has."""

from autotune.db.nights import Figures

STEADY, SLOW_MACHINE, REGRESSION, WRONG = "steady", "slow machine", "regression", "wrong"

# Timings that took turns agree more closely than those that followed each other.
BESIDE_DEFAULT, BESIDE_LIMITS = 1.2, 1.35


def judge(then: Figures, now: Figures) -> tuple[str, str]:
    """The verdict on two timings of one config, and its grounds."""
    slower, default = now.seconds / then.seconds, _ratio(now.default_seconds, then.default_seconds)
    limits = (
        _ratio(now.ceiling_seconds, then.ceiling_seconds),
        _ratio(then.fma_flops, now.fma_flops),
        _ratio(now.launch_seconds, then.launch_seconds),
    )
    machine = max(filter(None, limits), default=None)
    grounds = f"it takes {slower:.2f}x as long as it did"
    grounds += f", the default {default:.2f}x" if default else ""
    grounds += f", and the machine's limits up to {machine:.2f}x" if machine else ""
    alone = default and slower > BESIDE_DEFAULT * default  # its own code has changed
    together = machine and slower > BESIDE_LIMITS * machine  # as the default's may have, too
    if slower > BESIDE_DEFAULT and (alone or together):
        return REGRESSION, grounds
    return SLOW_MACHINE if slower > BESIDE_DEFAULT else STEADY, grounds


def _ratio(one: float | None, other: float | None) -> float | None:
    return one / other if one and other else None
