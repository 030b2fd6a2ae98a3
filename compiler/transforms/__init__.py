"""Edits of a definition that keep its meaning: which stages it has, and over which axes.

Start with `inlining` and `merging`; `joining` makes online reductions. `attention` finds the
pattern that `tiling` cuts into tiles, and `masks` says which of those can be skipped. `scans` fuses
a scan with its reader, and `scatters` privatises a scatter.
"""
