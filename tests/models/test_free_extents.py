"""Models whose files leave extents free, beside ONNX Runtime."""

import json
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import autotune
from autotune.compiler.graph.importers import open_model
from autotune.compiler.transforms.attention import attention_in
from autotune.models import builds
from autotune.models.network import Network, tunable
from tests.models.freeze_tflite import f
from tests.models.support import assert_same
from tests.models.test_onnx import exported, saved  # noqa: F401
from tests.support import THOROUGH

# It adds a slice of a table of positions, splits heads by shape arithmetic, and divides by a size.
ENCODER = """g (float[1,length,8] x) => (float[2,length,4] y, float[1,8] pooled, int64[3] shape) {
    zero = Constant<value = int64[1] {0}>()  one = Constant<value = int64[1] {1}>()
    heads = Constant<value = int64[2] {2, -1}>()
    shape = Shape(x)  n = Gather(shape, one)
    positions = Slice(table, zero, n, zero)  placed = Add(x, positions)  p = MatMul(placed, w)
    split = Concat<axis = 0>(n, heads)  r = Reshape(p, split)  y = Transpose<perm = [1, 0, 2]>(r)
    total = ReduceSum<keepdims = 0>(p, one)  count = Cast<to = 1>(n)  pooled = Div(total, count)
}"""
DECODER = """g (float[1,2,new,4] x, float[1,2,past,4] old)
=> (float[1,2,new,4] y, float[1,2,t,4] kept) {
    k = MatMul(x, w)  kept = Concat<axis = 2>(old, k)  t = Transpose<perm = [0, 1, 3, 2]>(kept)
    s = MatMul(x, t)  p = Softmax<axis = -1>(s)  y = MatMul(p, kept)
}"""


@pytest.fixture
def encoder(saved):  # noqa: F811
    return saved(ENCODER, table=f(40, 8), w=f(8, 8))


@pytest.fixture
def decoder(saved):  # noqa: F811
    return saved(DECODER, w=f(4, 4))


def checked(model, path, *inputs):
    session = onnxruntime.InferenceSession(path)
    wanted = session.run(None, dict(zip(model.inputs, inputs, strict=True)))
    assert_same(found := model.run(*inputs), wanted, 1e-4, 1e-4)
    return found


def built(model):
    return [own.matcher.signature for own in model._builds._builds]


def layers_of(path, build):
    known = {own.key: own for own in Network(open_model(path), build.matcher.signature).calls}
    return [known[layer.key] for layer in build.executor.layers]


def test_a_few_builds_serve_every_length(encoder, target):
    model = autotune.load_model(encoder, None, target)
    for length in (9, 5, 16, 1, 40, 17, 11, 33, 33):
        checked(model, encoder, f(1, length, 8))
    assert {repr(own[0].shape[1]) for own in built(model)} == {"1", "length[5:16]", "length[17:40]"}
    with pytest.raises(autotune.Error, match="broadcast"):  # the table is too short
        model.run(f(1, 41, 8))
    checked(model, encoder, f(1, 12, 8))


@pytest.mark.parametrize(
    "target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu(real=not THOROUGH))]
)
def test_a_cache_grows_with_one_copy_and_few_builds(decoder, target):
    model, cache = autotune.load_model(decoder, None, target), f(1, 2, 0, 4)
    for new in (5, *[1] * 14):
        _, cache = checked(model, decoder, f(1, 2, new, 4), cache)
    assert len(built(model)) == 3
    layers = layers_of(decoder, model._builds._builds[0])
    as_long = [own for own in layers if own.output.elements > 2 * 4 * 16]
    assert len(as_long) == 1
    assert sum(bool(attention_in(own.definition)) for own in layers) == 1


def test_a_call_that_breaks_a_guessed_relation_gets_its_own_build(decoder):
    model = autotune.load_model(decoder, None)
    for new, past in ((6, 6), (7, 7), (6, 9), (8, 5)):
        checked(model, decoder, f(1, 2, new, 4), f(1, 2, past, 4))
    assert len(built(model)) == 2


def test_a_range_is_tuned_once_for_all_its_lengths(encoder, cli, db):
    done = cli("tune", encoder, "--shape", "length=3:12", "--trials", 12, "--db", db)
    assert done.code == 0, done.err
    model = autotune.load_model(encoder, db, shapes={"length": "3:12"}, strict=True)
    assert len(built(model)) == 2
    for length in (3, 4, 5, 12, 16):
        checked(model, encoder, f(1, length, 8))
    assert len(built(model)) == 2
    with pytest.raises(autotune.Error, match="no exact record"):
        model.run(f(1, 17, 8))


def test_the_records_of_one_fixed_length_still_apply(encoder, db):
    autotune.tune(encoder, shapes={"length": 7}, trials=12, db=db)
    model = autotune.load_model(encoder, db)
    for length in (6, 7, 8):
        checked(model, encoder, f(1, length, 8))
    fixed, ranged = sorted(
        model._builds._builds, key=lambda own: len(own.executor.plan.tuned_sizes)
    )
    assert {layer.choice["origin"] for layer in fixed.executor.layers} == {"tuned"}
    assert ranged.matcher.signature[0].shape[1].bounds == (5, 16)


def test_a_night_tunes_the_bucket_that_a_model_missed(encoder, cli, db, tmp_path):
    autotune.load_model(encoder, None, record_misses=tmp_path / "misses").run(f(1, 9, 8))
    autotune.Library(None, record_misses=tmp_path / "misses").flush()
    (file,) = (tmp_path / "misses").iterdir()
    first = json.loads(file.read_text().splitlines()[0])
    assert (first["version"], first["shapes"]) == (2, {"x": [1, "length[5:16]", 8]})
    (job := tmp_path / "job.toml").write_text(
        'db = "tuned.db"\nmisses = ["misses"]\ntrials_per_night = 1\n'
    )
    assert cli("nightly", job).code == 0
    checked(autotune.load_model(encoder, db, strict=True), encoder, f(1, 15, 8))


def test_a_call_that_is_ready_does_not_wait_for_a_build(encoder, monkeypatch):
    model, x = autotune.load_model(encoder, None), f(1, 9, 8)
    (first, *_), building, answered = model.run(x), threading.Event(), threading.Event()
    executor, waits = builds.Executor, []

    def slowly(*given):
        building.set()
        waits.append(answered.wait(60))
        return executor(*given)

    monkeypatch.setattr(builds, "Executor", slowly)
    (other := threading.Thread(target=model.run, args=[f(1, 20, 8)])).start()
    assert building.wait(60)
    found = model.run(x[:, :6])
    answered.set()
    other.join()
    assert waits == [True]
    assert_same(found[:1], [first[:, :6]])


@pytest.mark.parametrize("shape", ["length=9:3", "length=0:9", "length=1:", "length=a+b"])
def test_a_bad_range_is_refused(encoder, cli, shape):
    done = cli("tune", encoder, "--shape", shape)
    assert done.code == 2
    assert "range" in done.err or "1:512" in done.err


@pytest.mark.soak
def test_pytorchs_attention_is_one_layer_for_any_batch_and_length(tmp_path):
    torch = pytest.importorskip("torch")

    class Attending(torch.nn.Module):
        def forward(self, x, keep):
            q, k, v = (own.unflatten(2, (2, 4)).transpose(1, 2) for own in x.split(8, 2))
            mask = keep[:, None, None] & torch.ones(x.shape[1], x.shape[1]).tril().bool()
            found = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
            return found.transpose(1, 2).flatten(2)

    free = {name: {0: "batch", 1: "length"} for name in ("x", "keep")}
    example = torch.zeros(2, 3, 24), torch.ones(2, 3, dtype=bool)
    path = exported(tmp_path, Attending(), *example, input_names=[*free], dynamic_axes=free)
    model = autotune.load_model(path, None)
    for batch, length in ((2, 20), (3, 33), (4, 64)):
        checked(model, path, f(batch, length, 24), f(batch, length) > -1)
    assert len(built(model)) == 1
    layers = tunable(path, {"batch": 2, "length": "17:64"}).calls
    assert sum(bool(attention_in(own.definition)) for own in layers) == 1


def test_large_weights_are_read_as_protobuf_reads_them(saved):  # noqa: F811
    text = "g (float[n,300] x) => (float[n,300] y) { p = MatMul(x, w)  y = Add(p, b) }"
    path = saved(text, w=f(300, 300), b=f(300))
    checked(autotune.load_model(path, None), path, f(3, 300))
    whole = onnx.load(path).SerializeToString()
    for end in (len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:end])
        with pytest.raises(autotune.Error):
            autotune.load_model(path, None)


RESIZE = "scales = Constant<value = float[4] {{1, 1, {}}}>()  y = Resize<{}>(x, , scales)"
TO_SIZE = """s = Shape(x)  by = Constant<value = int64[4] {{0, 0, 3, -2}}>()  sizes = Add(s, by)
    y = Resize<{}>(x, , , sizes)"""
PAD = 'p = Constant<value = int64[8] {{0, 0, 2, 1, 0, 0, 3, 2}}>()  y = Pad<mode = "{}">(x, p)'
WINDOW = "kernel_shape = [3, 3], strides = [2, 2]"
ON_IMAGES = [
    "y = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(x)",
    f"y = AveragePool<{WINDOW}, pads = [1, 1, 1, 1], ceil_mode = 1>(x)",
    f"y = AveragePool<{WINDOW}, pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1>(x)",
    f"y = MaxPool<{WINDOW}, ceil_mode = 1>(x)",
    'y = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(x, k)',
    RESIZE.format("2, 2", 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'),
    RESIZE.format("0.5, 1.5", 'mode = "linear"'),
    TO_SIZE.format('mode = "nearest"'),
    TO_SIZE.format('mode = "linear", coordinate_transformation_mode = "align_corners"'),
    *(PAD.format(mode) for mode in ("reflect", "edge", "wrap")),
    """s = Shape(x)  m = Neg(s)  by = Constant<value = int64[4] {1, 1, 4, 4}>()  r = Mod(m, by)
    z = Constant<value = int64[4] {0, 0, 0, 0}>()  p = Concat<axis = 0>(z, r)  y = Pad(x, p)""",
]


def on_images(saved, body):  # noqa: F811
    text = f"g (float[1,2,h,w] x) => (float[a,b,c,d] y) {{ {body} }}"
    return saved(text, opset=19, **({"k": f(3, 2, 3, 3)} if "(x, k)" in body else {}))


@pytest.mark.parametrize("body", ON_IMAGES)
def test_one_build_serves_images_of_any_size_in_a_bucket(saved, body):  # noqa: F811
    model = autotune.load_model(path := on_images(saved, body), None)
    for size in ((17, 20), (18, 23), (19, 19), (32, 45), (64, 17)):
        checked(model, path, f(1, 2, *size))
    assert len(built(model)) == 1


@pytest.mark.soak
def test_an_operator_that_needs_each_size_is_named(saved, cli):  # noqa: F811
    model = autotune.load_model(path := on_images(saved, TO_SIZE.format('mode = "cubic"')), None)
    checked(model, path, f(1, 2, 9, 7))
    done = cli("coverage", path, "--shape", "h=17:64", "--shape", "w=17:64")
    assert done.code == 2
    assert "Resize at 'y' needs the very size" in " ".join(done.err.split())


def test_equal_sizes_find_the_records_of_extents_that_were_tuned_apart(saved, db, cli):  # noqa: F811
    path, shapes = on_images(saved, ON_IMAGES[3]), ["--shape", "h=17:64", "--shape", "w=17:64"]
    assert cli("tune", path, *shapes, "--trials", 1, "--db", db).code == 0
    checked(autotune.load_model(path, db, strict=True), path, f(1, 2, 20, 20))
    layers = json.loads(cli("bench", path, *shapes, "--db", db, "--json").out)["layers"]
    assert {layer["origin"] for layer in layers} == {"tuned"}
    assert cli("coverage", path, "--shape", "h=17:64", "--shape", "w=h").code == 0


@pytest.mark.parametrize("middle", [1, 5])
@pytest.mark.parametrize("node", ["Softmax(x)", "CumSum(x, axis)", "ArgMax<axis = 2>(x)"])
def test_a_lone_operator_on_rows_takes_a_free_batch_before_fixed_axes(saved, node, middle):  # noqa: F811
    """Its kernel is for the flattened rows, whose number is a multiple of the model's own size."""
    path = saved(f"g (float[n,{middle},7] x) => (y) {{ y = {node} }}", axis=np.array(2))
    model = autotune.load_model(path)
    for batch in (2, 4, 3):
        checked(model, path, f(batch, middle, 7))
    assert len(built(model)) == 1
