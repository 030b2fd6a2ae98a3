"""Quantised arrays while a model is imported.

An importer wraps stored integers as a `Quantized` node, translates the operator as if for floats,
and quantises the result. The node keeps to integers for as long as it can, so a product of two such
nodes is an integer kernel. Read `encoding`, then `nodes`, and the `products` and `packing` it uses.
"""
