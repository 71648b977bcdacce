"""--engine: the suites exact and noise, engines that break, and repro files."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from outside_checks import check, first_failure, proxy, variant
from peer_variants import BROKEN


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


def test_a_failure_reads_like_a_diagnosis_and_replays(lockstep):
    wrong = variant("open-group-dropped")
    options = ("--suites", "rows", "--blocks", 1, "--fail-fast")
    lines = lockstep("check", "--engine", wrong, *options, status=1).stdout.splitlines()
    first = next(i for i, line in enumerate(lines) if line.startswith("FAIL rows: "))
    mechanism, seen, case, smallest, command = lines[first : first + 5]
    assert mechanism.startswith("FAIL rows: compressed row 0 lacks the first token of its pair")
    assert mechanism.endswith("one prefill of the same tokens is right")
    assert seen.startswith("  seen: position 1, layer 2, the compressed rows in view")
    assert "in a single step at 1" in case
    assert smallest.startswith("  smallest case: ")
    arguments = shlex.split(command)[1:]
    assert "lacks the first token" in lockstep(*arguments, status=1).stdout
    lockstep(*arguments[:2], "--engine", variant("published"))
    assert "needs --engine" in lockstep.refusal(*arguments[:2])


def test_a_failure_that_needs_earlier_cases_says_so_and_is_not_shrunk(lockstep):
    worn = proxy(lockstep, "--wears-out", 4)
    failure = first_failure(check(lockstep, worn, "--suites", "window", "--fail-fast", status=1))
    assert "a new process passes this case" in failure["detail"]
    assert "smallest" not in failure


def test_a_replay_is_undecided_if_the_engine_cannot_take_its_steps(lockstep):
    faulty = f"{lockstep.program} worker --fault ring-commit-first"
    report = check(lockstep, faulty, "--suites", "window", "--fail-fast", status=1)
    replay = ("repro", first_failure(report)["repro"], "--engine", variant("least"))
    assert "which the engine does not offer" in lockstep(*replay, status=3).stdout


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
        report = check(lockstep, engine, "--suites", "capacity,candidates", status=status)
        assert max(c["end"] for c in report["cases"] if c["status"] == "pass") <= size
        assert "the engine's context" in report["summary"]
        check(lockstep, engine, "--suites", "noise", "--contexts", "4k", status=3)


def test_a_command_that_does_not_start(lockstep):
    assert "cannot run 'no-such-engine'" in lockstep.refusal("check", "--engine", "no-such-engine")
    no_module = shlex.join([sys.executable, "-c", "import no_such_module"])
    assert "no_such_module" in lockstep.refusal("check", "--engine", no_module, "--suites", "noise")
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
