"""Real Dask clusters on loopback, with real workers or ones that pose as devices."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
from collections import Counter
from itertools import islice, pairwise

import psutil
import pytest

import autotune
from autotune.compiler.runtime.devices import find_target
from autotune.measure.farm.settings import address_fault
from autotune.measure.lock import device_lock
from autotune.records import read_bests
from autotune.search_space.users import template_of
from benchmarks.posing import code_of, loopback_cluster
from tests.autotune.test_tune import SPACE, TEXT, stored
from tests.support import command, in_soak, run, wait_until


@pytest.fixture
def cluster(tmp_path):
    with loopback_cluster(tmp_path) as cluster:
        yield cluster


def pose(cluster, *devices, seconds=0.05, **more):
    from distributed import Client

    workers = [
        cluster.worker(device=d, seconds=seconds, diary=cluster.folder, **more) for d in devices
    ]
    with Client(cluster.address) as client:
        client.wait_for_workers(sum(p.poll() is None for p in cluster.processes) - 1, timeout=60)
    return workers


def diary(cluster):
    return [*map(json.loads, (cluster.folder / "jobs").read_text().splitlines())]


def job_file(folder, address, *more):
    lines = [
        'db = "tuned.db"',
        f'workloads = ["{TEXT}"]',
        *more,
        "[farm]",
        f'scheduler = "{address}"',
        "wait = 3",
    ]
    (folder / "job.toml").write_text("\n".join(lines))
    return folder / "job.toml"


@pytest.mark.soak
def test_local_workers_tune_for_the_whole_machine_listen_on_loopback_and_leave_nothing(db):
    settings = {"trials": 12, "db": str(db), "farm": {"local_workers": 2}}
    script = f"import autotune; autotune.tune({TEXT!r}, **{settings})"
    tuner = psutil.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: stored(db) or tuner.poll() is not None)
    family = [tuner, *tuner.children(recursive=True)]
    listening = [c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    assert (tuner.communicate(timeout=120)[1], tuner.returncode) == ("", 0)
    assert len(stored(db)) == 12
    assert autotune.Library(db).kernel(TEXT).origin == "tuned"
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))


def test_each_device_times_one_thing_at_a_time_and_only_for_its_own_kind(cluster, db, cli):
    pose(cluster, "a", "a", "b")
    pose(cluster, "c", model="Another")
    job = job_file(cluster.folder, cluster.address, "trials_per_night = 16")
    assert cli("nightly", job).code == 0
    assert [record.trials for record in read_bests(db)] == [16, 16]
    jobs = diary(cluster)
    assert {(device, "Another" in target) for device, target, *_ in jobs} == {
        ("a", False),
        ("b", False),
        ("c", True),
    }
    for device in "abc":
        times = sorted(each[3:] for each in jobs if each[0] == device)
        assert all(one[1] <= later[0] for one, later in pairwise(times))
    assert any(
        a[3] < b[4] and b[3] < a[4] for a in jobs for b in jobs if (a[0], b[0]) == ("a", "b")
    )
    with pytest.raises(autotune.Error, match="several kinds"):
        autotune.tune(TEXT, farm={"scheduler": cluster.address})

    job = job_file(
        cluster.folder, cluster.address, "trials_per_night = 1", 'targets = ["cuda", "cpu"]'
    )
    done = cli("nightly", job, "--json")
    (failure,) = json.loads(done.out)["failures"]
    assert (done.code, failure["reason"]) == (1, "no worker offered cuda within 3 s.")
    assert [record.trials for record in read_bests(db)] == [17, 17]


def test_a_config_that_kills_workers_is_retried_once(cluster, db):
    template = template_of(autotune.workload(TEXT), find_target())
    poison = next(islice(SPACE, 2, None))
    (cluster.folder / "poison").write_text(code := code_of(template.plan(poison)))
    workers = pose(cluster, *"abc")
    result = autotune.tune(
        TEXT, trials=10, db=db, strategy="exhaustive", farm={"scheduler": cluster.address}
    )
    assert [(t.config, t.status) for t in result.trials if t.status != "ok"] == [
        (poison, "crashed")
    ]
    assert len(stored(db)) == 10
    assert [each[2] for each in diary(cluster)].count(code) == 2
    assert [worker.poll() for worker in workers].count(None) == 1


@pytest.mark.parametrize("victim", [*map(in_soak, ["worker", "scheduler"]), "coordinator"])
def test_no_finished_trial_is_lost_or_stored_twice_whoever_is_killed(cluster, db, tmp_path, victim):
    workers = pose(cluster, "a", "b", seconds=0.1)
    job = job_file(tmp_path, cluster.address, "trials_per_night = 40")
    night = subprocess.Popen(
        command("nightly", job, "--json"), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    wait_until(lambda: len(stored(db)) >= 10)
    {"worker": workers[0], "scheduler": cluster.scheduler, "coordinator": night}[victim].kill()
    (out, err), before = night.communicate(timeout=120), stored(db)
    assert "Traceback" not in err
    if victim == "worker":
        assert (night.returncode, len(before)) == (0, 40)
    else:
        assert victim == "coordinator" or (night.returncode, "lost the scheduler" in out) == (
            1,
            True,
        )
        assert 10 <= len(before) < 40
        (tmp_path / "again").mkdir()
        with loopback_cluster(tmp_path / "again") as again:
            again.worker(device="a", seconds=0, diary=tmp_path)
            job = job_file(tmp_path, again.address, "trials_per_night = 40")
            job.write_text(job.read_text().replace("wait = 3", "wait = 60"))
            assert json.loads(run(command("nightly", job, "--json")).stdout)["resumed"]
    after = stored(db)
    assert after[: len(before)] == before and len(after) == len(set(after)) == 40
    # Only what was under way at the kill is timed again: a device starts its next trial while the
    # coordinator stores its last.
    timed = Counter(each[2] for each in diary(cluster) if each[2])
    assert timed.total() - len(timed) <= 2 * len(workers)
    assert '"crashed"' not in run(command("log", "export", "--db", db, "--all")).stdout


@pytest.mark.soak
def test_frozen_workers_time_their_trial_out_and_the_time_limit_holds(cluster, db, monkeypatch):
    monkeypatch.setattr("autotune.measure.farm.tracker.SILENT_SECONDS", 3)
    (worker,) = pose(cluster, "Fake A", seconds=0.3)

    def freeze():
        wait_until(lambda: len(stored(db)) >= 2)
        worker.send_signal(signal.SIGSTOP)

    threading.Thread(target=freeze, daemon=True).start()
    farm = {"scheduler": cluster.address, "wait": 3600}
    result = autotune.tune(TEXT, trials=999, time_limit=15, db=db, farm=farm)
    assert (result.trials[-1].status, result.best.status) == ("timeout", "ok")
    assert "its time was up" in result.stopped and "was silent" in result.stopped


@pytest.mark.soak
def test_a_farm_names_whoever_holds_a_workers_device(db, monkeypatch):
    monkeypatch.setattr("autotune.measure.waiting.MOST_SECONDS", 0)
    with device_lock("cpu"), pytest.raises(autotune.Error, match=f"process {os.getpid()} "):
        autotune.tune(TEXT, trials=1, db=db, farm={"local_workers": 1})


def test_a_tls_cluster_refuses_a_client_without_its_certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("there is no openssl")
    for name in ("ours", "other"):
        flags = f"req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={name}"
        flags += f" -keyout {name}.key -out {name}.pem"
        assert run(["openssl", *flags.split()], cwd=tmp_path).returncode == 0
    ours, key = tmp_path / "ours.pem", tmp_path / "ours.key"
    flags = ("--protocol", "tls", "--tls-ca-file", ours, "--tls-cert", ours, "--tls-key", key)
    with loopback_cluster(tmp_path, *flags) as cluster:
        cluster.worker()
        farm = {"scheduler": cluster.address, "tls_ca": ours, "tls_cert": ours, "tls_key": key}
        assert [t.status for t in autotune.tune(TEXT, trials=3, farm=farm).trials] == ["ok"] * 3
        stranger = {
            "tls_cert": tmp_path / "other.pem",
            "tls_key": tmp_path / "other.key",
            "wait": 1,
        }
        with pytest.raises(autotune.Error, match="cannot reach the scheduler"):
            autotune.tune(TEXT, trials=3, farm=farm | stranger)
        anonymous = ssl.create_default_context(cafile=ours)
        anonymous.check_hostname, port = False, int(cluster.address.rpartition(":")[2])
        with (
            pytest.raises((ssl.SSLError, ConnectionResetError), match=r"(?i)certificate|reset|eof"),
            anonymous.wrap_socket(socket.create_connection(("127.0.0.1", port), 30)) as connection,
        ):
            connection.recv(1)  # a client that is let in is greeted


@pytest.mark.parametrize(
    ("address", "allowed"),
    [
        ("tcp://127.0.0.1:8786", True),
        ("tcp://localhost:8786", True),
        ("tcp://[::1]:8786", True),
        ("tls://farm.invalid:8786", True),
        ("tcp://farm.invalid:8786", False),
        ("tcp://127.0.0.1.invalid:8786", False),
        ("tcp://0.0.0.0:8786", False),
        ("tcp://farm.invalid@127.0.0.1:8786", False),
        ("ws://127.0.0.1:8786", False),
        ("127.0.0.1:8786", False),
    ],
)
def test_only_loopback_goes_without_tls(address, allowed):
    assert (address_fault(address) is None) == allowed
