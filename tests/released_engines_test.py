"""The verdicts on pinned releases of other engines. Each takes minutes, and gigabytes of disk."""

import json
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.released_engines
SCRIPT = Path(__file__).resolve().parent.parent / "scripts/check-engine"


def check_engine(lockstep, name, status, *options):
    command = [SCRIPT, name, "--out", lockstep.folder, *options]
    assert subprocess.run(command, env=lockstep.environment).returncode == status
    cases = json.loads((lockstep.folder / "report.json").read_text())["cases"]
    return [case for case in cases if case["status"] == "fail"]


@pytest.mark.parametrize("name", ["mlx-vlm", "nemo", "llama-server"])
def test_it_passes(lockstep, name):
    assert check_engine(lockstep, name, 0) == []


def test_llama_server_passes_while_it_speculates(lockstep):
    flags = ("--draft-flags=--spec-type draft-dspark -md {draft}", "-np", "4")
    suites = ("--suites", "batch,generate", "--contexts", "4k")
    assert check_engine(lockstep, "llama-server", 0, *suites, "--", *flags) == []
    notes = json.loads((lockstep.folder / "report.json").read_text())["notes"]
    assert any(note.startswith("It speculated") for note in notes)


def test_llama_cpp_loses_its_window_after_a_restore_and_fails_nothing_else(lockstep):
    (failure,) = check_engine(lockstep, "llama.cpp", 1)
    assert failure["mechanism"].startswith("after a restore, the window has lost")


def test_mlx_lm_fails_only_where_it_loads_its_cache(lockstep):
    failures = check_engine(lockstep, "mlx-lm", 1, "--contexts", "4k")
    assert {"KeyError: 'LayerCache'" in failure["detail"] for failure in failures} == {True}
