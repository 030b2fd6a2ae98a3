"""Which edits of a Python tunable make its records stale."""

import sys

import pytest

from autotune.modules import load_modules

MODULE = """\
import dataclasses, enum, functools, types
import numpy as np
import autotune
import package.neighbour

FACTOR, UNUSED, calls, seen = 2, 1, 0, []

class Base:
    BIAS = 10

    def apply(self, x):
        return x + 0

@dataclasses.dataclass
class Helper(Base):
    shift: int = 20
    uses: int = 0

    @property
    def nothing(self):
        return self.BIAS * self.shift * 0.0

    def apply(self, x):
        self.uses += 1
        return super().apply(x) + self.nothing

class Mode(enum.Enum):
    FAST = 30

HELPER, SIZES = Helper(shift=40), frozenset({50, 51})
OPTIONS = types.SimpleNamespace(named=60, other=70)

@functools.cache
def inner():
    return FACTOR

def outer(x):
    "The docstring."
    from package.late import also

    assert Mode.FAST.value and SIZES and OPTIONS.named
    return inner() * package.neighbour.same(also(HELPER.apply(x)))

WAYS = {"plain": outer}

@autotune.tunable(knobs={"n": (1, 2)}, reference=lambda x: 2 * x, constraints=[lambda c: True])
def twice(x, *, n):
    global calls
    calls += 1
    seen.append(n)
    return WAYS["plain"](x)  # the result
"""
NEIGHBOUR = "def same(x):\n    return x * 1\n"
LATE = "def also(x):\n    return x * 1.0\n"
FILES = {"edited": MODULE, "package/neighbour": NEIGHBOUR, "package/late": LATE}


@pytest.fixture
def module_after(tmp_path, monkeypatch):
    def load(old="", new=""):
        (folder := tmp_path / str(len([*tmp_path.iterdir()]))).mkdir()
        monkeypatch.syspath_prepend(folder)
        (folder / "package").mkdir()
        for name in ("edited", "package", "package.neighbour", "package.late"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        for name, text in FILES.items():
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
        ("x * 1\n", "x / 1\n", True),
        ("x * 1.0", "x / 1.0", True),
        ("* 0.0", "* 0", True),
        *((number, "99", True) for number in ("10", "30", "40", "50", "60")),
        ("70", "99", False),
        ("The docstring", "Another", False),
        ("x: 2 * x", "x: 3 * x", True),
        ("reference=", "rtol=0.1, reference=", True),
    ],
)
def test_only_an_edit_of_what_runs_changes_the_key(module_after, old, new, is_stale):
    assert old in "".join(FILES.values())
    assert (key_of(module_after()) != key_of(module_after(old, new))) == is_stale


def test_the_key_is_the_same_after_a_call_and_in_every_release(module_after):
    before = key_of(module := module_after())
    assert module.twice([1.0]) == [2]
    assert key_of(module) == before == "twice(f32[4])#024b3dde12642ec6"
