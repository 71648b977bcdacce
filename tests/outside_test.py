"""--engine."""

import json
import shlex
import sys
from pathlib import Path

import peer_variants
import pytest
from peer_variants import BROKEN, HONEST, WRONG

# Those of our own faults that show through the protocol, with the suite that must fail first.
PLANTED = {
    "window": ["ring-commit-first", "rewind-by-counter", "snapshot-lacks-ring"],
    "rows": [
        *("future-rows", "open-group-visible", "block-local-index", "open-group-dropped"),
        *("rope-offset", "rope-row-number", "rope-bf16", "rope-table-in-blocks"),
        *("snapshot-lacks-compressed-rows", "snapshot-lacks-open-group"),
    ],
    "prefix": ["foreign-snapshot"],
    "engram": ["engram-border", "snapshot-lacks-token-history"],
    "routing": ["route-scale-twice"],
    "mixing": ["mix-transposed"],
    "rope": ["rope-one-table"],
    "picks": ["stale-index-owner", "snapshot-lacks-index-keys"],
    "layers": ["fixed-tail"],
    "capacity": ["ratio2-capacity", "late-zeroing", "offset-overflow", "topk-bucket"],
}


def variant(name):
    return shlex.join([sys.executable, "-B", peer_variants.__file__, name])


def check(lockstep, engine, *options, **more):
    return lockstep.report("--engine", engine, *options, OPENBLAS_NUM_THREADS="1", **more)


def first_failure(report):
    return next(case for case in report["cases"] if case["status"] == "fail")


@pytest.mark.parametrize("context", [2048, pytest.param(32768, marks=pytest.mark.full)])
def test_the_least_engine_is_checked_all_the_way(lockstep, context):
    report = check(lockstep, variant("least"), "--contexts", context)
    passed = [case for case in report["cases"] if case["status"] == "pass"]
    assert {case["suite"] for case in passed} >= set(PLANTED) - {"prefix"}
    assert max(case["end"] for case in passed) > context + 1


def test_our_worker_keeps_its_promises_at_other_widths(lockstep, tiny):
    report = check(lockstep, f"{lockstep.program} worker", "--model", tiny, "--contexts", "2k")
    assert {case["status"] for case in report["cases"]} == {"pass"}
    assert {"invariant", "prompt"} <= {case["block"] for case in report["cases"]}


def test_no_rounding_at_all_stays_well_within_every_tolerance(lockstep):
    report = check(lockstep, variant("float"), "--contexts", "2k", "--blocks", "128")
    assert 0.2 < max(case.get("nearness", 0) for case in report["cases"]) < 0.7


def test_an_engine_that_does_not_repeat_itself_is_spared_the_exact_checks(lockstep):
    report = check(lockstep, variant("seeded-jitter"), "--suites", "causal,noise", status=3)
    assert {(c["suite"], c["block"]): c["status"] for c in report["cases"]} == {
        ("exact", "repeat"): "skip",
        ("exact", "causal"): "undecided",
        ("noise", "whole"): "pass",
        ("noise", "steps"): "pass",
    }
    assert "the engine does not repeat its own bits" in report["summary"]


def test_a_restore_may_change_last_bits_unless_the_engine_promises_otherwise(lockstep):
    check(lockstep, variant("restore-reorders"), "--suites", "exact")
    promising = variant("restore-reorders") + """ | sed -u 's/"snapshots"/&, "invariant"/'"""
    report = check(lockstep, promising, "--suites", "exact", status=1)
    assert first_failure(report)["block"] == "restore"


@pytest.mark.full
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", HONEST)
def test_honest_engines_pass(lockstep, name, seed):
    check(lockstep, variant(name), "--seed", seed, *(["--contexts", "4k"] if seed == 2 else []))


@pytest.mark.parametrize("name", WRONG)
def test_a_bug_fails_the_probe_of_its_mechanism(lockstep, name):
    suite = WRONG[name][0]
    far = ("--contexts", "2k") if suite in ("capacity", "rope") else ()
    report = check(lockstep, variant(name), "--suites", suite, *far, "--fail-fast", status=1)
    assert first_failure(report)["suite"] == suite


@pytest.mark.full
@pytest.mark.parametrize(("suite", "fault"), [(s, f) for s in PLANTED for f in PLANTED[s]])
def test_the_default_check_names_the_mechanism_of_a_planted_fault(lockstep, suite, fault):
    report = check(lockstep, f"{lockstep.program} worker --fault {fault}", status=1)
    assert first_failure(report)["suite"] == suite


def test_a_failure_reads_like_a_diagnosis_and_replays(lockstep):
    wrong = variant("open-group-dropped")
    output = lockstep(
        "check", "--engine", wrong, "--suites", "rows", "--blocks", 1, status=1
    ).stdout
    assert "in a single step at 1, at position 1: compressed row 0 lacks its first token" in output
    command = next(line for line in output.splitlines() if line.startswith("  lockstep repro"))
    arguments = shlex.split(command)[1:]
    assert "lacks its first token" in lockstep(*arguments, status=1).stdout
    lockstep(*arguments[:2], "--engine", variant("published"))
    assert "needs --engine" in lockstep.refusal(*arguments[:2])


def test_exact_checks_and_noise_can_fail(lockstep):
    for name, suite in [("reset-keeps-history", "exact"), ("rope-no-way-back", "noise")]:
        assert first_failure(check(lockstep, variant(name), "--suites", suite, status=1))


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_engine_gets_a_verdict_with_its_log(lockstep, name):
    report = check(lockstep, variant(name), "--suites", "exact,noise", "--timeout", 5, status=1)
    assert BROKEN[name][0] in first_failure(report)["detail"]
    assert "its last words" in (lockstep.folder / "engine.log").read_text()
    assert first_failure(report)["log_end"]
    if name == "hang":
        for pid in (lockstep.folder / "pids").read_text().split():
            assert not Path("/proc", pid).exists()


def test_a_short_context_shortens_the_far_probe_or_leaves_no_pass(lockstep):
    for size, status in [(3000, 0), (400, 3)]:
        engine = f"{lockstep.program} worker | sed -u s/1048576/{size}/"
        report = check(lockstep, engine, "--suites", "capacity,routing", status=status)
        assert max(c["end"] for c in report["cases"] if c["status"] == "pass") <= size
        assert "the engine's context" in report["summary"]
        check(lockstep, engine, "--suites", "capacity", "--contexts", "4k", status=3)


def test_a_command_that_does_not_start(lockstep):
    assert "cannot run 'no-such-engine'" in lockstep.refusal("check", "--engine", "no-such-engine")
    assert "| sorry" in lockstep("check", "--engine", "echo sorry; exit 7", status=1).stdout
    refusing = """read line; echo '{"id": 1, "error": "no GPU"}'"""
    assert (
        "no GPU" in lockstep("check", "--engine", refusing, "--suites", "window", status=3).stdout
    )


def test_run_and_repro_take_an_engine(lockstep):
    run = ("run", "--tokens", "-", "--block", 2, "--out")
    lockstep(*run, "a.h5", "--engine", variant("least"), stdin="5 6 7")
    lockstep(*run, "b.h5", stdin="5 6 7")
    lockstep("diff", "a.h5", "b.h5", "--tolerance", "0.5")
    steps = [{"do": "begin", "tokens": 3}, {"do": "feed", "tokens": 2}]
    (lockstep.folder / "case.json").write_text(json.dumps({"repro": 1, "steps": steps}))
    lockstep("repro", "case.json", "--engine", f"{lockstep.program} worker")
    faulty = f"{lockstep.program} worker --fault rope-offset"
    assert "position 3" in lockstep("repro", "case.json", "--engine", faulty, status=1).stdout
