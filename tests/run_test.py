"""run, diff and golden."""

import h5py
import pytest


def test_a_trace_has_the_vendors_layout(lockstep, tiny):
    lockstep("run", "--model", tiny, "--tokens", tiny / "published.h5", "--out", "a.h5", "--taps")
    with h5py.File(lockstep.folder / "a.h5") as ours, h5py.File(tiny / "published.h5") as theirs:
        names = []
        theirs.visit(names.append)
        datasets = [name for name in names if isinstance(theirs[name], h5py.Dataset)]
        assert len(datasets) > 100
        for name in datasets:
            assert ours[name].shape[1:] == theirs[name].shape[1:], name
            assert ours[name].dtype == theirs[name].dtype, name


def test_diff_names_the_first_place(lockstep):
    run = ("run", "--tokens", "-", "--taps", "--out")
    lockstep(*run, "a.h5", stdin="5 6 7")
    lockstep(*run, "b.h5", "--revision", "original", stdin="5 6 7")
    output = lockstep("diff", "a.h5", "b.h5", status=1).stdout
    assert "First: position 0, layers/0/attn_out" in output


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [("5\n384", "line 2: token 384 is outside"), ("", "no token ids"), ("5 " * 4097, "is full")],
    ids=["vocabulary", "empty", "context"],
)
def test_bad_tokens_leave_the_old_trace(lockstep, tokens, cause):
    (lockstep.folder / "ids.txt").write_text(tokens)
    (lockstep.folder / "a.h5").write_text("old")
    model = lockstep.synth("small")
    line = lockstep.refusal("run", "--model", model, "--tokens", "ids.txt", "--out", "a.h5")
    assert "ids.txt" in line
    assert cause in line
    assert (lockstep.folder / "a.h5").read_text() == "old"


def test_diff_refuses_what_is_no_trace(lockstep):
    (lockstep.folder / "text").write_text("hello")
    assert "text" in lockstep.refusal("diff", "text", "text")
    assert "gone.h5" in lockstep.refusal("diff", "gone.h5", "text")


def test_the_committed_goldens_hold(lockstep):
    assert "PASS: 5 of 5" in lockstep("golden", "verify").stdout


@pytest.mark.parametrize("dataset", ["logits", "state_digests"])
def test_a_golden_fails_on_one_bit(lockstep, dataset):
    lockstep("golden", "record", "--length", 5, "--start", "1k", "--out", "pin.h5")
    lockstep("golden", "verify", "pin.h5")
    with h5py.File(lockstep.folder / "pin.h5", "r+") as file:
        values = file[dataset][:]
        values.view("int32")[3, 2] ^= 1
        file[dataset][...] = values
    assert dataset in lockstep("golden", "verify", "pin.h5", status=1).stdout


def test_a_golden_belongs_to_its_weights(lockstep):
    lockstep("golden", "record", "--length", 2, "--out", "pin.h5")
    other = lockstep.synth("toy", "--seed", 1)
    assert "other weights" in lockstep.refusal("golden", "verify", "pin.h5", "--model", other)


def test_no_golden_is_undecided(lockstep):
    lockstep("golden", "verify", ".", status=3)
