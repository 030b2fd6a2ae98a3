"""The scripts behind `make gpu` run to their end. No figure of theirs is judged here."""

import json
import sys

import pytest

from benchmarks import gpu


@pytest.mark.soak
def test_a_step_that_fails_or_hangs_hides_no_other(monkeypatch, tmp_path, capsys):
    hangs = "import time; print('so far'); time.sleep(60)"
    scripts = {"fails": "exit(1)", "hangs": hangs, "works": "print('done')"}
    monkeypatch.setattr(gpu, "steps", lambda *_: ((n, ["-c", s]) for n, s in scripts.items()))
    monkeypatch.setattr(gpu, "STEP_SECONDS", 3)
    monkeypatch.setattr(sys, "argv", ["gpu", "--folder", str(tmp_path)])
    with pytest.raises(SystemExit, match="True"):
        gpu.main()
    outcomes = [line.partition(" in ")[0] for line in capsys.readouterr().out.splitlines()]
    assert outcomes == ["fails: failed", "hangs: timed out", "works: passed"]
    assert (tmp_path / "hangs.log").read_text() == "so far\n"


@pytest.mark.gpu
def test_a_lists_steps_leave_rows_with_a_wall_clock(cuda_torch, monkeypatch, tmp_path):
    from benchmarks import compare

    listed = tmp_path / "tiny.txt"
    listed.write_text('#: {"cuda": 0, "trials": 1, "peers": ["PyTorch"]}\nsum(f32[4,64], axis=1)\n')
    assert gpu.report_list(listed, tmp_path) == "has 0 of 1 workloads"
    monkeypatch.setattr(compare, "WALL_ROUNDS", 1)
    monkeypatch.setattr(sys, "argv", dict(gpu.steps(tmp_path, [listed]))["tiny-1"][1:])
    with pytest.raises(SystemExit, match="False"):
        compare.main()
    (row,) = json.loads((tmp_path / "tiny-1.json").read_text())
    assert row["wall_seconds"].keys() == row["seconds"].keys() >= {"PyTorch", "tuned"}
    assert gpu.report_list(listed, tmp_path).endswith("its targets")
    assert "| Wall clock, tuned |" in (tmp_path / "tiny.md").read_text()
