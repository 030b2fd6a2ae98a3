"""Deciding whether a kernel is right.

Read `checker`, then `inputs` (the test inputs), `bounds` (the tolerance of each output) and
`coverage` (whether those bounds can catch a wrong kernel). `memory` has guarded arrays, and
`references` runs an operator's reference function. `examples` checks a user's own kernel,
and `tolerance` the looser check for other libraries.
"""

from autotune.measure.checker.checker import Checker

__all__ = ["Checker"]
