"""Evaluating a formula with NumPy. It shares no code with translation or lowering.

Read `estimates` (values with error bounds), `rules`, `reducing`, `scanning`, `scattering`,
`storing`, and then `evaluate`. `laws` tests a user's reducer.
"""
