"""The translation of each ATen operator, by its name with or without an overload."""

from autotune.compiler.graph.importers.aten import elementwise, layers, moving, reducing

TABLE = elementwise.TABLE | moving.TABLE | reducing.TABLE | layers.TABLE
LIMITS = {
    **dict.fromkeys(("remainder", "fmod"), "an integer's divisor is a number"),
    **{f"max_pool{n}d_with_indices": "if its indices are not read" for n in (2, 3)},
    **dict.fromkeys(("index.Tensor", "index_put"), "not by a mask"),
    "div": "it rounds only integers, whose divisor is a number",
    "scatter_reduce": "with include_self, and not the mean",
    "topk": "k is at most 64",
    "_scaled_dot_product_flash_attention_for_cpu": "not in training",
}


def entry_of(operator: str) -> str:
    """The name under which the table has an overload, if it does."""
    return operator if operator in TABLE else operator.partition(".")[0]
