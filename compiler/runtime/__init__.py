"""Loading machine code, and calling it on arrays."""
