"""Exported models, linked by a C compiler, give the bits of `model.run`."""

import ctypes
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.exporting.header import Status
from autotune.exporting.targets import PROCESSORS
from tests.matrix.aarch64 import COMPILER, QEMU, emulator
from tests.matrix.test_aarch64_exports import MAIN
from tests.models.flatbuffers_by_hand import Graph
from tests.models.flatbuffers_by_hand import written as flatbuffer
from tests.models.freeze_tflite import In, f
from tests.models.random_exports import fault_in_reuse
from tests.models.test_free_extents import DECODER, ENCODER
from tests.models.test_onnx import saved  # noqa: F401
from tests.models.test_onnx_quantized import saved as written
from tests.models.test_onnx_state import freed, one_node
from tests.models.test_tflite import CASES, PUBLIC, frozen
from tests.support import in_soak, run

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no cc")

FLAGS = ["-Wall", "-Werror", "-Wl,--fatal-warnings", "-lpthread", "-lm"]
CONTROL = [name for name in CASES if name.startswith(("if.", "while."))]
NUMBERS = count()

# Each iteration swaps two arrays and keeps a third, inside a loop whose end the data decides.
SWAPPING = """g (int64 turns, float[3] a, float[3] b) => (float[3] c, float[3] d, float[3] e) {
    yes = Constant<value = bool {1}>()
    c, d, e = Loop<body = turn (int64 i, bool on, float[3] p, float[3] q, float[3] r)
    => (bool more, float[3] q, float[3] s, float[3] r) {
        more = Identity(on)
        s = Loop<body = inner (int64 j, bool go, float[3] u) => (bool still, float[3] v) {
            still = Identity(go)  v = Add(u, q)
        }>(i, yes, p)
    }>(turns, yes, a, b, b)
}"""
CONVOLVING = """g (float[1,48,8,9] x) => (float[1,8,8,9] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, wide)  r = Relu(c)  y = Conv(r, narrow)
}"""


@pytest.fixture
def exported(cli, tmp_path):
    """Exports a file, and gives its C function, which takes arrays, sizes and None."""

    def export(path, *flags):
        done = cli("export", path, "--name", "net", "-o", tmp_path, *flags)
        assert done.code == 0, done.err
        (tmp_path / "use.c").write_text('#include "net.h"\n')
        library = tmp_path / f"net{next(NUMBERS)}.so"
        built = run(["cc", "-shared", "use.c", "net.o", *FLAGS, "-o", library], cwd=tmp_path)
        assert built.returncode == 0, built.stderr
        function = ctypes.CDLL(str(library)).net
        return lambda *given: function(
            *(
                ctypes.c_int64(own.ctypes.data if hasattr(own, "ctypes") else own or 0)
                for own in given
            )
        )

    return export


def assert_same_bits(net, model, inputs, *more):
    expected = model.run(*inputs)
    padded = [np.full(own.nbytes + 8, 0xA5, np.uint8) for own in expected]
    assert net(*inputs, *padded, *more) == Status.OK
    for found, own in zip(padded, expected, strict=True):
        assert found.tobytes() == own.tobytes() + b"\xa5" * 8


@pytest.mark.parametrize("name", [own if own in CONTROL else in_soak(own) for own in CASES])
def test_a_frozen_file(name, exported):
    path, inputs, _ = frozen(name)
    assert_same_bits(exported(path), autotune.load_model(path), inputs)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph(seed, tmp_path):
    assert not fault_in_reuse(seed, tmp_path)


def test_what_loops_carry_outlives_an_iteration(saved, exported):  # noqa: F811
    net, model = exported(path := saved(SWAPPING)), autotune.load_model(path)
    for turns in range(6):
        assert_same_bits(net, model, [np.array(turns), f(3), f(3)])


def test_weights_are_transformed_and_packed_by_whichever_thread_is_first(saved, exported, tmp_path):  # noqa: F811
    path = saved(CONVOLVING, wide=f(512, 48, 3, 3), narrow=f(8, 512, 1, 1))
    net, model = exported(path), autotune.load_model(path)
    assert "winograd" in model._builds._builds[0].executor.layers[1].key
    assert (tmp_path / "net.o").stat().st_size < path.stat().st_size + 100_000
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda x: assert_same_bits(net, model, [x]), f(24, 1, 48, 8, 9)))


def test_a_range_serves_each_length_and_no_other(saved, exported, tmp_path):  # noqa: F811
    path = saved(ENCODER, table=f(40, 8), w=f(8, 8))
    net = exported(path, "--shape", "length=1:12")
    text = (tmp_path / "net.h").read_text()
    assert (
        "int net(const float *x, float *out0, float *out1, int64_t *out2, int64_t length);" in text
    )
    assert "out0: f32[2,length,4]" in text
    model = autotune.load_model(path, shapes={"length": "1:12"})
    for length in range(1, 13):
        assert_same_bits(net, model, [f(1, length, 8)], length)
    x, out = f(1, 16, 8), np.zeros(999)
    for given in ((x, out, out, out, 0), (x, out, out, out, 13), (x, out, None, out, 3)):
        assert net(*given) == Status.BAD_ARGUMENT
    assert not out.any()


def test_the_header_has_the_files_names_as_text(exported, tmp_path):
    name = "a*/b\\\n??/"
    node = onnx.helper.make_node("Neg", [name], ["scores"])
    exported(written(tmp_path / "net.onnx", [node], {name: f(3)}, {}, ["scores"]))
    text = (tmp_path / "net.h").read_text()
    assert 'in0: f32[3], called "a_/b____/"' in text
    assert 'out: f32[3], called "scores"' in text


def test_the_header_has_scales_and_zero_points(exported, tmp_path):
    graph = Graph()
    x = graph.input(np.ones(3, np.int8), Name="x", scale=[0.1], zero=[-7])
    (path := tmp_path / "net.tflite").write_bytes(
        flatbuffer(graph.giving(graph.op("DEQUANTIZE", x)))
    )
    exported(path)
    main = "int main(void) { return net_x_SCALE != 0.1f || 1 - net_x_ZERO_POINT != 8; }"
    (tmp_path / "use.c").write_text(f'#include "net.h"\n{main}')
    for command in (["cc", "use.c", *FLAGS], ["./a.out"]):
        assert (done := run(command, cwd=tmp_path)).returncode == 0, done.stderr


def test_a_failed_export_leaves_the_earlier_header(cli, tmp_path):
    (tmp_path / "total.h").write_text("earlier")
    (tmp_path / "total.o").mkdir()
    assert "cannot write 'total.o'" in cli("export", "sum(f32[8])", "--name", "total").err
    assert (tmp_path / "total.h").read_text() == "earlier"
    assert not [*tmp_path.glob(".*.draft")]


def test_a_cache_grows_by_two_sizes(saved, exported):  # noqa: F811
    path, shapes = saved(DECODER, w=f(4, 4)), {"new": "2:4", "past": "5:9"}
    net = exported(path, *(f"--shape={name}={own}" for name, own in shapes.items()))
    model = autotune.load_model(path, shapes=shapes)
    for new, past in ((2, 9), (4, 5)):
        assert_same_bits(net, model, [f(1, 2, new, 4), f(1, 2, past, 4)], new, past)


def test_the_header_says_where_a_shape_has_another_formula(saved, exported, tmp_path):  # noqa: F811
    path = saved(
        "g (float[n] x) => (float[m] y) { y = Slice(x, start, end) }",
        start=np.array([0]),
        end=np.array([8]),
    )
    net, model = exported(path, "--shape", "n=5:16"), autotune.load_model(path)
    assert re.search(r"But with n from 5 to \d, out: f32\[n\]", (tmp_path / "net.h").read_text())
    for size in (5, 8, 9, 16):
        assert_same_bits(net, model, [f(size)], size)


def test_a_recurrent_layer_stacks_any_number_of_steps(exported, tmp_path):
    path, _ = one_node(
        tmp_path, "LSTM", [In(f(5, 1, 3)), f(1, 16, 3), f(1, 16, 4)], 3, hidden_size=4
    )
    net = exported(freed(path, 0), "--shape", "n0=5:16")
    model = autotune.load_model(path, shapes={"n0": "5:16"})
    for steps in (5, 16):
        assert_same_bits(net, model, [f(steps, 1, 3)], steps)


def test_state_lasts_until_it_is_zeroed(saved, exported, tmp_path):  # noqa: F811
    path = saved("g (float[5] x) => (float[5] y) { y = RandomUniformLike<seed = 3.0>(x) }")
    net, model = exported(path), autotune.load_model(path)
    size = int(re.search(r"#define net_STATE_BYTES (\d+)", (tmp_path / "net.h").read_text())[1])
    for _ in range(2):
        state = np.zeros(size, np.uint8)
        for _ in range(3):
            assert_same_bits(net, model, [f(5)], state)
        model.reset()
    assert net(f(5), f(5), None) == Status.BAD_ARGUMENT


def test_an_index_out_of_range_writes_nothing(saved, exported):  # noqa: F811
    path = saved("g (int64[2] ids) => (float[2,3] y) { y = Gather(w, ids) }", w=f(4, 3))
    net, out = exported(path), np.zeros((2, 3), np.float32)
    assert net(np.array([1, 4]), out) == Status.BAD_INDEX
    assert not out.any()
    assert_same_bits(net, autotune.load_model(path), [np.array([3, -1])])


@pytest.mark.parametrize(
    ("body", "flags", "cause"),
    [
        ("y = Neg(x)", [], "Give each with --shape"),
        ("y = Neg(x)", ["--shape", "n=3", "--strict"], "no exact record"),
        ("y = Neg(x)", ["--shape", "n=3", "--target", "cuda"], "for a CPU"),
        ("y = Neg(x)", ["--shape", "n=3", "--target", "cpu:arch64"], "aarch64"),
        ("y = Neg(x)", ["--shape", "n=3", "--batch-invariant"], "one workload"),
        ("y = NonZero(x)", ["--shape", "n=3"], "comes from its data"),
        ("y = Det(x)", ["--shape", "n=3"], "Det"),
    ],
)
def test_what_cannot_be_exported_writes_nothing(body, flags, cause, saved, cli, tmp_path):  # noqa: F811
    path = saved(f"g (float[n] x) => (float[m] y) {{ {body} }}")
    done = cli("export", path, "--name", "net", "-o", tmp_path / "out", *flags)
    assert done.code and cause in done.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", PROCESSORS)
def test_an_export_for_another_processor(name, cli, tmp_path):
    text = "matmul(f32[9,33], f32[33,17])"
    done = cli("export", text, "--name", "net", "--target", f"cpu:{name}", "--json")
    assert json.loads(done.out)["files"] == ["net.h", "net.o"]
    assert (tmp_path / "net.o").read_bytes()[18] == (183 if "aarch64" in name else 62)  # e_machine
    assert ("avx512f" in (tmp_path / "net.h").read_text()) == ("v4" in name)


@pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(QEMU) and PUBLIC),
    reason="it needs qemu, a cross compiler and AUTOTUNE_MODELS",
)
@pytest.mark.parametrize("name", ["aarch64", in_soak("aarch64+dotprod"), in_soak("aarch64+i8mm")])
def test_an_int8_model_on_aarch64(name, cli, tmp_path):
    path = PUBLIC[0].with_name("quantised") / "kws_ref_model.tflite"
    assert cli("export", path, "--name", "exported", "--target", f"cpu:{name}").code == 0
    x = np.random.default_rng(0).integers(-20, 120, (1, 49, 10, 1), np.int8)
    (expected,) = autotune.load_model(path).run(x)
    x.tofile(tmp_path / "x"), np.zeros_like(expected).tofile(tmp_path / "y")
    (tmp_path / "main.c").write_text(MAIN % "mapped(names[1]), mapped(names[2])")
    for command in (
        [COMPILER, "main.c", "exported.o", *FLAGS],
        [*emulator("max"), "./a.out", "x", "y"],
    ):
        assert (done := run(command, cwd=tmp_path)).returncode == 0, done.stderr
    assert_array_equal(np.fromfile(tmp_path / "y", np.int8), expected[0])
