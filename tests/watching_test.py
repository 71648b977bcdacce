"""A check can be watched and stopped, and neither loses nor leaves anything."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

QUICK = ("--suites", "replay", "--contexts", "200", "--blocks", "7")
FAULT = ("--fault", "engram-border")


def engine_options(lockstep, *arguments):
    return ("--engine", shlex.join([lockstep.program, "worker", *arguments]))


def start(lockstep, *arguments):
    (lockstep.folder / "tmp").mkdir(exist_ok=True)
    return subprocess.Popen(
        [lockstep.program, *arguments],
        cwd=lockstep.folder,
        env=lockstep.environment | {"TMPDIR": str(lockstep.folder / "tmp")},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


@pytest.mark.parametrize("external", [False, True])
def test_failures_show_at_once_and_ctrl_c_leaves_a_report(lockstep, external):
    # Neither would end for minutes.
    options = (
        (*engine_options(lockstep, *FAULT), "--contexts", "1m")
        if external
        else (*FAULT, "--suites", "replay", "--contexts", "200,1m")
    )
    with start(lockstep, "check", *options) as process:
        plan = process.stdout.readline()
        assert plan.startswith("Checking ")
        assert " about " in plan
        assert any(line.startswith("failed in ") for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        assert "It was interrupted" in process.stdout.read()
        assert process.wait() == 130
    report = json.loads((lockstep.folder / "report.json").read_text())
    assert {"fail", "undecided"} <= {case["status"] for case in report["cases"]}
    assert all((lockstep.folder / c["repro"]).exists() for c in report["cases"] if "repro" in c)
    assert not any((lockstep.folder / "tmp").iterdir())


@pytest.mark.parametrize("options", [(), ("--suites", "random", "--minutes", "9")])
def test_an_interrupted_check_is_undecided(lockstep, options):
    with start(lockstep, "check", *options) as process:
        process.stdout.readline()
        process.terminate()
        assert process.stdout.read().splitlines()[-1].startswith("UNDECIDED")
        assert process.wait() == 130
    assert json.loads((lockstep.folder / "report.json").read_text())["verdict"] == "undecided"
    assert not any((lockstep.folder / "tmp").iterdir())


def test_ctrl_c_while_shrinking_loses_no_repro_file(lockstep):
    options = ("--contexts", "2k", "--blocks", "128", "--suites", "replay", "--fail-fast")
    with start(lockstep, "check", *options, "--fault", "ring-commit-first") as process:
        assert any(line.startswith("failed in ") for line in process.stdout)
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        process.stdout.read()
        assert process.wait() in (130, 1)  # A fast machine may have finished.
    cases = json.loads((lockstep.folder / "report.json").read_text())["cases"]
    (failure,) = (case for case in cases if case["status"] == "fail")
    assert (lockstep.folder / failure["repro"]).is_file()


def test_a_crash_in_the_test_of_the_weights_is_undecided(lockstep):
    # That test is the first child after the plan is printed. It is short, so a try may miss it.
    for _ in range(20):
        with start(lockstep, "check", *QUICK) as process:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            process.stdout.readline()
            pids = []
            while len(pids) < 2 and process.poll() is None:
                pids = children.read_text().split()
            for pid in pids[1:]:  # The first removes the temporary folders.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGABRT)
            line = process.stdout.read().splitlines()[-1]
        if "testing that the logits depend on the tokens" in line:
            break
    assert process.returncode == 3
    assert "it crashed" in line


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGKILL])
def test_scratch_folders_go_however_it_ends(lockstep, how):
    temporary = lockstep.folder / "tmp"
    steps = [{"do": "begin"}, {"do": "feed", "tokens": 500_000}]
    (lockstep.folder / "long.json").write_text(json.dumps({"repro": 1, "steps": steps}))
    with start(lockstep, "repro", "long.json") as process:
        while process.poll() is None and not any(temporary.iterdir()):
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(how)
        assert process.wait() in (130, -how)
    # Only after SIGKILL are they removed once the program is gone.
    deadline = time.monotonic() + (30 if how == signal.SIGKILL else 0)
    while any(temporary.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(temporary.iterdir())


@pytest.mark.parametrize("external", [False, True])
def test_fail_fast(lockstep, external):
    options = engine_options(lockstep, *FAULT) if external else (*QUICK, *FAULT)
    statuses = [c["status"] for c in lockstep.report(*options, "--fail-fast", status=1)["cases"]]
    assert statuses.count("fail") == 1
    assert set(statuses[statuses.index("fail") + 1 :]) - {"skip"} == {"undecided"}


@pytest.mark.parametrize("content", ['{"verdict": "pass"}', "my notes"])
def test_a_report_json_of_the_users_stays(lockstep, content):
    (lockstep.folder / "report.json").write_text(content)
    for command in ("check", "bench"):
        assert "report.json: lockstep did not write" in lockstep.refusal(command)
    assert (lockstep.folder / "report.json").read_text() == content


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "--fault", "", "--out", "s"),
        ("check", "--out=s", "--no-such-flag"),
        ("gate", "--baseline", "", "--out", "s"),
        ("bench", "--contexts", "2m", "--out", "s"),
    ],
)
def test_a_refused_command_leaves_no_old_verdict(lockstep, arguments):
    out = lockstep.folder / "s"
    lockstep("check", *QUICK, "--out", "s")
    (out / "report.md").write_text("mine")
    lockstep.refusal(*arguments)
    assert [path.name for path in out.iterdir()] == ["report.md"]


def test_a_refused_command_spares_a_report_that_it_would_not_replace(lockstep):
    lockstep("check", *QUICK)
    lockstep("check", "--out", ".", "--help")
    lockstep.refusal("check", "--no-such-flag")
    lockstep.refusal("run", "--out", ".", "--no-such-flag")
    lockstep.refusal("gate", "--stored=report.json", "--out", ".", "--baseline", "")
    assert (lockstep.folder / "report.json").exists()
    (lockstep.folder / "report.json").write_text("mine")
    lockstep.refusal("check", "--out", ".", "--no-such-flag")
    assert (lockstep.folder / "report.json").read_text() == "mine"


def test_an_engine_log_of_the_users_stays(lockstep):
    options = ("--suites", "noise", "--engine", "echo hello; " + engine_options(lockstep)[1])
    for _ in range(2):
        assert lockstep("check", *options).stderr == ""
    assert (lockstep.folder / "engine.log").read_text().count("hello") == 1
    (lockstep.folder / "engine.log").write_text("mine")
    assert "engine-2.log" in lockstep("check", *options).stderr
    assert (lockstep.folder / "engine.log").read_text() == "mine"
    assert "hello" in (lockstep.folder / "engine-2.log").read_text()


def test_earlier_repro_files_go_unless_they_are_the_users(lockstep):
    def repros():
        return {path.name: path.read_text() for path in lockstep.folder.glob("repro-*")}

    lockstep("check", *QUICK, *FAULT, status=1)
    assert len(repros()) > 2
    edited = lockstep.folder / "repro-replay-1.json"
    time.sleep(0.02)  # File times are coarse.
    edited.write_text(edited.read_text().replace('"seed": 0', '"seed": 5'))
    (lockstep.folder / "repro-kept.json").write_text(repros()["repro-replay-2.json"])
    users = {name: repros()[name] for name in (edited.name, "repro-kept.json")}

    report = lockstep.report(*QUICK, *FAULT, status=1)
    assert not {case.get("repro") for case in report["cases"]} & set(users)
    assert "2 repro files that this run did not write" in lockstep("check", *QUICK).stderr
    assert repros() == users
