"""adapter/lockstep_adapter.h, through its example."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from outside_checks import check
from protocol_client import Client, RefusedError

ADAPTER = Path(__file__).resolve().parent.parent / "adapter"


@pytest.fixture
def example(lockstep):
    return str(lockstep.build / "lockstep_adapter_example")


def test_the_example_is_short_and_passes(lockstep, example):
    assert len((ADAPTER / "example.cc").read_text().splitlines()) < 40
    report = check(lockstep, example, "--suites", "window")
    assert "restore" in {case["block"] for case in report["cases"] if case["status"] == "pass"}


def test_the_header_needs_only_the_standard_library():
    flags = ("-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only")
    subprocess.run(["g++", *flags, "-xc++", ADAPTER / "lockstep_adapter.h"], check=True)


def test_paths_stay_as_they_are_and_a_refusal_changes_nothing(lockstep, example, tiny):
    out, theirs = lockstep.folder / 'é € 𝄞 "a\\b",:[{\t', lockstep.folder / "theirs"
    with lockstep.worker() as worker:
        worker.open(tiny)
        worker.ask("feed", tokens=[5, 6, 7], logits="last", out=str(theirs))
    with Client([example]) as engine:
        with pytest.raises(RefusedError, match="no model is open"):
            engine.ask("reset")
        engine.open(tiny)
        engine.ask("feed", tokens=[5, 6], logits="none", unknown={"tokens": [[1], {"op": "x"}]})
        for tokens in ([], [-1], [10**6], [1.5], ["1"], 1, [10**30]):
            with pytest.raises(RefusedError):
                engine.ask("feed", tokens=tokens, logits="none")
        for op in ("prompt", "open", "restore", 'a"\n'):
            with pytest.raises(RefusedError):
                engine.ask(op, path="nowhere")
        assert engine.ask("feed", tokens=[7], logits="last", out=str(out))["position"] == 3
    np.testing.assert_array_equal(np.load(out), np.load(theirs))


def test_a_line_that_is_no_request_gets_an_error(example):
    lines = ["{", "[]", "{}", '{"op', '{"op":"\\u12"}', '{"op":"a\\', "{" * 100000, '{"op":}']
    result = subprocess.run(example, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0
    assert [set(json.loads(line)) for line in result.stdout.split("\n")[1:-1]] == [
        {"id", "error"}
    ] * len(lines)
