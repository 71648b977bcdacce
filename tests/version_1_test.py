"""What commit 2f58149 stored still opens. engine/snapshot_test.cc has its snapshot."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

FILES = Path(__file__).resolve().parent.parent / "testdata/version-1"


def test_a_report_still_gates_and_is_known_as_ours(lockstep):
    stored = ("gate", "--stored", FILES / "bench.json", "--goldens", FILES / "golden.h5")
    assert "16 of 16 exact cases equal" in lockstep(*stored).stdout
    shutil.copy(FILES / "bench.json", lockstep.folder / "report.json")
    lockstep(*stored[:3], "--engine", shlex.join([lockstep.program, "worker"]))


def test_repro_files_still_replay(lockstep):
    own = ("repro", FILES / "repro-capacity-1.json")
    assert "compressed row 16,384" in lockstep(*own, status=1).stdout
    lockstep(*own, "--sound")
    probe = ("repro", FILES / "repro-rows-1.json", "--engine")
    worker = shlex.join([lockstep.program, "worker"])
    faulty = f"{worker} --fault open-group-dropped"
    assert "compressed row 0 lacks its first token" in lockstep(*probe, faulty, status=1).stdout
    lockstep(*probe, worker)


@pytest.mark.parametrize("model", ["toy", "toy-draft"])
def test_a_store_still_hits(lockstep, model):
    store = lockstep.folder / f"store/lockstep-store-{os.geteuid()}"
    shutil.copytree(FILES / "store", store).chmod(0o700)
    out, cold = lockstep.folder / "a.npy", lockstep.folder / "b.npy"
    tokens = list(range(100, 150))
    with lockstep.worker() as client:
        client.ask("open", protocol=1, model=model)
        client.ask("feed", tokens=tokens, logits="last", out=str(cold))
        assert client.ask("prompt", tokens=tokens, out=str(out))["reused"] == 39
    assert out.read_bytes() == cold.read_bytes()
