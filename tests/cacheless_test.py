"""A model with no KV cache, as a function from all tokens to their logits."""

import json
from pathlib import Path

import pytest
from outside_checks import adapter, check, first_failure

MODEL = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
from peer_edits import peer
from peer_faults import WRONG

def load(folder):
    engine = peer.Engine(folder)
    return lambda tokens: engine.reset() or engine.feed(tokens)

def load_wrongly(folder):
    WRONG["window-short"][-1]()
    return load(folder)

def load_last_row(folder):
    forward = load(folder)
    return lambda tokens: forward(tokens)[-1]
"""


@pytest.fixture
def model(lockstep):
    (lockstep.folder / "my_model.py").write_text(MODEL)
    return lambda function, *options: adapter("cacheless", f"my_model:{function}", *options)


@pytest.mark.full
def test_it_gets_whole_texts_and_the_verdict_says_so(lockstep, model):
    report = check(lockstep, model("load", "--max-context", 2000), "--suites", "window,capacity")
    assert {case["block"] for case in report["cases"]} == {"whole", "odd length"}
    assert 1300 < max(case["end"] for case in report["cases"]) <= 2000
    assert "no KV cache" in report["summary"]
    assert "context is 2,000" in report["summary"]


def test_what_it_cannot_show_is_no_pass(lockstep, model):
    report = check(lockstep, model("load"), "--suites", "replay", status=3)
    assert "--suites names replay" in report["summary"]


@pytest.mark.parametrize(
    ("function", "words"), [("load_wrongly", "127 rows"), ("load_last_row", "for each of its")]
)
def test_a_wrong_function_fails(lockstep, model, function, words):
    report = check(lockstep, model(function), "--suites", "window", "--fail-fast", status=1)
    assert words in first_failure(report)["detail"]


def test_a_missing_function_gets_one_line(lockstep, model):
    result = lockstep("check", "--engine", model("absent"), status=2)
    assert "cannot find my_model:absent" in result.stderr.splitlines()[-1]


def test_only_its_prefill_is_timed(lockstep, model):
    lockstep("bench", "--engine", model("load"), "--contexts", 256, "--repeats", 1, "--no-probes")
    rows = json.loads((lockstep.folder / "report.json").read_text())["cases"]
    assert [row["row"] for row in rows if row["status"] == "pass"] == ["prefill"]
