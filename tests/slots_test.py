"""Several sequences, rollback and drafts: through the protocol, in the checks and in bench."""

import json
import re
import shlex
import sys

import numpy as np
import pytest
from outside_checks import check, first_failure
from peer_edits import PEER
from protocol_client import Client, RefusedError
from slot_variants import WRONG_DRAFTS, slot_variant

SUITES = ("batch", "rollback", "draft")
# Each of our faults, with its suite and words of its diagnosis through the protocol.
PLANTED = {
    "one-offset-per-batch": ("batch", "in a batch.* rotated"),
    "open-group-by-row": ("batch", "changed its place, compressed row .* wrong open group"),
    "one-key-range": ("batch", "in a batch.* the indexer picks wrong"),
    "graph-row-width": ("batch", "in a batch.*compressed row"),
    "ring-not-undone": ("rollback", "after a rollback, .*overwritten the oldest rows"),
    "open-group-not-undone": ("rollback", "after a rollback, .*wrong open group"),
    "history-not-undone": ("rollback", "after a rollback, engram's history"),
    "drafts-enter-ring": ("draft", "after an earlier draft, .*context row"),
    "snapshot-lacks-draft-rows": ("draft", "after a restore, .*no context rows"),
}
QUICK_FAULTS = (
    "open-group-by-row",
    "graph-row-width",
    "ring-not-undone",
    "snapshot-lacks-draft-rows",
)
QUICK_DRAFTS = ("causal-places", "markov-of-the-lead", "raw-confidence", "first-copy-for-mean")


def mostly_full(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.full) for name in names]


def passed_suites(report):
    return {case["suite"] for case in report["cases"] if case["status"] == "pass"}


@pytest.fixture(params=["worker", "python", "c++"])
def client(request, lockstep):
    commands = {
        "worker": [lockstep.program, "worker"],
        "python": shlex.split(slot_variant("published")),
        "c++": [str(lockstep.build / "lockstep_adapter_batch_example")],
    }
    with Client(commands[request.param], lockstep.environment) as engine:
        yield engine


def test_a_refusal_changes_no_sequence(lockstep, client):
    model = lockstep("synth", "toy-draft").stdout.strip()
    facts = client.ask("open", protocol=1, model=model, slots=3, max_reject=2)
    assert {"slots", "ragged", "rollback", "drafts"} <= set(facts["can"])
    assert (facts["slots"], facts["max_reject"]) == (3, 2)

    def entry(slot, tokens, **more):
        out = str(lockstep.folder / f"{slot}.npy")
        return {"slot": slot, "tokens": tokens, "logits": "all", "out": out, **more}

    def last_rows(*slots):
        return [np.load(lockstep.folder / f"{slot}.npy")[-1].tobytes() for slot in slots]

    good = entry(0, [9])
    feeds = [entry(2, [5, 6, 7, 7], reject=2), entry(0, [5, 6])]
    assert client.ask("batch", feeds=feeds)["positions"] == [2, 2]
    for op, fields in [
        ("batch", {"feeds": [good, entry(3, [1])]}),
        ("batch", {"feeds": [good, entry(-1, [1])]}),
        ("batch", {"feeds": [good, good | {"out": str(lockstep.folder / "other")}]}),
        ("batch", {"feeds": [good, entry(2, [1, 2, 3, 4], reject=3)]}),
        ("batch", {"feeds": [good, entry(2, [1, 2], reject=2)]}),
        ("batch", {"feeds": [good, entry(2, [384])]}),
        ("batch", {"feeds": []}),
        ("feed", entry(0, [1, 2], reject=-1)),
        ("feed", entry(0, [1, 2], reject=1, logits="last")),
        ("reset", {"slot": 3}),
        ("draft", {"slot": 1, "lead": 4}),
        ("draft", {"slot": 0, "lead": 384}),
    ]:
        with pytest.raises(RefusedError):
            client.ask(op, **fields)
    drafts = [client.ask("draft", slot=slot, lead=8) for slot in (0, 2)]
    assert drafts[0]["confidence"] == pytest.approx(drafts[1]["confidence"], abs=1e-3)
    assert len(drafts[0]["tokens"]) == 5
    assert client.ask("batch", feeds=[entry(0, [8]), entry(2, [8])])["positions"] == [3, 3]
    assert len(set(last_rows(0, 2))) == 1


def test_the_worker_names_the_slot_whose_tokens_it_refuses(lockstep, tiny):
    feeds = [{"slot": 0, "tokens": [1]}, {"slot": 1, "tokens": [10**6]}]
    with Client([lockstep.program, "worker"], lockstep.environment) as engine:
        engine.ask("open", protocol=1, model=str(tiny), slots=2)
        with pytest.raises(RefusedError, match="slot 1: token 1000000 at position 0 is outside"):
            engine.ask("batch", feeds=[feed | {"logits": "none"} for feed in feeds])


def test_an_incomplete_draft_head_is_left_out_with_its_cause(lockstep, tiny):
    for impl in ("engine", "reference"):
        with lockstep.worker("--impl", impl) as worker:
            assert "drafts" not in worker.open(tiny)["can"]
            worker.ask("feed", tokens=[5], logits="none")
            with pytest.raises(RefusedError, match=r"no draft head: .*tensor mtp\..* is missing"):
                worker.ask("draft", lead=6)
    assert re.search(r"draft head +left out: .* is missing", lockstep("inspect", tiny).stdout)


def test_our_worker_passes_through_the_protocol(lockstep):
    report = check(lockstep, f"{lockstep.program} worker", "--suites", ",".join(SUITES))
    assert {case["status"] for case in report["cases"]} == {"pass"}
    assert passed_suites(report) == set(SUITES)
    assert "the same bits in any batch" in {case["probe"] for case in report["cases"]}


@pytest.mark.full
@pytest.mark.parametrize("engine", ["numpy_slots", "float", "modest", "c++"])
def test_correct_engines_pass(lockstep, engine):
    command = {
        "numpy_slots": shlex.join([sys.executable, "-B", str(PEER / "numpy_slots.py")]),
        "c++": str(lockstep.build / "lockstep_adapter_batch_example"),
    }.get(engine, slot_variant(engine))
    suites = SUITES[: 2 if engine == "modest" else 3]
    report = check(lockstep, command, "--suites", ",".join(suites))
    assert passed_suites(report) == set(suites)
    assert max(case.get("nearness", 0) for case in report["cases"]) < 0.7
    if engine == "modest":
        assert "the engine grants only 3 of 17 slots" in report["summary"]


def test_a_named_suite_that_the_engine_lacks_is_undecided(lockstep):
    example = str(lockstep.build / "lockstep_adapter_example")
    report = check(lockstep, example, "--suites", ",".join(SUITES), status=3)
    assert [(case["suite"], case["status"]) for case in report["cases"]] == [
        (suite, "undecided") for suite in SUITES
    ]


@pytest.mark.parametrize("fault", mostly_full(PLANTED, QUICK_FAULTS))
def test_a_planted_fault_is_named_shrunk_and_replayed(lockstep, fault):
    suite, words = PLANTED[fault]
    sound = f"{lockstep.program} worker"
    engine = f"{sound} --fault {fault}"
    failure = first_failure(check(lockstep, engine, "--suites", suite, "--fail-fast", status=1))
    assert re.search(words, failure["mechanism"]), failure["mechanism"]
    assert failure["smallest"]["feeds"] <= 12
    lockstep("repro", failure["repro"], "--engine", engine, status=1)
    lockstep("repro", failure["repro"], "--engine", sound)


@pytest.mark.parametrize("name", mostly_full(WRONG_DRAFTS, QUICK_DRAFTS))
def test_a_wrong_draft_head_is_named(lockstep, name):
    report = check(lockstep, slot_variant(name), "--suites", "draft", "--fail-fast", status=1)
    assert re.search(WRONG_DRAFTS[name][1], report["diagnosis"]), report["diagnosis"]


def test_a_reply_reports_its_acceptance_rate_and_does_not_depend_on_drafts(lockstep):
    (lockstep.folder / "prompt").write_text("5 6 7")
    options = ("--tokens", "prompt", "--max-tokens", 300, "--temperature", 3, "--no-stop", "--json")
    runs = [
        lockstep("generate", "--model", model, *options, DSV41_DRAFT_TOKENS=most)
        for model, most in (("toy-draft", "5"), ("toy-draft", "0"), ("toy", "5"))
    ]
    drafted, off, without = (json.loads(run.stdout) for run in runs)
    assert drafted["tokens"] == off["tokens"] == without["tokens"]
    assert "drafted" not in off
    assert 0 < drafted["acceptance_rate"] == drafted["accepted"] / drafted["drafted"] < 1
    assert f"acceptance_rate={drafted['acceptance_rate']:.3f}" in runs[0].stderr


ROWS = ("--rows", "batch,speculative", "--contexts", 300, "--steps", 24, "--repeats", 1)


def test_the_rows_count_every_sequence_and_only_tokens_that_stay(lockstep):
    lockstep("bench", "--model", "toy-draft", *ROWS, "--sequences", "1,3", "--acceptance", "0,1")
    rows = json.loads((lockstep.folder / "report.json").read_text())["cases"]
    counts = {r["name"]: (round(r["tok_s"] * r["seconds"]), r["computed"]) for r in rows}
    assert counts == {
        "batch 1 at 300 fed": (24, 24),
        "batch 3 at 300 fed": (72, 72),
        "speculative 0% at 300 fed": (24, 6 * 19 + 15),
        "speculative 100% at 300 fed": (24, 24),
    }
    stored = (lockstep.folder / "report.json").rename(lockstep.folder / "stored.json")
    assert "4 rows right, 17 of 17" in lockstep("gate", "--stored", stored).stdout
    assert "--rows does not name" in lockstep.refusal("bench", "--sequences", 2)


@pytest.mark.parametrize(
    ("fault", "wrong"),
    [
        ("one-offset-per-batch", "batch"),
        ("open-group-by-row", "batch"),
        ("ring-not-undone", "speculative"),
        ("drafts-enter-ring", "speculative"),
    ],
)
def test_a_wrong_row_has_no_rate(lockstep, fault, wrong):
    lockstep("bench", "--model", "toy-draft", *ROWS, "--sequences", 3, "--fault", fault, status=1)
    rows = json.loads((lockstep.folder / "report.json").read_text())["cases"]
    assert [row["row"] for row in rows if "tok_s" not in row] == [wrong]
