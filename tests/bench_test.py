"""bench, sweep and gate. How well the gate compares speeds is measured, not tested."""

import csv
import json
import shlex
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import peer_variants
import pytest

SMALL = ("--contexts", "600", "--tokens", "200", "--steps", "8")
ONCE = (*SMALL, "--repeats", "1", "--out", "out")


def report_in(lockstep, folder="out"):
    return json.loads((lockstep.folder / folder / "report.json").read_text())


def by_name(report, suite=None):
    return {c["name"]: c for c in report["cases"] if suite in (None, c["suite"])}


def worker(lockstep, *arguments):
    return shlex.join([lockstep.program, "worker", *arguments])


def peer(name):
    return "OPENBLAS_NUM_THREADS=1 " + shlex.join(
        [sys.executable, "-B", peer_variants.__file__, name]
    )


def test_every_row_has_its_counts_and_every_format_its_rows(lockstep):
    options = ("--contexts", "600,40k:planted", "--blocks", "1,64,128,200", "--repeats", "2")
    lockstep("bench", *SMALL[2:], *options, "--out", "out")
    report = report_in(lockstep)
    rows = by_name(report)
    assert len(rows) == 16
    assert all(
        row["tok_s"] > 0 and row["peak_bytes"] > 0 and row["runs"] == 2 for row in rows.values()
    )
    assert all(report[key] for key in ("commit", "cpu", "isa", "model", "knobs"))
    counts = {name: (row["computed"], row["reused"]) for name, row in rows.items()}
    assert counts["prefill at 600 fed"] == (600, 0)
    assert counts["replay 128 at 40k planted"] == (200, 40760)
    assert counts["decode at 600 fed"] == (8, 400)
    # The engine's own knob took effect. An anchor 256 before the end lies before these tokens.
    blocks = [rows[f"replay {size} at 600 fed"]["work"]["blocks"] for size in (1, 128, 200)]
    assert blocks == [200, 2, 1]
    far = rows["replay 1 at 40k planted"]
    assert far["logical_bytes"]["index keys"] == (20480 + 40960) * 17
    assert far["committed_bytes"]["index keys"] == (65536 + 131072) * 17

    out = lockstep.folder / "out"
    with (out / "report.csv").open(newline="") as file:
        table = {line["name"]: line for line in csv.DictReader(file)}
    assert {name: float(line["tok_s"]) for name, line in table.items()} == {
        name: row["tok_s"] for name, row in rows.items()
    }
    assert {
        case.get("name") for case in ElementTree.parse(out / "report.xml").iter("testcase")
    } == set(rows)
    assert (out / "report.html").read_text().count("<svg") == 3
    assert "| 40k planted | replay 200 | pass |" in (out / "report.md").read_text()


@pytest.mark.parametrize(
    ("fault", "wrong", "words"),
    [
        ("reused-as-computed", {"replay"}, "600 tokens as computed, but 200 went through"),
        ("early-clock", {"prefill", "replay", "decode", "save", "restore"}, "position"),
        ("snapshot-lacks-index-keys", {"decode", "save", "restore"}, "index keys"),
    ],
)
def test_a_wrong_run_has_no_rate(lockstep, fault, wrong, words):
    output = lockstep("bench", *ONCE, "--blocks", "128", "--fault", fault, status=1).stdout
    assert words in output
    for row in report_in(lockstep)["cases"]:
        assert (row["status"] == "fail", "tok_s" not in row) == (row["row"] in wrong,) * 2, row


def test_a_fault_at_one_block_size_costs_only_that_row(lockstep):
    options = ("--rows", "replay", "--blocks", "1,128", "--contexts", "600:planted")
    lockstep("bench", *ONCE[2:], *options, "--fault", "future-rows", status=1)
    assert [row["status"] for row in report_in(lockstep)["cases"]] == ["pass", "fail"]


def test_a_cache_that_is_off_or_elsewhere_is_measured_as_it_is(lockstep):
    def replays(*options, **knobs):
        lockstep(
            "bench",
            *SMALL,
            "--rows",
            "replay",
            "--blocks",
            "64,128,256",
            "--repeats",
            "2",
            "--out",
            "out",
            *options,
            status=3,  # The block of 256 is longer than the new tokens.
            **knobs,
        )
        return [row.get("reused") for row in report_in(lockstep)["cases"]]

    assert replays(DSV41_PREFIX_ANCHOR_MAX="0") == [0, 0, None]
    assert replays("--engine", f"DSV41_PREFIX_CACHE_DIR=own {worker(lockstep)}") == [400, 400, None]


@pytest.mark.full
def test_a_slow_starter_keeps_its_process_and_its_bits(lockstep):
    options = (*SMALL, "--rows", "prefill", "--repeats", "3")
    lockstep("bench", *options, "--out", "stored")
    engine = f"echo >>starts; sleep 3.1; {worker(lockstep)}"
    lockstep("bench", *options, "--engine", engine)
    assert len((lockstep.folder / "starts").read_text()) == 2
    lockstep("gate", "--stored", "stored/report.json", "--engine", engine)


def test_no_old_verdict_stays_and_no_file_of_the_user_goes(lockstep):
    out = lockstep.folder / "out"
    lockstep("bench", *ONCE, "--rows", "decode")
    (out / "report.md").write_text("my notes")
    lockstep(
        "bench", *ONCE, "--rows", "decode", "--fault", "rope-offset", "--formats", "md", status=1
    )
    assert sorted(path.name for path in out.iterdir()) == ["report.json", "report.md"]
    assert (out / "report.md").read_text() == "my notes"
    assert "cannot be compared" in lockstep.refusal("gate", "--stored", out / "report.json")


def test_an_engine_with_its_own_rounding(lockstep):
    options = (*ONCE, "--variant", "1", "--no-probes", "--engine")
    verdict = lockstep("bench", *options, peer("least")).stdout.splitlines()[-1]
    assert "Left out: " in verdict
    assert "no snapshots" in verdict
    rows = report_in(lockstep)["cases"]
    assert [row["name"] for row in rows if row["status"] != "skip"] == [
        f"{name} at 600 fed" for name in ("prefill", "replay 1", "decode")
    ]
    assert "gross errors" in rows[0]["against"]
    assert (
        "not finite"
        in lockstep("bench", "--rows", "prefill", *options, peer("nan"), status=1).stdout
    )
    assert (
        "far more than"
        in lockstep("bench", "--rows", "decode", *options, peer("stale"), status=1).stdout
    )


def test_a_timed_row_that_is_not_yet_computed(lockstep):
    options = (
        *ONCE,
        "--variant",
        "1",
        "--no-probes",
        "--rows",
        "prefill",
        "--engine",
        peer("lazy"),
    )
    assert "1 of its 1 timed rows" in lockstep("bench", *options, status=1).stdout


@pytest.mark.full
def test_what_noise_hides_the_probes_show(lockstep):
    options = (*ONCE, "--rows", "replay", "--blocks", "64", "--engine")
    assert "had passed the probes" in lockstep("bench", *options, peer("published")).stdout
    assert "fails the probe" in lockstep("bench", *options, peer("no-relu"), status=1).stdout


def test_a_sweep_goes_on_past_settings_that_break(lockstep):
    engine = f"""case $MODE in
        crash) exit 1;;
        killed) kill -KILL $$;;
        wrong) exec {worker(lockstep, "--fault", "rope-offset")};;
        *) exec {worker(lockstep)};;
    esac"""
    odd = "=<b>'x' & y"
    axis = f"MODE=crash,killed,wrong,{odd}"
    output = lockstep("sweep", axis, *ONCE, "--engine", engine, status=1).stdout
    report = report_in(lockstep)
    assert [c.get("outcome") for c in report["cases"]] == [
        "crashed",
        "out of memory",
        "wrong",
        None,
    ]
    assert report["best"] == {"MODE": odd}
    (line,) = [line for line in output.splitlines() if line.startswith("export")]
    assert shlex.split(line) == ["export", f"MODE={odd}"]
    assert "<b>'x'" not in (lockstep.folder / "out/report.html").read_text()
    assert "'=<b>" in (lockstep.folder / "out/report.csv").read_text()
    ElementTree.parse(lockstep.folder / "out/report.xml")


def test_a_sweep_keeps_within_the_memory_limit(lockstep):
    options = ("--rows", "prefill", "DSV41_HC_PREFILL_CHUNK=16..1k*64", *ONCE, "--max-memory")
    lockstep("sweep", *options, "1K", status=3)
    small, large = (case["memory_bytes"] for case in report_in(lockstep)["cases"])
    assert small + 2**20 < large
    lockstep("sweep", *options, (small + large) // 2)
    assert report_in(lockstep)["best"] == {"DSV41_HC_PREFILL_CHUNK": "16"}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_sweep_goes_on_where_it_was(lockstep, how):
    (lockstep.folder / "store").mkdir()
    engine = (
        f"echo $N >>starts; [ $N = 2 ] && [ ! -e go ] && exec sleep 600; exec {worker(lockstep)}"
    )
    command = ["sweep", "N=1..2", "--rows", "decode", *ONCE, "--engine", engine]
    process = subprocess.Popen(
        [lockstep.program, *command], cwd=lockstep.folder, env=lockstep.environment
    )
    starts = lockstep.folder / "starts"
    while process.poll() is None and not (starts.exists() and "2" in starts.read_text()):
        time.sleep(0.01)
    process.send_signal(how)
    assert process.wait() == (130 if how == signal.SIGTERM else -how)
    (journal,) = (lockstep.folder / "out").glob("sweep-*.jsonl")
    journal.write_text(journal.read_text() + '{"setting": 1, "ro')
    starts.unlink()
    (lockstep.folder / "go").touch()
    assert "went on from 1 run of" in lockstep(*command).stdout
    assert set(starts.read_text().split()) == {"2"}
    assert [case["status"] for case in report_in(lockstep)["cases"]] == ["pass", "pass"]
    assert not journal.exists()
    assert not any((lockstep.folder / "store").iterdir())


def test_the_gate_holds_to_a_stored_report_exactly(lockstep):
    lockstep("bench", *ONCE, "--blocks", "128")
    stored = report_in(lockstep)
    path = lockstep.folder / "stored.json"

    def failures(status, **knobs):
        path.write_bytes(json.dumps(stored, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
        lockstep(
            "gate", "--stored", path, "--goldens", "none", "--out", "out", status=status, **knobs
        )
        return {c["suite"] for c in report_in(lockstep)["cases"] if c["status"] != "pass"}

    assert failures(0, DSV41_ISA="scalar", DSV41_THREADS="2") == set()
    assert failures(1, DSV41_EP_PREALLOC_TOKENS="1000") == {"bytes"}
    assert failures(1, DSV41_HC_PREFILL_CHUNK="100") == {"work"}
    stored["cases"][0]["digest"] = "0" * 32
    assert failures(1) == {"golden"}
    assert "other weights" in lockstep.refusal("gate", "--stored", path, "--model", "tall")
    assert "--seed 0" in lockstep.refusal("gate", "--stored", path, "--seed", "1")
    assert "would replace it" in lockstep.refusal(
        "gate", "--stored", "stored.json", "--formats", "md", "--out", link_to(path)
    )
    assert json.loads(path.read_bytes()) == stored
    stored["cases"][0]["outcome"] = "Right"
    path.write_text(json.dumps(stored))
    assert "cases[0].outcome" in lockstep.refusal("gate", "--stored", path)


def link_to(report):
    folder = report.parent / "linked"
    folder.mkdir()
    (folder / "report.json").symlink_to(report)
    return folder


def test_the_gate_is_undecided_on_few_pairs_and_fails_a_wrong_candidate(lockstep):
    options = (
        *SMALL,
        "--rows",
        "decode",
        "--repeats",
        "3",
        "--out",
        "out",
        "--baseline",
        worker(lockstep),
    )
    lockstep("gate", *options, status=3)
    report = report_in(lockstep)
    assert [row["change"] for row in by_name(report, "speed").values()] == ["undecided"]
    assert [case["status"] for case in by_name(report, "golden").values()] == ["pass"] * 5
    lockstep("gate", *options, "--engine", worker(lockstep, "--fault", "early-clock"), status=1)
    assert "ratio" not in report_in(lockstep)["cases"][0]
    other = worker(lockstep, "--revision", "original")
    assert "is refused" in lockstep("gate", *options, "--engine", other, status=1).stdout


@pytest.mark.full
def test_the_gate_sees_a_tenfold_change(lockstep):
    slow, usual = worker(lockstep, "--slowdown", "90"), worker(lockstep)
    options = (*SMALL, "--rows", "prefill")
    assert (
        "1 row slower"
        in lockstep("gate", *options, "--engine", slow, "--baseline", usual, status=1).stdout
    )
    assert (
        "1 row faster" in lockstep("gate", *options, "--engine", usual, "--baseline", slow).stdout
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("bench", "--contexts", "2m"), "--contexts: 2,097,152 is not between"),
        (("bench", "--engine", "no-such-engine"), "cannot run 'no-such-engine'"),
        (("sweep", "DSV41_THREADS=1,x"), "DSV41_THREADS is 'x'"),
        (("sweep", "DSV41_THREAD=1"), "the nearest is DSV41_THREADS"),
        (("gate",), "needs --baseline, --stored or both"),
        (("gate", "--stored", "/dev/null"), "/dev/null"),
    ],
)
def test_bad_usage(lockstep, arguments, words):
    assert words in lockstep.refusal(*arguments)
