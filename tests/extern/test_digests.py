"""Which edits of a Python tunable make its records stale."""

import sys

import pytest

from autotune.modules import load_modules

MODULE = """\
import functools
import numpy as np
import autotune
import neighbour

FACTOR, UNUSED, calls, seen = 2, 1, 0, []

class Helper:
    def apply(self, x):
        return x + 0

@functools.cache
def inner():
    return FACTOR

def outer(x):
    return inner() * neighbour.same(Helper().apply(x))

WAYS = {"plain": outer}

@autotune.tunable(knobs={"n": (1, 2)}, reference=lambda x: 2 * x, constraints=[lambda c: True])
def twice(x, *, n):
    global calls
    calls += 1
    seen.append(n)
    return WAYS["plain"](x)  # the result
"""
NEIGHBOUR = "def same(x):\n    return x * 1\n"


@pytest.fixture
def module_after(tmp_path, monkeypatch):
    def load(old="", new=""):
        (folder := tmp_path / str(len([*tmp_path.iterdir()]))).mkdir()
        monkeypatch.syspath_prepend(folder)
        monkeypatch.delitem(sys.modules, "neighbour", raising=False)
        for name, text in {"edited": MODULE, "neighbour": NEIGHBOUR}.items():
            (folder / f"{name}.py").write_bytes(text.replace(old, new).encode())
        return load_modules([folder / "edited.py"])[0]

    return load


def key_of(module):
    return module.twice.workload("f32[4]").key


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [
        ("\n", "\r\n\r\n", False),
        ("# the result", "", False),
        ("(1, 2)", "(1, 2, 3)", False),
        ("c: True", "c: 1", False),
        ("= 2, 1,", "= 2, 5,", False),
        ("= 2, 1,", "= 3, 1,", True),
        ("seen.append(n)", "pass", True),
        ("return FACTOR", "return +FACTOR", True),
        ("inner() *", "inner() +", True),
        ("x + 0", "x - 0", True),
        ("x * 1", "x / 1", True),
        ("x: 2 * x", "x: 3 * x", True),
        ("reference=", "rtol=0.1, reference=", True),
    ],
)
def test_only_an_edit_of_what_runs_changes_the_key(module_after, old, new, is_stale):
    assert old in MODULE + NEIGHBOUR
    assert (key_of(module_after()) != key_of(module_after(old, new))) == is_stale


def test_the_key_is_the_same_after_a_call_and_in_every_release(module_after):
    before = key_of(module := module_after())
    assert module.twice([1.0]) == [2]
    assert key_of(module) == before == "twice(f32[4])#7e6f5fdcb4a0b52c"
