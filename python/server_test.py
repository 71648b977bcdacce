"""Drives engines through `lockstep.serve` in processes of their own, as the harness does."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import numpy as np
import numpy_engine
import pytest
from protocol_client import Client, RefusedError

ROOT = Path(__file__).resolve().parent.parent
TINY = ROOT / "testdata/tiny"

# Each logit of a position is the sum of the tokens so far.
SUMS = """
import ctypes, os, subprocess, sys
import numpy as np
import lockstep

class Sums(lockstep.Engine):
    def reset(self):
        self.total = 0

    def feed(self, tokens):
        sums = self.total + np.cumsum(tokens)
        self.total = sums[-1]
        return sums[:, None].repeat(8, axis=1).astype(float)

class Saving(Sums):
    def save(self, folder):
        assert not list(folder.iterdir())
        np.save(folder / "total", self.total)

    def restore(self, folder):
        self.total = np.load(folder / "total.npy")
"""

PEER = """
import numpy_engine

class Mine(lockstep.Engine):
    can = ("blocks", "all_logits")

    def __init__(self, folder):
        self.peer = numpy_engine.Engine(folder)

    def reset(self):
        self.peer.reset()

    def feed(self, tokens):
        return self.peer.feed(tokens)
"""


class Adapter(Client):
    """An engine of the class `Mine` in `source`, with a model of 8 tokens and 10 positions."""

    def __init__(self, folder, source):
        self.folder = folder
        config = {"text_config": {"vocab_size": 8, "max_position_embeddings": 10}}
        (folder / "config.json").write_text(json.dumps(config))
        program = SUMS + textwrap.dedent(source) + "\nlockstep.serve(Mine)"
        path = os.pathsep.join([str(ROOT / "python"), str(ROOT / "testdata/peer")])
        super().__init__([sys.executable, "-c", program], os.environ | {"PYTHONPATH": path})
        # The first line ends whatever was printed before `serve`. Only replies may follow it.
        self.preamble = self.process.stdout.readline()

    def line(self, text):
        """The reply to raw text."""
        print(text, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def feed(self, tokens, logits="last"):
        self.ask("feed", tokens=tokens, logits=logits, out=str(self.folder / "logits"))
        return np.load(self.folder / "logits")


def test_the_least_engine(tmp_path):
    with Adapter(tmp_path, "class Mine(Sums): pass") as engine:
        assert engine.open(tmp_path) == {
            "id": 1,
            "protocol": 1,
            "name": "Mine",
            "vocab": 8,
            "max_context": 10,
            "can": [],
        }
        assert engine.ask("feed", tokens=[1, 2], logits="none")["position"] == 2
        logits = engine.feed([4])
        assert logits.dtype == np.float32
        assert logits.tolist() == [[7] * 8]
        with pytest.raises(RefusedError, match="'blocks'"):
            engine.feed([1, 1])
        with pytest.raises(RefusedError, match="'all_logits'"):
            engine.feed([1], "all")
        for op, word in [("save", "snapshots"), ("prompt", "prompt"), ("memory", "memory")]:
            with pytest.raises(RefusedError, match=f"does not offer '{word}'"):
                engine.ask(op, path=str(tmp_path / "snapshot"))
        assert engine.ask("reset")["position"] == 0
        assert engine.feed([2, 3])[0, 0] == 5
    assert engine.process.returncode == 0


def test_an_engine_with_everything(tmp_path):
    source = """
    class Mine(Saving):
        name, can, max_context = "all of it", {"invariant", "all_logits", "blocks"}, 20

        def feed_last(self, tokens):
            return -self.feed(tokens)[-1]

        def prompt(self, tokens):
            self.reset()
            return self.feed(tokens), np.int64(2)

        def memory(self):
            return 5, np.int64(9)
    """
    with Adapter(tmp_path, source) as engine:
        opened = engine.open(tmp_path)
        assert (opened["name"], opened["max_context"]) == ("all of it", 20)
        assert " ".join(opened["can"]) == "blocks all_logits invariant snapshots prompt memory"
        assert engine.feed([1, 2], "all")[:, 0].tolist() == [1, 3]
        assert engine.feed([1, 2])[:, 0].tolist() == [-6]
        reply = engine.ask("prompt", tokens=[5, 5, 5], out=str(tmp_path / "prompt"))
        assert (reply["position"], reply["reused"]) == (3, 2)
        assert np.load(tmp_path / "prompt").tolist() == [[15] * 8]
        reply = engine.ask("memory")
        assert (reply["device_bytes"], reply["device_peak_bytes"]) == (5, 9)


def test_a_snapshot_replaces_an_older_one_and_reaches_a_new_process(tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.touch()
    with Adapter(tmp_path, "Mine = Saving") as engine:
        engine.open(tmp_path)
        for token in (3, 4):
            engine.feed([token])
            size = engine.ask("save", path=str(snapshot))["bytes"]
        assert size == (snapshot / "state/total.npy").stat().st_size + len("2")
    with Adapter(tmp_path, "Mine = Saving") as engine:
        engine.open(tmp_path)
        with pytest.raises(RefusedError, match="is not a snapshot"):
            engine.ask("restore", path=str(tmp_path))
        for _ in range(2):
            assert engine.ask("restore", path=str(snapshot))["position"] == 2
            assert engine.feed([1])[0, 0] == 8


def test_stray_output_and_input_stay_off_the_protocol(tmp_path, capfd):
    source = """
    os.write(1, b"half a line")

    class Mine(Sums):
        def feed(self, tokens):
            print('{"id": 2, "error": "from Python"}')
            os.write(1, b"from a descriptor")
            ctypes.CDLL(None).puts(b"from C")
            subprocess.run("echo from a child; cat", shell=True, timeout=10, check=True)
            assert sys.stdin.read() == "" and os.read(0, 1) == b""
            return super().feed(tokens)
    """
    with Adapter(tmp_path, source) as engine:
        assert engine.preamble == "half a line\n"
        engine.open(tmp_path)
        assert engine.feed([6])[0, 0] == 6
        engine.process.stdin.close()
        engine.process.stdin = None
        assert engine.process.stdout.read() == ""
    log = capfd.readouterr().err
    for origin in ("Python", "a descriptor", "C", "a child"):
        assert f"from {origin}" in log


def test_an_exception_is_an_error_and_needs_a_reset(tmp_path, capfd):
    source = """
    class Mine(Sums):
        def feed(self, tokens):
            if 7 in tokens:
                raise RuntimeError("out of\\nmemory")
            return super().feed(tokens)
    """
    with Adapter(tmp_path, source) as engine:
        engine.open(tmp_path)
        with pytest.raises(RefusedError, match=r"^RuntimeError: out of memory$"):
            engine.feed([7])
        with pytest.raises(RefusedError, match="reset or restore first"):
            engine.feed([1])
        engine.ask("reset")
        assert engine.feed([1])[0, 0] == 1
    assert re.search(r"Traceback.*in feed\n", capfd.readouterr().err, re.DOTALL)


def test_with_reopen_the_old_engine_goes_before_the_new_one_loads(tmp_path):
    source = """
    class Mine(Sums):
        can = ["reopen"]
        events = []

        def __init__(self, folder):
            self.events.append("load")
            self.name = " ".join(self.events)
            self.cycle = self

        def close(self):
            self.events.append("close")

        def __del__(self):
            self.events.append("free")
    """
    with Adapter(tmp_path, source) as engine:
        assert engine.open(tmp_path)["can"] == ["reopen"]
        engine.feed([1] * 8)
        assert engine.open(tmp_path)["name"] == "load close free load"
        assert engine.ask("feed", tokens=[1] * 3, logits="none")["position"] == 3


def test_bad_requests_change_nothing(tmp_path):
    with Adapter(tmp_path, "class Mine(Sums): can = ['blocks']") as engine:
        with pytest.raises(RefusedError, match="no model is open"):
            engine.ask("reset")
        with pytest.raises(RefusedError, match="protocol 1 only"):
            engine.ask("open", protocol=2, model=str(tmp_path))
        engine.open(tmp_path)
        engine.feed([1] * 8)
        for op, fields, complaint in [
            ("open", {}, "open already"),
            ("dance", {}, "unknown op"),
            ("feed", {"tokens": [1] * 3, "logits": "none"}, "11 is past max_context, 10"),
            ("feed", {"tokens": [], "logits": "none"}, "one or more"),
            ("feed", {"tokens": [8], "logits": "none"}, "token 8"),
            ("feed", {"tokens": [-1], "logits": "none"}, "token -1"),
            ("feed", {"tokens": [True], "logits": "none"}, "token True"),
            ("feed", {"tokens": [1], "logits": "some"}, "not 'some'"),
            ("feed", {"tokens": [1], "logits": "last"}, "no 'out'"),
        ]:
            with pytest.raises(RefusedError, match=complaint):
                engine.ask(op, **fields)
        assert "not JSON" in engine.line("\n{")["error"]
        assert "not a JSON object" in engine.line("[]")["error"]
        assert engine.feed([1, 1])[0, 0] == 10


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("can = ['block']", "'block', which is none of"),
        ("can = ('blocks')", "not the string"),
        ("can = ['snapshots']", "lacks the methods"),
        ("def save(self, folder): pass", "both save and restore"),
        ("def __init__(self, folder): open(folder / 'weights')", "FileNotFoundError"),
    ],
)
def test_a_mistaken_class_fails_to_open(tmp_path, body, complaint):
    adapter = Adapter(tmp_path, f"class Mine(Sums):\n    {body}")
    with adapter as engine, pytest.raises(RefusedError, match=complaint):
        engine.open(tmp_path)


def test_a_real_engine_keeps_its_bits(tmp_path):
    direct = numpy_engine.Engine(TINY)
    with Adapter(tmp_path, PEER) as engine:
        assert engine.open(TINY)["vocab"] == 512
        for tokens in ([5, 9, 200], [17, 511], [3]):
            assert np.array_equal(engine.feed(tokens, "all"), direct.feed(tokens))
