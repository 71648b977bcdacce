"""The reference against outside code, and the engine against the reference."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy_draft import DraftEngine
from numpy_engine import Engine, sigmoid


def trace(lockstep, model, tokens, out, *options):
    lockstep("run", "--model", model, "--tokens", tokens, "--out", out, *options)
    return lockstep.folder / out


def test_the_reference_in_float_is_the_vendors(lockstep, oracle):
    ours = trace(lockstep, oracle, oracle / "float.h5", "a.h5", "--numerics", "float", "--taps")
    with h5py.File(ours) as a, h5py.File(oracle / "float.h5") as b:
        assert np.abs(a["logits"][:] - b["logits"][:]).max() < 1e-4
    lockstep("diff", ours, oracle / "float.h5", "--tolerance", "1e-4")


def drafts(lockstep, model, tokens, positions, *options):
    """After each position, with the next token as the lead: ids, logits and confidence."""
    out, made, fed = lockstep.folder / "draft.npy", [], 0
    with lockstep.worker(*options) as worker:
        if "drafts" not in worker.open(model)["can"]:
            pytest.skip("this checkpoint has no whole draft head")
        for position in positions:
            worker.ask("feed", tokens=tokens[fed : (fed := position + 1)], logits="none")
            reply = worker.ask("draft", lead=tokens[fed], out=str(out))
            made.append(([tokens[fed], *reply["tokens"]], np.load(out), reply["confidence"]))
    return [np.array(part) for part in zip(*made, strict=True)]


FLOAT_REFERENCE = ("--impl", "reference", "--numerics", "float")


def test_the_references_drafts_are_the_vendors_and_the_engine_has_its_bits(lockstep, oracle):
    with h5py.File(oracle / "float.h5") as file:
        if "mtp" not in file:
            pytest.skip("this trace has no drafts")
        theirs = {name: dataset[...] for name, dataset in file["mtp"].items()}
        asked = (lockstep, oracle, file["tokens"][...].tolist(), theirs["positions"].tolist())
    ids, logits, confidence = drafts(*asked, *FLOAT_REFERENCE)
    np.testing.assert_array_equal(ids, theirs["ids"])
    assert np.abs(logits - theirs["logits"]).max() < 1e-4
    assert np.abs(confidence - sigmoid(theirs["confidence"])).max() < 1e-4
    for ours, reference in zip(drafts(*asked), drafts(*asked, "--impl", "reference"), strict=True):
        assert ours.tobytes() == reference.tobytes()


def test_the_references_drafts_agree_with_numpy(lockstep):
    model = Path(lockstep("synth", "toy-draft").stdout.strip())
    tokens, positions = np.random.default_rng(0).integers(0, 300, 140).tolist(), [0, 9, 138]
    ours = drafts(lockstep, model, tokens, positions, *FLOAT_REFERENCE)
    for position, ids, logits, confidence in zip(positions, *ours, strict=True):
        peer = DraftEngine(model, "float")
        peer.feed(tokens[: position + 1])
        theirs = peer.draft(tokens[position + 1])
        np.testing.assert_array_equal(ids, theirs.ids)
        assert np.abs(logits - theirs.logits).max() < 1e-4
        assert np.abs(confidence - sigmoid(theirs.confidence)).max() < 1e-4


def test_each_published_stage_is_the_vendors(lockstep, oracle):
    table = lockstep("diff", oracle / "published.h5", "--model", oracle, "--strict").stdout
    for stage in ("attn_in", "q", "window_kv", "compressed_kv", "index_ids", "attn_out", "moe_out"):
        assert f"\n{stage} " in table


def test_a_dump_without_rounding_is_near_but_one_wrong_row_is_not(lockstep, tiny):
    ours = trace(lockstep, tiny, tiny / "published.h5", "a.h5", "--numerics", "float", "--taps")
    dump = lockstep.folder / "dump"
    dump.mkdir()

    def write(name, item):
        if isinstance(item, h5py.Dataset):
            wide = item[...].astype("f8" if item.dtype.kind == "f" else "i8")
            np.save(dump / f"{name.replace('/', '.')}.npy", np.asfortranarray(wide))

    with h5py.File(ours) as file:
        file.visititems(write)
    lockstep("diff", dump, ours)
    assert "near" in lockstep("diff", dump, "--model", tiny).stdout
    lockstep("diff", dump, "--model", tiny, "--strict", status=1)
    rows = np.load(dump / "layers.3.compressed_kv.npy")
    rows[63] = rows[62]
    np.save(dump / "layers.3.compressed_kv.npy", rows.astype("f2"))
    output = lockstep("diff", dump, "--model", tiny, status=1).stdout
    assert "FAIL: layers/3/compressed_kv, compressed row 63" in output
    (dump / "layers.3.compressed_kv.npy").write_bytes((dump / "tokens.npy").read_bytes()[:-1])
    assert "compressed_kv.npy: truncated" in lockstep.refusal("diff", dump, "--model", tiny)


def test_the_revisions_are_told_apart(lockstep, tiny):
    diff = ("diff", tiny / "published-original.h5", "--model", tiny, "--strict")
    lockstep(*diff, "--revision", "original")
    assert "attn_out" in lockstep(*diff, status=1).stdout.splitlines()[-1]


@pytest.mark.parametrize("dataset", ["layers/2/q", "layers/3/index_ids", "logits"])
def test_a_wrong_stage_is_named(lockstep, tiny, dataset):
    wrong = shutil.copy(tiny / "published.h5", lockstep.folder)
    with h5py.File(wrong, "r+") as file:
        file[dataset][...] = np.roll(file[dataset][:], 1, axis=0) // 2
    output = lockstep("diff", wrong, "--model", tiny, status=1).stdout
    assert dataset in output[output.index("FAIL:") :]


def test_the_engine_has_the_references_bits_at_every_stage(lockstep, oracle):
    tokens = oracle / "published.h5"
    reference = trace(lockstep, oracle, tokens, "a.h5", "--taps", "--impl", "reference")
    engine = trace(lockstep, oracle, tokens, "b.h5", "--taps", "--block", 127)
    assert "same bits" in lockstep("diff", engine, reference).stdout
    lockstep("diff", trace(lockstep, oracle, tokens, "c.h5"), reference)


def test_the_reference_agrees_with_numpy_on_awkward_shapes(lockstep, shape):
    model = lockstep.synth(shape)
    tokens = np.random.default_rng(0).integers(0, 300, 150).tolist()
    (lockstep.folder / "tokens").write_text(str(tokens))
    with h5py.File(trace(lockstep, model, "tokens", "a.h5", "--numerics", "float")) as ours:
        assert np.abs(ours["logits"][:] - Engine(model, "float").feed(tokens)).max() < 1e-4


@pytest.mark.full
@pytest.mark.parametrize(("preset", "count"), [("toy", 1000), ("tall", 300), ("wide", 9)])
def test_the_engine_has_the_references_bits_on_the_presets(lockstep, preset, count):
    (lockstep.folder / "tokens").write_text(str([n * 37 % 384 for n in range(count)]))
    reference = trace(lockstep, preset, "tokens", "a.h5", "--taps", "--impl", "reference")
    for block in (1, count):
        engine = trace(lockstep, preset, "tokens", "b.h5", "--taps", "--block", block)
        lockstep("diff", engine, reference)
