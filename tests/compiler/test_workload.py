import numpy as np
import pytest

import autotune
from autotune.compiler.graph.importers.sizes import Size


@pytest.mark.parametrize(
    "text",
    [
        "argmax(f32[64,100],axis=-1)",
        "  ArgMax( F32[ 64, 100 ],\r\n Axis = 1, )\r\n",
        "\ufeffargmax(float32[64,1_00], axis=1, keepdims=false)",
    ],
)
def test_spellings_of_one_call_are_equal(text):
    assert autotune.workload(text) == autotune.workload("argmax(f32[64,100], axis=1)")


@pytest.mark.parametrize(
    ("text", "key", "shape"),
    [
        ("sum(f16[2,3,4], axis=(-1,0), keepdims=True)", "sum(f16[2,3,4], axis=(0,2))", (1, 3, 1)),
        ("sum(u8[2,3], axis=[1,0])", "sum(u8[2,3])", ()),
        ("sum(bool[2,3], axis=())", "sum(bool[2,3], axis=())", (2, 3)),
        ("argmin(i8[7], axis=0)", "argmin(i8[7])", ()),
        ("var(f64[5,2], axis=(0,), ddof=1.0)", "var(f64[5,2], axis=0, ddof=1)", (2,)),
        ("std(f64[], axis=None, ddof=0)", "std(f64[])", ()),
    ],
)
def test_keys_and_output_shapes(text, key, shape):
    workload = autotune.workload(text)
    assert (workload.key, workload.output.shape) == (key, shape)
    assert autotune.workload(str(workload)) == workload


@pytest.mark.parametrize(
    ("text", "builtin", "message"),
    [
        ("argmx(f32[4])", ValueError, "Did you mean 'argmax'"),
        ("sum(f33[4])", TypeError, "unknown dtype 'f33'"),
        ("sum(f32[4,4], axis=2)", np.exceptions.AxisError, "axis 2 is out of bounds"),
        ("sum(f32[4,4], axis=(1,-1))", ValueError, "twice"),
        ("sum(f32[4,4], axis=1.0)", TypeError, "axis is"),
        ("sum(f32[4,4], axis=True)", TypeError, "axis is"),
        ("sum(f32[4,4], axis=0, axis=1)", ValueError, "named once"),
        ("argmax(f32[4,4], axis=(0,1))", TypeError, "an integer or None"),
        ("sum(f32[4], axes=0)", TypeError, "Did you mean 'axis'"),
        ("sum(f32[4], ddof=1)", TypeError, "unknown argument 'ddof'"),
        ("var(f32[4], ddof=1e999)", TypeError, "ddof cannot be"),
        (f"var(f32[4], ddof={'9' * 400})", TypeError, "ddof cannot be"),
        ("max(f32[3,0], axis=1)", ValueError, "empty axis"),
        ("sum(f32[-4])", ValueError, "whole numbers"),
        ("sum(f32[4.5])", ValueError, "whole numbers"),
        ("sum(f32[n])", ValueError, "needs its range"),
        ("sum(f32[4], f32[4])", TypeError, "axis is an integer"),
        ("var(f32[4], ddof=None)", TypeError, "ddof cannot be None"),
        ("sum(f32[4]", ValueError, "cannot read"),
        ("", ValueError, "cannot read"),
        ("sum(f32[4]\0)", ValueError, "cannot read"),
        ("__import__('os').getpid()", ValueError, "not a call"),
        ("(" * 900 + ")" * 900, ValueError, "cannot read"),
        ("x" * 3000, ValueError, "at most 2000 characters"),
        (f"sum(f32[{'1,' * 65}])", ValueError, "at most 64 axes"),
        ("sum(f32[99999999999,99999999999])", ValueError, "larger than any memory"),
        (7, TypeError, "is text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_text_names_its_fault(text, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        autotune.workload(text)
    assert isinstance(caught.value, autotune.Error)


@pytest.mark.parametrize(
    "extent", ["-" * 900 + "1+1", "n[1:4]" + "+n" * 900, "1:" + "(" * 190 + "1" + ",)" * 190]
)
def test_deep_nesting_is_refused(extent):
    with pytest.raises(autotune.Error, match="nest at most 100 deep"):
        autotune.workload(f"sum(f32[2,{extent}])")


def test_a_models_size_may_not_nest_deeply_either():
    with pytest.raises(autotune.Error, match="nest at most 100 deep"):
        Size("n" + "+n" * 1500).at({"n": 1})
