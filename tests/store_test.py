"""The worker's prompt, and store."""

import resource
import subprocess

import numpy as np
import pytest
from protocol_client import RefusedError

TEXT = np.random.default_rng(0).integers(0, 384, 3000).tolist()


def prompt(lockstep, tokens, **knobs):
    """In a new process. Compares the logits with a cold run, and returns the tokens reused."""
    out, cold = lockstep.folder / "a.npy", lockstep.folder / "b.npy"
    with lockstep.worker(**knobs) as client:
        assert "prompt" in client.ask("open", protocol=1, model="toy")["can"]
        client.ask("feed", tokens=tokens, logits="last", out=str(cold))
        reply = client.ask("prompt", tokens=tokens, out=str(out))
    assert reply["position"] == len(tokens)
    assert out.read_bytes() == cold.read_bytes()
    return reply["reused"]


def test_the_cache_survives_a_restart(lockstep, capfd):
    assert prompt(lockstep, TEXT[:2400]) == 0
    assert prompt(lockstep, TEXT, DSV41_PREFIX_BLOCK_SIZE="256") == 2144
    log = capfd.readouterr().err
    assert "[prefix-cache] LCP-HIT old=2,400 new=3,000 lcp=2,400 base=2,144 replay=856\n" in log
    assert "[prefix-replay-block] done=856/856 block=256 tok_s=" in log


def test_ls_fsck_and_gc(lockstep):
    assert "nothing has been stored" in lockstep("store", "ls").stdout
    prompt(lockstep, TEXT[:2400])
    assert "2,144" in lockstep("store", "ls", lockstep.folder / "store").stdout
    lockstep("store", "fsck")
    (page,) = lockstep.folder.glob("store/*/*-2048.page")
    page.write_bytes(page.read_bytes()[:-9])
    (page.parent / "mine.txt").write_text("not the store's")
    assert page.name in lockstep("store", "fsck", status=1).stdout
    lockstep("store", "gc")
    assert "3 entries" in lockstep("store", "fsck").stdout
    assert prompt(lockstep, TEXT[:2400]) == 1120
    lockstep("store", "gc", DSV41_PREFIX_CACHE_GB="0.00001")
    assert sum(path.stat().st_size for path in page.parent.iterdir()) < 11_000
    lockstep("store", "gc", "--all")
    assert [path.name for path in page.parent.iterdir()] == ["mine.txt"]


def test_a_full_disk_loses_nothing(lockstep, capfd):
    disk = lockstep.folder / "store"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=300k", "none", disk]
    if subprocess.run(mount, capture_output=True).returncode != 0:
        pytest.skip("mounting a small file system needs root; engine/store_test.cc has a stand-in")
    try:
        prompt(lockstep, TEXT[:1400], DSV41_PREFIX_CACHE_GB="1")
        prompt(lockstep, TEXT[::-1] * 2, DSV41_PREFIX_CACHE_GB="1")
        assert "No space left on device" in capfd.readouterr().err
        lockstep("store", "fsck")
        assert prompt(lockstep, TEXT[:1400]) == 1144
    finally:
        subprocess.run(["umount", disk], check=True)


def test_running_out_of_memory_leaves_the_sequence_usable(lockstep):
    out = lockstep.folder / "a.npy"
    with lockstep.worker(DSV41_EP_PREALLOC_TOKENS="0") as client:
        client.ask("open", protocol=1, model="toy")
        client.ask("feed", tokens=TEXT[:302], logits="last", out=str(out))
        expected = out.read_bytes()
        client.ask("reset")
        client.ask("feed", tokens=TEXT[:301], logits="none")
        resource.prlimit(client.process.pid, resource.RLIMIT_DATA, (24 << 20, 24 << 20))
        with pytest.raises(RefusedError, match="out of memory"):
            client.ask("feed", tokens=[5] * 400_000, logits="none")
        client.ask("feed", tokens=TEXT[301:302], logits="last", out=str(out))
        assert out.read_bytes() == expected
