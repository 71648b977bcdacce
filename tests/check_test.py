import os
import pty
import subprocess

import pytest

SUITES = {
    "cold",
    "replay",
    "causal",
    "rope",
    "boundary",
    "snapshot",
    "capacity",
    "prefix",
    "random",
}


# Without --full, the control of `faults` runs the same cases.
@pytest.mark.full
def test_the_default_check_passes_out_to_the_last_position(lockstep):
    report = lockstep.report(DSV41_THREADS="0")
    assert report["verdict"] == "pass"
    assert {case["suite"] for case in report["cases"]} >= SUITES
    assert {case["block"] for case in report["cases"]} >= {"1", "128", "256", "512"}
    reach = {(r["context"], r["state"]): r["reference_end"] for r in report["reach"]}
    assert reach[4096, "fed"] == 4096
    assert reach[1 << 20, "planted"] == 1 << 20
    assert all((case["state"] == "fed") == (case["start"] == 0) for case in report["cases"])


def test_the_ports_own_conversation(lockstep):
    (port,) = lockstep.report("--suites", "prefix", "--blocks", "256")["cases"][-1:]
    assert [(p["length"], p["reused"], p["computed"]) for p in port["prompts"]] == [
        (64244, 0, 64244),
        (65514, 63988, 1526),
        (72141, 65258, 6883),
    ]


def test_a_context_beyond_the_budget_is_planted_and_says_so(lockstep):
    options = ("--suites", "boundary", "--budget", "0.02")
    output = lockstep("check", "--contexts", "900k", *options).stdout
    assert "900k is planted: feeding it would take" in output
    assert "900k is planted, not fed" in output.splitlines()[-1]
    insisting = ("--contexts", "900k:fed", "--minutes", "0.02")
    assert "UNDECIDED" in lockstep("check", *insisting, *options, status=3).stdout


@pytest.mark.full
def test_a_million_tokens_really_fed(lockstep):
    report = lockstep.report("--contexts", "1m", DSV41_THREADS="0")
    cases = [case for case in report["cases"] if case["context"] == 1 << 20]
    assert {(case["status"], case["state"]) for case in cases} == {("pass", "fed")}
    last = [c for c in cases if (c["start"], c["end"]) == ((1 << 20) - 1024, 1 << 20)]
    assert {case["block"] for case in last} >= {"1", "128", "256", "512", "one pass"}


def test_awkward_shapes_pass(lockstep, shape):
    suites = ",".join(SUITES - {"random"})
    options = ("--contexts", "150,4k:planted", "--blocks", "1,9", "--suites", suites)
    report = lockstep.report("--model", lockstep.synth(shape), *options)
    assert {case["status"] for case in report["cases"]} == {"pass"}


def test_a_named_context_is_fed_to_its_end_whatever_the_suites(lockstep):
    report = lockstep.report("--suites", "prefix", "--contexts", "9k", "--blocks", "512")
    assert report["reach"][0]["reference_end"] > 9 * 1024


def test_flags_choose_the_cases(lockstep):
    lockstep("check", "--suites", "rope", "--blocks", "3", "--contexts", "300", "--out", "a/b")
    assert '"block of 3 at 257, 300 fed"' in (lockstep.folder / "a/b/report.json").read_text()


def test_no_time_is_undecided(lockstep):
    assert "UNDECIDED" in lockstep("check", "--minutes", "1e-9", status=3).stdout


def test_nan_logits_fail(lockstep):
    weights = lockstep.synth("small") / "model.safetensors"
    data = weights.read_bytes()
    body = 8 + int.from_bytes(data[:8], "little")
    weights.write_bytes(data[:body] + b"\xff" * (len(data) - body))
    result = lockstep("check", "--model", "small", "--contexts", "40", "--blocks", "2", status=1)
    assert "nan" in result.stdout


def test_progress_shows_only_on_a_terminal(lockstep):
    arguments = ["check", "--suites", "rope", "--contexts", "2k"]
    assert lockstep(*arguments).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run(
        [lockstep.program, *arguments],
        stderr=theirs,
        cwd=lockstep.folder,
        env=lockstep.environment,
        check=True,
    )
    os.close(theirs)
    assert os.read(ours, 100).startswith(b"\r[")
    os.close(ours)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--suites", "rop"], "'rop' is not a suite"),
        (["--blocks", "0"], "--blocks"),
        (["--contexts", "2m"], "past the model's context"),
        (["--contexts", "4k:made"], ":fed or :planted"),
        (["--minutes", "nan"], "--minutes"),
        (["--budget", "0"], "--budget"),
        (["--seed", "-1"], "--seed"),
        (["--model", "nowhere"], "nowhere: neither"),
        (["--frobnicate"], "--frobnicate"),
    ],
)
def test_bad_usage(lockstep, arguments, cause):
    assert cause in lockstep.refusal("check", *arguments)


@pytest.mark.full
@pytest.mark.parametrize("model", ["tall", "wide"])
def test_large_presets_get_a_shorter_list(lockstep, model):
    report = lockstep.report("--model", model, "--budget", "2", DSV41_THREADS="0")
    assert {case["suite"] for case in report["cases"] if case["status"] == "pass"} >= SUITES


@pytest.mark.full
def test_the_vendors_checkpoints_pass(lockstep, oracle):
    assert lockstep.report("--model", oracle, "--budget", "2")["verdict"] == "pass"
