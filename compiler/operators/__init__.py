"""The built-in operators, and the table of all operators by name.

Read `rows` for what an operator looks like, then `base` and `traced` for how a call is bound and
traced. `reductions`, `selection`, `scans`, `contractions` and `attention` hold the others, and
`gradients` derives each one's gradient.
"""

from collections import ChainMap
from typing import Any, cast
from weakref import WeakSet

from autotune.compiler.errors import InvalidValueError, unknown
from autotune.compiler.operators import attention, contractions, reductions, rows, scans, selection
from autotune.compiler.operators.base import GRADIENT_SUFFIX, BaseOperator
from autotune.compiler.operators.traced import BUILT_IN as BUILT_IN

_MODULES = (reductions, rows, selection, scans, contractions, attention)
BUILT_IN.update({each.name: each for module in _MODULES for each in module.OPERATORS})
# By name in lower case. Users' own come first, so that a later built-in never displaces one.
OPERATORS: ChainMap[str, BaseOperator] = ChainMap({}, cast(Any, BUILT_IN))
LAYER_PREFIX = "fused_"  # starts the name of each operator that is a model's fused layer
HOLDERS = WeakSet[object]()  # objects that cache operators' methods, which `define` invalidates


def define(operator: BaseOperator) -> None:
    """Register an operator under its name, in place of any earlier one."""
    OPERATORS[name := operator.name.lower()] = operator
    for holder in list(HOLDERS):
        for spelling in [own for own in vars(holder) if _stem(own) == _stem(name)]:
            del vars(holder)[spelling]


def _stem(name: str) -> str:
    return name.lower().partition(GRADIENT_SUFFIX)[0]


def is_operator(name: str) -> bool:
    """Each operator's gradient has its name and a suffix, unless that name is taken."""
    while (name := name.lower()) not in OPERATORS and name.endswith(GRADIENT_SUFFIX):
        name = name.removesuffix(GRADIENT_SUFFIX)
    return name in OPERATORS


def operator_named(name: str) -> BaseOperator:
    if name.lower() not in OPERATORS and is_operator(name):
        from autotune.compiler.operators.gradients import gradient_of  # few programs need it

        return gradient_of(operator_named(name[: -len(GRADIENT_SUFFIX)]))
    if name.lower() not in OPERATORS and name.startswith(LAYER_PREFIX):
        raise InvalidValueError(
            f"{name} is a model's layer, which only its model defines. Give the model's file to "
            "tune or bench. If it is an operator of your own, pass --module FILE."
        )
    if name.lower() not in OPERATORS:
        raise InvalidValueError(
            f"{unknown('operator', name, OPERATORS)}. For one of your own, import the file that "
            "defines it, or pass --module FILE."
        )
    return OPERATORS[name.lower()]
