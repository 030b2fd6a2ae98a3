"""The templates for one reduction whose operands are reused: matrix products, and windows."""
