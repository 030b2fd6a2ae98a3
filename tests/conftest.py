import gc
import os
import signal
import sys
import tempfile
from collections import namedtuple

import pytest
from hypothesis import HealthCheck, Phase, settings

from autotune.cli.app import main
from autotune.compiler.operators import OPERATORS
from autotune.compiler.runtime.cuda.driver import NoGpuError, device_count
from tests import fake_cuda as fakes
from tests.fake_cuda.libraries import pose_as_cuda

# Seeded, so that a failure repeats. AUTOTUNE_EXAMPLES asks for a longer run on fresh examples.
_examples = os.environ.get("AUTOTUNE_EXAMPLES")
settings.register_profile(
    "autotune",
    max_examples=int(_examples or 20),
    derandomize=not _examples,
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    phases=set(Phase) - {Phase.explain},  # which would compile a failing case hundreds of times
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("autotune")

# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# With PyTorch and thousands of tests in memory, frequent collections take much of the time.
gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("soak") and not _examples:
        pytest.skip("a long test, for `make soak`")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--require-gpu", action="store_true", help="fail if there is no GPU")


# The fake driver would only repeat the simulator's work here, so it is left to the long runs.
_ON_A_GPU = pytest.param("cuda", marks=pytest.mark.gpu(real=not _examples))


@pytest.fixture(params=["cpu", "cuda-sim", _ON_A_GPU])
def target(request):
    return request.param


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["AUTOTUNE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def private_settings(monkeypatch, tmp_path):
    """No test sees the user's database, or waits for a tuner outside the tests."""
    for name in ("AUTOTUNE_DB", "AUTOTUNE_NUM_THREADS", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    os.unsetenv("COLUMNS")  # readline, which pytest imports, sets it unseen by `os.environ`
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))


@pytest.fixture(autouse=True)
def private_operators():
    """What a test defines is forgotten after it."""
    yield
    OPERATORS.maps[0].clear()


@pytest.fixture
def db(tmp_path):
    return tmp_path / "tuned.db"


Outcome = namedtuple("Outcome", "code out err")


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, and gives its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["autotune", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code, *capsys.readouterr())

    return invoke


@pytest.fixture(scope="session")
def fake_cuda_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fake_cuda")


@pytest.fixture
def fake_cuda(monkeypatch, fake_cuda_folder):
    """Two pretend GPUs, an sm_90 and an sm_80."""
    monkeypatch.setenv(fakes.FOLDER, str(fake_cuda_folder))
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(fake_cuda_folder / "cache"))  # its PTX is marked
    yield fakes.install(monkeypatch)
    fakes.forget_devices()


@pytest.fixture(autouse=True)
def some_gpu(request):
    """A test marked `gpu` runs on this machine's GPU, or else on the fake driver if it can."""
    marker = request.node.get_closest_marker("gpu")
    if marker is None:
        return
    try:
        device_count()
    except NoGpuError as missing:
        if request.config.getoption("--require-gpu"):
            raise
        if marker.kwargs.get("real"):
            pytest.skip(str(missing))
        request.getfixturevalue("fake_cuda")


@pytest.fixture
def cuda_torch(request, monkeypatch, some_gpu):
    """PyTorch, for a test marked `gpu`."""
    torch = pytest.importorskip("torch")
    if fakes.is_installed():
        pose_as_cuda(torch, request.getfixturevalue("fake_cuda"), monkeypatch)
    elif not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch
