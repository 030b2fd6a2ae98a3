"""Named ranges as users meet them: in text, definitions, records, misses, nights and PyTorch."""

import json
import numbers

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune import te
from autotune.applying import kernel_cache
from autotune.compiler.workloads.buckets import buckets
from autotune.records import read_bests
from tests.search_space.test_attention import arrays, expected

COLUMNS = "sum(f32[3,n[5:40]], axis=1)"


@pytest.fixture
def built(monkeypatch):
    """The workloads that libraries build code for."""
    found, make = [], kernel_cache.make_kernel
    monkeypatch.setattr(
        kernel_cache,
        "make_kernel",
        lambda *given, **how: found.append(given[0]) or make(*given, **how),
    )
    return found


def test_a_key_does_not_depend_on_names_or_on_where_the_bounds_are():
    texts = [
        "matmul(f32[4,k[2:9]], f32[k,cols[1:30]])",
        "matmul(f32[4,DEPTH], f32[depth[2:9],w[1:30]])",
        "matmul(f32[4, b[2 : 9]], f32[b[2:9], a[1:30]])",
    ]
    first, *others = map(autotune.workload, texts)
    assert {each.key for each in others} == {first.key}
    assert autotune.workload(str(first)) == first
    assert autotune.workload("sum(f32[b[1:8],4], axis=1)").key == "sum(f32[1:8,4], axis=1)"


def test_each_range_is_cut_into_buckets():
    parts = buckets(autotune.workload("matmul(f32[4,k[3:9]], f32[k,w[1:4]])"))
    assert [[(s.low, s.high) for s in part.symbols] for part in parts] == [
        [(3, 4)],
        [(3, 4), (2, 4)],
        [(5, 9)],
        [(5, 9), (2, 4)],
    ]
    with pytest.raises(autotune.Error, match="limit is 256"):
        autotune.Library(None).kernel("sum(f32[a[1:9999],b[1:9999],c[1:9999]])")


def test_a_definition_uses_an_extent_as_a_value(target):
    @autotune.operator
    def centred_then_reversed(x):
        n = x.shape[1]
        mean = te.sum(x, axis=1) / n
        return te.compute(
            (x.shape[0], n + 1),
            lambda i, j: te.where(j < n, x.get(i, n - 1 - j, fill=0) - mean[i], n**0.5),
        )

    kernel = autotune.Library(None, target).kernel("centred_then_reversed(f32[2,n[5:16]])")
    for n in (5, 11, 16):
        (x,) = arrays((2, n))
        wanted = np.c_[x[:, ::-1] - x.mean(1, keepdims=True), np.full(2, n**0.5)]
        assert_allclose(kernel(x), wanted, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[1] == 8 else x,
        lambda x: x * 2 if x.shape[1] > 8 else x,
        lambda x: sum(x[:, j] for j in range(x.shape[1])),
    ],
)
def test_a_definition_cannot_branch_on_an_extent_that_its_range_leaves_open(function):
    function.__name__ = "branching"
    with pytest.raises(autotune.Error, match=r"not known until the kernel runs: it has n\[5:16\]"):
        autotune.operator(function).workload("f32[2,n[5:16]]")


def test_arrays_outside_the_range_or_at_odds_are_refused():
    kernel = autotune.Library(None).kernel("matmul(f32[2,k[5:16]], f32[k,3])")
    with pytest.raises(autotune.Error, match="k = 17"):
        kernel(*arrays((2, 17), (17, 3)))
    with pytest.raises(autotune.Error, match=r"input 2 of 2 is f32\[7,3\].*f32\[6,3\]"):
        kernel(*arrays((2, 6), (7, 3)))
    with pytest.raises(autotune.Error, match=r"at least 2 dimension\(s\) as input 1"):
        kernel(*arrays((6,), (6, 3)))


def test_a_ranges_records_serve_every_size_in_it(db):
    result = autotune.tune(COLUMNS, trials=4, db=db)
    assert len(result.buckets) == len(read_bests(db)) == 2
    library = autotune.Library(db, strict=True)
    for n in (5, 16, 17, 40):
        (x,) = arrays((3, n))
        assert_allclose(library.sum(x, axis=1), x.sum(1), atol=1e-5)
        assert_array_equal(library.kernel(COLUMNS)(x), library.sum(x, axis=1))
    with pytest.raises(autotune.Error, match="no exact record"):
        library.sum(np.ones((3, 41), "f4"), axis=1)


def test_a_decoding_loop_stops_compiling(built):
    library = autotune.Library(None)
    q, k, v = arrays((1, 4, 1, 32), *[(1, 2, 1024, 32)] * 2)
    for n in (*range(600, 612), 1024):  # views of a cache, and then all of it
        given = (q, k[:, :, :n], v[:, :, :n])
        assert_allclose(library.attention(*given), expected(*given), atol=1e-5)
    assert [bool(each.symbols) for each in built] == [False, False, False, True]


def test_a_function_that_needs_each_size_is_built_for_each(built):
    @autotune.operator
    def middle(x):
        return x[:, int(x.shape[1]) // 2]

    library = autotune.Library(None)
    for n in range(5, 11):
        (x,) = arrays((3, n))
        assert_array_equal(library.middle(x), x[:, n // 2])
    assert len(built) == 6


def test_a_night_tunes_the_buckets_that_were_missed(cli, db, tmp_path):
    library = autotune.Library(None, record_misses=tmp_path / "misses")
    library.kernel(COLUMNS)(np.ones((3, 30), "f4"))
    library.flush()
    (job := tmp_path / "job.toml").write_text(
        'db = "tuned.db"\nmisses = ["misses"]\ntrials_per_night = 2\n'
    )
    done = cli("nightly", job, "--json")
    assert (done.code, json.loads(done.out)["trials"]) == (0, 2)
    lines = autotune.Library(db).explain(COLUMNS).splitlines()
    assert [line.split(": ")[1] for line in lines] == ["borrowed", "tuned"]


def test_pytorch_compiles_one_graph_for_every_size():
    torch = pytest.importorskip("torch")
    kernel = autotune.Library(None).kernel("matmul(f32[2,k[5:16]], f32[k,2*k+1])")
    product, graphs = kernel.register_torch_op("tests::ranged"), []

    @torch.compile(dynamic=True, fullgraph=True, backend=lambda own, _: graphs.append(own) or own)
    def padded(a, b):
        return torch.nn.functional.pad(found := product(a, b), (0, found.shape[1]))

    for k in (6, 9, 16):
        a, b = torch.randn(2, k), torch.randn(k, 2 * k + 1)
        torch.testing.assert_close(padded(a, b), torch.cat([a @ b, 0 * a @ b], 1))
    assert len(graphs) == 1


@pytest.mark.parametrize(
    "value",
    [
        lambda x, n: x * n**-0.5,
        lambda x, n: x / np.sqrt(n),
        lambda x, n: x * n**-1 + (n / 2) ** 2,
        lambda x, n: x + (n >> 1) * (n & 1),
        lambda x, n: x[:, n // 2 :] * 2,
        lambda x, n: x * 2 if isinstance(n, int) and isinstance(n, numbers.Integral) else x,
    ],
)
def test_a_range_gives_what_each_size_does_in_numpy(value):
    @autotune.operator
    def sized(x):
        return value(x, x.shape[1])

    kernel = autotune.Library(None).kernel("sized(f32[2,n[4:9]])")
    for n in (4, 7, 8):
        (x,) = arrays((2, n))
        assert kernel(x).dtype == np.float32
        assert_allclose(kernel(x), value(x, n), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "value",
    [
        lambda x, n: x + n,  # u8 up to 255, and then i64
        lambda x, n: te.compute(
            x.shape, lambda i, j: (x[i, j] + te.maximum(j + 1, 3)).astype("f32")
        ),
        lambda x, n: x * 2 if n in {201, 256} else x,
        lambda x, n: x * {256: 2}.get(n, 1),
    ],
)
def test_sizes_that_would_differ_share_no_kernel(value, built):
    @autotune.operator
    def sized(x):
        return value(x, x.shape[1])

    with pytest.raises(autotune.Error, match=r"it has n\[200:300\]"):
        sized.workload("u8[1,n[200:300]]")
    library = autotune.Library(None)
    for n in (253, 254, 255, 256):
        x = np.full((1, n), 250, "u1")
        assert_array_equal(library.sized(x), autotune.Library(None).sized(x), strict=True)
    assert not any(each.symbols for each in built)


def test_same_padding_and_ceil_mode_follow_each_size():
    for text in (
        "conv2d(f32[1,3,h[5:12],9], f32[4,3,3,3], stride=2, padding='same')",
        "max_pool2d(f32[1,3,h[5:12],9], 3, stride=2, padding=1, ceil_mode=True)",
        "avg_pool2d(f32[1,3,h[5:12],9], 3, stride=3, padding=1, ceil_mode=True)",
    ):
        kernel = autotune.Library(None).kernel(text)
        for h in (5, 6, 7, 12):
            sized = autotune.workload(text.replace("h[5:12]", str(h)))
            given = arrays(*(own.shape for own in sized.inputs))
            assert_allclose(kernel(*given), autotune.build(sized, {})(*given), atol=1e-5)


def test_a_night_tunes_a_loops_first_sizes_as_their_bucket(cli, tmp_path):
    library = autotune.Library(None, record_misses=tmp_path / "misses")
    for n in range(20, 26):
        library.sum(np.ones((3, n), "f4"), axis=1)
    library.flush()
    (job := tmp_path / "job.toml").write_text('db = "tuned.db"\nmisses = ["misses"]\n')
    (only,) = json.loads(cli("nightly", job, "--dry-run", "--json").out)["workloads"]
    assert (only["workload"], only["weight"]) == ("sum(f32[3,n[17:64]], axis=1)", 6)


def test_a_block_stages_one_row_of_any_length():
    config = {"finish.column_threads": 1, "finish.row_threads": 1, "T.staged": True}
    kernel = autotune.build("sum(f32[3,n[18:65]], axis=1)", config, "cuda-sim")
    (x,) = arrays((3, 20))
    assert_allclose(kernel(x), x.sum(1), atol=1e-5)
