import os
import sys
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.compiler.codegen import pipeline
from autotune.compiler.codegen.binary import Binary
from autotune.compiler.runtime import codecache, disk_cache
from autotune.compiler.runtime.binaries import binary_of
from autotune.compiler.runtime.devices import find_target
from autotune.search_space.users import template_of
from tests.support import AVX2, AVX512, run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    autotune.Library(None).sum(np.ones(3))  # the runtime's own entry goes elsewhere
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def plan_of(text, target=AVX2, **changes):
    template = template_of(autotune.workload(text), target)
    return template.plan(template.space.default | changes)


def test_a_second_process_compiles_nothing_whatever_its_hash_seed(folder):
    script = (
        "import autotune, sys, numpy as np\n"
        "library, x = autotune.Library(None), np.eye(9, dtype='f4')\n"
        "print(library.argmax(x, 1)[5], library.topk(x, 2)[1][6, 0], library.softmax(x).shape)\n"
        "print('autotune.compiler.lowering' in sys.modules)"
    )
    first, second = (
        run([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}).stdout
        for seed in "12"
    )
    assert (first, second) == ("5 6 (9, 9)\nTrue\n", "5 6 (9, 9)\nFalse\n")


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: b"",
        lambda d: d[:-9],
        lambda d: d[:-99] + bytes([d[-99] ^ 1]) + d[-98:],
        bytes.upper,
    ],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    x = np.arange(50, dtype="f4")
    autotune.Library(None).sum(x)
    (entry,) = entries(folder)
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert autotune.Library(None).sum(x) == 1225
    assert entry.read_bytes() == whole


def test_an_entry_under_another_name_is_not_believed(folder):
    x = np.arange(50, dtype="f4")
    autotune.Library(None).sum(x), autotune.Library(None).max(x)
    one, other = entries(folder)
    one.write_bytes(other.read_bytes())
    assert (autotune.Library(None).sum(x), autotune.Library(None).max(x)) == (1225, 49)


def test_all_that_affects_the_code_is_in_the_key_and_the_thread_count_is_not(folder, monkeypatch):
    monkeypatch.setattr(pipeline, "compile_plan", lambda *_: Binary(b"code", 0))
    plan = plan_of(text := "var(f32[64,9000], axis=1)")
    for arguments in [
        (plan, AVX2),
        (plan, replace(AVX2, threads=7)),
        (plan, AVX512),
        (plan, replace(AVX2, lacks=frozenset({"bmi2"}))),
        (plan_of(text, prefetch=512), AVX2),
        (plan_of("var(f32[64,9000], axis=1, ddof=1)"), AVX2),
        (plan_of("var(f32[64,9001], axis=1)"), AVX2),
    ]:
        binary_of(*arguments, keep=True)
    monkeypatch.setattr(codecache, "compiler_version", lambda: "another version")
    binary_of(plan, AVX2, keep=True)
    assert len(entries(folder)) == 7


def test_a_gpu_binary_comes_back_whole(folder):
    target = find_target("cuda")
    plan = plan_of("softmax(f32[2:9,90000], axis=1)", target)
    made, read = (binary_of(plan, target, keep=True) for _ in range(2))
    assert made == read
    assert made.launches[0].chunks


def test_the_size_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(codecache.KERNELS, "max_bytes", 400_000)
    for number in range(300):
        codecache.cached((number,), lambda: Binary(bytes(10_000), 0))
    assert 200_000 < sum(path.stat().st_size for path in entries(folder)) <= 400_000


def test_a_folder_that_others_can_write_to_is_not_used(folder, monkeypatch, caplog):
    monkeypatch.setattr(disk_cache, "_warned", [])
    assert codecache.cached((1,), lambda: Binary(b"first", 0)).code == b"first"
    (folder / "code").chmod(0o777)
    for _ in range(2):
        assert codecache.cached((1,), lambda: Binary(b"second", 0)).code == b"second"
    assert caplog.text.count("other users can write") == 1
