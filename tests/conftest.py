import os
import sys
import tempfile
from collections import namedtuple

import pytest
from hypothesis import HealthCheck, settings

from autotune.cli.app import main
from autotune.compiler import pipeline
from autotune.compiler.cuda import driver, launcher
from autotune.compiler.cuda.driver import NoGpuError, device_count
from autotune.compiler.operators import OPERATORS
from autotune.measure import jobs, stations
from tests.fake_cuda import FakeCuda

# Seeded, so that a failure repeats. AUTOTUNE_EXAMPLES asks for a longer run on fresh examples.
_examples = os.environ.get("AUTOTUNE_EXAMPLES")
settings.register_profile(
    "autotune",
    max_examples=int(_examples or 90),
    derandomize=not _examples,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("autotune")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, with no GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            device_count()
        except NoGpuError as missing:
            if item.config.getoption("--require-gpu"):
                raise
            pytest.skip(str(missing))


@pytest.fixture(params=["cpu", "cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["AUTOTUNE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def private_settings(monkeypatch, tmp_path):
    """No test sees the user's database, or waits for a tuner outside the tests."""
    for name in ("AUTOTUNE_DB", "AUTOTUNE_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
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


@pytest.fixture
def fake_cuda(monkeypatch, tmp_path):
    """Two pretend GPUs in this process, an sm_90 and an sm_80."""
    cuda, compile_program = FakeCuda(), pipeline.compile_program

    def remembering(program, *settings):
        binary = compile_program(program, *settings)
        cuda.programs[binary.code] = program
        return binary

    def forget():
        for cached in (driver.open_device, launcher.launcher_for, jobs._bench):
            cached.cache_clear()

    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path / "cache"))  # so that all is compiled
    for module in (pipeline, jobs, stations):
        monkeypatch.setattr(module, "compile_program", remembering)
    monkeypatch.setattr(driver, "_libraries", lambda: (cuda, cuda))
    forget()
    yield cuda
    forget()
