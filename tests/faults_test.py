"""faults and repro."""

import json
import shlex

import pytest

STATE = "the state's "
# The layer, if the fault decides it, and the tensors at which each fault may first show.
EXPECTED = {
    "block-local-index": (None, {"index_ids", "candidate_blocks"}),
    "capacity-sized-snapshot": (None, {"snapshot bytes"}),
    "drafts-enter-ring": (None, {STATE + "context rows of draft stage 0"}),
    "graph-row-width": (None, {"logits", STATE + "window rows", STATE + "compressed rows"}),
    "history-not-undone": (None, {STATE + "token history"}),
    "one-key-range": (None, {"index_ids"}),
    "one-offset-per-batch": (0, {"q"}),
    "open-group-by-row": (1, {"index_k"}),
    "open-group-not-undone": (1, {STATE + "open group"}),
    "ring-not-undone": (0, {STATE + "window rows"}),
    "snapshot-lacks-draft-rows": (None, {"the draft head's context rows in the state"}),
    "engram-border": (1, {"engram_rows"}),
    "fixed-tail": (2, {"attn_heads"}),
    "foreign-snapshot": (None, {"foreign snapshots accepted"}),
    "future-rows": (None, {"index_ids"}),
    "graph-frozen-length": (None, {"logits", STATE + "window rows", STATE + "compressed rows"}),
    "late-zeroing": (None, {STATE + "compressed rows"}),
    "mix-transposed": (0, {"hc_attn_comb"}),
    "never-hits": (None, {"reused tokens"}),
    "offset-overflow": (None, {STATE + "compressed rows"}),
    "open-group-dropped": (1, {STATE + "open group"}),
    "open-group-visible": (1, {"index_ids"}),
    "ratio2-capacity": (1, {STATE + "compressed rows"}),
    "restore-before-check": (None, {STATE + "token history", STATE + "window rows"}),
    "rewind-by-counter": (0, {STATE + "window rows"}),
    "ring-commit-first": (0, {"attn_heads"}),
    "rope-bf16": (0, {"q"}),
    "rope-offset": (0, {"q"}),
    "rope-one-table": (0, {"q"}),
    "rope-row-number": (1, {"index_k"}),
    "rope-table-in-blocks": (1, {"q"}),
    "route-scale-twice": (0, {"expert_weights"}),
    "shard-offset": (0, {"moe_out"}),
    "shard-remainder": (None, {"moe_out"}),
    "snapshot-lacks-compressed-rows": (None, {STATE + "compressed rows"}),
    "snapshot-lacks-index-keys": (None, {STATE + "index keys"}),
    "snapshot-lacks-open-group": (1, {STATE + "open group"}),
    "snapshot-lacks-ring": (0, {STATE + "window rows"}),
    "snapshot-lacks-token-history": (None, {STATE + "token history"}),
    "stale-address": (None, {STATE + "compressed rows"}),
    "stale-index-owner": (1, {"index_ids"}),
    "topk-bucket": (None, {"index_ids"}),
}
# It takes two feeds to capture a graph, and each entry of a batch counts as one.
MOST_FEEDS = {"stale-address": 4, "graph-frozen-length": 4, "graph-row-width": 9}
MOST_FEEDS |= {"one-offset-per-batch": 4, "one-key-range": 4, "open-group-by-row": 6}
FLATTERING = {"early-clock", "reused-as-computed"}


def test_every_fault_is_caught_located_shrunk_and_replayed(lockstep):
    assert "(control)" in lockstep("faults", "--out", "out", DSV41_THREADS="0").stdout
    control, *rows = json.loads((lockstep.folder / "out/report.json").read_text())["cases"]
    assert (control["status"], control["caught_by"]) == ("pass", [])
    assert {row["name"] for row in rows} == set(EXPECTED) | FLATTERING
    page = (lockstep.folder / "out/report.html").read_text()
    assert page.count("Difference by position and layer") > len(rows) / 2
    for row in rows:
        if row["name"] in FLATTERING:
            assert row["caught_by"] == ["bench"]
            continue
        failure = row["failure"]
        layer, tensors = EXPECTED[row["name"]]
        assert failure["location"]["tensor"] in tensors, row
        assert layer in (None, failure["location"].get("layer")), row
        assert failure["smallest"]["feeds"] <= MOST_FEEDS.get(row["name"], 3), row
        assert failure["smallest"]["detail"] in lockstep("repro", failure["repro"], status=1).stdout
        lockstep("repro", failure["repro"], "--sound")


def test_a_survivor_fails_the_run(lockstep):
    output = lockstep("faults", "never-hits", "rope-offset", "--suites", "causal", status=1).stdout
    assert "never-hits survived" in output
    assert "1 of 2 faults caught" in output


@pytest.mark.full
def test_all_fills_the_table(lockstep):
    output = lockstep("faults", "never-hits", "--all", "--suites", "causal,random").stdout
    rows = [line.split() for line in output.splitlines()[:3]]
    assert rows == [
        ["fault", "causal", "random"],
        ["(control)", ".", "."],
        ["never-hits", ".", "caught"],
    ]


def test_the_famous_bug_at_its_real_numbers(lockstep):
    broken, sound = lockstep("repro", "ratio2-capacity").stdout.split("The same steps without it")
    assert "position 32,769, layer 1, compressed row 16,384" in broken
    assert "first block after growth past a capacity of 32,768" in broken
    assert "PASS" in sound


@pytest.mark.parametrize("suite", ["replay", "random"])
def test_a_red_check_ends_in_a_command_that_replays_it(lockstep, suite):
    options = ("--suites", suite, "--contexts", "200", "--blocks", "7", "--out", "my 'out'")
    output = lockstep("check", "--fault", "engram-border", *options, status=1).stdout
    (command,) = [line for line in output.splitlines() if line.startswith("  lockstep repro")]
    assert "engram_rows" in lockstep(*shlex.split(command)[1:], status=1).stdout
    report = json.loads((lockstep.folder / "my 'out'/report.json").read_text())
    failed = [case for case in report["cases"] if case["status"] == "fail"]
    assert all((lockstep.folder / case["repro"]).exists() for case in failed)


def test_a_repro_file_written_by_hand_on_windows(lockstep):
    steps = [{"do": "begin"}, {"do": "feed", "tokens": 3}]
    case = {"repro": 1, "start": 9001, "state": "fed", "steps": steps}
    text = json.dumps(case, indent=1).replace("\n", "\r\n")
    (lockstep.folder / "case.json").write_bytes(text.encode("utf-8-sig"))
    assert "a fed state at 9,001" in lockstep("repro", "case.json").stdout
    (lockstep.folder / "case.json").write_text(json.dumps(case | {"start": 1 << 20}))
    assert "case.json: its steps go past" in lockstep.refusal("repro", "case.json")
    assert "neither" in lockstep.refusal("repro", "rope-ofset")
