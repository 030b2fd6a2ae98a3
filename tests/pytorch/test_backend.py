"""torch.compile's backend beside eager mode."""

import copy
import json
import zipfile
from collections import Counter

import pytest

import autotune

torch = pytest.importorskip("torch")
nn, F, same = torch.nn, torch.nn.functional, torch.testing.assert_close


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The network of each build so far."""
    from autotune.compiling import fallbacks
    from autotune.models.compiling import ModelCompiler

    made, add = [], ModelCompiler.compiled
    monkeypatch.setattr(
        ModelCompiler,
        "compiled",
        lambda self, own, builder: made.append(own) or add(self, own, builder),
    )
    monkeypatch.setattr(fallbacks, "_reasons", {})
    torch.compiler.reset()
    torch.manual_seed(0)
    return made


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="autotune", dynamic=dynamic, options=options)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))


@torch.no_grad()
def test_a_convolutional_network_runs_on_kernels_alone(builds):
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    module = nn.Sequential(*layers, nn.Conv2d(8, 4, 1)).eval()
    module[1].running_mean.normal_()
    x = torch.randn(2, 3, 12, 12)
    for own in (x, x.contiguous(memory_format=torch.channels_last)):
        same(compiled(module)(own), module(own), check_stride=True)
    assert (autotune.fallbacks(), len(builds)) == ({}, 2)


@torch.no_grad()
@pytest.mark.parametrize(("shape", "padding"), [((1, 9, 8), 1), ((2, 7, 11), (0, 2))])
def test_a_wide_convolution_takes_winograds_transforms(shape, padding, builds):
    module, x = nn.Conv2d(48, 56, 3, padding=padding), torch.randn(shape[0], 48, *shape[1:])
    x[0, 5, [0, 3, -1], [0, 4, -1]] = torch.nan  # which reaches only the windows that hold it
    same(compiled(module)(x), module(x), equal_nan=True)
    assert any("winograd" in layer.name for layer in builds[0].calls)


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_narrow_convolution_with_no_bias_stays_narrow(dtype):
    module, x = nn.Conv2d(2, 3, 3, bias=False).to(dtype), torch.randn(1, 2, 5, 5, dtype=dtype)
    same(compiled(module)(x), module(x))
    assert not autotune.fallbacks()


def test_the_operators_that_opinfo_has_no_samples_of(builds):
    def written(x, y, index):
        return (x + 1).copy_(y) * 2, x.scatter(1, index, 2.5)

    given = torch.randn(3, 4), torch.arange(4), torch.tensor([[3, 0], [1, 1]])
    same(compiled(written)(*given), written(*given))
    assert {"copy", "scatter.value"} <= builds[0].source.operators.keys()


def test_what_kernels_lack_stays_in_pytorch_in_its_order(builds):
    def mixed(x):
        first = F.dropout(x.exp(), 0.5)
        return (first + torch.rand(6)).lgamma() * 2, x[x > 0].sum(), torch.fft.rfft(x).abs()

    x, results = torch.randn(4, 6), []
    for function in (mixed, compiled(mixed)):
        torch.manual_seed(1)
        results.append(function(x))
    same(*results)
    assert builds
    assert {"lgamma", "rand", "native_dropout"} <= autotune.fallbacks().keys()
    assert "exp" not in autotune.fallbacks()


def test_mutation_aliasing_and_strides_are_as_in_eager_mode():
    def tangled(x, y):
        x[1:].mul_(2)
        z = (y.T + 1).sin()
        return z, z[::2], x[0], y * 1, y.clone(), z.expand(2, -1, -1)

    x, y = torch.randn(3, 4), torch.randn(6, 8)[:, ::2]
    mine = x.clone()
    found, expected = compiled(tangled)(mine, y), tangled(x, y)
    same((mine, found), (x, expected), check_stride=True)
    found[0].zero_(), found[2].zero_(), found[4].zero_()
    assert not (found[1].any() or found[5].any() or mine[0].any())
    assert y.all() and found[3].all()


@torch.no_grad()
def test_parameters_are_packed_once_and_again_when_they_change(builds):
    module, x = mlp(), torch.randn(16, 8)
    fast = compiled(module)
    for _ in range(3):
        same(fast(x), module(x))
    assert [len(own.signature) for own in builds] == [1]
    module[0].weight[3, 3] += 1
    same(fast(x), module(x))
    assert [len(own.signature) for own in builds] == [1, 1]
    for _ in range(5):  # changes that PyTorch does not count, too often for packing to pay
        module[2].weight.data.mul_(2)
        same(fast(x), module(x))
    other = mlp()
    same(compiled(other)(x), other(x))
    assert [len(own.signature) for own in builds] == [1, 1, 5]


def test_a_fused_optimisers_step_on_one_row_is_seen():
    module, x = nn.Linear(64, 100), torch.randn(4, 64)
    fast, optimizer = compiled(module), torch.optim.SGD(module.parameters(), 1, fused=True)
    for _ in range(2):
        with torch.no_grad():
            same(fast(x), module(x))
        module(x)[:, 3].sum().backward()
        optimizer.step()


@torch.no_grad()
@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_layers_fast_path_is_decomposed(norm_first):
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, hidden = torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[4], [2]])
    masks = {"src_key_padding_mask": hidden} if norm_first else {"src_mask": torch.eye(5).bool()}
    same(compiled(module)(x, **masks), module(x, **masks))
    assert not autotune.fallbacks()


@torch.no_grad()
def test_one_build_serves_a_range_of_lengths(builds):
    def attend(x):
        heads = x.reshape(1, x.shape[0], 2, 4).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return mixed.flatten().lgamma() / x.shape[0] + torch.arange(8 * x.shape[0])

    fast = compiled(attend, dynamic=True)
    for length in (9, 11, 16):
        x = torch.randn(length, 8)
        same(fast(x), attend(x), rtol=1e-3, atol=1e-3)
    assert len(builds) == 2  # before and after what stays in PyTorch


@torch.no_grad()
def test_autocast_gives_eager_modes_dtypes():
    module, x = mlp(), torch.randn(4, 8)
    with torch.autocast("cpu"):
        same(compiled(module)(x), module(x), rtol=2e-2, atol=2e-2)


def test_an_index_out_of_range_is_an_error():
    table = torch.randn(4, 3)
    for function in (lambda i: F.embedding(i, table), lambda i: table.index_put((i,), table[0])):
        with pytest.raises(IndexError):
            compiled(function)(torch.tensor([1, 4]))


def test_training_gives_eager_modes_losses(builds):
    first = nn.Sequential(nn.Embedding(9, 8), nn.BatchNorm1d(8), nn.LayerNorm(8), nn.Linear(8, 9))
    second, tokens, losses = copy.deepcopy(first), torch.randint(9, (12,)), []
    for module in (first, compiled(second)):
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(4):
            optimizer.zero_grad()
            losses.append(loss := F.cross_entropy(module(tokens), tokens))
            loss.backward()
            optimizer.step()
    same(losses[4:], losses[:4])
    same(second.state_dict(), first.state_dict())
    assert (len(builds), autotune.fallbacks()) == (2, {})


def test_a_module_is_tuned_and_its_records_apply(db):
    module, x = nn.Linear(8, 4), torch.randn(16, 8)
    with pytest.raises(LookupError, match="no exact record"), torch.no_grad():
        compiled(module, db=None, strict=True)(x)
    autotune.tune(module, example_inputs=(x,), trials=1, db=db)
    assert module.weight.grad is None
    fast = compiled(module, db=db, strict=True)
    with torch.no_grad():
        same(fast(x), module(x))
    same(*(torch.autograd.grad(own(x).sum(), module.weight) for own in (fast, module)))


@torch.no_grad()
def test_a_night_tunes_what_a_compiled_module_missed(cli, tmp_path):
    module, x, folder = (
        nn.Sequential(nn.Linear(16, 8), nn.Tanh()),
        torch.randn(9, 16),
        tmp_path / "m",
    )
    torch._dynamo.mark_dynamic(x, 0)
    compiled(module, db=None, record_misses=folder)(x)
    autotune.Library(None, record_misses=folder).flush()
    (job := tmp_path / "job.toml").write_text('db = "a.db"\nmisses = ["m"]\ntrials_per_night = 1')
    assert cli("nightly", job).code == 0
    same(compiled(module, db=tmp_path / "a.db", strict=True)(x), module(x))


def test_a_wrong_option_is_named():
    with pytest.raises(Exception, match="unknown option 'database'"):
        compiled(mlp(), database="a.db")(torch.randn(2, 8))


class Exported(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.table = mlp(), torch.arange(8.0)[4:].bfloat16()

    def forward(self, x, scale):
        with torch.no_grad():
            shift = x[:, :4].sin()
        y = self.body(x).add_(shift) * self.table
        return {"flat": y.reshape(x.shape[0] * 4)[1:] * scale, "best": y.max(-1).indices}


@pytest.fixture
def program(tmp_path):
    free = ({0: torch.export.Dim("batch")}, None)
    exported = torch.export.export(
        module := Exported(), (torch.randn(3, 8), 2), dynamic_shapes=free
    )
    torch.export.save(exported, tmp_path / "net.pt2")
    return module, tmp_path / "net.pt2"


def test_the_mean_of_nothing_is_nan(tmp_path):
    class Mean(nn.Module):
        def forward(self, x):
            return x.mean(1)

    torch.export.save(torch.export.export(Mean(), (x := torch.ones(3, 0),)), tmp_path / "net.pt2")
    same(autotune.load_model(tmp_path / "net.pt2").run(x), [x.mean(1)], equal_nan=True)


@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_an_exported_program_is_a_model(program, cli):
    module, path = program
    model = autotune.load_model(path)
    for rows in (1, 7):
        x = torch.randn(rows, 8)
        same(model.run(x=x), [*module(x, 2).values()])
    assert cli("coverage", path, "--shape", "x=2:9,8", "--strict").code == 0


@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_nothing_in_an_exported_program_is_executed(program, tmp_path):
    with zipfile.ZipFile(program[1]) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for old, new, cause in (
        (b"torch.ops.aten.sin.default", b"os.getcwd", "none of ATen's"),
        (b'"use_pickle": false', b'"use_pickle": true', "is pickled"),
        (b"Symbol('", b"print(1) + Symbol('", "beyond whole-number"),
        (b'"nodes"', json.dumps("knots").encode(), "malformed"),
    ):
        with zipfile.ZipFile(tmp_path / "edited.pt2", "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data.replace(old, new))
        with pytest.raises(autotune.Error, match=cause):
            autotune.load_model(tmp_path / "edited.pt2")


def test_some_of_pytorchs_own_samples_pass():
    """`make soak` runs them all."""
    from tests.pytorch.opinfo import faults

    taken, names = Counter(), ["add", "index_put", "scatter_add", "var", "nn.functional.avg_pool2d"]
    assert not [fault for name in names for fault in faults(name, torch.float32, 2, taken)]
    assert taken.keys() >= {"add", "index_put", "scatter_add", "var.correction", "avg_pool2d"}
