"""The probes' checkpoints: their shapes, how often they are opened, and `lockstep probes`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from outside_checks import check, proxy, variant
from peer_edits import peer

RELEASED_COUNTS = {
    "num_hidden_layers": 40,
    "num_attention_heads": 64,
    "index_n_heads": 32,
    "n_routed_experts": 384,
    "engram_n_heads": 8,
    "vocab_size": 129280,
}


def shape_of(folder):
    return json.loads(Path(folder, "config.json").read_text())["text_config"]


def opens(log):
    requests = map(json.loads, log.read_text().splitlines())
    return [request for request in requests if request["op"] == "open"]


def has_skeleton(shape):
    ratios, sources = shape["compress_ratios"], shape["kv_source_layer_ids"]
    reusing = {ratio for n, ratio in enumerate(ratios) if n not in shape["index_source_layer_ids"]}
    return (
        ratios[:3] == [0, 0, 2]
        and bool(shape["engram_layer_ids"])
        and ratios[sources[-1]] == 1
        and shape["candidate_source_layer_id"] == sources[-1]
        and reusing == {0, 1, 2}
    )


@pytest.mark.full
def test_the_default_check_opens_few_checkpoints_of_the_released_kind(lockstep, tmp_path):
    log = tmp_path / "requests"
    engine = proxy(lockstep, "--log", log, "--least-layers", 3)
    report = check(lockstep, engine, "--contexts", "2k", DSV41_THREADS="2")
    assert {case["status"] for case in report["cases"]} == {"pass"}
    assert any("whole skeleton" in note for note in report["notes"])
    shapes = {request["model"]: shape_of(request["model"]) for request in opens(log)}
    # Batches and rollback have a checkpoint, and so has the draft head, with a restart.
    assert len(shapes) <= 8 + 2
    assert len(opens(log)) <= 14 + 3
    assert [shape["num_hidden_layers"] for shape in shapes.values() if not has_skeleton(shape)] == [
        2
    ]
    assert {shape["n_routed_experts"] for shape in shapes.values()} == {8, 16, 384}
    assert {shape["candidate_block_size"] for shape in shapes.values()} == {8}
    assert any(RELEASED_COUNTS.items() <= shape.items() for shape in shapes.values())
    # A process numbers its requests from 1. Six steps restart it, and it ends after the refusal.
    assert sum(request["id"] == 1 for request in opens(log)) == 8


def test_without_reopen_each_checkpoint_gets_a_process(lockstep, tmp_path):
    log = tmp_path / "requests"
    engine = proxy(lockstep, "--log", log, "--can", "blocks,all_logits")
    check(lockstep, engine, "--suites", "candidates,noise")
    assert [request["id"] for request in opens(log)] == [1, 1]


def test_without_engram_the_rest_is_checked_and_the_verdict_is_undecided(lockstep, tmp_path):
    log = tmp_path / "requests"
    options = ("--without", "engram", "--suites", "candidates,exact,noise,snapshot")
    report = check(lockstep, proxy(lockstep, "--log", log), *options, "--contexts", "1k", status=3)
    assert [case["suite"] for case in report["cases"] if case["status"] != "pass"] == ["engram"]
    assert "leave out --without engram" in report["summary"]
    assert not any(shape_of(request["model"])["engram_layer_ids"] for request in opens(log))
    faulty = f"{lockstep.program} worker --fault mix-transposed"
    report = check(lockstep, faulty, *options[:2], "--suites", "mixing", "--fail-fast", status=1)
    lockstep(
        "repro",
        next(c["repro"] for c in report["cases"] if "repro" in c),
        "--engine",
        faulty,
        status=1,
    )


def test_a_config_alone_gives_the_widths(lockstep, tmp_path, tiny):
    config = json.loads((tiny / "config.json").read_text())
    widths = {"hidden_size": 1056, "head_dim": 96, "qk_rope_head_dim": 32, "index_head_dim": 64}
    config["text_config"] |= widths
    (tmp_path / "config.json").write_text(json.dumps(config))
    log = tmp_path / "requests"
    options = ("--model", "config.json", "--suites", "rows,mixing,noise", "--blocks", 1)
    report = check(lockstep, proxy(lockstep, "--log", log), *options)
    # The expected logits come from a narrower checkpoint, which rounds a little differently.
    assert max(case.get("nearness", 0) for case in report["cases"]) < 0.6
    assert all(widths.items() <= shape_of(request["model"]).items() for request in opens(log))


def test_bfloat16_weights_hold_the_same_values(lockstep):
    lockstep("synth", "skeleton", "--out", "released")
    lockstep("synth", "skeleton", "--out", "plain", "--weights", "bfloat16")
    released, quantised = peer.load_weights(lockstep.folder / "released", np.float32)
    plain, none = peer.load_weights(lockstep.folder / "plain", np.float32)
    assert (bool(quantised), none, plain.keys()) == (True, set(), released.keys())
    assert all(np.array_equal(plain[name], released[name]) for name in plain)
    assert "quantization_config" not in (lockstep.folder / "plain/config.json").read_text()
    assert has_skeleton(shape_of(lockstep.folder / "plain"))
    check(lockstep, variant("published"), "--weights", "bfloat16", "--suites", "mixing,noise")


@pytest.mark.full
def test_an_engines_own_tests_can_use_the_probes(lockstep):
    lockstep("probes", "--out", "probes", "--contexts", "1k")
    folder = lockstep.folder / "probes"
    assert "not empty" in lockstep.refusal("probes", "--out", "probes")
    page = {}
    exec(re.search("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], page)
    paths = [folder / name for name in json.loads((folder / "index.json").read_text())["probes"]]
    assert len(paths) > 50
    engines = {}
    for path in paths:
        probe = json.loads(path.read_text())
        read = {}
        for readout in probe["readouts"]:
            for position in readout["positions"]:
                read.setdefault(position, {probe["zero_logit"]}).update(readout["logits"])
        assert max(map(len, read.values())) <= 256, path
        if probe["checkpoint"] not in ("checkpoints/selection", "checkpoints/far") and (
            probe["name"] != "equal routing weights"
        ):
            continue
        engine = engines.setdefault(probe["checkpoint"], peer.Engine(folder / probe["checkpoint"]))
        engine.reset()
        logits = engine.feed(probe["tokens"])
        assert 1 not in logits.argmax(1)
        page["check_probe"](path, logits)
        if probe["suite"] == "routing":
            engine.config["routed_scaling_factor"] *= 1.03
            engine.reset()
            with pytest.raises(AssertionError, match=r"a gain of 1\.0[23]"):
                page["check_probe"](path, engine.feed(probe["tokens"]))


@pytest.mark.full
def test_the_worker_passes_at_the_released_widths(lockstep):
    options = ("--model", "wide", "--contexts", "1k")
    check(lockstep, f"{lockstep.program} worker", *options, DSV41_THREADS="2")


@pytest.mark.full
def test_wide_probes_take_little_disk_space(lockstep, tmp_path):
    cache = tmp_path / "cache"
    engine = proxy(lockstep, "--refuse-probes")  # Each checkpoint is written before it is refused.
    options = ("--model", "wide", "--contexts", "1k")
    check(lockstep, engine, *options, status=3, DSV41_CACHE_DIR=str(cache))
    assert len(list((cache / "probes").iterdir())) == 10
    assert sum(path.stat().st_blocks for path in cache.rglob("*")) * 512 < 500e6
    for folder in (cache / "probes").iterdir():
        assert (shape_of(folder)["hidden_size"], shape_of(folder)["head_dim"]) == (5120, 512)


@pytest.mark.full
def test_the_last_position_of_the_context_is_reached(lockstep):
    options = ("--suites", "capacity", "--contexts", "1m")
    report = check(lockstep, f"{lockstep.program} worker", *options, DSV41_THREADS="2")
    assert max(case["end"] for case in report["cases"]) == 1 << 20
