"""The rules that decide a schedule, stage by stage. Each declares its knobs as it goes.

`search_space.built_in` lists them in order. Read `simplify`, `inline` and `place`, then `cpu` or
`gpu`, then `split_reduction`. `tile_keys`, `scans`, `scatters` and `dot_products` each serve one
kind of stage. `loops` turns what they decided into a plan.
"""
