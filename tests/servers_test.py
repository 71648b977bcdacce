"""The adapters for servers, on `lockstep serve` and on stand-ins for vLLM and SGLang."""

import json
import re
import shlex
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from chat_server import wait_until
from outside_checks import adapter, check, first_failure
from peer_faults import REPORTED, WRONG
from protocol_client import Client, RefusedError

STAND_IN = Path(__file__).with_name("stand_in_server.py")
SHORT = ("--contexts", "1k")
# Holds back the replies to `generate` until no more come, and then writes them at once.
IN_BURSTS = """
import os, select
while held := os.read(0, 1 << 20):
    while b'"finish"' in held and select.select([0], [], [], 0.5)[0]:
        held += os.read(0, 1 << 20)
    os.write(1, held)
"""


def own_server(lockstep, *options):
    command = (lockstep.program, "serve", "--model", "{model}", "--port", "{port}", *options)
    return adapter("vllm", *command, "--python", sys.executable)


def stand_in(kind, *options, before=()):
    command = (sys.executable, "-B", STAND_IN, kind, "serve", "{model}", "--port", "{port}")
    return adapter(kind, *before, *command, *options)


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and ") Z " not in status.read_text()


def test_our_own_server_passes_and_its_reuse_is_reported(lockstep):
    suites = ("--suites", "chunked,generate,batch,prefix,exact")
    report = check(lockstep, own_server(lockstep), *suites, *SHORT, DSV41_PREFIX_GUARD="0")
    cases = {case["name"].split(": ")[1]: case for case in report["cases"]}
    cold = cases["cold prompts that end soon after a chunk begins"]["prompts"]
    assert {prompt["reused"] for prompt in cold} == {0}
    assert cases["replies across the end of the window"]["logit_rows_compared"] > 250
    concurrent = cases["requests that start and end at different times"]
    assert concurrent["suite"] == "batch"
    assert 0.3 < concurrent["accepted"] / concurrent["drafted"] < 0.7
    assert max(case.get("nearness", 0) for case in report["cases"]) < 0.01
    reused = sum(prompt["reused"] for case in report["cases"] for prompt in case.get("prompts", ()))
    assert reused > 1000
    assert any(f"reused {reused:,} of" in note for note in report["notes"])


def test_replies_that_come_at_once_hold_up_no_later_request(lockstep):
    engine = f"{own_server(lockstep)} | {shlex.join([sys.executable, '-c', IN_BURSTS])}"
    report = check(lockstep, engine, "--suites", "batch", *SHORT)
    assert any("start and end at different times" in case["name"] for case in report["cases"])


@pytest.mark.parametrize(
    ("fault", "suite", "words"),
    [
        # These two leave the last position of every block right.
        ("ring-commit-first", "chunked", "41 positions before the end of a prompt, the window"),
        ("future-rows", "chunked", "41 positions before the end of a prompt, the compressed rows"),
        ("stale-index-owner", "generate", "in decode steps"),
        ("one-offset-per-batch", "batch", "with concurrent requests"),
        ("ring-not-undone", "generate", "in speculative decode steps, the window"),
        ("open-group-dropped", "generate", "compressed row"),
        ("foreign-snapshot", "prefix", "through the prefix cache, the compressed rows"),
    ],
)
def test_a_planted_fault_shows_through_our_own_server(lockstep, fault, suite, words):
    engine = own_server(lockstep, "--fault", fault)
    # That fault needs steps of one token.
    drafts = {"DSV41_DRAFT_TOKENS": "0"} if fault == "stale-index-owner" else {}
    options = ("--suites", suite, "--contexts", "2k", "--fail-fast")
    report = check(lockstep, engine, *options, status=1, **drafts)
    failure = first_failure(report)
    assert (failure["suite"], words in failure["mechanism"]) == (suite, True), failure["mechanism"]
    lockstep("repro", failure["repro"], "--engine", engine, status=1, **drafts)
    if fault in ("open-group-dropped", "foreign-snapshot"):
        lockstep("repro", failure["repro"], "--engine", own_server(lockstep))


@pytest.mark.parametrize(("kind", "variant"), [("vllm", "published"), ("sglang", "float")])
def test_a_stand_in_with_other_rounding_passes(lockstep, kind, variant):
    engine = stand_in(kind, "--variant", variant)
    report = check(lockstep, engine, "--suites", "generate", *SHORT)
    assert report["engine"]["name"].lower() == f"{kind} stand-in"
    assert sum(prompt["reused"] for case in report["cases"] for prompt in case["prompts"]) > 0
    if kind == "vllm":
        log = (lockstep.folder / "engine.log").read_text()
        assert "--host 127.0.0.1 --enable-prompt-tokens-details" in log


@pytest.mark.full
@pytest.mark.parametrize("engine", ["own", "vllm", "sglang"])
def test_the_default_check_of_a_server_passes(lockstep, engine):
    float_numerics = ("--variant", "float") * (engine == "sglang")
    check(lockstep, own_server(lockstep) if engine == "own" else stand_in(engine, *float_numerics))


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        *("route-scale-off", "naive-softplus", "one-visible-count", "one-head-silent"),
        *("window-short", "engram-border", "ring-commit-first", "recapture-writes-slot-zero"),
    ],
)
def test_the_default_check_finds_a_bug_behind_a_server(lockstep, name):
    assert name in WRONG | REPORTED
    engine = stand_in("vllm", "--variant", name)
    assert first_failure(check(lockstep, engine, "--contexts", "4k", "--fail-fast", status=1))


def test_named_logits_are_those_of_a_whole_row(lockstep, tiny):
    out, tokens = str(lockstep.folder / "out.npy"), [5, 6, 7, 8]
    with lockstep.worker() as worker:
        vocab = worker.open(tiny)["vocab"]
        worker.ask("feed", tokens=tokens, logits="last", out=out)
    expected = np.load(out)[0] - np.load(out)[0, 0]
    with Client(["sh", "-c", own_server(lockstep)], lockstep.environment) as server:
        server.send("open", protocol=1, model=str(tiny))
        assert server.receive()["event"] == "opening"
        assert "named_logits" in server.receive()["can"]
        server.ask("prompt", tokens=tokens, out=out)
        assert vocab > 256
        np.testing.assert_allclose(np.load(out)[0] - np.load(out)[0, 0], expected, atol=1e-5)
        server.ask("prompt", tokens=tokens[:3], out=out, ids=[3])
        server.ask("feed", tokens=tokens[3:], logits="last", out=out, ids=[vocab - 1, 0, 9])
        named = np.load(out)[0] - np.load(out)[0, 1]
        np.testing.assert_allclose(named, expected[[-1, 0, 9]], atol=1e-5)
        for ids in ([], [vocab], list(range(257))):
            with pytest.raises(RefusedError, match=r"ids|vocabulary"):
                server.ask("feed", tokens=[1], logits="last", out=out, ids=ids)
        assert server.ask("feed", tokens=[1], logits="none")["position"] == 5


def test_bench_times_a_servers_own_decode_steps_and_checks_them(lockstep):
    rows = ("--rows", "prefill,replay,decode", "--blocks", 64, "--contexts", 512, "--steps", 16)
    options = (*rows, "--tokens", 128, "--repeats", 1, "--no-probes")
    lockstep("bench", "--engine", own_server(lockstep), *options, DSV41_PREFIX_GUARD="0")
    report = json.loads((lockstep.folder / "report.json").read_text())
    assert [row["status"] for row in report["cases"]] == ["pass"] * 3
    wrong = own_server(lockstep, "--fault", "rope-offset")
    lockstep("bench", "--engine", wrong, "--rows", "decode", *options[4:], status=1)


def test_a_busy_port_is_never_asked(lockstep):
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.setblocking(False)
        engine = stand_in("vllm", before=("--port", other.getsockname()[1]))
        result = lockstep("check", "--engine", engine, "--suites", "generate", status=2)
        assert re.search("already in use.*leave it out", result.stderr.splitlines()[-1])
        with pytest.raises(BlockingIOError):
            other.accept()


@pytest.mark.parametrize(
    ("engine", "status", "words"),
    [
        (adapter("vllm", "no-such-server {model} {port}"), 2, "not found.*Install it"),
        (adapter("sglang", "server --port {port}"), 2, "needs {model} in place of the checkpoint"),
        (adapter("vllm", "true {model} {port}"), 2, "Keep it in the foreground"),
        (adapter("vllm", "--start-timeout", 0.2, "sleep 60 # {model} {port}"), 2, "start-timeout"),
        (stand_in("vllm", "--no-such-flag"), 2, "unrecognized arguments"),
        (stand_in("vllm").replace("engines.vllm", "engines.sglang"), 2, "adapter for its kind"),
        (stand_in("vllm", "--trouble", "ignores-ids"), 2, "ignores logprob_token_ids. Update"),
        (stand_in("vllm", "--trouble", "refuses"), 3, "head_dim must be 512.*--model wide"),
        (stand_in("vllm", "--trouble", "crashes"), 1, "died during a request, Segmentation fault"),
        (stand_in("vllm", "--trouble", "runs-out"), 3, "ran out of memory"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) and "lockstep" not in value else "",
)
def test_trouble_gets_its_cause_and_its_status(lockstep, engine, status, words):
    result = lockstep("check", "--engine", engine, "--suites", "generate", *SHORT, status=status)
    assert re.search(words, result.stderr.splitlines()[-1] if status == 2 else result.stdout)


@pytest.mark.parametrize("killed", [False, True])
def test_no_process_outlives_the_adapter(lockstep, tiny, killed):
    pids = lockstep.folder / "it's a file"
    folder = lockstep.folder / "a model's $folder"
    folder.symlink_to(tiny)
    words = shlex.split(stand_in("sglang", "--pids", pids))
    script = shlex.join(words[words.index("lockstep.engines.sglang") + 1 :])
    with Client(["sh", "-c", "exec " + adapter("sglang", script)], lockstep.environment) as server:
        server.send("open", protocol=1, model=str(folder))
        assert "name" in server.receive() | server.receive()
        assert all(map(is_running, pids.read_text().split()))
        if killed:
            server.process.kill()
    wait_until(lambda: not any(map(is_running, pids.read_text().split())))
