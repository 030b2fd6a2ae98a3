"""Which schedules are legal and worth trying.

Read `knobs`, `space` and `template`; then `built_in`, which applies the `rules` to a `sketch`. They
take their preferences from `defaults`. `features` describes a plan for the cost model, `released`
upgrades earlier configs, and `users` wraps a user's own template. Its knobs, like those of a user's
own kernel, go through `users_knobs` to a `grid`, and `knob_features` describes them.
"""
