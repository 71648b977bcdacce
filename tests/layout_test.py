"""A folder uses only the folders before it, and installed headers keep their paths."""

import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ORDER = [
    *("base", "model", "reference", "kernels", "golden", "reports", "engine"),
    *("harness/subject", "harness/protocol", "harness/cases"),
    *("harness/diagnosis", "harness/traces", "harness/kernels"),
    *("suites", "bench", "faults", "cli", "tests"),
]


def includes():
    """Pairs of a source file and a header of ours that it includes."""
    for folder in ORDER:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".cc", ".h", ".cu", ".cuh"):
                for header in re.findall(r'^#include "(.+?)"', path.read_text(), re.MULTILINE):
                    if (ROOT / header).exists():
                        yield path.relative_to(ROOT), Path(header)


def layer(path):
    return next(folder for folder in ORDER if path.is_relative_to(folder))


def test_a_folder_uses_only_those_before_it():
    pairs = {(layer(source), layer(header)) for source, header in includes()}
    assert len(pairs) > len(ORDER)
    assert not {(a, b) for a, b in pairs if ORDER.index(a) < ORDER.index(b)}
    assert ("engine", "reference") not in pairs


def test_the_folders_of_the_suites_have_no_cycle():
    uses = {}
    for source, header in includes():
        if layer(source) == layer(header) == "suites" and source.parent != header.parent:
            uses.setdefault(source.parent, set()).add(header.parent)
    assert len(list(graphlib.TopologicalSorter(uses).static_order())) > 2


def test_nothing_of_ours_includes_a_header_that_only_forwards():
    forwarding = {Path("model", path.name) for path in (ROOT / "base").glob("*.h")}
    assert Path("model/error.h") in forwarding
    assert not [source for source, header in includes() if header in forwarding]
