"""The row `agent` of bench, sweep and gate."""

import csv
import itertools
import shlex
import sys

from bench_test import peer, report_in

AGENT = ("--rows", "agent", "--repeats", "1", "--out", "out")
# The adapter's engine, with lockstep's logits and a cache of the last prompt only.
FORGETFUL = """
import sys, tempfile, lockstep, numpy
from protocol_client import Client

class Forgetful(lockstep.Engine):
    def __init__(self, folder):
        self.inner, self.held = Client([sys.argv[1], "worker"]), []
        self.inner.open(folder)
        self.out = tempfile.mktemp(dir=".")
    def reset(self):
        self.inner.ask("reset")
    def feed(self, tokens):
        self.inner.ask("feed", tokens=list(map(int, tokens)), logits="last", out=self.out)
        return numpy.load(self.out)
    def prompt(self, tokens):
        shared = next((i for i, (a, b) in enumerate(zip(tokens, self.held)) if a != b), 0)
        self.held = list(tokens)
        self.reset()
        return self.feed(tokens), shared + int(sys.argv[2]) * (shared > 0)

lockstep.serve(Forgetful)
"""


def test_turns_grow_branch_and_are_compacted_and_the_gate_holds_them(lockstep):
    assert "hit rate" in lockstep("bench", *AGENT).stdout
    (row,) = report_in(lockstep)["cases"]
    turns = row["turns"]
    assert {turn["kind"] for turn in turns} >= {"grow", "branch", "compact"}
    assert (len(turns), max(turn["tokens"] for turn in turns)) == (16, 4096)
    assert turns[0]["reused"] == 0
    for before, turn in itertools.pairwise(turns):
        assert turn["store_bytes"] > before["store_bytes"]
        assert turn["first_token_seconds"] > 0
        if turn["kind"] == "grow":
            assert before["tokens"] - 256 <= turn["reused"] <= turn["tokens"] - turn["unseen"]
        if turn["kind"] == "compact":
            assert turn["reused"] in (1024, 1025)  # The system prompt.
    assert row["hit_rate"] == sum(t["reused"] for t in turns) / sum(t["tokens"] for t in turns)
    assert row["computed"] == row["work"]["tokens"]
    assert round(row["tok_s"] * row["seconds"]) == sum(turn["unseen"] for turn in turns)
    gate = ("gate", "--stored", "out/report.json", "--goldens", "none")
    lockstep(*gate)
    assert "tokens is" in lockstep(*gate, status=1, DSV41_PREFIX_GUARD="64").stdout


def test_a_sweep_shows_what_the_cache_is_worth(lockstep):
    shown = lockstep("sweep", "DSV41_PREFIX_ANCHOR_MAX=0,4", *AGENT, "--contexts", "2k").stdout
    with (lockstep.folder / "out/report.csv").open(newline="") as file:
        off, on = (float(line["row_hit_rate.agent at 2k fed"]) for line in csv.DictReader(file))
    assert off == 0 < 0.5 < on
    assert f" {on:.1%} " in shown.split("The agent at")[0]


def test_a_wrong_turn_takes_the_rate_away(lockstep):
    result = lockstep("bench", *AGENT, "--fault", "reused-as-computed", status=1)
    assert "turn 2 (grow)" in result.stdout
    result = lockstep("bench", *AGENT, "--fault", "rewind-by-counter", status=1)
    assert "position" in result.stdout
    assert "tok_s" not in report_in(lockstep)["cases"][0]


def test_other_engines(lockstep):
    options = ("bench", *AGENT, "--contexts", "512", "--no-probes", "--engine")
    assert "takes prompts" in lockstep(*options, peer("published"), status=3).stdout
    command = [sys.executable, "-B", "-c", FORGETFUL, lockstep.program]
    path = {"PYTHONPATH": ":".join(sys.path)}
    lockstep(*options, shlex.join([*command, "0"]), **path)
    (row,) = report_in(lockstep)["cases"]
    assert row["hit_rate"] < row["best_hit_rate"]
    assert row["store_bytes"] is None
    boasting = lockstep(*options, shlex.join([*command, "9"]), status=1, **path)
    assert "was shown only" in boasting.stdout
    planted = ("bench", "--rows", "agent,decode", "--contexts", "4k:planted")
    assert "cannot be planted" in lockstep.refusal(*planted)
