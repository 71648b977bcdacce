"""No command gives a pass that was not earned, or blames an engine for the machine."""

import json
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import h5py
import peer_variants
import pytest
from outside_checks import proxy

ROWS = ("--contexts", "600", "--tokens", "200", "--steps", "8")
FEEDS = ("--can", "blocks,all_logits")


def worker(lockstep, *arguments):
    return shlex.join([lockstep.program, "worker", *arguments])


def last_report(lockstep):
    return json.loads((lockstep.folder / "report.json").read_text())


def verdict_line(lockstep, *arguments, **options):
    return lockstep(*arguments, **options).stdout.splitlines()[-1]


def zeroed(lockstep, keep=()):
    weights = lockstep.synth("small") / "model.safetensors"
    data = bytearray(weights.read_bytes())
    body = 8 + int.from_bytes(data[:8], "little")
    for name, tensor in json.loads(data[8:body]).items():
        if "data_offsets" in tensor and name not in keep:
            start, end = tensor["data_offsets"]
            data[body + start : body + end] = bytes(end - start)
    weights.write_bytes(data)
    return weights.parent


def test_a_deadline_leaves_the_same_list_undecided(lockstep):
    options = ("--minutes", "0.03", "--fault", "ratio2-capacity", "--out", ".")
    output = lockstep("check", *options, status=(1, 3)).stdout
    assert "skip" not in output
    cut = last_report(lockstep)["cases"]
    assert {case["status"] for case in cut} <= {"pass", "fail", "undecided"}
    none = lockstep.report("--minutes", "1e-9", "--out", ".", status=3)
    assert [case["name"] for case in cut] == [case["name"] for case in none["cases"]]
    assert "--minutes" in none["summary"]
    suite = ElementTree.parse(lockstep.folder / "report.xml").find("testsuite")
    assert (suite.get("errors"), suite.get("skipped")) == (str(len(cut)), "0")


def test_a_deadline_cuts_short_an_engine_and_a_benchmark_too(lockstep):
    lockstep("check", "--engine", worker(lockstep), "--minutes", "0.01", status=3)
    lockstep("bench", *ROWS, "--rows", "decode", "--repeats", "9k", "--minutes", "0.02", status=3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--suites", "snapshot"), "--suites names snapshot, but the engine does not offer"),
        (("--suites", "prefix,noise"), "--suites names prefix"),
        (("--suites", "mixing", "--blocks", "128"), "--blocks names 128"),
    ],
)
def test_what_is_named_and_not_offered_is_undecided(lockstep, options, words):
    engine = proxy(lockstep, "--can", "all_logits")
    assert words in verdict_line(lockstep, "check", "--engine", engine, *options, status=3)


def test_a_default_that_is_not_offered_is_left_out_and_said(lockstep):
    line = verdict_line(
        lockstep, "check", "--engine", proxy(lockstep, *FEEDS), "--suites", "candidates"
    )
    assert line.endswith("Left out: the engine does not offer 'snapshots'")


def test_a_named_block_runs_or_there_is_no_pass(lockstep):
    engine = ("--engine", worker(lockstep))
    report = lockstep.report(*engine, "--suites", "routing", "--blocks", "11201", status=3)
    assert "--blocks names 11201" in report["summary"]
    for options in [(*engine, "--suites", "noise"), ("--suites", "cold", "--contexts", "40")]:
        cases = lockstep.report(*options, "--blocks", "7")["cases"]
        assert "pass" in {case["status"] for case in cases if case["block"] == "7"}
    short = ("--model", lockstep.synth("small"), "--suites", "rope", "--contexts", "40")
    lockstep("check", *short, "--blocks", "2,5000", status=3)


def test_a_named_context_is_reached_whatever_the_suites(lockstep):
    options = ("--engine", worker(lockstep), "--suites", "mixing", "--contexts", "2k")
    assert max(case["end"] for case in lockstep.report(*options)["cases"]) > 2048
    report = lockstep.report("--suites", "shards", "--contexts", "40,9k:planted")
    assert [reach["context"] for reach in report["reach"] if reach["end"]] == [40, 9 * 1024]


def test_a_shorter_list_says_how_far_it_reaches(lockstep):
    options = ("--suites", "cold,replay", "--contexts", "4k", "--budget", "0.01")
    line = verdict_line(lockstep, "check", *options)
    assert "a larger --budget adds them" in line
    assert "of 4k fed" in line


@pytest.mark.parametrize(
    ("keep", "words"),
    [
        ((), "do not depend on the tokens at all"),
        (("embed.weight", "norm.weight", "head.weight"), "do not depend on earlier tokens"),
    ],
)
def test_weights_that_hide_every_bug_prove_nothing(lockstep, keep, words):
    model = ("--model", zeroed(lockstep, keep))
    lockstep("run", *model, "--tokens", "-", "--taps", "--out", "a.h5", stdin="5 6 7")
    lockstep("golden", "record", *model, "--length", "2", "--out", "pin.h5")
    steps = [{"do": "begin"}, {"do": "feed", "tokens": 3}]
    (lockstep.folder / "case.json").write_text(json.dumps({"repro": 1, "steps": steps}))
    for command in [
        ("check", "--suites", "rope", "--contexts", "40", "--blocks", "2"),
        ("check", "--engine", worker(lockstep), "--suites", "noise"),
        ("bench", *ROWS, "--rows", "decode"),
        ("repro", "case.json"),
        ("diff", "a.h5"),
        ("golden", "verify", "pin.h5"),
    ]:
        assert words in verdict_line(lockstep, *command, *model, status=3)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("logits", "Logits"),
        ("logits", "output"),
        ("layers/1/moe_out", "layers/1/moe_Out"),
        ("layers/2/q", "layers/2/query"),
    ],
)
def test_diff_names_a_dataset_that_it_could_not_find(lockstep, right, wrong):
    lockstep("run", "--tokens", "-", "--taps", "--out", "a.h5", stdin="5 6 7")
    with h5py.File(shutil.copy(lockstep.folder / "a.h5", lockstep.folder / "b.h5"), "r+") as file:
        file.move(right, wrong)
    for arguments in [("a.h5", "b.h5"), ("b.h5", "a.h5"), ("b.h5", "--model", "toy")]:
        line = verdict_line(lockstep, "diff", *arguments, status=3)
        assert f"b.h5 has no dataset '{right}'; the nearest name is '{wrong}'" in line


def edited_trace(lockstep, name):
    """A copy of a.h5, a trace with every stage, open for writing."""
    if not (lockstep.folder / "a.h5").exists():
        lockstep("run", "--tokens", "-", "--taps", "--out", "a.h5", stdin="5 6 7")
    return h5py.File(shutil.copy(lockstep.folder / "a.h5", lockstep.folder / name), "r+")


def test_diff_is_undecided_on_another_engines_names(lockstep):
    for name in ("Logits", "output"):
        with edited_trace(lockstep, f"{name}.h5") as file:
            file.move("logits", name)
    line = verdict_line(lockstep, "diff", "Logits.h5", "output.h5", status=3)
    assert "output.h5 has no dataset 'logits'; the nearest name is 'output'" in line

    with edited_trace(lockstep, "b.h5") as file:
        for layer in list(file["layers"]):
            for stage in list(file["layers"][layer]):
                file.move(f"layers/{layer}/{stage}", f"model.layers.{layer}.{stage}")
    for other in [("a.h5",), ("--model", "toy")]:
        line = verdict_line(lockstep, "diff", "b.h5", *other, status=3)
        assert "the nearest name is 'model.layers.0." in line


def test_diff_passes_fewer_stages_or_more_datasets(lockstep):
    with edited_trace(lockstep, "fewer.h5") as file:
        del file["layers/2/q"]
    with edited_trace(lockstep, "more.h5") as file:
        for layer in list(file["layers"]):
            file[f"layers/{layer}/scratch"] = [1.0]
    for name in ("fewer.h5", "more.h5"):
        lockstep("diff", name, "a.h5")
        lockstep("diff", name, "--model", "toy")


def test_diff_needs_the_logits_if_one_side_has_them(lockstep):
    lockstep("run", "--tokens", "-", "--taps", "--out", "a.h5", stdin="5 6 7")
    with h5py.File(shutil.copy(lockstep.folder / "a.h5", lockstep.folder / "b.h5"), "r+") as file:
        del file["logits"]
    lockstep("diff", "a.h5", "b.h5", status=3)
    assert "Left out: neither trace has" in verdict_line(lockstep, "diff", "b.h5", "b.h5")


@pytest.mark.parametrize("command", ["bench", "gate", "sweep"])
def test_no_rate_for_an_engine_that_refuses_the_probes(lockstep, command):
    engine = proxy(lockstep, *FEEDS, "--refuse-probes")
    more = {"gate": ("--baseline", worker(lockstep)), "sweep": ("N=1",)}.get(command, ())
    options = (*more, *ROWS, "--rows", "decode", "--repeats", "1", "--engine", engine)
    assert "--no-probes" in verdict_line(lockstep, command, *options, status=3)
    assert "tok_s" not in last_report(lockstep)["cases"][0]
    lockstep(command, *options, "--no-probes", status=3 if command == "gate" else 0)
    assert "tok_s" in last_report(lockstep)["cases"][0]


@pytest.mark.parametrize("can", ["blocks,all_logits", "blocks,all_logits,snapshots"])
def test_every_timed_run_has_new_tokens(lockstep, can):
    engine = proxy(lockstep, "--can", can, "--log", "requests")
    options = (*ROWS, "--rows", "prefill", "--repeats", "3", "--no-probes", "--engine", engine)
    for _ in range(2):
        lockstep("bench", *options)
    requests = map(json.loads, (lockstep.folder / "requests").read_text().splitlines())
    texts = Counter(tuple(r["tokens"]) for r in requests if len(r.get("tokens", ())) == 600)
    # Each run is warmed with a text of its own. An engine with lockstep's snapshots also makes a
    # run for the digest, with the standard text, whose time is not used.
    assert sorted(texts.values()) == [1] * 12 + [2, 2] * ("snapshots" in can)


@pytest.mark.parametrize(
    "options",
    [
        ("--rows", "decode,save"),
        ("--rows", "decode,agent"),
        ("--rows", "decode", "--blocks", "7"),
        ("--rows", "replay", "--blocks", "7,300"),
        ("--rows", "decode", "--contexts", "2k:planted"),
    ],
)
def test_a_named_row_that_cannot_run_is_undecided(lockstep, options):
    engine = ("--engine", proxy(lockstep, *FEEDS), "--no-probes", "--repeats", "1")
    lockstep("bench", *ROWS, *engine, *options, status=3)
    assert {case["status"] for case in last_report(lockstep)["cases"]} == {"pass", "undecided"}


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("echo out of memory >&2; kill -SEGV $$", 1),
        ("printf 'out of memory, retrying\\nloaded\\nassertion failed\\n' >&2; exit 1", 1),
        ("echo MemoryError >&2; exit 1", 3),
        ("kill -KILL $$", 3),
        ('echo "DefaultCPUAllocator: can\'t allocate memory: you tried" >&2; exit 1', 3),
        ("echo memory allocation of 4096 bytes failed >&2; kill -ABRT $$", 3),
        ("echo CUDA error: CUBLAS_STATUS_ALLOC_FAILED >&2; exit 1", 3),
        ("echo '[metal::malloc] Attempting to allocate 9 bytes' >&2; exit 1", 3),
        ("echo read out of memory bounds >&2; exit 1", 1),
    ],
)
def test_only_a_real_lack_of_memory_excuses_a_crash(lockstep, ending, status):
    engine = f"[ $N = 1 ] && exec {worker(lockstep)}; {ending}"
    options = (*ROWS, "--rows", "decode", "--repeats", "1", "--engine", engine)
    lockstep("sweep", "N=1,2", *options, status=status)


ONCE = (*ROWS, "--rows", "decode", "--repeats", "1")


@pytest.mark.parametrize("values", ["1,abc", "abc,1"])
def test_a_setting_that_the_engine_refuses_is_not_its_failure(lockstep, values):
    options = (f"DSV41_THREADS={values}", *ONCE, "--engine", worker(lockstep))
    line = verdict_line(lockstep, "sweep", *options, status=3)
    assert line.startswith("UNDECIDED: 1 setting right, 0 failed")
    assert "Missing: with DSV41_THREADS=abc, cannot run" in line


def test_a_sweep_says_that_no_setting_fits(lockstep):
    options = ("DSV41_THREADS=1", *ONCE, "--max-memory", "1K")
    assert "give a --max-memory of more" in verdict_line(lockstep, "sweep", *options, status=3)


def test_the_gate_says_what_failed_or_is_missing(lockstep):
    def gate(*options, status):
        return lockstep("gate", *ROWS, "--repeats", "1", *options, status=status).stdout

    lockstep("bench", *ONCE, "--out", "old")
    stored = ("--stored", "old/report.json", "--goldens", "none")
    line = gate(*stored, "--rows", "prefill", status=3).splitlines()[-1]
    assert "Missing: the stored report has no prefill at 600 fed" in line
    line = verdict_line(lockstep, "gate", *stored, status=1, DSV41_EP_PREALLOC_TOKENS="1000")
    assert line.startswith("FAIL: 1 exact case not equal")

    against = ("--rows", "decode", "--goldens", "none", "--baseline")
    assert "more --repeats" in gate(*against, worker(lockstep), status=3).splitlines()[-1]
    output = gate(*against, "kill -SEGV $$", status=3)
    assert "Missing: the baseline 'kill -SEGV $$' has no rate (crashed)" in output.splitlines()[-1]
    assert "--repeats" not in output
    assert "takes prompts" not in output


def test_a_candidate_without_memory_is_undecided(lockstep):
    lockstep("bench", *ONCE, "--out", "old")
    engine = ("--engine", "echo MemoryError >&2; exit 1")
    for standard in [("--baseline", worker(lockstep)), ("--stored", "old/report.json")]:
        line = verdict_line(lockstep, "gate", *ONCE, *engine, *standard, status=3)
        assert "Missing: the engine ran out of memory" in line


def test_a_swept_block_that_is_never_filled_is_undecided(lockstep):
    options = ("--contexts", "600", "--rows", "replay", "--repeats", "1")
    lockstep("sweep", "DSV41_PREFIX_BLOCK_SIZE=128,512", *options, status=3)


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "--fault", ""),
        ("check", "--fault=", "--suites", "rope"),
        ("check", "--suites", ","),
        ("check", "--suites", "cold,"),
        ("check", "--suites", "cold", ",rope"),
        ("check", "--blocks=1,,128"),
        ("bench", "--blocks", "128,"),
        ("faults", "rope-offset,"),
        ("check", "--engine", " "),
        ("bench", "--repeats", ""),
        ("gate", "--baseline", "", "--stored", "x"),
        ("gate", "--stored", "", "--baseline", "x"),
        ("worker", "--fault", ""),
        ("serve", "--api-key", ""),
        ("faults", ""),
        ("store", "gc", ""),
    ],
)
def test_an_empty_argument_is_bad_usage(lockstep, arguments):
    assert "is empty" in lockstep.refusal(*arguments)


@pytest.mark.parametrize("missing", ["no_such_engine.py", "-m no_such_engine"])
def test_a_missing_script_is_bad_usage(lockstep, missing):
    engine = ("--engine", f"{shlex.quote(sys.executable)} {missing}")
    for command in [("check",), ("bench",), ("sweep", "N=1,2"), ("run", "--tokens=-", "--out=a")]:
        assert "no_such_engine" in lockstep.refusal(*command, *engine, stdin="5")
    assert "cannot run" in lockstep.refusal("gate", "--baseline", engine[1], "--goldens", "none")


def test_an_engine_without_a_name_is_not_shown_as_ours(lockstep):
    engine = proxy(lockstep, "--name", "")
    assert "at the widths of" in lockstep("check", "--engine", engine, "--suites", "noise").stdout
    assert engine.startswith(last_report(lockstep)["engine"]["name"].removesuffix("..."))


@pytest.mark.parametrize("engine", ["ours", "worker", "numpy"])
def test_a_full_disk_is_not_the_engines_failure(lockstep, engine):
    numpy = shlex.join([sys.executable, "-B", peer_variants.__file__, "published"])
    options = {
        "ours": ("--suites", "snapshot,prefix", "--contexts", "2k", "--blocks", "128"),
        "worker": ("--suites", "noise", "--engine", worker(lockstep)),
        "numpy": ("--suites", "noise", "--engine", numpy),
    }[engine]
    lockstep("check", *options)  # It writes the checkpoints.
    # A limit on the size of files stands in for the disk, as that needs no root.
    limited = ["sh", "-c", 'ulimit -f 48; exec "$@"', "sh", lockstep.program, "check", *options]
    result = subprocess.run(
        limited, cwd=lockstep.folder, env=lockstep.environment, capture_output=True, text=True
    )
    assert result.returncode == 3, result.stdout + result.stderr
    assert "TMPDIR" in result.stdout.splitlines()[-1]


def test_a_full_disk_leaves_a_golden_undecided(lockstep):
    # The goldens' presets must be written to a new cache.
    result = subprocess.run(
        ["sh", "-c", 'ulimit -f 48; exec "$@"', "sh", lockstep.program, "golden", "verify"],
        env=lockstep.environment | {"DSV41_CACHE_DIR": str(lockstep.folder / "cache")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 3, result.stdout + result.stderr
    assert result.stdout.startswith("UNDECIDED")


def test_nothing_to_verify_is_no_pass(lockstep):
    (lockstep.folder / "empty").mkdir()
    lockstep("golden", "record", "--length", "2", "--out", "pin.h5")
    lockstep("golden", "verify", "pin.h5", "empty", status=3)
    with lockstep.worker() as client:
        client.ask("open", protocol=1, model="toy")
        client.ask("prompt", tokens=[5] * 300, out=str(lockstep.folder / "a.npy"))
    lockstep("store", "gc", "--all")
    lockstep("store", "fsck", status=3)
