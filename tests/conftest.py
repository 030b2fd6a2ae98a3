import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# Seeded, so that a failure repeats. AUTOTUNE_EXAMPLES asks for a longer run on fresh examples.
_examples = os.environ.get("AUTOTUNE_EXAMPLES")
settings.register_profile(
    "autotune",
    max_examples=int(_examples or 300),
    derandomize=not _examples,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("autotune")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")


@pytest.fixture(autouse=True)
def private_settings(monkeypatch, tmp_path):
    """No test sees the user's database, or waits for a tuner outside the tests."""
    for name in ("AUTOTUNE_DB", "AUTOTUNE_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))


@pytest.fixture
def db(tmp_path):
    return tmp_path / "tuned.db"
