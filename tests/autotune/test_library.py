import gc
import json
import multiprocessing
import os
import re
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

import autotune
from autotune import te
from autotune.applying import kernel_cache as kernel_cache
from autotune.applying.dispatch import Dispatch
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.printer import format_plan
from autotune.db.records import Trial
from autotune.records import key_for, open_store
from autotune.search_space.built_in import template_for
from autotune.search_space.users import template_of
from tests.support import THOROUGH, bound_by_permissions, run

WORKLOAD = autotune.workload("argmax(f32[20,300], axis=1)")
TEMPLATE = template_for(WORKLOAD.definition, find_target())
KEY = key_for(WORKLOAD, find_target(), TEMPLATE, "warm")
CONFIG = TEMPLATE.space.neighbours(TEMPLATE.space.default)[0]
X = np.random.default_rng(0).standard_normal((20, 300), np.float32)


def record(db, key=KEY, config=CONFIG):
    with open_store(db, write=True) as store:
        store.add(key, Trial(config, "ok", 1.0))
        store.promote(key, config, 1.0, 2.0)
    return db


@pytest.fixture
def plans(monkeypatch):
    """Those that libraries build."""
    found, real = [], kernel_cache.make_kernel
    monkeypatch.setattr(
        kernel_cache, "make_kernel", lambda *a, **k: found.append(a[1]) or real(*a, **k)
    )
    return found


def stored(db, text, changes=None, **parts):
    """Record the default of a workload with some changes, as the best under a key with others."""
    workload = autotune.workload(text)
    template = template_of(workload, find_target())
    key = replace(key_for(workload, find_target(), template, "warm"), **parts)
    return record(db, key, template.space.check(template.space.default | (changes or {})))


def test_the_stored_config_is_what_runs_for_every_spelling(db, plans):
    library = autotune.Library(record(db))
    assert library.argmax(X, -1).shape == library.argmax(X, axis=1).shape == (20,)
    assert library.argmax(X, 1, keepdims=True).shape == (20, 1)
    assert library.argmax(X.reshape(4, 5, 300), 2).shape == (4, 5)
    assert [*map(format_plan, plans)] == [format_plan(TEMPLATE.plan(CONFIG))]
    assert library.stats() == {"tuned": 4, "borrowed": 0, "default": 0}


@pytest.mark.parametrize(
    ("change", "config", "explanation"),
    [
        ({"workload": "argmax(f32[21,300], axis=1)"}, CONFIG, "borrowed: never tuned.*21,300"),
        ({"workload": "argmax(f32[2,9,200], axis=2)"}, CONFIG, "borrowed: never tuned.*2,9,200"),
        ({"target": KEY.target.replace("cpu:", "cpu:Other ")}, CONFIG, "borrowed: other machine"),
        ({"target": KEY.target + "0"}, CONFIG, "borrowed: other thread count.*0, and this is"),
        ({"target": "cuda:H100:sm_90"}, CONFIG, "default: other machine"),
        ({"version": 0}, CONFIG, "default: stale template.*version 0"),
        ({}, CONFIG | {"T.unroll.k": 10**9}, "borrowed: stale config"),
        ({}, CONFIG | {"lanes": 10**9}, "borrowed: stale config"),
        ({"workload": "argmax(f32[20,300], axis=0)"}, CONFIG, "default: never tuned"),
        ({"workload": "argmax(f64[20,300], axis=1)"}, CONFIG, "default: never tuned"),
        ({"workload": "argmin(f32[20,300], axis=1)"}, CONFIG, "default: never tuned"),
        ({"workload": "argmax(f8[20,300], axis=1)"}, CONFIG, "default: never tuned"),
        ({"workload": "argmax(f32[20,300], axis=(1.5,9))"}, CONFIG, "default: never tuned"),
        ({"workload": "argmax(f32[20,301], axis=1)"}, {"rows": "x", "a": -1}, "borrowed"),
    ],
)
def test_a_record_that_is_not_for_here_is_never_called_tuned(db, change, config, explanation):
    library = autotune.Library(record(db, replace(KEY, **change), config))
    kernel = library.kernel(WORKLOAD)
    assert re.match(explanation, library.explain(WORKLOAD))
    assert library.explain(WORKLOAD) == f"{kernel.origin}: {kernel.reason}"
    assert (kernel(X) == X.argmax(1)).all()
    with pytest.raises(LookupError, match=re.escape(kernel.reason)):
        autotune.Library(db, strict=True).argmax(X, axis=1)


def test_borrowing_goes_across_shapes_then_threads_then_models(db):
    lenders = [
        ("argmax(f32[20,300], axis=1)", KEY.target.replace("cpu:", "cpu:Other ")),
        ("argmax(f32[20,301], axis=1)", KEY.target + "0"),
        ("argmax(f32[900,900], axis=1)", KEY.target),
        ("argmax(f32[30,400], axis=1)", KEY.target),
    ]
    for text, target in lenders:
        explanation = autotune.Library(stored(db, text, target=target)).explain(WORKLOAD)
        assert f"borrows from {text}" in explanation


def test_what_tuning_changed_is_borrowed_but_not_how_a_far_shape_shares_its_work(db, plans):
    stored(db, "sum(f32[64,2048], axis=1)", {"prefetch": 512, "parallel": False})
    library = autotune.Library(db, "cpu:threads=2")
    for text in ("sum(f32[48,2500], axis=1)", "sum(f32[64,20480], axis=1)"):
        library.kernel(text)
    near, far = map(format_plan, plans)
    assert "prefetch 512" in near and "prefetch 512" in far
    assert "parallel" in far
    assert "parallel" not in near or not KEY.target.endswith("threads=2")


def test_batches_of_1_to_256_rows_compile_a_handful_of_kernels(plans):
    library, rng = autotune.Library(None), np.random.default_rng(0)
    x, w = rng.standard_normal((256, 96), "f4"), rng.standard_normal(96, "f4")
    expected = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-3) * w
    for rows in range(1, 257, 1 if THOROUGH else 3):
        assert np.allclose(library.rms_norm(x[:rows], w, eps=1e-3), expected[:rows], atol=1e-5)
    for batch, tokens in ((1, 7), (3, 50), (1, 1)):
        result = library.rms_norm(x[: batch * tokens].reshape(batch, tokens, 96), w, 1e-3)
        assert np.allclose(result.reshape(-1, 96), expected[: batch * tokens], atol=1e-5)
    assert len(plans) == 5


@pytest.mark.parametrize("inner", ["", "3,"])
def test_a_range_is_tuned_in_buckets_and_its_kernel_takes_any_size_in_it(db, inner, plans):
    text = f"softmax(f32[1:7,{inner}300], axis=-1)"
    result = autotune.tune(text, trials=7, db=db)
    assert len(result.trials) == 7 and len(result.buckets) == 3
    assert {trial.status for trial in result.trials} == {"ok"}
    assert autotune.tune(text, trials=7, db=db).trials == []
    library = autotune.Library(db, strict=True)
    kernel = library.kernel(text)
    assert (kernel.origin, len(plans)) == ("tuned", 3)
    for rows in range(1, 8):
        x = np.resize(X, (rows, 3, 300) if inner else (rows, 300))
        assert np.allclose(kernel(x), np.exp(x) / np.exp(x).sum(-1, keepdims=True), atol=1e-6)
        assert (library.softmax(x) == kernel(x, out=np.empty_like(x))).all()
    assert (len(plans), library.stats()["tuned"]) == (3, 21)
    with pytest.raises(ValueError, match="has 8 rows"):
        kernel(np.resize(x, (8, *x.shape[1:])))
    with pytest.raises(LookupError, match="never tuned"):
        library.softmax(np.resize(x, (8, *x.shape[1:])))


@pytest.mark.parametrize("tuned", [[], [("1", 2), ("2:4", 4), ("17:64", 8)], [("8", 1)]])
def test_batch_invariant_gives_a_row_the_same_bits_in_any_batch(db, tuned):
    for rows, chains in tuned:
        stored(db, f"sum(f32[{rows},3000], axis=1)", {"chains": chains, "rows": 1, "streams": 1})
    x = np.random.default_rng(0).standard_normal((1100, 3000), "f4")

    def results(library):
        return {library.sum(x[:rows], axis=1)[0] for rows in (1, 2, 3, 8, 20, 64, 257, 1100)}

    library = autotune.Library(db if tuned else None, batch_invariant=True)
    whole, ranged = library.sum(x, axis=1), library.kernel("sum(f32[1:40,3000], axis=1)")
    assert results(library) == {whole[0]}
    assert (ranged(x[5:6]) == whole[5:6]).all() and (ranged(x[5:40]) == whole[5:40]).all()
    assert (library.sum(np.asfortranarray(x), axis=1) == whole).all()
    assert (library.sum(x.reshape(11, 100, 3000), axis=2).ravel() == whole).all()
    assert len(tuned) < 3 or len(results(autotune.Library(db))) > 1


def test_a_range_tuned_as_one_is_exact_for_a_batch_invariant_library(db):
    autotune.tune("sum(f32[1:20,300], axis=1)", trials=2, db=db, batch_invariant=True)
    library = autotune.Library(db, strict=True, batch_invariant=True)
    assert library.sum(X[:1], axis=1)[0] == library.sum(X, axis=1)[0]
    assert "batch_invariant" in library.explain("sum(f32[21,300], axis=1)")


def test_a_template_that_needs_its_number_of_rows_gets_code_for_each():
    @autotune.operator
    def doubled(x):
        return x * 2

    @te.template(doubled, knobs={"unused": [1]})
    def all_unrolled(s, config):
        for loop in s.output.kept:
            s.output.unroll(loop)

    x = X[:7, :3].copy()
    assert (autotune.Library(None).doubled(x) == 2 * x).all()
    with pytest.raises(ValueError, match="need its extent"):
        autotune.Library(None).kernel(doubled.workload("f32[2:4,3]"))


def test_kernels_in_memory_are_bounded_and_a_held_one_stays_valid(monkeypatch):
    monkeypatch.setattr(kernel_cache, "MAX_ENTRIES", 4)
    library = autotune.Library(None)
    held, dropped = library.kernel(WORKLOAD), weakref.ref(library.kernel("sum(f32[9])"))
    for length in range(10, 16):
        assert library.sum(np.ones(length, "f4")) == length
    gc.collect()
    assert dropped() is None
    del library
    gc.collect()
    assert (held(X) == X.argmax(1)).all()


@pytest.mark.soak
def test_a_million_calls_over_a_thousand_shapes_leave_memory_flat(tmp_path):
    library = autotune.Library(None, record_misses=tmp_path)
    arrays = [np.ones((rows, width), "f4") for rows in range(1, 251) for width in (2, 3, 4, 5)]

    def resident_after(rounds):
        for x in arrays * rounds:
            library.sum(x, axis=1)
        return psutil.Process().memory_info().rss

    before = resident_after(2)
    assert max(resident_after(100) for _ in range(10)) - before < 4 << 20
    assert library.stats()["default"] == 1_002_000


def test_threads_build_and_call_at_once_and_a_child_forked_meanwhile_does_too():
    library = autotune.Library(None)

    def right(width):
        return (library.argmax(X[:, :width], axis=1) == X[:, :width].argmax(1)).all()

    with ThreadPoolExecutor(4) as threads, warnings.catch_warnings(action="ignore"):
        results = threads.map(right, [*range(40, 48)] * 20)
        children = [
            multiprocessing.get_context("fork").Process(target=lambda: os._exit(not right(77)))
            for _ in range(3)
        ]
        for child in children:
            child.start()
        assert all(results)
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * 3
    assert library.stats()["default"] == 160


def test_a_library_opens_while_a_writer_is_in_a_transaction(db):
    with open_store(record(db), write=True) as store, store.database.transaction(write=True) as sql:
        sql.exec_driver_sql("DELETE FROM promotions")
        assert autotune.Library(db).kernel(WORKLOAD).origin == "tuned"
        script = f"import sqlite3; sqlite3.connect({str(db)!r}, 0).execute('BEGIN IMMEDIATE')"
        assert "locked" in run([sys.executable, "-c", script]).stderr  # the writer keeps its lock


def test_each_process_writes_its_own_misses_with_their_counts(db, tmp_path):
    script = f"""
import autotune, multiprocessing, numpy as np
library = autotune.Library({str(record(db))!r}, record_misses={str(tmp_path / "misses")!r})
def call(rows, times):
    for _ in range(times):
        library.argmax(np.ones((rows, 300), "f4"), axis=1)
call(20, 9), call(21, 3), library.sum(np.ones(4), keepdims=True)
child = multiprocessing.get_context("fork").Process(target=call, args=(21, 5))
child.start(), child.join()
"""
    assert run([sys.executable, "-c", script]).stderr == ""
    files = [
        [*map(json.loads, path.read_text().splitlines())]
        for path in (tmp_path / "misses").iterdir()
    ]
    assert sorted([(m["workload"], m["origin"], m["calls"]) for m in lines] for lines in files) == [
        [("argmax(f32[21,300], axis=1)", "borrowed", 3), ("sum(f64[4])", "default", 1)],
        [("argmax(f32[21,300], axis=1)", "borrowed", 5)],
    ]
    with pytest.raises(autotune.Error, match="cannot record misses"):
        autotune.Library(None, record_misses=db)


def test_a_cold_record_is_used_when_there_is_no_warm_one(db):
    assert (
        "cold" in autotune.Library(record(db, replace(KEY, cache="cold"))).kernel(WORKLOAD).reason
    )
    assert "warm" in autotune.Library(record(db)).kernel(WORKLOAD).reason


def test_the_environment_names_the_default_file(db, monkeypatch):
    assert autotune.Library().kernel(WORKLOAD).origin == "default"
    monkeypatch.setenv("AUTOTUNE_DB", str(record(db)))
    assert autotune.Library().kernel(WORKLOAD).origin == "tuned"
    assert autotune.Library(None).kernel(WORKLOAD).origin == "default"


def test_arguments_are_checked_on_every_call_as_in_numpy():
    library = autotune.Library(None)
    library.sum(X, 1)
    library.sum(X, np.int64(1))
    for options in (
        {"axis": 1.0},
        {"axis": True},
        {"axis": [1]},
        {"dtype": "f8"},
        {"where": X > 0},
        {"axis": np.array(1)},
        {"keepdims": X},
    ):
        with pytest.raises(TypeError):
            library.sum(X, **options)
    with pytest.raises(np.exceptions.AxisError):
        library.sum(X, 2)
    with pytest.raises(AttributeError, match="Did you mean 'argmax'"):
        library.argmx  # noqa: B018


def test_applying_works_from_a_read_only_home_and_imports_no_search(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    record(home / "tuned.db").chmod(0o444)
    home.chmod(0o555)
    script = (
        "import autotune, sys\n"
        f"print(autotune.Library('tuned.db').kernel({str(WORKLOAD)!r}).origin)\n"
        "autotune.Library(None).sum([1])\n"
        "print({'optuna', 'xgboost', 'sqlalchemy', 'torch'} & sys.modules.keys())"
    )
    settings = {"HOME": str(home), "AUTOTUNE_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    argv = bound_by_permissions([sys.executable, "-c", script])
    done = run(argv, cwd=home, env=os.environ | settings)
    assert done.stdout == "tuned\nset()\n"
    assert len(done.stderr.splitlines()) == done.stderr.count("AUTOTUNE_CACHE_DIR") == 1


def test_the_public_names():
    assert autotune.__all__ == [
        "Error",
        "Library",
        "build",
        "fallbacks",
        "grad",
        "load_model",
        "minimize",
        "operator",
        "space",
        "te",
        "tunable",
        "tunable_c",
        "tunable_cuda",
        "tune",
        "workload",
    ]
    assert all(callable(getattr(autotune, name)) for name in autotune.__all__ if name != "te")
    assert all(callable(getattr(autotune.te, name)) for name in autotune.te.__all__)


def test_a_large_result_shares_its_kernel_with_sizes_within_a_factor_of_two():
    dispatch = Dispatch([], find_target("cpu"))
    chosen = (
        dispatch.choose(autotune.workload(f"rms_norm(f32[{n},1024])")) for n in (1500, 2049, 4096)
    )
    assert [choice.workload.rows.extent.bounds for choice in chosen] == [
        (1025, 4096),
        (2049, 4096),
        (2049, 4096),
    ]
