"""Runs `lockstep check` from an engine's own tests."""

import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Word = str | os.PathLike[str]


def check(
    engine: str | Sequence[Word],
    *flags: Word | int,
    out: Word | None = None,
    env: Mapping[str, str] | None = None,
    program: Word | None = None,
) -> dict[str, Any]:
    """Returns the report if the verdict is a pass, and otherwise fails with the diagnosis.

    `engine` is a shell command or a list of words, and `env` is added to its environment. The
    report, the log and the repro files go to `out`, by default a temporary folder that a pass
    removes.
    """
    __tracebackhide__ = True
    program = program or _installed_program()
    command = engine if isinstance(engine, str) else shlex.join(map(str, engine))
    folder = Path(out or tempfile.mkdtemp(prefix="lockstep-check-"))
    result = subprocess.run(
        [program, "check", "--engine", command, "--out", folder, *map(str, flags)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        said = result.stdout.strip() or result.stderr.strip()
        verdict = said.rpartition("\n")[2]
        raise AssertionError(f"{verdict}\n\n{said}\n\nThe files of the check are in {folder}")
    report: dict[str, Any] = json.loads((folder / "report.json").read_bytes())
    if out is None:
        shutil.rmtree(folder)
    return report


def _installed_program() -> str:
    found = shutil.which("lockstep", path=sysconfig.get_path("scripts")) or shutil.which("lockstep")
    if found is None:
        raise FileNotFoundError("lockstep is not on PATH; install its wheel, or give program=")
    return found
