"""The probes pass correct engines, and fail each wrong one under the right name."""

import re

import pytest
from outside_checks import check, first_failure, variant
from peer_faults import REPORTED, WRONG
from peer_variants import HONEST

BUGS = WRONG | REPORTED
# These fail in the first checkpoints, and so within seconds.
QUICK = [
    *("route-scale-off", "scale-truncated", "sinks-read-as-bf16"),
    *("shared-expert-unclamped", "shared-expert-per-rank", "one-visible-count"),
    *("yarn-in-window-layers", "norm-epsilon", "mix-without-2", "window-short", "engram-border"),
    *("scores-3-percent", "one-pick-less", "candidates-ignored", "nineteen-sinkhorn-rounds"),
    *("fixed-tail", "wrapped-window-lost"),
]
# Those of our own faults that show through the protocol.
PLANTED = {
    "ring-commit-first": ("window", "enters the ring of window rows before it attends"),
    "rewind-by-counter": ("prefix", "through the prefix cache, the window"),
    "snapshot-lacks-ring": ("window", "after a restore, the window"),
    "future-rows": ("rows", "compressed rows of the block's end"),
    "open-group-visible": ("rows", "its own pair before that is complete"),
    "block-local-index": ("rows", "compressed row 4 is missing"),
    "open-group-dropped": ("rows", "lacks the first token of its pair"),
    "snapshot-lacks-compressed-rows": ("rows", "after a restore, the compressed rows"),
    "snapshot-lacks-open-group": ("rows", "after a restore, .*compressed row.*ratio 2"),
    "rope-offset": ("rope", "positions start at 0 in each feed"),
    "rope-row-number": ("rope", "compressed rows are rotated"),
    "rope-bf16": ("rope", "right before position 256"),
    "rope-table-in-blocks": ("rope", "RoPE .* in layers 2 and 4"),
    "rope-one-table": ("rope", "frequencies of layers with compressed rows"),
    "foreign-snapshot": ("prefix", "through the prefix cache, the compressed rows"),
    "engram-border": ("engram", "history of the tokens before a feed"),
    "snapshot-lacks-token-history": ("engram", "after a restore, engram's history"),
    "route-scale-twice": ("routing", "routing weights are 1.5 times too large"),
    "mix-transposed": ("mixing", "mixing matrix is transposed"),
    "stale-index-owner": ("picks", "indexer picks wrong"),
    "snapshot-lacks-index-keys": ("picks", "after a restore, the indexer picks wrong"),
    "fixed-tail": ("layers", "too short a tail"),
    "ratio2-capacity": ("capacity", "compressed row"),
    "late-zeroing": ("capacity", "compressed row"),
    "offset-overflow": ("capacity", "compressed row"),
    "topk-bucket": ("capacity", "compressed row"),
}


def assert_named(report, suite, words):
    failure = first_failure(report)
    text = failure.get("mechanism", failure["name"])
    assert (failure["suite"], bool(re.search(words, text))) == (suite, True), text


@pytest.mark.parametrize("name", QUICK)
def test_its_suite_names_a_bug(lockstep, name):
    suite, words = BUGS[name][:2]
    far = ("--contexts", "2k") if suite in ("capacity", "snapshot") else ()
    report = check(lockstep, variant(name), "--suites", suite, *far, "--fail-fast", status=1)
    assert_named(report, suite, words)


@pytest.mark.full
@pytest.mark.parametrize("name", BUGS)
def test_the_default_check_names_a_bug(lockstep, name):
    assert_named(check(lockstep, variant(name), "--fail-fast", status=1), *BUGS[name][:2])


@pytest.mark.full
@pytest.mark.parametrize("fault", PLANTED)
def test_the_default_check_names_a_planted_fault(lockstep, fault):
    engine = f"{lockstep.program} worker --fault {fault}"
    report = check(lockstep, engine, "--fail-fast", status=1)
    assert_named(report, *PLANTED[fault])
    lockstep("repro", first_failure(report)["repro"], "--engine", engine, status=1)


@pytest.mark.full
def test_what_follows_from_a_failure_names_no_mechanism(lockstep):
    report = check(
        lockstep, variant("mix-without-2"), "--suites", "window,rows", "--blocks", 1, status=1
    )
    failures = [case for case in report["cases"] if case["status"] == "fail"]
    assert report["diagnosis"] == failures[0]["mechanism"]
    later = [case for case in failures if case["suite"] == "rows"]
    assert later
    for case in later:
        assert "mechanism" not in case
        assert "may follow from the failure of 'the window rows'" in case["detail"]


@pytest.mark.full
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", HONEST)
def test_correct_engines_pass(lockstep, name, seed):
    check(lockstep, variant(name), "--seed", seed, *(["--contexts", "2k"] if seed == 2 else []))


@pytest.mark.full
def test_no_rounding_at_all_stays_within_every_tolerance(lockstep):
    report = check(lockstep, variant("float"), "--suites", "cold", "--seed", 3)
    assert 0.2 < max(case.get("nearness", 0) for case in report["cases"]) < 0.85


@pytest.mark.full
def test_the_least_engine_is_checked_for_state_and_reach(lockstep):
    suites = ("window", "candidates", "capacity")
    report = check(lockstep, variant("least"), "--contexts", "1k", "--suites", ",".join(suites))
    passed = [case for case in report["cases"] if case["status"] == "pass"]
    assert {case["suite"] for case in passed} == set(suites)
    assert max(case["end"] for case in passed) > 1025


@pytest.mark.parametrize("revision", ["1017", "original"])
def test_either_revision_passes_and_is_recognised(lockstep, revision):
    engine = f"{lockstep.program} worker --revision {revision}"
    assert check(lockstep, engine, "--suites", "attention")["engine"]["revision"] == revision
