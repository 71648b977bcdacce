"""Token ids, dumps and checkpoints, as other tools save them."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest


def test_ids_and_dumps_with_a_batch_axis_or_in_bfloat16(lockstep):
    folder = lockstep.folder
    np.save(folder / "ids.npy", np.array([[5, 6, 7]], np.uint64))
    lockstep("run", "--tokens", "ids.npy", "--taps", "--out", "a.h5")
    (folder / "dump").mkdir()
    with h5py.File(folder / "a.h5") as trace, h5py.File(folder / "b.h5", "w") as copy:
        assert list(trace["tokens"]) == [5, 6, 7]
        halves = (trace["layers/0/attn_in"][:].view(np.uint32) >> 16).astype(np.uint16).view("V2")
        dumped = {"tokens": trace["tokens"], "logits": trace["logits"], "layers/0/attn_in": halves}
        for name, values in dumped.items():
            np.save(folder / "dump" / f"{name.replace('/', '.')}.npy", values[:][None])
            copy[name] = values[:][:, None]
    for dump in ("dump", "b.h5"):
        lockstep("diff", "a.h5", dump)
    np.save(folder / "dump/layers.0.attn_in.npy", halves[None, ::-1])
    assert "attn_in" in lockstep("diff", "a.h5", "dump", status=1).stdout
    np.save(folder / "ids.npy", np.ones((2, 3), int))
    assert "one sequence" in lockstep.refusal("run", "--tokens", "ids.npy", "--out", "c.h5")


@pytest.fixture
def model(lockstep):
    toy = Path(lockstep("synth", "toy").stdout.strip())
    return Path(shutil.copytree(toy, lockstep.folder / "model"))


def test_each_form_of_the_config_is_the_same_model_or_names_its_setting(lockstep, model):
    released = json.loads((model / "config.json").read_text())
    text = dict(released["text_config"])
    yarn, base = text.pop("rope_scaling"), {"rope_theta": text.pop("rope_theta")}
    by_kind = {
        "main": base
        | {
            "rope_type": "default",
            "partial_rotary_factor": text["qk_rope_head_dim"] / text["head_dim"],
        },
        "compress": yarn | {"rope_theta": text["compress_rope_theta"], "attention_factor": 1.0},
    }
    with lockstep.worker() as worker:
        worker.open(model)
        worker.ask("save", path=str(lockstep.folder / "snapshot"))
        for config in (
            released["text_config"],
            released | {"text_config": text | {"rope_parameters": yarn | base}},
            text | {"rope_parameters": by_kind, "rope_scaling": None, "qk_rope_head_dim": None},
        ):
            (model / "config.json").write_text(json.dumps(config))
            worker.open(model)
            worker.ask("restore", path=str(lockstep.folder / "snapshot"))
    for change, name in [
        ({"rope_scaling": yarn | {"attention_factor": 1.2}}, "attention_factor"),
        ({"rope_scaling": yarn | {"mscale": 1.0}}, "mscale"),
        ({"rope_scaling": yarn | {"short_factor": [1]}}, "short_factor"),
        ({"rope_parameters": {"rope_theta": 5}}, "rope_parameters.rope_theta"),
        ({"final_logit_softcapping": 30}, "final_logit_softcapping"),
        ({"quantization": {"bits": 4}}, "MLX conversion"),
    ]:
        (model / "config.json").write_text(json.dumps(released["text_config"] | change))
        assert name in lockstep.refusal("inspect", model)


def test_what_is_no_checkpoint_is_called_by_its_name(lockstep):
    revision = lockstep.folder / "hub/models--a--b/snapshots/0f1e"
    revision.mkdir(parents=True)
    (lockstep.folder / "gguf").mkdir()
    (lockstep.folder / "gguf/m.gguf").write_bytes(b"GGUF" + bytes(2 << 20))
    for path, words in [
        ("gguf", "GGUF conversion"),
        ("gguf/m.gguf", "GGUF conversion"),
        ("hub", "Hugging Face cache"),
        ("hub/models--a--b", "hub/models--a--b/snapshots/0f1e"),
    ]:
        assert words in lockstep.refusal("inspect", path)
        assert words in lockstep.refusal("check", "--model", path, "--engine", "true")


def test_a_cache_that_cannot_be_written_names_its_knob(lockstep):
    assert "set DSV41_CACHE_DIR" in lockstep.refusal("synth", "toy", DSV41_CACHE_DIR="/proc/none")
