import json

import numpy as np
import pytest
from protocol_client import RefusedError


def feed(client, folder, tokens, logits="all"):
    out = folder / "logits.any suffix"
    client.ask("feed", tokens=tokens, logits=logits, out=str(out))
    return np.load(out)


def test_a_snapshot_goes_on_in_another_process_and_in_the_reference(lockstep, tiny):
    folder, snapshot = lockstep.folder, str(lockstep.folder / "snapshot")
    with lockstep.worker() as first:
        assert {"blocks", "all_logits", "snapshots", "invariant"} <= set(first.open(tiny)["can"])
        whole = feed(first, folder, list(range(40)))
        assert (whole.shape[0], whole.dtype) == (40, np.float32)
        assert first.ask("reset")["position"] == 0
        assert first.ask("feed", tokens=list(range(33)), logits="none")["position"] == 33
        assert first.ask("save", path=snapshot)["bytes"] == (folder / "snapshot").stat().st_size
    for impl in ("engine", "reference"):
        with lockstep.worker("--impl", impl) as second:
            second.open(tiny)
            feed(second, folder, [9] * 50)
            assert second.ask("restore", path=snapshot)["position"] == 33
            assert (
                feed(second, folder, list(range(33, 40)), "last").tobytes() == whole[-1].tobytes()
            )


def test_refusals_leave_the_sequence_as_it_was(lockstep):
    folder = lockstep.folder
    with lockstep.worker() as client:
        with pytest.raises(RefusedError, match="'open' comes first"):
            client.ask("reset")
        client.open(lockstep.synth("small"))
        whole = feed(client, folder, [5, 6, 7, 8])
        client.ask("reset")
        feed(client, folder, [5, 6, 7])
        for op, fields, cause in [
            ("feed", {"tokens": [1, 384], "logits": "none"}, "outside the vocabulary"),
            ("feed", {"tokens": [1] * 4094, "logits": "none"}, "context is full"),
            ("feed", {"tokens": [], "logits": "none"}, "at least one"),
            ("feed", {"tokens": [1.5], "logits": "none"}, "whole number"),
            ("feed", {"tokens": [1], "logits": "some"}, "all, last or none"),
            ("feed", {"tokens": [1], "logits": "all", "out": str(folder / "no/x")}, "no/x"),
            ("restore", {"path": str(folder / "gone")}, "gone"),
            ("dance", {}, "dance"),
        ]:
            with pytest.raises(RefusedError, match=cause):
                client.ask(op, **fields)
        assert feed(client, folder, [8]).tobytes() == whole[-1].tobytes()


def test_every_line_gets_one_reply(lockstep):
    lines = ["nonsense", "[1]", "[" * 999, "", '{"id":7,"op":"open","protocol":1,"model":"toy"}\r']
    replies = map(json.loads, lockstep("worker", stdin="\n".join(lines)).stdout.splitlines())
    assert [(r["id"], "error" in r) for r in replies] == [(None, True)] * 3 + [(7, False)]
