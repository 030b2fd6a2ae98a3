"""Reverse-mode differentiation, as a pass from formula to formula.

A value's *adjoint* is the gradient with respect to it. Read `backward`, which visits the tensors
from the last to the first. `separating` prepares the formula for it, `elements` applies the chain
rule inside one tensor's element, `reads` and `solving` turn a read around, and `reducing` and
`scanning` have the rules of the reducers.
"""
