"""A CPU's rules, in order: `unpack`, `vectorize`, `place`, `unroll`, `tile`, `memory`, `cache`."""
