"""synth, inspect and knobs."""

import json


def test_synth_repeats_itself_and_overwrites_nothing(lockstep):
    for out in ("a", "b"):
        lockstep("synth", "toy", "--out", out)
    files = sorted(path for path in (lockstep.folder / "a").rglob("*") if path.is_file())
    assert {"config.json", "tokenizer.json", "engram.json"} <= {path.name for path in files}
    for path in files:
        assert (
            path.read_bytes()
            == (lockstep.folder / "b" / path.relative_to(lockstep.folder / "a")).read_bytes()
        )
    assert "not empty" in lockstep.refusal("synth", "tall", "--out", "a")
    assert "head_dim" in lockstep.refusal("synth", "toy", "--out", "c", "--set", "head_dim=33")


def test_inspect_gives_the_size_of_a_snapshot(lockstep, tiny):
    with lockstep.worker() as client:
        client.open(tiny)
        client.ask("feed", tokens=[5] * 201, logits="none")
        size = client.ask("save", path=str(lockstep.folder / "snapshot"))["bytes"]
    for model in (tiny, tiny / "config.json"):
        assert f"({size - 64:,} bytes)" in lockstep("inspect", model, "--context", 201).stdout


def test_a_broken_checkpoint_gets_one_line(lockstep):
    model = lockstep.synth("small")
    config = json.loads((model / "config.json").read_text())
    (model / "model.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:-1])
    assert "model.safetensors: truncated" in lockstep.refusal("inspect", model)
    (model / "model.safetensors").unlink()
    assert "shard is missing" in lockstep.refusal("check", "--model", model)
    (model / "config.json").write_text(json.dumps(config | {"model_type": "llama\n"}))
    assert "config.json: model_type" in lockstep.refusal("inspect", model)


def test_knobs(lockstep):
    result = lockstep("knobs", DSV41_HC_PREFILL_CHUNK="77", DSV41_ISSA="avx2")
    assert "DSV41_HC_PREFILL_CHUNK=77\n" in result.stdout
    assert "the nearest is DSV41_ISA" in result.stderr
    assert "DSV41_THREADS is 'many'" in lockstep.refusal("knobs", DSV41_THREADS="many")
