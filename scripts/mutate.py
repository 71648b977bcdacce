"""Runs `lockstep check` on each mutant of the NumPy engine, and lists those that it passes.

A mutant first gets the quick suites, and the others only if it survives those. The exit status is 1
if one survives that mutation_survivors.toml does not list.
"""

import argparse
import ast
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

import mutants

SURVIVORS = Path(__file__).with_name("mutation_survivors.toml")
STAGES = (["--suites", "rows", "--blocks", "1"], ["--suites", "cold"], ["--contexts", "2k"])


def listed_survivors() -> dict[str, str]:
    """The kind of each: equivalent, rounding or limit."""
    lists = tomllib.loads(SURVIVORS.read_text())
    return {
        name: kind
        for kind, entries in lists.items()
        for entry in entries
        for name in entry["mutants"]
    }


def first_failure(lockstep: str, mutant: mutants.Mutant) -> str | None:
    """It ends the check at the first failure, and does not wait for that to be shrunk."""
    engine = shlex.join([sys.executable, "-B", mutants.__file__, mutant.name])
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "DSV41_THREADS": "1"}
    for stage in STAGES:
        with tempfile.TemporaryDirectory() as out:
            command = [lockstep, "check", "--engine", engine, "--out", out, *stage]
            with subprocess.Popen(
                command,
                env=environment,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            ) as check:
                assert check.stdout
                line = ""
                for line in check.stdout:
                    if line.startswith("failed in "):
                        check.terminate()
                        check.communicate()
                        return line.strip()
        if check.returncode not in (0, 3):
            sys.exit(f"{mutant.name}: {line.strip()}")
        if check.returncode == 3:
            return f"undecided: {line.strip()}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", required=True, help="the program")
    parser.add_argument("--listed", action="store_true", help="also run the listed survivors")
    parser.add_argument("patterns", nargs="*", default=["*"], help="of mutants, such as 'route.*'")
    options = parser.parse_args()
    listed = listed_survivors()
    chosen = [
        mutant
        for mutant in mutants.mutants(ast.parse(mutants.ENGINE.read_text()))
        if any(fnmatchcase(mutant.name, pattern) for pattern in options.patterns)
    ]
    if not chosen:
        parser.error("no mutant has such a name; scripts/mutants.py lists them")

    def outcome(mutant: mutants.Mutant) -> str:
        kind = listed.get(mutant.name)
        if kind and not options.listed:
            return f"listed as {kind}, not run"
        failure = first_failure(options.lockstep, mutant)
        if failure is None:
            result = f"survived, listed as {kind}" if kind else "SURVIVED"
        else:
            result = "not passed" if failure.startswith("undecided") else "caught"
        print(f"{result}: {mutant}" + (f"\n    {failure[:200]}" if failure else ""), flush=True)
        return result

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = Counter(pool.map(outcome, chosen))
    print(f"{len(chosen)} mutants: " + "; ".join(f"{n} {text}" for text, n in counts.items()))
    return 1 if counts["SURVIVED"] else 0


if __name__ == "__main__":
    sys.exit(main())
